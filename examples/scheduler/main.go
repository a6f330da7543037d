// Scheduler publishes records at a time that is minutes to days away, which is
// too long to hold them in a consumer. sluice moves requests into PostgreSQL, and
// pollers publish them when due: at least once, and never early.
//
//	DATABASE_URL=postgres://... go run ./examples/scheduler -brokers host:9092 \
//		-requests requests -dead-letters requests-dead -targets reminders
//
// docs/examples.md gives the format of a request, and schema.sql that of the table.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"log/slog"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/sluice/sluice/examples/internal/broker"
	"github.com/sluice/sluice/examples/internal/cli"
	"github.com/sluice/sluice/examples/internal/database"
	"github.com/sluice/sluice/ordering"
	"github.com/sluice/sluice/parallel"
)

const (
	about   = "Stores requests in the PostgreSQL at $DATABASE_URL, and publishes each when it is due."
	inserts = 4 // at once
)

func main() { cli.Main(run) }

type settings struct {
	brokers                      broker.List
	requests, deadLetters, group string
	targets                      []string
	intake, poller               bool
	keep                         time.Duration
}

func readSettings(p cli.Process) (s settings, err error) {
	flags := flag.NewFlagSet("scheduler", flag.ContinueOnError)
	flags.Var(&s.brokers, "brokers", "the cluster, as `host:port,...` (required)")
	role := flags.String("role", "both", "intake stores requests, poller publishes them, both does both")
	flags.StringVar(&s.requests, "requests", "", "the topic of requests (required for intake)")
	flags.StringVar(&s.deadLetters, "dead-letters", "", "the topic for malformed requests (required for intake)")
	targets := flags.String("targets", "", "the `topics` that a request may name, with commas (required for intake)")
	flags.StringVar(&s.group, "group", "scheduler", "the intake's consumer group")
	flags.DurationVar(&s.keep, "keep", 8*24*time.Hour, "how long a sent row is kept; make it longer than the requests' retention")
	if err := p.Parse(flags, about, cli.Env{"brokers": "KAFKA_BROKERS"}); err != nil {
		return s, err
	}
	name := strings.ToLower(strings.TrimSpace(*role))
	s.intake, s.poller, s.targets = name == "intake" || name == "both", name == "poller" || name == "both", cli.Split(*targets)
	return s, errors.Join(
		s.brokers.Required(),
		cli.Require(s.intake || s.poller, fmt.Sprintf("-role is %q, want intake, poller or both", *role)),
		cli.Require(!s.intake || s.requests != "", "no topic of requests: give -requests"),
		cli.Require(!s.intake || s.deadLetters != "", "no topic for malformed requests: give -dead-letters"),
		cli.Require(!s.intake || len(s.targets) > 0, "no topics to publish to: give -targets"),
		cli.Require(!slices.Contains(s.targets, s.requests), "-targets has the topic of requests"),
		cli.Between("keep", s.keep, time.Minute, 10*365*24*time.Hour),
	)
}

func run(ctx context.Context, p cli.Process) error {
	s, err := readSettings(p)
	if err != nil {
		return err
	}
	log := p.Logger(slog.LevelInfo)
	pool, err := database.Open(ctx, p, inserts+2) // one more to publish, and one to prune
	if err != nil {
		return err
	}
	defer pool.Close()
	// Without this option a record that was sent but not answered outlasts its deadline.
	client, err := s.brokers.Dial(ctx, kgo.AllowIdempotentProduceCancellation())
	if err != nil {
		return err
	}
	defer client.Close()
	if s.intake {
		if err := broker.CheckTopics(ctx, kadm.NewClient(client), append([]string{s.requests, s.deadLetters}, s.targets...)...); err != nil {
			return err
		}
	}
	if err := prepareTable(ctx, pool); err != nil {
		return fmt.Errorf("the table scheduled_events: %w", err)
	}

	ctx, stop := context.WithCancel(ctx)
	var polling sync.WaitGroup
	defer polling.Wait()
	defer stop() // a fault of the intake ends the poller too
	if s.poller {
		poll := poller{pool: pool, producer: client, keep: s.keep, log: log}
		polling.Go(func() { poll.repeat(ctx, pollInterval, poll.publishDue) })
		polling.Go(func() { poll.repeat(ctx, pruneInterval, poll.pruneSent) })
	}
	log.Info("started", "intake", s.intake, "poller", s.poller)
	if !s.intake {
		<-ctx.Done()
		return nil
	}

	consumer, err := parallel.New(parallel.Config{
		Group:           s.group,
		Topics:          []string{s.requests},
		Ordering:        ordering.Unordered, // each request is a row of its own
		BatchHandler:    intake{pool: pool, targets: s.targets}.handle,
		Concurrency:     inserts,
		HandlerTimeout:  15 * time.Second,
		DeadLetterTopic: s.deadLetters,
		Logger:          log,
	}, s.brokers.Options()...)
	if err != nil {
		return err
	}
	return consumer.Run(ctx)
}
