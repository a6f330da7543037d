// Lag shows what a consumer group has left to do, and which records hold its
// commits back. It works on any group, and changes nothing.
//
//	go run ./examples/lag -brokers host:9092 -group mailer
package main

import (
	"context"
	"encoding/json"
	"errors"
	"flag"
	"fmt"
	"io"
	"log/slog"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"

	"github.com/sluice/sluice/examples/internal/broker"
	"github.com/sluice/sluice/examples/internal/cli"
	"github.com/sluice/sluice/parallel"
)

const (
	about          = "Shows what a consumer group has left to do, and which records hold its commits back."
	inspectTimeout = 30 * time.Second
)

func main() { cli.Main(run) }

func run(ctx context.Context, p cli.Process) error {
	var brokers broker.List
	flags := flag.NewFlagSet("lag", flag.ContinueOnError)
	flags.Var(&brokers, "brokers", "the cluster, as `host:port,...` (required)")
	group := flags.String("group", "", "the consumer group (required)")
	asJSON := flags.Bool("json", false, "print each report as one line of JSON")
	watch := flags.Duration("watch", 0, "report again at this `interval`, such as 2s, until interrupted")
	if err := p.Parse(flags, about, cli.Env{"brokers": "KAFKA_BROKERS"}); err != nil {
		return err
	}
	if err := errors.Join(
		brokers.Required(),
		cli.Require(*group != "", "no group: give -group"),
		cli.Between("watch", *watch, 0, 24*time.Hour),
	); err != nil {
		return err
	}
	client, err := brokers.Dial(ctx)
	if err != nil {
		return err
	}
	defer client.Close()

	inspect := func() (parallel.GroupReport, error) {
		ctx, cancel := context.WithTimeout(ctx, inspectTimeout)
		defer cancel()
		return parallel.Inspect(ctx, kadm.NewClient(client), *group)
	}
	write := writeTable
	if *asJSON {
		write = func(w io.Writer, r parallel.GroupReport) error { return json.NewEncoder(w).Encode(r) }
	}

	report, err := inspect()
	if err != nil {
		return err
	}
	if err := write(p.Stdout, report); err != nil {
		return err
	}
	if *watch == 0 {
		return incomplete(report)
	}
	// A watch goes on through errors, since it is wanted most while things go wrong.
	for tick := time.Tick(*watch); ctx.Err() == nil; {
		select {
		case <-ctx.Done():
		case <-tick:
			if report, err := inspect(); err == nil {
				if err := write(p.Stdout, report); err != nil {
					return err
				}
			} else if ctx.Err() == nil {
				p.Logger(slog.LevelWarn).Warn("no report this time", "error", err)
			}
		}
	}
	return nil
}

// incomplete returns an error if the report's totals leave a partition out.
func incomplete(r parallel.GroupReport) error {
	for _, p := range r.Partitions {
		if p.Error != "" {
			return fmt.Errorf("the totals are incomplete: partition %d of topic %q: %s", p.Partition, p.Topic, p.Error)
		}
	}
	return nil
}
