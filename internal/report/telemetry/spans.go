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
	options := t.topic(r.Topic).spanOptions
	if origin := trace.SpanContextFromContext(ctx); origin.IsValid() {
		options = append(options, trace.WithLinks(trace.Link{SpanContext: origin}))
	}
	ctx, span := t.start(ctx, call, options)
	if span.IsRecording() {
		span.SetAttributes(
			semconv.MessagingDestinationPartitionID(strconv.Itoa(int(r.Partition))),
			semconv.MessagingKafkaOffsetKey.Int64(r.Offset),
			semconv.MessagingMessageBodySize(len(r.Value)),
		)
		if r.Value == nil {
			span.SetAttributes(semconv.MessagingKafkaMessageTombstone(true))
		}
	}
	return ctx, span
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
	return t.start(ctx, call, append(t.topic(call.Records[0].Topic).spanOptions,
		trace.WithAttributes(semconv.MessagingBatchMessageCount(len(call.Records))), trace.WithLinks(links...)))
}

// start starts a call's span. What differs from record to record is added only once
// the span has been sampled, since building it costs more than the rest.
func (t *Telemetry) start(ctx context.Context, call *engine.Call, options []trace.SpanStartOption) (context.Context, trace.Span) {
	ctx, span := t.tracer.Start(ctx, t.topic(call.Records[0].Topic).spanName, options...)
	if span.IsRecording() {
		span.SetAttributes(attemptKey.Int(call.Attempt), queuedKey.Float64(call.Queued.Seconds()))
	}
	return ctx, span
}

// StartDeadLetter starts the span of a dead letter, and writes its context into
// the letter's headers. failed is the context of the last attempt, or nil.
// The span is nil when there is no tracer provider.
func (t *Telemetry) StartDeadLetter(failed context.Context, letter *kgo.Record) trace.Span {
	if failed == nil {
		failed = t.Extract(context.Background(), letter)
	}
	if !t.tracing() {
		t.cfg.Propagator.Inject(failed, records.Headers{Record: letter})
		return nil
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
