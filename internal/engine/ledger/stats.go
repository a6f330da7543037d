package ledger

import (
	"math"
	"time"

	"github.com/sluice/sluice/ordering"
)

// Stats is a snapshot of a ledger.
type Stats struct {
	Committed, End int64 // -1 while unknown
	Counts         [Statuses]int
	Records        int
	Bytes          int64
	// Remaining is the unfinished records, parked or not, and the offsets still to fetch.
	Remaining int64
	// NotDue is those of them that wait for their time.
	NotDue        int64
	Unfetched     int64
	MetadataBytes int
	Oldest        *Oldest
	Parked        ParkedStats
}

// Lag is how far the commit is behind the log, or 0 while that is unknown.
func (s *Stats) Lag() int64 {
	if s.Committed < 0 {
		return 0
	}
	return max(0, s.End-s.Committed)
}

// Oldest is a partition's lowest unfinished record.
type Oldest struct {
	Offset int64
	Status Status
	Age    time.Duration // since it was fetched or came due, or began to fail under an earlier owner
	// SinceStart is the time since its call began, while that or its output is under way.
	SinceStart time.Duration
	Attempts   int
	LastError  string
	Behind     int
	Lane       ordering.Lane
}

// ParkedStats describes a partition's parked lanes and tenants.
type ParkedStats struct {
	Lanes, Tenants int
	// Records is their unfinished records, and InMemory those among them that the
	// partition's other counts include.
	Records, InMemory int64
	BytesInMemory     int64
	// First is the lowest offset of those. Age is the time since the oldest of the
	// lanes' heads was written, or 0 while none is in memory.
	First int64
	Age   time.Duration
	// RetentionUsed is how near that record is to its deletion, from 0 to 1.
	RetentionUsed float64
	Obstacle      Obstacle
	Stopped       StoppedTenants
}

// Stats takes a snapshot, in which the records that could run count as runnable. It looks at
// each parked lane, and at up to scan unsorted records.
func (l *Ledger[X]) Stats(now time.Duration, runnable Status, scan int) Stats {
	s := Stats{End: l.shownEnd(), Counts: l.counts, Records: l.queue.Len(), Bytes: l.bytes, NotDue: l.notDue(now)}
	s.Committed, s.MetadataBytes = l.Committed()
	var parked *Record[X]
	s.Parked, parked = l.parkedStats(l.set.cfg.Origin.Add(now))
	s.Parked.Stopped = l.stoppedTenants(now)
	s.Oldest = l.oldest(now, parked, runnable, scan)
	own, _ := l.Own()
	s.Unfetched = l.offsets.Unread(s.End)
	s.Remaining = own + s.Parked.Records + s.Unfetched
	s.Counts[Queued] = 0
	s.Counts[WaitLane] += l.queue.Blocked()
	s.Counts[runnable] += l.queue.Candidates() + l.counts[WaitShare]
	s.Counts[WaitShare] = 0
	return s
}

// parkedStats also returns the oldest record in memory of a parked lane, or nil.
func (l *Ledger[X]) parkedStats(wallTime time.Time) (s ParkedStats, oldest *Record[X]) {
	s = ParkedStats{Lanes: len(l.parked.Lanes()), Tenants: len(l.parked.Tenants()), InMemory: l.park.memory.Records, BytesInMemory: l.park.memory.Bytes, Obstacle: l.park.obstacle}
	s.Records = s.InMemory // some may be of a tenant that is no longer parked
	lowest := int64(math.MaxInt64)
	for _, lane := range l.parked.All() {
		s.Records += lane.Count() - lane.InMemory().Records
		first := lane.Cursor()
		if t := lane.Tenant; t != nil {
			if lane.Behind() && t.Written.UnixMilli() > 0 {
				s.Age = max(s.Age, wallTime.Sub(t.Written))
			}
		} else if head := l.Head(lane.Name); head != nil {
			if first = head.Offset; oldest == nil || first < oldest.Offset {
				oldest = head
			}
			if r := head.Record.Kafka; r != nil && r.Timestamp.UnixMilli() > 0 {
				s.Age = max(s.Age, wallTime.Sub(r.Timestamp))
			}
		}
		if first < lowest {
			lowest, s.First = first, first
		}
	}
	if l.parked.Len() > 0 {
		s.RetentionUsed = retentionUsed(l.set.retention[l.name.Topic], s.Age, l.park.start, s.First, l.end)
	}
	return s, oldest
}

// oldest describes the lowest record in memory. parked is that of the parked lanes, or nil.
func (l *Ledger[X]) oldest(now time.Duration, parked *Record[X], runnable Status, scan int) *Oldest {
	var first *Entry
	o := Oldest{Status: runnable}
	r := l.Oldest()
	if parked != nil && (r == nil || parked.Offset < r.Offset) {
		r = parked
	}
	if r != nil {
		head := l.Head(r.Lane)
		first, o = &r.Entry, Oldest{
			Status: head.statusOr(runnable), SinceStart: head.busyFor(now),
			Attempts: head.History().AllAttempts(), LastError: head.History().LastError(), Behind: int(head.followers()),
		}
	}
	for entry := range l.queue.Unsorted(0) {
		if scan--; scan < 0 {
			break
		}
		if first == nil {
			first = entry
		} else if entry.Lane == first.Lane || first.Barrier {
			o.Behind++
		}
	}
	if first == nil {
		return nil
	}
	o.Offset, o.Lane, o.Age = first.Offset, first.Lane, first.Record.age(now)
	if n, ok := l.notes.notes[first.Offset]; ok {
		o.Age = max(o.Age, now-n.since)
	}
	return &o
}
