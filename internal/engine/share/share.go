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
// The package is passive, and not safe for concurrent use.
package share

import (
	"math"
	"time"
)

// Pool is the routes that share some workers. The zero value has none.
type Pool struct {
	routes []*Route
}

// Route is one route's part of a Pool.
type Route struct {
	weight  float64
	limit   int // 0 for none
	running int
	// used is its workers' time up to at, divided by its weight.
	used  float64
	turns float64 // its calls, divided by its weight
	at    time.Duration
	ready bool // within Pick
}

// Add makes a route. Its index is the number of those before it. limit caps its
// calls, unless it is 0.
func (p *Pool) Add(weight, limit int) *Route {
	r := &Route{weight: float64(max(1, weight)), limit: limit}
	p.routes = append(p.routes, r)
	return r
}

// Begin notes that a call of r starts.
func (r *Route) Begin(now time.Duration) {
	r.account(now)
	r.running++
	r.turns += 1 / r.weight
}

// End notes that a call of r has returned.
func (r *Route) End(now time.Duration) {
	r.account(now)
	r.running--
}

// Running counts r's calls.
func (r *Route) Running() int { return r.running }

func (r *Route) account(now time.Duration) {
	r.used += float64(r.running) * float64(now-r.at) / r.weight
	r.at = now
}

// Most is how many of so many workers r can ever hold.
func (p *Pool) Most(r *Route, workers int) int {
	return r.Within(max(1, workers-kept(len(p.routes)-1, workers)))
}

// Part is how many of so many workers r's weight gives it, while every route has work.
func (p *Pool) Part(r *Route, workers int) int {
	weights := 0.0
	for _, other := range p.routes {
		weights += other.weight
	}
	return int(float64(workers) * r.weight / weights)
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
	taken, without := 0, 0
	for _, other := range p.routes {
		if taken += other.running; other.running == 0 && r.running > 0 {
			without++
		}
	}
	return taken+kept(without, workers) < workers && !r.capped()
}

func (r *Route) capped() bool { return r.limit > 0 && r.running >= r.limit }

// Pick returns the index of the route that gets the next of so many workers, or -1
// for none. hasWork says whether a route could use it.
func (p *Pool) Pick(now time.Duration, workers int, hasWork func(index int) bool) int {
	contested, idle, weights := workers, 0, 0.0
	leastUsed, leastTurns := math.Inf(1), math.Inf(1)
	for i, r := range p.routes {
		r.account(now)
		wants := !r.capped() && hasWork(i)
		if wants {
			leastUsed, leastTurns = min(leastUsed, r.used), min(leastTurns, r.turns)
		}
		if r.ready = wants && p.Allows(r, workers); r.ready {
			weights += r.weight
		} else if contested -= r.running; r.running == 0 {
			idle++
		}
	}
	if weights == 0 {
		return -1
	}
	contested -= kept(idle, workers)
	best, bestClaim := -1, claim{}
	for i, r := range p.routes {
		// What a route does not ask for is not saved up. Counting from the least keeps
		// the sums small enough to stay exact.
		r.used, r.turns = max(0, r.used-leastUsed), max(0, r.turns-leastTurns)
		if !r.ready {
			continue
		}
		share := float64(contested) * r.weight / weights
		if workers >= len(p.routes) {
			share = max(1, share)
		}
		if c := r.claim(share); best < 0 || c.beats(bestClaim) {
			best, bestClaim = i, c
		}
	}
	return best
}

// claim is a route's case for one more worker.
type claim struct {
	beyond int     // how much of that worker lies beyond its share: none, a part or all
	had    float64 // what settles a tie; the least wins
}

func (r *Route) claim(share float64) claim {
	switch running := float64(r.running); {
	case running+1 <= share:
		return claim{0, r.turns}
	case running < share:
		return claim{1, r.used}
	}
	return claim{2, r.used}
}

func (c claim) beats(other claim) bool {
	return c.beyond < other.beyond || c.beyond == other.beyond && c.had < other.had
}
