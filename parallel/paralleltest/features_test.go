package paralleltest_test

import (
	"context"
	"slices"
	"strconv"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/sluice/sluice/parallel"
	"github.com/sluice/sluice/parallel/paralleltest"
)

// Key 7 fails for the first minutes, and a deploy falls within them.
func TestWaitOutlastsAStuckKeyBesideEachFeature(t *testing.T) {
	const count = 600
	for name, change := range map[string]func(*parallel.Config){
		"parking":      func(c *parallel.Config) { c.MaxBufferedRecords, c.Concurrency = 8, 4 },
		"transactions": func(c *parallel.Config) { c.TransactionalIDPrefix = "txn" },
		"tenants":      func(c *parallel.Config) { c.TenantFunc = func(r *kgo.Record) string { return string(r.Key) } },
		"a limit":      func(c *parallel.Config) { c.Limits = []parallel.Limit{{Name: "quota", Rate: 3}} },
		"batches": func(c *parallel.Config) {
			one := c.Handler
			c.Handler, c.BatchHandler = nil, func(ctx context.Context, batch []*kgo.Record) error {
				for _, r := range batch {
					if err := one(ctx, r); err != nil {
						return err
					}
				}
				return nil
			}
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			synctest.Test(t, func(t *testing.T) {
				mended := time.Now().Add(2 * time.Minute)
				cfg := parallel.Config{Topics: []string{"orders"}, Delay: time.Minute, Handler: func(ctx context.Context, r *kgo.Record) error {
					if string(r.Key) == "7" && time.Now().Before(mended) {
						return errDown
					}
					return forward("mail")(ctx, r)
				}}
				change(&cfg)
				h := paralleltest.Start(t, cfg)
				h.Produce(numbered("", count)...)
				time.Sleep(90 * time.Second)
				h.Restart()
				h.Wait()

				got, byKey := h.Records("mail"), map[string][]int{}
				for _, r := range got {
					n, _ := strconv.Atoi(string(r.Value))
					if byKey[string(r.Key)] = append(byKey[string(r.Key)], n); !slices.IsSorted(byKey[string(r.Key)]) {
						t.Fatalf("key %s has come in the order %v", r.Key, byKey[string(r.Key)])
					}
				}
				if len(got) != count {
					t.Errorf("%d records have come through, want %d", len(got), count)
				}
			})
		})
	}
}

func TestWaitReturnsOnceAnOperatorHasSkippedWhatFailedForGood(t *testing.T) {
	onBothClocks(t, func(t *testing.T) {
		h := paralleltest.Start(t, parallel.Config{Topics: []string{"orders"}, Handler: func(ctx context.Context, r *kgo.Record) error {
			if r.Offset == 0 {
				return parallel.Permanent(errDown)
			}
			return forward("mail")(ctx, r)
		}})
		h.Produce(numbered("", 100)...)
		for h.Consumer().Stats().Waiting.Failed == 0 {
			time.Sleep(time.Millisecond)
		}
		if err := h.Consumer().Skip(t.Context(), parallel.Position{Topic: "orders"}); err != nil {
			t.Fatal(err)
		}
		if h.Wait(); len(h.Records("mail")) != 99 {
			t.Errorf("%d records have come through, want 99", len(h.Records("mail")))
		}
	})
}

func TestWaitOutlastsLongWaitsBetweenAttemptsAndStillGivesUp(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		cfg      parallel.Config
		err      error
		failures int
		want     string
	}{
		"Backoff":  {cfg: parallel.Config{MaxAttempts: 4, Backoff: func(int, error) time.Duration { return 50 * time.Minute }}, err: errDown, failures: 3},
		"for ever": {err: parallel.RetryAfter(70*time.Minute, errDown), failures: 1000, want: "nothing has got through"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			synctest.Test(t, func(t *testing.T) {
				c.cfg.Topics, c.cfg.DeadLetterTopic, c.cfg.CommitInterval = []string{"orders"}, "dead", time.Minute
				c.cfg.Handler = func(context.Context, *kgo.Record) error {
					if c.failures--; c.failures < 0 {
						return nil
					}
					return c.err
				}
				message := failureOf(t, func(t testing.TB) {
					h := paralleltest.Start(t, c.cfg, unhurried...)
					h.Produce(&kgo.Record{})
					h.Wait()
				})
				if (message == "") != (c.want == "") || !strings.Contains(message, c.want) {
					t.Errorf("the failure is %q, want %q", message, c.want)
				}
			})
		})
	}
}
