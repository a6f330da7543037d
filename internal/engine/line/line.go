// Package line is a priority queue that a waiter can leave at any time, and a way to
// find the first few of many values. Neither is safe for concurrent use.
package line

import (
	"container/heap"
	"slices"
)

// small is the capacity up to which a line never shrinks.
const small = 64

// Line holds places, the lowest rank first and equal ranks in the order in which
// they joined. The zero value is empty. It must not be copied while in use.
type Line[T any] struct {
	places places[T]
	joined uint64
}

// Place is where one value stands. It is in at most one line.
type Place[T any] struct {
	Value T

	line   *Line[T]
	rank   int64
	serial uint64
	index  int
}

// Len counts the places.
func (l *Line[T]) Len() int { return len(l.places) }

// Join moves p into l, out of any line that it is in.
func (l *Line[T]) Join(p *Place[T], rank int64) {
	p.Leave()
	l.joined++
	p.line, p.rank, p.serial = l, rank, l.joined
	heap.Push(&l.places, p)
}

// Front returns the first place, or nil.
func (l *Line[T]) Front() *Place[T] {
	if len(l.places) == 0 {
		return nil
	}
	return l.places[0]
}

// Any reports whether f holds for some value. It asks in no particular order.
func (l *Line[T]) Any(f func(T) bool) bool {
	return slices.ContainsFunc(l.places, func(p *Place[T]) bool { return f(p.Value) })
}

// Empty takes all places out of l, and appends their values to values, in no particular order.
func (l *Line[T]) Empty(values []T) []T {
	for _, p := range l.places {
		p.line, values = nil, append(values, p.Value)
	}
	clear(l.places)
	l.places = l.places[:0]
	return values
}

// Rank is the rank with which p last joined a line.
func (p *Place[T]) Rank() int64 { return p.rank }

// Waiting reports whether p is in a line.
func (p *Place[T]) Waiting() bool { return p.line != nil }

// Leave takes p out of its line, if it is in one.
func (p *Place[T]) Leave() {
	if p.line != nil {
		heap.Remove(&p.line.places, p.index)
		p.line = nil
	}
}

// places is a heap.Interface.
type places[T any] []*Place[T]

func (h places[T]) Len() int { return len(h) }

func (h places[T]) Less(i, j int) bool {
	return h[i].rank < h[j].rank || h[i].rank == h[j].rank && h[i].serial < h[j].serial
}

func (h places[T]) Swap(i, j int) {
	h[i], h[j] = h[j], h[i]
	h[i].index, h[j].index = i, j
}

func (h *places[T]) Push(x any) {
	p := x.(*Place[T])
	p.index = len(*h)
	*h = append(*h, p)
}

func (h *places[T]) Pop() any {
	last := len(*h) - 1
	p := (*h)[last]
	(*h)[last] = nil
	if *h = (*h)[:last]; cap(*h) > small && last < cap(*h)/16 {
		*h = slices.Clone(*h)
	}
	return p
}
