// Webhooks delivers events to each tenant's own endpoint: in order for each entity,
// signed, and at the rate that the tenant allows. A tenant that is slow, dead or asks
// for a pause holds up nobody else, however many entities it has. It serves the status page.
//
//	go run ./examples/webhooks
//
// To make it yours, remove playground.go.
package main

import (
	"cmp"
	"context"
	"errors"
	"flag"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/sluice/sluice/examples/internal/broker"
	"github.com/sluice/sluice/examples/internal/cli"
	"github.com/sluice/sluice/parallel"
	"github.com/sluice/sluice/parallel/status"
)

const about = `Delivers each record to the endpoint of the tenant that its "tenant" header names.
Given no brokers, it runs on an embedded one, with traffic and tenants of its own.`

var variables = cli.Env{
	"brokers": "KAFKA_BROKERS", "topic": "KAFKA_TOPIC", "group": "KAFKA_GROUP", "dead-letters": "KAFKA_DEAD_LETTERS",
	"tenants": "TENANTS_FILE", "listen": "LISTEN_ADDRESS", "retry-for": "RETRY_FOR", "timeout": "HANDLER_TIMEOUT",
}

func main() { cli.Main(run) }

type settings struct {
	brokers                   broker.List
	topic, group, deadLetters string
	tenants                   tenants
	retryFor, timeout         time.Duration
	listen                    string
	page                      status.Options
}

func run(ctx context.Context, p cli.Process) error {
	var s settings
	flags := flag.NewFlagSet("webhooks", flag.ContinueOnError)
	flags.Var(&s.brokers, "brokers", "the cluster, as `host:port,...`")
	flags.StringVar(&s.topic, "topic", "", "the topic of events, keyed by entity (required with -brokers)")
	flags.StringVar(&s.group, "group", "", "the consumer group (required with -brokers)")
	flags.StringVar(&s.deadLetters, "dead-letters", "", "the `topic` for events that are given up (required with -brokers)")
	file := flags.String("tenants", "", "the JSON `file` of tenants (required with -brokers)")
	flags.DurationVar(&s.retryFor, "retry-for", 0, "how long a tenant may fail before its events are given up (default 24h, or 30s with no brokers)")
	flags.DurationVar(&s.timeout, "timeout", 10*time.Second, "how long one delivery may take")
	flags.StringVar(&s.listen, "listen", "127.0.0.1:9465", "the `address` of the status page, which asks for no password")
	flags.BoolVar(&s.page.AllowActions, "allow-actions", false, "let the status page retry, skip and pause")
	if err := p.Parse(flags, about, variables); err != nil {
		return err
	}
	embedded := len(s.brokers) == 0
	if err := errors.Join(
		cli.Require(!embedded || s.topic+s.group+s.deadLetters+*file == "",
			"no brokers: -topic, -group, -dead-letters and -tenants need -brokers or KAFKA_BROKERS"),
		cli.Require(embedded || s.topic != "" && s.group != "" && s.deadLetters != "" && *file != "",
			"with -brokers, give -topic, -group, -dead-letters and -tenants"),
		cli.Require(s.listen != "", "-listen is empty, want host:port"), // which would mean every interface
		cli.Between("retry-for", s.retryFor, 0, 30*24*time.Hour),
		cli.Between("timeout", s.timeout, time.Millisecond, time.Hour),
	); err != nil {
		return err
	}
	log := p.Logger(slog.LevelInfo)
	if embedded {
		return play(ctx, s, log)
	}
	var err error
	if s.tenants, err = readTenants(*file); err != nil {
		return cli.Usage("-tenants: " + err.Error())
	}
	return serve(ctx, s, log)
}

func (s settings) config(client *http.Client) parallel.Config {
	return parallel.Config{
		Group:           s.group,
		Topics:          []string{s.topic},
		Handler:         courier{s.tenants, client}.deliver,
		TenantHeader:    tenantHeader,
		Limits:          []parallel.Limit{s.tenants.limit()},
		HandlerTimeout:  s.timeout,
		RetryFor:        cmp.Or(s.retryFor, 24*time.Hour),
		DeadLetterTopic: s.deadLetters,
	}
}

// serve runs the consumer until ctx ends, and the status page until it has drained.
func serve(ctx context.Context, s settings, log *slog.Logger) error {
	cfg := s.config(newClient())
	cfg.Logger = log
	consumer, err := parallel.New(cfg, s.brokers.Options()...)
	if err != nil {
		return err
	}

	listener, err := net.Listen("tcp", s.listen)
	if err != nil {
		return fmt.Errorf("-listen: %w", err)
	}
	s.page.ShowKeys = true // and the names of tenants
	server := &http.Server{Handler: status.Handler(consumer, s.page), ReadTimeout: 10 * time.Second, WriteTimeout: 30 * time.Second}
	log.Info("serving the status page", "url", "http://"+listener.Addr().String())

	tasks, ctx := errgroup.WithContext(ctx)
	tasks.Go(func() error {
		if err := server.Serve(listener); !errors.Is(err, http.ErrServerClosed) {
			return err
		}
		return nil
	})
	tasks.Go(func() error {
		defer server.Close()
		return consumer.Run(ctx)
	})
	return tasks.Wait()
}
