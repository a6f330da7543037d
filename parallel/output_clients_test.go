package parallel_test

import (
	"context"
	"fmt"
	"net"
	"sync/atomic"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/sluice/sluice/parallel"
)

// The bootstrap name stays, and the brokers behind it get new addresses.
func TestANewClientFindsBrokersThatHaveMoved(t *testing.T) {
	withAndWithoutTransactions(t, func(t *testing.T, prefix string) {
		const brokers = 3
		onFakeTime(t, 1, func(t *testing.T, k *cluster) {
			var behind atomic.Pointer[string]
			var moved atomic.Bool
			old := make(chan net.Conn, 10000)
			behind.Store(&k.ListenAddrs()[0])
			inputs, seed := spelled("abc"), &distantDialer{}
			cfg := parallel.Config{Handler: emitReceipt, TransactionalIDPrefix: prefix, CommitInterval: time.Second, DrainTimeout: time.Second}
			k.start(cfg, kgo.SeedBrokers("localhost:999"), kgo.Dialer(func(ctx context.Context, network, address string) (net.Conn, error) {
				if address != "localhost:999" {
					conn, err := k.dial(ctx, network, address)
					if err == nil && !moved.Load() {
						old <- conn
					}
					return conn, err
				}
				conn, err := k.dial(ctx, network, *behind.Load())
				if err != nil {
					return nil, err
				}
				seed.open.Add(1)
				return &distantConn{Conn: conn, dialer: seed}, nil
			}))
			k.produce(inputs[0])
			k.awaitCommit(0, 1)
			for i := 0; i < 600 && seed.open.Load() > 0; i++ { // kgo closes the idle connection to the seed
				time.Sleep(time.Second)
			}
			must(t, k.DeleteTopic(outTopic))
			k.addTopics(outTopic)
			k.produce(inputs[1])
			k.awaitCommit(0, 2)
			moved.Store(true)
			for i := range int32(brokers) {
				_, _, err := k.AddNode(brokers+i, 0)
				must(t, err)
			}
			for i := range int32(brokers) {
				must(t, k.RemoveNode(i))
			}
			behind.Store(&k.ListenAddrs()[0])
			for len(old) > 0 { // kfake keeps serving the connections of a node that is removed
				_ = (<-old).Close()
			}
			k.client = k.newClient()
			k.produce(inputs[2])
			time.Sleep(time.Minute)
			wantIs(t, "the commit", k.GroupInfo(group).Commits[topic][0].Offset, 3)
		}, kfake.NumBrokers(brokers))
	})
}

func TestClientsWithWritesInDoubtDoNotPileUp(t *testing.T) {
	onFakeTime(t, 1, func(t *testing.T, k *cluster) {
		k.addTopics(auditTopic)
		dialer := &distantDialer{delay: 5 * time.Millisecond}
		k.refuseWrites(auditTopic, kerr.UnknownTopicID, -1)
		k.refuseWrites(outTopic, kerr.NotEnoughReplicasAfterAppend, -1)
		k.produce(spelled("a")...)
		m := k.start(parallel.Config{Handler: auditKey("a"), CommitInterval: 5 * time.Second, DrainTimeout: time.Second}, append(unhurried, dialer.option(k), kgo.MetadataMinAge(5*time.Second))...)
		for i := range 15 {
			k.produce(&kgo.Record{Key: fmt.Append(nil, "key", i)})
			time.Sleep(20 * time.Second)
		}
		wantWithin(t, "connections open", int(dialer.open.Load()), 1, 16)
		_ = m.stop()
		time.Sleep(time.Second)
	})
}

func TestAFatalErrorLeavesNoClientOpen(t *testing.T) {
	eitherWayOnFakeTime(t, 1, func(t *testing.T, k *cluster, cfg parallel.Config) {
		k.useOldTransactions()
		dialer, inputs := &distantDialer{delay: time.Millisecond}, spelled("abc")
		cfg.Handler = emitReceipt
		m := k.start(cfg, dialer.option(k))
		k.refuseWrites(outTopic, kerr.InvalidRecord, 1)
		k.produce(inputs[0])
		k.awaitCommit(0, 1)
		must(t, k.DeleteTopic(outTopic))
		k.addTopics(outTopic)
		k.produce(inputs[1])
		k.awaitCommit(0, 2)
		k.refuseWrites(outTopic, kerr.TopicAuthorizationFailed, -1)
		k.produce(inputs[2])
		time.Sleep(3 * time.Minute)
		if m.wait() == nil {
			t.Error("Run returned nil, want the denial")
		}
		time.Sleep(time.Second)
		wantIs(t, "open connections", dialer.open.Load(), 0)
	})
}

// pauseHook widens the gap between the first two records of a write.
type pauseHook struct{ seen atomic.Int32 }

func (h *pauseHook) OnProduceRecordBuffered(*kgo.Record) {
	if h.seen.Add(1) == 2 {
		time.Sleep(1100 * time.Millisecond)
	}
}

func TestALanesOutputKeepsItsOrderWhenARecordFailsBeforeItHasAPartition(t *testing.T) {
	onFakeTime(t, 1, func(t *testing.T, k *cluster) {
		const wide = "wide"
		must(t, k.CreateTopic(wide, 2, nil))
		hook := &pauseHook{}
		// The topic's metadata is late until the second record comes.
		k.Fault(kfake.Fault{Keys: []kmsg.Key{kmsg.Metadata}, Topic: wide, Err: kerr.LeaderNotAvailable, Count: -1, When: func() func(kmsg.Request) bool {
			var since time.Time
			return func(kmsg.Request) bool {
				if hook.seen.Load() > 0 && since.IsZero() {
					since = time.Now()
				}
				return !since.IsZero() && time.Since(since) < 1050*time.Millisecond
			}
		}()})
		k.produce(keyed(0, 2, 1)...)
		k.start(parallel.Config{BatchSize: 2, BatchHandler: func(ctx context.Context, batch []*kgo.Record) error {
			for i, r := range batch {
				must(t, parallel.EmitFor(ctx, i, &kgo.Record{Topic: wide, Key: r.Key, Value: r.Value}))
			}
			return nil
		}}, kgo.WithHooks(hook), kgo.RecordDeliveryTimeout(time.Second), kgo.RecordPartitioner(kgo.BasicConsistentPartitioner(func(string) func(*kgo.Record, int) int {
			return func(*kgo.Record, int) int { return 1 }
		})))
		k.awaitCommit(0, 2)
		ctx, cancel := context.WithTimeout(t.Context(), 5*time.Second)
		defer cancel()
		got := valuesOf(k.newClient(kgo.ConsumeTopics(wide)).PollFetches(ctx).Records())
		wantSame(t, "last copies", got[len(got)-2:], "0", "1")
	})
}
