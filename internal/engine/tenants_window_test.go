package engine_test

import (
	"math/rand/v2"
	"testing"
	"time"

	"github.com/sluice/sluice/internal/engine"
)

// siege is live traffic in which, from the third second, every record of some tenants is refused or times out.
type siege struct {
	Config
	troubled, percent int // how many tenants, and their part of the records
	hang              bool
	deployAt          time.Duration
}

// longestWait runs a siege, and returns the longest time from a healthy record's arrival to its success.
func (s siege) longestWait(t *testing.T) (longest time.Duration) {
	const records, gap, end = 3000, 10 * ms, time.Minute
	random, tenants, doneAt := rand.New(rand.NewPCG(1, 1)), make([]int, records), map[int]time.Duration{}
	for id := range tenants {
		if tenants[id] = s.troubled + random.IntN(500); random.IntN(100) < s.percent {
			tenants[id] = random.IntN(s.troubled)
		}
	}
	l := load{Config: s.Config, records: records, gap: gap, handle: func(l *load, call *engine.Call) (engine.Result, time.Duration) {
		each, took := map[int]*engine.Failure{}, l.about(30*ms)
		for i, r := range call.Records {
			if tenants[idOf(r)] < s.troubled && l.now >= 3*time.Second {
				f := l.failure(call)
				if f.TimedOut, f.Free, f.Overloaded = s.hang, !s.hang, !s.hang; s.hang {
					took = time.Second
				}
				each[i] = f
			}
		}
		for i, r := range call.Records {
			if each[i] == nil {
				doneAt[idOf(r)] = l.now + took
			}
		}
		if len(call.Records) == 1 {
			return engine.Result{Failure: each[0]}, took
		}
		return engine.Result{Each: each}, took
	}}.withTenants(func(id int) int { return tenants[id] }).start(t)
	if s.deployAt > 0 {
		l.runUntil(s.deployAt).deploy()
	}
	l.runUntil(end)
	for id, tenant := range tenants {
		if at, done := doneAt[id]; tenant >= s.troubled && !done {
			return end
		} else if tenant >= s.troubled {
			longest = max(longest, at-time.Duration(id)*gap)
		}
	}
	return longest
}

func TestManyTenantsThatAreRefusedOrHangLeaveTheOthersTheWindow(t *testing.T) {
	for _, troubled := range []int{3, 40, 100} {
		for _, percent := range []int{30, 60} {
			for name, c := range map[string]struct {
				siege
				want time.Duration
			}{
				"refusals":                {siege{}, time.Second},
				"refusals of few workers": {siege{Config: Config{Concurrency: 16}}, time.Second},
				"refusals and a deploy":   {siege{deployAt: 15 * time.Second}, 5 * time.Second},
				"refusals in batches":     {siege{Config: Config{Concurrency: 4, BatchSize: 3}}, time.Second},
				// Each tenant must hang once before anything is known of it.
				"timeouts":            {siege{Config: Config{Concurrency: 16}, hang: true}, 10 * time.Second},
				"timeouts in batches": {siege{Config: Config{Concurrency: 16, BatchSize: 10}, hang: true}, 10 * time.Second},
			} {
				c.troubled, c.percent = troubled, percent
				if got := c.longestWait(t); got > c.want {
					t.Errorf("%s, %d tenants with %d%% of the records: a healthy record has waited %v", name, troubled, percent, got)
				}
			}
		}
	}
}

func TestATenantThatWasRefusedGetsItsTurnBesideABacklog(t *testing.T) {
	m := newMeter(20 * ms)
	m.fails = func(l *load, _ *engine.Call, tenant int) *engine.Failure {
		if tenant > 0 || l.now < time.Second || l.now > 2*time.Second || m.running[0] > 1 {
			return nil
		}
		return &engine.Failure{Free: true, Overloaded: true, Wait: 300 * ms}
	}
	l := load{Config: Config{Concurrency: 8}, records: 5000, handle: m.handle}.withTenants(func(id int) int { return id % 200 }).start(t)
	if l.runUntil(5 * time.Second); m.successes[0] < m.successes[1]-1 {
		t.Errorf("it has had %d successes, and its neighbour %d", m.successes[0], m.successes[1])
	}
}

func TestATenantThatWasRefusedOnceDoesNotWaitBehindThoseThatHang(t *testing.T) {
	const hanging = 40
	var refusedAt, backAt time.Duration
	l := load{Config: Config{Concurrency: 16}, records: 20_000, handle: func(l *load, call *engine.Call) (engine.Result, time.Duration) {
		switch id := idOf(call.Records[0]); {
		case id < 4*hanging:
			f := l.failure(call)
			f.TimedOut = true
			return engine.Result{Failure: f}, 10 * time.Second
		case id%500 != 0:
		case refusedAt == 0 && l.now > time.Minute:
			refusedAt = l.now
			return engine.Result{Failure: &engine.Failure{Free: true, Overloaded: true, Wait: 100 * ms}}, ms
		case refusedAt > 0 && backAt == 0:
			backAt = l.now
		}
		return engine.Result{}, l.about(200 * ms)
	}}.withTenants(func(id int) int {
		if id < 4*hanging {
			return id % hanging
		}
		return hanging + id%500
	}).start(t)
	if l.runUntil(90 * time.Second); refusedAt == 0 || backAt == 0 || backAt-refusedAt > time.Second {
		t.Errorf("it was refused at %v, and had its next call at %v", refusedAt, backAt)
	}
}
