package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/sluice/sluice/integration/internal/contender"
	"github.com/sluice/sluice/integration/internal/workload"
)

// warmUp is what a JVM works through, unmeasured, before each run. Its calls
// are many times what the JIT compiler needs to reach its last tier.
var warmUp = workload.Spec{
	Partitions: 8, Records: 100_000, Keys: 10_000,
	Work: workload.Fixed(100 * time.Microsecond), Concurrency: 64,
}

// arena runs contenders on one cluster.
type arena struct {
	options
	cluster  *workload.Cluster
	driver   []string // the command that starts the Java driver
	setting  string   // the machine and the versions
	progress io.Writer
}

// field is a workload that is ready to be run.
type field struct {
	plan    *workload.Plan
	backlog *workload.Topic // nil if the records arrive during the run
	warmUp  *workload.Topic // nil without a Java contender
}

// contest runs one workload. The contenders take turns, and each round begins
// with the next of them.
func (a *arena) contest(ctx context.Context, spec workload.Spec) (all results, err error) {
	defer func() { err = errors.Join(err, a.cluster.Clear()) }()
	f := field{plan: spec.Shrunk(a.shrink).Plan()}
	if spec.Load == 0 {
		if f.backlog, err = a.cluster.NewBacklog(ctx, f.plan); err != nil {
			return nil, err
		}
	}
	if a.driver != nil {
		if f.warmUp, err = a.cluster.NewBacklog(ctx, warmUp.Shrunk(a.shrink).Plan()); err != nil {
			return nil, err
		}
	}
	taking := slices.DeleteFunc(slices.Clone(a.entrants), func(e entrant) bool { return e.yardstick && spec.Work != nil })
	for _, e := range taking {
		all = append(all, result{Workload: spec.Name, Contender: e.name, Setting: a.setting, Date: time.Now().Format(time.DateOnly)})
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

// once makes one run, in a fresh process and a fresh group.
func (a *arena) once(ctx context.Context, f field, e entrant) (sample, error) {
	p, err := a.start(e)
	if err != nil {
		return sample{}, err
	}
	defer p.Kill()
	if e.isJava() {
		if _, err := p.do(ctx, contender.NewJob(a.cluster, f.warmUp, warmUp.Shrunk(a.shrink), a.limit/3)); err != nil {
			return sample{}, fmt.Errorf("warming up: %w", err)
		}
	}
	var trace workload.Trace
	var waits []time.Duration
	limit := a.limit
	if e.steady {
		limit /= 5
	}
	if f.backlog != nil {
		trace, err = p.do(ctx, contender.NewJob(a.cluster, f.backlog, f.plan.Spec, limit))
	} else {
		trace, waits, err = a.fed(ctx, p, f.plan, limit)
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

func (a *arena) start(e entrant) (*process, error) {
	if e.isJava() {
		return startProcess(exec.Command(a.driver[0], a.driver[1:]...))
	}
	self, err := os.Executable()
	if err != nil {
		return nil, err
	}
	cmd := exec.Command(self)
	cmd.Env = append(os.Environ(), contenderEnv+"="+e.name)
	return startProcess(cmd)
}

// fed runs p on an empty topic, which is fed once p has joined its group. It
// also returns how long each record waited.
func (a *arena) fed(ctx context.Context, p *process, plan *workload.Plan, limit time.Duration) (workload.Trace, []time.Duration, error) {
	var trace workload.Trace
	var sent []time.Time
	topic, err := a.cluster.NewTopic(ctx, plan.Partitions)
	if err != nil {
		return trace, nil, err
	}
	job := contender.NewJob(a.cluster, topic, plan.Spec, limit)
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
