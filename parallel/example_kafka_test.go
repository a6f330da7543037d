package parallel_test

import (
	"context"
	"log/slog"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/sluice/sluice/parallel"
)

// exampleKafka is the embedded broker of the examples. They have no testing.T,
// so it panics on an error.
type exampleKafka struct {
	*kfake.Cluster
	orders int64
}

// startExampleKafka writes each "key:value" to the topic's one partition.
func startExampleKafka(orders ...string) exampleKafka {
	k := exampleKafka{kfake.MustCluster(kfake.NumBrokers(1), kfake.SeedTopics(1, topic, deadTopic, outTopic)), int64(len(orders))}
	client := k.client(kgo.DefaultProduceTopic(topic))
	defer client.Close()
	for _, order := range orders {
		key, value, _ := strings.Cut(order, ":")
		orPanic(client.ProduceSync(context.Background(), kgo.KeyStringRecord(key, value)).FirstErr())
	}
	return k
}

func (k exampleKafka) client(opts ...kgo.Opt) *kgo.Client {
	client, err := kgo.NewClient(append(opts, kgo.SeedBrokers(k.ListenAddrs()...))...)
	orPanic(err)
	return client
}

// consume runs a consumer until every order is finished.
func (k exampleKafka) consume(cfg parallel.Config) {
	k.consumeUntil(cfg, func(s parallel.Stats) bool { return s.Finished == k.orders })
}

// consumeUntil runs a consumer, and returns the first Stats that satisfy done.
func (k exampleKafka) consumeUntil(cfg parallel.Config, done func(parallel.Stats) bool) parallel.Stats {
	cfg.Group, cfg.Topics, cfg.Logger = group, []string{topic}, slog.New(slog.DiscardHandler)
	c, err := parallel.New(cfg, kgo.SeedBrokers(k.ListenAddrs()...))
	orPanic(err)
	ctx, stop := context.WithTimeout(context.Background(), patience)
	stopped := make(chan error)
	go func() { stopped <- c.Run(ctx) }()
	stats := c.Stats()
	for ; !done(stats) && stats.State != "stopped"; stats = c.Stats() {
		time.Sleep(time.Millisecond)
	}
	stop()
	orPanic(<-stopped)
	return stats
}

// read returns the committed records of a topic, once there are n.
func (k exampleKafka) read(name string, n int) (records []*kgo.Record) {
	client := k.client(kgo.ConsumeTopics(name), kgo.FetchIsolationLevel(kgo.ReadCommitted()))
	defer client.Close()
	ctx, cancel := context.WithTimeout(context.Background(), patience)
	defer cancel()
	for len(records) < n {
		fetches := client.PollFetches(ctx)
		orPanic(fetches.Err())
		records = append(records, fetches.Records()...)
	}
	return records
}

func orPanic(err error) {
	if err != nil {
		panic(err)
	}
}
