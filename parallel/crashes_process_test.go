package parallel_test

import (
	"context"
	"sync/atomic"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/sluice/sluice/commit"
	"github.com/sluice/sluice/parallel"
)

// The death that one's record causes would convict the other's too.
func TestTwoConsumersOfOneProcessHoldTheirLastTrialsApart(t *testing.T) {
	aloneOnFakeTime(t, 2, func(t *testing.T, k *cluster) {
		text, _ := commit.Metadata{FinishedEpoch: commit.NoEpoch, Hunt: commit.Hunt{
			Deaths: commit.MaxDeaths, Since: time.Now().Unix(), Lived: 5, Accused: []commit.Accused{{Strikes: commit.Convicted - 1}},
		}}.Encode(4096)
		for p := range int32(2) {
			k.produce(&kgo.Record{Partition: p})
			k.plantCommit(p, 0, text)
		}
		var running atomic.Int32
		cfg := parallel.Config{Handler: func(context.Context, *kgo.Record) error {
			defer running.Add(-1)
			if running.Add(1) > 1 {
				t.Error("two last trials run at once")
			}
			time.Sleep(10 * time.Second)
			return nil
		}}
		one, other := k.start(cfg), k.start(cfg)
		one.awaitFinished(1)
		other.awaitFinished(1)
	})
}

func TestOnePartitionsRefusedCommitsDoNotHoldUpTheHuntInAnother(t *testing.T) {
	onFakeTime(t, 2, func(_ *testing.T, k *cluster) {
		text, _ := commit.Metadata{FinishedEpoch: commit.NoEpoch, Hunt: commit.Hunt{Owned: true, Deaths: 1, Since: time.Now().Unix()}}.Encode(4096)
		k.plantCommit(0, 0, text)
		k.produce(keyed(0, 20, 20)...)
		defer k.Fault(kfake.Fault{Keys: []kmsg.Key{kmsg.OffsetCommit}, Partitions: []int32{1}, Count: -1}).Remove()
		k.start(parallel.Config{Handler: taking(time.Millisecond)}).awaitFinished(20)
	})
}
