package commit

import (
	"math/bits"

	"github.com/google/btree"
)

// Range is the offsets from Start up to, but not including, End.
type Range struct {
	Start int64 `json:"start"`
	End   int64 `json:"end"`
}

// span is one range of a set. Spans neither touch nor overlap.
type span struct {
	Range
	prev, next *span
}

func varintLen(n int64) int { return (bits.Len64(uint64(n)|1) + 6) / 7 }

// set is a set of offsets that always knows its encoded size. Its first span
// starts at -1, so it is never removed, and its End is the contiguous prefix.
type set struct {
	tree        *btree.BTreeG[*span]
	first, last *span
	// hint is the span used last. Offsets mostly finish in order, so it saves
	// nearly every search of the tree.
	hint  *span
	pivot span // the search key, kept here so that a search does not allocate
	// What the spans above the first, and the holes between spans, take as run lengths.
	spanBytes, holeBytes int
	// above counts the offsets in the spans above the first.
	above int64
}

// count adds a span, which may be nil, to the set's sums, or with -1 takes it out.
func (s *set) count(at *span, sign int) {
	if at != nil && at.prev != nil {
		s.spanBytes += sign * varintLen(at.End-at.Start)
		s.holeBytes += sign * varintLen(at.Start-at.prev.End)
		s.above += int64(sign) * (at.End - at.Start)
	}
}

// size counts the offsets from zero up.
func (s *set) size() int64 { return s.first.End + s.above }

// newSet returns the set of all offsets below next.
func newSet(next int64) *set {
	first := &span{Range: Range{-1, next}}
	s := &set{first: first, last: first, hint: first}
	s.tree = btree.NewG(16, func(a, b *span) bool { return a.Start < b.Start })
	s.tree.ReplaceOrInsert(first)
	return s
}

// floor returns the last span that starts at or below offset.
func (s *set) floor(offset int64) *span {
	if h := s.hint; h.Start <= offset && (h.next == nil || offset < h.next.Start) {
		return h
	}
	s.pivot.Start = offset
	s.tree.DescendLessOrEqual(&s.pivot, func(found *span) bool {
		s.hint = found
		return false
	})
	return s.hint
}

func (s *set) contains(offset int64) bool {
	return offset < s.last.End && offset < s.floor(offset).End
}

func (s *set) add(r Range) {
	at := s.floor(r.Start)
	if at.End < r.Start {
		at = s.insertAfter(at, r)
	}
	end := max(at.End, r.End)
	for at.next != nil && at.next.Start <= end {
		end = max(end, at.next.End)
		s.unlink(at.next)
	}
	s.setEnd(at, end)
	s.hint = at
}

func (s *set) remove(r Range) {
	for at := s.floor(r.End - 1); at.End > r.Start; at = at.prev {
		end := at.End
		if at.Start >= r.Start {
			s.unlink(at)
			if end > r.End {
				s.insertAfter(at.prev, Range{r.End, end})
			}
			continue
		}
		s.setEnd(at, r.Start)
		if end > r.End {
			s.insertAfter(at, Range{r.End, end})
		}
		return
	}
}

func (s *set) setEnd(at *span, end int64) {
	s.count(at, -1)
	s.count(at.next, -1)
	at.End = end
	s.count(at, +1)
	s.count(at.next, +1)
}

func (s *set) insertAfter(prev *span, r Range) *span {
	at := &span{Range: r, prev: prev, next: prev.next}
	s.count(at.next, -1)
	prev.next = at
	if at.next == nil {
		s.last = at
	} else {
		at.next.prev = at
	}
	s.count(at, +1)
	s.count(at.next, +1)
	s.tree.ReplaceOrInsert(at)
	return at
}

// unlink takes at out of the set, and leaves its own links for the caller.
func (s *set) unlink(at *span) {
	s.count(at, -1)
	s.count(at.next, -1)
	at.prev.next = at.next
	if at.next == nil {
		s.last = at.prev
	} else {
		at.next.prev = at.prev
	}
	s.count(at.next, +1)
	s.tree.Delete(at)
	s.hint = at.prev
}

// bodyBytes is the size of the smaller encoding of what lies above the prefix.
func (s *set) bodyBytes() int {
	return int(min(int64(s.spanBytes+s.holeBytes), bitsetBytes(s.last.End-s.first.End)))
}

// from lists the set's offsets from offset up.
func (s *set) from(offset int64) []Range {
	var ranges []Range
	for at := s.floor(offset); at != nil; at = at.next {
		if at.End > offset {
			ranges = append(ranges, Range{max(at.Start, offset), at.End})
		}
	}
	return ranges
}
