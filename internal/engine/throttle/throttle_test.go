package throttle_test

import (
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"golang.org/x/time/rate"
	"pgregory.net/rapid"

	"github.com/sluice/sluice/internal/engine/throttle"
)

const (
	// slack is the lateness of timers that a Throttle makes up for.
	slack = 4 * time.Millisecond
	// recheck is the longest wait that it asks for.
	recheck = 100 * time.Millisecond
)

// bench is a fake clock, with consumers that always have a backlog.
type bench struct {
	t         rapid.TB
	limiter   *rate.Limiter
	now       time.Time
	consumers []*consumer
	calls     []time.Time
}

type consumer struct {
	throttle *throttle.Throttle
	wakeAt   time.Time
	calls    int
}

func newBench(t rapid.TB, limit rate.Limit, burst, consumers int) *bench {
	b := &bench{t: t, limiter: rate.NewLimiter(limit, burst), now: time.Unix(1e9, 0)}
	for range consumers {
		b.consumers = append(b.consumers, &consumer{throttle: throttle.New(b.limiter), wakeAt: b.now})
	}
	return b
}

// run lets time pass, and returns the calls in it. Each wake-up is late by late().
func (b *bench) run(d time.Duration, late func() time.Duration) int {
	end, before := b.now.Add(d), len(b.calls)
	for {
		c := slices.MinFunc(b.consumers, func(x, y *consumer) int { return x.wakeAt.Compare(y.wakeAt) })
		if !c.wakeAt.Before(end) {
			b.now = end
			return len(b.calls) - before
		}
		if c.wakeAt.After(b.now) {
			b.now = c.wakeAt
		}
		switch ok, wait := c.throttle.Take(b.now); {
		case len(b.calls) > 1e6:
			b.t.Fatalf("the tokens never end")
		case ok:
			b.calls, c.calls = append(b.calls, b.now), c.calls+1
		case wait <= 0 || wait > recheck:
			b.t.Fatalf("the wait is %v", wait)
		default:
			c.wakeAt = b.now.Add(wait + late())
		}
	}
}

func onTime() time.Duration { return 0 }

func lateByUpTo(most time.Duration, seed uint64) func() time.Duration {
	random := rand.New(rand.NewPCG(seed, 0))
	return func() time.Duration { return time.Duration(random.Int64N(int64(most) + 1)) }
}

// excess is the most calls by which any window exceeds limit times its length.
func excess(calls []time.Time, limit rate.Limit) (most float64) {
	level := 0.0
	for i, at := range calls {
		if i > 0 {
			level = max(0, level-at.Sub(calls[i-1]).Seconds()*float64(limit))
		}
		level++
		most = max(most, level)
	}
	return most
}

func wantNear(t *testing.T, what string, got int, want, within float64) {
	t.Helper()
	if math.Abs(float64(got)-want) > within {
		t.Errorf("%s: %d calls, want %.0f give or take %.0f", what, got, want, within)
	}
}

// drawBench returns a bench, and the time between two of its tokens.
func drawBench(t *rapid.T) (*bench, time.Duration) {
	limit := rapid.SampledFrom([]rate.Limit{10, 100, 1000, 10_000}).Draw(t, "limit")
	burst := rapid.SampledFrom([]int{1, 2, 10, 100}).Draw(t, "burst")
	return newBench(t, limit, burst, rapid.IntRange(1, 3).Draw(t, "consumers")), time.Duration(float64(time.Second) / float64(limit))
}

func (b *bench) wantExcess(tolerance time.Duration) {
	limit := b.limiter.Limit()
	if got, most := excess(b.calls, limit), float64(b.limiter.Burst())+tolerance.Seconds()*float64(limit); got > most+1e-3 {
		b.t.Fatalf("a window has %.2f calls above the rate, want at most %.2f", got, most)
	}
}

func TestNoWindowExceedsRatePlusBurstByMoreThanTheTimersAreLate(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		b, token := drawBench(t)
		late := rapid.SampledFrom([]time.Duration{0, time.Millisecond, slack}).Draw(t, "lateness")
		b.run(300*token, lateByUpTo(late, rapid.Uint64().Draw(t, "seed")))
		b.wantExcess(late)
	})
}

func TestTokensAreNotSavedUpThroughStallsAndIdleTimes(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		b, token := drawBench(t)
		for range 4 {
			late := rapid.SampledFrom([]time.Duration{0, 10 * time.Millisecond, 3 * token}).Draw(t, "lateness")
			b.run(100*token, lateByUpTo(late, rapid.Uint64().Draw(t, "seed")))
			b.now = b.now.Add(token / 2 * time.Duration(rapid.IntRange(0, 400).Draw(t, "idle half tokens")))
		}
		if len(b.consumers) == 1 {
			b.wantExcess(slack)
		} else {
			b.wantExcess(max(slack, token)) // one consumer's late token can meet another's punctual one
		}
	})
}

func TestTheRateIsReachedThoughWakeUpsAreLate(t *testing.T) {
	for _, limit := range []rate.Limit{10, 100, 1000, 10_000} {
		for _, burst := range []int{1, 10, 100} {
			b := newBench(t, limit, burst, 1)
			got := b.run(time.Duration(5000/limit*1000)*time.Millisecond, lateByUpTo(2*time.Millisecond, 1))
			wantNear(t, fmt.Sprintf("%v/s with a burst of %d", limit, burst), got-burst, 5000, 100)
		}
	}
}

func TestConsumersShareALimiterEvenly(t *testing.T) {
	for _, limit := range []rate.Limit{10, 10_000} {
		b := newBench(t, limit, 1, 3)
		wantNear(t, "together", b.run(time.Duration(6000/limit*1000)*time.Millisecond, lateByUpTo(time.Millisecond, 1)), 6000, 120)
		for _, c := range b.consumers {
			wantNear(t, fmt.Sprintf("one of three at %v/s", limit), c.calls, 2000, 400)
		}
	}
}

func TestAChangedLimitHoldsWithinARecheck(t *testing.T) {
	for _, change := range [][2]rate.Limit{{0.001, 1000}, {10_000, 10}, {10, 100}, {1000, 0}, {0, 100}} {
		b := newBench(t, change[0], 1, 1)
		b.run(time.Second, onTime)
		b.limiter.SetLimitAt(b.now, change[1])
		got, want := b.run(5*time.Second, onTime), 5*float64(change[1])
		wantNear(t, fmt.Sprintf("from %v/s to %v/s", change[0], change[1]), got, want, 2+recheck.Seconds()*float64(change[1]))
	}
}

func TestALimitOfZeroGivesOnlyTheBurst(t *testing.T) {
	wantNear(t, "a burst of 3", newBench(t, 0, 3, 1).run(time.Minute, onTime), 3, 0)
}

func TestABurstOfZeroGivesNothingUntilItIsRaised(t *testing.T) {
	b := newBench(t, 10, 0, 1)
	wantNear(t, "a burst of 0", b.run(time.Minute, onTime), 0, 0)
	b.limiter.SetBurstAt(b.now, 1)
	wantNear(t, "a burst of 1", b.run(10*time.Second, onTime), 100, 2)
}

func TestAnInfiniteLimitNeverWaits(t *testing.T) {
	tokens, now := throttle.New(rate.NewLimiter(rate.Inf, 0)), time.Unix(1e9, 0)
	for i := range 1000 {
		if ok, wait := tokens.Take(now); !ok {
			t.Fatalf("token %d waits %v", i, wait)
		}
	}
}
