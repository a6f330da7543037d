package contender

import (
	"context"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/sluice/sluice/integration/internal/workload"
)

func TestLoopRetriesInPlaceByTheRules(t *testing.T) {
	for name, c := range map[string]struct {
		maxAttempts, succeedsAt int
		starts                  []int // in seconds
		finished, buried        bool
	}{
		"until it succeeds":      {succeedsAt: 2, starts: []int{0, 2}, finished: true},
		"until it is given up":   {maxAttempts: 3, starts: []int{0, 2, 5}, finished: true, buried: true},
		"until the member stops": {starts: []int{0, 2, 5, 9, 13}},
	} {
		synctest.Test(t, func(t *testing.T) {
			ctx, cancel := context.WithTimeout(t.Context(), 15*time.Second)
			defer cancel()
			trouble := &workload.Trouble{Timeout: time.Second, Backoff: time.Second, MaxBackoff: 3 * time.Second, MaxAttempts: c.maxAttempts}
			var starts []int
			began, buried := time.Now(), false
			finished := retry(ctx, trouble, &kgo.Record{}, func(ctx context.Context, _ []byte) error {
				if starts = append(starts, int(time.Since(began).Seconds())); len(starts) != c.succeedsAt {
					<-ctx.Done()
				}
				return ctx.Err()
			}, func(context.Context, *kgo.Record) error {
				buried = true
				return nil
			})
			if !slices.Equal(starts, c.starts) || finished != c.finished || buried != c.buried {
				t.Errorf("%s: got calls at %v, finished %v, buried %v; want %+v", name, starts, finished, buried, c)
			}
		})
	}
}
