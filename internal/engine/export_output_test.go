package engine

// Standing is where a record stands inside the engine. The simulation follows a
// result by it, and checks each move against what the brokers have seen.
type Standing struct {
	// InLane and Joined are both set only for a barrier.
	InLane, Joined bool
	// InCommit says that the next commit would cover it.
	InCommit         bool
	Status           Status
	Attempts         int
	Invalid, Spoiled bool
	// Dead, Output, Shared and Held describe its result.
	Dead, Output, Shared, Held bool
}

// Standings returns a lookup for an owned partition, good until the engine changes.
func (e *Engine) Standings(tp TopicPartition) func(entry *Entry) Standing {
	p, found := e.owned.byName[tp], map[int64]Standing{}
	note := func(n *node, inLane bool) {
		s := n.Own().send
		found[n.Offset] = Standing{
			InCommit: n.InCommit(),
			InLane:   inLane, Joined: s != nil && s.stage == joined, Status: n.Status(),
			Attempts: n.History().Attempts(), Invalid: n.Record.Invalid != nil, Spoiled: n.Own().spoiled,
			Dead: s != nil && s.Dead != nil, Output: s != nil && len(s.Output) > 0, Shared: s != nil && len(s.nodes) > 1,
			Held: s != nil && s.held,
		}
	}
	for _, n := range p.ledger.JoinedRecords() {
		note(n, false)
	}
	for n := range p.ledger.Backward() {
		note(n, true)
	}
	return func(entry *Entry) Standing {
		s, inMemory := found[entry.Offset]
		if !inMemory {
			s.InCommit = p.ledger.InCommit(entry)
		} else if s.Joined {
			s.Status = WaitOutput
		}
		return s
	}
}

// StoppedByOutput reports whether an owned partition's output keeps it from starting calls.
func (e *Engine) StoppedByOutput(tp TopicPartition) bool {
	p := e.owned.byName[tp]
	return p.stall.holds && !p.route.stalled
}

// OutputBytes is what the sends count for in the buffer.
func (e *Engine) OutputBytes() int64 { return e.output.bytes }
