package parallel_test

import (
	"context"
	"errors"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/sluice/sluice/parallel"
)

func TestASlowRecordHoldsNoOutputBackAndACrashRepeatsNone(t *testing.T) {
	t.Parallel()
	k := newCluster(t, 1)
	inputs := spelled("abcdefghij")
	k.produce(inputs...)
	link := k.newCable()
	cfg := exactlyOnce(func(ctx context.Context, r *kgo.Record) error {
		if r.Offset == 0 {
			<-ctx.Done()
			return ctx.Err()
		}
		return emitReceipt(ctx, r)
	})
	cfg.DrainTimeout = time.Millisecond
	m := k.start(cfg, link.option(), kgo.SessionTimeout(2*time.Second))
	m.awaitFinished(9)
	k.wantValues(outTopic, "1", "2", "3", "4", "5", "6", "7", "8", "9")
	wantIs(t, "commit", k.committed(0).At, 0)
	link.silent.Store(true)
	m.cancel()

	var j journal
	k.start(exactlyOnce(j.handler(emitReceipt)))
	k.awaitCommit(0, 10)
	wantSame(t, "calls after the crash", j.offsets(), 0)
	k.wantOneReceiptEach(inputs)
}

func TestACrashInsideATransactionShowsNoneOfItsOutput(t *testing.T) {
	for _, last := range []kmsg.Key{kmsg.AddOffsetsToTxn, kmsg.TxnOffsetCommit, kmsg.EndTxn} {
		t.Run("after "+last.Name(), func(t *testing.T) {
			t.Parallel()
			k := newCluster(t, 1)
			inputs := keyed(0, 30, 5)
			k.produce(inputs...)
			link := k.newCable()
			crash := k.Fault(kfake.Fault{Keys: []kmsg.Key{last}, Observe: true, When: func(req kmsg.Request) bool {
				link.silent.CompareAndSwap(false, withOutput(req))
				return withOutput(req)
			}})
			cfg := exactlyOnce(emitReceipt)
			cfg.DrainTimeout = time.Millisecond
			m := k.start(cfg, link.option(), kgo.SessionTimeout(2*time.Second), kgo.TransactionTimeout(3*time.Second))
			k.awaitHits(crash, 1)
			m.cancel()

			k.start(exactlyOnce(emitReceipt))
			k.awaitCommit(0, 30)
			k.wantOneReceiptEach(inputs)
		})
	}
}

func TestAnExpelledMemberAbortsAndItsOutputAppearsOnce(t *testing.T) {
	t.Parallel()
	k := newCluster(t, 1)
	inputs := keyed(0, 30, 5)
	k.produce(inputs...)
	lost := make(chan bool, 2)
	cfg := exactlyOnce(emitReceipt)
	cfg.CommitInterval = 30 * time.Second
	cfg.OnRevoked = func(_ context.Context, _ parallel.Partitions, isLost bool) { lost <- isLost }
	m := k.start(cfg, kgo.TransactionTimeout(time.Minute))
	m.awaitFinished(30)
	k.Fault(kfake.Fault{Keys: []kmsg.Key{kmsg.Heartbeat}, Err: kerr.UnknownMemberID})
	wantIs(t, "lost", receive(t, "the loss", lost), true)
	m.awaitFinished(60)
	must(t, m.stop())
	wantIs(t, "commit", k.committed(0).At, 30)
	k.wantOneReceiptEach(inputs)
}

func TestEachOutputAppearsOnceWhileMembersJoinAndLeave(t *testing.T) {
	const partitions = 4
	for name, c := range map[string]struct {
		balancer kgo.Opt
		batches  bool
	}{
		"eager":                {kgo.Balancers(kgo.RangeBalancer()), false},
		"cooperative":          {kgo.Balancers(kgo.CooperativeStickyBalancer()), false},
		"KIP-848":              {kgo.ServerSideBalancer(), false},
		"cooperative, batches": {kgo.Balancers(kgo.CooperativeStickyBalancer()), true},
		"KIP-848, batches":     {kgo.ServerSideBalancer(), true},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			k := newCluster(t, partitions)
			var calls atomic.Int64
			cfg := exactlyOnce(func(ctx context.Context, r *kgo.Record) error {
				time.Sleep(time.Duration(r.Offset%3) * time.Millisecond)
				if calls.Add(1)%53 == 0 {
					return errDeclined
				}
				return emitReceipt(ctx, r)
			})
			cfg.Backoff, cfg.BatchSize, cfg.BatchWait = briefBackoff, 8, time.Millisecond
			if c.batches {
				cfg.Handler, cfg.BatchHandler = nil, eachInBatch(cfg.Handler)
			}

			var inputs []*kgo.Record
			underLoad := func(what string, reached func() bool) {
				eventually(t, what, func() bool {
					if int64(len(inputs))-calls.Load() < 200 {
						for p := range int32(partitions) {
							more := keyed(p, 6, 3)
							k.produce(more...)
							inputs = append(inputs, more...)
						}
					}
					return reached()
				})
			}
			old := k.start(cfg, c.balancer)
			underLoad("the first member to work", func() bool { return old.Stats().Finished >= 30 })
			for range 4 {
				k.Fault(kfake.Fault{Keys: []kmsg.Key{kmsg.TxnOffsetCommit}, Err: kerr.RebalanceInProgress})
				next := k.start(cfg, c.balancer)
				underLoad("the new member to work", func() bool { return next.Stats().Finished >= 30 })
				old.cancel()
				underLoad("the old member to leave", func() bool { return old.Stats().State == "stopped" })
				must(t, old.wait())
				old = next
			}
			for p := range int32(partitions) {
				k.awaitCommit(p, int64(len(inputs)/partitions))
			}
			k.wantOneReceiptEach(inputs)
			ids := k.transactionalIDs()
			wantIs(t, "ids of five members with one prefix, two each", len(ids), 10)
			wantIs(t, "an id lacks the prefix", slices.ContainsFunc(ids, func(id string) bool { return !strings.HasPrefix(id, "billing") }), false)
		})
	}
}

func TestPartitionsLostAndRegainedInOneEpochDuringAFlushDoubleNothing(t *testing.T) {
	onFakeTime(t, 1, func(t *testing.T, k *cluster) {
		inputs := spelled("a")
		k.produce(inputs...)
		held, release := k.holdRequest(kmsg.Produce)
		m := k.start(exactlyOnce(emitReceipt), serverSideGroup.option, kgo.TransactionTimeout(time.Minute))
		receive(t, "the output", held)
		time.Sleep(time.Second) // the commit has begun, and waits for the output
		epoch := k.GroupInfo(group).Epoch
		k.Fault(kfake.Fault{Keys: []kmsg.Key{kmsg.ConsumerGroupHeartbeat}})
		m.awaitLine("partitions lost")
		m.awaitOwned(1)
		wantIs(t, "the group's epoch", k.GroupInfo(group).Epoch, epoch)

		release()
		time.Sleep(5 * time.Second)
		must(t, m.stop())
		k.wantCommit(0, 1)
		k.wantOneReceiptEach(inputs)
	})
}

func TestOutputOfALostPartitionLeavesNoTransactionOpen(t *testing.T) {
	onFakeTime(t, 1, func(t *testing.T, k *cluster) {
		inputs, p := spelled("ab"), newPuppet(t, holdOffsets(1))
		k.produce(inputs...)
		ending := k.Fault(kfake.Fault{Keys: []kmsg.Key{kmsg.EndTxn}, Err: kerr.CoordinatorNotAvailable, Count: -1, When: withOutput})
		m := k.start(exactlyOnce(func(ctx context.Context, r *kgo.Record) error {
			return errors.Join(p.handle(ctx, r), emitReceipt(ctx, r))
		}))
		k.awaitHits(ending, 1)
		p.await(0, 1).finish() // its output has to wait for the first transaction
		time.Sleep(time.Millisecond)
		shutOut := k.failRequests(kmsg.JoinGroup, kerr.GroupMaxSizeReached)
		k.Fault(kfake.Fault{Keys: []kmsg.Key{kmsg.Heartbeat}, Err: kerr.IllegalGeneration})
		m.awaitOwned(0)

		ending.Remove()
		time.Sleep(5 * time.Second)
		out := k.PartitionInfo(outTopic, 0)
		wantIs(t, "the end of the readable output", out.LastStableOffset, out.HighWatermark)
		shutOut.Remove()
		p.await(0, 1).finish()
		k.awaitCommit(0, 2)
		must(t, m.stop())
		k.wantOneReceiptEach(inputs)
	})
}

// A rebalance refuses the offsets of an open transaction. The fault runs' judge relies on
// the shape of the commit that follows.
func TestAfterRefusedOffsetsTheLastCommitIsRepeatedBeforeTheResultsGoAgain(t *testing.T) {
	onFakeTime(t, 1, func(t *testing.T, k *cluster) {
		inputs := spelled("ab")
		k.produce(inputs[0])
		k.start(exactlyOnce(emitReceipt))
		k.awaitCommit(0, 1)
		var mu sync.Mutex
		var offsets []int64
		var sets []string
		before := k.committed(0).Metadata
		k.Fault(kfake.Fault{Keys: []kmsg.Key{kmsg.TxnOffsetCommit}, Err: kerr.IllegalGeneration, Count: -1, When: func(req kmsg.Request) bool {
			mu.Lock()
			defer mu.Unlock()
			p := req.(*kmsg.TxnOffsetCommitRequest).Topics[0].Partitions[0]
			offsets, sets = append(offsets, p.Offset), append(sets, *p.Metadata)
			return len(offsets) == 1
		}})
		k.produce(inputs[1])
		k.awaitCommit(0, 2)
		k.wantValues(outTopic, "0", "1")
		mu.Lock()
		defer mu.Unlock()
		wantSame(t, "offsets sent", slices.Compact(offsets), 2, 1, 2)
		wantSame(t, "metadata of the commit between", sets[1:2], before)
	})
}
