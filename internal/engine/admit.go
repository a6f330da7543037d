package engine

import (
	"math/bits"
	"time"

	"github.com/sluice/sluice/internal/engine/mail"
	"github.com/sluice/sluice/rebalance"
)

// This file has every reason why a record may not start, each written once, in the step that
// matches whom it holds back:
//
//	gate.open  the whole member: no free worker, a pause, the lease, a token
//	mayRun     one partition
//	rules      one lane, while the others go on; in a line of its tenant, or until an event
//	claim      one partition, until its completed set has room
//	pass       one lane, in a line of its route's window or limits
//	gate.pay   the cost of a call, spent last, since it cannot be given back
//
// A record comes to a call by one of three paths: in its partition's turn, from the end of a line,
// or behind another of its lane in a batch. Each goes through these steps. A streak goes through
// none, so it forms only while all are asleep.
//
// To add a reason, give it a ruleID, an entry in rules, and a condition in awake. To limit the
// batch that a record may be in, change company.

// ruleID names a rule. They are asked in this order.
type ruleID uint8

const (
	ruleSkipped ruleID = iota
	ruleInheritedWait
	ruleReplaced
	ruleReadAhead
	ruleClosedLane
	ruleDue
	ruleOutputRoom
	ruleHunt
	ruleTenant
	ruleShare
	ruleOvertaking
	ruleCount
)

// rule is one reason why a record may not start.
type rule struct {
	// holds reports whether the rule holds n back, and if so what n's lane waits for. It is
	// asked only while the rule is awake.
	holds func(e *Engine, n *node) (wait, bool)
	// instead, if set, deals with a head that the rule holds in its partition's turn, in place
	// of that wait.
	instead func(e *Engine, n *node)
	// notBehind, if set, says why the rule lets a record follow another of its lane into a batch.
	notBehind string
	// inTurn says that the rule only orders the heads that could start, so it is not asked again
	// at the end of a line, nor behind another record.
	inTurn bool
}

// path is how a record comes to a call.
type path uint8

const (
	inTurn path = iota
	fromLine
	behindAnother
)

var rules = [ruleCount]rule{
	ruleSkipped: {holds: func(_ *Engine, n *node) (wait, bool) {
		return wait{WaitLane, Never}, n.Own().p.skips.bars(n) // its skip takes it from there
	}},
	ruleInheritedWait: {holds: func(e *Engine, n *node) (wait, bool) {
		until := n.Recall()
		return wait{WaitBackoff, until}, until > e.now
	}},
	ruleReplaced: {
		holds:   func(_ *Engine, n *node) (wait, bool) { return wait{}, replaced(n) },
		instead: (*Engine).replace,
	},
	ruleReadAhead: {
		holds:   func(*Engine, *node) (wait, bool) { return wait{}, true },
		instead: (*Engine).awaitFetch,
	},
	ruleClosedLane: {holds: func(e *Engine, n *node) (wait, bool) {
		return wait{WaitLane, Never}, e.calls.closed[laneOf(n)] > 0
	}},
	ruleDue: {holds: func(e *Engine, n *node) (wait, bool) {
		return wait{WaitDelay, n.Record.Due}, n.Record.Due > e.now
	}},
	ruleOutputRoom: {
		holds:     func(e *Engine, n *node) (wait, bool) { return wait{}, e.output.stops(n, len(e.owned.all)) },
		instead:   (*Engine).stallForOutput,
		notBehind: "the room goes by calls, and the batch is one already",
	},
	// A round stops the whole member, so none is called for a record that the rules above would hold.
	ruleHunt: {
		holds:   func(e *Engine, n *node) (wait, bool) { return wait{}, e.huntHolds(n) },
		instead: (*Engine).obeyHunt,
	},
	ruleTenant: {
		holds:     func(e *Engine, n *node) (wait, bool) { return wait{}, e.tenantHolds(n) },
		instead:   (*Engine).holdForTenant,
		notBehind: "shares go by calls, and a tenant that is down has no company",
	},
	ruleShare: {
		holds:   func(e *Engine, n *node) (wait, bool) { return wait{}, e.tenantYields(n) },
		instead: (*Engine).holdForTenant,
		inTurn:  true,
	},
	// Each record that overtakes a tenant's line leaves a hole, and the line needs room too.
	ruleOvertaking: {
		holds: func(_ *Engine, n *node) (wait, bool) {
			p := n.Own().p
			return wait{}, n == p.ledger.Newest() && p.ledger.Count(WaitShare) > 0 && p.route.sharing() && p.ledger.NearlyFull()
		},
		instead: func(e *Engine, n *node) {
			n.Own().p.route.stalled = true
			e.stall(n)
		},
		inTurn: true,
	},
}

// ruleSet is some rules.
type ruleSet uint32

func (id ruleID) when(awake bool) ruleSet {
	if awake {
		return 1 << id
	}
	return 0
}

// awake returns the rules that could hold any record of p now. Mostly there are none, and a
// start then costs only these comparisons.
func (e *Engine) awake(p *partition) ruleSet {
	return ruleSkipped.when(len(p.skips.orders) > 0) |
		ruleInheritedWait.when(p.ledger.HasUnreadNotes()) |
		ruleReplaced.when(p.route.rules.LatestOnly) |
		ruleReadAhead.when(p.ahead.reading) |
		ruleClosedLane.when(len(e.calls.closed) > 0) |
		ruleHunt.when(p.hunt.Awake()) |
		ruleOutputRoom.when(e.output.tight())
}

// awakeFor returns the rules that wake for one record's own sake.
func (e *Engine) awakeFor(r *Record) ruleSet { return ruleDue.when(r.Due > e.now) }

// tenantRules are awake for every record that has a tenant, but let a streak be while all is quiet.
const tenantRules ruleSet = 1<<ruleTenant | 1<<ruleShare | 1<<ruleOvertaking

// objection returns the first rule that holds n back on that path, or nil.
func (e *Engine) objection(n *node, by path) (*rule, wait) {
	set := e.awake(n.Own().p) | e.awakeFor(&n.Record)
	if n.Record.Tenant != nil {
		set |= tenantRules
	}
	for ; set != 0; set &= set - 1 {
		r := &rules[bits.TrailingZeros32(uint32(set))]
		if by == behindAnother && r.notBehind != "" || by != inTurn && r.inTurn {
			continue
		}
		if w, holds := r.holds(e, n); holds {
			return r, w
		}
	}
	return nil, wait{}
}

// company is the most records that a batch with n may have, or 0 for any number.
func company(n *node) int {
	if ofDownTenant(n) || n.Record.Tenant != nil && n.Own().p.route.tenants.Hangs(n.Record.Tenant.Name) {
		return 1 // it would fail the others, or keep them waiting
	}
	return n.History().BatchLimit()
}

// mayRun reports whether p may start a record, if it has a runnable one.
func (p *partition) mayRun() bool {
	return p.active() && !p.pause.byUser && !p.stall.holds && !p.ledger.Stalled() && !p.ledger.AwaitsCommit() && !p.hunt.AwaitsCommit()
}

// admitTurn asks the rules and the completed set about a head that was taken in its partition's
// turn. It reports whether n is claimed, and otherwise has dealt with it.
func (e *Engine) admitTurn(n *node) bool {
	switch r, w := e.objection(n, inTurn); {
	case r == nil:
		return e.claimOrStall(n)
	case r.instead != nil:
		r.instead(e, n)
	default:
		e.wait(n, w)
	}
	return false
}

// admitWaited is admitTurn for a record that has come to the end of a line. If it reports false,
// the caller puts n back, for its partition's turn to deal with.
func (e *Engine) admitWaited(n *node) bool {
	if !n.Own().p.mayRun() || !n.First() {
		return false
	}
	r, _ := e.objection(n, fromLine)
	return r == nil && e.claim(n)
}

// admitBehind reports whether a queued record may follow the one ahead of it into a batch. It is
// then claimed, and its limits allow it. The window has let its lane through already.
func (e *Engine) admitBehind(n *node) bool {
	if r, _ := e.objection(n, behindAnother); r != nil {
		return false
	}
	route := n.Own().p.route
	if route.ask(e.now, n) && e.claim(n) {
		return true
	}
	route.leave(n, false)
	return false
}

// asleep reports whether nothing would be asked or noted about the start of p's next records.
func (e *Engine) asleep(p *partition) bool {
	r := p.route
	return e.awake(p) == 0 && !e.cfg.Transactional && e.gate.takeToken == nil && !r.limits.Any() && !r.window.Open() && !r.window.Cut() &&
		(r.tenants == nil || r.tenants.Quiet())
}

// maySkip reports whether a skip may finish a record of p. It needs no call, so no rule holds it.
func (e *Engine) maySkip(p *partition) bool {
	return !p.ledger.AwaitsCommit() && e.gate.lease.Valid(e.now)
}

// claim asks the completed set for room for n.
func (e *Engine) claim(n *node) bool {
	p := n.Own().p
	crowded, ok := p.ledger.Crowded(), n.Claim()
	if crowded || !ok {
		e.updatePause(p)
	}
	return ok
}

// claimOrStall is claim in a partition's turn, which ends if there is no room.
func (e *Engine) claimOrStall(n *node) bool {
	ok := e.claim(n)
	if !ok {
		n.Stall()
	}
	return ok
}

// pass reports whether the window and the limits let a claimed head start. If not, it waits.
func (e *Engine) pass(n *node, probe bool) bool {
	p, head, why := n.Own().p, n.History().Head(), WaitToken
	switch r := p.route; {
	case !probe && !r.window.Admits(e.now, head):
		r.leave(n, false)
		head.Parked = n.ParkedForFailing()
		r.window.Hold(&admissionOf(n).place, head, p.serial^n.ParkedAs(), n.Offset)
		why = WaitWindow
	case r.ask(e.now, n):
		return true
	case n.Own().admission.request.WaitsForKey():
		why, n.Own().admission.limitedAt = WaitLimit, e.now
	}
	if why != WaitWindow {
		n.Throttled()
	}
	e.wait(n, wait{why, Never})
	return false
}

// gate says whether the member may start a call.
type gate struct {
	calls *calls
	mail  *mail.Box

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

// pay spends what one call costs. If that is not to be had, the gate stays shut
// until it may be.
func (g *gate) pay(now time.Duration) bool {
	if g.takeToken == nil {
		return true
	}
	ok, wait := g.takeToken(now)
	if !ok {
		g.tokenAt = now + wait
		g.mail.AdvanceBy(g.tokenAt)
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
