package parallel

import (
	"fmt"
	"time"
)

// hangRule says when a running call hangs: after least, after factor times the longest
// call that has returned, and after twice its route's HandlerTimeout.
type hangRule struct {
	least  time.Duration
	factor time.Duration
}

// The rules for a problem, and for a failure of Health.
var (
	suspectedHang = hangRule{time.Minute, 3}
	certainHang   = hangRule{10 * time.Minute, 10}
)

func (h hangRule) after(longestCall, timeout time.Duration) time.Duration {
	return max(h.least, h.factor*longestCall, 2*min(timeout, maxDuration))
}

// hangs counts the calls that hang.
type hangs struct {
	all     int
	byRoute []int
	workers int
}

// hangs looks at every worker, so it is not for frequent use. core.mu is held.
func (p *pool) hangs(now time.Duration, rule hangRule) hangs {
	h := hangs{byRoute: make([]int, len(p.routes)), workers: p.core.engine.Concurrency()}
	for call, w := range p.workers {
		if w.busy && now-w.started > rule.after(p.times.longest, p.routes[call.Route].timeout) {
			h.all++
			h.byRoute[call.Route]++
		}
	}
	return h
}

// problem returns an error if the calls hold over a quarter of the workers, or of those
// that their route may have.
func (h hangs) problem(routes []*route) error {
	const cure = "have run far longer than any that returned; find what they wait for, and set HandlerTimeout"
	if 4*h.all > h.workers {
		return fmt.Errorf("the calls of %d of %d workers %s", h.all, h.workers, cure)
	}
	for i, r := range routes {
		if r.concurrency > 0 && 4*h.byRoute[i] > r.concurrency {
			return fmt.Errorf("the calls of %d of the %d workers of Config.Routes[%d] %s", h.byRoute[i], r.concurrency, i, cure)
		}
	}
	return nil
}
