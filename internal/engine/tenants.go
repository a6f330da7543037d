package engine

import (
	"cmp"
	"slices"
	"time"

	"github.com/sluice/sluice/commit"
	"github.com/sluice/sluice/internal/engine/ledger"
	"github.com/sluice/sluice/internal/engine/limit"
	"github.com/sluice/sluice/internal/engine/tenant"
	"github.com/sluice/sluice/internal/engine/window"
	"github.com/sluice/sluice/rebalance"
)

// This file tells a route's tenants of each call, and acts on what they make of the result.
// Under a route without tenants no record has one, and route.tenants is nil.

// unsharedFor is how long a partition runs in the order of its log, once a lane has come to the end
// of its tenant's line in vain. The whole line would otherwise go to and fro for each call.
const unsharedFor = time.Second

// newTenants returns nil for a route without tenants.
func newTenants(cfg *Config, own *RouteConfig) *tenant.Set[*node] {
	if own.Tenancy == commit.NoTenants {
		return nil
	}
	sharedRate := func(s limit.Spec) bool { return s.Rate > 0 && !s.Keyed }
	return tenant.New[*node](tenant.Config{
		Breakers: !own.DisableBreaker, RetryFor: own.RetryFor,
		Paced: cfg.TakeToken != nil || slices.ContainsFunc(slices.Concat(cfg.Limits, own.Limits), sharedRate),
	})
}

// tenantHead describes a record that has a tenant.
func tenantHead(n *node) tenant.Head[*node] {
	h, p := n.History(), n.Own().p
	return tenant.Head[*node]{
		Value: n, Tenant: n.Record.Tenant.Name, Source: p.serial, Lane: uint64(n.Lane), Offset: n.Offset,
		Since: max(n.Record.FetchedAt(), n.Record.Due), Round: h.Round(), Clean: h.Failure() == nil && !h.Failing(),
		Leftover: p.ledger.Inherited(n.Offset) && p.route.window.Cut(),
	}
}

// callsTenant reports whether n needs a call that counts for a tenant.
func callsTenant(n *node) bool { return n.Record.Tenant != nil && n.Record.NeedsHandler() }

// ofDownTenant reports whether n's tenant is down.
func ofDownTenant(n *node) bool {
	return n.Record.Tenant != nil && n.Own().p.route.tenants.IsDown(n.Record.Tenant.Name)
}

// watches reports whether a record's tenant must hear of its call, which keeps it out of streaks.
func (r *route) watches(record *Record) bool {
	return record.Tenant != nil && r.tenants.Watches(record.Tenant.Name)
}

func (e *Engine) tenantHolds(n *node) bool {
	if !callsTenant(n) {
		return false
	}
	h := tenantHead(n)
	return n.Own().p.route.tenants.Holds(e.now, &h)
}

func (e *Engine) tenantYields(n *node) bool {
	p := n.Own().p
	if !callsTenant(n) {
		return false
	}
	h := tenantHead(n)
	if e.now < p.unsharedUntil || p.ledger.Crowded() {
		return p.route.tenants.Overtakes(&h)
	}
	return p.route.tenants.Yields(e.now, &h)
}

// holdForTenant has a head wait in a line of its tenant.
func (e *Engine) holdForTenant(n *node) {
	h, why := tenantHead(n), WaitShare
	if n.Own().p.route.tenants.Hold(e.now, &admissionOf(n).tenant, &h) {
		why = WaitTenant
	}
	e.wait(n, wait{why, Never})
}

// redeemProbe comes before the rules are asked about a head at the end of a line.
func (e *Engine) redeemProbe(n *node) {
	if callsTenant(n) && n.Status() != WaitShare && ofDownTenant(n) {
		h := tenantHead(n)
		n.Own().p.route.tenants.Redeem(e.now, &h)
	}
}

// waitedInVain comes before a record is put back that could not start at the end of a line.
func (e *Engine) waitedInVain(n *node) {
	switch p := n.Own().p; {
	case n.Status() == WaitShare:
		p.unsharedUntil = e.now + unsharedFor
	case n.Status() == WaitTenant && p.ledger.Crowded():
		// The completed set has no room for this probe. The tenant's oldest record may be why.
		for older := p.ledger.Oldest(); older != nil && older.Offset < n.Offset; older = older.Newer() {
			if older.Status() == WaitTenant && isOf(&older.Entry, n.Record.Tenant.Name) {
				p.route.tenants.Offer(e.now, n.Record.Tenant.Name, older)
				e.putBack(older)
				return
			}
		}
	}
}

// tenantsHaveNext reports whether a lane has come to the end of a tenant's line. With others, it
// must also be due ahead of the partitions' turns.
func (r *route) tenantsHaveNext(now time.Duration, others bool) bool {
	return r.tenants != nil && r.tenants.HasNext(now, others) && r.limits.Blocked() == nil
}

// sharing reports whether lanes wait in their tenants' lines for nothing but a worker.
func (r *route) sharing() bool { return r.tenants != nil && r.tenants.Waiting() }

// givesWayToTenants reports whether a record at the end of a limit's line should stay there for
// now, since its tenant has more than its share and others may want the worker.
func (r *route) givesWayToTenants(now time.Duration, n *node) bool {
	return n.Record.Tenant != nil && r.tenants.Exceeds(n.Record.Tenant.Name) && (r.hasTurns() || r.tenantsHaveNext(now, false))
}

// clogsLimit reports whether a record at the end of its key's line should go to its tenant's line instead.
// While workers are scarcer than tokens, it would hold the other tenants that share the key to its own pace.
// It must have stood there for a while, or the whole line would go to and fro for each call.
func (e *Engine) clogsLimit(r *route, n *node) bool {
	lastWorker := len(e.calls.running)+1 >= e.calls.limit || r.share.Running()+1 >= r.window.Size()
	return r.tenants != nil && lastWorker && n.Status() == WaitLimit && e.now-n.Own().admission.limitedAt >= unsharedFor &&
		e.tenantYields(n) && !ofDownTenant(n) && r.tenants.Exceeds(n.Record.Tenant.Name)
}

// resizeTenants tells each watched route's tenants how many calls the route can have: its part of the
// workers, or what the other routes leave it.
func (e *Engine) resizeTenants() {
	for _, r := range e.routes.watched.routes {
		if r.tenants == nil {
			continue
		}
		left := r.share.Running() + e.calls.limit - len(e.calls.running)
		r.tenants.Resize(min(r.window.Size(), max(left, e.routes.workers.Part(r.share, e.calls.limit))))
	}
}

// beginTenants counts a call for the tenants of its records, before those have begun it.
func (e *Engine) beginTenants(r *route, call *Call, nodes []*node) {
	for _, n := range nodes {
		h, history := tenantHead(n), n.History()
		// A failed batch spends no attempt, and neither does a failure under an earlier owner.
		untried := history.Failure() == nil || n.StartedAt() == 0 || history.Attempts() == 0 && h.Round > 1
		h.First = untried && r.rules.TimeLeft(e.now, history) > 0
		r.tenants.Add(&call.tenants, &h)
	}
	r.tenants.Begin(&call.tenants)
}

// endTenants tells the tenants of a call how it has ended. What a tenant that is down says of its
// own downstream is no evidence about the route's.
func (e *Engine) endTenants(r *route, call *Call, result *Result, evidence *window.Result) {
	if result.Failure == nil && len(result.Each) == 0 {
		for i := range call.nodes {
			r.tenants.Succeeded(e.now, &call.tenants, i)
		}
	} else {
		e.weighTenants(r, call, result)
	}
	if call.tenants.Down() && !evidence.Succeeded {
		*evidence = window.Result{Failed: evidence.Failed, Took: evidence.Took, Joined: evidence.Joined}
	}
	// A refusal of a whole batch of several tenants is that of none of them.
	evidence.Bystander = call.tenants.Bystander
	evidence.Shared = call.tenants.Shared || evidence.Refused && result.Failure != nil && call.tenants.Mixed()
	r.tenants.End(e.now, &call.tenants)
}

// weighTenants is for a call that has failed, whole or in part. An error that names no record
// counts once if the call has one tenant, and otherwise not at all.
func (e *Engine) weighTenants(r *route, call *Call, result *Result) {
	c := &call.tenants
	fail := func(i int, f *Failure) {
		if call.cancelled {
			return
		}
		if f.Permanent {
			r.tenants.Rejected(e.now, c, i)
			return
		}
		n := call.nodes[i]
		told := tenant.Failure{
			Text: f.Text, Asked: f.Free, Refused: f.Overloaded, Wait: f.Wait, Slow: f.TimedOut || r.window.IsSlow(e.now-n.StartedAt()), LaneSince: Never, TenantSince: Never,
		}
		told.Refusals, told.Backoff = call.Refusals, f.Backoff > 0
		if n.History().Failing() {
			told.LaneSince = n.History().Standing().Since()
		}
		if inherited := n.Own().p.ledger.Tenant(n.Record.Tenant.Name); inherited.Failing {
			told.TenantSince = inherited.Since
		}
		r.tenants.Failed(e.now, c, i, told)
	}
	if result.Failure != nil {
		if !c.Mixed() {
			fail(c.Telling(), result.Failure)
		}
		return
	}
	var failed []int
	stopped := map[laneID]bool{}
	for i, n := range call.nodes {
		switch {
		case stopped[laneOf(n)]:
		case result.Each[i] == nil:
			r.tenants.Succeeded(e.now, c, i)
		default:
			stopped[laneOf(n)], failed = true, append(failed, i)
		}
	}
	for _, i := range failed {
		fail(i, result.Each[i])
	}
}

// followTenants comes after the route's window has heard of a call of p.
func (e *Engine) followTenants(r *route, p *partition, succeeded bool) {
	if r.window.Sparing() {
		r.tenants.Doubt(e.now)
	} else if succeeded {
		r.tenants.Vouch(e.now)
	}
	e.applyTenantChanges(r, p.TopicPartition)
	if !succeeded {
		e.mail.AdvanceBy(e.census.at)
	}
}

// applyTenantChanges tells the ledgers which tenants are down, and ends the waits that are over.
func (e *Engine) applyTenantChanges(r *route, at TopicPartition) {
	for _, c := range r.tenants.TakeChanges() {
		_, wasDown := r.rules.Troubles[c.Name]
		if delete(r.rules.Troubles, c.Name); c.Down {
			r.rules.Troubles[c.Name] = ledger.Trouble{Failing: c.PlainSince != Never, Since: c.PlainSince, Lifted: c.Lifted}
		}
		for _, n := range c.Released {
			e.putBack(n)
		}
		if c.Down && !wasDown {
			e.mail.Notify(Notice{Kind: TenantDown, TopicPartition: at, Count: int64(r.tenants.Down()), Failure: &Failure{Text: c.LastError}})
			for _, p := range e.owned.draining {
				e.cancelDownCalls(p)
			}
		} else if wasDown && !c.Down {
			e.mail.Notify(Notice{Kind: TenantBack, Count: int64(r.tenants.Down())})
		}
	}
}

// cancelDownCalls cancels the calls for which the drain of p need not wait: those of tenants that are
// down, unless they have a record of a partition that stays.
func (e *Engine) cancelDownCalls(p *partition) {
	if len(p.route.rules.Troubles) == 0 {
		return
	}
	ofP, stays := func(n *node) bool { return n.Own().p == p }, func(n *node) bool { return n.Own().p.active() }
	for _, call := range e.calls.running {
		if call.abandonAt > 0 || !call.tenants.Down() || !slices.ContainsFunc(call.nodes, ofP) || slices.ContainsFunc(call.nodes, stays) {
			continue
		}
		if !call.cancelled {
			e.calls.cancelOne(call, p.drain.cause)
		}
		call.abandonAt = e.now + rebalance.Grace
		for _, n := range call.nodes {
			d := &n.Own().p.drain
			d.abandonAt = cmp.Or(d.abandonAt, call.abandonAt)
		}
		e.mail.AdvanceBy(call.abandonAt)
	}
}

// abandonDownCalls stops waiting for those that have ignored that. It returns when to call it next.
func (e *Engine) abandonDownCalls(p *partition) time.Duration {
	if at := cmp.Or(p.drain.abandonAt, Never); e.now < at {
		return at
	}
	p.drain.abandonAt = 0
	for _, call := range e.calls.running {
		for i := range call.nodes {
			switch n := call.nodes[i]; {
			case call.abandonAt == 0 || n.Own().p != p || n.Dropped() || !call.tenants.Down():
			case e.now < call.abandonAt:
				p.drain.abandonAt = min(cmp.Or(p.drain.abandonAt, Never), call.abandonAt)
			default:
				// The last goes first, or those ahead would take it for running, and close its lane once more.
				for _, freed := range slices.Backward(e.calls.abandonLane(n)) {
					e.putBack(freed)
				}
			}
		}
	}
	return cmp.Or(p.drain.abandonAt, Never)
}
