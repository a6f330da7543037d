package ledger

import (
	"iter"
	"slices"
	"time"

	"github.com/sluice/sluice/internal/engine/mail"
)

// This file has the two ways in which a record leaves its lane: it is finished, or
// it is dropped and left for the next owner.

// Finish puts the result of a claimed record in the commit, and lets its lane go on. It returns
// the record that was behind it, or nil. If the record is Failing, no streak may be out.
func (r *Record[X]) Finish(now time.Duration) (next *Record[X]) {
	r.enter()
	r.move(PhaseFinished, Queued)
	r.State.ledger.uncover(r)
	return r.leaveLane(now)
}

// Recycle lets the ledger reuse a finished record that nothing refers to.
func (r *Record[X]) Recycle() { r.State.ledger.queue.Recycle(r.node()) }

// leaveLane lets the record's lane go on without it.
func (r *Record[X]) leaveLane(now time.Duration) (next *Record[X]) {
	l, parked := r.State.ledger, r.State.parked
	l.handOn(now, r)
	if next = r.Behind(); next != nil && next.State.phase == PhaseQueued {
		next.State.readyAt = now
	}
	l.notes.left(r.Offset)
	l.touch(&r.Entry)
	if l.remove(r); parked == nil {
		if r.State.drawn != nil {
			l.movedOn(r.State.drawn)
		}
		l.park.mix.Finished(next == nil)
		return next
	}
	if r.State.startedAt > 0 {
		parked.Finished(now, now-r.State.startedAt)
	} else {
		parked.Finished(now, 0)
	}
	if l.wakeReader(parked); parked.InMemory().Records == 0 {
		l.set.mail.Raise(mail.SignalReads) // another lane may have waited for the memory
	}
	l.unparkIfEmpty(parked)
	return next
}

// remove takes a sorted record out of memory.
func (l *Ledger[X]) remove(r *Record[X]) {
	l.copied.leave(r)
	l.spared += r.State.history.Spare(false)
	if lane := r.State.parked; lane != nil {
		lane.Leave(r.Record.Size())
		l.park.count(&r.Entry, -1)
	} else if r.State.drawn != nil {
		l.undraw(r)
	}
	l.count(&r.Entry, -1)
	l.queue.Remove(r.node())
}

// Drop forgets a record that is in its lane. It still holds the commit back.
func (r *Record[X]) Drop() {
	l := r.State.ledger
	if r.State.phase == PhaseRunning {
		l.strays++
		r.move(PhaseStray, Queued)
	} else {
		r.move(PhaseDropped, Queued)
	}
	r.reopen()
	l.remove(r)
}

// reopen has a record that is dropped hold the commit back. A hole in the set does that
// already, but a parked lane or tenant needs its cursor moved.
func (r *Record[X]) reopen() {
	if lane := r.entry(); lane != nil && r.owed() {
		lane.Reopen(r.Offset)
	}
	if r.State.joinedAt == 0 {
		r.State.ledger.uncover(r)
	}
}

// Drain ends the intake, and drops what is not sorted. A head that is under way may yet be
// given up, and the next owner must hear of that, so the record behind it is noted first.
func (l *Ledger[X]) Drain() {
	if l.draining {
		return
	}
	if l.rules.RetryFor > 0 {
		l.keepSpots()
		l.findHeirs()
	}
	l.droppedFrom, l.draining = l.frontier(), true
	l.dropUnsorted(0)
}

func (l *Ledger[X]) dropUnsorted(offset int64) {
	for entry := range l.queue.Unsorted(offset) {
		l.count(entry, -1)
	}
	l.queue.DropUnsorted(offset)
}

// Backward yields the records that are in their lanes, each before those that are ahead of it.
// The caller may drop the one that it was given.
func (l *Ledger[X]) Backward() iter.Seq[*Record[X]] { return l.backward(0) }

func (l *Ledger[X]) backward(from int64) iter.Seq[*Record[X]] {
	return func(yield func(*Record[X]) bool) {
		for r := l.Newest(); r != nil && r.Offset >= from; {
			older := r.Older()
			if !yield(r) {
				return
			}
			r = older
		}
		for _, lane := range l.parked.Lanes() {
			for r := record(l.queue.Line(lane.Name).Tail); r != nil && r.Offset >= from; {
				ahead := r.Ahead()
				if r.State.parked != nil && !yield(r) {
					return
				}
				r = ahead
			}
		}
	}
}

// Idle reports whether no record is left in a lane, a call or a transaction.
func (l *Ledger[X]) Idle() bool {
	return l.queue.Len() == 0 && len(l.results.joined) == 0 && l.strays == 0
}

// Close ends a ledger that has been drained, and whose lanes are empty.
func (l *Ledger[X]) Close() {
	l.parked.Clear()
	l.set.open = slices.DeleteFunc(l.set.open, func(other *Ledger[X]) bool { return other == l })
}
