package parallel_test

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/sluice/sluice/parallel"
)

const troubled = "acme-gmbh"

// ofTenants returns n records with a key each. Every so many belongs to the troubled tenant, or none
// if that is 0, and the others go round 50 tenants.
func ofTenants(n, every int) []*kgo.Record {
	records := keyed(0, n, n)
	for i, r := range records {
		name := fmt.Sprint("tenant", i%50)
		if every > 0 && i%every == 0 {
			name = troubled
		}
		r.Headers = []kgo.RecordHeader{{Key: "tenant", Value: []byte(name)}}
	}
	return records
}

// customers is a downstream of 10 ms, whose troubled tenant answers with trouble until it is mended.
type customers struct {
	trouble func(context.Context) error
	mended  atomic.Bool
	// Calls of the troubled tenant, and successes of that and of the others.
	calls, served, others atomic.Int64
	mu                    sync.Mutex
	longestWait           time.Duration // of the others
}

func declining() *customers {
	return &customers{trouble: func(context.Context) error { return errDeclined }}
}

func hanging() *customers {
	return &customers{trouble: func(ctx context.Context) error { <-ctx.Done(); return ctx.Err() }}
}

func (d *customers) handle(ctx context.Context, r *kgo.Record) error {
	if headerOf(r, "tenant") != troubled {
		d.mu.Lock()
		d.longestWait = max(d.longestWait, time.Since(r.Timestamp))
		d.mu.Unlock()
		time.Sleep(10 * time.Millisecond)
		d.others.Add(1)
		return nil
	}
	if d.calls.Add(1); !d.mended.Load() {
		return d.trouble(ctx)
	}
	time.Sleep(10 * time.Millisecond)
	d.served.Add(1)
	return nil
}

func (d *customers) waited() time.Duration {
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.longestWait
}

func (d *customers) config() parallel.Config {
	return parallel.Config{Handler: d.handle, TenantHeader: "tenant", MaxBufferedRecords: 200, CommitInterval: time.Second}
}

// slowBeat keeps the heartbeats of a test that lets minutes pass from costing much.
var slowBeat = kgo.HeartbeatInterval(2 * time.Second)

// startOnBacklog has a member fetch a hundred records at a time, so that the log has more when its buffer is full.
func (k *cluster) startOnBacklog(cfg parallel.Config, records []*kgo.Record) *member {
	for some := range slices.Chunk(records, 100) {
		k.produce(some...)
	}
	return k.start(cfg, slowBeat, kgo.FetchMaxPartitionBytes(1))
}

func (m *member) awaitTenant(state string, records int64) (tenant parallel.Tenant) {
	m.t.Helper()
	eventually(m.t, fmt.Sprintf("a tenant that is %s with %d records", state, records), func() bool {
		if list := m.Tenants(10); len(list) == 1 {
			tenant = list[0]
		}
		return tenant.State == state && tenant.Records == records
	})
	return tenant
}

func TestADeadTenantGetsFewCallsSlowsNobodyAndCatchesUp(t *testing.T) {
	onFakeTime(t, 1, func(t *testing.T, k *cluster) {
		d, began := declining(), time.Now()
		cfg := d.config()
		meters := newMetering()
		cfg.MaxAttempts, cfg.DeadLetterTopic, cfg.MeterProvider = 3, deadTopic, meters.provider
		m := k.startOnBacklog(cfg, ofTenants(2000, 4))
		m.awaitFinished(1500)
		time.Sleep(time.Minute)

		tenant, s := m.awaitTenant("down", 500), m.Stats()
		wantWithin(t, "calls of the dead tenant", d.calls.Load(), 5, 100)
		wantIs(t, "its name and error", tenant.Name+": "+tenant.LastError, troubled+": "+errDeclined.Error())
		wantWithin(t, "since when it is down", tenant.Since.Sub(began), 0, 5*time.Second)
		wantWithin(t, "the time to its next probe", time.Until(tenant.NextAttempt), 0, 30*time.Second)
		wantIs(t, "down and parked tenants, backlog, dead letters", fmt.Sprint(s.DownTenants, s.ParkedTenants, s.Backlog, s.DeadLetters), "1 1 0 0")
		wantIs(t, "the route's breaker is open", s.BreakerOpen, false)
		wantIs(t, "the tenant of a failing lane", m.Lanes(1)[0].Tenant, troubled)
		metrics := meters.read(t)
		wantIs(t, "the gauges of down and parked tenants", fmt.Sprint(metrics.sum("sluice.tenants.down"), metrics.sum("sluice.partition.parked.tenants")), "1 1")
		shown, err := json.Marshal([]any{s, m.Tenants(10), m.Lanes(10), fmt.Sprint(metrics)})
		if must(t, err); strings.Contains(string(shown)+m.logs.String(), troubled) {
			t.Errorf("the tenant's name is in JSON, the metrics or the log:\n%s\n%s", shown, m.logs)
		}
		m.awaitLine("WARN", "a tenant is down", errDeclined.Error())

		d.mended.Store(true)
		retried := time.Now()
		must(t, m.RetryTenant(troubled))
		k.awaitCommit(0, 2000)
		wantWithin(t, "the time to catch up", time.Since(retried), 0, 5*time.Second)
		wantIs(t, "its records that were served", d.served.Load(), 500)
		wantIs(t, "tenants left to show", len(m.Tenants(10)), 0)
		wantIs(t, "retrying a tenant without records gives ErrNotHead", errors.Is(m.RetryTenant(troubled), parallel.ErrNotHead), true)
	})
}

func TestABurstThatHangsLeavesHalfTheWorkersAndNoDrainWaitsForIt(t *testing.T) {
	for _, deaf := range []bool{false, true} {
		t.Run(fmt.Sprint("deaf=", deaf), func(t *testing.T) {
			onFakeTime(t, 1, func(t *testing.T, k *cluster) {
				d := hanging()
				if deaf {
					d.trouble = func(context.Context) error { time.Sleep(10 * time.Second); return errDeclined }
				}
				cfg := d.config()
				cfg.HandlerTimeout, cfg.MaxBufferedRecords = 10*time.Second, 1000
				m := k.start(cfg, slowBeat)
				m.awaitOwned(1)
				k.produce(ofTenants(300, 1)...)
				m.awaitStats("half the workers to hang", func(s parallel.Stats) bool { return s.Running == 32 })
				k.produce(ofTenants(200, 0)...)
				m.awaitFinished(200)
				wantWithin(t, "the others' longest wait", d.waited(), 0, time.Second)
				wantIs(t, "calls that hang", d.calls.Load(), 32)

				m.awaitStats("its second attempts", func(s parallel.Stats) bool { return s.DownTenants == 1 && s.Running > 0 })
				time.Sleep(time.Second)
				k.produce(ofTenants(1, 0)...)
				m.awaitFinished(201)
				k.start(cfg, slowBeat)
				began := time.Now()
				m.cancel()
				m.awaitOwnedNone()
				wantWithin(t, "the drain", time.Since(began), 0, 1500*time.Millisecond)
				d.mended.Store(true)
				k.awaitCommit(0, 501)
				wantIs(t, "successes of the others", d.others.Load(), 201)
			})
		})
	}
}

func (m *member) awaitOwnedNone() {
	m.t.Helper()
	eventually(m.t, "the member to own nothing", func() bool { return len(m.Stats().Partitions) == 0 })
}

func TestSkipTenantTakesItsParkedRecordsAndNoOthers(t *testing.T) {
	for name, change := range map[string]func(*parallel.Config){
		"dead letters": func(cfg *parallel.Config) { cfg.DeadLetterTopic = deadTopic },
		"none":         func(*parallel.Config) {},
		"transactions": func(cfg *parallel.Config) { cfg.DeadLetterTopic, cfg.TransactionalIDPrefix = deadTopic, "skip" },
	} {
		t.Run(name, func(t *testing.T) {
			onFakeTime(t, 1, func(t *testing.T, k *cluster) {
				d := declining()
				cfg := d.config()
				change(&cfg)
				m := k.startOnBacklog(cfg, ofTenants(1200, 2))
				m.awaitFinished(600)
				m.awaitTenant("down", 600)
				wantIs(t, "parked tenants", m.Stats().ParkedTenants, 1)
				if _, err := m.SkipTenant(t.Context(), "nobody"); !errors.Is(err, parallel.ErrNotHead) {
					t.Errorf("the skip of an unknown tenant gives %v", err)
				}
				count, err := m.SkipTenant(t.Context(), troubled)
				must(t, err)
				wantIs(t, "records skipped", count, 600)
				k.wantCommit(0, 1200)
				if cfg.DeadLetterTopic != "" {
					wantIs(t, "dead letters", len(k.contents(deadTopic)), 600)
				}
				wantIs(t, "Stats.Skipped", m.Stats().Skipped, 600)

				d.mended.Store(true)
				k.produce(ofTenants(10, 1)...)
				k.awaitCommit(0, 1210)
				wantIs(t, "its later records that were served", d.served.Load(), 10)
			})
		})
	}
}

func TestATenantsRetryForOutlastsADeployAndThenDrainsIt(t *testing.T) {
	onFakeTime(t, 1, func(t *testing.T, k *cluster) {
		d, began := declining(), time.Now()
		cfg := d.config()
		cfg.RetryFor, cfg.DeadLetterTopic = time.Minute, deadTopic
		m := k.startOnBacklog(cfg, ofTenants(1200, 2))
		m.awaitFinished(600)
		time.Sleep(40 * time.Second)
		wantIs(t, "parked tenants", m.Stats().ParkedTenants, 1)
		must(t, m.stop())

		m = k.start(cfg, slowBeat)
		for time.Since(began) < 70*time.Second {
			if time.Since(began) < 58*time.Second && m.Stats().DeadLetters > 0 {
				t.Fatalf("a record was given up after %v", time.Since(began))
			}
			k.produce(ofTenants(1, 0)...)
			time.Sleep(time.Second)
		}
		wantIs(t, "dead letters", m.Stats().DeadLetters, 600)
		wantWithin(t, "calls of the dead tenant", d.calls.Load(), 600, 800)
	})
}

func TestATenantAtItsLimitHoldsNoOther(t *testing.T) {
	onFakeTime(t, 1, func(t *testing.T, k *cluster) {
		d := declining()
		d.mended.Store(true)
		cfg := d.config()
		cfg.Limits = []parallel.Limit{{Name: "quota", Rate: 5, Key: func(r *kgo.Record) string { return headerOf(r, "tenant") }}}
		m := k.startOnBacklog(cfg, append(ofTenants(1000, 1), ofTenants(100, 0)...))
		eventually(t, "the others to finish", func() bool { return d.others.Load() == 100 })
		wantWithin(t, "records of the limited tenant meanwhile", d.served.Load(), 1, 40)
		time.Sleep(3 * time.Second)
		s := m.Stats()
		wantIs(t, "the backlog", s.Backlog, 0)
		wantWithin(t, "throttled records", s.Throttled, 900, 1000)
		wantIs(t, "its state", m.Tenants(1)[0].State, "catching_up")
	})
}

func TestANewOwnerGetsPastMoreHolesOfOneTenantThanItsBufferHolds(t *testing.T) {
	for _, oldBuffer := range []int{10_000, 2000} { // the second parks the tenant
		for _, fetchBytes := range []int32{1, 1 << 20} {
			t.Run(fmt.Sprint(oldBuffer, " ", fetchBytes), func(t *testing.T) {
				onFakeTime(t, 1, func(t *testing.T, k *cluster) {
					d := declining()
					d.mended.Store(true)
					cfg := d.config()
					cfg.Limits = []parallel.Limit{{Name: "quota", Rate: 5, Key: func(r *kgo.Record) string { return headerOf(r, "tenant") }}}
					old := cfg
					old.MaxBufferedRecords = oldBuffer
					m := k.startOnBacklog(old, append(ofTenants(3000, 1), ofTenants(100, 0)...))
					eventually(t, "the others to finish", func() bool { return d.others.Load() == 100 })
					must(t, m.stop())

					k.start(cfg, slowBeat, kgo.FetchMaxPartitionBytes(fetchBytes))
					time.Sleep(2 * time.Second)
					k.produce(ofTenants(100, 0)...)
					time.Sleep(5 * time.Second)
					wantIs(t, "successes of the others", d.others.Load(), 200)
				})
			})
		}
	}
}

func TestAChangeOfTheTenantSettingLosesNoParkedRecord(t *testing.T) {
	for name, change := range map[string]func(*parallel.Config){
		"removed":        func(cfg *parallel.Config) { cfg.TenantHeader = "" },
		"another header": func(cfg *parallel.Config) { cfg.TenantHeader = "customer" },
		"a function": func(cfg *parallel.Config) {
			cfg.TenantHeader, cfg.TenantFunc = "", func(r *kgo.Record) string { return "of " + headerOf(r, "tenant") }
		},
	} {
		t.Run(name, func(t *testing.T) {
			onFakeTime(t, 1, func(t *testing.T, k *cluster) {
				d := declining()
				cfg := d.config()
				m := k.startOnBacklog(cfg, ofTenants(1200, 2))
				m.awaitFinished(600)
				wantIs(t, "parked tenants", m.Stats().ParkedTenants, 1)
				must(t, m.stop())

				d.mended.Store(true)
				change(&cfg)
				k.start(cfg, slowBeat)
				k.awaitCommit(0, 1200)
				wantIs(t, "its records that were served", d.served.Load(), 600)
			})
		})
	}
}
