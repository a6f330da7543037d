//go:build integration

package realkafka

import (
	"context"
	"fmt"
	"sync/atomic"
	"testing"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/sluice/sluice/integration/internal/kafka"
	"github.com/sluice/sluice/integration/internal/kafka/kafkatest"
	"github.com/sluice/sluice/internal/testtools/history"
	"github.com/sluice/sluice/ordering"
	"github.com/sluice/sluice/parallel"
)

func TestEachModeRunsItsLanesAtOnceAndInOrder(t *testing.T) {
	t.Parallel()
	testModes(t, shared)
}

func TestJoinAndLeaveLoseAndRepeatNothing(t *testing.T) {
	t.Parallel()
	testJoinAndLeave(t, shared)
}

func TestKafka401(t *testing.T) {
	t.Parallel()
	if kafkatest.Version != kafka.DefaultVersion {
		t.Skip("it starts its own release, so it runs only beside the default one")
	}
	brokers := kafkatest.Start(t, kafka.Options{Version: "4.0.1"}).Addrs()
	testModes(t, brokers)
	testJoinAndLeave(t, brokers)
}

func testModes(t *testing.T, brokers []string) {
	const partitions, keys, concurrency = 3, 20, 100
	for _, tc := range []struct {
		mode   ordering.Mode
		lane   history.LaneFunc
		atOnce int32
	}{
		{ordering.Key, history.ByKey, partitions * keys},
		{ordering.Partition, history.ByPartition, partitions},
		{ordering.Unordered, history.Unordered, concurrency},
	} {
		t.Run(tc.mode.String(), func(t *testing.T) {
			r := newRig(t, brokers, partitions, tc.lane)
			written := 0
			r.write(10*partitions*keys, func() (key, value string) {
				written++
				return fmt.Sprint("key-", written%keys), ""
			})

			var arrived atomic.Int32
			together := make(chan struct{}) // no call returns until the mode's full number runs
			m := r.start(parallel.Config{Ordering: tc.mode, Concurrency: concurrency, Handler: func(ctx context.Context, record *kgo.Record) error {
				if arrived.Add(1) == tc.atOnce {
					close(together)
				}
				select {
				case <-together:
					return uneven(ctx, record)
				case <-ctx.Done():
					return ctx.Err()
				}
			}})
			r.finish(m)
			r.judge()
		})
	}
}

// inBothModes runs test without transactions and with, passing the prefix.
func inBothModes(t *testing.T, test func(t *testing.T, transactionalIDPrefix string)) {
	t.Run("plain", func(t *testing.T) { test(t, "") })
	t.Run("txn", func(t *testing.T) { test(t, kafkatest.Name()) })
}

func testJoinAndLeave(t *testing.T, brokers []string) {
	for _, protocol := range kafkatest.Protocols {
		t.Run(string(protocol), func(t *testing.T) {
			inBothModes(t, func(t *testing.T, prefix string) {
				r := newRig(t, brokers, 4, history.ByKey)
				output := r.NewTopic(2, nil)
				cfg := parallel.Config{Handler: emitting(output, uneven), TransactionalIDPrefix: prefix}
				stopFeed := r.Feed(r.topic, r.partitions, r.someKey)

				first := r.start(cfg, protocol.Option())
				first.awaitWork(4)
				r.AwaitProtocol(r.group, protocol)
				second := r.start(cfg, protocol.Option())
				second.awaitWork(2)
				first.stop()
				second.awaitWork(4)

				stopFeed()
				r.finish(second)
				r.judge()
				r.wantOutput(output, r.Read(r.topic))
			})
		})
	}
}
