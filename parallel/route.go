package parallel

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"go.opentelemetry.io/otel/trace"

	"github.com/sluice/sluice/internal/attempt"
	"github.com/sluice/sluice/internal/engine"
	"github.com/sluice/sluice/internal/report/fault"
	"github.com/sluice/sluice/internal/report/telemetry"
)

var (
	errHandlerTimeout = fmt.Errorf("parallel: Config.HandlerTimeout is over: %w", context.DeadlineExceeded)
	errGoexit         = errors.New("the handler called runtime.Goexit")
)

// route is the user's code for some topics, and the rules for calling it. It
// does not change after New, and is safe for concurrent use.
type route struct {
	describer
	// Exactly one of the handlers is set.
	handler         Handler
	batchHandler    BatchHandler
	timeout         time.Duration
	concurrency     int // its own cap, or 0
	backoff         func(attempt int, err error) time.Duration
	deadLetterTopic string
	spare           int64 // for engine.Assignment

	emit      *attempt.Settings
	telemetry *telemetry.Telemetry
	problems  *problems
}

func newRoute(s *shared, cfg Config, r Route, emit *attempt.Settings) *route {
	return &route{
		describer: describer{
			turn: &s.describing, ordering: r.Ordering, keyFunc: r.KeyFunc, tenants: r.tenantNamer(),
			delay: r.Delay, maxDelay: cfg.MaxDelay, dueAt: r.DueAt, origin: s.core.origin,
			charger: newCharger(slices.Concat(cfg.Limits, r.Limits)),
		},
		handler: r.Handler, batchHandler: r.BatchHandler, spare: r.engineConfig().Spare(),
		timeout: r.HandlerTimeout, concurrency: r.Concurrency, backoff: r.Backoff, deadLetterTopic: r.DeadLetterTopic,
		emit: emit, telemetry: s.telemetry, problems: s.problems,
	}
}

// handle makes one handler call, with state as its context. No lock is held.
// It fills in a result that has no output yet instead of returning one, because a
// handler may end the goroutine with runtime.Goexit.
func (r *route) handle(parent context.Context, state *attempt.Context, call *engine.Call, started time.Duration, result *engine.Result) {
	var traced context.Context
	var span trace.Span
	if r.handler != nil {
		traced, span = r.telemetry.StartRecord(parent, call)
	} else {
		traced, span = r.telemetry.StartBatch(parent, call)
	}
	ctx := traced
	if r.timeout > 0 {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeoutCause(ctx, r.timeout, errHandlerTimeout)
		defer cancel()
	}
	state.Context, state.Settings, state.Number = ctx, r.emit, call.Attempt

	err := errGoexit
	defer func() {
		if value := recover(); value != nil {
			err = panicked("the handler", value)
		}
		emitted, invalid := state.End()
		if invalid != nil {
			err = Permanent(invalid)
		}
		outcome, message := telemetry.Success, ""
		if err == nil {
			if result.Failure = nil; len(emitted.Records) > 0 {
				result.Output, result.Owners = emitted.Records, emitted.Owners
			}
		} else {
			v := verdict{route: r, call: call, trace: traced, timedOut: errors.Is(context.Cause(ctx), errHandlerTimeout)}
			if *result, outcome = v.judge(err, emitted); outcome != telemetry.Success {
				if span != nil {
					message = fault.Text(err)
				}
				if parent.Err() != nil {
					outcome = telemetry.Cancelled
				}
			}
		}
		r.telemetry.Called(traced, call, r.origin, started, outcome)
		telemetry.End(span, outcome, message)
	}()
	if r.handler != nil {
		err = r.handler(state, call.Records[0])
	} else {
		state.Batch = len(call.Records)
		err = r.batchHandler(state, slices.Clone(call.Records))
	}
}
