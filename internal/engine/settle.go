package engine

import (
	"github.com/sluice/sluice/internal/engine/mail"
	"github.com/sluice/sluice/rebalance"
)

// This file has what follows a change, and what ends an event.

// changed follows any change to p's records or claims. It never takes a record or a partition
// away under its caller: a drain is only marked, and goes on when the event settles.
func (e *Engine) changed(p *partition) {
	if !p.active() {
		if !p.drain.stirred && p.ownership.Phase() != rebalance.Released {
			p.drain.stirred, e.stirred = true, append(e.stirred, p)
		}
		return
	}
	p.skips.stir(e.now, e.mail)
	p.ledger.Reconsider()
	p.stall.holds = false // until the next Start has tried again
	e.offer(p)
}

// settle ends an event. It lets the drains go on that the event has stirred, and those that
// their steps stir in turn. Then the hunt's round goes on, if there is one.
func (e *Engine) settle() {
	for len(e.stirred) > 0 {
		e.stepStirred()
	}
	if e.hunt.Busy() {
		e.stepHunt()
	}
}

func (e *Engine) stepStirred() {
	for _, p := range mail.Take(&e.stirred) {
		p.drain.stirred = false
		e.stepDrain(p)
	}
}

// offer gives p a turn if it may have work, and lets flow control know of its load.
func (e *Engine) offer(p *partition) {
	p.route.turns.offer(p)
	e.recheck(p)
}
