package hunt

import (
	"sync/atomic"
	"time"
)

// Court lets the members of one process hold one last trial at a time. They die together, so their
// hunts keep step, and the death that one's record causes would convict the other's too. Unlike
// the rest of the package, it is safe for concurrent use. The zero value is free.
type Court struct{ holder atomic.Pointer[sitting] }

// sitting is one member's hold on the court. A trial that begins makes a new one, which tells
// the others that the member is not stuck.
type sitting struct{ _ byte } // values without size may share an address

// seat is a member's place at the court.
type seat struct {
	own *sitting
	// awaited is the other member's sitting that this one last found, and since is when it first did.
	awaited *sitting
	since   time.Duration
}

// hasCourt reports whether the member may begin a last trial.
func (h *Hunt) hasCourt() bool {
	c := h.cfg.Court
	return c == nil || h.seat.own != nil && c.holder.Load() == h.seat.own
}

// enterCourt reports whether the member has the court. It keeps it until a mark without a last
// trial is stored, or until it has begun no trial for longer than rounds can wait for calls.
func (h *Hunt) enterCourt(now time.Duration) bool {
	if h.hasCourt() {
		return true
	}
	s, holder := &h.seat, h.cfg.Court.holder.Load()
	if holder != s.awaited {
		s.awaited, s.since = holder, now
	}
	return (holder == nil || now-s.since >= 2*h.Patience()) && h.takeCourt(holder)
}

// takeCourt begins a new sitting, if the present one is still from.
func (h *Hunt) takeCourt(from *sitting) bool {
	h.seat.own = new(sitting)
	return h.cfg.Court.holder.CompareAndSwap(from, h.seat.own)
}

// renewCourt notes that a last trial begins.
func (h *Hunt) renewCourt() {
	if h.seat.own != nil {
		h.takeCourt(h.seat.own)
	}
}

// adjourn frees the court, if this member has it.
func (h *Hunt) adjourn() {
	if h.seat.own != nil {
		h.cfg.Court.holder.CompareAndSwap(h.seat.own, nil)
		h.seat.own = nil
	}
}
