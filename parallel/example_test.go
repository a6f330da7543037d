package parallel_test

import (
	"context"
	"errors"
	"fmt"
	"log"
	"strings"
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
	"golang.org/x/time/rate"

	"github.com/sluice/sluice/parallel"
)

func Example() {
	kafka := startExampleKafka("ann:placed", "bob:placed", "ann:paid", "ann:shipped")
	defer kafka.Close()
	ctx, stop := context.WithCancel(context.Background())
	defer stop()

	annShipped := make(chan struct{})
	c, err := parallel.New(parallel.Config{
		Group:  "mailer",
		Topics: []string{"orders"},
		Handler: func(_ context.Context, r *kgo.Record) error {
			if string(r.Key) == "bob" {
				<-annShipped // a slow key holds up no other, though they share a partition
				stop()
			}
			fmt.Printf("%s %s\n", r.Key, r.Value)
			if string(r.Value) == "shipped" {
				close(annShipped)
			}
			return nil
		},
	}, kgo.SeedBrokers(kafka.ListenAddrs()...))
	if err != nil {
		log.Print(err)
		return
	}
	fmt.Println("stopped:", c.Run(ctx))
	// Output:
	// ann placed
	// ann paid
	// ann shipped
	// bob placed
	// stopped: <nil>
}

func ExamplePermanent() {
	kafka := startExampleKafka("ann:tea", "ann:", "ann:milk")
	defer kafka.Close()

	kafka.consume(parallel.Config{
		DeadLetterTopic: "orders.dead",
		Handler: func(_ context.Context, r *kgo.Record) error {
			if len(r.Value) == 0 {
				return parallel.Permanent(errors.New("the order is empty"))
			}
			fmt.Printf("packed %s\n", r.Value)
			return nil
		},
	})
	for _, h := range kafka.read("orders.dead", 1)[0].Headers {
		if h.Key == parallel.HeaderOffset || h.Key == parallel.HeaderError {
			fmt.Printf("%s: %s\n", h.Key, h.Value)
		}
	}
	// Output:
	// packed tea
	// packed milk
	// sluice-offset: 1
	// sluice-error: the order is empty
}

func ExampleRetryAfter() {
	kafka := startExampleKafka("ann:tea")
	defer kafka.Close()

	var requests atomic.Int32
	kafka.consume(parallel.Config{
		Handler: func(ctx context.Context, _ *kgo.Record) error {
			status := []int{429, 500, 200}[requests.Add(1)-1] // a partner's answers
			fmt.Println("attempt", parallel.Attempt(ctx), "got", status)
			switch status {
			case 200:
				return nil
			case 429:
				return parallel.RetryAfter(10*time.Millisecond, nil) // spends no attempt
			default:
				return fmt.Errorf("status %d", status)
			}
		},
	})
	// Output:
	// attempt 1 got 429
	// attempt 1 got 500
	// attempt 2 got 200
}

func ExampleConfig_delay() {
	kafka := startExampleKafka("ann:tea")
	defer kafka.Close()

	const delay = 200 * time.Millisecond
	kafka.consume(parallel.Config{
		Delay: delay,
		Handler: func(_ context.Context, r *kgo.Record) error {
			fmt.Println("early:", time.Since(r.Timestamp) < delay)
			return nil
		},
	})
	// Output: early: false
}

func ExampleConfig_limiter() {
	kafka := startExampleKafka("ann:tea", "bob:milk", "cat:jam")
	defer kafka.Close()

	began := time.Now()
	kafka.consume(parallel.Config{
		Limiter: rate.NewLimiter(10, 1), // calls a second, retries included
		Handler: func(context.Context, *kgo.Record) error { return nil },
	})
	fmt.Println("three calls took 200 ms or more:", time.Since(began) >= 200*time.Millisecond)
	// Output: three calls took 200 ms or more: true
}

func ExampleBatchErrors() {
	kafka := startExampleKafka("ann:tea", "bob:", "cat:jam")
	defer kafka.Close()

	kafka.consume(parallel.Config{
		DeadLetterTopic: "orders.dead",
		BatchHandler: func(_ context.Context, batch []*kgo.Record) error {
			var rows []string
			failed, stopped := parallel.BatchErrors{}, map[string]bool{}
			for i, r := range batch {
				switch {
				case stopped[string(r.Key)]: // it runs again, after the failed record of its key
				case len(r.Value) == 0:
					failed[i], stopped[string(r.Key)] = parallel.Permanent(errors.New("the order is empty")), true
				default:
					rows = append(rows, string(r.Value))
				}
			}
			fmt.Println("inserted", strings.Join(rows, " and "))
			return failed
		},
	})
	fmt.Printf("dead letter for %s\n", kafka.read("orders.dead", 1)[0].Key)
	// Output:
	// inserted tea and jam
	// dead letter for bob
}

func ExampleEmit() {
	kafka := startExampleKafka("ann:tea", "ann:milk")
	defer kafka.Close()

	kafka.consume(parallel.Config{
		TransactionalIDPrefix: "billing", // exactly once; without it, at least once
		Handler: func(ctx context.Context, r *kgo.Record) error {
			return parallel.Emit(ctx, &kgo.Record{Topic: "receipts", Key: r.Key, Value: fmt.Appendf(nil, "paid for %s", r.Value)})
		},
	})
	for _, r := range kafka.read("receipts", 2) {
		fmt.Printf("%s %s\n", r.Key, r.Value)
	}
	// Output:
	// ann paid for tea
	// ann paid for milk
}

func ExampleConsumer_Stats() {
	kafka := startExampleKafka("ann:tea", "bob:", "bob:jam")
	defer kafka.Close()

	stats := kafka.consumeUntil(parallel.Config{
		Handler: func(_ context.Context, r *kgo.Record) error {
			if len(r.Value) == 0 {
				return parallel.Permanent(errors.New("the order is empty")) // with no dead-letter topic, it stays
			}
			return nil
		},
	}, func(s parallel.Stats) bool { return s.Finished == 1 && s.Waiting.Failed == 1 })

	oldest := stats.Partitions[0].Oldest
	fmt.Printf("offset %d is %s with %d behind it: %s\n", oldest.Offset, oldest.State, oldest.Behind, oldest.LastError)
	// Output: offset 1 is failed with 1 behind it: the order is empty
}
