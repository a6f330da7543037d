package engine_test

import (
	"flag"
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/sluice/sluice/internal/engine"
	"github.com/sluice/sluice/ordering"
)

var (
	wideGrid  = flag.Bool("grid", false, "search the grids of outages for about five minutes, with another sample each time")
	wholeGrid = flag.Bool("grid.whole", false, "run every point of the grids of outages, which takes hours; also to repeat one by its name")
)

// shape is a topic and its settings.
type shape struct {
	Config
	keys, partitions int
	gap              time.Duration
}

func (s shape) String() string {
	return fmt.Sprintf("%v,keys=%d,partitions=%d,gap=%v,workers=%d,batch=%d,attempts=%d,for=%v",
		s.Ordering, s.keys, s.partitions, s.gap, s.Concurrency, s.BatchSize, s.MaxAttempts, s.RetryFor)
}

func (s shape) load(records int, handle handler) load {
	return load{Config: s.Config, records: records, keys: s.keys, partitions: s.partitions, gap: s.gap, handle: handle}
}

// shapes crosses lanes, traffic, batches and ways to give up.
func shapes(retryFor time.Duration) (all []shape) {
	for _, s := range []shape{
		{Config: Config{Ordering: ordering.Partition, Concurrency: 1}, keys: 1000, partitions: 1},
		{Config: Config{Ordering: ordering.Partition, Concurrency: 64}, keys: 600, partitions: 6},
		{Config: Config{Concurrency: 64}, keys: 25, partitions: 1},
		{Config: Config{Concurrency: 8}, keys: 1000, partitions: 4},
		{Config: Config{Concurrency: 500}, keys: 100_000, partitions: 4},
		{Config: Config{Ordering: ordering.Unordered, Concurrency: 64}, keys: 1, partitions: 1},
	} {
		for _, s.gap = range []time.Duration{0, 100 * ms} {
			for _, s.BatchSize = range []int{0, 20} {
				for _, limit := range []Config{{MaxAttempts: 1}, {MaxAttempts: 2}, {MaxAttempts: 5}, {RetryFor: retryFor}} {
					s.MaxAttempts, s.RetryFor = limit.MaxAttempts, limit.RetryFor
					all = append(all, s)
				}
			}
		}
	}
	return all
}

// oneIn says how many of a grid's points run, as a rule and with the flag -grid. With 0 none does.
type oneIn struct{ quick, wide int }

// overGrid runs a test for a sample of the shapes. As a rule that is always the same, and has only the cheaper ones.
func overGrid(t *testing.T, name string, all []shape, share oneIn, test func(*testing.T, shape)) {
	var seed [32]byte
	copy(seed[:], name)
	sample := rand.New(rand.NewChaCha8(seed))
	for _, s := range all {
		if *wholeGrid || *wideGrid && rand.IntN(share.wide) == 0 || share.quick > 0 && sample.IntN(share.quick) == 0 && s.Concurrency < 500 {
			t.Run(name+"/"+s.String(), func(t *testing.T) { test(t, s) })
		}
	}
}

// scatter maps a record to a number below 100 that has nothing to do with its key.
func scatter(id int) int { return int(rand.NewPCG(uint64(id), 7).Uint64() % 100) }

// troubleIf is a downstream whose calls take took, or fail whole in failAfter. From 5 s
// on that is a timeout.
func troubleIf(took, failAfter time.Duration, fails func(*load, *engine.Call) bool) handler {
	return func(l *load, call *engine.Call) (engine.Result, time.Duration) {
		if !fails(l, call) {
			return engine.Result{}, l.about(took)
		}
		f := l.failure(call)
		if f.TimedOut = failAfter >= 5*time.Second; f.TimedOut {
			return engine.Result{Failure: f}, failAfter
		}
		return engine.Result{Failure: f}, l.about(failAfter)
	}
}

func anyRecord(bad func(id int) bool) func(*load, *engine.Call) bool {
	return func(_ *load, call *engine.Call) bool {
		for _, r := range call.Records {
			if bad(idOf(r)) {
				return true
			}
		}
		return false
	}
}

func TestGridOfOutagesDeadLettersFewRecords(t *testing.T) {
	overOutages(t, 3*time.Minute, oneIn{40, 2})
}

func TestGridOfLongOutagesDeadLettersFewRecords(t *testing.T) {
	overOutages(t, time.Hour, oneIn{0, 80})
}

func overOutages(t *testing.T, length time.Duration, share oneIn) {
	const from = 3 * time.Second
	for name, fails := range map[string]func(*load, *engine.Call) bool{
		"all calls":       func(*load, *engine.Call) bool { return true },
		"99 calls in 100": func(l *load, _ *engine.Call) bool { return l.rand.IntN(100) > 0 },
		"9 calls in 10":   func(l *load, _ *engine.Call) bool { return l.rand.IntN(10) > 0 },
		"9 records in 10": anyRecord(func(id int) bool { return scatter(id) >= 10 }),
	} {
		for _, failAfter := range []time.Duration{20 * ms, 5 * time.Second} {
			overGrid(t, fmt.Sprint(failAfter, " ", name), shapes(length/6), share, func(t *testing.T, s shape) {
				s.MaxBufferedRecords = max(1000, 4*s.Concurrency)        // a full buffer is costly to simulate
				records := 20_000 + 15*s.Concurrency*max(1, s.BatchSize) // more than a buffer is left when it begins
				l := s.load(records, troubleIf(200*ms, failAfter, func(l *load, call *engine.Call) bool { return l.now >= from && fails(l, call) })).start(t)
				l.runUntil(from + length)
				if t.Logf("%d dead letters", len(l.dead)); len(l.dead) > s.Concurrency+200 {
					t.Errorf("want at most %d", s.Concurrency+200)
				}
			})
		}
	}
}

func TestGridOfBadRecordsGivesThemUpAsConfigured(t *testing.T) {
	for _, percent := range []int{1, 20, 50} {
		all := slices.DeleteFunc(shapes(2*time.Second), func(s shape) bool { return s.gap > 0 && s.keys > 1000 })
		overGrid(t, fmt.Sprint(percent, " in 100"), all, oneIn{30, 1}, func(t *testing.T, s shape) {
			records := 3000
			if s.Ordering == ordering.Partition {
				records = 200 * s.partitions
			}
			run := func(disabled bool, seed uint64) *load {
				s.DisableBreaker = disabled
				l := s.load(records, troubleIf(20*ms, 10*ms, anyRecord(func(id int) bool { return scatter(id) < percent }))).start(t)
				for l.rand = rand.New(rand.NewPCG(seed, 2)); l.Stats(l.now).Finished < int64(records) && l.now < 24*time.Hour; {
					l.runUntil(l.now + max(10*ms, l.now/100))
				}
				return l
			}
			ratioOver := func(seeds uint64) float64 {
				var tookWith, tookWithout time.Duration
				for seed := range seeds {
					with, without := run(false, 1+seed), run(true, 1+seed)
					if tookWith, tookWithout = tookWith+with.now, tookWithout+without.now; len(with.dead) != len(without.dead) {
						t.Errorf("%d dead letters, and %d without a breaker", len(with.dead), len(without.dead))
					}
				}
				return tookWithout.Seconds() / tookWith.Seconds()
			}
			ratio := ratioOver(1)
			if ratio < 0.95 && s.BatchSize > 0 {
				ratio = ratioOver(16) // the jitter of the last batches' backoffs can double the time of one run
			}
			if t.Logf("%.2f of the rate", ratio); ratio < 0.85 {
				t.Error("want 0.85")
			}
		})
	}
}

func TestGridOfOutagesEndsAtFullPace(t *testing.T) {
	const from, to = time.Second, 31 * time.Second
	refusal := func(l *load, call *engine.Call) (engine.Result, time.Duration) {
		f := l.failure(call)
		f.Free, f.Overloaded = true, true
		return engine.Result{Failure: f}, ms
	}
	always := func(*load, *engine.Call) bool { return true }
	mostly := func(l *load, _ *engine.Call) bool { return l.rand.IntN(10) > 0 }
	all := slices.DeleteFunc(shapes(10*time.Second), func(s shape) bool {
		return s.gap > 0
	})
	for name, trouble := range map[string]handler{
		"refusals": refusal, "errors": troubleIf(0, 20*ms, always), "timeouts": troubleIf(0, 5*time.Second, always),
		"mostly errors": troubleIf(200*ms, 200*ms, mostly), "mostly timeouts": troubleIf(200*ms, 5*time.Second, mostly),
	} {
		overGrid(t, name, all, oneIn{32, 1}, func(t *testing.T, s shape) {
			firstSuccess, records := engine.Never, endless
			if s.Ordering == ordering.Key && s.keys < s.Concurrency {
				records = 1000 * s.keys * max(1, s.BatchSize/4) // idle workers have the log read to its end, in search of other keys
			}
			l := s.load(records, func(l *load, call *engine.Call) (engine.Result, time.Duration) {
				if from <= l.now && l.now < to {
					return trouble(l, call)
				}
				if l.now >= to {
					firstSuccess = min(firstSuccess, l.now+200*ms)
				}
				return engine.Result{}, l.about(200 * ms)
			}).start(t)
			for l.now < firstSuccess && l.now < 2*to {
				l.runUntil(l.now + 100*ms)
			}
			after := l.runUntil(firstSuccess + 3*time.Second).Stats(l.now)
			if held := after.Counts[engine.WaitWindow] + after.Counts[engine.WaitBackoff]; after.Window < s.Concurrency || 10*after.Running < 9*min(s.Concurrency, after.Running+held) {
				t.Errorf("3 s after the first success the window is %d, %d calls run, and the counts are %v", after.Window, after.Running, after.Counts)
			}
		})
	}
}

// Here the records that succeed have keys of their own, so they go on for ever.
func TestOutageThatMissesATenthOfTheKeysDeadLettersFewRecords(t *testing.T) {
	for _, keys := range []int{100, 1000} {
		for _, cfg := range []Config{{MaxAttempts: 1}, {MaxAttempts: 5}, {RetryFor: 20 * time.Second}} {
			l := load{Config: cfg, records: endless, keys: keys, gap: 10 * ms,
				handle: troubleIf(20*ms, 20*ms, anyRecord(func(id int) bool { return id%10 > 0 }))}.start(t)
			if l.runUntil(time.Minute); len(l.dead) > 64+200 {
				t.Errorf("%d keys, %d attempts: %d dead letters", keys, cfg.MaxAttempts, len(l.dead))
			}
		}
	}
}
