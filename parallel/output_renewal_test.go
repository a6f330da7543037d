package parallel_test

// These tests have a new client take over the writing, beside the other features.

import (
	"bytes"
	"context"
	"net"
	"slices"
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

const invalidValue = "not valid"

// refuseInvalid refuses each batch of output that has invalidValue in it. The
// consumer needs the option that it returns.
func (k *cluster) refuseInvalid() kgo.Opt {
	k.Fault(kfake.Fault{Keys: []kmsg.Key{kmsg.Produce}, Topic: outTopic, Err: kerr.InvalidRecord, Count: -1, When: func(req kmsg.Request) bool {
		for _, t := range req.(*kmsg.ProduceRequest).Topics {
			for _, p := range t.Partitions {
				if bytes.Contains(p.Records, []byte(invalidValue)) {
					return true
				}
			}
		}
		return false
	}})
	return kgo.ProducerBatchCompression(kgo.NoCompression())
}

// receiptUnless returns r's receipt, which is invalid if bad is set.
func receiptUnless(bad bool, r *kgo.Record) *kgo.Record {
	receipt := receiptFor(r)
	if bad {
		receipt.Value = []byte(invalidValue)
	}
	return receipt
}

// distantDialer counts open connections, and delays each request.
type distantDialer struct {
	delay        time.Duration
	dialed, open atomic.Int32
}

type distantConn struct {
	net.Conn
	dialer *distantDialer
	closed sync.Once
}

func (c *distantConn) Write(p []byte) (int, error) {
	time.Sleep(c.dialer.delay)
	return c.Conn.Write(p)
}

func (c *distantConn) Close() error {
	c.closed.Do(func() { c.dialer.open.Add(-1) })
	return c.Conn.Close()
}

func (d *distantDialer) option(k *cluster) kgo.Opt {
	return kgo.Dialer(func(ctx context.Context, network, address string) (net.Conn, error) {
		conn, err := k.dial(ctx, network, address)
		if err != nil {
			return nil, err
		}
		d.dialed.Add(1)
		d.open.Add(1)
		return &distantConn{Conn: conn, dialer: d}, nil
	})
}

func TestRefusedOutputLeavesTheRestOnceAndInOrderBesideEachFeature(t *testing.T) {
	const each = 40
	bad := func(r *kgo.Record) bool { return r.Offset%13 == 5 }
	emit := func(ctx context.Context, r *kgo.Record) error { return parallel.Emit(ctx, receiptUnless(bad(r), r)) }
	for name, cfg := range map[string]parallel.Config{
		"plain":      {Handler: emit},
		"delay":      {Handler: emit, Delay: time.Second},
		"batch Emit": {BatchHandler: eachInBatch(emit), BatchSize: 8},
		"batch EmitFor": {BatchSize: 8, BatchHandler: func(ctx context.Context, batch []*kgo.Record) error {
			failed := parallel.BatchErrors{}
			for i, r := range batch {
				failed[i] = parallel.EmitFor(ctx, i, receiptUnless(bad(r), r))
			}
			return failed
		}},
	} {
		t.Run(name, func(t *testing.T) {
			onBothTransactionVersions(t, 2, func(t *testing.T, k *cluster) {
				cfg := cfg
				cfg.TransactionalIDPrefix, cfg.DeadLetterTopic = "tx", deadTopic
				inputs := slices.Concat(keyed(0, each, 5), keyed(1, each, 5))
				k.produce(inputs...)
				// A second member joins in the middle, and the first then leaves.
				dialer, plain := &distantDialer{delay: 5 * time.Millisecond}, k.refuseInvalid()
				first := k.start(cfg, plain, dialer.option(k))
				eventually(t, "a dead letter", func() bool { return k.entries(deadTopic) > 0 })
				second := k.start(cfg, plain, dialer.option(k))
				second.awaitOwned(1)
				must(t, first.stop())
				k.awaitCommit(0, each)
				k.awaitCommit(1, each)
				must(t, second.stop())
				wantIs(t, "dead letters", len(k.contents(deadTopic)), 6)
				k.wantOneReceiptEach(slices.DeleteFunc(inputs, bad))
				time.Sleep(time.Second)
				wantIs(t, "open connections", dialer.open.Load(), 0)
			})
		})
	}
}

func TestAStopWhileANewClientWaitsForItsEpochEndsInTimeAndLosesNothing(t *testing.T) {
	onFakeTime(t, 1, func(t *testing.T, k *cluster) {
		k.useOldTransactions()
		cfg, inputs, dialer := exactlyOnce(emitReceipt), spelled("ab"), &distantDialer{}
		cfg.DrainTimeout = time.Second
		m := k.start(cfg, dialer.option(k))
		k.produce(inputs[0])
		k.awaitCommit(0, 1)
		busy := k.Fault(kfake.Fault{Keys: []kmsg.Key{kmsg.InitProducerID}, Err: kerr.ConcurrentTransactions, Count: -1})
		refusal := k.refuseWrites(outTopic, kerr.InvalidRecord, 1)
		k.produce(inputs[1])
		k.awaitHits(refusal, 1)
		k.awaitMoreHits(busy, 3)
		began := time.Now()
		_ = m.stop() // its last commit fails
		wantWithin(t, "time to stop", time.Since(began), 0, cfg.DrainTimeout+5*time.Second)
		k.wantMembers(0)
		time.Sleep(time.Second)
		wantIs(t, "open connections", dialer.open.Load(), 0)

		busy.Remove()
		k.start(cfg)
		k.awaitCommit(0, 2)
		k.wantOneReceiptEach(inputs)
	})
}

func TestRenewalsWhileWritesAreInFlightKeepEachLaneInOrder(t *testing.T) {
	eitherWayOnFakeTime(t, 1, func(t *testing.T, k *cluster, cfg parallel.Config) {
		dialer, inputs := &distantDialer{delay: 20 * time.Millisecond}, keyed(0, 300, 3)
		cfg.Handler = func(ctx context.Context, r *kgo.Record) error {
			time.Sleep(100 * time.Millisecond)
			return auditKey("k0")(ctx, r)
		}
		k.addTopics(auditTopic)
		k.produce(inputs...)
		m := k.start(cfg, dialer.option(k))
		for range 3 {
			eventually(t, "output", func() bool { return k.entries(auditTopic) > 3 })
			must(t, k.DeleteTopic(auditTopic))
			k.addTopics(auditTopic)
		}
		k.awaitCommit(0, 300)
		must(t, m.stop())
		k.wantOneReceiptEach(slices.DeleteFunc(inputs, func(r *kgo.Record) bool { return string(r.Key) == "k0" }))
		time.Sleep(time.Second)
		wantIs(t, "open connections", dialer.open.Load(), 0)
	})
}

func TestAParkedLaneCatchesUpThroughRefusedOutput(t *testing.T) {
	onBothTransactionVersions(t, 1, func(t *testing.T, k *cluster) {
		var d tenants
		inputs, cfg := withBrokenKeys(parkingRecords, 1), d.config()
		bad := func(r *kgo.Record) bool { return r.Offset%(parkingRecords/4+1) == 10 }
		cfg.TransactionalIDPrefix, cfg.DeadLetterTopic, cfg.MaxAttempts = "tx", deadTopic, 1000
		cfg.Handler = func(ctx context.Context, r *kgo.Record) error {
			if err := d.handle(ctx, r); err != nil {
				return err
			}
			return parallel.Emit(ctx, receiptUnless(bad(r), r))
		}
		m := k.start(cfg, k.backlog(50, inputs), k.refuseInvalid())
		m.awaitStats("a parked lane", func(s parallel.Stats) bool { return s.ParkedRecords == parkingBroken })
		d.mended.Store(true)
		k.awaitCommit(0, parkingRecords)
		for i, r := range inputs {
			r.Offset = int64(i)
		}
		wantIs(t, "dead letters", len(k.contents(deadTopic)), 4)
		k.wantOneReceiptEach(slices.DeleteFunc(inputs, bad))
	})
}

func TestOutputWithoutTransactionsIsNotTakenForARepeatOfAWriteThatFailed(t *testing.T) {
	for _, refusal := range []*kerr.Error{kerr.UnknownTopicOrPartition, kerr.InvalidRecord, kerr.UnknownServerError} {
		t.Run(refusal.Message, func(t *testing.T) {
			onFakeTime(t, 1, func(t *testing.T, k *cluster) {
				var deaf atomic.Bool
				answers := make(chan error, 100)
				k.start(parallel.Config{Handler: emitReceipt}, k.deafDialer(&deaf), kgo.WithHooks(answerHook(answers)))
				inputs := spelled("abc")
				k.produce(inputs[0])
				must(t, receive(t, "the first answer", answers))
				// The second is appended, its answer is lost, and its retries are refused until it fails.
				deaf.Store(true)
				k.Fault(kfake.Fault{Keys: []kmsg.Key{kmsg.Produce}, Topic: outTopic, Err: refusal, Count: -1, When: func(kmsg.Request) bool {
					return !deaf.Load() && len(answers) == 0
				}})
				k.produce(inputs[1])
				eventually(t, "the failure", func() bool { return len(answers) > 0 })
				k.produce(inputs[2])
				k.awaitCommit(0, 3)
				wantSame(t, "output", slices.Compact(slices.Sorted(slices.Values(valuesOf(k.contents(outTopic))))), "0", "1", "2")
			})
		})
	}
}

// answerHook passes on the result of each write.
type answerHook chan<- error

func (h answerHook) OnProduceRecordUnbuffered(_ *kgo.Record, err error) { h <- err }
