// Service is a consumer as it would be deployed: it posts each record to an HTTP
// API, takes its settings from flags or the environment, drains on SIGTERM, sends
// traces over OTLP, and serves a status page, metrics and probes. Beside it are
// Prometheus rules, a Grafana dashboard and Kubernetes manifests.
//
//	go run ./examples/service
//
// To make it yours, replace forward.go, and remove playground.go, scenes.go and crash.go.
package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"time"

	"go.opentelemetry.io/contrib/instrumentation/net/http/otelhttp"
	"golang.org/x/sync/errgroup"

	"github.com/sluice/sluice/examples/internal/cli"
	"github.com/sluice/sluice/parallel"
	"github.com/sluice/sluice/parallel/status"
)

func main() { cli.Main(run) }

func run(ctx context.Context, p cli.Process) error {
	s, err := readSettings(p)
	if err != nil {
		return err
	}
	log := p.Logger(slog.LevelInfo)
	if len(s.brokers) == 0 {
		return play(ctx, s, log)
	}
	return serve(ctx, s, log, http.NewServeMux())
}

// serve runs the consumer until ctx ends, and its endpoints until it has drained.
func serve(ctx context.Context, s settings, log *slog.Logger, mux *http.ServeMux) error {
	t, err := newTelemetry(ctx, s.traces)
	if err != nil {
		return err
	}
	defer func() {
		if err := t.close(); err != nil {
			log.Warn("the last spans were not sent", "error", err)
		}
	}()

	cfg := s.consumer
	cfg.Logger, cfg.TracerProvider, cfg.MeterProvider, cfg.Propagator = log, t.tracers, t.meters, t.propagator
	cfg.Handler = newForwarder(s.target, cfg.Concurrency,
		otelhttp.WithTracerProvider(t.tracers), otelhttp.WithMeterProvider(t.meters), otelhttp.WithPropagators(t.propagator)).handle
	consumer, err := parallel.New(cfg, s.brokers.Options()...)
	if err != nil {
		return err
	}

	listener, err := net.Listen("tcp", s.listen)
	if err != nil {
		return fmt.Errorf("-listen: %w", err)
	}
	addEndpoints(mux, consumer, t.metrics, s.page)
	server := &http.Server{Handler: mux, ReadTimeout: 10 * time.Second, WriteTimeout: 30 * time.Second}
	log.Info("serving /status, /metrics, /healthz, /readyz and /stats", "url", "http://"+listener.Addr().String())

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

func addEndpoints(mux *http.ServeMux, consumer *parallel.Consumer, metrics http.Handler, page status.Options) {
	// Put your authentication around this one, before it listens beyond loopback.
	mux.Handle("/status", status.Handler(consumer, page))
	mux.Handle("GET /{$}", http.RedirectHandler("/status", http.StatusFound))
	mux.Handle("GET /metrics", metrics)
	mux.Handle("GET /healthz", probe(consumer.Health))
	mux.Handle("GET /readyz", probe(consumer.Ready))
	mux.HandleFunc("GET /stats", func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Content-Type", "application/json")
		_ = json.NewEncoder(w).Encode(consumer.Stats()) // fails only if the caller has gone
	})
}

func probe(check func() error) http.HandlerFunc {
	return func(w http.ResponseWriter, _ *http.Request) {
		if err := check(); err != nil {
			http.Error(w, err.Error(), http.StatusServiceUnavailable)
			return
		}
		fmt.Fprintln(w, "ok")
	}
}
