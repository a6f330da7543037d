package parallel_test

import (
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/sluice/sluice/commit"
	"github.com/sluice/sluice/parallel"
)

// These tests are about brokers that lack a part of Kafka's protocol.

// withoutEpochLookups leaves a client no way to learn an epoch but from a record.
var withoutEpochLookups = kgo.MaxVersions(speaking(map[kmsg.Key]int16{kmsg.Metadata: 6, kmsg.ListOffsets: 3, kmsg.OffsetForLeaderEpoch: -1}))

func TestDeploysWithAParkedLaneRepeatNothing(t *testing.T) {
	asUsual := kgo.ClientID("usual")
	for name, deploys := range map[string][]kgo.Opt{
		"when the topic gets its first id": {withoutTopicIDs, asUsual, asUsual},
		"when it loses its id":             {asUsual, withoutTopicIDs, withoutTopicIDs, asUsual},
		"when only records have epochs":    {withoutEpochLookups, withoutEpochLookups, withoutEpochLookups},
	} {
		for _, prefix := range []string{"", "billing"} {
			t.Run(fmt.Sprint(name, "/", prefix), func(t *testing.T) {
				onFakeTime(t, 1, func(t *testing.T, k *cluster) {
					var d tenants
					records, cfg := withBrokenKeys(parkingRecords, 1), d.config()
					cfg.TransactionalIDPrefix = prefix
					oneBatch := k.backlog(50, records)
					finished := int64(parkingHealthy)
					for _, opt := range deploys[:len(deploys)-1] {
						m := k.start(cfg, oneBatch, opt)
						m.awaitParked(finished, parkingBroken)
						time.Sleep(time.Second)
						must(t, m.stop())
						finished = 0
					}
					d.mended.Store(true)
					m := k.start(cfg, oneBatch, deploys[len(deploys)-1])
					k.awaitCommit(0, parkingRecords)
					d.wantServed(t, records)
					wantSame(t, "warnings", m.linesWith("level=WARN"))
				})
			})
		}
	}
}

func TestASetFromBeforeTopicIDsIsKeptUnlessAToolMayHaveCopiedIt(t *testing.T) {
	for _, copied := range []bool{false, true} {
		t.Run(fmt.Sprint("copied=", copied), func(t *testing.T) {
			onFakeTime(t, 1, func(t *testing.T, k *cluster) {
				k.produce(keyed(0, 10, 10)...)
				usual := k.opts
				k.opts = append(slices.Clone(usual), withoutTopicIDs)
				metadata, want := k.leaveHoles(8, 2, 5), []int64{2, 5}
				if k.opts = usual; copied {
					k.plantCommit(0, 2, metadata)
					want = offsetsIn(2, 10)
				}
				wantIs(t, "remaining, as Inspect tells it", inspectGroup(k).Remaining, int64(len(want)))
				p := newPuppet(t, holdNone)
				k.start(parallel.Config{Handler: p.handle})
				k.awaitCommit(0, 10)
				p.wantRan(0, want...)
				stored, err := commit.Decode(k.committed(0).Metadata)
				must(t, err)
				wantIs(t, "the stored topic id", stored.TopicID, k.TopicInfo(topic).TopicID)
			})
		})
	}
}

func TestATruncationIsSeenWhereOnlyRecordsHaveEpochs(t *testing.T) {
	for prefix, want := range map[string][]int64{"": offsetsIn(50, 100), "billing": append(offsetsIn(80, 100), 50)} {
		t.Run(prefix, func(t *testing.T) {
			onFakeTime(t, 1, func(t *testing.T, k *cluster) {
				k.produce(keyed(0, 100, 100)...)
				k.opts = append(k.opts, withoutEpochLookups, kgo.DisableFetchSessions())
				k.leaveHoles(99, 50)
				k.answerAsTruncated(80, 100)
				p := newPuppet(t, holdNone)
				k.start(parallel.Config{Handler: p.handle, TransactionalIDPrefix: prefix})
				k.awaitCommit(0, 100)
				p.wantRan(0, want...)
			})
		})
	}
}

func TestLanesOfAKeyFuncAreParkedWhenTheTopicsSettingsCannotBeRead(t *testing.T) {
	for _, cause := range []*kerr.Error{kerr.TopicAuthorizationFailed, kerr.InvalidRequest} {
		t.Run(cause.Message, func(t *testing.T) {
			onFakeTime(t, 1, func(t *testing.T, k *cluster) {
				var d tenants
				cfg := d.config()
				cfg.KeyFunc = func(r *kgo.Record) []byte { return r.Key }
				k.failRequests(kmsg.DescribeConfigs, cause)
				m := k.start(cfg, k.backlog(50, withBrokenKeys(parkingRecords, 1)))
				m.awaitParked(parkingHealthy, parkingBroken)
				time.Sleep(40 * time.Second)
				wantIs(t, "warnings", len(m.linesWith("WARN", "retention cannot be read", cause.Message)), 1)
			})
		})
	}
}

func TestABrokerWithoutTransactionsEndsRunWithTheCause(t *testing.T) {
	ofTransactions := func(r kmsg.Request) bool {
		find, ok := r.(*kmsg.FindCoordinatorRequest)
		return !ok || find.CoordinatorType == 1
	}
	for name, c := range map[string]struct {
		missing map[kmsg.Key]int16
		refused kmsg.Key
		cause   *kerr.Error
	}{
		"no producer ids":     {missing: map[kmsg.Key]int16{kmsg.InitProducerID: -1}},
		"no offsets in them":  {missing: map[kmsg.Key]int16{kmsg.TxnOffsetCommit: -1}},
		"no coordinator":      {refused: kmsg.FindCoordinator, cause: kerr.UnsupportedVersion},
		"an id is refused":    {refused: kmsg.InitProducerID, cause: kerr.UnsupportedForMessageFormat},
		"offsets are refused": {refused: kmsg.AddOffsetsToTxn, cause: kerr.UnsupportedVersion},
	} {
		// A new group's first transaction has only offsets, and another's has output.
		for _, newGroup := range []bool{true, false} {
			t.Run(fmt.Sprint(name, "/new=", newGroup), func(t *testing.T) {
				onFakeTime(t, 1, func(t *testing.T, k *cluster) {
					k.produce(spelled("abc")...)
					if !newGroup {
						k.plantCommit(0, 1, "")
					}
					if c.cause != nil {
						k.Fault(kfake.Fault{Keys: []kmsg.Key{c.refused}, Err: c.cause, Count: -1, When: ofTransactions})
					}
					cfg := exactlyOnce(emitReceipt)
					cfg.CommitInterval = time.Second
					wantErrorWith(t, k.start(cfg).wait(), "the broker has no transactions", "TransactionalIDPrefix")
					k.wantValues(outTopic)
				}, kfake.MaxVersions(speaking(c.missing)))
			})
		}
	}
}

// keepMetadata makes the broker accept commits, and store only that many bytes of their metadata.
func (k *cluster) keepMetadata(bytes int) {
	cut := func(metadata *string) { *metadata = (*metadata)[:min(bytes, len(*metadata))] }
	k.Control(func(r kmsg.Request) (kmsg.Response, error, bool) {
		k.KeepControl()
		switch req := r.(type) {
		case *kmsg.OffsetCommitRequest:
			cut(req.Topics[0].Partitions[0].Metadata)
		case *kmsg.TxnOffsetCommitRequest:
			cut(req.Topics[0].Partitions[0].Metadata)
		}
		return nil, nil, false
	})
}

func TestABrokerThatDropsCommitMetadataIsWarnedOfAndNoLaneIsParked(t *testing.T) {
	onFakeTime(t, 1, func(t *testing.T, k *cluster) {
		var d tenants
		k.keepMetadata(0)
		records := withBrokenKeys(parkingRecords, 1)
		m := k.start(d.config(), k.backlog(50, records))
		m.awaitLine("the buffer is full", "not parked", "drops commit metadata")
		d.mended.Store(true)
		k.awaitCommit(0, parkingRecords)
		d.wantServed(t, records)
		wantIs(t, "warnings", len(m.linesWith("WARN", "does not keep commit metadata")), 1)
	})
}

func TestABrokerThatCutsLongCommitMetadataIsWarnedOf(t *testing.T) {
	onFakeTime(t, 1, func(t *testing.T, k *cluster) {
		k.keepMetadata(60)
		m := k.start(parallel.Config{Handler: refusing(func(r *kgo.Record) bool { return r.Offset%2 == 0 }, handleNothing)})
		k.awaitCommit(0, 0)
		time.Sleep(time.Second)
		wantSame(t, "warnings while it is short", m.linesWith("WARN"))
		k.produce(keyed(0, 1000, 1000)...)
		m.awaitLine("WARN", "does not keep commit metadata")
	})
}

func TestABrokerThatDropsCommitMetadataEndsARunWithTransactionsBeforeItsFirstCall(t *testing.T) {
	onFakeTime(t, 1, func(t *testing.T, k *cluster) {
		k.keepMetadata(0)
		k.produce(spelled("abc")...)
		// As on Kafka, the offsets are not stable at once.
		k.Fault(kfake.Fault{Keys: []kmsg.Key{kmsg.OffsetFetch}, Topic: topic, Err: kerr.UnstableOffsetCommit, Count: 2, When: afterFirst()})
		p := newPuppet(t, holdNone)
		wantErrorWith(t, k.start(exactlyOnce(p.handle)).wait(), "does not keep commit metadata", "TransactionalIDPrefix")
		p.wantRan(0)
	})
}

// afterFirst picks the requests that follow the first.
func afterFirst() func(kmsg.Request) bool {
	var first kmsg.Request
	return func(r kmsg.Request) bool {
		if first == nil {
			first = r
		}
		return r != first
	}
}
