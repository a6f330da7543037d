//go:build integration

package realkafka

import (
	"context"
	"fmt"
	"log/slog"
	"sync/atomic"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/sluice/sluice/integration/internal/kafka"
	"github.com/sluice/sluice/integration/internal/kafka/kafkatest"
	"github.com/sluice/sluice/internal/testtools/history"
	"github.com/sluice/sluice/ordering"
	"github.com/sluice/sluice/parallel"
)

// A broker stores a commit as one batch, which message.max.bytes limits.
func TestCommitsGoOnWhenTheSetsOutgrowOneBatch(t *testing.T) {
	t.Parallel()
	t.Run("small limit", func(t *testing.T) {
		const limit = 8000
		cluster := kafkatest.Start(t, kafka.Options{Config: map[string]string{"message.max.bytes": fmt.Sprint(limit)}})
		testLargeCommit(t, cluster.Addrs(), limit, 48, 1200)
	})
	t.Run("default limit", func(t *testing.T) {
		skipUnlessLong(t)
		testLargeCommit(t, shared, 1<<20, 300, 22_000) // a transaction keeps a sixteenth of each set free
	})
}

// testLargeCommit counts calls itself, since a history of millions is too large.
func testLargeCommit(t *testing.T, brokers []string, limit int, partitions int32, each int64) {
	const holeEvery, outputEvery = 15, 1009
	roomy := map[string]*string{"max.message.bytes": new("2000000")}
	client := kafkatest.Connect(t, brokers)
	topic := client.NewTopic(partitions, roomy)
	var holes int64
	var emitters []*kgo.Record
	for partition := range partitions {
		records := make([]*kgo.Record, each)
		for offset := range records {
			records[offset] = &kgo.Record{Topic: topic, Partition: partition}
			if offset%holeEvery == 0 {
				holes++
			}
			if offset%outputEvery == 1 {
				emitters = append(emitters, &kgo.Record{Topic: topic, Partition: partition, Offset: int64(offset)})
			}
		}
		client.Produce(records...)
	}

	inBothModes(t, func(t *testing.T, prefix string) {
		r := rigOn(t, brokers, topic, partitions, history.Unordered)
		output := r.NewTopic(1, roomy)
		runs := make([]atomic.Int32, int64(partitions)*each)
		var mended atomic.Bool
		cfg := parallel.Config{
			Ordering: ordering.Unordered, TransactionalIDPrefix: prefix, CommitInterval: 2 * time.Second,
			DisableBreaker:     true, // the partitions reach their holes in step, as in an outage
			MaxBufferedRecords: 2 * len(runs), MaxBufferedBytes: 4 << 30, Logger: r.logger(slog.LevelError),
			Handler: func(ctx context.Context, in *kgo.Record) error {
				if in.Offset%holeEvery == 0 && !mended.Load() {
					return errStuck
				}
				runs[int64(in.Partition)*each+in.Offset].Add(1)
				if in.Offset%outputEvery == 1 {
					return parallel.Emit(ctx, outputOf(in, output))
				}
				return nil
			},
		}

		first := r.run(r.newName(), cfg)
		for tenths := range int64(10) { // each with its own patience
			goal := (int64(len(runs)) - holes) * (tenths + 1) / 10
			first.await(func(s parallel.Stats) error { return want("finished", min(s.Finished, goal), goal) })
		}
		first.await(func(s parallel.Stats) error {
			stored := 0
			for _, p := range s.Partitions {
				stored += p.MetadataBytes
			}
			if stored <= limit {
				return fmt.Errorf("%d bytes of metadata are stored, want over %d; problems: %v", stored, limit, s.Problems)
			}
			return nil
		})
		first.stop()

		mended.Store(true)
		r.finish(r.run(r.newName(), cfg))
		for i := range runs {
			if n := runs[i].Load(); n != 1 {
				t.Fatalf("%d@%d ran %d times", int64(i)/each, int64(i)%each, n)
			}
		}
		r.wantOutput(output, emitters)
	})
}
