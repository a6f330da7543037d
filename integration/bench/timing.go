package main

import (
	"context"
	"fmt"
	"math"
	"slices"
	"strconv"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
	"golang.org/x/time/rate"

	"github.com/sluice/sluice/integration/internal/workload"
	"github.com/sluice/sluice/parallel"
)

// samples collects one duration from each handler call.
type samples struct {
	mu     sync.Mutex
	values []time.Duration
	full   chan struct{} // closed once values has reached its capacity
}

func newSamples(n int) *samples {
	return &samples{values: make([]time.Duration, 0, n), full: make(chan struct{})}
}

func (s *samples) add(d time.Duration) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if len(s.values) == cap(s.values) {
		return
	}
	if s.values = append(s.values, d); len(s.values) == cap(s.values) {
		close(s.full)
	}
}

func (s *samples) wait(ctx context.Context) error {
	select {
	case <-ctx.Done():
		return context.Cause(ctx)
	case <-s.full:
		return nil
	}
}

// delay measures how late records start under a Delay of 2 s, at 1,000 a second.
func delay(ctx context.Context, l *lab) error {
	plan := workload.Spec{Partitions: 8, Records: 5000, Keys: 1000}.Shrunk(l.shrink).Plan()
	topic, err := l.cluster.NewTopic(ctx, plan.Partitions)
	if err != nil {
		return err
	}
	job := l.job(topic, plan.Spec)
	lateness := newSamples(plan.Records)
	cfg := job.Config(nil)
	cfg.Delay = l.span(2 * time.Second)
	cfg.Handler = func(_ context.Context, r *kgo.Record) error {
		lateness.add(time.Since(r.Timestamp) - cfg.Delay)
		return nil
	}
	err = watch(ctx, job, cfg, func(ctx context.Context, _ *parallel.Consumer) error {
		if err := l.cluster.AwaitGroup(ctx, job.Group); err != nil {
			return err
		}
		return l.profiles.during(func() error {
			if _, err := topic.Feed(ctx, plan, 1000); err != nil {
				return err
			}
			return lateness.wait(ctx)
		})
	})
	if err != nil {
		return err
	}
	slices.Sort(lateness.values)
	early, _ := slices.BinarySearch(lateness.values, 0)
	l.check("records that started early", float64(early), 0, workload.AtMost(0))
	l.check("lateness p99, ms", millis(workload.Quantile(lateness.values, 0.99)), 2, workload.Under(5))
	l.note("lateness median, ms", millis(workload.Median(lateness.values)), 2)
	return nil
}

// limiter measures a Limiter of that rate in front of a backlog, with a burst of
// one and with one of 10 ms of the rate.
func limiter(perSecond int) benchmark {
	return benchmark{"limiter-" + strconv.Itoa(perSecond), func(ctx context.Context, l *lab) error {
		for _, burst := range slices.Compact([]int{1, max(1, perSecond/100)}) {
			starts, err := limitedStarts(ctx, l, rate.NewLimiter(rate.Limit(perSecond), burst), burst+max(2, 2*perSecond/l.shrink))
			if err != nil {
				return err
			}
			steady := starts[burst-1:]
			reached := float64(len(steady)-1) / (steady[len(steady)-1] - steady[0]).Seconds()
			with := fmt.Sprintf("burst %d: ", burst)
			l.check(with+"distance from the rate, %", 100*math.Abs(reached/float64(perSecond)-1), 2, workload.AtMost(2))
			l.check(with+"calls in the worst second", float64(busiest(starts, time.Second)), 0, workload.AtMost(float64(perSecond+burst)))
		}
		return nil
	}}
}

// limitedStarts returns, in order, when that many first handler calls began.
func limitedStarts(ctx context.Context, l *lab, limit *rate.Limiter, calls int) ([]time.Duration, error) {
	spec := workload.Spec{Partitions: 8, Records: 2 * calls, Keys: 10_000}
	topic, err := l.cluster.NewBacklog(ctx, spec.Plan())
	if err != nil {
		return nil, err
	}
	job := l.job(topic, spec)
	starts, base := newSamples(calls), time.Now()
	cfg := job.Config(func([]byte) { starts.add(time.Since(base)) })
	cfg.Limiter = limit
	err = l.profiles.during(func() error {
		return watch(ctx, job, cfg, func(ctx context.Context, _ *parallel.Consumer) error { return starts.wait(ctx) })
	})
	if err != nil {
		return nil, err
	}
	return slices.Sorted(slices.Values(starts.values)), nil
}

// busiest returns the most of the sorted times that lie within one window.
func busiest(times []time.Duration, window time.Duration) int {
	most := 0
	for first, at := range times {
		end, _ := slices.BinarySearch(times, at+window)
		most = max(most, end-first)
	}
	return most
}
