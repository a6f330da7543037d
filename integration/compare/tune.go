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
	if t.Kind == workload.Stuck {
		return []int{ample / 8, ample / 2, ample}
	}
	return []int{ample}
}

// bestBuffer returns the buffer with which Parallel Consumer is fastest on the
// backlog. A trial in which it fails is discarded.
func (a *arena) bestBuffer(ctx context.Context, f field) (int, error) {
	spec, limit := f.plan.Spec, a.limit/4
	sizes := buffers(spec)
	if len(sizes) == 1 {
		return sizes[0], nil
	}
	spec.Restarts = 0
	if spec.Trouble != nil {
		if a.stuckBuffer != 0 {
			return a.stuckBuffer, nil
		}
		limit = spec.Trouble.Until
	}
	best, fastest := sizes[0], 0.0
	for _, buffer := range sizes {
		p, err := a.warmJVM(ctx, spec)
		if err != nil {
			return 0, err
		}
		job := contender.NewJob(a.cluster, f.backlog, spec, limit)
		job.Buffer = buffer
		trace, err := p.do(ctx, job)
		if failed, ok := errors.AsType[*failure](err); ok {
			fmt.Fprintf(a.progress, "%-8s tuning      %-17s (%s) %v\n", spec.Name, parallelConsumer, describeBuffer(buffer), failed)
			continue
		} else if err != nil {
			return 0, err
		}
		rate := f.plan.Measure(trace).Rate
		fmt.Fprintf(a.progress, "%-8s tuning      %-17s %9s records/s  (%s)\n", spec.Name, parallelConsumer, number(rate), describeBuffer(buffer))
		if rate > fastest {
			best, fastest = buffer, rate
		}
	}
	if spec.Trouble != nil {
		a.stuckBuffer = best
	}
	return best, nil
}

func describeBuffer(buffer int) string {
	if buffer == 0 {
		return "dynamic buffer"
	}
	return "buffer of " + number(float64(buffer))
}
