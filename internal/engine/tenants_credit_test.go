package engine_test

import (
	"testing"
	"time"

	"github.com/sluice/sluice/internal/engine"
)

// From the third second, a fifth of the live records are of tenants that hang for ten seconds.
func TestAFewTenantsThatHangLeaveTheOthersWorkers(t *testing.T) {
	for hanging, want := range map[int]time.Duration{2: 200 * ms, 5: 200 * ms, 10: 2 * time.Second} {
		const gap = 4 * ms
		var longest time.Duration
		l := load{records: 10_000, gap: gap, handle: func(l *load, call *engine.Call) (engine.Result, time.Duration) {
			if id := idOf(call.Records[0]); l.tenantOf(id) >= hanging || l.now < 3*time.Second {
				longest = max(longest, l.now-time.Duration(id)*gap)
				return engine.Result{}, l.about(50 * ms)
			}
			f := l.failure(call)
			f.TimedOut = true
			return engine.Result{Failure: f}, 10 * time.Second
		}}.withTenants(func(id int) int { return map[bool]int{true: id / 5 % hanging, false: hanging + id%1000}[id%5 == 0] }).start(t)
		if l.runUntil(time.Minute); longest > want {
			t.Errorf("beside %d that hang, a healthy record has waited %v", hanging, longest)
		}
	}
}

func TestATenantWithCallsThatHangGoesOnBesideAHealthyBacklog(t *testing.T) {
	m := newMeter(20 * ms)
	l := load{records: 9000, gap: ms / 5, handle: func(l *load, call *engine.Call) (engine.Result, time.Duration) {
		if idOf(call.Records[0]) < 10 {
			return engine.Result{}, time.Hour
		}
		return m.handle(l, call)
	}}.withTenants(func(id int) int { return map[bool]int{false: 1}[id < 10 || 2500 <= id && id < 2520] }).start(t)
	if l.runUntil(1200 * ms); m.successes[0] != 20 || l.Running() != 64 {
		t.Errorf("the successes are %v, and %d calls run", m.successes, l.Running())
	}
}

// The others' successes keep the route's window wide, so that does not pace the tenant.
func TestATenantThatIsOverloadedGetsWhatItsDownstreamAllows(t *testing.T) {
	for name, c := range map[string]struct {
		took            time.Duration
		atOnce, aSecond int
	}{"a rate": {20 * ms, 64, 5}, "a pool": {400 * ms, 2, 1000}} {
		var calls, successes, running int
		inSecond := map[time.Duration]int{}
		l := load{records: 6000, gap: 10 * ms, handle: func(l *load, call *engine.Call) (engine.Result, time.Duration) {
			if l.tenantOf(idOf(call.Records[0])) > 0 {
				return healthy(l, call)
			}
			if calls++; running == c.atOnce || inSecond[l.now/time.Second] == c.aSecond {
				f := l.failure(call)
				f.Free, f.Overloaded = true, true
				return engine.Result{Failure: f}, 5 * ms
			}
			inSecond[l.now/time.Second]++
			running, successes = running+1, successes+1
			l.after(c.took, func() { running-- })
			return engine.Result{}, c.took
		}}.withTenants(func(id int) int { return id % 2 * (1 + id%100) }).start(t)
		if l.runUntil(time.Minute); successes < 270 || calls > 4*successes {
			t.Errorf("%s: %d successes of the 300 allowed, in %d calls", name, successes, calls)
		}
	}
}
