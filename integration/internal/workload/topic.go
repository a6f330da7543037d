package workload

import (
	"context"
	"fmt"
	"iter"
	"math/rand/v2"
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
)

// Topic is a topic made by a Cluster.
type Topic struct {
	Name    string
	brokers []string
	written batchBytes
}

// Bytes is the size of the batches written so far, as the broker stores them.
func (t *Topic) Bytes() int64 { return t.written.Load() }

// Write produces the plan's records as fast as it can.
func (t *Topic) Write(ctx context.Context, p *Plan) error { return t.Produce(ctx, p.All()) }

// All yields the plan's records.
func (p *Plan) All() iter.Seq[*kgo.Record] {
	return func(yield func(*kgo.Record) bool) {
		filler := rand.NewChaCha8([32]byte{seed})
		for _, task := range p.tasks {
			if !yield(p.record(task, filler)) {
				return
			}
		}
	}
}

// Feed produces the plan's healthy records steadily, at rate per second, and the troubled
// ones without a pause. It returns when each healthy one was handed to the producer, by
// record id, also if ctx ends first.
func (t *Topic) Feed(ctx context.Context, p *Plan, rate float64) ([]time.Time, error) {
	sent := make([]time.Time, p.Records)
	err := t.Produce(ctx, func(yield func(*kgo.Record) bool) {
		filler := rand.NewChaCha8([32]byte{seed})
		began, healthy := time.Now(), 0
		for _, task := range p.tasks {
			if !p.isTroubled(task) {
				due := began.Add(time.Duration(float64(healthy) / rate * float64(time.Second)))
				if wait := time.Until(due); wait > 0 {
					// Shorter naps would only take CPU from the consumer.
					time.Sleep(max(wait, time.Millisecond))
				}
				sent[task.id], healthy = time.Now(), healthy+1
			}
			if !yield(p.record(task, filler)) {
				return
			}
		}
	}, kgo.ProducerLinger(0))
	return sent, err
}

// Produce writes records to the partitions that they name, uncompressed unless
// opts say otherwise, and waits for the acknowledgements.
func (t *Topic) Produce(ctx context.Context, records iter.Seq[*kgo.Record], opts ...kgo.Opt) error {
	client, err := kgo.NewClient(append([]kgo.Opt{
		kgo.SeedBrokers(t.brokers...),
		kgo.DefaultProduceTopic(t.Name),
		kgo.RecordPartitioner(kgo.ManualPartitioner()),
		kgo.ProducerBatchCompression(kgo.NoCompression()),
		kgo.MaxBufferedRecords(100_000),
		kgo.MaxBufferedBytes(32 << 20),
		kgo.WithHooks(&t.written),
	}, opts...)...)
	if err != nil {
		return err
	}
	defer client.Close()
	ctx, fail := context.WithCancelCause(ctx)
	defer fail(nil)
	acknowledged := func(_ *kgo.Record, err error) {
		if err != nil {
			fail(err)
		}
	}
	for r := range records {
		if ctx.Err() != nil {
			break
		}
		client.Produce(ctx, r, acknowledged)
	}
	if client.Flush(ctx) != nil || ctx.Err() != nil {
		return fmt.Errorf("writing to %s: %w", t.Name, context.Cause(ctx))
	}
	return nil
}

type batchBytes struct{ atomic.Int64 }

func (b *batchBytes) OnProduceBatchWritten(_ kgo.BrokerMetadata, _ string, _ int32, m kgo.ProduceBatchMetrics) {
	const batchHeader = 61
	b.Add(batchHeader + int64(m.CompressedBytes))
}
