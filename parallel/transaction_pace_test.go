package parallel_test

import (
	"context"
	"fmt"
	"math/rand/v2"
	"net"
	"sync/atomic"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
	"golang.org/x/time/rate"

	"github.com/sluice/sluice/parallel"
)

// quotaConn delays large writes as a produce quota does: not at all for a burst
// of ten seconds' worth, and then to its rate.
type quotaConn struct {
	net.Conn
	quota *rate.Limiter
}

func (c quotaConn) Write(p []byte) (int, error) {
	for left := len(p); len(p) > 1000 && left > 0; left -= c.quota.Burst() {
		_ = c.quota.WaitN(context.Background(), min(left, c.quota.Burst())) // it is within the burst
	}
	return c.Conn.Write(p)
}

func TestUnderAQuotaTransactionsShrinkToWhatFits(t *testing.T) {
	onFakeTime(t, 1, func(t *testing.T, k *cluster) {
		const quota, size, inputs = 200_000, 10_000, 1000
		must(t, k.CreateTopic(auditTopic, 1, nil))
		k.produce(keyed(0, inputs, inputs)...)
		value := make([]byte, size)
		_, _ = rand.NewChaCha8([32]byte{}).Read(value) // it never fails
		cfg := exactlyOnce(func(ctx context.Context, _ *kgo.Record) error {
			return parallel.Emit(ctx, &kgo.Record{Topic: auditTopic, Value: value})
		})
		cfg.CommitInterval = time.Second
		limiter, began := rate.NewLimiter(quota, 10*quota), time.Now()
		m := k.start(cfg, kgo.ProducerBatchCompression(kgo.NoCompression()), kgo.Dialer(func(ctx context.Context, network, address string) (net.Conn, error) {
			conn, err := k.dial(ctx, network, address)
			return quotaConn{conn, limiter}, err
		}))
		k.awaitCommit(0, inputs)
		wantWithin(t, "seconds, of which the bytes need 40", time.Since(began).Seconds(), 39, 45)
		wantWithin(t, "entries, with markers and aborted ones", k.entries(auditTopic), inputs, inputs+50)
		must(t, m.stop())
	})
}

func (k *cluster) slowRequests(key kmsg.Key, delay time.Duration) {
	k.ControlKey(key.Int16(), func(kmsg.Request) (kmsg.Response, error, bool) {
		k.KeepControl()
		k.SleepControl(func() { time.Sleep(delay) })
		return nil, nil, false
	})
}

func TestAHotKeyGoesOnWhileTransactionsCommitAndKeepsItsOrderThroughAnAbort(t *testing.T) {
	onFakeTime(t, 1, func(t *testing.T, k *cluster) {
		const call = 5 * time.Millisecond
		var j journal
		inputs := keyed(0, 600, 1)
		k.produce(inputs...)
		k.slowRequests(kmsg.EndTxn, 300*time.Millisecond)
		cfg := exactlyOnce(j.handler(func(ctx context.Context, r *kgo.Record) error {
			time.Sleep(call)
			return emitReceipt(ctx, r)
		}))
		cfg.CommitInterval = 100 * time.Millisecond
		k.start(cfg)
		eventually(t, "most calls", func() bool { return j.count() >= 500 })
		abort := k.Fault(kfake.Fault{Keys: []kmsg.Key{kmsg.EndTxn}, Err: kerr.TransactionAbortable, When: withOutput})
		calls := j.all()
		wantWithin(t, "time for 500 calls", calls[499].at.Sub(calls[0].at), 499*call, 520*call)

		k.awaitCommit(0, 600)
		wantIs(t, "aborts", abort.Hits(), 1)
		wantSame(t, "calls", j.offsets(), offsetsIn(0, 600)...)
		k.wantOneReceiptEach(inputs)
	})
}

func TestLaterResultsOfALaneWaitUnsentBehindOutputThatAnAbortHasHeld(t *testing.T) {
	onFakeTime(t, 1, func(t *testing.T, k *cluster) {
		var j journal
		k.addTopics(auditTopic)
		fault := k.refuseWrites(auditTopic, kerr.NotEnoughReplicas, -1)
		k.produce(spelled("aaab")...)
		m := k.start(exactlyOnce(j.handler(func(ctx context.Context, r *kgo.Record) error {
			if r.Offset == 0 {
				return auditKey("a")(ctx, r)
			}
			return emitReceipt(ctx, r)
		})))
		m.awaitProblem(auditTopic)
		time.Sleep(5 * time.Second)
		k.wantValues(outTopic, "3")
		k.wantCommit(0, 0)

		fault.Remove()
		k.awaitCommit(0, 4)
		wantSame(t, "receipts", valuesOf(k.contents(outTopic)), "3", "1", "2")
		wantSame(t, "calls", j.sortedOffsets(), 0, 1, 2, 3)
	})
}

func TestNoLateRequestUndoesTheOffsetsOfATransaction(t *testing.T) {
	onFakeTime(t, 1, func(t *testing.T, k *cluster) {
		plain := k.Fault(kfake.Fault{Keys: []kmsg.Key{kmsg.OffsetCommit}, Observe: true, Count: -1})
		sent := make(chan kmsg.Request, 1000)
		first := k.Fault(kfake.Fault{Keys: []kmsg.Key{kmsg.AddOffsetsToTxn, kmsg.TxnOffsetCommit, kmsg.EndTxn}, Observe: true, Count: -1, When: func(req kmsg.Request) bool {
			sent <- req
			return true
		}})
		m := k.start(exactlyOnce(receiptsExcept("none")), kgo.InstanceID("billing-0"))
		k.awaitCommit(0, 0) // a commit without output
		first.Remove()
		inputs := spelled("abc")
		k.produce(inputs...)
		k.awaitCommit(0, 3)
		time.Sleep(time.Second)

		wantWithin(t, "requests of the first commit", len(sent), 3, 1000)
		for range 3 {
			late := <-sent
			if offsets, ok := late.(*kmsg.TxnOffsetCommitRequest); ok {
				offsets.Topics[0].Topic = topic
			}
			_, err := k.client.Request(t.Context(), late)
			must(t, err)
		}
		k.wantCommit(0, 3)
		must(t, m.stop())
		wantIs(t, "commits outside a transaction", plain.Hits(), 0)
	})
}

func TestABatchThatSucceededDoesNotRunAgainForLackOfRoomInTheSet(t *testing.T) {
	onFakeTime(t, 1, func(t *testing.T, k *cluster) {
		const count = 3000
		var handled atomic.Int64
		random, inputs := rand.New(rand.NewPCG(1, 2)), keyed(0, count, count)
		for _, r := range inputs {
			r.Key = []byte{byte(random.IntN(1 + random.IntN(250)))}
		}
		k.produce(inputs...)
		cfg := exactlyOnce(nil)
		cfg.MaxMetadataBytes, cfg.BatchSize, cfg.BatchWait, cfg.CommitInterval = 100, 40, time.Millisecond, 100*time.Millisecond
		cfg.BatchHandler = func(ctx context.Context, batch []*kgo.Record) error {
			handled.Add(int64(len(batch)))
			time.Sleep(time.Duration(batch[0].Offset*7919%40) * time.Millisecond)
			return eachInBatch(emitReceipt)(ctx, batch)
		}
		k.start(cfg)
		k.awaitCommit(0, count)
		wantIs(t, "records handled", handled.Load(), count)
		k.wantOneReceiptEach(inputs)
	})
}

// Two batches share each half of the log, in stripes, and the set has room for the holes that one leaves. An abort holds
// the second batch, so the holes of the first stay, and the last two fit only by filling each other's.
func TestResultsThatFitTheSetOnlyTogetherPassOutputThatAnAbortHasHeld(t *testing.T) {
	onFakeTime(t, 1, func(t *testing.T, k *cluster) {
		const stripe, half = 8, 24 * 8
		batchOf := func(r *kgo.Record) int64 { return r.Offset/half*2 + r.Offset/stripe%2 }
		k.addTopics(auditTopic)
		fault := k.refuseWrites(auditTopic, kerr.NotEnoughReplicas, -1)
		k.produce(keyed(0, 2*half, 2*half)...)
		var j journal
		cfg, began := exactlyOnce(nil), time.Now()
		cfg.MaxMetadataBytes, cfg.BatchSize, cfg.BatchWait = 100, half/2, time.Millisecond
		cfg.DueAt = func(r *kgo.Record) time.Time {
			return began.Add(10*time.Second + time.Duration(batchOf(r))*100*time.Millisecond)
		}
		cfg.BatchHandler = j.batchHandler(func(ctx context.Context, batch []*kgo.Record) error {
			receipt, number := receiptFor(batch[0]), batchOf(batch[0])
			if receipt.Value = fmt.Append(nil, number); number == 1 {
				receipt.Topic = auditTopic
			}
			return parallel.Emit(ctx, receipt)
		})
		m := k.start(cfg)
		m.awaitProblem(auditTopic)
		time.Sleep(5 * time.Second)
		k.wantValues(outTopic, "0", "2", "3")

		fault.Remove()
		k.awaitCommit(0, 2*half)
		k.wantValues(auditTopic, "1")
		wantIs(t, "calls", len(j.all()), 4)
	})
}

func TestATransactionSendsItsOffsetsWithTheGenerationInWhichTheyWereChosen(t *testing.T) {
	onFakeTime(t, 1, func(t *testing.T, k *cluster) {
		inputs, generations := spelled("a"), make(chan int32, 100)
		k.produce(inputs...)
		k.Fault(kfake.Fault{Keys: []kmsg.Key{kmsg.TxnOffsetCommit}, Observe: true, Count: -1, When: func(req kmsg.Request) bool {
			if withOutput(req) {
				generations <- req.(*kmsg.TxnOffsetCommitRequest).Generation
			}
			return true
		}})
		held, release := k.holdRequest(kmsg.Produce)
		k.start(exactlyOnce(emitReceipt), kgo.TransactionTimeout(time.Minute))
		receive(t, "the output", held)
		time.Sleep(time.Second) // the offsets are chosen, and wait for the output
		chosenIn := k.GroupInfo(group).Epoch
		k.start(exactlyOnce(emitReceipt)) // the one partition stays where it is
		time.Sleep(5 * time.Second)
		wantIs(t, "the group has a new generation", k.GroupInfo(group).Epoch > chosenIn, true)

		release()
		wantIs(t, "generation", receive(t, "the offsets", generations), chosenIn)
		k.awaitCommit(0, 1)
		k.wantOneReceiptEach(inputs)
	})
}
