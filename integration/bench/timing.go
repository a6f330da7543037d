package main

import (
	"context"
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

// limiter measures a Limiter of that rate in front of a backlog. Its burst is
// 10 ms of the rate: a bucket that holds less than one late timer's worth
// loses tokens, whoever draws from it.
func limiter(perSecond int) benchmark {
	return benchmark{"limiter-" + strconv.Itoa(perSecond), func(ctx context.Context, l *lab) error {
		burst := max(1, perSecond/100)
		calls := burst + max(2, 3*perSecond/l.shrink)
		spec := workload.Spec{Partitions: 8, Records: 2 * calls, Keys: 10_000}
		topic, err := l.cluster.NewBacklog(ctx, spec.Plan())
		if err != nil {
			return err
		}
		job := l.job(topic, spec)
		starts, base := newSamples(calls), time.Now()
		cfg := job.Config(func([]byte) { starts.add(time.Since(base)) })
		cfg.Limiter = rate.NewLimiter(rate.Limit(perSecond), burst)
		err = l.profiles.during(func() error {
			return watch(ctx, job, cfg, func(ctx context.Context, _ *parallel.Consumer) error { return starts.wait(ctx) })
		})
		if err != nil {
			return err
		}
		slices.Sort(starts.values)
		steady := starts.values[burst-1:]
		reached := float64(len(steady)-1) / (steady[len(steady)-1] - steady[0]).Seconds()
		l.check("distance from the rate, %", 100*math.Abs(reached/float64(perSecond)-1), 2, workload.AtMost(2))
		l.check("calls in the worst second", float64(busiest(starts.values, time.Second)), 0, workload.AtMost(float64(perSecond+burst)))
		return nil
	}}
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
