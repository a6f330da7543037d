package engine_test

import (
	"slices"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/sluice/sluice/internal/engine"
	"github.com/sluice/sluice/ordering"
)

type handler = func(*load, *engine.Call) (engine.Result, time.Duration)

// failsIf is a downstream of 20 ms. A call with a bad record fails whole, in failAfter.
func failsIf(failAfter time.Duration, bad func(l *load, call *engine.Call, id int) bool) handler {
	return func(l *load, call *engine.Call) (engine.Result, time.Duration) {
		if slices.ContainsFunc(call.Records, func(r *kgo.Record) bool { return bad(l, call, idOf(r)) }) {
			return engine.Result{Failure: l.failure(call)}, l.about(failAfter)
		}
		return engine.Result{}, l.about(20 * ms)
	}
}

var healthy = failsIf(ms, func(*load, *engine.Call, int) bool { return false })

func outage(from, to time.Duration) handler {
	return failsIf(20*ms, func(l *load, _ *engine.Call, _ int) bool { return from <= l.now && l.now < to })
}

func TestOutageOfAMinuteDeadLettersNoBacklog(t *testing.T) {
	l := load{Config: Config{MaxAttempts: 3}, records: 100_000, keys: 10_000, partitions: 8, handle: outage(time.Second, 61*time.Second)}.start(t)
	usual, before := l.rate(time.Second), l.calls
	s := l.runUntil(61 * time.Second).Stats(l.now)
	calls := l.calls - before
	if len(s.Breakers) != 1 || s.Breakers[0].LastError != "down" || s.Window != 1 || s.Counts[engine.WaitWindow] == 0 {
		t.Errorf("in the outage Stats has the breakers %+v, the window %d and the counts %v", s.Breakers, s.Window, s.Counts)
	}
	for rate := 0.0; rate < 0.9*usual && l.now < 2*time.Minute; {
		rate = l.rate(500 * ms)
	}
	t.Logf("%d dead letters, %d calls, back after %v", len(l.dead), calls, l.now-61*time.Second)
	if s = l.Stats(l.now); len(l.dead) > 0 || calls > 1000 || l.now > 73*time.Second || len(s.Breakers) > 0 || s.Window != 64 {
		t.Errorf("want none, at most 1000 and 12s; the window is %d", s.Window)
	}
}

func TestOutageOfAnHourDeadLettersFewRecords(t *testing.T) {
	for _, cfg := range []Config{
		{MaxAttempts: 1}, {MaxAttempts: 3, BatchSize: 100}, {RetryFor: time.Minute},
		{MaxAttempts: 3, Ordering: ordering.Partition}, {MaxAttempts: 3, Ordering: ordering.Partition, BatchSize: 100},
	} {
		l := load{Config: cfg, records: 2000, keys: 200, partitions: 4, handle: outage(0, time.Hour)}.start(t)
		l.runUntil(time.Hour + time.Minute)
		if finished := l.Stats(l.now).Finished; len(l.dead) > 64+200 || finished != 2000 {
			t.Errorf("%+v: %d dead letters, and %d records finished", cfg, len(l.dead), finished)
		}
	}
}

func TestHangingKeysLeaveTheOthersMostWorkers(t *testing.T) {
	const keys = 100_000
	hung := map[int]bool{}
	l := load{records: endless, keys: keys, partitions: 8, handle: failsIf(5*time.Second, func(_ *load, _ *engine.Call, id int) bool {
		if id%keys%99 == 0 {
			hung[id%keys] = true
		}
		return hung[id%keys]
	})}.start(t)
	for len(hung) <= keys/99 && l.now < 5*time.Minute {
		l.runUntil(l.now + time.Second)
	}
	share := l.runUntil(l.now+6*time.Second).rate(5*time.Second) / 3200
	if t.Logf("after %v the healthy keys have %.2f of their rate", l.now, share); share < 0.6 {
		t.Error("want 0.6")
	}
}

func TestFailuresThatAreNoOutageCostLittle(t *testing.T) {
	for name, bad := range map[string]func(*load, *engine.Call, int) bool{
		"half of the calls": func(l *load, _ *engine.Call, _ int) bool { return l.rand.IntN(2) == 0 },
		"first attempts":    func(_ *load, call *engine.Call, _ int) bool { return call.Attempt == 1 },
	} {
		rate := func(disabled bool) float64 {
			return load{Config: Config{DisableBreaker: disabled}, records: endless, keys: 10_000, partitions: 4, handle: failsIf(20*ms, bad)}.start(t).rate(3 * time.Second)
		}
		if ratio := rate(false) / rate(true); ratio < 0.85 {
			t.Errorf("%s fail: %.2f of the rate without a breaker", name, ratio)
		}
	}
}

func TestRunOfPoisonRecordsIsPassed(t *testing.T) {
	for _, batchSize := range []int{0, 20} {
		l := load{Config: Config{MaxAttempts: 3, BatchSize: batchSize}, records: 3000, keys: endless, partitions: 2,
			handle: failsIf(20*ms, func(_ *load, _ *engine.Call, id int) bool { return id < 1000 })}.start(t)
		if got := l.runUntil(15 * time.Second).succeeded(); got != 2000 || batchSize == 0 && len(l.dead) != 1000 {
			t.Errorf("batches of %d: %d records succeeded, and %d are dead letters", batchSize, got, len(l.dead))
		}
	}
}

func TestPoisonInEveryBatchIsStillFound(t *testing.T) {
	l := load{Config: Config{MaxAttempts: 3, BatchSize: 50}, records: 4000, keys: endless,
		handle: failsIf(20*ms, func(_ *load, _ *engine.Call, id int) bool { return id%20 == 0 })}.start(t)
	if got := l.runUntil(5 * time.Minute).succeeded(); got != 3800 || len(l.dead) != 200 || l.calls > 3000 {
		t.Errorf("in %d calls %d records succeeded, and %d are dead letters", l.calls, got, len(l.dead))
	}
}

func TestBatchesAreFullAgainAfterAnOutage(t *testing.T) {
	// With few lanes, their batches are halved many times before the breaker opens.
	for _, keys := range []int{4, 1000} {
		l := load{Config: Config{BatchSize: 50}, records: 1000, keys: keys, partitions: 2, handle: outage(0, 10*time.Minute)}.start(t)
		before := l.runUntil(10 * time.Minute).calls
		if l.runUntil(11 * time.Minute); l.succeeded() != 1000 || l.calls-before > 25 {
			t.Errorf("%d keys: %d records took %d calls, want 1000 in about 20", keys, l.succeeded(), l.calls-before)
		}
	}
}

func TestWindowFollowsTheCapacityOfTheDownstream(t *testing.T) {
	for _, batchSize := range []int{0, 3} {
		var capacity, refused int
		var serving []time.Duration // until when
		l := load{Config: Config{Concurrency: 256, MaxAttempts: 1, BatchSize: batchSize}, records: endless, keys: 10_000, partitions: 4,
			handle: func(l *load, call *engine.Call) (engine.Result, time.Duration) {
				if serving = slices.DeleteFunc(serving, func(end time.Duration) bool { return end <= l.now }); len(serving) >= capacity {
					refused++
					return engine.Result{Failure: &engine.Failure{Free: true, Overloaded: true, Wait: l.failure(call).Wait}}, ms
				}
				took := l.about(100 * ms)
				serving = append(serving, l.now+took)
				return engine.Result{}, took
			}}.start(t)
		for _, capacity = range []int{50, 200, 10} {
			calls := l.runUntil(l.now + 2*time.Second).calls
			refused = 0
			calls = l.runUntil(l.now+time.Second).calls - calls
			if 100*(calls-refused) < 85*10*capacity || 5*refused > calls || len(l.dead) > 0 {
				t.Errorf("batches of %d, capacity %d: %d of %d calls refused, %d dead letters", batchSize, capacity, refused, calls, len(l.dead))
			}
		}
	}
}

// deadKey is 50 records a second. At first every other one is in a lane that always
// fails, until that has so many.
func deadKey(cfg Config, records int) load {
	dead := func(id int) bool { return id%2 == 0 && id < 2*records }
	return load{Config: cfg, records: endless, keys: 1, gap: 20 * ms,
		keyOf:  func(id int) int { return map[bool]int{false: id}[dead(id)] },
		handle: failsIf(20*ms, func(_ *load, _ *engine.Call, id int) bool { return dead(id) })}
}

func TestRetryForDrainsADeadLane(t *testing.T) {
	for _, batchSize := range []int{0, 10} {
		l := deadKey(Config{RetryFor: time.Minute, BatchSize: batchSize}, 500).start(t)
		if l.runUntil(time.Minute); len(l.dead) > 0 {
			t.Errorf("batches of %d: %d dead letters before the time is up", batchSize, len(l.dead))
		}
		l.runUntil(75*time.Second + time.Duration(batchSize)*time.Second) // a batch that succeeds counts once
		if len(l.dead) != 500 || batchSize == 0 && slices.ContainsFunc(l.dead[1:], func(d *engine.DeadLetter) bool { return d.Attempts != 1 }) {
			t.Errorf("batches of %d: %d dead letters, want 500, the later ones after one attempt", batchSize, len(l.dead))
		}
	}
}

// A new owner knows no offsets of the lane to note, and calls that fail at once empty its memory between reads.
func TestRetryForDrainsAnInheritedParkedLane(t *testing.T) {
	const records = 1000
	dead := deadKey(Config{RetryFor: time.Minute, MaxBufferedRecords: 200}, records)
	dead.handle = failsIf(ms, func(_ *load, _ *engine.Call, id int) bool { return dead.keyOf(id) == 0 })
	l := dead.start(t).runUntil(50 * time.Second).deploy()
	if l.runUntil(l.now + 90*time.Second); len(l.dead) != records {
		t.Errorf("%d dead letters, want %d", len(l.dead), records)
	}
}

func TestRetryForDrainsAParkedLane(t *testing.T) {
	l := deadKey(Config{RetryFor: time.Minute, MaxBufferedRecords: 200}, 1000).start(t)
	if l.runUntil(time.Minute); l.succeeded() < 1900 || len(l.dead) > 0 {
		t.Errorf("before the time is up, %d records have succeeded and %d are dead letters", l.succeeded(), len(l.dead))
	}
	if l.runUntil(90 * time.Second); len(l.dead) != 1000 {
		t.Errorf("%d dead letters, want 1000", len(l.dead))
	}
}

// With nothing else to do, a dead lane cannot be told from an outage.
func TestSparedRecordsAreCountedUntilTheyGo(t *testing.T) {
	down := true
	l := load{Config: Config{RetryFor: time.Second}, records: 1000, keys: 3, handle: failsIf(ms, func(*load, *engine.Call, int) bool { return down })}.start(t)
	if s := l.runUntil(time.Minute).Stats(l.now); s.Routes[0].Spared.Records != 3 || s.Routes[0].Spared.For < 55*time.Second || len(s.Breakers) > 0 || len(l.dead) != 64 {
		t.Errorf("after %d dead letters, Stats has %+v spared and the breakers %v", len(l.dead), s.Routes[0].Spared, s.Breakers)
	}
	if l.runUntil(10*time.Minute + 5*time.Second); len(l.dead) != 74 {
		t.Errorf("%d dead letters, want 64 and one for each minute", len(l.dead))
	}
	down = false
	l.runUntil(l.now + 2*time.Second)
	down = true
	if s := l.runUntil(l.now + time.Minute).Stats(l.now); s.Routes[0].Spared.Records != 3 || s.Routes[0].Spared.For > time.Minute || len(l.dead) != 74+64 {
		t.Errorf("after %d dead letters and a second outage, Stats has %+v spared", len(l.dead), s.Routes[0].Spared)
	}
}

// Nine calls in ten fail, so the breaker is seldom open, and most of the backlog is yet unseen.
func TestNoBudgetIsSpentWhileRecordsAreUntried(t *testing.T) {
	l := load{Config: Config{MaxAttempts: 1, Concurrency: 8}, records: endless, keys: endless,
		handle: failsIf(20*ms, func(_ *load, _ *engine.Call, id int) bool { return id < 40 || id%10 > 0 })}.start(t)
	if l.runUntil(5 * time.Second); len(l.dead) > 30 {
		t.Errorf("%d dead letters, want only those from before the outage showed", len(l.dead))
	}
}

func TestPermanentFailuresCloseTheBreaker(t *testing.T) {
	down := outage(0, 3*time.Second)
	l := load{records: 21_000, keys: endless, handle: func(l *load, call *engine.Call) (engine.Result, time.Duration) {
		if l.now >= 3*time.Second && idOf(call.Records[0]) < 20_000 {
			return engine.Result{Failure: &engine.Failure{Permanent: true}}, ms
		}
		return down(l, call)
	}}.start(t)
	if l.runUntil(6 * time.Second); len(l.dead) != 20_000 || l.succeeded() != 1000 {
		t.Errorf("%d dead letters, and %d records have succeeded", len(l.dead), l.succeeded())
	}
}

func TestRetryForStartsAgain(t *testing.T) {
	plain := engine.Failure{Wait: time.Hour}
	// expire has the first record of lane a given up, and returns the number of dead letters that follow.
	expire := func(t *testing.T, keys string) (*script, func() int) {
		s := newScript(t, func(c *Config) { c.RetryFor, c.MaxAttempts = time.Minute, 5 })
		dead := func() int {
			sends := s.TakeSends()
			for _, send := range sends {
				s.Acked(s.now, send)
			}
			return len(sends)
		}
		s.fetch(0, "a")
		s.fail(s.start(0, 0), plain)
		s.wait(time.Minute) // the backoff ends with the time
		call := s.start(0, 0)
		s.fetch(0, keys)
		if s.fail(call, plain); dead() != 1 {
			t.Fatal("the first record was not given up")
		}
		return s, dead
	}
	t.Run("not for a record that was still unsorted", func(t *testing.T) {
		s, dead := expire(t, "a")
		if s.fail(s.start(0, 1), plain); dead() != 1 {
			t.Error("it was retried")
		}
	})
	t.Run("after a success", func(t *testing.T) {
		s, dead := expire(t, "aa")
		s.succeed(s.start(0, 1))
		if s.fail(s.start(0, 2), plain); dead() != 0 {
			t.Error("the next failure was final")
		}
	})
	t.Run("once the lane is empty", func(t *testing.T) {
		s, dead := expire(t, "")
		s.fetch(0, "a")
		if s.fail(s.start(0, 1), plain); dead() != 0 {
			t.Error("the next failure was final")
		}
	})
}

func TestRetryForLeavesRequestedWaitsOut(t *testing.T) {
	s := newScript(t, func(c *Config) { c.RetryFor = time.Minute })
	s.fetch(0, "a")
	for _, f := range []engine.Failure{{Free: true, Wait: 2 * time.Minute}, {Wait: 2 * time.Minute}, {Free: true, Wait: 2 * time.Minute}} {
		if s.fail(s.start(0, 0), f); len(s.TakeSends()) > 0 {
			t.Fatalf("the record was given up at %v", s.now)
		}
		s.wait(f.Wait)
	}
}
