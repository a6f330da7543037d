package parallel_test

import (
	"context"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/sluice/sluice/parallel"
)

// These tests run a webhook service as its user would: keyed by entity, with the default buffer
// and completed set, and with records that go on arriving.

// webhooks has 2,000 healthy tenants, whose calls take 50 ms.
type webhooks struct {
	k          *cluster
	partitions int32
	// trouble answers for the tenants whose names start with troubled.
	trouble       func(context.Context) error
	troubledCalls atomic.Int64
	random        *rand.Rand
	entities      int
	written       int // healthy records

	mu    sync.Mutex
	waits []time.Duration // of the healthy records, since wantWaits was last called
}

func newWebhooks(k *cluster, partitions int32, trouble func(context.Context) error) *webhooks {
	return &webhooks{k: k, partitions: partitions, trouble: trouble, random: rand.New(rand.NewPCG(1, 2))}
}

func (w *webhooks) config() parallel.Config {
	return parallel.Config{TenantHeader: "tenant", HandlerTimeout: 10 * time.Second, CommitInterval: time.Second, Handler: w.deliver}
}

func (w *webhooks) deliver(ctx context.Context, r *kgo.Record) error {
	if strings.HasPrefix(headerOf(r, "tenant"), troubled) {
		w.troubledCalls.Add(1)
		return w.trouble(ctx)
	}
	w.mu.Lock()
	w.waits = append(w.waits, time.Since(r.Timestamp))
	w.mu.Unlock()
	time.Sleep(50 * time.Millisecond)
	return nil
}

// events returns n records of a tenant, each of an entity of its own.
func (w *webhooks) events(tenant string, n int) (records []*kgo.Record) {
	for range n {
		w.entities++
		records = append(records, &kgo.Record{
			Partition: w.random.Int32N(w.partitions), Key: fmt.Append(nil, w.entities), Value: make([]byte, 100),
			Headers: []kgo.RecordHeader{{Key: "tenant", Value: []byte(tenant)}},
		})
	}
	return records
}

// traffic writes 200 healthy records a second for so long. At each fifth of a second it mixes in
// one record for each of the other tenants.
func (w *webhooks) traffic(lasts time.Duration, others ...string) {
	const step = 200 * time.Millisecond
	for range lasts / step {
		var records []*kgo.Record
		for range 40 {
			records = append(records, w.events(fmt.Sprint("tenant", w.random.IntN(2000)), 1)...)
			w.written++
		}
		for _, name := range others {
			records = slices.Insert(records, w.random.IntN(len(records)), w.events(name, 1)...)
		}
		w.k.produce(records...)
		time.Sleep(step)
	}
}

// wantWaits checks that each healthy record since its last call has run once, and how soon.
func (w *webhooks) wantWaits(when string, longest time.Duration) {
	w.k.t.Helper()
	time.Sleep(longest)
	w.mu.Lock()
	defer w.mu.Unlock()
	wantIs(w.k.t, "calls of healthy records "+when, len(w.waits), w.written)
	wantWithin(w.k.t, "their longest wait "+when, slices.Max(w.waits), 0, longest)
	w.waits, w.written = nil, 0
}

// deploy replaces a member while traffic goes on.
func (w *webhooks) deploy(old *member, cfg parallel.Config, others ...string) *member {
	m := w.k.start(cfg)
	w.traffic(2*time.Second, others...)
	old.cancel()
	w.traffic(12*time.Second, others...)
	must(w.k.t, old.wait())
	return m
}

// Each partition gets more dead records than its completed set has room for holes.
func TestThreeDeadTenantsOfThousandsStopNoPartition(t *testing.T) {
	const partitions = 2
	onFakeTime(t, partitions, func(t *testing.T, k *cluster) {
		w, dead := newWebhooks(k, partitions, declining().trouble), slices.Repeat([]string{troubled + "1", troubled + "2", troubled + "3"}, 4)
		m := k.start(w.config())
		m.awaitOwned(partitions)
		w.traffic(100*time.Second, dead...)
		w.wantWaits("beside the dead", 200*time.Millisecond)
		s := m.Stats()
		wantIs(t, "down and parked tenants, and the backlog", fmt.Sprint(s.DownTenants, s.ParkedTenants, s.Backlog), "3 3 0")
		wantWithin(t, "calls of the dead", w.troubledCalls.Load(), 15, 150)

		m = w.deploy(m, w.config(), dead...)
		w.wantWaits("through a deploy", 2*time.Second)
		wantIs(t, "tenants that the new member finds down", m.Stats().DownTenants, 3)
	})
}

func TestATenantThatItsOwnStuckRecordsStopIsAProblemWithACure(t *testing.T) {
	onFakeTime(t, 1, func(t *testing.T, k *cluster) {
		var mended atomic.Bool
		w := newWebhooks(k, 1, nil)
		cfg := w.config()
		cfg.MaxMetadataBytes, cfg.Handler = 1024, func(ctx context.Context, r *kgo.Record) error {
			switch {
			case headerOf(r, "tenant") != troubled:
				return w.deliver(ctx, r)
			case r.Offset%7 == 0 && !mended.Load():
				return errDeclined
			}
			return nil
		}
		m := k.start(cfg)
		m.awaitOwned(1)
		w.traffic(30*time.Second, slices.Repeat([]string{troubled}, 20)...)
		w.wantWaits("beside it", 200*time.Millisecond)
		problems := m.Stats().Problems
		if len(problems) != 1 || problems[0].Subject != "stopped tenants" || strings.Contains(problems[0].Error, troubled) {
			t.Fatalf("the problems are %v, want one of stopped tenants, without a name", problems)
		}
		wantMentions(t, problems[0].Error, "RetryFor", errDeclined.Error())
		mended.Store(true)
		m.awaitStats("the end of the problem", func(s parallel.Stats) bool { return s.Finished == 9000 && len(s.Problems) == 0 })
	})
}

func TestThousandsOfHangingCallsOfOneTenantDelayNoOther(t *testing.T) {
	const partitions = 4
	onFakeTime(t, partitions, func(t *testing.T, k *cluster) {
		w := newWebhooks(k, partitions, hanging().trouble)
		m := k.start(w.config())
		m.awaitOwned(partitions)
		k.produce(w.events(troubled, 3000)...)
		w.traffic(12 * time.Second)
		w.wantWaits("beside the burst", 500*time.Millisecond)
		m = w.deploy(m, w.config())
		w.wantWaits("through a deploy", 2*time.Second)
		wantIs(t, "tenants that the new member finds down", m.Stats().DownTenants, 1)
	})
}

func TestANewOwnerBelievesTheCommitThatTenantsWereDown(t *testing.T) {
	onFakeTime(t, 1, func(t *testing.T, k *cluster) {
		var hang atomic.Bool
		w := newWebhooks(k, 1, func(ctx context.Context) error {
			if hang.Load() {
				<-ctx.Done()
			}
			return errDeclined
		})
		var dead []string
		for i := range 30 {
			dead = append(dead, fmt.Sprint(troubled, i))
		}
		m := k.start(w.config())
		m.awaitOwned(1)
		w.traffic(40*time.Second, dead...)
		wantIs(t, "parked tenants", m.Stats().ParkedTenants, len(dead))
		must(t, m.stop())

		hang.Store(true)
		m = k.start(w.config())
		m.awaitOwned(1)
		time.Sleep(12 * time.Second)
		wantIs(t, "tenants that are down after one timeout", m.Stats().DownTenants, len(dead))
	})
}

// The burst is read back in large parts, which leaves the new owner more holes than its buffer holds.
func TestATenantAtItsLimitOnTwentyThousandKeysDelaysNoOther(t *testing.T) {
	for _, buffer := range []int{0, 4000} {
		t.Run(fmt.Sprint("MaxBufferedRecords=", buffer), func(t *testing.T) {
			onFakeTime(t, 1, func(t *testing.T, k *cluster) {
				w := newWebhooks(k, 1, func(context.Context) error { return nil })
				cfg := w.config()
				cfg.Limits = []parallel.Limit{{Name: "quota", Rate: 10, Burst: 10, Key: func(r *kgo.Record) string { return headerOf(r, "tenant") }}}
				cfg.MaxBufferedRecords = buffer
				m := k.start(cfg)
				m.awaitOwned(1)
				for part := range slices.Chunk(w.events(troubled, 20_000), 500) {
					k.produce(part...)
				}
				w.traffic(10 * time.Second)
				wantWithin(t, "calls of the limited tenant", w.troubledCalls.Load(), 100, 112)
				w.wantWaits("beside the burst", 2*time.Second)
				w.deploy(m, cfg)
				w.wantWaits("through a deploy", 2*time.Second)
			})
		})
	}
}
