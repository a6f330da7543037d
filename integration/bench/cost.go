package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/sluice/sluice/integration/internal/workload"
	"github.com/sluice/sluice/parallel"
)

// plainWork is what the cost of a feature is measured on. No record replaces another.
var plainWork = workload.Spec{
	Partitions: 8, Records: 100_000, Keys: 100_000, KeyEach: true, Work: workload.Fixed(time.Millisecond), Concurrency: 256,
}

// besideHashLanes compares the CPU for each record of W2 with that of hash lanes.
func besideHashLanes(ctx context.Context, l *lab) error {
	b, err := l.newBacklog(ctx, workload.W2)
	if err != nil {
		return err
	}
	all, err := inTurns(ctx, l.repeats(3), b.sluice(nil), b.hashLanes)
	if err != nil {
		return err
	}
	l.check("CPU/record / that of hash lanes", all[0].cpu()/all[1].cpu(), 2, workload.AtMost(1.1))
	l.note("CPU ns/record", all[0].cpu(), 0)
	l.note("CPU ns/record, hash lanes", all[1].cpu(), 0)
	return nil
}

// cost compares the CPU for each record with one feature to that with none. The
// feature may write to the topic that it is given.
func cost(name string, most float64, feature func(cfg *parallel.Config, output string)) benchmark {
	return benchmark{"cost-" + name, func(ctx context.Context, l *lab) error {
		b, err := l.newBacklog(ctx, plainWork)
		if err != nil {
			return err
		}
		output, err := l.cluster.NewTopic(ctx, b.plan.Partitions)
		if err != nil {
			return err
		}
		with := b.sluice(func(cfg *parallel.Config) { feature(cfg, output.Name) })
		all, err := inTurns(ctx, l.repeats(7), l.withBroker(l.profiles.without(b.sluice(nil))), l.withBroker(with))
		if err != nil {
			return err
		}
		l.check("CPU/record / that without", all[1].cpu()/all[0].cpu(), 2, workload.AtMost(most))
		l.note("CPU ns/record, with the broker's", all[1].cpu(), 0)
		l.note("the broker's part of that", all[1].brokerCPU(), 0)
		l.note("CPU ns/record without the feature", all[0].cpu(), 0)
		l.note("allocations/record, beyond those without", all[1].allocs()-all[0].allocs(), 1)
		return nil
	}}
}

func withTenants(cfg *parallel.Config, _ string) { cfg.TenantFunc = oneOfAThousand }

func withLatestOnly(cfg *parallel.Config, _ string) { cfg.LatestOnly = true }

// withLimit sets a limit that is never reached.
func withLimit(cfg *parallel.Config, _ string) {
	cfg.Limits = []parallel.Limit{{Name: "quota", Rate: 10_000, Burst: 100, Calls: 100, Key: oneOfAThousand}}
}

// oneOfAThousand is the last three digits of a record's key.
func oneOfAThousand(r *kgo.Record) string { return string(r.Key[len(r.Key)-3:]) }

// withTyped decodes by copying, so that no decoder's cost counts as sluice's.
func withTyped(cfg *parallel.Config, _ string) {
	work := cfg.Handler
	cfg.Handler = parallel.Typed(func(value []byte, into any) error {
		if to, ok := into.(*[100]byte); ok && copy(to[:], value) == len(value) {
			return nil
		}
		return errors.New("the value does not fit")
	}, func(ctx context.Context, r *kgo.Record, _ *[100]byte) error { return work(ctx, r) })
}

func withEmit(cfg *parallel.Config, output string) {
	work := cfg.Handler
	cfg.Handler = func(ctx context.Context, r *kgo.Record) error {
		if err := work(ctx, r); err != nil {
			return err
		}
		return parallel.Emit(ctx, &kgo.Record{Topic: output, Key: r.Key, Value: r.Value})
	}
}

func withTransactions(cfg *parallel.Config, output string) {
	withEmit(cfg, output)
	cfg.TransactionalIDPrefix = "bench"
}

// withDeadLetters fails each record for good. The log is written, and thrown away.
func withDeadLetters(cfg *parallel.Config, output string) {
	work, refusal := cfg.Handler, parallel.Permanent(errors.New("the record is malformed"))
	cfg.DeadLetterTopic = output
	cfg.Logger = slog.New(slog.NewTextHandler(struct{ io.Writer }{io.Discard}, nil))
	cfg.Handler = func(ctx context.Context, r *kgo.Record) error {
		if err := work(ctx, r); err != nil {
			return err
		}
		return refusal
	}
}

// manyRoutes measures what the number of routes costs, over the same 300 topics.
func manyRoutes(ctx context.Context, l *lab) error {
	spec := plainWork
	spec.Partitions = 300
	plan := spec.Shrunk(l.shrink).Plan()
	var first *workload.Topic
	names := make([]string, plan.Partitions)
	for i := range names {
		topic, err := l.cluster.NewTopic(ctx, 1)
		if err != nil {
			return err
		}
		if names[i] = topic.Name; i == 0 {
			first = topic
		}
	}
	err := first.Produce(ctx, func(yield func(*kgo.Record) bool) {
		for r := range plan.All() {
			if r.Topic, r.Partition = names[r.Partition], 0; !yield(r) {
				return
			}
		}
	})
	if err != nil {
		return err
	}
	counts := []int{1, 3, 100, 300}
	var trials []trial
	for _, n := range counts {
		trials = append(trials, l.withBroker((&backlog{l, plan, first}).sluice(func(cfg *parallel.Config) {
			cfg.Routes = make([]parallel.Route, n)
			for i, name := range names {
				route := &cfg.Routes[i%n]
				route.Topics, route.Handler = append(route.Topics, name), cfg.Handler
			}
			cfg.Topics, cfg.Handler = nil, nil
		})))
	}
	all, err := inTurns(ctx, l.repeats(3), trials...)
	if err != nil {
		return err
	}
	l.check("100 routes: CPU / that with 1", all[2].cpu()/all[0].cpu(), 2, workload.AtMost(1.3))
	l.check("300 routes: CPU / that with 3", all[3].cpu()/all[1].cpu(), 2, workload.AtMost(1.5))
	for i, n := range counts {
		l.note(fmt.Sprintf("CPU ns/record with %d", n), all[i].cpu(), 0)
	}
	return nil
}

// withBroker adds the broker's CPU to that of a trial.
func (l *lab) withBroker(run trial) trial {
	return func(ctx context.Context) (outcome, error) {
		before, err := l.broker.cpu()
		if err != nil {
			return outcome{}, err
		}
		o, err := run(ctx)
		if err != nil {
			return o, err
		}
		after, err := l.broker.cpu()
		o.broker = (after - before) / time.Duration(o.Handled)
		o.CPUPerRecord += o.broker
		return o, err
	}
}
