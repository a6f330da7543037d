package parallel_test

import (
	"bytes"
	"context"
	"sync/atomic"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/sluice/sluice/parallel"
)

func TestATopicWithABoundOnBytesInFlightIsNotHeldByOneOfItsPartitions(t *testing.T) {
	onFakeTime(t, 1, func(t *testing.T, k *cluster) {
		const wide = "wide"
		must(t, k.CreateTopic(wide, 2, nil))
		k.start(parallel.Config{DeadLetterTopic: deadTopic, DrainTimeout: time.Second, Handler: func(ctx context.Context, r *kgo.Record) error {
			out := &kgo.Record{Topic: wide, Value: r.Key}
			if r.Key[0] == 'k' {
				out.Partition, out.Value = 1, make([]byte, 10_000)
			}
			return parallel.Emit(ctx, out)
		}}, kgo.RecordPartitioner(kgo.ManualPartitioner()))
		k.refuseWrites(wide, kerr.MessageTooLarge, 1) // which sets the bound
		k.produce(spelled("a")...)
		k.awaitCommit(0, 1)
		k.Fault(kfake.Fault{Keys: []kmsg.Key{kmsg.Produce}, Topic: wide, Partitions: []int32{1}, Err: kerr.NotLeaderForPartition, Count: -1})
		k.produce(keyed(0, 100, 100)...)
		time.Sleep(time.Second)
		k.produce(spelled("b")...)
		time.Sleep(10 * time.Second)
		k.wantValues(wide, "a", "b")
	})
}

func TestOneBadRecordInALanesLongBatchIsRefusedOnlyAFewTimes(t *testing.T) {
	onFakeTime(t, 1, func(t *testing.T, k *cluster) {
		const n = 200
		var requests atomic.Int64
		k.Fault(kfake.Fault{Keys: []kmsg.Key{kmsg.Produce}, Topic: outTopic, Err: kerr.InvalidRecord, Count: -1, When: func(req kmsg.Request) bool {
			b := req.AppendTo(nil)
			bad := bytes.Contains(b, []byte(invalidValue))
			if bad {
				requests.Add(1)
			}
			return bad
		}})
		k.produce(keyed(0, n, 1)...)
		k.start(parallel.Config{DeadLetterTopic: deadTopic, BatchSize: n, BatchHandler: func(ctx context.Context, batch []*kgo.Record) error {
			failed := parallel.BatchErrors{}
			for i, r := range batch {
				failed[i] = parallel.EmitFor(ctx, i, receiptUnless(r.Offset == n-1, r))
			}
			return failed
		}}, kgo.ProducerLinger(10*time.Millisecond), kgo.ProducerBatchCompression(kgo.NoCompression()))
		k.awaitCommit(0, n)
		wantWithin(t, "refused requests", requests.Load(), 1, 10)
	})
}

func TestAHotKeyGoesOnBesideARunOfRefusedOutput(t *testing.T) {
	onBothTransactionVersions(t, 2, func(t *testing.T, k *cluster) {
		const n = 600
		dialer := &distantDialer{delay: 10 * time.Millisecond}
		var calls atomic.Int32
		cfg := exactlyOnce(func(ctx context.Context, r *kgo.Record) error {
			if r.Partition == 1 {
				calls.Add(1)
				time.Sleep(5 * time.Millisecond)
			}
			return parallel.Emit(ctx, receiptUnless(r.Partition == 0, r))
		})
		cfg.DeadLetterTopic, cfg.CommitInterval, cfg.DrainTimeout = deadTopic, 10*time.Second, time.Second
		k.produce(keyed(0, n, n)...)
		m := k.start(cfg, k.refuseInvalid(), dialer.option(k))
		m.awaitOwned(2)
		time.Sleep(2 * time.Second)
		k.produce(keyed(1, 400, 1)...)
		time.Sleep(15 * time.Second)
		wantIs(t, "calls of the healthy key, 2 s of work, after 15 s", calls.Load(), 400)
	})
}
