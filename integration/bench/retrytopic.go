package main

import (
	"context"
	"errors"
	"log/slog"
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/sluice/sluice/integration/internal/workload"
	"github.com/sluice/sluice/parallel"
)

var errNotYet = errors.New("not yet")

// retryTopic runs a million records, of which one in a hundred fails until it has
// waited in a retry topic.
func retryTopic(ctx context.Context, l *lab) error {
	plan := workload.Spec{Partitions: 4, Records: 1_000_000, Keys: 1_000_000}.Shrunk(l.shrink).Plan()
	topic, err := l.cluster.NewBacklog(ctx, plan)
	if err != nil {
		return err
	}
	retries, err := l.cluster.NewTopic(ctx, 4)
	if err != nil {
		return err
	}
	wait := l.span(10 * time.Second)
	var done, retried, early atomic.Int64
	first := func(_ context.Context, r *kgo.Record) error {
		if r.Offset%100 == 99 {
			return errNotYet
		}
		done.Add(1)
		return nil
	}
	again := func(_ context.Context, r *kgo.Record) error {
		if time.Since(r.Timestamp) < wait {
			early.Add(1)
		}
		retried.Add(1)
		return nil
	}
	job := l.job(topic, plan.Spec)
	cfg := parallel.Config{Group: job.Group, Logger: slog.New(slog.DiscardHandler), Routes: []parallel.Route{
		{Topics: []string{topic.Name}, Handler: first, MaxAttempts: 3, DeadLetterTopic: retries.Name},
		{Topics: []string{retries.Name}, Handler: again, Delay: wait},
	}}
	began := time.Now()
	return watch(ctx, job, cfg, func(ctx context.Context, c *parallel.Consumer) error {
		all := int64(plan.Records)
		if err := workload.Until(ctx, "the first topic", func() bool { return c.Stats().Routes[0].Finished == all }); err != nil {
			return err
		}
		l.note("records a second", float64(all)/time.Since(began).Seconds(), 0)
		if err := workload.Until(ctx, "the retries", func() bool { return done.Load()+retried.Load() >= all }); err != nil {
			return err
		}
		l.note("records that were retried later", float64(retried.Load()), 0)
		l.check("retries that started early", float64(early.Load()), 0, workload.AtMost(0))
		return nil
	})
}
