package main

import (
	"context"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
	"golang.org/x/sync/errgroup"

	"github.com/sluice/sluice/examples/internal/sandbox"
	"github.com/sluice/sluice/parallel"
	"github.com/sluice/sluice/parallel/schedule"
)

// remind asks for a reminder, and returns how long after its time it was handled.
// It could as well be due in a week: it waits in Kafka, through any restart.
func (s *show) remind(ctx context.Context) (late time.Duration, _ error) {
	reminders, err := s.box.Topic(ctx, "delay-reminders", 1)
	if err != nil {
		return 0, err
	}
	dead, err := s.box.Topic(ctx, "delay-refused", 1)
	if err != nil {
		return 0, err
	}
	later := reminders + "-later"
	s.box.Adopt(later, schedule.Ladder(later))
	if err := schedule.CreateTopics(ctx, s.box.Admin, later); err != nil {
		return 0, err
	}
	scheduler, err := schedule.New(schedule.Config{
		Group: s.box.Group("delay-scheduler"), Topic: later, Targets: []string{reminders}, DeadLetterTopic: dead, Logger: s.log,
	}, s.box.Brokers.Options()...)
	if err != nil {
		return 0, err
	}

	due := time.Now().Add(s.reminder)
	reminder := &kgo.Record{Topic: reminders, Key: []byte("user-1"), Value: []byte("Your basket is still waiting.")}
	if err := s.box.Client.ProduceSync(ctx, schedule.At(later, due, reminder)).FirstErr(); err != nil {
		return 0, err
	}

	tasks, ctx := errgroup.WithContext(ctx)
	scheduling, stop := context.WithCancel(ctx)
	defer stop()
	tasks.Go(func() error { return scheduler.Run(scheduling) })
	tasks.Go(func() error {
		defer stop()
		return s.box.RunUntil(ctx, parallel.Config{
			Group: s.box.Group("delay-reminders"), Topics: []string{reminders}, Logger: s.log,
			Handler: func(context.Context, *kgo.Record) error {
				late = time.Since(due)
				return nil
			},
		}, sandbox.Finished(1))
	})
	err = tasks.Wait()
	return late, err
}
