package engine

import "time"

// Retention is how a topic loses its old records.
type Retention struct {
	Compacted bool
	// Time is how long it is sure to keep a key's last record; 0 if for ever, or not known.
	Time time.Duration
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
func (e *Engine) SetRetention(topic string, r Retention) { e.parker.retention[topic] = r }

// ParkedLogs lists the partitions that have parked lanes, or whose topic's Retention
// decides whether they may.
func (e *Engine) ParkedLogs() (tps []TopicPartition) {
	for _, p := range e.owned.all {
		if o := p.park.obstacle; p.progress.parked.Len() > 0 || o == obstacleUnknownPolicy || o == ObstacleCompaction {
			tps = append(tps, p.TopicPartition)
		}
	}
	return tps
}

// SetParkedStart notes where the log of a partition with parked lanes starts.
func (e *Engine) SetParkedStart(now time.Duration, tp TopicPartition, start int64) {
	e.now = now
	p := e.owned.active(tp)
	if p == nil {
		return
	}
	if p.park.start.set(start); e.deleteParked(p, start) {
		p.progress.version++
		e.parker.unparkEmpty(p)
		e.changed(p)
		e.mail.raise(SignalReads)
	}
}

// deleteParked gives up the parked records below a log's start, and reports
// whether there were any.
func (e *Engine) deleteParked(p *partition, start int64) bool {
	lost, more := p.progress.parked.DeleteBelow(start)
	if lost > 0 || more {
		e.mail.notify(Notice{Kind: ParkedLost, TopicPartition: p.TopicPartition, Offset: start, Count: lost, More: more})
	}
	e.parker.lost += lost
	return lost > 0 || more
}
