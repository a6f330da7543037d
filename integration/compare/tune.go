package main

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/sluice/sluice/integration/internal/contender"
	"github.com/sluice/sluice/integration/internal/workload"
)

const warmUpTime = 30 * time.Second

// warmUp has the JVM work through backlogs, unmeasured, for the JIT compiler's
// sake. Each is a job of its own, so that starting and closing are warm too.
func (a *arena) warmUp(ctx context.Context) error {
	spec := workload.W4.Shrunk(a.shrink)
	spec.Work = workload.Fixed(200 * time.Microsecond)
	topic, err := a.cluster.NewBacklog(ctx, spec.Plan())
	for until := time.Now().Add(warmUpTime / time.Duration(a.shrink)); err == nil && time.Now().Before(until); {
		job := contender.NewJob(a.cluster, topic, spec, a.limit/2)
		job.Buffer = 10_000
		_, err = a.jvm.do(ctx, job)
	}
	if err != nil {
		return fmt.Errorf("warming up the JVM: %w", err)
	}
	return nil
}

// bestBuffer tries Parallel Consumer on the backlog with its own dynamic buffer
// and with fixed ones, and returns the fastest. Too small a buffer starves its
// threads, and too large a one slows its control loop.
func (a *arena) bestBuffer(ctx context.Context, f field) (best int, err error) {
	var buffers []int
	for _, perHandler := range []int{0, 10, 100, 1000} {
		buffers = append(buffers, min(perHandler*f.plan.Concurrency, f.plan.Records))
	}
	spec := f.plan.Spec
	spec.Restarts = 0
	var fastest float64
	for _, buffer := range slices.Compact(buffers) {
		job := contender.NewJob(a.cluster, f.backlog, spec, a.limit/4)
		job.Buffer = buffer
		trace, err := a.jvm.do(ctx, job)
		if err != nil {
			return 0, fmt.Errorf("tuning Parallel Consumer for %s: %w", spec.Name, err)
		}
		rate := f.plan.Measure(trace).Rate
		fmt.Fprintf(a.progress, "%-8s tuning      %-17s %9s records/s  (%s)\n", spec.Name, parallelConsumer, number(rate), describeBuffer(buffer))
		if rate > fastest {
			best, fastest = buffer, rate
		}
	}
	return best, nil
}

func describeBuffer(buffer int) string {
	if buffer == 0 {
		return "dynamic buffer"
	}
	return "buffer of " + number(float64(buffer))
}
