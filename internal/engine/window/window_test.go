package window

import (
	"fmt"
	"testing"
	"time"
)

const endless = 1 << 40

// failing is a downstream of 20 ms that fails the calls that bad picks, in failAfter.
func failing(failAfter time.Duration, bad func(w *world, h *head) bool) func(*world, *head) (answer, time.Duration) {
	return func(w *world, h *head) (answer, time.Duration) {
		if bad(w, h) {
			return failure, w.about(failAfter)
		}
		return success, w.about(20 * ms)
	}
}

func outage(failAfter, length time.Duration) func(*world, *head) (answer, time.Duration) {
	return failing(failAfter, func(w *world, _ *head) bool { return w.now >= time.Second && w.now < time.Second+length })
}

func TestOutageOfAMinuteCostsFewCallsAndEndsSoon(t *testing.T) {
	w := (&world{concurrency: 64, maxAttempts: 3, records: endless, lanes: 10_000, downstream: outage(20*ms, time.Minute)}).start()
	healthy := w.rate(time.Second)
	before := w.calls
	w.runUntil(61 * time.Second)
	if calls := w.calls - before; calls > 1000 || !w.window.Open() || !w.window.Outage() {
		t.Errorf("%d calls in the outage and open is %v, want at most 1000 and true", calls, w.window.Open())
	}
	if rate := w.runUntil(67 * time.Second).rate(time.Second); rate < 0.9*healthy || w.givenUp > 0 {
		t.Errorf("6 s after it the rate is %.0f of %.0f, with %d given up", rate, healthy, w.givenUp)
	}
}

func TestOutageOfAnHourGivesFewRecordsUp(t *testing.T) {
	for _, shape := range []world{
		{concurrency: 64, lanes: 10_000},
		{concurrency: 1, lanes: 1},
		{concurrency: 64, lanes: 12, partitions: 12},
		{concurrency: 64, lanes: 300},
		{concurrency: 8, lanes: endless, gap: 7 * time.Second},
		{concurrency: 8, lanes: endless, gap: 300 * ms},
	} {
		for _, attempts := range []int{1, 3, 10} {
			for _, failAfter := range []time.Duration{ms, 5 * time.Second} {
				w := shape
				w.records, w.maxAttempts, w.downstream = endless, attempts, outage(failAfter, time.Hour)
				if w.start().runUntil(time.Hour); w.givenUp > w.concurrency+200 {
					t.Errorf("%d workers, %d lanes, gap %v, %d attempts of %v: %d given up", w.concurrency, w.lanes, w.gap, attempts, failAfter, w.givenUp)
				}
			}
		}
	}
}

func TestFailuresThatAreNoOutageCostLittle(t *testing.T) {
	for name, bad := range map[string]func(*world, *head) bool{
		"a tenth":        func(w *world, _ *head) bool { return w.rand.IntN(10) == 0 },
		"half":           func(w *world, _ *head) bool { return w.rand.IntN(2) == 0 },
		"first attempts": func(_ *world, h *head) bool { return h.attempts == 0 },
	} {
		for _, concurrency := range []int{8, 64} {
			for _, failAfter := range []time.Duration{ms, 20 * ms} {
				rate := func(noBreaker bool) float64 {
					w := world{concurrency: concurrency, noBreaker: noBreaker, records: endless, lanes: 10_000, downstream: failing(failAfter, bad)}
					return w.start().rate(3 * time.Second)
				}
				if ratio := rate(false) / rate(true); ratio < 0.85 {
					t.Errorf("%s fail in %v, %d workers: %.2f of the rate without a breaker", name, failAfter, concurrency, ratio)
				}
			}
		}
	}
}

func TestOutageAfterFalseAlarmsGivesFewRecordsUp(t *testing.T) {
	w := world{concurrency: 64, maxAttempts: 2, records: endless, lanes: 10_000,
		downstream: failing(20*ms, func(w *world, h *head) bool { return h.attempts == 0 || w.now > 2*time.Second })}
	if w.start().runUntil(time.Minute); w.givenUp > 264 || !w.window.Open() {
		t.Errorf("%d given up, and open is %v", w.givenUp, w.window.Open())
	}
}

func TestOnePoisonRecordIsGivenUpOnTime(t *testing.T) {
	w := world{concurrency: 64, maxAttempts: 5, records: 1, lanes: 1, downstream: failing(20*ms, func(*world, *head) bool { return true })}
	if w.start().runUntil(time.Minute); w.givenUp != 1 || w.calls != 5 || w.lastGivenUp > 1700*ms {
		t.Errorf("%d given up at %v after %d calls", w.givenUp, w.lastGivenUp, w.calls)
	}
}

func TestRunOfPoisonRecordsIsPassed(t *testing.T) {
	for _, concurrency := range []int{16, 64, 1000} {
		for _, healthy := range []int{40, 1000} {
			w := world{concurrency: concurrency, maxAttempts: 3, records: 1000 + healthy, lanes: endless,
				downstream: failing(20*ms, func(_ *world, h *head) bool { return h.record < 1000 })}
			if w.start().runUntil(15 * time.Second); w.done != healthy || w.givenUp != 1000 {
				t.Errorf("%d workers: %d of %d healthy records done, and %d given up", concurrency, w.done, healthy, w.givenUp)
			}
		}
	}
}

func TestProbesVisitEveryPartition(t *testing.T) {
	for good := range 4 {
		w := world{concurrency: 8, records: 4000, lanes: endless, partitions: 4,
			downstream: failing(20*ms, func(_ *world, h *head) bool { return h.record < 2000 || h.record%4 != good })}
		if w.start().runUntil(time.Second); w.done == 0 {
			t.Errorf("no probe found the healthy records of partition %d", good)
		}
	}
}

func TestHangingKeysLeaveTheOthersMostOfTheWindow(t *testing.T) {
	w := world{concurrency: 64, records: endless, lanes: 5000,
		downstream: failing(5*time.Second, func(w *world, h *head) bool { return h.record%w.lanes%50 == 49 })}
	if rate := w.start().runUntil(16 * time.Second).rate(5 * time.Second); rate < 0.7*3200 {
		t.Errorf("the healthy rate is %.0f, want 0.7 of 3200", rate)
	}
}

func TestSlowLanesWithFewestFailuresGoFirst(t *testing.T) {
	w := world{concurrency: 8, noBreaker: true, records: 41, lanes: endless, gap: time.Second}
	w.downstream = failing(5*time.Second, func(_ *world, h *head) bool { return h.record > 0 && (h.record < 40 || h.attempts == 0) })
	w.start().runUntil(0)
	w.gap, w.records = 0, 40
	w.runUntil(10 * time.Minute)
	w.records = 41
	if w.runUntil(w.now + 12*time.Second); w.done != 2 {
		t.Error("a lane that failed once waits behind those that always do")
	}
}

func TestWindowFollowsTheCapacityOfTheDownstream(t *testing.T) {
	for _, concurrency := range []int{256, 1000} {
		t.Run(fmt.Sprint(concurrency), func(t *testing.T) {
			capacity := 0
			w := world{concurrency: concurrency, records: endless, lanes: 10_000, downstream: func(w *world, _ *head) (answer, time.Duration) {
				if w.serving >= capacity {
					return refusal, w.about(ms)
				}
				return success, w.about(20 * ms)
			}}
			w.start()
			for _, capacity = range []int{50, 200, 10} {
				w.runUntil(w.now + 2*time.Second)
				calls, refused := w.calls, w.refused
				used := w.rate(time.Second) / float64(capacity*50)
				if share := float64(w.refused-refused) / float64(w.calls-calls); used < 0.85 || share > 0.2 {
					t.Errorf("capacity %d: %.2f of it used, and %.2f of the calls refused", capacity, used, share)
				}
			}
		})
	}
}

func TestDownstreamThatRefusesEverythingGetsACallASecond(t *testing.T) {
	w := world{concurrency: 64, maxAttempts: 1, records: endless, lanes: 10_000, downstream: func(w *world, _ *head) (answer, time.Duration) {
		if w.now > time.Second && w.now < time.Minute {
			return refusal, ms
		}
		return success, 20 * ms
	}}
	before := w.start().runUntil(10 * time.Second).calls
	if calls := w.runUntil(50*time.Second).calls - before; calls < 38 || calls > 41 {
		t.Errorf("%d calls in 40 s", calls)
	}
	if w.runUntil(82 * time.Second); w.window.Cut() || w.givenUp > 0 {
		t.Errorf("afterwards the window is %d, with %d given up", w.window.Size(), w.givenUp)
	}
}

// A downstream that is overloaded often leaves some calls unanswered as well.
func TestCallsThatHangDoNotHoldAWindowThatWasCut(t *testing.T) {
	for name, from := range map[string]time.Duration{"from the start": 0, "later": time.Second} {
		hung := 0
		w := world{concurrency: 64, records: endless, lanes: 10_000, downstream: func(w *world, _ *head) (answer, time.Duration) {
			switch {
			case w.now < from || w.now > from+5*time.Second:
				return success, 20 * ms
			case hung < 3:
				hung++
				return success, 24 * time.Hour
			}
			return refusal, ms
		}}
		if rate := w.start().runUntil(from + 100*time.Second).rate(time.Second); rate < 0.9*61*50 || rate > 61*51 {
			t.Errorf("%s: the rate is %.0f after the overload, want that of 61 workers", name, rate)
		}
	}
}

// Their retries are the oldest work, so they get every call that starts beside those that hang.
func TestPoisonRecordsDoNotHelpCallsThatHangToHoldAWindow(t *testing.T) {
	hung := 0
	w := world{concurrency: 64, records: endless, lanes: 10_000, downstream: func(w *world, h *head) (answer, time.Duration) {
		switch {
		case h.record < 1000 && h.record%10 == 0:
			return failure, ms
		case w.now < time.Second || w.now > 6*time.Second:
			return success, 20 * ms
		case hung < 3:
			hung++
			return success, 24 * time.Hour
		}
		return refusal, ms
	}}
	if rate := w.start().runUntil(20 * time.Second).rate(time.Second); rate < 0.9*61*50 {
		t.Errorf("the rate is %.0f after the overload, want that of 61 workers", rate)
	}
}

// Calls that are merely long still take up the downstream's capacity.
func TestLongCallsAmongShortOnesNeitherShrinkTheWindowNorFloodTheDownstream(t *testing.T) {
	for _, c := range []struct {
		capacity, oneIn int
		long            time.Duration
	}{{1, 100, 2 * time.Second}, {4, 10, 5 * time.Second}, {10, 10, 5 * time.Second}, {2, 20, 30 * time.Second}, {10, 20, 30 * time.Second}} {
		const length = 10 * time.Minute
		var busy time.Duration
		w := world{concurrency: 64, records: endless, lanes: 10_000, downstream: func(w *world, _ *head) (answer, time.Duration) {
			if w.serving >= c.capacity {
				return refusal, w.about(ms)
			}
			took := w.about(50 * ms)
			if w.rand.IntN(c.oneIn) == 0 {
				took = w.about(c.long)
			}
			busy += took
			return success, took
		}}
		w.start().runUntil(length)
		mostRefused := w.done/5 + int(length/LongestGap) // the usual share, and the extra calls
		if used := busy.Seconds() / length.Seconds() / float64(c.capacity); used < 0.9 || w.refused > mostRefused {
			t.Errorf("capacity %d, one call in %d takes %v: %.2f of it used, and %d of %d calls refused", c.capacity, c.oneIn, c.long, used, w.refused, w.calls)
		}
	}
}

func TestLongCallsRecoverFromAnOverloadAtTheStart(t *testing.T) {
	w := world{concurrency: 8, records: endless, lanes: 10_000, downstream: func(w *world, _ *head) (answer, time.Duration) {
		if w.now < 10*time.Second {
			return refusal, ms
		}
		return success, 30 * time.Second
	}}
	if w.start().runUntil(15 * time.Minute); w.window.Cut() {
		t.Errorf("after %d successes the window is %d", w.done, w.window.Size())
	}
}

func TestOneRefusedTenantDoesNotKeepTheWindowSmall(t *testing.T) {
	w := world{concurrency: 64, records: endless, lanes: endless, downstream: func(w *world, h *head) (answer, time.Duration) {
		if h.record%10 == 0 {
			return refusal, ms
		}
		return success, w.about(20 * ms)
	}}
	if rate := w.start().runUntil(5 * time.Second).rate(2 * time.Second); rate < 0.85*3200 {
		t.Errorf("the others' rate is %.0f, want 0.85 of 3200", rate)
	}
}

func TestResizeKeepsACut(t *testing.T) {
	w := New[int](8, true)
	if w.Resize(16); w.Size() != 16 {
		t.Errorf("a full window is %d after a resize to 16", w.Size())
	}
	w.End(0, w.Begin(0, Call{Records: 1}), &Result{Refused: true})
	if w.Resize(32); w.Size() != 15 {
		t.Errorf("a window that was cut to 15 is %d", w.Size())
	}
	if w.Resize(4); w.Size() != 4 || w.Cut() {
		t.Errorf("it is %d after a resize to 4", w.Size())
	}
}

func TestAWindowThatFewLanesHaveCutComesBackWithTheFirstSuccess(t *testing.T) {
	for _, lanes := range []int{1, 6, 25} {
		w := world{concurrency: 64, records: endless, lanes: lanes, downstream: func(w *world, _ *head) (answer, time.Duration) {
			if w.now > time.Second && w.now < 10*time.Second {
				return refusal, ms
			}
			return success, 200 * ms
		}}
		for before := w.start().runUntil(10 * time.Second).done; w.done == before; {
			w.runUntil(w.now + 100*ms)
		}
		if w.window.Cut() {
			t.Errorf("%d lanes: after the first success the window is %d", lanes, w.window.Size())
		}
	}
}

// The refusals last for under LongestGap, so only the size of the window tells that they were an outage.
func TestTheWindowIsBackAtOnceAfterBriefRefusalsOfEveryCall(t *testing.T) {
	w := world{concurrency: 64, records: endless, lanes: 10_000, downstream: func(w *world, _ *head) (answer, time.Duration) {
		if w.now > time.Second && w.now < 1100*ms {
			return refusal, ms
		}
		return success, w.about(20 * ms)
	}}
	if !w.start().runUntil(1100 * ms).window.Cut() {
		t.Fatal("the refusals have not cut the window")
	}
	for before := w.done; w.done == before; {
		w.runUntil(w.now + ms)
	}
	if size := w.window.Size(); size < 48 {
		t.Errorf("at the first success, after %v, the window is %d of 64", w.now, size)
	}
}
