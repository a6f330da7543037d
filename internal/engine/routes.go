package engine

import (
	"slices"
	"time"

	"github.com/sluice/sluice/internal/engine/flow"
	"github.com/sluice/sluice/internal/engine/limit"
	"github.com/sluice/sluice/internal/engine/share"
)

// routes is all the routes of a member, and says whose call a free worker makes.
type routes struct {
	all         []*route
	withTenants []*route
	workers     share.Pool
	indexOf     func(topic string) int
	// A shared limit on calls leaves only so many workers to divide.
	mostCalls int
	ownCalls  []int // the same for each route's own limits
}

func newRoutes(cfg Config, limits *limit.Set[*node], fetch *flow.Control) routes {
	rs := routes{indexOf: cfg.RouteOf, mostCalls: limit.MostCalls(cfg.Limits)}
	shared := limits.Add(cfg.Limits)
	for i, own := range cfg.Routes {
		r := newRoute(own)
		r.fetch = fetch.AddRoute()
		r.index, r.share, r.ownLimits = i, rs.workers.Add(own.Weight, own.Concurrency), limits.Add(own.Limits)
		r.limits = limits.Scope(slices.Concat(shared, r.ownLimits))
		if r.tenants = newTenants(&cfg, &own); r.tenants != nil {
			rs.withTenants = append(rs.withTenants, r)
		}
		rs.all, rs.ownCalls = append(rs.all, r), append(rs.ownCalls, limit.MostCalls(own.Limits))
	}
	return rs
}

func (rs *routes) of(topic string) *route { return rs.all[rs.indexOf(topic)] }

// owning returns the route whose own limit l is, or nil if all share it.
func (rs *routes) owning(l *limit.Limit[*node]) *route {
	if i := slices.IndexFunc(rs.all, func(r *route) bool { return slices.Contains(r.ownLimits, l) }); i >= 0 {
		return rs.all[i]
	}
	return nil
}

// resize follows a change of the member's concurrency.
func (rs *routes) resize(workers int) {
	for _, r := range rs.all {
		r.fetch.Resize(rs.workers.Most(r.share, workers), max(1, r.batches.size))
		r.window.Resize(r.share.Within(min(workers, rs.mostCalls, rs.ownCalls[r.index])))
	}
}

// mayStart reports whether r may take one of so many workers, of which one is free.
func (rs *routes) mayStart(now time.Duration, r *route, workers int) bool {
	return r.ready(now) && rs.allows(r, workers)
}

func (rs *routes) allows(r *route, workers int) bool {
	return rs.workers.Allows(r.share, min(workers, rs.mostCalls))
}

// nextBatch is when the next batch will have waited long enough, or Never.
func (rs *routes) nextBatch(now time.Duration) time.Duration {
	next := Never
	for _, r := range rs.all {
		next = min(next, r.batches.nextDue(now))
	}
	return next
}

// pick returns the route that a free worker serves, or nil.
func (e *Engine) pick() *route {
	rs := &e.routes
	if len(rs.all) == 1 {
		if rs.mayStart(e.now, rs.all[0], e.calls.limit) {
			return rs.all[0]
		}
		return nil
	}
	for r := e.blocksLimits(); r != nil; r = e.blocksLimits() {
		r.limits.StepAside(e.now)
	}
	if i := rs.workers.Pick(e.now, min(e.calls.limit, rs.mostCalls), func(i int) bool { return rs.all[i].ready(e.now) }); i >= 0 {
		return rs.all[i]
	}
	return nil
}

// blocksLimits returns a route that cannot start a record whose turn at the limits
// has come, while another route could start one; or nil.
func (e *Engine) blocksLimits() *route {
	hasRoom := func(r *route) bool { return r.hasRoom(e.now) && e.routes.allows(r, e.calls.limit) }
	for _, r := range e.routes.all {
		if r.limits.InTheWay(e.now) && !hasRoom(r) && slices.ContainsFunc(e.routes.all, hasRoom) {
			return r
		}
	}
	return nil
}
