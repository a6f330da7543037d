package main

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"runtime"
	"strconv"
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/sluice/sluice/integration/internal/workload"
	"github.com/sluice/sluice/parallel"
)

// dimension returns a trial in which one quantity is n.
type dimension func(ctx context.Context, l *lab, n int) (trial, error)

// growth compares the CPU per record at small and at ten times that.
func growth(name string, small int, at dimension) benchmark {
	return benchmark{"growth-" + name, func(ctx context.Context, l *lab) error {
		sizes := []int{small, 10 * small}
		trials := make([]trial, len(sizes))
		for i, n := range sizes {
			var err error
			if trials[i], err = at(ctx, l, n); err != nil {
				return err
			}
		}
		all, err := inTurns(ctx, l.repeats(3), l.profiles.without(trials[0]), trials[1])
		if err != nil {
			return err
		}
		l.check("CPU/record after / before growing tenfold", all[1].cpu()/all[0].cpu(), 2, workload.AtMost(1.5))
		for i, n := range sizes {
			l.note(fmt.Sprintf("CPU ns/record at %d", n), all[i].cpu(), 0)
		}
		return nil
	}}
}

// varied makes a dimension of a change to W5.
func varied(change func(spec *workload.Spec, n int)) dimension {
	return func(ctx context.Context, l *lab, n int) (trial, error) {
		spec := workload.W5
		change(&spec, n)
		b, err := l.newBacklog(ctx, spec)
		return b.sluice(nil), err
	}
}

var (
	moreRecords    = varied(func(s *workload.Spec, n int) { s.Records = n })
	moreKeys       = varied(func(s *workload.Spec, n int) { s.Keys = n })
	morePartitions = varied(func(s *workload.Spec, n int) { s.Partitions = n })
	// Empty handlers would never pile up. These sleep for as long as keeps all
	// of them busy at the same 50,000 records/s.
	moreConcurrency = varied(func(s *workload.Spec, n int) {
		s.Concurrency, s.Work = n, workload.Fixed(time.Duration(n)*time.Second/50_000)
		s.Records, s.Keys = 100_000, 1_000_000
	})
)

// moreRetries measures W5 behind n records that wait for their next attempt.
// The time it takes to fail those is not counted.
func moreRetries(ctx context.Context, l *lab, n int) (trial, error) {
	n = max(1, n/l.shrink)
	plan := workload.W5.Shrunk(l.shrink).Plan()
	topic, err := l.cluster.NewTopic(ctx, plan.Partitions)
	if err != nil {
		return nil, err
	}
	err = topic.Produce(ctx, func(yield func(*kgo.Record) bool) {
		for i := range n {
			if !yield(&kgo.Record{Partition: int32(i % plan.Partitions), Key: []byte(strconv.Itoa(i))}) {
				return
			}
		}
	})
	if err != nil {
		return nil, err
	}
	if err := topic.Write(ctx, plan); err != nil {
		return nil, err
	}
	return func(ctx context.Context) (outcome, error) { return behindRetries(ctx, l, plan, topic, n) }, nil
}

// behindRetries fails the records without a value, which come first in each
// partition, and starts the clock when the last of them has failed.
func behindRetries(ctx context.Context, l *lab, plan *workload.Plan, topic *workload.Topic, waiting int) (outcome, error) {
	job := l.job(topic, plan.Spec)
	probe := workload.NewProbe(plan.Records)
	cfg := job.Config(nil)
	// The usual room beside the retries, below the low watermark.
	cfg.MaxBufferedRecords = (waiting + 10_000) * 10 / 9
	cfg.Logger = slog.New(slog.DiscardHandler) // it would report the waiting records
	var failed, early atomic.Int64
	var began atomic.Int64 // the CPU used until then
	cfg.Handler = func(_ context.Context, r *kgo.Record) error {
		if r.Value == nil {
			if failed.Add(1) == int64(waiting) {
				began.Store(int64(workload.CPU()))
			}
			return parallel.RetryAfter(time.Hour, errors.New("not yet"))
		}
		if began.Load() == 0 {
			early.Add(1)
		}
		probe.Handle(r.Value)
		return nil
	}
	var cpu time.Duration
	runtime.GC()
	err := l.profiles.during(func() error {
		return watch(ctx, job, cfg, func(ctx context.Context, _ *parallel.Consumer) error {
			err := probe.Wait(ctx, runLimit, nil)
			cpu = workload.CPU() - time.Duration(began.Load())
			return err
		})
	})
	if err != nil {
		return outcome{}, err
	}
	figures := plan.Measure(probe.Trace())
	figures.CPUPerRecord = cpu / time.Duration(max(1, int64(figures.Handled)-early.Load()))
	return outcome{Figures: figures}, sound(figures)
}
