// Package share divides the time of a pool of workers among routes, by weight.
//
// A call cannot be interrupted and its length is not known ahead, so the shares are
// kept in workers and not in calls: a route with a third of the weight holds a third
// of the workers, however long each of its calls takes. Where that is no whole
// number, the odd worker goes to the route that has had the least time for its weight.
//
// While workers are plentiful and something else is scarce, such as the tokens of a
// shared limit, the routes take turns by weight.
//
// One worker is kept for each route that has none, so that it never waits for
// another's long calls. Many such routes share a quarter of the workers.
//
// A pick costs about the same however many routes there are. The routes that have work
// stand in line by their ranks, and each rank is renewed when one of its calls begins or
// ends. The shares, and with them all ranks, are worked out before every pick while few
// routes have work, and otherwise once in about half as many picks as there are such routes.
//
// The package is passive, and not safe for concurrent use.
package share

import (
	"math"
	"slices"
	"time"

	"github.com/sluice/sluice/internal/engine/line"
)

// few is how many routes may have work before a division serves more than one pick.
const few = 8

// Pool is the routes that share some workers. The zero value has none. It must not be copied.
type Pool struct {
	routes, idle int // idle ones have no call
	allWeights   float64
	taken        int // workers

	// The routes that may have work, by their ranks. Those without a call stand apart,
	// since the last workers are kept for them.
	without, with line.Line[*Route]
	division
	// base is what has been taken off every route's account. Counting from the least keeps
	// the sums small enough to stay exact.
	base    account
	wanting []*Route // within divide
}

// division is the shares as they were last worked out.
type division struct {
	contested, weights float64
	least              float64 // that any share is
	picks              int     // that it is still good for
}

// account is what a route has had, divided by its weight.
type account struct {
	used  float64 // its workers' time
	turns float64 // its calls
}

// Route is one route's part of a Pool.
type Route struct {
	pool    *Pool
	index   int
	weight  float64
	limit   int // 0 for none
	running int
	place   line.Place[*Route]
	// The account is as of at, when the pool had that base.
	account
	base account
	at   time.Duration
}

// Add makes a route. Its index is the number of those before it. limit caps its
// calls, unless it is 0.
func (p *Pool) Add(weight, limit int) *Route {
	r := &Route{pool: p, index: p.routes, weight: float64(max(1, weight)), limit: limit}
	r.place.Value = r
	p.routes, p.idle, p.allWeights = p.routes+1, p.idle+1, p.allWeights+r.weight
	return r
}

// Want notes that r has work. That holds until the pool asks, and finds it without.
func (r *Route) Want(now time.Duration) {
	if !r.Wanting() {
		r.queue(now)
	}
}

// Wanting reports whether the pool knows that r may have work.
func (r *Route) Wanting() bool { return r.place.Waiting() }

// Begin notes that a call of r starts.
func (r *Route) Begin(now time.Duration) { r.count(now, 1, 1/r.weight) }

// End notes that a call of r has returned.
func (r *Route) End(now time.Duration) { r.count(now, -1, 0) }

func (r *Route) count(now time.Duration, calls int, turns float64) {
	r.settle(now)
	if r.running == 0 || r.running+calls == 0 {
		r.pool.idle -= calls
	}
	r.running, r.pool.taken, r.turns = r.running+calls, r.pool.taken+calls, r.turns+turns
	if r.Wanting() {
		r.queue(now)
	}
}

// Running counts r's calls.
func (r *Route) Running() int { return r.running }

// settle brings r's account up to date. What a route does not ask for is not saved up.
func (r *Route) settle(now time.Duration) {
	base := r.pool.base
	r.used = max(0, r.used+float64(r.running)*float64(now-r.at)/r.weight-(base.used-r.base.used))
	r.turns = max(0, r.turns-(base.turns-r.base.turns))
	r.at, r.base = now, base
}

// queue gives r its place by its present rank. A route at its cap has none.
func (r *Route) queue(now time.Duration) {
	switch r.settle(now); {
	case r.capped():
		r.place.Leave()
	case r.running == 0:
		r.pool.without.Join(&r.place, r.rank())
	default:
		r.pool.with.Join(&r.place, r.rank())
	}
}

// rank weighs r's case for one more worker, the best lowest: first by how much of that worker
// lies beyond its share, which is none, a part or all, and then by what it has had.
func (r *Route) rank() int64 {
	// The bits of floats that are not negative are in the same order as their values.
	rank := func(beyond int64, had float64) int64 { return beyond<<61 | int64(math.Float64bits(had)>>2) }
	d := &r.pool.division
	switch running, share := float64(r.running), max(d.least, d.contested*r.weight/max(1, d.weights)); {
	case running+1 <= share:
		return rank(0, r.turns)
	case running < share:
		return rank(1, r.used)
	}
	return rank(2, r.used)
}

// Most is how many of so many workers r can ever hold.
func (p *Pool) Most(r *Route, workers int) int {
	return r.Within(max(1, workers-kept(p.routes-1, workers)))
}

// Part is how many of so many workers r's weight gives it, while every route has work.
func (p *Pool) Part(r *Route, workers int) int {
	return int(float64(workers) * r.weight / p.allWeights)
}

// kept is how many of so many workers are kept for some routes that have no call.
func kept(routes, workers int) int { return min(routes, max(1, workers/4)) }

// Within lowers a number of calls to r's cap.
func (r *Route) Within(calls int) int {
	if r.limit > 0 {
		return min(calls, r.limit)
	}
	return calls
}

// Allows reports whether r may take one more of so many workers.
func (p *Pool) Allows(r *Route, workers int) bool {
	if r.running > 0 {
		workers -= kept(p.idle, workers)
	}
	return p.taken < workers && !r.capped()
}

func (r *Route) capped() bool { return r.limit > 0 && r.running >= r.limit }

// CanPick reports whether Pick would return a route.
func (p *Pool) CanPick(workers int, hasWork func(index int) bool) bool {
	return p.first(&p.without, workers, hasWork) != nil || p.first(&p.with, workers, hasWork) != nil
}

// WouldPick is CanPick without forgetting the routes that have no work.
func (p *Pool) WouldPick(workers int, hasWork func(index int) bool) bool {
	some := func(l *line.Line[*Route]) bool {
		return l.Len() > 0 && p.Allows(l.Front().Value, workers) && l.Any(func(r *Route) bool { return hasWork(r.index) })
	}
	return some(&p.without) || some(&p.with)
}

// first returns the first route of a line that has work, if it may take a worker; or nil.
func (p *Pool) first(l *line.Line[*Route], workers int, hasWork func(index int) bool) *Route {
	for place := l.Front(); place != nil && p.Allows(place.Value, workers); place = l.Front() {
		if hasWork(place.Value.index) {
			return place.Value
		}
		place.Leave()
	}
	return nil
}

// Pick returns the index of the route that gets the next of so many workers, or -1
// for none. hasWork says whether a route that has called Want could still use it.
func (p *Pool) Pick(now time.Duration, workers int, hasWork func(index int) bool) int {
	if !p.CanPick(workers, hasWork) {
		return -1
	}
	if p.picks--; p.picks < 0 {
		p.divide(now, workers, hasWork)
	}
	best, other := p.first(&p.without, workers, hasWork), p.first(&p.with, workers, hasWork)
	if best == nil || other != nil && other.place.Rank() < best.place.Rank() {
		best = other
	}
	return best.index
}

// divide works out the shares of the routes that have work, of which there is one at least.
func (p *Pool) divide(now time.Duration, workers int, hasWork func(index int) bool) {
	p.wanting = p.with.Empty(p.without.Empty(p.wanting[:0]))
	p.wanting = slices.DeleteFunc(p.wanting, func(r *Route) bool { return !hasWork(r.index) })

	contested, idle := workers-p.taken, p.idle
	least, d := account{math.Inf(1), math.Inf(1)}, division{picks: (len(p.wanting) - few) / 2}
	for _, r := range p.wanting {
		r.settle(now)
		least = account{min(least.used, r.used), min(least.turns, r.turns)}
		if contested, d.weights = contested+r.running, d.weights+r.weight; r.running == 0 {
			idle--
		}
	}
	if d.contested = float64(contested - kept(idle, workers)); workers >= p.routes {
		d.least = 1
	}
	p.division, p.base = d, account{p.base.used + least.used, p.base.turns + least.turns}
	for _, r := range p.wanting {
		r.queue(now)
	}
}
