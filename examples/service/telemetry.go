package main

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promhttp"
	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/exporters/otlp/otlptrace/otlptracehttp"
	otelprometheus "go.opentelemetry.io/otel/exporters/prometheus"
	"go.opentelemetry.io/otel/propagation"
	"go.opentelemetry.io/otel/sdk/metric"
	"go.opentelemetry.io/otel/sdk/resource"
	"go.opentelemetry.io/otel/sdk/trace"
)

const flushTimeout = 3 * time.Second

// telemetry is the OpenTelemetry SDK, with metrics for Prometheus to fetch and
// traces pushed over OTLP. The SDK reads its usual OTEL_ variables.
type telemetry struct {
	tracers    *trace.TracerProvider
	meters     *metric.MeterProvider
	propagator propagation.TextMapPropagator
	metrics    http.Handler
}

// newTelemetry exports no traces if tracesURL is empty, but still passes them on.
func newTelemetry(ctx context.Context, tracesURL string) (*telemetry, error) {
	identity, err := resource.New(ctx,
		resource.WithAttributes(attribute.String("service.name", "sluice-service")),
		resource.WithTelemetrySDK(), resource.WithFromEnv())
	if err != nil {
		return nil, fmt.Errorf("read OTEL_RESOURCE_ATTRIBUTES: %w", err)
	}
	registry := prometheus.NewRegistry()
	registry.MustRegister(collectors.NewGoCollector(), collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}))
	reader, err := otelprometheus.New(otelprometheus.WithRegisterer(registry), otelprometheus.WithoutScopeInfo())
	if err != nil {
		return nil, fmt.Errorf("set up metrics: %w", err)
	}
	tracing := []trace.TracerProviderOption{trace.WithResource(identity)}
	if tracesURL != "" {
		exporter, err := otlptracehttp.New(ctx, otlptracehttp.WithEndpointURL(tracesURL))
		if err != nil {
			return nil, fmt.Errorf("set up traces: %w", err)
		}
		tracing = append(tracing, trace.WithBatcher(exporter))
	}
	return &telemetry{
		tracers:    trace.NewTracerProvider(tracing...),
		meters:     metric.NewMeterProvider(metric.WithResource(identity), metric.WithReader(reader)),
		propagator: propagation.NewCompositeTextMapPropagator(propagation.TraceContext{}, propagation.Baggage{}),
		metrics:    promhttp.HandlerFor(registry, promhttp.HandlerOpts{}),
	}, nil
}

// close sends the last spans.
func (t *telemetry) close() error {
	ctx, cancel := context.WithTimeout(context.Background(), flushTimeout)
	defer cancel()
	return errors.Join(t.tracers.Shutdown(ctx), t.meters.Shutdown(ctx))
}
