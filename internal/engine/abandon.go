package engine

import "github.com/sluice/sluice/ordering"

// laneID names a lane across assignments.
type laneID struct {
	TopicPartition
	lane ordering.Lane
}

func laneOf(n *node) laneID { return laneID{n.State.p.TopicPartition, n.Lane} }

// closedLane is a lane whose handler still runs for records that were dropped.
// It stays closed, also if the partition comes back, until that call returns.
type closedLane struct {
	running int
	waiter  *node
}

func (e *Engine) closeLane(n *node) {
	id := laneOf(n)
	if e.closedLanes[id] == nil {
		e.closedLanes[id] = &closedLane{}
	}
	e.closedLanes[id].running++
}

func (e *Engine) reopenLane(n *node) {
	id := laneOf(n)
	closed := e.closedLanes[id]
	if closed.running--; closed.running > 0 {
		return
	}
	delete(e.closedLanes, id)
	if closed.waiter != nil && !closed.waiter.State.dropped {
		e.putBack(closed.waiter)
	}
}

// awaitLane parks n if its lane is closed, and reports whether it did.
func (e *Engine) awaitLane(n *node) bool {
	if len(e.closedLanes) == 0 {
		return false
	}
	closed := e.closedLanes[laneOf(n)]
	if closed != nil {
		closed.waiter = n
		e.park(n, WaitLane)
	}
	return closed != nil
}

// Abandoned is a record whose handler runs on although its result will not count.
type Abandoned struct {
	TopicPartition
	Offset int64
}

// Abandoned lists the first such record of each call.
func (e *Engine) Abandoned() []Abandoned {
	var list []Abandoned
	if len(e.closedLanes) == 0 {
		return nil
	}
	for _, call := range e.calls {
		for _, n := range call.nodes {
			if n.State.dropped {
				list = append(list, Abandoned{n.State.p.TopicPartition, n.Offset})
				break
			}
		}
	}
	return list
}
