package telemetry

import (
	"context"
	"strconv"

	"github.com/twmb/franz-go/pkg/kgo"
	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/codes"
	semconv "go.opentelemetry.io/otel/semconv/v1.44.0"
	"go.opentelemetry.io/otel/trace"

	"github.com/sluice/sluice/internal/engine"
	"github.com/sluice/sluice/internal/records"
)

// Extract returns ctx with the trace and baggage in r's headers.
func (t *Telemetry) Extract(ctx context.Context, r *kgo.Record) context.Context {
	if len(r.Headers) == 0 {
		return ctx
	}
	return t.cfg.Propagator.Extract(ctx, records.Headers{Record: r})
}

// StartRecord starts the span of a call for one record, as a child of the
// record's context. The span is nil when there is no tracer provider.
func (t *Telemetry) StartRecord(ctx context.Context, call *engine.Call) (context.Context, trace.Span) {
	r := call.Records[0]
	ctx = t.Extract(ctx, r)
	if !t.tracing() {
		return ctx, nil
	}
	attrs := []attribute.KeyValue{
		semconv.MessagingDestinationPartitionID(strconv.Itoa(int(r.Partition))),
		semconv.MessagingKafkaOffsetKey.Int64(r.Offset),
		semconv.MessagingMessageBodySize(len(r.Value)),
	}
	if r.Value == nil {
		attrs = append(attrs, semconv.MessagingKafkaMessageTombstone(true))
	}
	var links []trace.Link
	if origin := trace.SpanContextFromContext(ctx); origin.IsValid() {
		links = append(links, trace.Link{SpanContext: origin})
	}
	return t.start(ctx, call, attrs, links)
}

// StartBatch starts the span of a batch, which links to each record's context.
func (t *Telemetry) StartBatch(ctx context.Context, call *engine.Call) (context.Context, trace.Span) {
	if !t.tracing() {
		return ctx, nil
	}
	var links []trace.Link
	for _, r := range call.Records {
		if origin := trace.SpanContextFromContext(t.Extract(ctx, r)); origin.IsValid() {
			links = append(links, trace.Link{SpanContext: origin, Attributes: []attribute.KeyValue{
				semconv.MessagingDestinationPartitionID(strconv.Itoa(int(r.Partition))),
				semconv.MessagingKafkaOffsetKey.Int64(r.Offset),
			}})
		}
	}
	return t.start(ctx, call, []attribute.KeyValue{semconv.MessagingBatchMessageCount(len(call.Records))}, links)
}

func (t *Telemetry) start(ctx context.Context, call *engine.Call, attrs []attribute.KeyValue, links []trace.Link) (context.Context, trace.Span) {
	topic := t.topic(call.Records[0].Topic)
	attrs = append(attrs, attemptKey.Int(call.Attempt), queuedKey.Float64(call.Queued.Seconds()))
	return t.tracer.Start(ctx, topic.spanName,
		trace.WithSpanKind(trace.SpanKindConsumer), topic.spanAttrs, trace.WithAttributes(attrs...), trace.WithLinks(links...))
}

// StartDeadLetter starts the span of a dead letter, and writes its context into
// the letter's headers. failed is the context of the last attempt, or nil.
func (t *Telemetry) StartDeadLetter(failed context.Context, letter *kgo.Record) trace.Span {
	if failed == nil {
		failed = t.Extract(context.Background(), letter)
	}
	ctx, span := t.tracer.Start(failed, "send "+letter.Topic, trace.WithSpanKind(trace.SpanKindProducer), trace.WithAttributes(
		semconv.MessagingSystemKafka, semconv.MessagingOperationName("send"), semconv.MessagingOperationTypeSend,
		semconv.MessagingDestinationName(letter.Topic), semconv.MessagingClientID(t.cfg.ClientID),
	))
	t.cfg.Propagator.Inject(ctx, records.Headers{Record: letter})
	return span
}

// End ends a span, which may be nil. message is the error's, unless it succeeded.
func End(span trace.Span, outcome Outcome, message string) {
	if span == nil {
		return
	}
	if outcome != Success {
		span.SetAttributes(semconv.ErrorTypeKey.String(outcome.String()))
		span.AddEvent(semconv.ExceptionEventName, trace.WithAttributes(semconv.ExceptionMessage(message)))
		span.SetStatus(codes.Error, message)
	}
	span.End()
}
