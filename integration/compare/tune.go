package main

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/sluice/sluice/integration/internal/contender"
	"github.com/sluice/sluice/integration/internal/workload"
)

// buffers lists the sizes of Parallel Consumer's buffer that are worth a trial; 0 is
// its own dynamic one. Too small a buffer starves its threads, or fills with the
// records of troubled keys. Too large a one slows its control loop, or fills its heap.
func buffers(spec workload.Spec) []int {
	var sizes []int
	t := spec.Trouble
	if t == nil {
		for _, perHandler := range []int{0, 10, 100, 1000} {
			sizes = append(sizes, min(perHandler*spec.Concurrency, spec.Records))
		}
		return slices.Compact(sizes)
	}
	ample := int(t.Share*float64(spec.Records)) + 100*spec.Concurrency
	if t.Kind == workload.Stuck && spec.Tenants == 0 {
		return []int{ample / 8, ample / 2, ample}
	}
	return []int{ample}
}

// mostThreads is the most handlers that get a thread of the operating system each.
const mostThreads = 10_000

// tuning is how Parallel Consumer is set up for a workload.
type tuning struct {
	buffer  int
	virtual bool
}

func (t tuning) String() string {
	text := "dynamic buffer"
	if t.buffer > 0 {
		text = "buffer of " + number(float64(t.buffer))
	}
	if t.virtual {
		text += ", virtual threads"
	}
	return text
}

// tune returns the setup with which Parallel Consumer is fastest on the backlog: first the
// buffer, and with that the kind of threads. A trial in which it fails is discarded.
func (a *arena) tune(ctx context.Context, f field) (tuning, error) {
	spec, sizes := f.plan.Spec, buffers(f.plan.Spec)
	best, fastest := tuning{sizes[0], spec.Concurrency > mostThreads}, 0.0
	if spec.Trouble != nil && len(sizes) == 1 {
		return best, nil
	}
	if spec.Trouble != nil && a.stuckTuning != nil {
		return *a.stuckTuning, nil
	}
	try := func(t tuning) error {
		rate, err := a.trial(ctx, f, t)
		if rate > fastest {
			best, fastest = t, rate
		}
		return err
	}
	for _, buffer := range sizes {
		if err := try(tuning{buffer, best.virtual}); err != nil {
			return best, err
		}
	}
	if a.driver.virtual && !best.virtual {
		if err := try(tuning{best.buffer, true}); err != nil {
			return best, err
		}
	}
	if spec.Trouble != nil {
		a.stuckTuning = &best
	}
	return best, nil
}

// trial returns Parallel Consumer's rate in a short run, or 0 if it failed.
func (a *arena) trial(ctx context.Context, f field, t tuning) (float64, error) {
	spec, limit := f.plan.Spec, a.limitOn(f.plan.Spec)/4
	if spec.Restarts = 0; spec.Trouble != nil {
		limit = spec.Trouble.Until
	}
	p, err := a.warmJVM(ctx, spec)
	if err != nil {
		return 0, err
	}
	job := contender.NewJob(a.cluster, f.backlog, spec, limit)
	job.Buffer, job.Virtual = t.buffer, t.virtual
	trace, err := p.do(ctx, job)
	if failed, ok := errors.AsType[*failure](err); ok {
		fmt.Fprintf(a.progress, "%-8s tuning      %-17s (%v) %v\n", spec.Name, parallelConsumer, t, failed)
		return 0, nil
	} else if err != nil {
		return 0, err
	}
	rate := f.plan.Measure(trace).Rate
	fmt.Fprintf(a.progress, "%-8s tuning      %-17s %9s records/s  (%v)\n", spec.Name, parallelConsumer, number(rate), t)
	return rate, nil
}
