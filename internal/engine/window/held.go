package window

import (
	"slices"

	"github.com/sluice/sluice/internal/engine/line"
)

// held is the lanes that wait for an open breaker, from which probes are picked.
type held[T any] struct {
	failing line.Line[T] // the longest wait first
	sources []*source[T] // the least recently probed first
	byID    map[uint64]*source[T]
	// parkedNext says that it is the turn of the parked sources.
	parkedNext bool
}

// source is the clean lanes of one partition, or of one thing that is parked in it.
type source[T any] struct {
	id     uint64
	clean  line.Line[T] // the newest first
	parked bool
	fresh  bool // a lane has come since the last probe
}

func (h *held[T]) addClean(p *line.Place[T], id uint64, parked bool, offset int64) {
	s := h.byID[id]
	if s == nil {
		if s = (&source[T]{id: id, parked: parked}); h.byID == nil {
			h.byID = map[uint64]*source[T]{}
		}
		h.byID[id], h.sources = s, slices.Insert(h.sources, 0, s)
	}
	s.fresh = true
	s.clean.Join(p, -offset)
}

func (s *source[T]) waiting() bool { return s.clean.Len() > 0 }

func (h *held[T]) hasClean() bool { return slices.ContainsFunc(h.sources, (*source[T]).waiting) }

func (h *held[T]) inTurn(s *source[T]) bool { return s.parked == h.parkedNext }

// pick returns a lane to probe. A clean one is the newest of its source, which
// is the likeliest to be past a run of bad records. Sources take turns, and
// those with new lanes go first. The parked ones get only every other turn together, since most
// were parked for failing.
func (h *held[T]) pick(preferClean bool) *line.Place[T] {
	h.sources = slices.DeleteFunc(h.sources, func(s *source[T]) bool {
		if !s.waiting() {
			delete(h.byID, s.id)
		}
		return !s.waiting()
	})
	if len(h.sources) == 0 || !preferClean && h.failing.Len() > 0 {
		return h.failing.Front()
	}
	if !slices.ContainsFunc(h.sources, h.inTurn) {
		h.parkedNext = !h.parkedNext
	}
	i := slices.IndexFunc(h.sources, func(s *source[T]) bool { return s.fresh && h.inTurn(s) })
	if i < 0 {
		i = slices.IndexFunc(h.sources, h.inTurn)
	}
	s := h.sources[i]
	h.parkedNext = !s.parked
	s.fresh = false
	h.sources = append(slices.Delete(h.sources, i, i+1), s)
	return s.clean.Front()
}

func (h *held[T]) release() (lanes []T) {
	empty := func(l *line.Line[T]) {
		for p := l.Front(); p != nil; p = l.Front() {
			p.Leave()
			lanes = append(lanes, p.Value)
		}
	}
	empty(&h.failing)
	for _, s := range h.sources {
		empty(&s.clean)
	}
	h.sources, h.byID, h.parkedNext = nil, nil, false
	return lanes
}
