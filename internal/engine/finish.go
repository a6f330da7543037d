package engine

import (
	"time"

	"github.com/sluice/sluice/internal/engine/ledger"
)

// This file has the two ways in which a record leaves its lane: it is finished, or
// it is dropped and left for the next owner.

// finish marks a record as finished and frees its lane.
func (e *Engine) finish(n *node) {
	p := n.Own().p
	e.countFinished(n)
	e.leaveLane(n, (*node).Finish)
	n.Recycle()
	e.changed(p)
}

// finishAtOnce finishes a record that has no output, unless something that it
// builds on may yet be undone.
func (e *Engine) finishAtOnce(n *node) bool {
	if !n.First() || !n.Secure() {
		return false
	}
	e.finish(n)
	return true
}

// countFinished counts a record once, even if an abort brings it back.
func (e *Engine) countFinished(n *node) {
	if n.Record.Kafka != nil && !n.Own().counted {
		n.Own().counted = true
		n.Own().p.route.totals.Finished++
		if n.Own().replaced {
			n.Own().p.route.totals.Replaced++
		}
		if n.Own().skipped {
			n.Own().p.route.totals.Skipped++
		}
	}
}

// leaveLane has n finish or join, and lets its lane go on.
func (e *Engine) leaveLane(n *node, leave func(*node, time.Duration) (next *node)) {
	if n.History().Failing() {
		e.takeBackStreaks() // the ledger may sort records, to find the one that inherits n's standing
	}
	p, next := n.Own().p, leave(n, e.now)
	p.skips.left(n, p.ledger.Version())
	p.hunt.Finished(n.Offset)
	if next == nil && n.History().Failure() == nil {
		p.route.emptiedAt = max(p.route.emptiedAt, n.StartedAt()+1)
	} else if next != nil && next.Phase() == ledger.PhaseQueued {
		p.route.turns.freed = p
	}
	if p.ledger.Count(WaitOutput) > 0 {
		e.sends.offerAfter(p, next)
	}
}

// drop forgets an unfinished record. It still holds the commit back. undoSpoiled must follow.
func (e *Engine) drop(n *node) {
	e.spoilSend(n)
	e.spoilBehind(n)
	n.Drop()
	e.letGo(n)
}

// letGo frees what the engine kept for a record that is dropped.
func (e *Engine) letGo(n *node) {
	if n.Phase() != ledger.PhaseStray { // a call keeps what it has of the limits until it returns
		n.Own().p.route.leave(n, false)
	} else if !n.Own().spoiled { // which has closed the lane already
		e.calls.closed.close(n)
	}
	e.timers.clear(n)
}

// dropAll drops the chosen records of a partition that is draining.
func (e *Engine) dropAll(p *partition, chosen func(*node) bool) {
	for n := range p.ledger.Backward() {
		if chosen(n) {
			e.drop(n)
		}
	}
	e.undoSpoiled()
}

func everyRecord(*node) bool { return true }
