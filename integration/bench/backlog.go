package main

import (
	"context"
	"fmt"
	"log/slog"
	"runtime"
	"strings"
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/sluice/sluice/integration/internal/contender"
	"github.com/sluice/sluice/integration/internal/workload"
	"github.com/sluice/sluice/parallel"
)

// backlog is a workload that has been written, and can be run again and again.
type backlog struct {
	lab   *lab
	plan  *workload.Plan
	topic *workload.Topic
}

// outcome is one run over a backlog.
type outcome struct {
	workload.Figures
	allocs   float64 // per record, the client's included
	fetched  float64 // bytes of fetch responses over bytes in the topic
	parkings int64
	broker   time.Duration // its part of CPUPerRecord, where that has one
}

// trial makes one run.
type trial func(context.Context) (outcome, error)

func (l *lab) newBacklog(ctx context.Context, spec workload.Spec) (*backlog, error) {
	plan := spec.Shrunk(l.shrink).Plan()
	topic, err := l.cluster.NewBacklog(ctx, plan)
	return &backlog{l, plan, topic}, err
}

// sluice is a profiled trial of sluice. tune may be nil.
func (b *backlog) sluice(tune func(*parallel.Config), opts ...kgo.Opt) trial {
	return func(ctx context.Context) (o outcome, err error) {
		var fetched fetchedBytes
		var parked atomic.Int64
		runtime.GC()
		err = b.lab.profiles.during(func() error {
			o, err = b.drive(ctx, contender.Sluice(func(cfg *parallel.Config) {
				if cfg.Logger = slog.New(parkings{cfg.Logger.Handler(), &parked}); tune != nil {
					tune(cfg)
				}
			}, append(opts, kgo.WithHooks(&fetched))...))
			return err
		})
		o.parkings = parked.Load()
		o.fetched = float64(fetched.Load()) / float64(b.topic.Bytes())
		return o, err
	}
}

// poll is a trial of a plain PollFetches loop.
func (b *backlog) poll(ctx context.Context) (outcome, error) {
	runtime.GC()
	return b.drive(ctx, contender.Poll)
}

// hashLanes is a trial of a loop that sends each record to goroutine hash(key) % N.
func (b *backlog) hashLanes(ctx context.Context) (outcome, error) {
	runtime.GC()
	return b.drive(ctx, contender.HashLanes)
}

func (b *backlog) drive(ctx context.Context, member contender.Member) (outcome, error) {
	before := memory().Mallocs
	trace, err := contender.Drive(ctx, member, b.lab.job(b.topic, b.plan.Spec))
	if err != nil {
		return outcome{}, err
	}
	allocs := float64(memory().Mallocs-before) / float64(b.plan.Records)
	figures := b.plan.Measure(trace)
	return outcome{Figures: figures, allocs: allocs}, sound(figures)
}

// sound refuses the figures of a run that did not do its job.
func sound(f workload.Figures) error {
	switch {
	case f.Cut:
		return fmt.Errorf("cut off after %v, with %d records handled", f.Elapsed.Round(time.Second), f.Handled)
	case f.Violations > 0 || f.Repeats > 0:
		return fmt.Errorf("%d order violations and %d repeats, want none", f.Violations, f.Repeats)
	}
	return nil
}

// outcomes are the runs of one trial.
type outcomes []outcome

// inTurns runs each trial that many times. They take turns, so that a change in
// the machine's load falls on all alike.
func inTurns(ctx context.Context, runs int, trials ...trial) ([]outcomes, error) {
	all := make([]outcomes, len(trials))
	for range runs {
		for i, run := range trials {
			o, err := run(ctx)
			if err != nil {
				return nil, err
			}
			all[i] = append(all[i], o)
		}
	}
	return all, nil
}

func (runs outcomes) median(figure func(outcome) float64) float64 {
	values := make([]float64, len(runs))
	for i, o := range runs {
		values[i] = figure(o)
	}
	return workload.Median(values)
}

func (runs outcomes) rate() float64 {
	return runs.median(func(o outcome) float64 { return o.Rate })
}

func (runs outcomes) allocs() float64 {
	return runs.median(func(o outcome) float64 { return o.allocs })
}

func (runs outcomes) fetched() float64 {
	return runs.median(func(o outcome) float64 { return o.fetched })
}

// cpu is in nanoseconds per record.
func (runs outcomes) cpu() float64 {
	return runs.median(func(o outcome) float64 { return float64(o.CPUPerRecord) })
}

// brokerCPU is in nanoseconds per record.
func (runs outcomes) brokerCPU() float64 {
	return runs.median(func(o outcome) float64 { return float64(o.broker) })
}

// parkings is the sum over the runs.
func (runs outcomes) parkings() (sum float64) {
	for _, o := range runs {
		sum += float64(o.parkings)
	}
	return sum
}

// parkings counts the log lines that tell of parked lanes or tenants, and passes the others on.
type parkings struct {
	slog.Handler
	count *atomic.Int64
}

func (p parkings) Enabled(_ context.Context, level slog.Level) bool { return level >= slog.LevelInfo }

func (p parkings) WithAttrs(attrs []slog.Attr) slog.Handler {
	return parkings{p.Handler.WithAttrs(attrs), p.count}
}

func (p parkings) Handle(ctx context.Context, r slog.Record) error {
	if strings.HasPrefix(r.Message, "lanes are parked") || strings.HasPrefix(r.Message, "tenants are parked") {
		p.count.Add(1)
	}
	if !p.Handler.Enabled(ctx, r.Level) {
		return nil
	}
	return p.Handler.Handle(ctx, r)
}

// fetchedBytes counts fetch responses as they come off the wire, so that it
// sees what the client then throws away.
type fetchedBytes struct{ atomic.Int64 }

func (f *fetchedBytes) OnBrokerRead(_ kgo.BrokerMetadata, key int16, bytes int, _, _ time.Duration, _ error) {
	if key == kmsg.Fetch.Int16() {
		f.Add(int64(bytes))
	}
}

func memory() *runtime.MemStats {
	var stats runtime.MemStats
	runtime.ReadMemStats(&stats)
	return &stats
}
