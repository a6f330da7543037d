package telemetry

import (
	"context"
	"time"

	"go.opentelemetry.io/otel"
	"go.opentelemetry.io/otel/metric"
	semconv "go.opentelemetry.io/otel/semconv/v1.44.0"
	"go.opentelemetry.io/otel/semconv/v1.44.0/messagingconv"
	"go.opentelemetry.io/otel/trace"

	"github.com/sluice/sluice/internal/engine"
)

// seconds are the conventions' buckets, with more at both ends for slow work.
var seconds = metric.WithExplicitBucketBoundaries(
	0.001, 0.005, 0.01, 0.025, 0.05, 0.075, 0.1, 0.25, 0.5, 0.75, 1, 2.5, 5, 7.5, 10, 30, 60, 300)

type instruments struct {
	duration, queued, drain                  metric.Float64Histogram
	consumed, attempts, deadLetters, commits metric.Int64Counter
	actions, cancelled                       metric.Int64Counter
}

// handled passes an instrument on, and its error to otel.Handle.
func handled[T any](instrument T, err error) T {
	if err != nil {
		otel.Handle(err)
	}
	return instrument
}

func newInstruments(m metric.Meter) instruments {
	histogram := func(name, description string) metric.Float64Histogram {
		return handled(m.Float64Histogram(name, metric.WithUnit("s"), metric.WithDescription(description), seconds))
	}
	counter := func(name, unit, description string) metric.Int64Counter {
		return handled(m.Int64Counter(name, metric.WithUnit(unit), metric.WithDescription(description)))
	}
	return instruments{
		duration:    handled(messagingconv.NewProcessDuration(m, seconds)).Inst(),
		consumed:    handled(messagingconv.NewClientConsumedMessages(m)).Inst(),
		queued:      histogram("sluice.queue.duration", "Time from when a record could run until it started."),
		drain:       histogram("sluice.drain.duration", "Time from a revoke or stop until its partitions were released."),
		attempts:    counter("sluice.attempts", "{attempt}", "Handler calls, by outcome."),
		deadLetters: counter("sluice.dead_letters", "{record}", "Dead letters that the broker acknowledged."),
		actions:     counter("sluice.actions", "{action}", "Retries, skips, pauses and changes of concurrency, by outcome."),
		cancelled:   counter("sluice.drain.cancelled", "{call}", "Handler calls that were still running when DrainTimeout was over."),
		commits:     counter("sluice.commits", "{commit}", "Commit requests, by outcome."),
	}
}

// Called measures a handler call that began at origin plus started.
func (t *Telemetry) Called(ctx context.Context, call *engine.Call, origin time.Time, started time.Duration, outcome Outcome) {
	if !t.duration.Enabled(ctx) && !t.attempts.Enabled(ctx) && !t.queued.Enabled(ctx) {
		return
	}
	topic := t.topic(call.Records[0].Topic)
	took := time.Since(origin) - started
	t.duration.Record(ctx, took.Seconds(), topic.durations[outcome]...)
	t.queued.Record(ctx, call.Queued.Seconds(), topic.plain...)
	// A call with a sampled span may become an exemplar, for which the SDK needs its context.
	if outcome == Success && took < briefCall && !trace.SpanContextFromContext(ctx).IsSampled() {
		topic.tally.Add(1)
	} else {
		t.attempts.Add(ctx, 1, topic.attempts[outcome]...)
	}
}

// briefCall is the length below which a success is first counted in its topic's tally,
// which is much cheaper than the SDK. A call that outlives Run is never that brief.
const briefCall = time.Millisecond

// addTallies empties the tallies into the counter of attempts. That is done at each
// collection and when Run ends, and also at each commit, since an SDK need not call
// back if its views drop every observed instrument.
func (t *Telemetry) addTallies() {
	for _, known := range t.topics.Range {
		topic := known.(*topic)
		if n := topic.tally.Swap(0); n > 0 {
			t.attempts.Add(context.Background(), n, topic.attempts[Success]...)
		}
	}
}

// Consumed counts records that were fetched.
func (t *Telemetry) Consumed(topic string, n int) {
	t.consumed.Add(context.Background(), int64(n), t.topic(topic).consumed...)
}

// DeadLettered counts a dead letter from topic.
func (t *Telemetry) DeadLettered(topic string) {
	t.deadLetters.Add(context.Background(), 1, t.topic(topic).dead...)
}

// Committed counts a commit request.
func (t *Telemetry) Committed(err error) {
	t.addTallies()
	outcome := Success
	if err != nil {
		outcome = Error
	}
	t.commits.Add(context.Background(), 1, metric.WithAttributes(t.group, outcomeKey.String(outcome.String())))
}

// DrainCancelled counts calls for topic that a drain has cancelled.
func (t *Telemetry) DrainCancelled(topic string, calls int64) {
	t.cancelled.Add(context.Background(), calls, metric.WithAttributes(t.group, semconv.MessagingDestinationName(topic)))
}

// Drained measures a hand-over.
func (t *Telemetry) Drained(took time.Duration) {
	t.drain.Record(context.Background(), took.Seconds(), metric.WithAttributes(t.group))
}
