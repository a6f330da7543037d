package engine

import (
	"time"

	"github.com/sluice/sluice/internal/engine/ledger"
	"github.com/sluice/sluice/internal/engine/limit"
	"github.com/sluice/sluice/internal/engine/line"
	"github.com/sluice/sluice/internal/engine/tenant"
)

// A lane that its route's window, limits or tenants have refused waits in a line of theirs. It starts
// straight from there, ahead of the partitions' turns, so that nothing can take what it has
// waited for.

// admission is a record's dealings with the window, the limits and its tenant, from when it
// asks until its call returns. Most records need none.
type admission struct {
	// These spell node out, because the compiler crashes on a cycle through the alias.
	place   line.Place[*ledger.Record[state]]     // with the window
	request *limit.Request[*ledger.Record[state]] // on the limits
	tenant  tenant.Place[*ledger.Record[state]]
	// limitedAt is when it last had to wait for the allowance of its key.
	limitedAt time.Duration
}

func admissionOf(n *node) *admission {
	if n.Own().admission == nil {
		n.Own().admission = &admission{place: line.Place[*node]{Value: n}}
	}
	return n.Own().admission
}

// leave takes n out of any line, and frees what it has of the limits. Only a
// record that has run has spent its tokens.
func (r *route) leave(n *node, ran bool) {
	if a := n.Own().admission; a != nil {
		if a.place.Leave(); a.tenant.Waiting() {
			r.tenants.Leave(&a.tenant)
		}
		if a.request != nil {
			r.limits.Release(a.request, !ran)
		}
		n.Own().admission = nil
	}
}

// hasWaited reports whether a lane has come to the end of a line.
func (r *route) hasWaited(now time.Duration) bool {
	return r.window.HasNext(now) || r.leavesLimits(now) != nil || r.tenantsHaveNext(now, false)
}

// leavesLimits returns r's record that is next to leave the limits' lines, or nil.
func (r *route) leavesLimits(now time.Duration) *node {
	if c := r.limits.Next(now); c != nil {
		return c.Value
	}
	return nil
}

// ask reports whether n's limits allow it now. If not, it stands in a line.
func (r *route) ask(now time.Duration, n *node) bool {
	if n.Record.Charges == nil {
		return true
	}
	a := admissionOf(n)
	if a.request == nil {
		a.request = r.limits.NewRequest(n, *n.Record.Charges)
	}
	return r.limits.Ask(now, a.request)
}

// charge takes from its limits what n has just been allowed.
func (r *route) charge(now time.Duration, n *node) {
	if n.Record.Charges != nil {
		r.limits.Take(now, n.Own().admission.request)
	}
}

// nextWaited returns a head that has come to the end of a line and can go to a
// handler now, claimed; or nil. The caller charges it or postpones it.
func (e *Engine) nextWaited(r *route) (n *node, probe bool) {
	for r.hasWaited(e.now) {
		switch n = r.leavesLimits(e.now); {
		case n != nil && e.clogsLimit(r, n):
			r.leave(n, false)
			e.holdForTenant(n)
			continue
		case n != nil && !r.givesWayToTenants(e.now, n):
			probe = r.window.MayProbe(e.now, n.History().Round()) // a probe may have had to wait there
		case r.window.HasNext(e.now):
			n, probe, _ = r.window.Next(e.now)
		case r.tenantsHaveNext(e.now, r.hasTurns()):
			n, probe = r.tenants.Next(e.now, r.hasTurns()), false
		default:
			return nil, false
		}
		p := n.Own().p
		e.changed(p) // the completed set may have room for n, though not for a later record
		if e.redeemProbe(n); e.admitWaited(n) {
			if e.pass(n, probe) {
				return n, probe
			}
			continue
		}
		e.waitedInVain(n)
		e.putBack(n)
	}
	return nil, false
}

// postpone undoes nextWaited. A record keeps its place with the limits.
func (e *Engine) postpone(n *node) {
	if s := n.Status(); s == WaitWindow || s == WaitShare || s == WaitTenant {
		e.putBack(n)
		return
	}
	n.Unclaim()
	e.changed(n.Own().p)
}

// startWaited starts a call for the one record that nextWaited returned.
func (e *Engine) startWaited(r *route, call *Call, n *node, probe bool) bool {
	if !e.gate.pay(e.now) {
		e.postpone(n)
		return false
	}
	r.charge(e.now, n)
	e.begin(r, call, probe, n)
	return true
}

// admitsAt is when time alone will let one of r's lanes start, or Never.
func (r *route) admitsAt(now time.Duration) time.Duration {
	if r.limits.Any() && r.hasWork(now) {
		r.limits.Want(now)
	}
	if r.tenants != nil {
		return min(r.window.WakeAt(now), r.tenants.WakeAt(now))
	}
	return r.window.WakeAt(now)
}

// nextAdmission follows any event, since many change who is first in a line. It
// returns when to look at the lines again.
func (e *Engine) nextAdmission() time.Duration {
	at := Never
	for _, r := range e.routes.watched.routes {
		if r.stalled && !r.sharing() {
			r.stalled = false
			e.unstall()
		}
		at = min(at, r.admitsAt(e.now))
	}
	if len(e.limits.Limits()) > 0 {
		e.rates.update(e.now, &e.owned, &e.limits, &e.routes)
		e.limits.Forget(e.now)
		at = min(at, e.limits.WakeAt(e.now))
	}
	return at
}
