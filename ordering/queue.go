package ordering

import (
	"container/heap"
	"iter"
	"slices"
)

// spareNodes bounds the nodes that a queue keeps for reuse.
const spareNodes = 64

// Queue holds one partition's unfinished records. The zero value is empty.
//
// A record is sorted into its lane only when Take reaches it, so the lanes
// cover what is running or blocked rather than the whole buffer.
//
// A lane's records can be set aside. They then keep their order and run as any
// others, but are no longer among those from Oldest to Newest, so older ones can
// be restored to the lane later.
type Queue[R, S any] struct {
	// Absent, if set, reports whether records that were sorted are out of the queue
	// and will be restored. A barrier waits for those too.
	Absent func() bool

	unsorted       intake[R]
	oldest, newest *Node[R, S]
	lanes          lanes[R, S]
	ready          readyHeap[R, S] // first in their lane, and not held
	sorted, held   int
	spare          []*Node[R, S]
}

// Append adds entries, which ascend from the last offset added. The queue
// takes the slice over.
func (q *Queue[R, S]) Append(entries []Entry[R]) { q.unsorted.append(entries) }

// Len counts all records.
func (q *Queue[R, S]) Len() int { return q.sorted + q.unsorted.count }

// Sorted counts the records that are in their lanes.
func (q *Queue[R, S]) Sorted() int { return q.sorted }

// Candidates counts the records that are runnable, or not yet known not to be.
func (q *Queue[R, S]) Candidates() int {
	if q.atBarrier() {
		return len(q.ready)
	}
	return len(q.ready) + q.unsorted.count
}

// Blocked counts the records known to wait for an earlier one.
func (q *Queue[R, S]) Blocked() int { return q.Len() - q.held - q.Candidates() }

func (q *Queue[R, S]) atBarrier() bool {
	if q.newest != nil && q.newest.Barrier {
		return true
	}
	return q.unsorted.count > 0 && q.unsorted.front().Barrier && (q.sorted > 0 || q.Absent != nil && q.Absent())
}

// Take returns the oldest record that is first in its lane and not held, and
// holds it. It returns nil if there is none.
func (q *Queue[R, S]) Take() *Node[R, S] {
	if len(q.ready) > 0 {
		n := heap.Pop(&q.ready).(*Node[R, S])
		q.Hold(n)
		return n
	}
	for q.Front() != nil {
		if n := q.TakeFront(); n != nil {
			return n
		}
	}
	return nil
}

// TakeReady is Take for a chosen record, which is first in its lane and not held.
func (q *Queue[R, S]) TakeReady(n *Node[R, S]) {
	heap.Remove(&q.ready, n.heapIndex)
	q.Hold(n)
}

// Ready counts the sorted records that Take would return before it sorts another.
func (q *Queue[R, S]) Ready() int { return len(q.ready) }

// Front returns the entry that is next to be sorted, or nil if none may be.
func (q *Queue[R, S]) Front() *Entry[R] {
	if q.unsorted.count == 0 || q.atBarrier() {
		return nil
	}
	return q.unsorted.front()
}

// Next returns the oldest of the Candidates, or nil.
func (q *Queue[R, S]) Next() *Entry[R] {
	if len(q.ready) > 0 {
		return &q.ready[0].Entry
	}
	return q.Front()
}

// TakeFront sorts the Front entry. If it is first in its lane, it holds and returns it.
func (q *Queue[R, S]) TakeFront() *Node[R, S] {
	n := q.link(q.unsorted.front())
	q.DropFront()
	if q.list(n, q.newest, nil); !n.First() {
		return nil
	}
	q.Hold(n)
	return n
}

// Upcoming returns up to n entries from the Front one on. It may return fewer than
// there are.
func (q *Queue[R, S]) Upcoming(n int) []Entry[R] {
	chunk := q.unsorted.chunks[0]
	return chunk[:min(n, len(chunk))]
}

// DropUpcoming removes n entries that Upcoming has returned.
func (q *Queue[R, S]) DropUpcoming(n int) { q.unsorted.dropFront(n) }

// DropFront removes the Front entry.
func (q *Queue[R, S]) DropFront() { q.unsorted.dropFront(1) }

// link puts a copy of entry at the end of its lane.
func (q *Queue[R, S]) link(entry *Entry[R]) (n *Node[R, S]) {
	if last := len(q.spare) - 1; last >= 0 {
		n, q.spare = q.spare[last], q.spare[:last]
	} else {
		n = new(Node[R, S])
	}
	n.Entry = *entry
	q.sorted++
	q.lanes.link(n)
	return n
}

// Restore adds a record that is set aside from the start. It must be newer than
// the others of its lane.
func (q *Queue[R, S]) Restore(entry *Entry[R]) *Node[R, S] {
	n := q.link(entry)
	if n.aside = true; n.First() {
		heap.Push(&q.ready, n)
	}
	return n
}

// Insert sorts a record that is older than every unsorted one, and newer than the others of its
// lane. near is a sorted record shortly before it, or nil.
func (q *Queue[R, S]) Insert(entry *Entry[R], near *Node[R, S]) *Node[R, S] {
	older, newer := near, q.oldest
	if q.newest != nil && q.newest.Offset < entry.Offset {
		older = q.newest
	}
	if older != nil {
		newer = older.newer
	}
	for newer != nil && newer.Offset < entry.Offset {
		older, newer = newer, newer.newer
	}
	n := q.link(entry)
	if q.list(n, older, newer); n.First() {
		heap.Push(&q.ready, n)
	}
	return n
}

// list puts n among those from Oldest to Newest, between two that may be nil.
func (q *Queue[R, S]) list(n, older, newer *Node[R, S]) {
	if n.older, n.newer = older, newer; older == nil {
		q.oldest = n
	} else {
		older.newer = n
	}
	if newer == nil {
		q.newest = n
	} else {
		newer.older = n
	}
}

// SetAside takes a record out of those from Oldest to Newest.
func (q *Queue[R, S]) SetAside(n *Node[R, S]) {
	if n.aside {
		return
	}
	if n.older == nil {
		q.oldest = n.newer
	} else {
		n.older.newer = n.newer
	}
	if n.newer == nil {
		q.newest = n.older
	} else {
		n.newer.older = n.older
	}
	n.older, n.newer, n.aside = nil, nil, true
}

// Hold takes a record that is behind a held one, so that both can run in one
// batch. It will not become runnable when it comes first.
func (q *Queue[R, S]) Hold(n *Node[R, S]) {
	n.held = true
	q.held++
}

// Release gives a held record back. It is runnable once it is first in its lane.
func (q *Queue[R, S]) Release(n *Node[R, S]) {
	n.held = false
	q.held--
	if n.First() {
		heap.Push(&q.ready, n)
	}
}

// Remove takes a record out, which lets the next one of its lane run.
func (q *Queue[R, S]) Remove(n *Node[R, S]) {
	q.sorted--
	if n.held {
		q.held--
	} else if n.First() {
		heap.Remove(&q.ready, n.heapIndex)
	}
	q.SetAside(n)
	if n.First() && n.behind != nil && !n.behind.held {
		heap.Push(&q.ready, n.behind)
	}
	q.lanes.unlink(n)
}

// Line returns the sorted records of a lane. Its Len is 0 if there are none.
func (q *Queue[R, S]) Line(lane Lane) Line[R, S] {
	if q.lanes.count == 0 {
		return Line[R, S]{}
	}
	return q.lanes.slots[q.lanes.find(lane)]
}

// Lines yields every lane that has sorted records, in no order. The caller must
// not change the queue meanwhile.
func (q *Queue[R, S]) Lines() iter.Seq[Line[R, S]] {
	return func(yield func(Line[R, S]) bool) {
		for _, line := range q.lanes.slots {
			if line.Len > 0 && !yield(line) {
				return
			}
		}
	}
}

// Reinstate puts removed records back, held. They ascend by offset, and each is
// older than all that is left of its lane, which waits for it again. aside says
// which of them are set aside.
func (q *Queue[R, S]) Reinstate(nodes []*Node[R, S], aside func(*Node[R, S]) bool) {
	newer, older := (*Node[R, S])(nil), q.newest
	for _, n := range slices.Backward(nodes) {
		q.sorted++
		q.Hold(n)
		if q.lanes.linkFirst(n); n.behind != nil && !n.behind.held {
			heap.Remove(&q.ready, n.behind.heapIndex)
		}
		if n.aside = aside(n); n.aside {
			continue
		}

		for older != nil && older.Offset > n.Offset {
			newer, older = older, older.older
		}
		q.list(n, older, newer)
		newer = n
	}
}

// Recycle lets the queue reuse a removed node that nothing refers to.
func (q *Queue[R, S]) Recycle(n *Node[R, S]) {
	if len(q.spare) < spareNodes {
		*n = Node[R, S]{}
		q.spare = append(q.spare, n)
	}
}

// Oldest returns the sorted record with the lowest offset, or nil. Every
// unsorted record is newer than every sorted one.
func (q *Queue[R, S]) Oldest() *Node[R, S] { return q.oldest }

// Newest returns the sorted record with the highest offset, or nil.
func (q *Queue[R, S]) Newest() *Node[R, S] { return q.newest }

// Last returns the entry with the highest offset, sorted or not, or nil.
func (q *Queue[R, S]) Last() *Entry[R] {
	switch {
	case q.unsorted.count > 0:
		return q.unsorted.back()
	case q.newest != nil:
		return &q.newest.Entry
	}
	return nil
}

// Unsorted yields the unsorted entries from offset up.
func (q *Queue[R, S]) Unsorted(offset int64) iter.Seq[*Entry[R]] { return q.unsorted.from(offset) }

// DropUnsorted removes the unsorted entries from offset up.
func (q *Queue[R, S]) DropUnsorted(offset int64) {
	for q.unsorted.count > 0 && q.unsorted.back().Offset >= offset {
		q.unsorted.dropBack()
	}
}
