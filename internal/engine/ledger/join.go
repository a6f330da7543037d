package ledger

import (
	"cmp"
	"slices"
	"time"

	"github.com/sluice/sluice/internal/engine/ledger/parking"
	"github.com/sluice/sluice/internal/records"
	"github.com/sluice/sluice/ordering"
)

// This file has the results of a transactional member on their way into a commit and out
// again. At every moment a record's offsets are finished in the tracker exactly if its
// result is in the next commit, and every other record is in its lane.

// results is what a ledger has in the open transaction.
type results[X any] struct {
	joined []*Record[X] // in no order; some may have been dropped since
	// ofParked counts those of each parked lane.
	ofParked map[*parking.Lane]int
	// Results lie below to, and those that no abort can undo below lastingTo. Only that
	// part of the set can never be cut.
	to, lastingTo int64
	// undone: results were taken out of the set, so those that wait may not fit it again.
	undone bool
}

func (rs *results[X]) add(r *Record[X]) {
	rs.joined = append(rs.joined, r)
	r.State.joinedAt = int32(len(rs.joined))
	if lane := r.State.parked; lane != nil {
		if rs.ofParked == nil {
			rs.ofParked = map[*parking.Lane]int{}
		}
		rs.ofParked[lane]++
	}
}

func (rs *results[X]) remove(r *Record[X]) {
	last := len(rs.joined) - 1
	rs.joined[r.State.joinedAt-1], rs.joined[last].State.joinedAt = rs.joined[last], r.State.joinedAt
	rs.joined[last], rs.joined, r.State.joinedAt = nil, rs.joined[:last], 0
	if lane := r.State.parked; lane != nil {
		if rs.ofParked[lane]--; rs.ofParked[lane] == 0 {
			delete(rs.ofParked, lane)
		}
	}
}

// Joined counts the records in the open transaction.
func (l *Ledger[X]) Joined() int { return len(l.results.joined) }

// Secure reports whether a claimed record without output may be finished at once, and if so the
// caller must do that. In a transaction it may not while its partition has results there, since
// an abort must leave a completed set that fits.
func (r *Record[X]) Secure() bool {
	l := r.State.ledger
	if !l.set.room.neverCut {
		return true
	}
	if len(l.results.joined) > 0 || !r.enterIfFits() {
		return false
	}
	l.results.lastingTo = max(l.results.lastingTo, r.Offset+1)
	l.results.to = l.results.lastingTo
	return true
}

// Fit puts the results of records in their commits, if each completed set then fits. It does so
// for all or none. The caller must then Join each.
func Fit[X any](rs []*Record[X]) bool {
	if len(rs) == 1 {
		return rs[0].enterIfFits()
	}
	for _, r := range rs {
		r.enter()
	}
	if !slices.ContainsFunc(rs, func(r *Record[X]) bool { return !r.fits() }) {
		return true
	}
	for _, r := range rs {
		r.takeOut()
	}
	return false
}

// Join puts a record in the open transaction, and lets its lane go on as Finish does. Only
// a barrier stays there, since no later record could be put back behind it.
func (r *Record[X]) Join(now time.Duration) (next *Record[X]) {
	rs := &r.State.ledger.results
	if rs.add(r); r.State.covered {
		r.State.drawn.Tenant.Joined = !r.Barrier
	}
	if rs.to = max(rs.to, r.Offset+1); r.Barrier {
		r.move(PhaseJoined, WaitOutput)
		return nil
	}
	r.move(PhaseJoined, Queued)
	return r.leaveLane(now)
}

// Last notes that a joined record's transaction is committed. It reports whether the record is
// still in its lane, for the caller to Finish.
func (r *Record[X]) Last() (inLane bool) {
	l := r.State.ledger
	if l.results.remove(r); r.State.booked != disowned {
		l.results.lastingTo = max(l.results.lastingTo, r.Offset+1)
	}
	if lane := r.State.parked; lane != nil && l.parked.Lane(lane.Name) == lane {
		l.unparkIfEmpty(lane)
	}
	if r.State.covered {
		l.uncover(r)
		l.movedOn(r.State.drawn)
	}
	if r.Dropped() || r.Barrier {
		return !r.Dropped()
	}
	r.move(PhaseFinished, Queued)
	return false
}

// Withdraw takes joined records out of the commit. They go back to the front of their lanes
// with their results, or are dropped if it is too late for that.
func (l *Ledger[X]) Withdraw(withdrawn []*Record[X], tooLate bool) {
	var returning []*ordering.Node[Description, state[X]]
	for _, r := range withdrawn {
		if l.results.remove(r); r.State.covered {
			r.State.drawn.Tenant.Joined = false
		}
		switch r.takeOut(); {
		case r.Dropped():
			l.uncover(r)
		case tooLate && !r.Barrier:
			r.move(PhaseDropped, Queued)
			r.reopen()
		default:
			if r.move(PhaseOutput, WaitOutput); !r.Barrier {
				returning = append(returning, r.node())
			}
		}
	}
	if len(l.results.joined) == 0 {
		l.results.to = l.results.lastingTo
	}

	slices.SortFunc(returning, func(a, b *ordering.Node[Description, state[X]]) int { return cmp.Compare(a.Offset, b.Offset) })
	for _, n := range returning {
		if n.Record.Kafka != nil {
			n.Record.Kafka = records.Clone(n.Record.Kafka) // it may now stay long
		}
		if lane := cmp.Or(n.State.parked, n.State.drawn); lane != nil {
			lane.Return(n.Record.Size())
			l.park.count(&n.Entry, +1)
		}
		l.count(&n.Entry, +1)
		l.raise(n.Record.Tenant, l.offsets.Position()-1) // its account may have ended and begun meanwhile
	}
	l.queue.Reinstate(returning, func(n *ordering.Node[Description, state[X]]) bool { return n.State.parked != nil })
}

// atBarrier reports whether a barrier has been sorted. It then waits only for records in memory,
// so those that an abort has put back ahead of it must not go back to the log.
func (l *Ledger[X]) atBarrier() bool {
	newest := l.Newest()
	return newest != nil && newest.Barrier
}

// rewindResults drops the joined records from offset up, where the log now holds others.
func (l *Ledger[X]) rewindResults(offset int64) {
	rs := &l.results
	rs.to, rs.lastingTo = min(rs.to, offset), min(rs.lastingTo, offset)
	for _, r := range rs.joined {
		if r.Offset < offset {
			r.Record.end = min(r.Record.end, offset)
			continue
		}
		r.disown()
		if l.uncover(r); !r.Dropped() {
			r.move(PhaseDropped, Queued)
		}
	}
}
