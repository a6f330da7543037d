package ledger

import "github.com/sluice/sluice/ordering"

// sortFront sorts the next record, and reports whether it could. If that is first in an
// ordinary lane, the queue holds it and it is returned. The caller follows up with sorted.
func (l *Ledger[X]) sortFront() (head *Record[X], ok bool) {
	entry := l.queue.Front()
	if entry == nil {
		return nil, false
	}
	if l.loan.out {
		panic("sluice: a record is sorted while it is in a streak")
	}
	if lane := l.parkedLaneOf(entry); lane != nil {
		if !entry.Barrier {
			return nil, l.divert(lane, entry)
		}
		if !lane.Behind() { // or the log has been cut
			lane.Step(entry.Offset) // a barrier waits for all that is parked, and then runs in its place
		}
	}
	head = record(l.queue.TakeFront())
	r := record(l.queue.Newest())
	if l.adopt(r); r.Record.Tenant != nil && l.parked.Len() > 0 {
		l.countInherited(r)
	}
	return head, true
}

// adopt completes a record that the queue has just put in its lane.
func (l *Ledger[X]) adopt(r *Record[X]) { r.State.ledger, r.State.own = l, l.blank }

// sortNext is sortFront that leaves the record queued.
func (l *Ledger[X]) sortNext() bool {
	head, ok := l.sortFront()
	if head != nil {
		l.queue.Release(head.node())
	}
	return ok
}

// sortBehind sorts records until it is known whether head's lane has another.
func (l *Ledger[X]) sortBehind(head *Record[X]) {
	for parked := head.State.parked; head.Behind() == nil && (parked == nil || !parked.Behind()); {
		if !l.sortNext() {
			break
		}
	}
	l.sorted()
}

// SortUpTo sorts the records below end until a lane has a head, since no worker may be there to
// do so. It reports whether it sorted any.
func (l *Ledger[X]) SortUpTo(name ordering.Lane, end int64) (some bool) {
	for l.Head(name) == nil {
		if entry := l.queue.Front(); entry == nil || entry.Offset >= end || !l.sortNext() {
			break
		}
		some = true
		l.sorted()
	}
	return some
}

// SortBelow sorts the records below end, as far as it can. It reports whether it sorted any.
func (l *Ledger[X]) SortBelow(end int64) (some bool) {
	for entry := l.queue.Front(); entry != nil && entry.Offset < end && l.sortNext(); entry = l.queue.Front() {
		some = true
	}
	l.sorted()
	return some
}

// sorted follows any step of the sorting. Once that has passed the inherited set,
// lanes that have nothing left are no longer parked.
func (l *Ledger[X]) sorted() {
	if l.parked.Len() > 0 && l.parked.SortedTo(l.frontier()) {
		l.unparkEmpty()
	}
}

// frontier is the offset below which every record has been sorted.
func (l *Ledger[X]) frontier() int64 {
	for entry := range l.queue.Unsorted(0) {
		return entry.Offset
	}
	if l.draining {
		return min(l.droppedFrom, l.offsets.Position())
	}
	return l.offsets.Position()
}
