package main

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
	sdkmetric "go.opentelemetry.io/otel/sdk/metric"
	sdktrace "go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/sdk/trace/tracetest"

	"github.com/sluice/sluice/integration/internal/workload"
	"github.com/sluice/sluice/parallel"
)

// Workloads that are wide in one way.
var (
	manyPartitions = workload.Spec{
		Name: "wide-partitions", Partitions: 500, Records: 50_000, Keys: 50_000, KeyEach: true,
		Work: workload.Fixed(20 * time.Millisecond), Concurrency: 256, Efficiency: 0.97,
	}
	twoPartitions = workload.Spec{
		Name: "wide-calls", Partitions: 2, Records: 400_000, Keys: 400_000, KeyEach: true,
		Work: workload.Fixed(400 * time.Millisecond), Concurrency: 20_000, Efficiency: 0.92,
	}
)

// efficiency measures how close sluice comes to a perfect scheduler.
func efficiency(spec workload.Spec, runs int) benchmark {
	return benchmark{spec.Name, func(ctx context.Context, l *lab) error {
		b, err := l.newBacklog(ctx, spec)
		if err != nil {
			return err
		}
		all, err := inTurns(ctx, l.repeats(runs), b.sluice(nil))
		if err != nil {
			return err
		}
		sluice := all[0]
		l.check("efficiency", sluice.median(func(o outcome) float64 { return o.Efficiency }), 3, workload.AtLeast(spec.Efficiency))
		l.check("bytes fetched / bytes handled", sluice.fetched(), 2, workload.AtMost(1.1))
		l.check("times that lanes were parked", sluice.parkings(), 0, workload.AtMost(0))
		l.note("records/s", sluice.rate(), 0)
		l.note("CPU ns/record", sluice.cpu(), 0)
		return nil
	}}
}

// overhead measures what sluice adds to the client, with an empty handler.
func overhead(ctx context.Context, l *lab) error {
	b, err := l.newBacklog(ctx, workload.W5)
	if err != nil {
		return err
	}
	all, err := inTurns(ctx, l.repeats(5), b.sluice(nil), b.poll, b.hashLanes)
	if err != nil {
		return err
	}
	sluice, plain := all[0], all[1]
	l.check("rate / rate of plain PollFetches", sluice.rate()/plain.rate(), 2, workload.AtLeast(0.65))
	l.check("rate / rate of hash lanes", sluice.rate()/all[2].rate(), 2, workload.AtLeast(1))
	l.check("allocations/record, beyond plain's", sluice.allocs()-plain.allocs(), 3, workload.Under(1))
	l.check("times that lanes were parked", sluice.parkings(), 0, workload.AtMost(0))
	l.note("bytes fetched / bytes handled", sluice.fetched(), 2)
	l.note("records/s", sluice.rate(), 0)
	l.note("records/s, plain", plain.rate(), 0)
	l.note("CPU ns/record", sluice.cpu(), 0)
	l.note("CPU ns/record, plain", plain.cpu(), 0)
	return nil
}

// rarelySlow measures W12, where a slow record could hold up the quick ones that a
// worker has taken with it. Some workers are idle throughout.
func rarelySlow(ctx context.Context, l *lab) error {
	b, err := l.newBacklog(ctx, workload.W12)
	if err != nil {
		return err
	}
	var waits neighbourWaits
	all, err := inTurns(ctx, l.repeats(3), b.sluice(nil), b.hashLanes, b.sluice(waits.watch, kgo.WithHooks(&waits)))
	if err != nil {
		return err
	}
	l.check("rate / rate of hash lanes", all[0].rate()/all[1].rate(), 2, workload.AtLeast(1))
	l.check("p99 wait behind a slow record, ms", millis(workload.Quantile(waits.runnable, 0.99)), 2, workload.Under(5))
	l.note("the same, with waits for a fetch", millis(workload.Quantile(waits.all, 0.99)), 2)
	l.note("median wait behind a slow record, ms", millis(workload.Median(waits.runnable)), 2)
	l.note("records/s", all[0].rate(), 0)
	return nil
}

// neighbourWaits times how long after the start of a slow call the next one of its
// partition starts.
type neighbourWaits struct {
	polled []atomic.Int64 // each partition's last offset that a poll has returned

	mu sync.Mutex
	// runnable leaves out the waits for a record that no poll had returned yet.
	all, runnable []time.Duration
}

func (n *neighbourWaits) OnFetchRecordUnbuffered(r *kgo.Record, polled bool) {
	if polled {
		n.polled[r.Partition].Store(r.Offset)
	}
}

func (n *neighbourWaits) watch(cfg *parallel.Config) {
	type slowCall struct {
		began  time.Time
		polled int64
	}
	n.polled = make([]atomic.Int64, workload.W12.Partitions)
	slowCalls, work := make([]atomic.Pointer[slowCall], workload.W12.Partitions), cfg.Handler
	cfg.Handler = func(ctx context.Context, r *kgo.Record) error {
		if last := &slowCalls[r.Partition]; workload.WorkOf(r.Value) > 0 {
			last.CompareAndSwap(nil, &slowCall{time.Now(), n.polled[r.Partition].Load()})
		} else if slow := last.Load(); slow != nil && last.CompareAndSwap(slow, nil) {
			n.add(time.Since(slow.began), r.Offset <= slow.polled)
		}
		return work(ctx, r)
	}
}

func (n *neighbourWaits) add(wait time.Duration, runnable bool) {
	n.mu.Lock()
	defer n.mu.Unlock()
	if n.all = append(n.all, wait); runnable {
		n.runnable = append(n.runnable, wait)
	}
}

// telemetry measures W5 with an OpenTelemetry SDK whose exporter does nothing.
func telemetry(ctx context.Context, l *lab) (err error) {
	b, err := l.newBacklog(ctx, workload.W5)
	if err != nil {
		return err
	}
	meters := sdkmetric.NewMeterProvider(sdkmetric.WithReader(sdkmetric.NewManualReader()))
	defer func() { err = errors.Join(err, meters.Shutdown(ctx)) }()
	names := []string{"metrics", "metrics and 1% of spans", "metrics and every span"}
	targets := []workload.Target{workload.AtMost(650), workload.AtMost(2100), {}}
	trials := []trial{l.profiles.without(b.sluice(nil)), b.sluice(func(cfg *parallel.Config) { cfg.MeterProvider = meters })}
	for _, share := range []float64{0.01, 1} {
		tracers := sdktrace.NewTracerProvider(
			sdktrace.WithSampler(sdktrace.TraceIDRatioBased(share)),
			sdktrace.WithBatcher(tracetest.NewNoopExporter()))
		defer func() { err = errors.Join(err, tracers.Shutdown(ctx)) }()
		trials = append(trials, b.sluice(func(cfg *parallel.Config) { cfg.MeterProvider, cfg.TracerProvider = meters, tracers }))
	}
	all, err := inTurns(ctx, l.repeats(3), trials...)
	if err != nil {
		return err
	}
	none := all[0]
	l.note("no SDK: W5 records/s", none.rate(), 0)
	for i, with := range all[1:] {
		l.note(names[i]+": rate / no SDK", with.rate()/none.rate(), 2)
		l.check(names[i]+": added ns/record", with.cpu()-none.cpu(), 0, targets[i])
	}
	return nil
}

// transactions measures what exactly-once costs W2 with one output per record.
func transactions(ctx context.Context, l *lab) error {
	b, err := l.newBacklog(ctx, workload.W2)
	if err != nil {
		return err
	}
	output, err := l.cluster.NewTopic(ctx, b.plan.Partitions)
	if err != nil {
		return err
	}
	all, err := inTurns(ctx, l.repeats(1),
		b.sluice(func(cfg *parallel.Config) { withTransactions(cfg, output.Name) }),
		b.sluice(func(cfg *parallel.Config) { withEmit(cfg, output.Name) }))
	if err != nil {
		return err
	}
	with, without := all[0], all[1]
	l.check("W2 with Emit: rate / rate without", with.rate()/without.rate(), 2, workload.AtLeast(0.9))
	l.note("records/s", with.rate(), 0)
	l.note("records/s, without", without.rate(), 0)
	return nil
}
