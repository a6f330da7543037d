package status_test

import (
	"context"
	"fmt"
	"log/slog"
	"math"
	"net/http/httptest"
	"sync"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/sluice/sluice/parallel"
	"github.com/sluice/sluice/parallel/status"
)

func TestReadersShareAListOfManyLanesUntilOneOfThemActs(t *testing.T) {
	withService(t, 1, func(_ *testing.T, s *service) {
		s.write(0, "bad-#", 2000)
		s.start(parallel.Config{DisableBreaker: true, Handler: s.refusing(0), Backoff: func(int, error) time.Duration { return time.Hour }})
		s.handler = status.Handler(s.Consumer, everything)
		s.ask(everything, get("?list=lanes"), 200, "of 2,000")
		s.write(0, "bad", 1)
		time.Sleep(50 * time.Millisecond)
		s.ask(everything, get("?list=lanes"), 200, "of 2,000")
		s.ask(everything, post("do=resume"), 200, "of 2,001")
		s.write(0, "bad-too", 1)
		time.Sleep(time.Second)
		s.ask(everything, get("?list=lanes"), 200, "of 2,002")
	})
}

// Each of the lanes has an error of its own, and a tenant of its own.
func BenchmarkAHundredThousandFailingLanes(b *testing.B) {
	const lanes, partitions = 100_000, 12
	check := func(err error) {
		if err != nil {
			b.Fatal(err)
		}
	}
	cluster, err := kfake.NewCluster(kfake.NumBrokers(1), kfake.SeedTopics(partitions, "orders"))
	check(err)
	defer cluster.Close()
	seeds := kgo.SeedBrokers(cluster.ListenAddrs()...)
	client, err := kgo.NewClient(seeds, kgo.DefaultProduceTopic("orders"))
	check(err)
	defer client.Close()
	records := make([]*kgo.Record, lanes)
	for i := range records {
		records[i] = kgo.KeyStringRecord(fmt.Sprint("user-", i), "")
	}
	check(client.ProduceSync(b.Context(), records...).FirstErr())
	c, err := parallel.New(parallel.Config{
		Group: "mailer", Topics: []string{"orders"}, Logger: slog.New(slog.DiscardHandler), MaxBufferedRecords: 2 * lanes,
		TenantFunc: func(r *kgo.Record) string { return string(r.Key) },
		Handler: func(_ context.Context, r *kgo.Record) error {
			return parallel.RetryAfter(time.Hour, fmt.Errorf("the API answered 429 for %s", r.Key))
		},
	}, seeds)
	check(err)
	ctx, cancel := context.WithCancel(b.Context())
	var running sync.WaitGroup
	running.Go(func() { _ = c.Run(ctx) }) // a failure shows as a wait that does not end
	defer running.Wait()
	defer cancel()
	for c.Stats().Waiting.Backoff < lanes {
		time.Sleep(100 * time.Millisecond)
	}

	shared := status.Handler(c, everything)
	for name, step := range map[string]func(){
		"Stats":      func() { c.Stats() },
		"Lanes":      func() { c.Lanes(math.MaxInt) },
		"first view": func() { status.Handler(c, everything).ServeHTTP(httptest.NewRecorder(), get("?list=lanes")) },
		"refresh":    func() { shared.ServeHTTP(httptest.NewRecorder(), get("?list=lanes")) },
		"tenants":    func() { shared.ServeHTTP(httptest.NewRecorder(), get("?list=tenants")) },
		"search":     func() { shared.ServeHTTP(httptest.NewRecorder(), get("?q=user-99999")) },
	} {
		b.Run(name, func(b *testing.B) {
			for b.Loop() {
				step()
			}
		})
	}
}
