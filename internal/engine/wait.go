package engine

import (
	"container/heap"
	"time"
)

// wait is why a lane stands aside, and until when. With Never, some event ends
// it. The zero value is no wait.
type wait struct {
	why   Status
	until time.Duration
}

// wait keeps a held record, and so its lane, out of the queue until putBack. It
// is the one way in which a lane waits, and it takes no worker.
func (e *Engine) wait(n *node, w wait) {
	p := n.State.p
	if (w.why == WaitBackoff || w.why == Failed) && p.progress.notes.write(e.now, n, w.until) {
		p.progress.version++
	}
	if !p.active() || !awaitSuccessor(n, w.why) {
		e.putBack(n)
		return
	}
	p.progress.unclaim(n)
	setStatus(n, w.why)
	if w.until != Never {
		e.timers.set(n, w.until)
		e.mail.advanceBy(w.until)
	}
	e.changed(p)
}

// putBack returns a held record to the queue, which ends its wait if it had one.
func (e *Engine) putBack(n *node) {
	p := n.State.p
	e.timers.clear(n)
	p.route.leave(n, false)
	p.progress.unclaim(n)
	setStatus(n, queued) // its call, if it had one, has returned
	if n.State.spoiled = false; p.active() {
		n.State.readyAt = e.now
		p.queue.Release(n)
	} else {
		e.drop(p, n)
		e.undoSpoiled()
	}
	e.changed(p)
}

// timers holds the records whose wait ends at a time.
type timers struct{ heap timerHeap }

func (t *timers) set(n *node, at time.Duration) {
	n.State.readyAt = at
	heap.Push(&t.heap, n)
}

// clear takes n's timer away, if it has one.
func (t *timers) clear(n *node) {
	if n.State.timer > 0 {
		heap.Remove(&t.heap, int(n.State.timer)-1)
	}
}

// next is when the first wait ends, or Never.
func (t *timers) next() time.Duration {
	if len(t.heap) == 0 {
		return Never
	}
	return t.heap[0].State.readyAt
}

// due takes out a record whose time has come, or returns nil.
func (t *timers) due(now time.Duration) *node {
	if len(t.heap) == 0 || t.next() > now {
		return nil
	}
	return heap.Pop(&t.heap).(*node)
}

// timerHeap is a heap.Interface with the earliest record on top.
type timerHeap []*node

func (h timerHeap) Len() int           { return len(h) }
func (h timerHeap) Less(i, j int) bool { return h[i].State.readyAt < h[j].State.readyAt }

func (h timerHeap) Swap(i, j int) {
	h[i], h[j] = h[j], h[i]
	h[i].State.timer, h[j].State.timer = int32(i+1), int32(j+1)
}

func (h *timerHeap) Push(x any) {
	n := x.(*node)
	*h = append(*h, n)
	n.State.timer = int32(len(*h))
}

func (h *timerHeap) Pop() any {
	last := len(*h) - 1
	n := (*h)[last]
	(*h)[last], n.State.timer = nil, 0
	*h = (*h)[:last]
	return n
}
