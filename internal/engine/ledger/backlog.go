package ledger

import (
	"time"

	"github.com/sluice/sluice/internal/engine/ledger/parking"
)

// hungAfter is how long a call may run before the records behind it count as stuck.
const hungAfter = time.Minute

// Backlog is the unfinished records that wait only for their turn.
type Backlog struct {
	// Records is those that more workers would help, and Age is that of the oldest
	// of them that is in memory.
	Records int64
	Age     time.Duration
	// Throttled is those that a limit or a narrowed window holds back instead.
	Throttled int64
}

// Add adds another partition's.
func (b *Backlog) Add(more Backlog) {
	b.Records, b.Age, b.Throttled = b.Records+more.Records, max(b.Age, more.Age), b.Throttled+more.Throttled
}

// Pace is what the caller knows of a partition that may start calls.
type Pace struct {
	// Throttled: a record that could start now would wait for a limit or the window.
	Throttled bool
	// Narrowed: the window's line is for an overload, and not only for lanes that fail slowly.
	Narrowed bool
	// Full: it fetches no more until records have left its buffer.
	Full bool
}

// lack is what keeps some records from running.
type lack uint8

const (
	lacksWorker lack = iota
	lacksAllowance
	lacksOther // they are stuck, or not due
	lacks
)

// Backlog sorts the records that s counts by what they lack. It looks only at the lanes
// in which records are waiting.
func (l *Ledger[X]) Backlog(now time.Duration, pace Pace, s *Stats) (b Backlog) {
	usual := lacksWorker
	if pace.Throttled {
		usual = lacksAllowance
	}
	if first := l.Oldest(); l.crowded && first != nil && l.Head(first.Lane).lack(now, usual) == lacksOther {
		return b // nothing runs until a stuck record has left the completed set some room
	}
	var own, parked [lacks]int64
	count := func(into *[lacks]int64, why lack, n int64, oldest *Entry) {
		if into[why] += max(0, n); why == lacksWorker && oldest != nil {
			b.Age = max(b.Age, oldest.Record.waited(now, l.set.cfg.Origin))
		}
	}
	countBehind := func(into *[lacks]int64, head *Record[X]) {
		waiting := head.followers()
		for r := head.Behind(); r != nil; r, waiting = r.Behind(), waiting-1 {
			if !r.node().Held() { // or it is under way with the head
				count(into, head.lack(now, usual), waiting, &r.Entry)
				return
			}
		}
		count(into, head.lack(now, usual), waiting, nil)
	}

	count(&own, usual, int64(l.queue.Candidates()), l.queue.Next())
	oldestShared, limited := l.tenantWaits()
	count(&own, usual, int64(l.counts[WaitShare]), oldestShared)
	own[lacksOther] = int64(l.counts[WaitBackoff] + l.counts[WaitDelay] + l.counts[Failed] + l.counts[WaitTenant])
	own[lacksAllowance] += int64(l.counts[WaitLimit] + l.counts[WaitToken])
	if pace.Narrowed {
		own[lacksAllowance] += int64(l.counts[WaitWindow])
	}
	if l.queue.Blocked() > 0 {
		for line := range l.queue.Lines() {
			if line.Len > 1 && !record(line.Head).Parked() {
				countBehind(&own, record(line.Head))
			}
		}
	}
	for _, lane := range l.parked.Lanes() {
		if head := l.Head(lane.Name); head != nil {
			countBehind(&parked, head)
		} else if lane.HasMoved() {
			parked[usual] += lane.Count()
		}
	}

	for _, t := range l.parked.Tenants() {
		switch _, down := l.rules.Troubles[t.Tenant.Name]; {
		case down && t.Tenant.Named || !t.Moving():
		case limited[t]:
			parked[lacksAllowance] += t.Count() - t.InMemory().Records
		default:
			parked[usual] += t.Count() - t.InMemory().Records
		}
	}

	// What is not fetched goes the way of most of the buffer, once that is full and nothing in it can start.
	unfetched := usual
	if pace.Full && l.queue.Candidates() == 0 {
		for why := range lacks {
			if own[why] > own[unfetched] {
				unfetched = why
			}
		}
	}
	own[unfetched] += s.Unfetched

	due := max(0, s.Remaining-s.NotDue-int64(l.counts[Running]+l.counts[WaitBackoff]+l.counts[Failed]))
	if b.Records = min(due, own[lacksWorker]+parked[lacksWorker]); b.Records == 0 {
		b.Age = 0
	}
	b.Throttled = min(due-b.Records, own[lacksAllowance]+parked[lacksAllowance])
	return b
}

// tenantWaits finds the oldest record that waits in its tenant's line for a worker, or nil, and
// the parked tenants that have a record waiting for a limit.
func (l *Ledger[X]) tenantWaits() (oldest *Entry, limited map[*parking.Lane]bool) {
	limited = map[*parking.Lane]bool{}
	all := l.counts[WaitLimit] > 0 && len(l.parked.Tenants()) > 0
	for r := l.Oldest(); r != nil && (all || oldest == nil && l.counts[WaitShare] > 0); r = r.Newer() {
		if r.Status() == WaitShare && oldest == nil {
			oldest = &r.Entry
		} else if r.Status() == WaitLimit {
			limited[r.State.drawn] = true
		}
	}
	return oldest, limited
}

// Throttled notes that the record has to wait for a limit.
func (r *Record[X]) Throttled() { r.State.throttled = true }

// lack is that of the records behind a head. usual is that of a record that could start.
func (r *Record[X]) lack(now time.Duration, usual lack) lack {
	switch s, failure := &r.State, r.History().Failure(); {
	case failure != nil && failure.Overloaded:
		return lacksAllowance
	case failure != nil, s.status == WaitDelay, s.status == WaitLane, s.status == WaitTenant, r.busyFor(now) >= hungAfter:
		return lacksOther
	case s.throttled:
		return lacksAllowance
	}
	return usual
}

// waited is the time since the record was written, or its age if it has a time of its own.
func (d *Description) waited(now time.Duration, origin time.Time) time.Duration {
	if d.Due > 0 || d.Kafka == nil || d.Kafka.Timestamp.UnixMilli() <= 0 {
		return d.age(now)
	}
	return origin.Add(now).Sub(d.Kafka.Timestamp)
}
