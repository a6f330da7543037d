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

var (
	errHandlerTimeout = fmt.Errorf("parallel: Config.HandlerTimeout is over: %w", context.DeadlineExceeded)
	errGoexit         = errors.New("the handler called runtime.Goexit")
)

// panicError is a panic in user code.
type panicError struct {
	text  string
	stack []byte
}

func (e *panicError) Error() string { return e.text }

// catch, when deferred, turns a panic in the user's function into *err.
func catch(function string, err *error) {
	if value := recover(); value != nil {
		*err = panicked(function, value)
	}
}

func panicked(function string, value any) error {
	return &panicError{fmt.Sprintf("panic in %s: %v", function, value), debug.Stack()}
}

// handle makes one handler call, and sets w.result. No lock is held.
func (c *Consumer) handle(parent context.Context, state *attempt.Context, w *worker, started time.Duration) {
	call := &w.call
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
			w.result = engine.Result{Output: emitted}
		} else {
			v := verdict{Consumer: c, call: call, trace: traced, timedOut: errors.Is(context.Cause(ctx), errHandlerTimeout)}
			if w.result, outcome = v.judge(err, emitted); outcome != telemetry.Success {
				message = output.ErrorText(err)
				if parent.Err() != nil {
					outcome = telemetry.Cancelled
				}
			}
		}
		c.telemetry.Called(traced, call, c.origin, started, outcome)
		telemetry.End(span, outcome, message)
	}()
	if c.cfg.Handler != nil {
		err = c.cfg.Handler(state, call.Records[0])
	} else {
		err = c.cfg.BatchHandler(state, slices.Clone(call.Records))
	}
}
