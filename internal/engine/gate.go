package engine

import (
	"time"

	"github.com/sluice/sluice/rebalance"
)

// gate answers one question: may this lane start now, at this cost? Every reason
// to say no belongs here, in the step that matches whom it holds back:
//
//	open   the whole member: no free worker, a pause, the lease, a token
//	check  one lane, which then waits aside while others go on
//	pay    the cost of a call, spent last, since it cannot be given back
type gate struct {
	calls *calls
	mail  *mailbox

	lease  rebalance.Lease
	pauses pauses

	takeToken func(now time.Duration) (ok bool, wait time.Duration)
	tokenAt   time.Duration // no token comes before this
}

// open reports whether any call may start.
func (g *gate) open(now time.Duration) bool {
	return g.hasWorker(now) && now >= g.tokenAt
}

// hasWorker reports whether a worker is free and allowed to work.
func (g *gate) hasWorker(now time.Duration) bool {
	return g.calls.free() && !g.pauses.all && g.lease.Valid(now)
}

// check says what the lane whose head is n must wait for, if anything.
func (g *gate) check(now time.Duration, n *node) wait {
	switch {
	case g.calls.closed.has(n):
		return wait{WaitLane, Never}
	case n.Record.Due > now:
		return wait{WaitDelay, n.Record.Due}
	}
	return wait{}
}

// pay spends what one call costs. If that is not to be had, the gate stays shut
// until it may be.
func (g *gate) pay(now time.Duration) bool {
	if g.takeToken == nil {
		return true
	}
	ok, wait := g.takeToken(now)
	if !ok {
		g.tokenAt = now + wait
		g.mail.advanceBy(g.tokenAt)
	}
	return ok
}

// opensAt is when time alone will open the gate, or Never.
func (g *gate) opensAt(now time.Duration) time.Duration {
	if g.tokenAt > now {
		return g.tokenAt
	}
	return Never
}

// runnableStatus says what records wait for that are first in their lanes.
func (g *gate) runnableStatus(now time.Duration) Status {
	if g.tokenAt > 0 && g.hasWorker(now) {
		return WaitToken
	}
	return WaitWorker
}
