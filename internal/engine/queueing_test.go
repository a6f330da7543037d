package engine_test

import (
	"fmt"
	"math"
	"slices"
	"testing"
	"time"

	"github.com/sluice/sluice/internal/engine"
)

const handlerTimeout = 5 * time.Second

// orTimeout is a call that needs so long to succeed.
func orTimeout(l *load, call *engine.Call, took time.Duration) (engine.Result, time.Duration) {
	if took < handlerTimeout {
		return engine.Result{}, took
	}
	f := l.failure(call)
	f.TimedOut = true
	return engine.Result{Failure: f}, handlerTimeout
}

// connectionPool serves statements of 50 ms in the order of their arrival. One that
// is cut off by the timeout has used its connection until then.
func connectionPool(connections int) handler {
	freeAt := make([]time.Duration, connections)
	return func(l *load, call *engine.Call) (engine.Result, time.Duration) {
		i := slices.Index(freeAt, slices.Min(freeAt))
		end := max(freeAt[i], l.now) + l.about(50*ms)
		freeAt[i] = max(freeAt[i], min(end, l.now+handlerTimeout))
		return orTimeout(l, call, end-l.now)
	}
}

func TestTooMuchConcurrencySettlesAtTheCapacityOfAPool(t *testing.T) {
	for _, c := range []struct {
		members, concurrency, connections, keys int
		apart                                   time.Duration // the members' starts
	}{
		{1, 500, 4, endless, 0}, {1, 500, 4, 500, 0}, {1, 2000, 4, endless, 0}, {1, 500, 1, endless, 0}, {1, 5000, 4, endless, 0},
		{8, 500, 4, endless, 0}, {8, 500, 4, endless, 300 * ms}, {8, 500, 4, 500, 20 * time.Second}, {8, 64, 4, endless, 0}, {8, 500, 16, endless, time.Second},
	} {
		t.Run(fmt.Sprint(c), func(t *testing.T) {
			pool, members := connectionPool(c.connections), make([]*load, c.members)
			for i := range members {
				cfg := Config{Concurrency: c.concurrency, MaxAttempts: 5, MaxBufferedRecords: 2 * c.concurrency}
				members[i] = load{Config: cfg, records: endless, keys: c.keys, handle: pool}.start(t)
				members[i].now = time.Duration(i) * c.apart
			}
			var now time.Duration
			runFor := func(d time.Duration) (succeeded, dead int) {
				for end := now + d; now < end; now += 25 * ms {
					for _, l := range members {
						if l.now <= now {
							l.runUntil(now)
						}
					}
				}
				for _, l := range members {
					succeeded, dead = succeeded+l.succeeded(), dead+len(l.dead)
				}
				return succeeded, dead
			}
			before, _ := runFor(time.Duration(c.members-1)*c.apart + time.Minute)
			after, dead := runFor(2 * time.Minute)
			used := float64(after-before) / float64(120*20*c.connections)
			if t.Logf("%.2f of the capacity, %d dead letters", used, dead); used < 0.85 || dead > 64 {
				t.Error("want 0.85 and at most 64")
			}
		})
	}
}

func TestTimeoutsWithoutAQueueLeaveTheWindowAlone(t *testing.T) {
	seconds := func(s float64) time.Duration { return max(ms, time.Duration(s*float64(time.Second))) }
	for name, took := range map[string]func(l *load, id int) time.Duration{
		"even":        func(l *load, _ int) time.Duration { return seconds(6 * l.rand.Float64()) },
		"long tail":   func(l *load, _ int) time.Duration { return seconds(math.Exp(1.5 * l.rand.NormFloat64())) },
		"bell":        func(l *load, _ int) time.Duration { return seconds(3.5 + l.rand.NormFloat64()) },
		"keys hang":   func(l *load, id int) time.Duration { return l.about(seconds(1 + 10*float64(id%10/9))) },
		"a run hangs": func(l *load, id int) time.Duration { return l.about(seconds(1 + 10*float64(id%1000/900))) },
	} {
		l := load{records: endless, keys: endless, handle: func(l *load, call *engine.Call) (engine.Result, time.Duration) {
			return orTimeout(l, call, took(l, idOf(call.Records[0])))
		}}.start(t)
		for l.now < time.Minute {
			if s := l.runUntil(l.now + time.Second).Stats(l.now); s.Window < 64 && len(s.Breakers) == 0 {
				t.Errorf("%s: the window is %d at %v", name, s.Window, l.now)
				break
			}
		}
	}
}

// Such calls look as if they queued, until a window of one shows that they do not.
func TestCallsThatAreAllNearTheTimeoutGetTheirWindowBack(t *testing.T) {
	l := load{records: endless, keys: endless, handle: func(l *load, call *engine.Call) (engine.Result, time.Duration) {
		return orTimeout(l, call, l.about(4700*ms))
	}}.start(t)
	if rate := l.runUntil(3 * time.Minute).rate(5 * time.Minute); rate < 0.75*64/4.7 {
		t.Errorf("%.1f records a second succeed, with a window of %d", rate, l.Stats(l.now).Window)
	}
}
