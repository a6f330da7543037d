package main

import (
	"context"
	"slices"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
	"golang.org/x/sync/errgroup"

	"github.com/sluice/sluice/examples/internal/sandbox"
	"github.com/sluice/sluice/parallel"
)

// lateness writes events as they happen, and returns how long after its due
// time each was handled, from the least to the most.
func (s *show) lateness(ctx context.Context) ([]time.Duration, error) {
	topic, err := s.box.Topic(ctx, "delay-events", partitions)
	if err != nil {
		return nil, err
	}
	var mu sync.Mutex
	var late []time.Duration
	joined := make(chan struct{})
	markJoined := sync.OnceFunc(func() { close(joined) })
	cfg := parallel.Config{
		Group:  s.box.Group("delay-events"),
		Topics: []string{topic},
		Delay:  s.delay,
		Logger: s.log,
		Handler: func(_ context.Context, r *kgo.Record) error {
			by := time.Since(r.Timestamp) - s.delay
			mu.Lock()
			defer mu.Unlock()
			late = append(late, by)
			return nil
		},
		OnAssigned: func(context.Context, parallel.Partitions) error {
			markJoined()
			return nil
		},
	}

	tasks, ctx := errgroup.WithContext(ctx)
	tasks.Go(func() error { return s.box.RunUntil(ctx, cfg, sandbox.Finished(s.events)) })
	tasks.Go(func() error {
		// Events written sooner would be late by the time that joining takes.
		select {
		case <-joined:
			return s.box.Trickle(ctx, topic, s.events, 10*time.Millisecond, record)
		case <-ctx.Done():
			return context.Cause(ctx)
		}
	})
	if err := tasks.Wait(); err != nil {
		return nil, err
	}
	slices.Sort(late)
	return late, nil
}
