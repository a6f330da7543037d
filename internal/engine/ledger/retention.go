package ledger

import (
	"time"

	"github.com/sluice/sluice/internal/engine/ledger/parking"
	"github.com/sluice/sluice/internal/engine/mail"
)

// Retention is how a topic loses its old records.
type Retention struct {
	Compacted bool
	// Time is how long it is sure to keep a key's last record; 0 if for ever, or not known.
	Time time.Duration
	// Unanswered and Denied say why the settings are not known. A denial is likely to hold for every owner.
	Unanswered, Denied bool
}

// logStart is where a partition's log starts, as far as the engine has heard.
type logStart struct {
	known, moved bool
	offset       int64
}

func (s *logStart) set(offset int64) {
	s.moved = s.moved || s.known && offset > s.offset
	s.known, s.offset = true, offset
}

// retentionUsed says how near a record is to its deletion, from 0 to 1. It goes by
// the record's age. Once the log's start has been seen to move, it also goes by the
// record's place in the log, which covers a limit on the log's size.
func retentionUsed(r Retention, age time.Duration, start logStart, offset, end int64) (used float64) {
	if r.Time > 0 {
		used = float64(age) / float64(r.Time)
	}
	if start.moved && end > start.offset {
		used = max(used, float64(end-offset)/float64(end-start.offset))
	}
	return min(max(used, 0), 1)
}

// SetRetention notes what a lookup has found for a topic.
func (s *Set[X]) SetRetention(topic string, r Retention) { s.retention[topic] = r }

// reportVanished is for a lane whose last record seems to have left the log. It reports false if it
// must first hear of the topic's Retention. Owners that are denied that keep no witness, which could
// cost each of them a long read of a log that is not compacted. So then an entry alone proves nothing.
func (l *Ledger[X]) reportVanished(lane *parking.Lane) bool {
	retention, known := l.set.retention[l.name.Topic]
	switch {
	case lane.Hearsay() && !known:
		return false
	case lane.Hearsay() && retention.Denied:
		l.notify(mail.Notice{Kind: mail.ParkedInDoubt, Offset: lane.Last()})
	default:
		l.set.lost++
		l.notify(mail.Notice{Kind: mail.ParkedVanished, Offset: lane.Last()})
	}
	return true
}

// WatchesRetention reports whether the ledger has parked lanes, or its topic's Retention
// decides whether it may.
func (l *Ledger[X]) WatchesRetention() bool {
	return l.parked.Len() > 0 || l.park.obstacle == obstacleUnknownPolicy || l.park.obstacle == ObstacleCompaction
}

// DeleteBelow notes where the leader's log starts. It gives up the parked records below that,
// and reports whether there were any.
func (l *Ledger[X]) DeleteBelow(start int64) bool {
	if l.park.start.set(start); !l.deleteParked(start) {
		return false
	}
	l.commits.version++
	l.unparkEmpty()
	l.set.mail.Raise(mail.SignalReads)
	return true
}

func (l *Ledger[X]) deleteParked(start int64) bool {
	lost, more := l.parked.DeleteBelow(min(start, l.parked.Reach()))
	if lost > 0 || more {
		l.notify(mail.Notice{Kind: mail.ParkedLost, Offset: start, Count: lost, More: more})
	}
	l.set.lost += lost
	return lost > 0 || more
}
