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
	driver   driver // unset without the Java contender
	jvm      jvm
	setting  string // the machine and the versions
	progress io.Writer
	// stuckTuning is the best on a workload with stuck keys, once one has run.
	stuckTuning *tuning
}

// field is a workload that is ready to be run.
type field struct {
	plan    *workload.Plan
	backlog *workload.Topic // with a Load, only for tuning
	tuning  tuning          // the best for Parallel Consumer
}

// limitOn is when a run without trouble is cut off. W16 takes 10 s at best.
func (a *arena) limitOn(spec workload.Spec) time.Duration {
	if spec.Name == workload.W16.Name {
		return 2 * a.limit
	}
	return a.limit
}

// contest runs one workload. The contenders take turns, and each round begins
// with the next of them. One that fails has that as its result, and runs no more.
func (a *arena) contest(ctx context.Context, spec workload.Spec) (all results, err error) {
	defer func() { err = errors.Join(err, a.cluster.Clear()) }()
	taking := slices.DeleteFunc(slices.Clone(a.entrants), func(e entrant) bool {
		if e.isJava() && spec.Concurrency > mostThreads && !a.driver.virtual {
			fmt.Fprintf(a.progress, "%-8s leaves %s out; set JAVA_HOME to a JDK of version 21 or later\n", spec.Name, e.name)
			return true
		}
		return !e.runs(spec)
	})
	if len(taking) == 0 {
		return nil, nil
	}
	f := field{plan: spec.Shrunk(a.shrink).Plan()}
	if f.backlog, err = a.cluster.NewBacklog(ctx, f.plan); err != nil {
		return nil, err
	}
	for _, e := range taking {
		r := result{Workload: spec.Name, Contender: e.name, Setting: a.setting, Date: time.Now().Format(time.DateOnly)}
		if e.isJava() {
			if f.tuning, err = a.tune(ctx, f); err != nil {
				return nil, err
			}
			r.Tuning = f.tuning.String()
		}
		all = append(all, r)
	}
	rounds := a.runs
	if spec.Trouble != nil {
		rounds = a.troubleRuns
	}
	for round := range rounds {
		for turn := range taking {
			i := (round + turn) % len(taking)
			if all[i].Failure != "" {
				continue
			}
			began := time.Now()
			s, err := a.once(ctx, f, taking[i])
			outcome := fmt.Sprintf("%9s records/s", number(s.Rate))
			if failed, ok := errors.AsType[*failure](err); ok {
				all[i].Failure, outcome = failed.what, failed.Error()
			} else if err != nil {
				return nil, fmt.Errorf("%s: %w", taking[i].name, err)
			} else {
				all[i].Runs = append(all[i].Runs, s)
			}
			fmt.Fprintf(a.progress, "%-8s run %d of %d  %-17s %s  (%.0f s)\n",
				spec.Name, round+1, rounds, taking[i].name, outcome, time.Since(began).Seconds())
		}
	}
	return all, nil
}

// once makes one run in a fresh group, and but for the JVM in a fresh process.
func (a *arena) once(ctx context.Context, f field, e entrant) (_ sample, err error) {
	var p *process
	if e.isJava() {
		p, err = a.warmJVM(ctx, f.plan.Spec)
	} else if p, err = startGo(e); err == nil {
		defer p.Kill()
	}
	if err != nil {
		return sample{}, err
	}
	p.forgetPeak()
	var trace workload.Trace
	var sent []time.Time
	job := contender.NewJob(a.cluster, f.backlog, f.plan.Spec, a.limitOn(f.plan.Spec))
	job.Buffer, job.Virtual = f.tuning.buffer, f.tuning.virtual
	switch {
	case f.plan.Trouble != nil:
		return a.inTrouble(ctx, p, f, job)
	case f.plan.Load > 0:
		trace, sent, err = a.fed(ctx, p, f.plan, job)
	default:
		if e.steady {
			job.Limit /= 5
		}
		trace, err = p.do(ctx, job)
	}
	if err != nil {
		return sample{}, err
	}
	s := newSample(f.plan, trace, p.peakMiB())
	s.WaitMillis = workload.Quantile(trace.Waits(sent), 0.99).Seconds() * 1e3
	return s, nil
}

// fed runs job on an empty topic instead, which is fed once p has joined its group. It
// also returns when each healthy record was sent.
func (a *arena) fed(ctx context.Context, p *process, plan *workload.Plan, job contender.Job) (workload.Trace, []time.Time, error) {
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
	err = both.Wait()
	return trace, sent, err
}
