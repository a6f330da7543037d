package parallel_test

import (
	"bytes"
	"context"
	"math/rand/v2"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/sluice/sluice/ordering"
	"github.com/sluice/sluice/parallel"
)

// The tests here give each of manyPartitions batches of 100 records of 1,000
// bytes. One batch from each is six times smallBuffer.
const (
	manyPartitions = 60
	smallBuffer    = 1 << 20
	batchRecords   = 100
)

// writeBatches writes that many batches to each of the partitions below end.
func (k *cluster) writeBatches(end int32, batches int) {
	writer := k.newClient(kgo.ProducerBatchCompression(kgo.NoCompression()), kgo.ManualFlushing())
	for range batches {
		for partition := range end {
			for _, r := range keyed(partition, batchRecords, batchRecords) {
				r.Value = make([]byte, 1000)
				writer.Produce(k.t.Context(), r, nil)
			}
		}
		must(k.t, writer.Flush(k.t.Context()))
	}
}

// fetchCost is a hook that counts the bytes of fetch responses, and the most
// unpacked bytes that the client has held for a poll.
type fetchCost struct{ wire, held, mostHeld atomic.Int64 }

func (f *fetchCost) OnBrokerRead(_ kgo.BrokerMetadata, key int16, bytes int, _, _ time.Duration, _ error) {
	if key == kmsg.Fetch.Int16() {
		f.wire.Add(int64(bytes))
	}
}

func (f *fetchCost) OnFetchRecordBuffered(r *kgo.Record) {
	if held := f.held.Add(int64(len(r.Value))); held > f.mostHeld.Load() {
		f.mostHeld.Store(held)
	}
}

func (f *fetchCost) OnFetchRecordUnbuffered(r *kgo.Record, _ bool) { f.held.Add(-int64(len(r.Value))) }

func TestManyStuckPartitionsStayWithinTheBufferAndHoldNoOther(t *testing.T) {
	onFakeTime(t, manyPartitions, func(t *testing.T, k *cluster) {
		const healthy = manyPartitions - 1
		k.writeBatches(healthy, 1)
		stalled := make(chan struct{})
		release := sync.OnceFunc(func() { close(stalled) })
		defer release()
		var cost fetchCost
		var j journal
		m := k.start(parallel.Config{
			Ordering: ordering.Partition, Concurrency: 100, MaxBufferedBytes: smallBuffer, CommitInterval: time.Second,
			Handler: j.handler(func(_ context.Context, r *kgo.Record) error {
				if r.Partition != healthy {
					<-stalled
				}
				return nil
			}),
		}, kgo.WithHooks(&cost))
		m.awaitStats("a call on every stuck partition", func(s parallel.Stats) bool { return s.Running == healthy })
		k.produce(keyed(healthy, 20, 20)...)
		k.awaitCommit(healthy, 20)
		wantWithin(t, "buffered bytes", m.Stats().BufferedBytes, smallBuffer/2, 2*smallBuffer)

		time.Sleep(5 * time.Second)
		before := cost.wire.Load()
		time.Sleep(5 * time.Second)
		wantWithin(t, "bytes fetched while full", cost.wire.Load()-before, 0, 5000)

		// What a limited poll left behind comes again, once and in order.
		release()
		for partition := range int32(healthy) {
			k.awaitCommit(partition, batchRecords)
			wantSame(t, "offsets", j.offsetsOn(partition), offsetsIn(0, batchRecords)...)
		}
	})
}

func TestBacklogsThatDoNotFitTogetherTakeTurnsAtWholeFetches(t *testing.T) {
	onFakeTime(t, manyPartitions, func(t *testing.T, k *cluster) {
		const batches, total = 3, 3 * manyPartitions * batchRecords
		k.writeBatches(manyPartitions, batches)
		var cost fetchCost
		var j journal
		began := time.Now()
		m := k.start(parallel.Config{
			Concurrency: 20, MaxBufferedBytes: smallBuffer, CommitInterval: time.Second,
			Handler: j.handler(func(context.Context, *kgo.Record) error { time.Sleep(20 * time.Millisecond); return nil }),
		}, kgo.WithHooks(&cost))
		for halfway := false; m.Stats().Finished < total && time.Since(began) < time.Minute; time.Sleep(50 * time.Millisecond) {
			s := m.Stats()
			wantWithin(t, "buffered bytes", s.BufferedBytes, 0, 2*smallBuffer)
			if !halfway && s.Finished > total*3/5 {
				halfway = true
				for partition := range int32(manyPartitions) {
					wantWithin(t, "records of a partition after three fifths of all", len(j.offsetsOn(partition)), batchRecords/2, batches*batchRecords)
				}
			}
		}
		ideal := total * 20 * time.Millisecond / 20
		wantWithin(t, "time", time.Since(began), ideal, ideal*11/10)
		wantWithin(t, "bytes fetched for each in the log", float64(cost.wire.Load())/(total*1000), 1, 3)
		wantSame(t, "warnings", m.linesWith("WARN"))
	}, kfake.NumBrokers(3))
}

func TestDataThatSuddenlyPacksWellIsUnpackedOnlyAsThereIsRoom(t *testing.T) {
	onFakeTime(t, 1, func(t *testing.T, k *cluster) {
		noise := keyed(0, 100, 100)
		for _, r := range noise {
			r.Value = make([]byte, 10_000)
			_, _ = rand.NewChaCha8([32]byte{r.Key[len(r.Key)-1], r.Key[1]}).Read(r.Value)
		}
		packed := keyed(0, 500, 500)
		for _, r := range packed {
			r.Value = bytes.Repeat([]byte{'a'}, 50_000)
		}
		writer := k.newClient(kgo.ProducerBatchCompression(kgo.GzipCompression()))
		for _, r := range slices.Concat(noise, packed) {
			must(t, writer.ProduceSync(t.Context(), r).FirstErr())
		}
		var cost fetchCost
		var j journal
		m := k.start(parallel.Config{Ordering: ordering.Partition, MaxBufferedBytes: smallBuffer, Handler: j.handler(handleNothing)}, kgo.WithHooks(&cost))
		k.awaitCommit(0, 600)
		wantSame(t, "offsets", j.offsets(), offsetsIn(0, 600)...)
		wantWithin(t, "bytes that waited for a poll", cost.mostHeld.Load(), 1, smallBuffer*2)
		wantSame(t, "warnings", m.linesWith("WARN"))
	})
}

func TestABusyPartitionBesideIdleOnesKeepsTheWorkersBusy(t *testing.T) {
	onFakeTime(t, 12, func(t *testing.T, k *cluster) {
		const total = 20_000
		oneBatch := k.backlog(2000, keyed(0, total, total))
		m := k.start(parallel.Config{
			Concurrency: 20, CommitInterval: 50 * time.Millisecond,
			Handler: func(context.Context, *kgo.Record) error { time.Sleep(5 * time.Millisecond); return nil },
		}, oneBatch)
		m.awaitStats("the first call", func(s parallel.Stats) bool { return s.Running > 0 })
		began := time.Now()
		m.awaitFinished(total)
		ideal := total * 5 * time.Millisecond / 20
		wantWithin(t, "time", time.Since(began), ideal*99/100, ideal*21/20)
	})
}

func TestQuickWorkOnABacklogBesideIdlePartitionsWaitsOutNoLongPolls(t *testing.T) {
	onFakeTime(t, 12, func(t *testing.T, k *cluster) {
		const total = 16_000
		oneBatch := k.backlog(1000, keyed(0, total, total))
		m := k.start(parallel.Config{
			Concurrency: 20, MaxBufferedRecords: 1000,
			Handler: func(context.Context, *kgo.Record) error { time.Sleep(4 * time.Millisecond); return nil },
		}, oneBatch)
		first := m.awaitStats("the others to have been idle for a while", func(s parallel.Stats) bool { return s.Finished > total/4 })
		began := time.Now()
		m.awaitFinished(total)
		ideal := time.Duration(total-first.Finished) * 4 * time.Millisecond / 20
		wantWithin(t, "time", time.Since(began), ideal*99/100, ideal*21/20)
	})
}

func TestEvenBacklogsAreFetchedOnceAndInStep(t *testing.T) {
	const partitions, each = 4, 2500
	onFakeTime(t, partitions, func(t *testing.T, k *cluster) {
		writer := k.newClient(kgo.ProducerBatchCompression(kgo.NoCompression()), kgo.ManualFlushing(), kgo.MaxBufferedRecords(partitions*each+1))
		for partition := range int32(partitions) {
			for _, r := range keyed(partition, each, 20) {
				r.Value = make([]byte, 1000)
				writer.Produce(t.Context(), r, nil)
			}
		}
		must(t, writer.Flush(t.Context()))
		var cost fetchCost
		m := k.start(parallel.Config{
			Concurrency: 80, MaxBufferedRecords: 1000,
			Handler: func(context.Context, *kgo.Record) error { time.Sleep(20 * time.Millisecond); return nil },
			// A partition that resumes may wait out the others' long poll, so that is kept
			// shorter than the work that so small a buffer holds.
		}, kgo.WithHooks(&cost), kgo.FetchMaxWait(100*time.Millisecond))
		m.awaitStats("the first call", func(s parallel.Stats) bool { return s.Running > 0 })
		began := time.Now()
		m.awaitFinished(partitions * each)
		ideal := each / 20 * 20 * time.Millisecond
		wantWithin(t, "time", time.Since(began), ideal*99/100, ideal*21/20)
		wantWithin(t, "bytes fetched for each in the log", float64(cost.wire.Load())/(partitions*each*1000), 1, 1.1)
	})
}

func TestWhileMemoryIsShortPortionsWaitOutNoLongPollsAndAnIdlePartitionWaitsOnlyForOne(t *testing.T) {
	onFakeTime(t, 4, func(t *testing.T, k *cluster) {
		const stuck, busy, idle, burst = 0, 1, 2, 2000
		k.produce(keyed(stuck, 3000, 3000)...)
		stalled := make(chan struct{})
		defer close(stalled)
		k.start(parallel.Config{
			Ordering: ordering.Partition, MaxBufferedBytes: smallBuffer,
			Handler: func(_ context.Context, r *kgo.Record) error {
				if r.Partition == stuck {
					<-stalled
				}
				time.Sleep(time.Millisecond)
				return nil
			},
		})
		time.Sleep(2 * time.Second)
		began := time.Now()
		k.produce(keyed(busy, burst, burst)...)
		time.Sleep(100 * time.Millisecond)
		k.produce(keyed(idle, 1, 1)...)
		k.awaitCommit(idle, 1)
		wantWithin(t, "time for the idle partition", time.Since(began), 0, time.Second)
		k.awaitCommit(busy, burst)
		wantWithin(t, "time for the burst", time.Since(began), 0, burst*time.Millisecond*7/4)
	})
}
