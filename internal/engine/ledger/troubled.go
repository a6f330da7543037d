package ledger

import (
	"bytes"
	"iter"
	"time"

	"github.com/sluice/sluice/internal/engine/ledger/parking"
	"github.com/sluice/sluice/internal/engine/mail"
	"github.com/sluice/sluice/ordering"
)

// Troubled is a lane that is failing, parked or in a long call.
type Troubled struct {
	Lane   ordering.Lane
	Offset int64 // of its head
	Since  time.Duration
}

// LaneStats describes such a lane.
type LaneStats struct {
	mail.TopicPartition
	Lane       ordering.Lane
	Offset     int64
	Key        []byte
	Tenant     string
	Status     Status
	Attempts   int
	LastError  string
	Overloaded bool // its latest failure is
	Since      time.Duration
	// NextAttempt is mail.Never unless the lane waits for a time.
	NextAttempt time.Duration
	// CallStarted is mail.Never unless its call or output is under way, or it waits for an abandoned call.
	CallStarted time.Duration
	// Behind counts its records after the head, which all lie below End.
	Behind, End int64
	Parked      bool
}

// Troubled yields the troubled lanes, in no order.
func (l *Ledger[X]) Troubled(now time.Duration) iter.Seq[Troubled] {
	return func(yield func(Troubled) bool) {
		for head := range l.Heads() {
			t := Troubled{Lane: head.Lane, Offset: head.Offset}
			switch busy := head.busyFor(now); {
			case head.Record.Kafka == nil:
				continue
			case head.History().Failure() != nil:
				t.Since = head.History().Standing().Since()
			case busy >= parking.Patience:
				t.Since = now - busy
			case head.Parked(), head.Status() == WaitLane:
				t.Since = head.Record.fetchedAt
			default:
				continue
			}
			if !yield(t) {
				return
			}
		}
		for _, lane := range l.parked.Lanes() {
			if lane.Behind() && l.Head(lane.Name) == nil && !yield(Troubled{lane.Name, lane.Cursor(), now}) {
				return
			}
		}
	}
}

// Describe is for a lane that Troubled has just yielded. One that could start counts as
// runnable. It leaves out the records that are not sorted yet.
func (l *Ledger[X]) Describe(t Troubled, runnable Status) LaneStats {
	s := LaneStats{TopicPartition: l.name, Lane: t.Lane, Offset: t.Offset, End: t.Offset + 1, Since: t.Since, NextAttempt: mail.Never, CallStarted: mail.Never}
	head := l.Head(t.Lane)
	if head == nil || !head.Barrier {
		s.End = max(s.End, l.sortedEnd(t.Lane))
	}
	if head == nil {
		s.Status, s.Parked, s.Behind = WaitLane, true, max(0, l.parked.Lane(t.Lane).Count()-1)
		return s
	}
	s.Key, s.Status, s.Parked = bytes.Clone(head.Record.Kafka.Key), head.statusOr(runnable), head.Parked()
	s.Attempts, s.LastError, s.Behind = head.History().AllAttempts(), head.History().LastError(), head.followers()
	s.Overloaded = head.History().Failure() != nil && head.History().Failure().Overloaded
	if head.Record.Tenant != nil {
		s.Tenant = head.Record.Tenant.Name
	}
	if head.underWay() || s.Status == WaitLane {
		s.CallStarted = max(head.State.startedAt, head.ReadyAt())
	}
	if head.State.timed {
		s.NextAttempt = head.State.readyAt
	}
	return s
}

// AddUnsorted adds those records to what Describe has said of some lanes. It looks at each once.
func (l *Ledger[X]) AddUnsorted(lanes map[ordering.Lane]*LaneStats) {
	if newest := l.Newest(); newest != nil && newest.Barrier {
		delete(lanes, newest.Lane) // it has no lane, whatever its name
	}
	for entry := range l.queue.Unsorted(0) {
		// A parked lane's count has those that came in the inherited set.
		if s := lanes[entry.Lane]; s != nil && !entry.Barrier && !entry.Record.inSet && l.parkedTenantOf(entry) == nil {
			s.Behind, s.End = s.Behind+1, max(s.End, entry.Offset+1)
		}
	}
}
