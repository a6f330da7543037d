package parallel_test

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/sluice/sluice/internal/testtools/history"
	"github.com/sluice/sluice/ordering"
	"github.com/sluice/sluice/parallel"
)

func exactlyOnce(handler parallel.Handler) parallel.Config {
	return parallel.Config{TransactionalIDPrefix: "billing", Handler: handler}
}

// receiptsExcept fails the records of one key, and emits a receipt for the others.
func receiptsExcept(key string) parallel.Handler {
	return func(ctx context.Context, r *kgo.Record) error {
		if string(r.Key) == key {
			return errDeclined
		}
		return emitReceipt(ctx, r)
	}
}

// wantOneReceiptEach checks that every input has one receipt, in lane order.
func (k *cluster) wantOneReceiptEach(inputs []*kgo.Record) {
	k.t.Helper()
	var want, seen []history.Record
	for _, r := range inputs {
		want = append(want, history.LaneFunc(history.ByKey).Record(r))
	}
	for _, receipt := range k.contents(outTopic) {
		input := kgo.Record{Topic: topic, Key: receipt.Key}
		_, err := fmt.Sscan(headerOf(receipt, "input"), &input.Partition, &input.Offset)
		must(k.t, err)
		seen = append(seen, history.LaneFunc(history.ByKey).Record(&input))
	}
	must(k.t, history.CheckOutput(want, seen).Err())
}

func (k *cluster) transactionalIDs() []string {
	k.t.Helper()
	listed, err := k.admin.ListTransactions(k.t.Context(), nil, nil)
	must(k.t, err)
	return listed.TransactionalIDs()
}

func TestOutputDeadLettersAndOffsetsBecomeVisibleTogether(t *testing.T) {
	t.Parallel()
	k := newCluster(t, 1)
	fault := k.Fault(kfake.Fault{Keys: []kmsg.Key{kmsg.EndTxn}, Err: kerr.ConcurrentTransactions, Count: -1, When: withOutput})
	cfg := exactlyOnce(receiptsExcept("b"))
	cfg.MaxAttempts, cfg.DeadLetterTopic = 1, deadTopic
	k.produce(spelled("abc")...)
	k.start(cfg)
	k.awaitHits(fault, 2)
	wantSame(t, "readable output, readable dead letters, commit", []int64{
		k.PartitionInfo(outTopic, 0).LastStableOffset, k.PartitionInfo(deadTopic, 0).LastStableOffset, k.GroupInfo(group).Commits[topic][0].Offset,
	}, 0, 0, 0)
	fault.Remove()
	k.awaitCommit(0, 3)
	k.wantValues(outTopic, "0", "2")
	k.wantValues(deadTopic, "1")
}

func TestHandlersKeepRunningWhileATransactionCommits(t *testing.T) {
	t.Parallel()
	k := newCluster(t, 1)
	var j journal
	fault := k.Fault(kfake.Fault{Keys: []kmsg.Key{kmsg.EndTxn}, Err: kerr.ConcurrentTransactions, Count: -1, When: withOutput})
	first, later := spelled("a"), keyed(0, 50, 50)
	k.produce(first...)
	k.start(exactlyOnce(j.handler(emitReceipt)))
	k.awaitHits(fault, 1)
	k.produce(later...)
	eventually(t, "calls during the commit", func() bool { return j.count() == 51 })
	fault.Remove()
	k.awaitCommit(0, 51)
	k.wantOneReceiptEach(append(first, later...))
}

func TestInputsWithoutOutputAreCommittedAndLeaveNoTransactionOpen(t *testing.T) {
	t.Parallel()
	k := newCluster(t, 1)
	k.start(exactlyOnce(func(ctx context.Context, r *kgo.Record) error {
		if r.Key[0] == 'e' {
			return emitReceipt(ctx, r)
		}
		return nil
	}))
	for i, key := range []string{"a", "e", "a"} {
		k.produce(spelled(key)...)
		k.awaitCommit(0, int64(i+1))
	}
	k.wantValues(outTopic, "0")
}

func TestAfterAFaultInATransactionNothingIsLostOrDoubled(t *testing.T) {
	t.Parallel()
	for _, c := range []struct {
		key kmsg.Key
		err *kerr.Error
	}{
		{kmsg.InitProducerID, kerr.CoordinatorLoadInProgress},
		{kmsg.Produce, kerr.TransactionAbortable},
		{kmsg.Produce, kerr.UnknownServerError},
		{kmsg.Produce, kerr.RequestTimedOut},
		{kmsg.Produce, kerr.NotEnoughReplicasAfterAppend},
		{kmsg.Produce, kerr.OutOfOrderSequenceNumber},
		{kmsg.Produce, kerr.UnknownProducerID},
		{kmsg.Produce, kerr.MessageTooLarge},
		{kmsg.AddOffsetsToTxn, kerr.ConcurrentTransactions},
		{kmsg.AddOffsetsToTxn, kerr.UnknownServerError},
		{kmsg.TxnOffsetCommit, kerr.IllegalGeneration},
		{kmsg.TxnOffsetCommit, kerr.RebalanceInProgress},
		{kmsg.TxnOffsetCommit, kerr.UnknownMemberID},
		{kmsg.TxnOffsetCommit, kerr.RequestTimedOut},
		{kmsg.EndTxn, kerr.TransactionAbortable},
		{kmsg.EndTxn, kerr.UnknownServerError},
		{kmsg.EndTxn, kerr.RequestTimedOut},
		{kmsg.EndTxn, kerr.NotCoordinator},
	} {
		t.Run(c.key.Name()+" "+c.err.Message, func(t *testing.T) {
			t.Parallel()
			k := newCluster(t, 2)
			var j journal
			fault := k.Fault(kfake.Fault{Keys: []kmsg.Key{c.key}, Err: c.err, When: withOutput})
			inputs := append(keyed(0, 40, 4), keyed(1, 40, 4)...)
			k.produce(inputs...)
			m := k.start(exactlyOnce(j.handler(emitReceipt)), kgo.RetryBackoffFn(func(int) time.Duration { return 10 * time.Millisecond }))
			m.awaitCommitsOrEnd(k, 40, 40)
			must(t, m.stop())
			wantIs(t, "faults", fault.Hits(), 1)
			wantIs(t, "calls", j.count(), 80)
			k.wantOneReceiptEach(inputs)
		})
	}
}

// awaitCommitsOrEnd waits for a commit on each partition, or for Run to return.
func (m *member) awaitCommitsOrEnd(k *cluster, want ...int64) {
	m.t.Helper()
	for partition, offset := range want {
		eventually(m.t, fmt.Sprint("commit ", offset), func() bool {
			return k.committed(int32(partition)).At == offset || m.Stats().State == "stopped"
		})
	}
}

func TestTheCompletedSetOfATransactionIsNeverCut(t *testing.T) {
	for name, batches := range map[string]bool{"records": false, "batches": true} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			k := newCluster(t, 1)
			inputs := keyed(0, 1500, 1500)
			for i, r := range inputs {
				if i%3 == 0 || i%7 == 0 {
					r.Key = []byte("stuck")
				}
			}
			k.produce(inputs...)
			start := func(handler parallel.Handler) *member {
				cfg := exactlyOnce(handler)
				cfg.MaxMetadataBytes, cfg.Backoff, cfg.BatchWait = 120, briefBackoff, time.Millisecond
				cfg.KeyFunc = func(r *kgo.Record) []byte { return r.Key } // so that the stuck key is not parked
				if batches {
					cfg.Handler, cfg.BatchHandler = nil, eachInBatch(handler)
				}
				return k.start(cfg)
			}
			m := start(receiptsExcept("stuck"))
			eventually(t, "a full set", func() bool { return m.partition(0).PauseReason == "metadata" && m.Stats().Finished > 50 })
			must(t, m.stop())
			wantWithin(t, "metadata bytes", len(k.committed(0).Metadata), 1, 120)
			wantWithin(t, "outputs so far", len(k.contents(outTopic)), 50, 800)

			start(emitReceipt)
			k.awaitCommit(0, 1500)
			k.wantOneReceiptEach(inputs)
		})
	}
}

// leaveAHole commits a set in which only offset 0 of three is unfinished.
func (k *cluster) leaveAHole() {
	k.t.Helper()
	k.produce(spelled("abc")...)
	m := k.start(exactlyOnce(receiptsExcept("a")))
	m.awaitFinished(2)
	must(k.t, m.stop())
}

func TestASetThatCannotBeTrustedEndsRunAndAResetReplays(t *testing.T) {
	t.Parallel()
	for name, spoil := range map[string]func(*cluster, *parallel.Config){
		"another ordering mode": func(_ *cluster, cfg *parallel.Config) { cfg.Ordering = ordering.Partition },
		"cut short": func(k *cluster, _ *parallel.Config) {
			metadata := k.committed(0).Metadata
			k.plantCommit(0, 0, metadata[:len(metadata)-2])
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			k := newCluster(t, 1)
			k.leaveAHole()
			var j journal
			cfg := exactlyOnce(j.handler(emitReceipt))
			spoil(k, &cfg)
			stored := k.committed(0)
			wantMentions(t, fmt.Sprint(k.start(cfg).wait()), "--reset-offsets", "--to-offset 0", "orders:0", group)
			wantIs(t, "calls", j.count(), 0)
			wantIs(t, "commit", k.committed(0), stored)

			k.plantCommit(0, 0, "")
			k.start(cfg)
			k.awaitCommit(0, 3)
			k.wantValues(outTopic, "0", "1", "1", "2", "2")
		})
	}
}

func TestAnotherClientsMetadataIsNoReasonToStop(t *testing.T) {
	t.Parallel()
	k := newCluster(t, 1)
	k.produce(spelled("abc")...)
	k.plantCommit(0, 1, "kgo-2b1f")
	k.start(exactlyOnce(emitReceipt))
	k.awaitCommit(0, 3)
	k.wantValues(outTopic, "1", "2")
}

func TestAFencedOrExpiredProducerEndsRunAndFinishesNothingWithoutItsOutput(t *testing.T) {
	t.Parallel()
	answer := func(key kmsg.Key, err *kerr.Error) func(*cluster) {
		return func(k *cluster) { k.Fault(kfake.Fault{Keys: []kmsg.Key{key}, Err: err, When: withOutput}) }
	}
	takeOver := func(k *cluster) {
		_, _, err := k.newClient(kgo.TransactionalID(k.transactionalIDs()[0])).ProducerID(k.t.Context())
		must(k.t, err)
	}
	for name, fence := range map[string]func(*cluster){
		"its id is taken over":  takeOver,
		"expired at the end":    answer(kmsg.EndTxn, kerr.InvalidProducerIDMapping),
		"fenced at the offsets": answer(kmsg.AddOffsetsToTxn, kerr.ProducerFenced),
		"fenced at the end":     answer(kmsg.EndTxn, kerr.ProducerFenced),
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			k := newCluster(t, 1)
			cfg := exactlyOnce(emitReceipt)
			cfg.DeadLetterTopic = deadTopic
			before, after := spelled("ab"), spelled("abc")
			m := k.start(cfg)
			k.produce(before...)
			k.awaitCommit(0, 2)
			fence(k)
			k.produce(after...)
			err := m.wait()
			if _, hasCause := errors.AsType[*kerr.Error](err); !hasCause || !strings.Contains(err.Error(), "fenced or expired") {
				t.Errorf("Run returned %v, want the broker's error and what it means", err)
			}
			wantIs(t, "commit", k.GroupInfo(group).Commits[topic][0].Offset, 2)

			takeOver(k) // a broker that fences aborts too, which an injected answer does not
			k.start(cfg)
			k.awaitCommit(0, 5)
			k.wantOneReceiptEach(slices.Concat(before, after))
			k.wantValues(deadTopic)
		})
	}
}

// withOutput keeps a fault to the transactions that have output. It spares the
// test's own writes too.
func withOutput(req kmsg.Request) bool {
	var id *string
	switch req := req.(type) {
	case *kmsg.ProduceRequest:
		id = req.TransactionID
	case *kmsg.InitProducerIDRequest:
		id = req.TransactionalID
	case *kmsg.AddOffsetsToTxnRequest:
		id = &req.TransactionalID
	case *kmsg.TxnOffsetCommitRequest:
		id = &req.TransactionalID
	case *kmsg.EndTxnRequest:
		id = &req.TransactionalID
	}
	return id != nil && !strings.HasSuffix(*id, "-offsets")
}
