package parallel_test

import (
	"context"
	"errors"
	"slices"
	"strings"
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
	s := newSite(t, 1)
	inputs := spelled("abcdefghij")
	s.produce(inputs...)
	var link cable
	cfg := exactlyOnce(func(ctx context.Context, r *kgo.Record) error {
		if r.Offset == 0 {
			<-ctx.Done()
			return ctx.Err()
		}
		return emitReceipt(ctx, r)
	})
	cfg.DrainTimeout = time.Millisecond
	m := s.start(cfg, link.option(), kgo.SessionTimeout(2*time.Second))
	m.awaitTotal(9)
	s.wantValues(outTopic, "1", "2", "3", "4", "5", "6", "7", "8", "9")
	wantIs(t, "commit", s.committed(0).At, 0)
	link.silent.Store(true)
	m.cancel()

	var j journal
	s.start(exactlyOnce(j.handler(emitReceipt)))
	s.awaitCommit(0, 10)
	wantSame(t, "calls after the crash", j.offsets(), 0)
	s.wantOneReceiptEach(inputs)
}

func TestACrashInsideATransactionShowsNoneOfItsOutput(t *testing.T) {
	for _, last := range []kmsg.Key{kmsg.AddOffsetsToTxn, kmsg.TxnOffsetCommit, kmsg.EndTxn} {
		t.Run("after "+last.Name(), func(t *testing.T) {
			t.Parallel()
			s := newSite(t, 1)
			inputs := keyed(0, 30, 5)
			s.produce(inputs...)
			var link cable
			crash := s.Fault(kfake.Fault{Keys: []kmsg.Key{last}, Observe: true, When: func(kmsg.Request) bool {
				link.silent.Store(true)
				return true
			}})
			cfg := exactlyOnce(emitReceipt)
			cfg.DrainTimeout = time.Millisecond
			m := s.start(cfg, link.option(), kgo.SessionTimeout(2*time.Second), kgo.TransactionTimeout(3*time.Second))
			s.awaitHits(crash, 1)
			m.cancel()

			s.start(exactlyOnce(emitReceipt))
			s.awaitCommit(0, 30)
			s.wantOneReceiptEach(inputs)
		})
	}
}

func TestAnExpelledMemberAbortsAndItsOutputAppearsOnce(t *testing.T) {
	t.Parallel()
	s := newSite(t, 1)
	inputs := keyed(0, 30, 5)
	s.produce(inputs...)
	lost := make(chan bool, 2)
	cfg := exactlyOnce(emitReceipt)
	cfg.CommitInterval = 30 * time.Second
	cfg.OnRevoked = func(_ context.Context, _ parallel.Partitions, isLost bool) { lost <- isLost }
	m := s.start(cfg, kgo.TransactionTimeout(time.Minute))
	m.awaitTotal(30)
	s.Fault(kfake.Fault{Keys: []kmsg.Key{kmsg.Heartbeat}, Err: kerr.UnknownMemberID})
	wantIs(t, "lost", receive(t, "the loss", lost), true)
	m.awaitTotal(60)
	must(t, m.stop())
	wantIs(t, "commit", s.committed(0).At, 30)
	s.wantOneReceiptEach(inputs)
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
			s := newSite(t, partitions)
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
							s.produce(more...)
							inputs = append(inputs, more...)
						}
					}
					return reached()
				})
			}
			old := s.start(cfg, c.balancer)
			underLoad("the first member to work", func() bool { return old.Stats().Finished >= 30 })
			for range 4 {
				s.Fault(kfake.Fault{Keys: []kmsg.Key{kmsg.TxnOffsetCommit}, Err: kerr.RebalanceInProgress})
				next := s.start(cfg, c.balancer)
				underLoad("the new member to work", func() bool { return next.Stats().Finished >= 30 })
				old.cancel()
				underLoad("the old member to leave", func() bool { return old.Stats().State == "stopped" })
				must(t, old.wait())
				old = next
			}
			for p := range int32(partitions) {
				s.awaitCommit(p, int64(len(inputs)/partitions))
			}
			s.wantOneReceiptEach(inputs)
			ids := s.transactionalIDs()
			wantIs(t, "ids of five members with one prefix", len(ids), 5)
			wantIs(t, "an id lacks the prefix", slices.ContainsFunc(ids, func(id string) bool { return !strings.HasPrefix(id, "billing") }), false)
		})
	}
}

// holdRequest keeps the broker from acting on the next request with that key,
// from the close of held to the call of release.
func (k *cluster) holdRequest(key kmsg.Key) (held <-chan struct{}, release func()) {
	arrived := make(chan struct{})
	holding, release := context.WithCancel(k.t.Context())
	var taken atomic.Bool
	k.ControlKey(key.Int16(), func(kmsg.Request) (kmsg.Response, error, bool) {
		if !taken.Swap(true) {
			close(arrived)
			k.SleepControl(func() { <-holding.Done() })
		}
		return nil, nil, false
	})
	return arrived, release
}

func TestPartitionsLostAndRegainedInOneEpochDuringAFlushDoubleNothing(t *testing.T) {
	onFakeTime(t, 1, func(t *testing.T, s *site) {
		inputs := spelled("a")
		s.produce(inputs...)
		held, release := s.holdRequest(kmsg.Produce)
		m := s.start(exactlyOnce(emitReceipt), serverSideGroup.option, kgo.TransactionTimeout(time.Minute))
		receive(t, "the output", held)
		time.Sleep(time.Second) // the commit has begun, and waits for the output
		epoch := s.GroupInfo(group).Epoch
		s.Fault(kfake.Fault{Keys: []kmsg.Key{kmsg.ConsumerGroupHeartbeat}})
		m.awaitLine("partitions lost")
		m.awaitShare(1)
		wantIs(t, "the group's epoch", s.GroupInfo(group).Epoch, epoch)

		release()
		time.Sleep(5 * time.Second)
		must(t, m.stop())
		s.wantCommit(0, 1)
		s.wantOneReceiptEach(inputs)
	})
}

func TestOutputOfALostPartitionLeavesNoTransactionOpen(t *testing.T) {
	onFakeTime(t, 1, func(t *testing.T, s *site) {
		inputs, p := spelled("ab"), newPuppet(t, holdOffsets(1))
		s.produce(inputs...)
		ending := s.failRequests(kmsg.EndTxn, kerr.CoordinatorNotAvailable)
		m := s.start(exactlyOnce(func(ctx context.Context, r *kgo.Record) error {
			return errors.Join(p.handle(ctx, r), emitReceipt(ctx, r))
		}))
		s.awaitHits(ending, 1)
		p.await(0, 1).finish() // its output has to wait for the first transaction
		time.Sleep(time.Millisecond)
		shutOut := s.failRequests(kmsg.JoinGroup, kerr.GroupMaxSizeReached)
		s.Fault(kfake.Fault{Keys: []kmsg.Key{kmsg.Heartbeat}, Err: kerr.IllegalGeneration})
		m.awaitShare(0)

		ending.Remove()
		time.Sleep(5 * time.Second)
		out := s.PartitionInfo(outTopic, 0)
		wantIs(t, "the end of the readable output", out.LastStableOffset, out.HighWatermark)
		shutOut.Remove()
		p.await(0, 1).finish()
		s.awaitCommit(0, 2)
		must(t, m.stop())
		s.wantOneReceiptEach(inputs)
	})
}
