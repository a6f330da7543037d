// Redrive sends dead letters back to the topic and partition that they came from.
//
//	go run ./examples/redrive -brokers host:9092 -topic orders-dead
//
// It stops at the end that the topic had when it began, so a record that fails
// again is not sent round in a circle. It commits its progress in a group, after
// each acknowledgement: a later run sends only newer dead letters, and a crash may
// repeat some but loses none. Run one at a time.
package main

import (
	"cmp"
	"context"
	"errors"
	"flag"
	"fmt"
	"log/slog"
	"maps"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/sluice/sluice/examples/internal/broker"
	"github.com/sluice/sluice/examples/internal/cli"
)

const (
	about        = "Sends dead letters back to the topic and partition that they came from."
	writeTimeout = 30 * time.Second
)

func main() { cli.Main(run) }

type redrive struct {
	topic, group string
	dryRun, skip bool

	client *kgo.Client
	admin  *kadm.Client
	log    *slog.Logger
	sent   map[string]int // by topic of origin
}

func run(ctx context.Context, p cli.Process) (err error) {
	d := redrive{log: p.Logger(slog.LevelInfo), sent: map[string]int{}}
	var brokers broker.List
	flags := flag.NewFlagSet("redrive", flag.ContinueOnError)
	flags.Var(&brokers, "brokers", "the cluster, as `host:port,...` (required)")
	flags.StringVar(&d.topic, "topic", "", "the dead-letter topic (required)")
	flags.StringVar(&d.group, "group", "", "the group that keeps the progress (default: the topic's name and -redrive)")
	flags.BoolVar(&d.dryRun, "dry-run", false, "count, but send and commit nothing")
	flags.BoolVar(&d.skip, "skip-unroutable", false, "go past records whose origin is not given or no longer exists, instead of stopping")
	if err := p.Parse(flags, about, cli.Env{"brokers": "KAFKA_BROKERS"}); err != nil {
		return err
	}
	if err := errors.Join(brokers.Required(), cli.Require(d.topic != "", "no dead-letter topic: give -topic")); err != nil {
		return err
	}
	d.group = cmp.Or(d.group, d.topic+"-redrive")

	d.client, err = brokers.Dial(ctx, kgo.RecordPartitioner(kgo.ManualPartitioner()), kgo.AllowIdempotentProduceCancellation())
	if err != nil {
		return err
	}
	defer d.client.Close()
	d.admin = kadm.NewClient(d.client)

	spans, err := d.unsent(ctx)
	if err != nil {
		return err
	}
	err = brokers.Read(ctx, d.topic, spans, func(partition int32, letters []*kgo.Record, next int64) error {
		// An interrupt waits for this much, so that what was sent is also committed.
		ctx := context.WithoutCancel(ctx)
		stoppedAt, err := d.send(ctx, letters)
		if err != nil {
			next = stoppedAt
			err = fmt.Errorf("stopped at partition %d, offset %d of %q: %w", partition, next, d.topic, err)
		}
		return errors.Join(err, d.commit(ctx, partition, next))
	})

	verb := "sent"
	if d.dryRun {
		verb = "would send"
	}
	for _, topic := range slices.Sorted(maps.Keys(d.sent)) {
		fmt.Fprintf(p.Stdout, "%s %d to %s\n", verb, d.sent[topic], cli.Printable(topic))
	}
	if len(d.sent) == 0 && err == nil {
		fmt.Fprintln(p.Stdout, "nothing to send")
	}
	return err
}

// unsent returns what lies between the group's commits and the topic's end.
func (d *redrive) unsent(ctx context.Context) (map[int32]broker.Span, error) {
	spans, err := broker.Spans(ctx, d.admin, d.topic)
	if err != nil {
		return nil, err
	}
	commits, err := d.admin.FetchOffsets(ctx, d.group)
	if err = errors.Join(err, commits.Error()); err != nil && !errors.Is(err, kerr.GroupIDNotFound) {
		return nil, fmt.Errorf("read the progress of group %q: %w", d.group, err)
	}
	for partition, span := range spans {
		if c, ok := commits.Lookup(d.topic, partition); ok {
			if c.At > span.End {
				return nil, fmt.Errorf("group %q is past the end of partition %d, so the topic was recreated or cut: give a new -group", d.group, partition)
			}
			span.Start = max(span.Start, c.At)
			spans[partition] = span
		}
		// Find out before sending anything whether progress can be saved.
		if err := d.commit(ctx, partition, span.Start); err != nil {
			return nil, err
		}
	}
	return spans, nil
}

func (d *redrive) commit(ctx context.Context, partition int32, next int64) error {
	if d.dryRun {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, writeTimeout)
	defer cancel()
	var offsets kadm.Offsets
	offsets.AddOffset(d.topic, partition, next, -1)
	if err := d.admin.CommitAllOffsets(ctx, d.group, offsets); err != nil {
		return fmt.Errorf("save the progress in group %q, which must have no members: %w", d.group, err)
	}
	return nil
}
