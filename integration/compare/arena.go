package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/sluice/sluice/integration/internal/contender"
	"github.com/sluice/sluice/integration/internal/workload"
)

// arena runs contenders on one cluster.
type arena struct {
	options
	cluster  *workload.Cluster
	jvm      *process // warmed up, or nil without the Java contender
	setting  string   // the machine and the versions
	progress io.Writer
}

// field is a workload that is ready to be run.
type field struct {
	plan    *workload.Plan
	backlog *workload.Topic // with a Load, only for tuning
	buffer  int             // the best for Parallel Consumer
}

// contest runs one workload. The contenders take turns, and each round begins
// with the next of them.
func (a *arena) contest(ctx context.Context, spec workload.Spec) (all results, err error) {
	defer func() { err = errors.Join(err, a.cluster.Clear()) }()
	f := field{plan: spec.Shrunk(a.shrink).Plan()}
	if f.backlog, err = a.cluster.NewBacklog(ctx, f.plan); err != nil {
		return nil, err
	}
	if a.jvm != nil {
		if f.buffer, err = a.bestBuffer(ctx, f); err != nil {
			return nil, err
		}
	}
	taking := slices.DeleteFunc(slices.Clone(a.entrants), func(e entrant) bool { return e.yardstick && spec.Work != nil })
	for _, e := range taking {
		r := result{Workload: spec.Name, Contender: e.name, Setting: a.setting, Date: time.Now().Format(time.DateOnly)}
		if e.isJava() {
			r.Tuning = describeBuffer(f.buffer)
		}
		all = append(all, r)
	}
	for round := range a.runs {
		for turn := range taking {
			i := (round + turn) % len(taking)
			began := time.Now()
			s, err := a.once(ctx, f, taking[i])
			if err != nil {
				return nil, fmt.Errorf("%s on %s: %w", taking[i].name, spec.Name, err)
			}
			all[i].Runs = append(all[i].Runs, s)
			fmt.Fprintf(a.progress, "%-8s run %d of %d  %-17s %9s records/s  (%.0f s)\n",
				spec.Name, round+1, a.runs, taking[i].name, number(s.Rate), time.Since(began).Seconds())
		}
	}
	return all, nil
}

// once makes one run in a fresh group, and but for the JVM in a fresh process.
func (a *arena) once(ctx context.Context, f field, e entrant) (_ sample, err error) {
	p := a.jvm
	if !e.isJava() {
		if p, err = startGo(e); err != nil {
			return sample{}, err
		}
		defer p.Kill()
	}
	p.forgetPeak()
	var trace workload.Trace
	var waits []time.Duration
	job := contender.NewJob(a.cluster, f.backlog, f.plan.Spec, a.limit)
	job.Buffer = f.buffer
	if f.plan.Load > 0 {
		trace, waits, err = a.fed(ctx, p, f.plan, job)
	} else {
		if e.steady {
			job.Limit /= 5
		}
		trace, err = p.do(ctx, job)
	}
	if err != nil {
		return sample{}, err
	}
	figures := f.plan.Measure(trace)
	return sample{
		Rate: figures.Rate, Efficiency: figures.Efficiency,
		WaitMillis: workload.Quantile(waits, 0.99).Seconds() * 1e3,
		CPUMicros:  figures.CPUPerRecord.Seconds() * 1e6, PeakMiB: p.peakMiB(),
		Violations: figures.Violations, Repeats: figures.Repeats, Restarts: trace.Restarts,
		Handled: figures.Handled, Cut: figures.Cut,
	}, nil
}

// fed runs job on an empty topic instead, which is fed once p has joined its group. It
// also returns how long each record waited.
func (a *arena) fed(ctx context.Context, p *process, plan *workload.Plan, job contender.Job) (workload.Trace, []time.Duration, error) {
	var trace workload.Trace
	var sent []time.Time
	topic, err := a.cluster.NewTopic(ctx, plan.Partitions)
	if err != nil {
		return trace, nil, err
	}
	job.Topic = topic.Name
	both, ctx := errgroup.WithContext(ctx)
	feeding, stopFeeding := context.WithCancel(ctx)
	both.Go(func() (err error) {
		defer stopFeeding()
		trace, err = p.do(ctx, job)
		return err
	})
	both.Go(func() (err error) {
		if err = a.cluster.AwaitGroup(feeding, job.Group); err == nil {
			sent, err = topic.Feed(feeding, plan, plan.Rate())
		}
		if feeding.Err() != nil {
			return nil // the run is over, and says why
		}
		return err
	})
	if err := both.Wait(); err != nil {
		return trace, nil, err
	}
	return trace, trace.Waits(sent), nil
}
