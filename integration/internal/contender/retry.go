package contender

import (
	"context"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/sluice/sluice/integration/internal/workload"
)

// retry works r in place by the rules of t, until it has succeeded or bury has made
// a dead letter of it. It is false if ctx ended first.
func retry(ctx context.Context, t *workload.Trouble, r *kgo.Record, handle Handler, bury func(context.Context, *kgo.Record) error) bool {
	for attempt := 1; ; attempt++ {
		if callWithin(ctx, t.Timeout, handle, r.Value) == nil {
			return true
		}
		if t.MaxAttempts > 0 && attempt >= t.MaxAttempts && bury(ctx, r) == nil {
			return true
		}
		select {
		case <-ctx.Done():
			return false
		case <-time.After(t.Wait(attempt)):
		}
	}
}

func callWithin(ctx context.Context, timeout time.Duration, handle Handler, value []byte) error {
	if timeout > 0 {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, timeout)
		defer cancel()
	}
	return handle(ctx, value)
}
