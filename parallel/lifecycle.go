package parallel

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/sluice/sluice/internal/engine"
)

// maxNamed is how many abandoned handlers and failed commits Run's error names.
const maxNamed = 20

var errAbandoned = errors.New("its handler ignored the cancelled context and was abandoned; the record will run again unless it was skipped")

// lifecycle knows whether the Consumer runs, and collects the errors that Run returns.
type lifecycle struct {
	core *core

	// begin sets these before any goroutine starts.
	values   context.Context // Run's context without its cancellation
	stopping context.Context // ends when the stop begins
	cancel   context.CancelFunc

	// core.mu guards these.
	state    string
	finished bool // a job has reached its end
	failures []error
}

// begin starts the run, and reports whether it is the first.
func (l *lifecycle) begin(ctx context.Context) (first bool) {
	l.core.locked(func() {
		if first = l.state == StateNew; first {
			l.state, l.values = StateRunning, context.WithoutCancel(ctx)
			l.stopping, l.cancel = context.WithCancel(ctx)
		}
	})
	return first
}

// running reports whether the run has begun and its stop has not. core.mu is held.
func (l *lifecycle) running() bool { return l.state == StateRunning }

// stop begins to drain every partition, unless the stop has already begun.
func (l *lifecycle) stop() { l.core.update(l.drain) }

// finish stops a job that has reached its end.
func (l *lifecycle) finish() {
	l.core.update(func(e *engine.Engine, now time.Duration) {
		l.finished = true
		l.drain(e, now)
	})
}

// interrupt makes Run say so if its context has ended before the job has.
func (l *lifecycle) interrupt(ctx context.Context) {
	why := ctx.Err()
	if cause := context.Cause(ctx); !errors.Is(cause, why) {
		why = fmt.Errorf("%w: %w", why, cause)
	}
	l.core.locked(func() {
		if why != nil && !l.finished {
			l.failures = append(l.failures, fmt.Errorf("parallel: the job was stopped before it reached the end of the logs: %w", why))
		}
	})
}

// fail stops the run because of err. Only the first cause is kept, since the
// later ones tend to follow from it.
func (l *lifecycle) fail(err error) {
	l.core.update(func(e *engine.Engine, now time.Duration) {
		if len(l.failures) == 0 {
			l.failures = append(l.failures, fmt.Errorf("parallel: %w", err))
		}
		l.drain(e, now)
	})
}

func (l *lifecycle) drain(e *engine.Engine, now time.Duration) {
	if l.running() {
		l.state = StateStopping
		e.Revoke(now, e.Owned(), ErrStopped)
		l.cancel()
	}
}

// addFailure adds err to what Run returns.
func (l *lifecycle) addFailure(err error) {
	l.core.locked(func() { l.failures = append(l.failures, err) })
}

// lastCommitFailed makes Run return err if the commit was part of the stop. core.mu is held.
func (l *lifecycle) lastCommitFailed(tp engine.TopicPartition, err error) {
	if !l.running() && len(l.failures) < maxNamed {
		l.failures = append(l.failures, fmt.Errorf("parallel: the last commit of %s failed, so records will repeat: %w", tp, err))
	}
}

// end notes that Run returns.
func (l *lifecycle) end() {
	l.cancel()
	l.core.locked(func() { l.state = StateStopped })
}

// result is Run's error.
func (l *lifecycle) result() error {
	var failures []error
	var abandoned []engine.Abandoned
	l.core.update(func(e *engine.Engine, _ time.Duration) { failures, abandoned = slices.Clone(l.failures), e.Abandoned() })
	for _, a := range abandoned[:min(len(abandoned), maxNamed)] {
		failures = append(failures, fmt.Errorf("parallel: %w", &RecordError{a.Topic, a.Partition, a.Offset, errAbandoned}))
	}
	if more := len(abandoned) - maxNamed; more > 0 {
		failures = append(failures, fmt.Errorf("parallel: %d more handlers were abandoned", more))
	}
	return errors.Join(failures...)
}
