package engine

// Refills reports whether a read that is under way takes the place of a poll.
func (e *Engine) Refills(r Read) bool { return r.refills() }
