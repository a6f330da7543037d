package engine

import "github.com/sluice/sluice/internal/engine/window"

// This file tells a route's window, limits, share and tenants of each call that begins or
// ends, and acts on what the window makes of the result.

// begin starts a call for records that have been charged.
func (e *Engine) begin(r *route, call *Call, probe bool, nodes ...*node) {
	if r.tenants != nil {
		e.beginTenants(r, call, nodes)
	}
	e.calls.begin(e.now, call, nodes...)
	c := window.Call{Records: len(nodes), Probe: probe}
	call.Refusals = 0
	for _, n := range nodes {
		// That a lane fails which has been given up on says nothing new.
		c.First = c.First || call.Attempt == 1 && r.rules.TimeLeft(e.now, n.History()) > 0
		c.Slow, c.Spared = c.Slow || n.History().Lane().Slow(), c.Spared || n.History().Spared()
		call.Refusals = max(call.Refusals, n.History().Lane().Refusals())
	}
	if call.Probes = call.tenants.Probes; r.tenants != nil {
		c.First = c.First && call.tenants.Witness // the route's breaker counts one failure for each tenant
	}
	call.ticket = r.window.Begin(e.now, c)
	r.limits.BeginCall(e.now)
	r.share.Begin(e.now)
	call.Route, call.Suspect = r.index, e.hunt.Begin(e.now)
	e.resizeTenants()
}

// end tells the window and the limits that a call has returned.
func (e *Engine) end(call *Call, result *Result) {
	first := call.nodes[0]
	r := first.Own().p.route
	r.watch()
	r.limits.EndCall()
	r.share.End(e.now)
	for _, n := range call.nodes {
		r.leave(n, true)
	}

	evidence := window.Result{Succeeded: true, Refusals: call.Refusals, Took: e.now - first.StartedAt()}
	if result.Failure != nil || len(result.Each) > 0 {
		r.weigh(call, result, &evidence)
	} else {
		for _, n := range call.nodes {
			evidence.Recovered = r.recovery.absolve(n) || evidence.Recovered
		}
		evidence.Count(wholeAttempt(call), 1, 0)
	}
	evidence.Joined = first.Own().p.joined()
	if r.tenants != nil {
		e.endTenants(r, call, result, &evidence)
	}
	wasOpen := r.window.Open()
	if r.window.End(e.now, call.ticket, &evidence); r.window.Open() != wasOpen {
		e.breakerMoved(r, first.Own().p)
	}
	if evidence.Succeeded {
		e.hurry(&r.recovery)
	}
	if e.resizeTenants(); r.tenants != nil {
		e.followTenants(r, first.Own().p, evidence.Succeeded)
	}
}

// weigh says what a call that failed, whole or in part, tells of the downstream.
// It absolves the records that succeeded.
func (r *route) weigh(call *Call, result *Result, evidence *window.Result) {
	evidence.Succeeded = false
	kept := len(result.Output) == 0 || result.Owners != nil // otherwise they run again
	stopped := map[laneID]bool{}
	for i, n := range call.nodes {
		f := result.Each[i]
		if f == nil {
			f = result.Failure
		}
		if f == nil && !stopped[laneOf(n)] {
			evidence.Succeeded, evidence.Recovered = true, kept && r.recovery.absolve(n) || evidence.Recovered
			evidence.Count(call.Attempts[i], 1, 0)
		}
		if f == nil {
			continue
		}
		if result.Failure == nil {
			if kept && !stopped[laneOf(n)] {
				n.AbsolveRest()
			}
			stopped[laneOf(n)] = true
		}
		if call.cancelled {
			continue
		}
		evidence.Refused, evidence.Rejected = evidence.Refused || f.Overloaded, evidence.Rejected || f.Permanent
		if !f.Plain() {
			continue
		}
		evidence.Failed, evidence.TimedOut, r.lastFailure = true, evidence.TimedOut || f.TimedOut, f
		if result.Failure == nil {
			evidence.Count(call.Attempts[i], 0, 1)
		}
	}
	if evidence.Failed && result.Failure != nil {
		evidence.Count(wholeAttempt(call), 0, 1)
	}
}

// wholeAttempt is what a call counts as whose records have all fared alike.
func wholeAttempt(call *Call) int {
	if len(call.nodes) > 1 {
		return window.WholeBatch
	}
	return call.Attempt
}

// breakerMoved follows the call of p that opened or closed r's breaker.
func (e *Engine) breakerMoved(r *route, p *partition) {
	if r.window.Open() {
		r.openedAt, r.outageFrom = e.now, r.lastSuccess
		e.mail.Notify(Notice{Kind: BreakerOpened, TopicPartition: p.TopicPartition, Failure: r.lastFailure})
		return
	}
	e.mail.Notify(Notice{Kind: BreakerClosed, TopicPartition: p.TopicPartition})
	for _, n := range r.window.Released() {
		e.putBack(n)
	}
	if r.tenants != nil {
		r.tenants.Pardon(e.now, r.outageFrom)
	}
	if !r.batched() || !r.window.Outage() {
		return
	}
	// The outage explains the batches that failed, so there is no bad record to find.
	for _, p := range e.owned.all {
		if p.route != r {
			continue
		}
		for n := range p.ledger.Backward() {
			n.History().ForgetBatches()
		}
	}
}
