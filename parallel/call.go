package parallel

import (
	"context"
	"errors"
	"fmt"
	"runtime/debug"
	"slices"
	"time"

	"go.opentelemetry.io/otel/trace"

	"github.com/sluice/sluice/internal/attempt"
	"github.com/sluice/sluice/internal/engine"
	"github.com/sluice/sluice/internal/output"
	"github.com/sluice/sluice/internal/telemetry"
)

var errHandlerTimeout = fmt.Errorf("parallel: Config.HandlerTimeout is over: %w", context.DeadlineExceeded)

// panicError is a panic in user code.
type panicError struct {
	text  string
	stack []byte
}

func (e *panicError) Error() string { return e.text }

// catch, when deferred, turns a panic in the user's function into *err.
func catch(function string, err *error) {
	if value := recover(); value != nil {
		*err = &panicError{fmt.Sprintf("panic in %s: %v", function, value), debug.Stack()}
	}
}

// handle makes one handler call. No lock is held.
func (c *Consumer) handle(parent context.Context, state *attempt.Context, call *engine.Call, started time.Duration) engine.Result {
	var traced context.Context
	var span trace.Span
	if c.cfg.Handler != nil {
		traced, span = c.telemetry.StartRecord(parent, call)
	} else {
		traced, span = c.telemetry.StartBatch(parent, call)
	}
	ctx := traced
	if c.cfg.HandlerTimeout > 0 {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeoutCause(ctx, c.cfg.HandlerTimeout, errHandlerTimeout)
		defer cancel()
	}
	state.Context, state.Settings, state.Number = ctx, &c.emit, call.Attempt

	err := c.invoke(state, call)
	emitted, invalid := state.End()
	if invalid != nil {
		err = Permanent(invalid)
	}
	result, outcome, message := engine.Result{Output: emitted}, telemetry.Success, ""
	if err != nil {
		v := verdict{Consumer: c, call: call, trace: traced, timedOut: errors.Is(context.Cause(ctx), errHandlerTimeout)}
		if result, outcome = v.judge(err, emitted); outcome != telemetry.Success {
			message = output.ErrorText(err)
			if parent.Err() != nil {
				outcome = telemetry.Cancelled
			}
		}
	}
	c.telemetry.Called(traced, call, c.origin, started, outcome)
	telemetry.End(span, outcome, message)
	return result
}

func (c *Consumer) invoke(ctx context.Context, call *engine.Call) (err error) {
	defer catch("the handler", &err)
	if c.cfg.Handler != nil {
		return c.cfg.Handler(ctx, call.Records[0])
	}
	return c.cfg.BatchHandler(ctx, slices.Clone(call.Records))
}
