// Package telemetry makes sluice's spans and metrics, which docs/telemetry.md
// lists. No record key or value is an attribute, and no metric has an offset.
package telemetry

import (
	"context"
	"sync"
	"sync/atomic"

	"go.opentelemetry.io/otel"
	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/metric"
	"go.opentelemetry.io/otel/propagation"
	semconv "go.opentelemetry.io/otel/semconv/v1.44.0"
	"go.opentelemetry.io/otel/trace"
)

const scope = "github.com/sluice/sluice/parallel"

// The attributes that the conventions have no name for.
const (
	attemptKey = attribute.Key("sluice.attempt")
	queuedKey  = attribute.Key("sluice.queue.duration")
	outcomeKey = attribute.Key("sluice.outcome")
	reasonKey  = attribute.Key("sluice.reason")
)

// Outcome is how an attempt ended.
type Outcome uint8

// The outcomes.
const (
	Success    Outcome = iota
	Error              // to be retried
	Permanent          // not to be retried
	Overloaded         // refused by the downstream as a whole
	Throttled          // RetryAfter
	Panic
	Timeout
	Cancelled // by a revoke, loss or stop
	outcomes
)

func (o Outcome) String() string {
	return [outcomes]string{"success", "error", "permanent", "overloaded", "throttled", "panic", "timeout", "cancelled"}[o]
}

// Config names the consumer and its providers, none of them nil.
type Config struct {
	Group, ClientID string
	TracerProvider  trace.TracerProvider
	MeterProvider   metric.MeterProvider
	Propagator      propagation.TextMapPropagator
}

// Telemetry is safe for concurrent use.
type Telemetry struct {
	cfg    Config
	group  attribute.KeyValue
	tracer trace.Tracer
	// placeholder is the provider that tracer came from, if isPlaceholder says so.
	// No span is started for as long as it is the global one.
	placeholder trace.TracerProvider
	meter       metric.Meter
	instruments
	topics sync.Map // topic name to *topic
}

// topic is one topic's attributes, built once.
type topic struct {
	spanName    string
	spanOptions []trace.SpanStartOption // with no spare capacity, so that append copies
	consumed    []metric.AddOption
	dead        []metric.AddOption
	plain       []metric.RecordOption
	durations   [outcomes][]metric.RecordOption
	attempts    [outcomes][]metric.AddOption
	// tally counts the brief successes that the counter of attempts has yet to get.
	tally atomic.Int64
}

// New builds the instruments. Their errors go to otel.Handle.
func New(cfg Config) *Telemetry {
	t := &Telemetry{
		cfg:    cfg,
		group:  semconv.MessagingConsumerGroupName(cfg.Group),
		tracer: cfg.TracerProvider.Tracer(scope, trace.WithSchemaURL(semconv.SchemaURL)),
		meter:  cfg.MeterProvider.Meter(scope, metric.WithSchemaURL(semconv.SchemaURL)),
	}
	if isPlaceholder(cfg.TracerProvider) {
		t.placeholder = cfg.TracerProvider
	}
	t.instruments = newInstruments(t.meter)
	return t
}

func (t *Telemetry) tracing() bool {
	return t.placeholder == nil || otel.GetTracerProvider() != t.placeholder
}

func (t *Telemetry) topic(name string) *topic {
	if known, ok := t.topics.Load(name); ok {
		return known.(*topic)
	}
	destination := semconv.MessagingDestinationName(name)
	process := []attribute.KeyValue{semconv.MessagingSystemKafka, semconv.MessagingOperationName("process"), t.group, destination}
	with := func(more ...attribute.KeyValue) []attribute.KeyValue { return append(more, process...) }
	built := &topic{
		spanName: "process " + name,
		spanOptions: []trace.SpanStartOption{
			trace.WithSpanKind(trace.SpanKindConsumer),
			trace.WithAttributes(with(semconv.MessagingOperationTypeProcess, semconv.MessagingClientID(t.cfg.ClientID))...),
		},
		consumed: []metric.AddOption{metric.WithAttributes(process...)},
		dead:     []metric.AddOption{metric.WithAttributes(t.group, destination)},
		plain:    []metric.RecordOption{metric.WithAttributes(t.group, destination)},
	}
	for o := range outcomes {
		attrs := process
		if o != Success {
			attrs = with(semconv.ErrorTypeKey.String(o.String()))
		}
		built.durations[o] = []metric.RecordOption{metric.WithAttributes(attrs...)}
		built.attempts[o] = []metric.AddOption{metric.WithAttributes(t.group, destination, outcomeKey.String(o.String()))}
	}
	// A rule cannot see the first rise of a counter that did not exist before it.
	t.deadLetters.Add(context.Background(), 0, built.dead...)
	for o := range outcomes {
		t.attempts.Add(context.Background(), 0, built.attempts[o]...)
	}
	known, _ := t.topics.LoadOrStore(name, built)
	return known.(*topic)
}
