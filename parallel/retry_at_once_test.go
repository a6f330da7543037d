package parallel_test

import (
	"context"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/sluice/sluice/parallel"
)

func TestARepeatedRetryAfterOfNoTimeWaitsAsBackoffDoes(t *testing.T) {
	past := parallel.RetryAfter(-time.Second, errDeclined)
	for name, c := range map[string]struct {
		err     error
		batches bool
	}{
		"zero":           {err: parallel.RetryAfter(0, nil)},
		"less than zero": {err: past},
		"overloaded":     {err: parallel.Overloaded(past)},
		"a whole batch":  {past, true},
		"one of a batch": {parallel.BatchErrors{0: past}, true},
	} {
		t.Run(name, func(t *testing.T) {
			onFakeTime(t, 1, func(t *testing.T, k *cluster) {
				var j journal
				answer := func() error {
					if j.count() > 4 {
						return nil
					}
					return c.err
				}
				cfg := parallel.Config{MaxAttempts: 1, DeadLetterTopic: deadTopic, Backoff: func(attempt int, _ error) time.Duration { return time.Duration(attempt) * time.Second }}
				if c.batches {
					cfg.BatchSize, cfg.BatchHandler = 1, j.batchHandler(func(context.Context, []*kgo.Record) error { return answer() })
				} else {
					cfg.Handler = j.handler(func(context.Context, *kgo.Record) error { return answer() })
				}
				k.produce(spelled("a")...)
				s := k.start(cfg).awaitFinished(1)
				wantSame(t, "waits", j.gaps(), 0, time.Second, 2*time.Second, 3*time.Second)
				wantIs(t, "failed attempts", s.FailedAttempts, 0)
			})
		})
	}
}
