package workload

import (
	"context"
	"slices"
	"testing"
	"testing/synctest"
	"time"
)

func TestTroubledKeysHaveTheirShareOfTheRecords(t *testing.T) {
	for _, spec := range []Spec{W8, W8b, W9, W10, W11} {
		plan := spec.Shrunk(20).Plan()
		var troubled []int
		for i, value := range values(plan) {
			if value[troubledAt] != 0 {
				troubled = append(troubled, i)
			}
		}
		n, want := float64(len(troubled)), spec.Trouble.Share*float64(plan.Records)
		if n < 0.85*want || n > 1.15*want {
			t.Errorf("%s: %v records are troubled, want about %v", spec.Name, n, want)
		}
		if spec.Trouble.Kind == Burst && slices.Max(troubled) != len(troubled)-1 {
			t.Errorf("%s: a healthy record comes before the end of the burst", spec.Name)
		}
	}
}

func TestCallsFailOnlyWhileTheirTroubleLasts(t *testing.T) {
	const work, timeout = 10 * time.Millisecond, 50 * time.Millisecond
	type outcome struct {
		failed bool
		took   time.Duration
	}
	fine := outcome{false, work}
	for kind, during := range map[Kind][2]outcome{ // of a troubled record, and of a healthy one
		Stuck:  {{true, 0}, fine},
		Burst:  {fine, fine},
		Outage: {{true, work}, {true, work}},
		Hang:   {{true, timeout}, fine},
	} {
		synctest.Test(t, func(t *testing.T) {
			oneOfEach := &Trouble{Kind: Burst, Keys: 1, Share: 0.5, Work: work}
			records := values(Spec{Partitions: 1, Records: 2, Keys: 1, Work: Fixed(work), Trouble: oneOfEach}.Plan())
			probe := NewProbe(2)
			d := NewDownstream(probe, &Trouble{Kind: kind, From: time.Second, Until: 2 * time.Second})
			time.Sleep(time.Minute) // the trouble's clock starts with the first call
			var failures int64
			for phase, want := range [][2]outcome{{fine, fine}, during, {fine, fine}} {
				for i, value := range records {
					ctx, cancel := context.WithTimeout(t.Context(), timeout)
					began := time.Now()
					got := outcome{d.Call(ctx, value) != nil, time.Since(began)}
					if cancel(); got != want[i] {
						t.Errorf("%s, phase %d, record %d: got %+v, want %+v", kind, phase, i, got, want[i])
					}
					if got.failed {
						failures++
					}
				}
				time.Sleep(time.Second)
			}
			if got := probe.Trace().Failed; got != failures {
				t.Errorf("%s: the trace has %d failed calls, want %d", kind, got, failures)
			}
		})
	}
}

func TestOnlyADeadLetterMayBePassed(t *testing.T) {
	records := values(Spec{Partitions: 1, Records: 2, Keys: 1}.Plan())
	for _, c := range []struct{ maxAttempts, attempts, violations int }{{3, 3, 0}, {3, 2, 1}, {0, 3, 1}} {
		probe := NewProbe(2)
		d := NewDownstream(probe, &Trouble{Kind: Outage, Until: time.Hour, MaxAttempts: c.maxAttempts})
		for range c.attempts {
			_ = d.Call(t.Context(), records[0])
		}
		_ = d.Call(t.Context(), records[1])
		if got := probe.Trace().Violations; got != int64(c.violations) {
			t.Errorf("%+v: got %d violations", c, got)
		}
	}
}

func TestProgressCountsHealthyRecordsFromTheFirstCall(t *testing.T) {
	// Two troubled records come first, and then two healthy ones.
	plan := Spec{Partitions: 1, Records: 4, Keys: 1, Trouble: W9.Trouble}.Plan()
	const second = 1_000_000
	trace := Trace{First: second, Calls: []int32{1, 1, 1, 1}, End: []int32{2 * second, 9 * second, 3 * second, 5 * second}}
	g := plan.Progress(trace)
	if first, ok := g.First(); !ok || first != 2*time.Second || g.Healthy != 2 || g.By(2*time.Second) != 1 || g.End != 8*time.Second {
		t.Errorf("got %+v", g)
	}
	if got := g.Rate(0, 10*time.Second); got != 0.5 {
		t.Errorf("got a rate of %v, want two records in the 4 s until the last", got)
	}

	trace.Calls[3], trace.End[3], trace.Cut = 0, 0, 11*second
	if got := plan.Progress(trace).Rate(0, 10*time.Second); got != 0.1 {
		t.Errorf("got a rate of %v, want one record in all 10 s", got)
	}
}

func TestRecoveryIsWhenTheUsualRateIsBack(t *testing.T) {
	trouble := &Trouble{From: 4 * time.Second, Until: 10 * time.Second}
	g := Progress{Healthy: 1e6}
	add := func(until, every time.Duration) {
		for ; g.End < until; g.End += every {
			g.finished = append(g.finished, g.End+every)
		}
	}
	add(trouble.From, 10*time.Millisecond)
	g.End = trouble.Until
	add(13*time.Second, 50*time.Millisecond)
	if got, ok := g.Recovery(trouble); ok {
		t.Errorf("got a recovery after %v, at a fifth of the rate", got)
	}
	add(15*time.Second, 10*time.Millisecond)
	if got, ok := g.Recovery(trouble); !ok || got != 2900*time.Millisecond {
		t.Errorf("got %v, %v; want 2.9s, when nine tenths of a span have the usual rate", got, ok)
	}
}
