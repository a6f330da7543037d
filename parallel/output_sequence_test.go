package parallel_test

// A broker acknowledges a batch unwritten if it has seen that producer, epoch and
// sequence number before. These tests give the client reasons to use a number twice.

import (
	"context"
	"encoding/binary"
	"io"
	"net"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
	"github.com/twmb/franz-go/pkg/kversion"

	"github.com/sluice/sluice/parallel"
)

// useOldTransactions makes one producer epoch serve many transactions, as before Kafka 4.0.
func (k *cluster) useOldTransactions() {
	k.t.Helper()
	req := kmsg.NewPtrUpdateFeaturesRequest()
	req.FeatureUpdates = []kmsg.UpdateFeaturesRequestFeatureUpdate{{Feature: "transaction.version", UpgradeType: 2}}
	resp, err := req.RequestWith(k.t.Context(), k.client)
	must(k.t, err)
	must(k.t, kerr.ErrorForCode(resp.ErrorCode))
}

// onBothTransactionVersions runs test with an epoch for each transaction, and without.
func onBothTransactionVersions(t *testing.T, partitions int32, test func(*testing.T, *cluster), opts ...kfake.Opt) {
	t.Helper()
	for name, prepare := range map[string]func(*cluster){"new": func(*cluster) {}, "old": (*cluster).useOldTransactions} {
		t.Run(name, func(t *testing.T) {
			onFakeTime(t, partitions, func(t *testing.T, k *cluster) {
				prepare(k)
				test(t, k)
			}, opts...)
		})
	}
}

// deafConn loses the connection, and the answer with it, at the next read after deaf is set.
type deafConn struct {
	net.Conn
	deaf     *atomic.Bool
	produces atomic.Bool
}

func (c *deafConn) Write(p []byte) (int, error) {
	c.produces.Store(len(p) > 6 && kmsg.Key(binary.BigEndian.Uint16(p[4:])) == kmsg.Produce)
	return c.Conn.Write(p)
}

func (c *deafConn) Read(p []byte) (int, error) {
	n, err := c.Conn.Read(p)
	if c.produces.Load() && c.deaf.Swap(false) {
		return 0, io.EOF
	}
	return n, err
}

func (k *cluster) deafDialer(deaf *atomic.Bool) kgo.Opt {
	return kgo.Dialer(func(ctx context.Context, network, address string) (net.Conn, error) {
		conn, err := k.dial(ctx, network, address)
		return &deafConn{Conn: conn, deaf: deaf}, err
	})
}

func TestOutputIsNotTakenForARepeatAfterABrokerDidNotKnowItsTopic(t *testing.T) {
	for _, unknown := range []*kerr.Error{kerr.UnknownTopicOrPartition, kerr.UnknownTopicID} {
		t.Run(unknown.Message, func(t *testing.T) {
			eitherWayOnFakeTime(t, 1, func(_ *testing.T, k *cluster, cfg parallel.Config) {
				k.useOldTransactions()
				cfg.Handler = emitReceipt
				m, inputs := k.start(cfg), spelled("ab")
				k.produce(inputs[0])
				k.awaitCommit(0, 1)
				fault := k.refuseWrites(outTopic, unknown, -1)
				k.produce(inputs[1])
				m.awaitProblem(outTopic, unknown.Message)
				fault.Remove()
				k.awaitCommit(0, 2)
				k.wantValues(outTopic, "0", "1")
			})
		})
	}
}

func TestOutputIsNotTakenForARepeatOfAWriteThatWasAborted(t *testing.T) {
	// The second stands for a topic whose settings change between two tries.
	for _, refusal := range []*kerr.Error{kerr.UnknownTopicOrPartition, kerr.MessageTooLarge} {
		t.Run(refusal.Message, func(t *testing.T) {
			onBothTransactionVersions(t, 1, func(_ *testing.T, k *cluster) {
				var deaf atomic.Bool
				k.start(exactlyOnce(emitReceipt), k.deafDialer(&deaf))
				inputs := spelled("abc")
				k.produce(inputs[0])
				k.awaitCommit(0, 1)
				// Each first try is appended, but its answer is lost. The others are refused until the abort.
				var aborted atomic.Bool
				k.Fault(kfake.Fault{
					Keys: []kmsg.Key{kmsg.Produce, kmsg.EndTxn}, Err: refusal, Count: -1,
					When: func(req kmsg.Request) bool {
						if end, ok := req.(*kmsg.EndTxnRequest); ok {
							aborted.CompareAndSwap(false, !end.Commit)
							return false
						}
						return !deaf.Load() && !aborted.Load()
					},
				})
				for i, input := range inputs[1:] { // the second time it is a new client's turn
					deaf.Store(true)
					aborted.Store(false)
					k.produce(input)
					k.awaitCommit(0, int64(i+2))
				}
				k.wantValues(outTopic, "0", "1", "2")
			})
		})
	}
}

func TestARecordThatWasAppendedAndThenRefusedIsNotCommittedInPlaceOfTheNext(t *testing.T) {
	onBothTransactionVersions(t, 1, func(t *testing.T, k *cluster) {
		var deaf atomic.Bool
		cfg := parallel.Config{TransactionalIDPrefix: "tx", DeadLetterTopic: deadTopic}
		cfg.BatchHandler = func(ctx context.Context, batch []*kgo.Record) error {
			failed := parallel.BatchErrors{}
			for i, r := range batch {
				failed[i] = parallel.EmitFor(ctx, i, receiptFor(r))
			}
			return failed
		}
		k.produce(spelled("abc")...)
		// The three are refused together, and then go alone. The second is appended, its
		// answer is lost, and its retry is refused.
		var aborted atomic.Bool
		var alone atomic.Int32
		k.Fault(kfake.Fault{
			Keys: []kmsg.Key{kmsg.Produce, kmsg.EndTxn}, Err: kerr.InvalidRecord, Count: -1,
			When: func(req kmsg.Request) bool {
				if end, ok := req.(*kmsg.EndTxnRequest); ok {
					aborted.CompareAndSwap(false, !end.Commit)
					return false
				}
				if !aborted.Load() {
					return true
				}
				n := alone.Add(1)
				deaf.Store(n == 2)
				return n == 3
			},
		})
		k.start(cfg, k.deafDialer(&deaf), kgo.ProducerLinger(10*time.Millisecond))
		k.awaitCommit(0, 3)
		dead := valuesOf(k.contents(deadTopic))
		if len(dead) != 1 {
			t.Fatalf("the dead letters are %q, want one", dead)
		}
		k.wantValues(outTopic, slices.DeleteFunc([]string{"0", "1", "2"}, func(value string) bool { return value == dead[0] })...)
	})
}

// Before Kafka 4.1 a write names its topic, so it reaches one that was created again
// until the client notices the new id.
func TestOutputIsNotTakenForARepeatOfWhatATopicTookBeforeItWasSeenToBeNew(t *testing.T) {
	eitherWayOnFakeTime(t, 1, func(t *testing.T, k *cluster, cfg parallel.Config) {
		const wide = "wide"
		k.useOldTransactions()
		byName := kversion.Stable()
		byName.SetMaxKeyVersion(kmsg.Produce.Int16(), 11)
		cfg.Handler = func(ctx context.Context, r *kgo.Record) error {
			receipt := receiptFor(r)
			receipt.Topic, receipt.Partition = wide, int32(max(1-r.Offset, 0))
			return parallel.Emit(ctx, receipt)
		}
		must(t, k.CreateTopic(wide, 2, nil))
		k.start(cfg, kgo.MaxVersions(byName), kgo.RecordPartitioner(kgo.ManualPartitioner()))
		for i, input := range spelled("abc") {
			switch i {
			case 1:
				must(t, k.DeleteTopic(wide))
				must(t, k.CreateTopic(wide, 2, nil))
			case 2:
				time.Sleep(time.Minute) // the client refreshes its metadata
			}
			k.produce(input)
			k.awaitCommit(0, int64(i+1))
		}
		k.wantValues(wide, "1", "2")
	})
}

func TestOutputGoesOnAfterABrokerFindsItsSequenceOutOfOrder(t *testing.T) {
	onBothTransactionVersions(t, 1, func(_ *testing.T, k *cluster) {
		k.start(exactlyOnce(emitReceipt))
		inputs := spelled("ab")
		k.produce(inputs[0])
		k.awaitCommit(0, 1)
		k.refuseWrites(outTopic, kerr.OutOfOrderSequenceNumber, 1)
		k.produce(inputs[1])
		k.awaitCommit(0, 2)
		k.wantValues(outTopic, "0", "1")
	})
}

// countingHook counts clients, and the records that they have written.
type countingHook struct{ opened, closed, written atomic.Int32 }

func (h *countingHook) OnNewClient(*kgo.Client)    { h.opened.Add(1) }
func (h *countingHook) OnClientClosed(*kgo.Client) { h.closed.Add(1) }
func (h *countingHook) OnProduceRecordUnbuffered(_ *kgo.Record, err error) {
	if err == nil {
		h.written.Add(1)
	}
}

func TestAProducerThatReplacesAnotherKeepsTheOptionsAndLooksLikeOneClientToHooks(t *testing.T) {
	eitherWayOnFakeTime(t, 1, func(t *testing.T, k *cluster, cfg parallel.Config) {
		var hook countingHook
		cfg.Handler = func(ctx context.Context, r *kgo.Record) error {
			return parallel.Emit(ctx, &kgo.Record{Topic: outTopic, Partition: 0, Value: r.Key})
		}
		must(t, k.DeleteTopic(outTopic))
		m := k.start(cfg, kgo.WithHooks(&hook), kgo.RecordPartitioner(kgo.ManualPartitioner()))
		for i, input := range spelled("abc") {
			must(t, k.CreateTopic(outTopic, 100, nil))
			k.produce(input)
			k.awaitCommit(0, int64(i+1))
			k.wantValues(outTopic, string(input.Key)) // in partition 0
			must(t, k.DeleteTopic(outTopic))
		}
		must(t, m.stop())
		wantSame(t, "clients opened and closed, and records written", []int32{hook.opened.Load(), hook.closed.Load(), hook.written.Load()}, 1, 1, 3)
	})
}

// A broker that has just started may also deny the topic, and then gives no id.
func TestALookupWithoutAnIDDoesNotMakeAnOutputTopicNew(t *testing.T) {
	eitherWayOnFakeTime(t, 1, func(_ *testing.T, k *cluster, cfg parallel.Config) {
		k.useOldTransactions()
		cfg.Handler = emitReceipt
		m, inputs := k.start(cfg), spelled("ab")
		k.produce(inputs[0])
		k.awaitCommit(0, 1)
		// Only the first lookup is denied. A new client asks in the same form, and a lasting denial ends Run.
		denial := k.Fault(kfake.Fault{
			Keys: []kmsg.Key{kmsg.Metadata}, Topic: outTopic, Err: kerr.TopicAuthorizationFailed,
			When: func(req kmsg.Request) bool { return len(req.(*kmsg.MetadataRequest).Topics) == 1 },
		})
		fault := k.refuseWrites(outTopic, kerr.UnknownTopicOrPartition, -1)
		k.produce(inputs[1])
		m.awaitProblem(outTopic, "UNKNOWN_TOPIC")
		k.awaitHits(denial, 1)
		fault.Remove()
		k.awaitCommit(0, 2)
		k.wantValues(outTopic, "0", "1")
	})
}

func TestATopicThatWasWrittenToBeforeItsIDWasKnownIsNotTakenForANewOne(t *testing.T) {
	eitherWayOnFakeTime(t, 1, func(_ *testing.T, k *cluster, cfg parallel.Config) {
		k.useOldTransactions()
		cfg.Handler = emitReceipt
		denial := k.Fault(kfake.Fault{
			Keys: []kmsg.Key{kmsg.Metadata}, Topic: outTopic, Err: kerr.TopicAuthorizationFailed, Count: -1,
			When: func(req kmsg.Request) bool { return len(req.(*kmsg.MetadataRequest).Topics) == 1 },
		})
		m, inputs := k.start(cfg), spelled("abc")
		for i := range int64(2) {
			k.produce(inputs[i])
			k.awaitCommit(0, i+1)
		}
		denial.Remove()
		fault := k.refuseWrites(outTopic, kerr.UnknownTopicOrPartition, -1)
		k.produce(inputs[2])
		m.awaitProblem(outTopic, "UNKNOWN_TOPIC")
		fault.Remove()
		k.awaitCommit(0, 3)
		k.wantValues(outTopic, "0", "1", "2")
	})
}

func TestATopicWhoseFirstLookupWasDeniedCanBeCreatedAgain(t *testing.T) {
	eitherWayOnFakeTime(t, 1, func(t *testing.T, k *cluster, cfg parallel.Config) {
		cfg.Handler = emitReceipt
		k.Fault(kfake.Fault{
			Keys: []kmsg.Key{kmsg.Metadata}, Topic: outTopic, Err: kerr.TopicAuthorizationFailed,
			When: func(req kmsg.Request) bool { return len(req.(*kmsg.MetadataRequest).Topics) == 1 },
		})
		k.start(cfg)
		inputs := spelled("ab")
		k.produce(inputs[0])
		k.awaitCommit(0, 1)
		_, err := kadm.NewClient(k.client).DeleteTopic(t.Context(), outTopic)
		must(t, err)
		k.addTopics(outTopic)
		k.produce(inputs[1])
		k.awaitCommit(0, 2)
	})
}
