package parallel

import (
	"context"
	"errors"
	"fmt"
	"net"
	"time"

	"github.com/sluice/sluice/internal/attempt"
	"github.com/sluice/sluice/internal/engine"
	"github.com/sluice/sluice/internal/report/fault"
	"github.com/sluice/sluice/internal/report/telemetry"
)

// verdict turns a handler's error into plain data for the engine. An error's
// methods and Config.Backoff are user code, which must not run under the lock.
type verdict struct {
	route    *route
	call     *engine.Call
	trace    context.Context
	timedOut bool
}

func (v verdict) judge(err error, emitted attempt.Output) (result engine.Result, outcome telemetry.Outcome) {
	var broken error // as when the error is a nil pointer
	func() {
		defer catch("a method of the handler's error", &broken)
		result, outcome = v.read(err, emitted)
	}()
	if broken != nil {
		return engine.Result{Failure: v.failure(broken, v.call.Round)}, telemetry.Panic
	}
	return result, outcome
}

func (v verdict) read(err error, emitted attempt.Output) (engine.Result, telemetry.Outcome) {
	named, direct := batchErrors(err)
	if v.route.batchHandler == nil {
		named, direct = nil, false
	}
	var each map[int]*engine.Failure
	if len(named) > 0 {
		each = make(map[int]*engine.Failure, len(named))
	}
	for i, cause := range named {
		if cause == nil {
			continue
		}
		if i < 0 || i >= len(v.call.Records) {
			// Nobody can tell which records succeeded.
			err, each, direct = fmt.Errorf("BatchErrors has index %d, want 0 to %d: %w", i, len(v.call.Records)-1, err), nil, false
			break
		}
		if IsPermanent(err) {
			cause = Permanent(cause)
		} else if delay, ok := RetryDelay(err); ok {
			cause = RetryAfter(delay, cause)
		}
		if IsOverloaded(err) {
			cause = Overloaded(cause)
		}
		each[i] = v.failure(cause, v.call.Attempts[i])
	}
	switch {
	case len(each) > 0:
		return engine.Result{Each: each, Output: emitted.Records, Owners: emitted.Owners}, telemetry.Error
	case direct:
		return engine.Result{Output: emitted.Records, Owners: emitted.Owners}, telemetry.Success
	}

	f := v.failure(err, v.call.Round)
	outcome := telemetry.Error
	switch _, isPanic := errors.AsType[*panicError](err); {
	case isPanic:
		outcome = telemetry.Panic
	case f.Permanent:
		outcome = telemetry.Permanent
	case v.timedOut:
		outcome = telemetry.Timeout
	case f.Overloaded:
		outcome = telemetry.Overloaded
	case f.Free:
		outcome = telemetry.Throttled
	}
	return engine.Result{Failure: f}, outcome
}

// batchErrors returns the BatchErrors that err is, directly or under wrappers.
// One that is joined with other errors does not tell the whole story, so it
// does not count.
func batchErrors(err error) (named BatchErrors, direct bool) {
	for direct = true; err != nil; err, direct = errors.Unwrap(err), false {
		if named, ok := err.(BatchErrors); ok { //nolint:errorlint // errors.As would look into joined errors
			return named, direct
		}
	}
	return nil, false
}

func (v verdict) failure(err error, attempt int) *engine.Failure {
	f := &engine.Failure{Err: err, Text: fault.Text(err), Permanent: IsPermanent(err), TimedOut: v.timedOut || isTimeout(err)}
	if undecoded, ok := markOf[*decodeError](err); ok {
		f.Final = undecoded.final
	}
	if v.route.handler != nil { // a batch's span is in no record's trace
		f.Trace = v.trace
	}
	attempt = max(attempt, v.call.Probes+1) // probes take different records, and their gaps must grow
	if IsOverloaded(err) && !f.Permanent && !v.timedOut {
		f.Overloaded, f.Free = true, true
		attempt += v.call.Refusals // so that the backoff grows
	}
	switch delay, asked := RetryDelay(err); {
	case f.Permanent:
	case !asked:
		f.Wait, f.Backoff = v.wait(attempt, err), attempt
	case delay > 0:
		f.Wait, f.Free = delay, !v.timedOut
	default:
		// Only the first retry is at once, or the calls would follow each other in a tight loop.
		if f.AtOnce, f.Free = v.call.AtOnce+1, !v.timedOut; f.AtOnce > 1 {
			f.Wait = v.wait(f.AtOnce-1, err)
		}
	}
	return f
}

// wait is what the route's Backoff says, or the default if that panics.
func (v verdict) wait(attempt int, cause error) time.Duration {
	wait, broken := v.backoff(attempt, cause)
	if broken != nil {
		v.route.problems.Set(subjectBackoff, broken)
		return defaultBackoff(attempt, cause)
	}
	return wait
}

// isTimeout reports whether err wraps a timeout of the handler's own, such as
// context.DeadlineExceeded or that of an http.Client.
func isTimeout(err error) bool {
	timeout, ok := markOf[net.Error](err)
	return ok && timeout.Timeout()
}

func (v verdict) backoff(attempt int, cause error) (wait time.Duration, err error) {
	defer catch("Config.Backoff", &err)
	return v.route.backoff(attempt, cause), nil
}
