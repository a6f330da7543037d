// Package clock waits between retries.
package clock

import (
	"context"
	"time"
)

// Sleep waits for d or the end of ctx, and reports whether it lasted.
func Sleep(ctx context.Context, d time.Duration) bool {
	select {
	case <-ctx.Done():
		return false
	case <-time.After(d):
		return true
	}
}

// Doubled returns the wait that follows wait, of some that double from first up to last.
func Doubled(wait, first, last time.Duration) time.Duration { return min(max(2*wait, first), last) }
