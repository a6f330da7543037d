package kafkatest

import (
	"context"
	"maps"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
)

// Tick is the time between two records of a partition under Feed.
const Tick = 100 * time.Millisecond

// Produce writes records to the partitions that they name.
func (c *Client) Produce(records ...*kgo.Record) {
	c.t.Helper()
	ctx, cancel := context.WithTimeout(c.t.Context(), Patience)
	defer cancel()
	if err := c.kafka.ProduceSync(ctx, records...).FirstErr(); err != nil {
		c.t.Fatalf("producing: %v", err)
	}
}

// Feed writes a record to each partition every Tick, also while brokers are
// down. stop ends that and waits for the acknowledgements.
func (c *Client) Feed(topic string, partitions int32, next func() (key, value string)) (stop func()) {
	ctx, cancel := context.WithCancel(c.t.Context())
	var feeder sync.WaitGroup
	feeder.Go(func() {
		for ticks := time.Tick(Tick); ctx.Err() == nil; <-ticks {
			for partition := range partitions {
				r := kgo.KeyStringRecord(next())
				r.Topic, r.Partition = topic, partition
				c.kafka.Produce(c.t.Context(), r, func(_ *kgo.Record, err error) {
					if err != nil && c.t.Context().Err() == nil {
						c.t.Errorf("feeding %s: %v", topic, err)
					}
				})
			}
		}
	})
	c.t.Cleanup(feeder.Wait)
	return func() {
		c.t.Helper()
		cancel()
		feeder.Wait()
		ctx, cancel := context.WithTimeout(c.t.Context(), Patience)
		defer cancel()
		if err := c.kafka.Flush(ctx); err != nil {
			c.t.Fatalf("feeding %s: %v", topic, err)
		}
	}
}

// Read returns what a read_committed reader sees of all that the topic holds
// now, each partition in order. It waits for open transactions to end.
func (c *Client) Read(topic string) (records []*kgo.Record) {
	c.t.Helper()
	unread := c.Ends(topic)
	maps.DeleteFunc(unread, func(_ int32, end int64) bool { return end == 0 })
	reader, err := kgo.NewClient(kgo.SeedBrokers(c.Brokers...), kgo.ConsumeTopics(topic),
		kgo.FetchIsolationLevel(kgo.ReadCommitted()), kgo.KeepControlRecords(), kgo.FetchMaxWait(250*time.Millisecond))
	if err != nil {
		c.t.Fatal(err)
	}
	defer reader.Close()
	ctx, cancel := context.WithTimeout(c.t.Context(), Patience)
	defer cancel()
	for len(unread) > 0 {
		fetches := reader.PollFetches(ctx)
		if err := fetches.Err(); err != nil {
			c.t.Fatalf("reading %s up to %v: %v", topic, unread, err)
		}
		for r := range fetches.RecordsAll() {
			if !r.Attrs.IsControl() {
				records = append(records, r)
			}
			if r.Offset+1 >= unread[r.Partition] {
				delete(unread, r.Partition)
			}
		}
	}
	return records
}
