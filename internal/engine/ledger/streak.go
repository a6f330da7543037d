package ledger

import (
	"slices"
	"time"

	"github.com/sluice/sluice/commit"
	"github.com/sluice/sluice/internal/engine/ledger/parking"
)

// loan is the unsorted records that a worker goes through on its own, in order. Meanwhile
// nothing may be sorted.
type loan struct {
	out     bool
	count   int
	claimed commit.Range
}

// Lent reports whether records are out in a streak.
func (l *Ledger[X]) Lent() bool { return l.loan.out }

// lends reports whether a streak may have passed a record of a parked lane, which must then
// stay parked to take it.
func (l *Ledger[X]) lends(lane *parking.Lane) bool {
	return l.loan.out && slices.ContainsFunc(l.queue.Upcoming(l.loan.count), func(entry Entry) bool {
		return entry.Record.passed && entry.Lane == lane.Name
	})
}

// Upcoming returns up to most entries that one worker could go through in order after a running
// record: they are next to be sorted, and either no other sorted record is of their lanes, or
// they are Passed. The caller only reads them, and only until the ledger changes.
func (r *Record[X]) Upcoming(most int) []Entry {
	l := r.State.ledger
	if l.queue.Ready() > 0 || l.queue.Front() == nil || r.State.parked != nil || r.Behind() != nil {
		return nil
	}
	// The newest record stays out, since a gap that follows may yet join it.
	entries, alone := l.queue.Upcoming(min(most, l.queue.Len()-l.queue.Sorted()-1)), l.queue.Sorted() == 1
	for i := range entries {
		entry := &entries[i]
		parked := l.parkedLaneOf(entry)
		free := parked == nil && (alone || entry.Lane == r.Lane || l.queue.Line(entry.Lane).Len == 0)
		entry.Record.passed = parked != nil && staysInLog(parked, entry)
		if !free && !entry.Record.passed || entry.Barrier || i > 0 && entry.Offset != entries[i-1].Record.end {
			return entries[:i]
		}
	}
	return entries
}

// staysInLog reports whether entry only follows records of a parked lane that are left in the log.
func staysInLog(lane *parking.Lane, entry *Entry) bool {
	return lane.Tenant == nil && lane.Behind() && !lane.Awaits(entry.Offset) && !entry.Record.inSet
}

// Lend claims the first count entries that Upcoming has returned, and reports whether the
// completed set had room. TakeBack must follow.
func (l *Ledger[X]) Lend(count int) bool {
	entries := l.queue.Upcoming(count)
	l.loan.count, l.loan.claimed = count, commit.Range{Start: entries[0].Offset, End: entries[count-1].Record.end}
	l.loan.out = l.offsets.ClaimEach(l.loan.claimed, l.room())
	return l.loan.out
}

// TakeBack ends the loan, of whose records the worker has begun so many. To have begun one, it
// must have succeeded with all before it. So those are finished, and the last is returned as a
// record that has been running since startedAt. With none begun it returns nil. Records that are
// Passed do not count, and those that the worker is beyond go to their lanes.
func (l *Ledger[X]) TakeBack(begun int, startedAt time.Duration) *Record[X] {
	entries, unused, reached := l.queue.Upcoming(l.loan.count), l.loan.claimed, 0
	for left := begun; left > 0; reached++ {
		if unused.Start = entries[reached].Record.end; !entries[reached].Record.passed {
			left--
		}
	}
	if l.loan.out = false; unused.Start < unused.End {
		l.offsets.Unclaim(unused)
	}
	if begun == 0 {
		return nil
	}
	if done := entries[:reached-1]; len(done) > 0 {
		l.offsets.Finish(commit.Range{Start: done[0].Offset, End: done[len(done)-1].Record.end})
		for i := range done {
			if done[i].Record.passed {
				l.give(l.parkedLaneOf(&done[i]), &done[i])
				continue
			}
			l.touch(&done[i])
			l.count(&done[i], -1)
			l.park.mix.Finished(true)
		}
		l.queue.DropUpcoming(len(done))
		l.commits.version++
	}
	r, _ := l.sortFront()
	r.move(PhaseTaken, Queued)
	r.book(claimed)
	r.Begin(startedAt, true)
	l.sorted()
	return r
}
