package ledger

import (
	"time"

	"github.com/sluice/sluice/commit"
)

// loan is the unsorted records that a worker goes through on its own, in order. Meanwhile
// nothing may be sorted.
type loan struct {
	out     bool
	claimed commit.Range
}

// Lent reports whether records are out in a streak.
func (l *Ledger[X]) Lent() bool { return l.loan.out }

// Upcoming returns up to most entries that one worker could go through in order after a running
// record: they are next to be sorted, and no other sorted record is of their lanes. The caller
// only reads them, and only until the ledger changes.
func (r *Record[X]) Upcoming(most int) []Entry {
	l := r.State.ledger
	if l.queue.Ready() > 0 || l.queue.Front() == nil || r.State.parked != nil || r.Behind() != nil {
		return nil
	}
	// The newest record stays out, since a gap that follows may yet join it.
	entries, alone := l.queue.Upcoming(min(most, l.queue.Len()-l.queue.Sorted()-1)), l.queue.Sorted() == 1
	for i := range entries {
		entry := &entries[i]
		free := (alone || entry.Lane == r.Lane || l.queue.Line(entry.Lane).Len == 0) && l.parkedLaneOf(entry) == nil
		if !free || entry.Barrier || i > 0 && entry.Offset != entries[i-1].Record.end {
			return entries[:i]
		}
	}
	return entries
}

// Lend claims the first count entries that Upcoming has returned, and reports whether the
// completed set had room. TakeBack must follow.
func (l *Ledger[X]) Lend(count int) bool {
	entries := l.queue.Upcoming(count)
	l.loan.claimed = commit.Range{Start: entries[0].Offset, End: entries[count-1].Record.end}
	l.loan.out = l.offsets.ClaimEach(l.loan.claimed, l.room())
	return l.loan.out
}

// TakeBack ends the loan, of whose records the worker has begun so many. To have begun one, it
// must have succeeded with all before it. So those are finished, and the last is returned as a
// record that has been running since startedAt. With none begun it returns nil.
func (l *Ledger[X]) TakeBack(begun int, startedAt time.Duration) *Record[X] {
	entries, unused := l.queue.Upcoming(begun), l.loan.claimed
	if begun > 0 {
		unused.Start = entries[begun-1].Record.end
	}
	if l.loan.out = false; unused.Start < unused.End {
		l.offsets.Unclaim(unused)
	}
	if begun == 0 {
		return nil
	}
	if done := entries[:begun-1]; len(done) > 0 {
		l.offsets.Finish(commit.Range{Start: done[0].Offset, End: done[len(done)-1].Record.end})
		for i := range done {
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
