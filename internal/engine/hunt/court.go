package hunt

import "sync/atomic"

// Court lets the members of one process hold one last trial at a time. They die together, so their
// hunts keep step, and the death that one's record causes would convict the other's too. Unlike
// the rest of the package, it is safe for concurrent use. The zero value is free.
type Court struct{ holder atomic.Pointer[Hunt] }

// enter reports whether h has the court. It keeps it until a mark without a last trial is stored.
func (c *Court) enter(h *Hunt) bool {
	return c == nil || c.holder.CompareAndSwap(nil, h) || c.holder.Load() == h
}

// adjourn frees the court, if this member has it.
func (h *Hunt) adjourn() {
	if c := h.cfg.Court; c != nil {
		c.holder.CompareAndSwap(h, nil)
	}
}
