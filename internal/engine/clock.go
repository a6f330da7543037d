package engine

import (
	"container/heap"
	"slices"
	"time"
)

type clockState struct {
	timers    timerHeap
	advanceAt time.Duration // when the caller will next call Advance
	sweepAt   time.Duration
}

// Advance acts on what has come due, and returns when to call it next.
func (e *Engine) Advance(now time.Duration) time.Duration {
	e.now = now
	for len(e.timers) > 0 && e.timers[0].State.readyAt <= now {
		e.putBack(heap.Pop(&e.timers).(*node))
	}
	if now >= e.sweepAt {
		e.sweep()
	}
	next := Never
	for _, p := range slices.Clone(e.draining) {
		e.stepTenure(p)
		next = min(next, p.tenure.Deadline())
	}
	if len(e.timers) > 0 {
		next = min(next, e.timers[0].State.readyAt)
	}
	if e.records > 0 {
		next = min(next, e.sweepAt)
	}
	if e.pauseAt > now {
		next = min(next, e.pauseAt)
	} else if e.pauseAt != 0 {
		e.signals |= SignalFlow
	}
	if e.tokenAt > now {
		next = min(next, e.tokenAt)
	}
	for _, b := range e.batches {
		if b.startBy > now {
			next = min(next, b.startBy)
		}
	}
	e.advanceAt = next
	return next
}

// advanceBy asks for an Advance no later than at.
func (e *Engine) advanceBy(at time.Duration) {
	if at < e.advanceAt {
		e.advanceAt = at
		e.signals |= SignalAdvance
	}
}

// after returns the time wait from now, short of overflow.
func (e *Engine) after(wait time.Duration) time.Duration {
	return e.now + min(max(wait, 0), Never-e.now)
}

// sleep parks a record until at.
func (e *Engine) sleep(n *node, why Status, at time.Duration) {
	if e.park(n, why); n.State.dropped {
		return
	}
	n.State.readyAt = at
	heap.Push(&e.timers, n)
	e.advanceBy(at)
}

func (e *Engine) purgeTimers() {
	before := len(e.timers)
	e.timers = slices.DeleteFunc(e.timers, func(n *node) bool { return n.State.dropped })
	if len(e.timers) < before {
		heap.Init(&e.timers)
	}
}

// timerHeap is a heap.Interface with the earliest record on top.
type timerHeap []*node

func (h timerHeap) Len() int           { return len(h) }
func (h timerHeap) Less(i, j int) bool { return h[i].State.readyAt < h[j].State.readyAt }
func (h timerHeap) Swap(i, j int)      { h[i], h[j] = h[j], h[i] }
func (h *timerHeap) Push(x any)        { *h = append(*h, x.(*node)) }

func (h *timerHeap) Pop() any {
	last := len(*h) - 1
	n := (*h)[last]
	(*h)[last] = nil
	*h = (*h)[:last]
	return n
}
