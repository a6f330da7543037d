package paralleltest_test

import (
	"context"
	"errors"
	"fmt"
	"runtime"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/sluice/sluice/parallel"
	"github.com/sluice/sluice/parallel/paralleltest"
)

var errDown = errors.New("the shop is down")

// unhurried are options that make hours of fake time cheap.
var unhurried = []kgo.Opt{kgo.FetchMaxWait(time.Minute), kgo.HeartbeatInterval(time.Minute), kgo.SessionTimeout(5 * time.Minute)}

func numbered(topic string, count int) (records []*kgo.Record) {
	for i := range count {
		records = append(records, &kgo.Record{Topic: topic, Key: fmt.Append(nil, i%50), Value: fmt.Append(nil, i)})
	}
	return records
}

func values(records []*kgo.Record) (list []string) {
	for _, r := range records {
		list = append(list, string(r.Value))
	}
	return list
}

func forward(topic string) parallel.Handler {
	return func(ctx context.Context, r *kgo.Record) error {
		return parallel.Emit(ctx, &kgo.Record{Topic: topic, Key: r.Key, Value: r.Value})
	}
}

// onBothClocks runs a test on the real clock, and inside testing/synctest.
func onBothClocks(t *testing.T, test func(*testing.T)) {
	t.Parallel()
	t.Run("real", test)
	t.Run("fake", func(t *testing.T) { synctest.Test(t, test) })
}

func TestWaitFollowsRecordsThroughRoutesTransactionsAndARestart(t *testing.T) {
	onBothClocks(t, func(t *testing.T) {
		for _, prefix := range []string{"", "txn"} {
			h := paralleltest.Start(t, parallel.Config{TransactionalIDPrefix: prefix, Routes: []parallel.Route{
				{Topics: []string{"orders"}, Handler: forward("invoices")},
				{Topics: []string{"invoices"}, Handler: forward("mail")},
			}}, kgo.SeedBrokers("unused.invalid:9092"))
			h.Wait()
			h.Produce(numbered("orders", 100)...)
			first := h.Consumer()
			if h.Restart(); h.Consumer() == first {
				t.Error("the consumer is the same after a restart")
			}
			h.Produce(numbered("orders", 100)...)
			if h.Wait(); len(h.Records("mail")) != 200 || h.Records("unused") != nil {
				t.Errorf("with the prefix %q, %d records have come through", prefix, len(h.Records("mail")))
			}
		}
	})
}

func TestTopicsThatAPatternMatchesAreWaitedFor(t *testing.T) {
	onBothClocks(t, func(t *testing.T) {
		h := paralleltest.Start(t, parallel.Config{Topics: []string{"^shop-"}, Handler: forward("all")}, kgo.ConsumeRegex())
		h.Produce(&kgo.Record{Topic: "shop-a", Value: []byte("tea")}, &kgo.Record{Topic: "other"})
		if h.Wait(); !slices.Equal(values(h.Records("all")), []string{"tea"}) {
			t.Errorf("the output is %q", values(h.Records("all")))
		}
	})
}

func TestHoursOfRetriesAndDelaysPassOnFakeTime(t *testing.T) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		began := time.Now()
		h := paralleltest.Start(t, parallel.Config{
			Topics: []string{"orders"}, DeadLetterTopic: "dead", RetryFor: 10 * time.Minute, Delay: 20 * time.Minute,
			Handler: func(_ context.Context, r *kgo.Record) error {
				if string(r.Value) == "7" {
					return errDown
				}
				return nil
			},
		})
		h.Produce(numbered("", 20)...)
		if h.Wait(); !slices.Equal(values(h.Records("dead")), []string{"7"}) || time.Since(began) < 30*time.Minute {
			t.Errorf("after %v the dead letters are %q", time.Since(began), values(h.Records("dead")))
		}
	})
}

// failing is a test that is expected to fail.
type failing struct {
	testing.TB
	message string
}

func (f *failing) Fatalf(format string, args ...any) {
	f.message = fmt.Sprintf(format, args...)
	runtime.Goexit()
}

func failureOf(t *testing.T, test func(testing.TB)) string {
	f, done := &failing{TB: t}, make(chan struct{})
	go func() {
		defer close(done)
		test(f)
	}()
	<-done
	return f.message
}

func TestAFailureSaysWhatIsStuckAndWhy(t *testing.T) {
	waitFor := func(cfg parallel.Config, err error) func(testing.TB) {
		cfg.Topics, cfg.Handler = []string{"orders"}, func(context.Context, *kgo.Record) error {
			return err
		}
		return func(t testing.TB) {
			h := paralleltest.Start(t, cfg, unhurried...)
			h.Produce(numbered("", 1000)...)
			h.Wait()
		}
	}
	for name, c := range map[string]struct {
		test func(testing.TB)
		want []string
	}{
		"no dead letters": {waitFor(parallel.Config{}, parallel.Permanent(errDown)), []string{"failed for good", "orders at offset 0, with 19 behind it", errDown.Error()}},
		"an outage":       {waitFor(parallel.Config{MaxAttempts: 2, DeadLetterTopic: "dead", CommitInterval: time.Minute}, errDown), []string{"for 2h0m0s", "spared", errDown.Error()}},
		"bad settings":    {waitFor(parallel.Config{Concurrency: -1}, nil), []string{"Config.Concurrency is -1"}},
		"no topic": {func(t testing.TB) {
			paralleltest.Start(t, parallel.Config{Topics: []string{"a", "b"}, Handler: forward("c")}).Produce(&kgo.Record{})
		}, []string{`no Topic, want one of ["a" "b"]`}},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			synctest.Test(t, func(t *testing.T) {
				message := failureOf(t, c.test)
				for _, want := range c.want {
					if !strings.Contains(message, want) {
						t.Errorf("the failure lacks %q:\n%s", want, message)
					}
				}
			})
		})
	}
}
