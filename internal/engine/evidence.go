package engine

import "github.com/sluice/sluice/internal/engine/window"

// This file tells a route's window, limits and share of each call that begins or
// ends, and acts on what the window makes of the result.

// begin starts a call for records that have been charged.
func (e *Engine) begin(r *route, call *Call, probe bool, nodes ...*node) {
	e.calls.begin(e.now, call, nodes...)
	c := window.Call{Probe: probe}
	call.Refusals = 0
	for _, n := range nodes {
		// That a lane fails which has been given up on says nothing new.
		c.First = c.First || call.Attempt == 1 && r.timeLeft(e.now, &n.State.retries) > 0
		c.Slow = c.Slow || n.State.Slow()
		call.Refusals = max(call.Refusals, n.State.Refusals())
	}
	call.ticket = r.window.Begin(e.now, c)
	r.limits.BeginCall(e.now)
	r.share.Begin(e.now)
	call.Route = r.index
}

// end tells the window and the limits that a call has returned.
func (e *Engine) end(call *Call, result *Result) {
	first := call.nodes[0]
	r := first.State.p.route
	r.limits.EndCall()
	r.share.End(e.now)
	for _, n := range call.nodes {
		r.leave(n, true)
	}

	evidence := window.Result{Succeeded: true, Refusals: call.Refusals, Took: e.now - first.State.startedAt}
	if result.Failure != nil || len(result.Each) > 0 {
		r.weigh(call, result, &evidence)
	} else {
		for _, n := range call.nodes {
			absolve(n)
		}
	}
	wasOpen := r.window.Open()
	if r.window.End(e.now, call.ticket, evidence); r.window.Open() != wasOpen {
		e.breakerMoved(r, first.State.p)
	}
}

// weigh says what a call that failed, whole or in part, tells of the downstream.
// It absolves the records that succeeded, and those behind them in their lanes.
func (r *route) weigh(call *Call, result *Result, evidence *window.Result) {
	evidence.Succeeded = false
	stopped, succeeded := map[laneID]bool{}, map[laneID]bool{}
	for i, n := range call.nodes {
		f := result.Each[i]
		if f == nil {
			f = result.Failure
		}
		if f == nil && !stopped[laneOf(n)] {
			evidence.Succeeded, succeeded[laneOf(n)] = true, true
		}
		if succeeded[laneOf(n)] {
			absolve(n)
		}
		if f == nil {
			continue
		}
		if result.Failure == nil {
			stopped[laneOf(n)] = true
		}
		if !call.cancelled && f.plain() {
			evidence.Failed, r.lastFailure = true, f
		}
		evidence.Refused = evidence.Refused || !call.cancelled && f.Overloaded
	}
}

// breakerMoved follows the call of p that opened or closed r's breaker.
func (e *Engine) breakerMoved(r *route, p *partition) {
	if r.window.Open() {
		r.openedAt = e.now
		e.mail.notify(Notice{Kind: BreakerOpened, TopicPartition: p.TopicPartition, Failure: r.lastFailure})
		return
	}
	e.mail.notify(Notice{Kind: BreakerClosed, TopicPartition: p.TopicPartition})
	for _, n := range r.window.Released() {
		e.putBack(n)
	}
	if !r.batched() || !r.window.Outage() {
		return
	}
	// The outage explains the batches that failed, so there is no bad record to find.
	for _, p := range e.owned.all {
		for line := range p.queue.Lines() {
			for n := line.Head; n != nil && p.route == r; n = n.Behind() {
				n.State.tries, n.State.batchLimit = 0, 0
			}
		}
	}
}
