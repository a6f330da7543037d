package parallel_test

import (
	"bytes"
	"context"
	"fmt"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/sluice/sluice/parallel"
)

func TestAnOutputTopicThatIsCreatedAgainIsWrittenTo(t *testing.T) {
	eitherWayOnFakeTime(t, 1, func(t *testing.T, k *cluster, cfg parallel.Config) {
		cfg.Handler = emitReceipt
		k.start(cfg)
		for round, input := range spelled("abc") {
			k.produce(input)
			k.awaitCommit(0, int64(round+1))
			k.wantValues(outTopic, fmt.Sprint(round))
			must(t, k.DeleteTopic(outTopic))
			k.addTopics(outTopic)
		}
	})
}

func TestManyTopicsThatGoOnFailingStopNoOtherAndEachGetsItsTrial(t *testing.T) {
	onFakeTime(t, 2, func(_ *testing.T, k *cluster) {
		const bad = 20
		var faults []*kfake.FaultHandle
		for i := range bad {
			k.addTopics(fmt.Sprint("k", i))
			faults = append(faults, k.refuseWrites(fmt.Sprint("k", i), kerr.NotEnoughReplicas, -1))
		}
		cfg := exactlyOnce(func(ctx context.Context, r *kgo.Record) error {
			if r.Partition == 0 {
				return parallel.Emit(ctx, &kgo.Record{Topic: string(r.Key)})
			}
			return emitReceipt(ctx, r)
		})
		cfg.CommitInterval, cfg.DrainTimeout, cfg.Concurrency = 200*time.Millisecond, time.Second, 1
		k.produce(keyed(0, bad, bad)...)
		k.start(cfg, kgo.MetadataMinAge(500*time.Millisecond)).awaitProblem("held")
		for sent := range int64(4) {
			k.produce(keyed(1, 1, 1)...)
			time.Sleep(8 * time.Second)
			k.wantCommit(1, sent+1)
		}
		faults[bad-1].Remove()
		time.Sleep(2 * time.Minute)
		k.wantValues(fmt.Sprint("k", bad-1), "")
	})
}

func TestRunEndsIfAnOutputTopicIsCreatedAgainWhileACommitIsInDoubt(t *testing.T) {
	onFakeTime(t, 1, func(t *testing.T, k *cluster) {
		doubt := k.Fault(kfake.Fault{Keys: []kmsg.Key{kmsg.EndTxn}, Err: kerr.UnknownServerError, Count: -1, When: withOutput})
		k.produce(spelled("a")...)
		const refresh = 1100 * time.Millisecond // between two tries, since kgo overlooks a new id during one
		m := k.start(exactlyOnce(emitReceipt), kgo.MetadataMinAge(refresh), kgo.MetadataMaxAge(refresh))
		k.awaitHits(doubt, 1)
		must(t, k.DeleteTopic(outTopic))
		k.addTopics(outTopic)
		if err := m.wait(); err == nil || !hasParts(err.Error(), []string{outTopic, "recreated", "start the process again"}) {
			t.Errorf("Run returned %v, want the topic, the cause and the fix", err)
		}
	})
}

func TestARefusedRecordBesideAPartitionWithoutALeaderHoldsNoOtherOutput(t *testing.T) {
	onFakeTime(t, 1, func(t *testing.T, k *cluster) {
		const wide = "wide"
		must(t, k.CreateTopic(wide, 2, nil))
		leaderless := k.Fault(kfake.Fault{
			Keys: []kmsg.Key{kmsg.Produce}, Topic: wide, Partitions: []int32{1}, Err: kerr.NotLeaderForPartition, Count: -1,
		})
		k.start(parallel.Config{DeadLetterTopic: deadTopic, Handler: func(ctx context.Context, r *kgo.Record) error {
			receipt := receiptFor(r)
			receipt.Topic, receipt.Partition = wide, int32(max(1-r.Offset, 0))
			return parallel.Emit(ctx, receipt)
		}}, kgo.RecordPartitioner(kgo.ManualPartitioner()))
		inputs := spelled("abc")
		k.produce(inputs[0])
		k.awaitHits(leaderless, 1)
		refusal := k.Fault(kfake.Fault{Keys: []kmsg.Key{kmsg.Produce}, Topic: wide, Partitions: []int32{0}, Err: kerr.InvalidRecord, Count: 2})
		k.produce(inputs[1])
		k.awaitHits(refusal, 2)
		k.produce(inputs[2])
		time.Sleep(time.Minute)
		k.wantValues(deadTopic, "1")
		k.wantValues(wide, "2")
		leaderless.Remove()
		k.awaitCommit(0, 3)
	})
}

func TestAGoodRecordIsNeverRefusedForTheSakeOfLaterOutput(t *testing.T) {
	onFakeTime(t, 1, func(t *testing.T, k *cluster) {
		const inputs, every = 200, 10
		// The broker refuses each batch that has a bad record in it.
		k.Fault(kfake.Fault{Keys: []kmsg.Key{kmsg.Produce}, Topic: outTopic, Err: kerr.InvalidRecord, Count: -1, When: func(req kmsg.Request) bool {
			return bytes.Contains(req.AppendTo(nil), []byte("a bad output"))
		}})
		k.produce(keyed(0, inputs, inputs)...)
		k.start(parallel.Config{DeadLetterTopic: deadTopic, Concurrency: 1, Handler: func(ctx context.Context, r *kgo.Record) error {
			time.Sleep(time.Millisecond)
			receipt := receiptFor(r)
			if r.Offset%every == 0 {
				receipt.Value = []byte("a bad output")
			}
			return parallel.Emit(ctx, receipt)
		}}, kgo.ProducerLinger(20*time.Millisecond), kgo.ProducerBatchCompression(kgo.NoCompression()))
		k.awaitCommit(0, inputs)
		wantSame(t, "outputs and dead letters", []int{len(k.contents(outTopic)), len(k.contents(deadTopic))}, inputs-inputs/every, inputs/every)
	})
}
