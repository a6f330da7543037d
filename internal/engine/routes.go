package engine

import (
	"slices"
	"time"

	"github.com/sluice/sluice/internal/engine/flow"
	"github.com/sluice/sluice/internal/engine/limit"
	"github.com/sluice/sluice/internal/engine/share"
)

// routes is all the routes of a member, and says whose call a free worker makes.
//
// An event looks only at the routes that are watched, so that it costs the same however many there
// are. A route is watched from when something happens to it until it is calm.
type routes struct {
	all         []*route
	withTenants []*route
	watched     *watchlist
	workers     *share.Pool
	indexOf     func(topic string) int
	// A shared limit on calls leaves only so many workers to divide.
	mostCalls int
	ownCalls  []int // the same for each route's own limits
}

type watchlist struct{ routes []*route }

// watch comes with any change to r.
func (r *route) watch() {
	if !r.watched {
		r.watched, r.watchlist.routes = true, append(r.watchlist.routes, r)
	}
}

// calm reports whether neither time nor another route can let r start a call that it cannot start now.
func (r *route) calm() bool {
	return !r.stalled && len(r.batches.filling) == 0 && r.window.Calm() && r.limits.Calm(r.turns.any()) && (r.tenants == nil || r.tenants.Calm())
}

// review tells the pool of the watched routes that are ready, and stops watching those that are calm.
func (rs *routes) review(now time.Duration) {
	rs.watched.routes = slices.DeleteFunc(rs.watched.routes, func(r *route) bool {
		if !r.share.Wanting() && r.ready(now) {
			r.share.Want(now)
		}
		r.watched = !r.calm()
		return !r.watched
	})
}

// stillReady answers the pool, which forgets a route that is not.
func (e *Engine) stillReady(index int) bool {
	r := e.routes.all[index]
	ready := r.ready(e.now)
	if !ready && !r.calm() {
		r.watch() // another route has taken what a shared limit had
	}
	return ready
}

func newRoutes(cfg Config, limits *limit.Set[*node], fetch *flow.Control) routes {
	rs := routes{watched: new(watchlist), workers: new(share.Pool), indexOf: cfg.RouteOf, mostCalls: limit.MostCalls(cfg.Limits)}
	shared := limits.Add(cfg.Limits)
	for i, own := range cfg.Routes {
		r := newRoute(own)
		r.fetch, r.watchlist = fetch.AddRoute(), rs.watched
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
		r.watch()
		r.fetch.Resize(rs.workers.Most(r.share, workers), max(1, r.batches.size))
		r.window.Resize(r.share.Within(min(workers, rs.mostCalls, rs.ownCalls[r.index])))
	}
}

// usable is how many workers the routes divide.
func (e *Engine) usable() int { return min(e.calls.limit, e.routes.mostCalls) }

// nextBatch is when the next batch will have waited long enough, or Never.
func (rs *routes) nextBatch(now time.Duration) time.Duration {
	next := Never
	for _, r := range rs.watched.routes {
		next = min(next, r.batches.nextDue(now))
	}
	return next
}

// canPick reports whether pick is worth calling.
func (e *Engine) canPick() bool {
	rs := &e.routes
	if len(rs.all) == 1 {
		return rs.workers.Allows(rs.all[0].share, e.usable()) && rs.all[0].ready(e.now)
	}
	rs.review(e.now)
	return rs.workers.CanPick(e.usable(), e.stillReady) || e.blocksLimits() != nil
}

// wouldPick is canPick for the middle of an event. It leaves the watchlist and the pool as they are,
// since a route may only seem calm then.
func (e *Engine) wouldPick() bool {
	rs := &e.routes
	return slices.ContainsFunc(rs.watched.routes, func(r *route) bool { return rs.workers.Allows(r.share, e.usable()) && r.ready(e.now) }) ||
		rs.workers.WouldPick(e.usable(), func(index int) bool { return rs.all[index].ready(e.now) }) || e.blocksLimits() != nil
}

// pick returns the route that a free worker serves, or nil.
func (e *Engine) pick() *route {
	rs := &e.routes
	if len(rs.all) == 1 { // which is always watched
		if e.canPick() {
			return rs.all[0]
		}
		return nil
	}
	for r := e.blocksLimits(); r != nil; r = e.blocksLimits() {
		r.limits.StepAside(e.now)
	}
	rs.review(e.now)
	i := rs.workers.Pick(e.now, e.usable(), e.stillReady)
	if i < 0 {
		return nil
	}
	rs.all[i].watch()
	e.resizeTenants()
	return rs.all[i]
}

// blocksLimits returns a route that cannot start a record whose turn at the limits
// has come, while another route could start one; or nil.
func (e *Engine) blocksLimits() *route {
	rs := &e.routes
	hasRoom := func(r *route) bool { return rs.workers.Allows(r.share, e.usable()) && r.hasRoom(e.now) }
	i := slices.IndexFunc(rs.watched.routes, func(r *route) bool { return r.limits.InTheWay(e.now) && !hasRoom(r) })
	if i < 0 || !slices.ContainsFunc(rs.all, hasRoom) {
		return nil
	}
	return rs.watched.routes[i]
}
