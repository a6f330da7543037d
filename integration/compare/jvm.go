package main

import (
	"context"
	"fmt"
	"time"

	"github.com/sluice/sluice/integration/internal/contender"
	"github.com/sluice/sluice/integration/internal/workload"
)

const warmUpTime = 30 * time.Second

// heapMiB is the JVM's limit on a workload. Left to itself, the JVM would grow its
// heap to suit the machine rather than the work, and its peak memory would say
// little. It gets more where Parallel Consumer needs a very large buffer.
func heapMiB(spec workload.Spec) int {
	if spec.Trouble != nil || spec.Name == workload.W12.Name || spec.Name == workload.W16.Name {
		return 2048
	}
	return 512
}

// jvm is the Java driver's process. One serves many runs, since it must be warmed up.
type jvm struct {
	*process
	heapMiB int
}

// warmJVM returns a warm JVM for spec. It starts a fresh one if the last has died
// or has another heap.
func (a *arena) warmJVM(ctx context.Context, spec workload.Spec) (*process, error) {
	heap := heapMiB(spec)
	if a.jvm.process != nil && !a.jvm.hasEnded() && a.jvm.heapMiB == heap {
		return a.jvm.process, nil
	}
	a.stopJVM()
	fmt.Fprintf(a.progress, "Warming up a JVM with a heap of %d MiB\n", heap)
	p, err := startProcess(a.driver.command(heap))
	if err != nil {
		return nil, err
	}
	if err := a.warmUp(ctx, p); err != nil {
		p.Kill()
		return nil, fmt.Errorf("warming up the JVM: %w", err)
	}
	a.jvm = jvm{p, heap}
	return p, nil
}

func (a *arena) stopJVM() {
	if a.jvm.process != nil {
		a.jvm.Kill()
	}
}

// warmUp has p work through backlogs, unmeasured, for the JIT compiler's sake.
// Each is a job of its own, so that starting and closing are warm too.
func (a *arena) warmUp(ctx context.Context, p *process) error {
	spec := workload.W4.Shrunk(a.shrink)
	spec.Work = workload.Fixed(200 * time.Microsecond)
	topic, err := a.cluster.NewBacklog(ctx, spec.Plan())
	for until := time.Now().Add(warmUpTime / time.Duration(a.shrink)); err == nil && time.Now().Before(until); {
		job := contender.NewJob(a.cluster, topic, spec, a.limit/2)
		job.Buffer = 10_000
		_, err = p.do(ctx, job)
	}
	return err
}
