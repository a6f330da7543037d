// Delay shows three ways to hold records back without holding a worker:
// Config.Delay, which runs each record a fixed time after its timestamp; package
// schedule, which sends a reminder at a time of its own; and Config.Limiter, which
// keeps to the quota of a partner's HTTP API.
//
//	go run ./examples/delay -embedded
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"log/slog"
	"text/tabwriter"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
	"golang.org/x/time/rate"

	"github.com/sluice/sluice/examples/internal/cli"
	"github.com/sluice/sluice/examples/internal/sandbox"
)

const (
	about      = "Shows a fixed delay, a reminder, and a rate limit against a local HTTP server that answers 429 above its quota."
	partitions = 4
)

func main() { cli.Main(run) }

type show struct {
	delay, reminder      time.Duration
	events, calls, quota int

	box *sandbox.Sandbox
	log *slog.Logger
}

func run(ctx context.Context, p cli.Process) (err error) {
	s := show{log: p.Logger(slog.LevelError)}
	var where sandbox.Choice
	flags := flag.NewFlagSet("delay", flag.ContinueOnError)
	where.Register(flags)
	flags.DurationVar(&s.delay, "delay", 2*time.Second, "how long after its event a result is due")
	flags.DurationVar(&s.reminder, "reminder", 7*time.Second, "how long from now the reminder is due")
	flags.IntVar(&s.events, "events", 300, "events to delay, written at 100 a second")
	flags.IntVar(&s.quota, "quota", 10, "requests a second that the partner accepts")
	flags.IntVar(&s.calls, "calls", 40, "calls to make to the partner")
	if err := p.Parse(flags, about, nil); err != nil {
		return err
	}
	if err := errors.Join(
		where.Check(),
		cli.Between("delay", s.delay, time.Millisecond, 24*time.Hour),
		cli.Between("reminder", s.reminder, time.Millisecond, 24*time.Hour),
		cli.Between("events", s.events, 1, 1_000_000),
		cli.Between("quota", s.quota, 2, 10_000),
		cli.Between("calls", s.calls, 2, 1_000_000),
	); err != nil {
		return err
	}
	if s.box, err = sandbox.Open(ctx, where.Brokers); err != nil {
		return err
	}
	defer func() { err = errors.Join(err, s.box.Close()) }()

	fmt.Fprintf(p.Stdout, "%d events, each to be handled %v after it happened.\n\n", s.events, s.delay)
	late, err := s.lateness(ctx)
	if err != nil {
		return err
	}
	table := tabwriter.NewWriter(p.Stdout, 0, 0, 3, ' ', 0)
	fmt.Fprint(table, "\tleast\tmedian\tp99\tmost\nlate by")
	for _, percentile := range []int{0, 50, 99, 100} {
		fmt.Fprintf(table, "\t%.2fms", late[(len(late)-1)*percentile/100].Seconds()*1000)
	}
	fmt.Fprintf(table, "\n\nA reminder, due in %v.\n\n", s.reminder)
	if err := table.Flush(); err != nil {
		return err
	}
	by, err := s.remind(ctx)
	if err != nil {
		return err
	}
	fmt.Fprintf(p.Stdout, "reminded late by   %.2fms\n\n", by.Seconds()*1000)

	fmt.Fprintf(p.Stdout, "%d calls to a partner that accepts %d a second.\n\n", s.calls, s.quota)
	topic, err := s.box.Backlog(ctx, "delay-calls", partitions, s.calls, record)
	if err != nil {
		return err
	}
	fmt.Fprintln(table, "\trequests\taccepted\tanswered 429\trequests/s")
	for _, c := range []struct {
		name    string
		limiter *rate.Limiter
	}{{"unlimited", nil}, {"limited", rate.NewLimiter(rate.Limit(s.quota), 1)}} {
		seen, err := s.callPartner(ctx, topic, c.name, c.limiter)
		if err != nil {
			return err
		}
		accepted, refused := seen.accepted.Load(), seen.refused.Load()
		fmt.Fprintf(table, "%s\t%d\t%d\t%d\t%.1f\n", c.name, accepted+refused, accepted, refused,
			float64(accepted+refused-1)/seen.clock.Elapsed().Seconds())
	}
	return table.Flush()
}

func record(i int) *kgo.Record {
	return &kgo.Record{Partition: int32(i % partitions), Key: fmt.Appendf(nil, "user-%d", i)}
}
