package engine

import (
	"time"

	"github.com/sluice/sluice/internal/engine/tenant"
)

// TripTenant tells a tenant's breaker of enough failed calls to open it, which takes more lanes
// than most simulated histories have. It does nothing under DisableBreaker.
func (e *Engine) TripTenant(now time.Duration, tp TopicPartition, name string, wait time.Duration) {
	e.now = now
	e.takeBackStreaks()
	r := e.routes.of(tp.Topic)
	var call tenant.Call[*node]
	for lane := range uint64(10) {
		r.tenants.Add(&call, &tenant.Head[*node]{Value: new(node), Tenant: name, Source: 1 << 40, Lane: lane, First: true})
		r.tenants.Begin(&call)
		r.tenants.Failed(now, &call, 0, tenant.Failure{Text: "it fails", Wait: wait, LaneSince: Never, TenantSince: Never})
		r.tenants.End(now, &call)
	}
	e.applyTenantChanges(r, tp)
	e.mail.AdvanceBy(e.census.at)
}

// IsHeld reports whether a tenant is down, and its hold is not lifted.
func (e *Engine) IsHeld(tp TopicPartition, name string) bool {
	trouble, down := e.routes.of(tp.Topic).rules.Troubles[name]
	return down && !trouble.Lifted
}

// StoppedByShares reports whether records of an owned partition wait for a tenant that has all the
// calls that it has earned, or may not overtake one, or stand in their tenants' lines while a limit stops every call.
func (e *Engine) StoppedByShares(tp TopicPartition) bool {
	p := e.owned.byName[tp]
	return p.ledger.Count(WaitShare) > 0 && (!p.route.sharing() || p.route.limits.StopsCall(e.now) != nil) || p.stall.holds && p.route.stalled
}

// KnownTenants counts those that the routes keep something for.
func (e *Engine) KnownTenants() (n int) {
	for _, r := range e.routes.withTenants {
		n += r.tenants.Len() + len(r.rules.Troubles) + len(r.trends)
	}
	return n
}
