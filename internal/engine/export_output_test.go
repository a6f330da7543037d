package engine

import "github.com/sluice/sluice/ordering"

// Standing is where a record stands inside the engine. The simulation follows a
// result by it, and checks each move against what the brokers have seen.
type Standing struct {
	// InLane and Joined are both set only for a barrier.
	InLane, Joined bool
	// InCommit says that the next commit would cover it.
	InCommit         bool
	Status           Status
	Invalid, Spoiled bool
	// Dead, Output and Shared describe its result.
	Dead, Output, Shared bool
	parked               bool
}

// Standings returns a lookup for an owned partition, good until the engine changes.
func (e *Engine) Standings(tp TopicPartition) func(offset int64, lane ordering.Lane, barrier bool) Standing {
	p, found := e.owned.byName[tp], map[int64]Standing{}
	note := func(n *node, inLane bool) {
		s := n.State.send
		found[n.Offset] = Standing{
			InCommit: n.State.inCommit, parked: n.State.parked != nil,
			InLane: inLane, Joined: s != nil && s.stage == joined, Status: n.State.status,
			Invalid: n.Record.Invalid != nil, Spoiled: n.State.spoiled,
			Dead: s != nil && s.Dead != nil, Output: s != nil && len(s.Output) > 0, Shared: s != nil && len(s.nodes) > 1,
		}
	}
	for _, s := range e.outbox.joined {
		for _, n := range s.nodes {
			if n.State.p == p && n.State.claimed {
				note(n, false)
			}
		}
	}
	for line := range p.queue.Lines() {
		for n := line.Head; n != nil; n = n.Behind() {
			note(n, true)
		}
	}
	return func(offset int64, lane ordering.Lane, barrier bool) Standing {
		s, inMemory := found[offset]
		if !s.parked {
			s.InCommit = p.progress.offsets.Has(offset) && (inMemory || barrier || p.progress.parked.Overrules(lane, offset) == nil)
		}
		return s
	}
}

// StoppedByOutput reports whether an owned partition's output keeps it from starting calls.
func (e *Engine) StoppedByOutput(tp TopicPartition) bool { return e.owned.byName[tp].results.stopped }

// OutputBytes is what the sends count for in the buffer.
func (e *Engine) OutputBytes() int64 { return e.buffer.output.bytes }
