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
	"strings"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promhttp"
	otelprometheus "go.opentelemetry.io/otel/exporters/prometheus"
	"go.opentelemetry.io/otel/sdk/metric"

	"github.com/sluice/sluice/parallel"
	"github.com/sluice/sluice/parallel/schedule"
	"github.com/sluice/sluice/parallel/status"
)

// scheduler runs one member of package schedule, with its status page and metrics.
type scheduler struct {
	cfg    schedule.Config
	page   status.Options
	create bool
	listen string
}

func (c *scheduler) declare(flags *flag.FlagSet) {
	flags.StringVar(&c.cfg.Topic, "topic", "", "the schedule `topic`, to which requests are written (required)")
	flags.Func("targets", "the only topics to deliver to, as `name,...` (required); the flag may be repeated", func(list string) error {
		c.cfg.Targets = append(c.cfg.Targets, split(list)...)
		return nil
	})
	flags.StringVar(&c.cfg.DeadLetterTopic, "dead-letter-topic", "", "the `topic` for requests that make no sense (required)")
	flags.StringVar(&c.cfg.Group, "group", "", "the `name` of the group that all schedulers of the topic share (default TOPIC.scheduler)")
	flags.StringVar(&c.cfg.TransactionalIDPrefix, "transactional-id-prefix", "", "deliver exactly once, in transactions whose ids begin with this `text`")
	flags.BoolVar(&c.create, "create", false, "create the schedule topic and its ladder, if they are missing")
	flags.StringVar(&c.listen, "listen", "127.0.0.1:9467", "the `address` to serve on, with no password; \":9467\" is every interface")
	flags.BoolVar(&c.page.AllowActions, "allow-actions", false, "let whoever reaches the status page pause the scheduler and skip requests")
}

func (c *scheduler) check() error {
	return errors.Join(
		require(c.cfg.Topic != "", "no topic: give --topic"),
		require(len(c.cfg.Targets) > 0, "no targets: give --targets"),
		require(c.cfg.DeadLetterTopic != "", "no topic for requests that make no sense: give --dead-letter-topic"),
		checkListen(c.listen))
}

func (c *scheduler) run(ctx context.Context, s *session) error {
	registry := prometheus.NewRegistry()
	exporter, err := otelprometheus.New(otelprometheus.WithRegisterer(registry), otelprometheus.WithoutScopeInfo())
	if err != nil {
		return err
	}
	c.cfg.Group = cmp.Or(c.cfg.Group, c.cfg.Topic+".scheduler")
	c.cfg.MeterProvider = metric.NewMeterProvider(metric.WithReader(exporter))
	if c.cfg.Logger = slog.New(slog.NewTextHandler(s.stderr, nil)); s.json {
		c.cfg.Logger = slog.New(slog.NewJSONHandler(s.stderr, nil))
	}
	// It is made before connect narrows the options down to the brokers that answer now.
	member, err := schedule.New(c.cfg, s.opts...)
	if err != nil {
		return err
	}
	if err := c.prepare(ctx, s); err != nil {
		return err
	}
	listener, err := net.Listen("tcp", c.listen)
	if err != nil {
		return fmt.Errorf("--listen: %w", err)
	}
	c.cfg.Logger.Info("serving /status, /metrics and /healthz", "url", "http://"+listener.Addr().String())

	// The page stays up through the drain, and a server that fails stops the member.
	serving, stopServing := context.WithCancel(context.WithoutCancel(ctx))
	ctx, stop := context.WithCancel(ctx)
	served := make(chan error, 1)
	go func() {
		defer stop()
		served <- s.serveHTTP(serving, listener, c.routes(member, registry))
	}()
	err = member.Run(ctx)
	stopServing()
	// The scheduler checks its topics in a callback, whose name means nothing to a user of the command.
	if refusal, found := strings.CutPrefix(fmt.Sprint(err), "parallel: Config.OnAssigned: "); found {
		err = errors.New(refusal)
	}
	return errors.Join(err, <-served)
}

// prepare fails at once if the cluster cannot be reached, and creates the topics if asked to.
func (c *scheduler) prepare(ctx context.Context, s *session) error {
	if err := s.connect(ctx); err != nil || !c.create {
		return err
	}
	ctx, cancel := s.limit(ctx)
	defer cancel()
	return schedule.CreateTopics(ctx, s.admin, c.cfg.Topic)
}

func (c *scheduler) routes(member *parallel.Consumer, metrics prometheus.Gatherer) http.Handler {
	mux := http.NewServeMux()
	mux.Handle("/status", status.Handler(member, c.page))
	mux.Handle("GET /metrics", promhttp.HandlerFor(metrics, promhttp.HandlerOpts{}))
	mux.HandleFunc("GET /healthz", func(w http.ResponseWriter, _ *http.Request) {
		if err := member.Health(); err != nil {
			http.Error(w, err.Error(), http.StatusServiceUnavailable)
			return
		}
		fmt.Fprintln(w, "ok")
	})
	return mux
}
