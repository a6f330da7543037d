package engine_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/sluice/sluice/commit"
	"github.com/sluice/sluice/internal/engine"
	"github.com/sluice/sluice/internal/engine/limit"
)

// withTenants gives each record a key of its own, and the tenant that tenantOf says.
func (l load) withTenants(tenantOf func(id int) int) load {
	l.Tenancy, l.tenantOf = commit.TenantsByHeader("tenant"), tenantOf
	if l.keys == 0 {
		l.keys = endless
	}
	return l
}

// meter is a downstream that counts each tenant's calls.
type meter struct {
	took             func(tenant int) time.Duration
	fails            func(l *load, call *engine.Call, tenant int) *engine.Failure
	running, most    map[int]int
	calls, successes map[int]int
	lastStart        map[int]time.Duration
}

func newMeter(took time.Duration) *meter {
	return &meter{
		took:    func(int) time.Duration { return took },
		fails:   func(*load, *engine.Call, int) *engine.Failure { return nil },
		running: map[int]int{}, most: map[int]int{}, calls: map[int]int{}, successes: map[int]int{}, lastStart: map[int]time.Duration{},
	}
}

// deadIf is a meter of 20 ms whose calls fail whole while they have a record of a dead tenant.
func deadIf(dead func(l *load, tenant int) bool) *meter {
	m := newMeter(20 * ms)
	m.fails = func(l *load, call *engine.Call, tenant int) *engine.Failure {
		if dead(l, tenant) {
			return l.failure(call)
		}
		return nil
	}
	return m
}

func (m *meter) handle(l *load, call *engine.Call) (r engine.Result, took time.Duration) {
	var tenants []int
	for _, record := range call.Records {
		tenants = append(tenants, l.tenantOf(idOf(record)))
	}
	slices.Sort(tenants)
	for _, tenant := range slices.Compact(slices.Clone(tenants)) {
		m.running[tenant]++
		m.calls[tenant]++
		m.most[tenant], m.lastStart[tenant], took = max(m.most[tenant], m.running[tenant]), l.now, max(took, l.about(m.took(tenant)))
		if f := m.fails(l, call, tenant); f != nil {
			r.Failure = f
		}
	}
	l.after(took, func() {
		for i, tenant := range tenants {
			if i == 0 || tenants[i-1] != tenant {
				m.running[tenant]--
			}
			if r.Failure == nil {
				m.successes[tenant]++
			}
		}
	})
	return r, took
}

func (l *load) states() string {
	var states []string
	for _, t := range l.Tenants(l.now, 1000) {
		states = append(states, t.Name+" "+t.State.String())
	}
	return strings.Join(states, ", ")
}

// oneInTen gives tenant 0 a tenth of the records, and the rest to 100 others.
func oneInTen(id int) int {
	if id%10 == 0 {
		return 0
	}
	return 1 + id%101%100
}

func TestASmallTenantOvertakesBursts(t *testing.T) {
	for name, cfg := range map[string]Config{
		"workers":                  {},
		"batches":                  {Concurrency: 4, BatchSize: 16},
		"a shared rate":            {Limits: []limit.Spec{{Rate: 500, Burst: 1}}},
		"a cost":                   {Limits: []limit.Spec{{Rate: 500, Burst: 1, Costed: true}}},
		"a generous rate for each": {Limits: []limit.Spec{{Rate: 2000, Burst: 1, Keyed: true}}},
	} {
		for _, bursts := range []int{1, 5} {
			m := newMeter(100 * ms)
			l := load{Config: cfg, records: 6020, handle: m.handle}.withTenants(func(id int) int { return map[bool]int{true: 1 + id%bursts}[id < 6000] })
			if len(cfg.Limits) > 0 && cfg.Limits[0].PerRecord() {
				l.charges = func(id int) []limit.Charge {
					return []limit.Charge{{Cost: 1, Key: map[bool]string{true: fmt.Sprint(l.tenantOf(id))}[cfg.Limits[0].Keyed]}}
				}
			}
			if l.start(t).runUntil(1500 * ms); m.successes[0] != 20 {
				t.Errorf("%s, %d bursts: the successes are %v, want 20 for tenant 0", name, bursts, m.successes)
			}
		}
	}
}

// The calls are over long before the next token comes, so the running ones say nothing of shares.
func TestTenantsShareARateThatIsScarcerThanTheWorkers(t *testing.T) {
	m := newMeter(ms)
	l := load{Config: Config{Limits: []limit.Spec{{Rate: 100, Burst: 1}}}, records: 3020, handle: m.handle}.
		withTenants(func(id int) int { return map[bool]int{true: 1}[id < 3000] })
	if l.start(t).runUntil(2 * time.Second); m.successes[0] != 20 {
		t.Errorf("the successes are %v, want 20 for tenant 0", m.successes)
	}
}

func TestTenantsWithABacklogShareTheWorkersAndNotTheCalls(t *testing.T) {
	m := newMeter(0)
	m.took = func(tenant int) time.Duration { return []time.Duration{100 * ms, time.Second}[tenant] }
	l := load{records: 9000, handle: m.handle}.withTenants(func(id int) int { return map[bool]int{true: 1}[id < 4500] }).start(t)
	if l.runUntil(8 * time.Second); m.running[0] < 28 || m.running[1] < 28 || l.Running() != 64 {
		t.Errorf("the tenants have %v calls running", m.running)
	}
}

func TestATenantAloneEarnsEveryWorker(t *testing.T) {
	for _, failing := range []int{0, 10} {
		m := deadIf(func(l *load, _ int) bool { return failing > 0 && l.rand.IntN(failing) == 0 })
		l := load{records: endless, handle: m.handle}.withTenants(func(int) int { return 0 }).start(t)
		if l.runUntil(10 * ms); l.Running() != 32 {
			t.Errorf("before any success it has %d calls", l.Running())
		}
		if rate := l.runUntil(100 * ms).rate(time.Second); rate < 0.95*3200*(1-float64(failing)/100) {
			t.Errorf("with one failure in %d it has %.0f successes a second, of 3200", failing, rate)
		}
	}
}

func TestHangingCallsAreNotReplacedAboveHalf(t *testing.T) {
	m := newMeter(0)
	l := load{Config: Config{DisableBreaker: true}, records: 8000, handle: m.handle}.withTenants(func(int) int { return 0 }).start(t)
	m.took = func(int) time.Duration {
		return map[bool]time.Duration{true: 20 * ms, false: time.Second}[l.now < time.Second]
	}
	m.fails = func(l *load, _ *engine.Call, _ int) *engine.Failure {
		return map[bool]*engine.Failure{true: {Text: "timeout", Wait: time.Hour}}[l.now >= time.Second]
	}
	if l.runUntil(5 * time.Second); l.Running() > 32 {
		t.Errorf("it still has %d calls", l.Running())
	}
}

// The first tenant is refused, and so gives way to the other once records wait.
func TestTenantsStartInTheOrderOfTheLogWhileNoRecordWaitsLong(t *testing.T) {
	const records, refused = 20, 4
	var started []int
	l := load{Config: Config{Concurrency: 1}, records: records, handle: func(_ *load, call *engine.Call) (r engine.Result, _ time.Duration) {
		if started = append(started, idOf(call.Records[0])); len(started) == 1 {
			r.Failure = &engine.Failure{Free: true, Overloaded: true, Wait: time.Hour}
		}
		return r, ms
	}}.withTenants(func(id int) int { return min(1, id/refused) }).start(t)
	if l.runUntil(time.Second); len(started) != records || !slices.IsSorted(started) {
		t.Errorf("the records started in the order %v", started)
	}
}

func TestTenantsCostNothingWithoutTrouble(t *testing.T) {
	for _, cfg := range []Config{{}, {BatchSize: 20, Concurrency: 4}} {
		plain := load{Config: cfg, records: endless, keys: endless, handle: healthy}.start(t).runUntil(time.Second).rate(3 * time.Second)
		for _, tenants := range []int{1, 3, 20, 1000} {
			mix := func(id int) int {
				return int(uint64(id) * 0x9E3779B97F4A7C15 >> 40 * uint64(id|1) >> 8 % uint64(tenants))
			}
			// Reads of 250 records would set the pace of a parked tenant.
			l := load{Config: cfg, records: 30_000, readSize: 4000, handle: healthy}.withTenants(mix).start(t)
			rate, s := l.runUntil(time.Second).rate(3*time.Second), l.Stats(l.now)
			// A tenant with a quarter of a backlog cannot be told from a burst, and is parked.
			if rate < 0.98*plain || tenants > 4 && s.ParkedTenants+s.ParkedLanes > 0 || s.Partitions[0].MetadataBytes > roomyMetadata/4 || l.KnownTenants() > 200 {
				t.Errorf("batches of %d, %d tenants: %.2f of the rate, %d parked, %d remembered and %d bytes of metadata",
					cfg.BatchSize, tenants, rate/plain, s.ParkedTenants+s.ParkedLanes, l.KnownTenants(), s.Partitions[0].MetadataBytes)
			}
		}
	}
}

// Nothing can be parked, so the completed set bounds how far the small tenant may run ahead.
func TestOvertakingLeavesTheLinesRoomInTheCompletedSet(t *testing.T) {
	l := load{records: endless, handle: healthy}.withTenants(func(id int) int { return min(1, id%3) })
	l.Tenancy = commit.TenantsByFunc
	if rate := l.start(t).runUntil(2 * time.Second).rate(3 * time.Second); rate < 0.97*3200 {
		t.Errorf("%.0f records a second, of 3200", rate)
	}
}

func TestATenantIsDownAfterFiveLanesAndNotForStuckKeys(t *testing.T) {
	for lanes, want := range map[int]string{1: "", 4: "", 5: "0 down"} {
		for _, gap := range []time.Duration{0, 50 * ms} {
			m := deadIf(func(*load, int) bool { return true })
			l := load{Config: Config{MaxAttempts: 1, Concurrency: 16}, records: 80, keys: lanes, gap: gap, handle: m.handle}.withTenants(func(int) int { return 0 })
			if got := l.start(t).runUntil(2 * time.Second).states(); got != want {
				t.Errorf("%d failing lanes, records %v apart: the tenants are %q, want %q", lanes, gap, got, want)
			}
		}
	}
}

func TestQuickFailuresAmongSlowSuccessesAreNoOutageOfATenant(t *testing.T) {
	l := load{records: 3000, handle: func(l *load, call *engine.Call) (engine.Result, time.Duration) {
		if idOf(call.Records[0])%2 == 0 && call.Attempt == 1 {
			return engine.Result{Failure: l.failure(call)}, ms
		}
		return engine.Result{}, l.about(100 * ms)
	}}.withTenants(func(int) int { return 0 }).start(t)
	l.runUntil(time.Minute)
	if slices.ContainsFunc(l.TakeNotices(), func(n engine.Notice) bool { return n.Kind == engine.TenantDown }) {
		t.Error("the tenant was down")
	}
}

func TestADeadTenantHarmsOnlyItself(t *testing.T) {
	for name, failure := range map[string]engine.Failure{"errors": {}, "overload": {Free: true, Overloaded: true}, "timeouts": {TimedOut: true}} {
		for _, batchSize := range []int{0, 10} {
			m := newMeter(20 * ms)
			m.fails = func(l *load, call *engine.Call, tenant int) *engine.Failure {
				if tenant > 0 || l.now > time.Minute {
					return nil
				}
				f := failure
				f.Wait = l.failure(call).Wait
				return &f
			}
			if batchSize > 0 && failure.Free {
				continue // an answer that names no record of a batch, and spends nothing, never narrows it down
			}
			l := load{Config: Config{MaxAttempts: 3, BatchSize: batchSize}, records: 30_000, gap: 2 * ms, handle: m.handle}.withTenants(oneInTen).start(t)
			s := l.runUntil(time.Minute).Stats(l.now)
			if l.succeeded() < 26_900 || m.calls[0] > 100+80*batchSize || len(l.dead) > 0 || s.Window != 64 || l.states() != "0 down" {
				t.Errorf("%s, batches of %d: %d successes, %d calls of the dead tenant, %d dead letters, the window %d, the tenants %q",
					name, batchSize, l.succeeded(), m.calls[0], len(l.dead), s.Window, l.states())
			}
			if l.runUntil(2 * time.Minute); l.succeeded() != 30_000 || l.KnownTenants() > 0 {
				t.Errorf("%s, batches of %d: in the end %d successes, and %d tenants remembered", name, batchSize, l.succeeded(), l.KnownTenants())
			}
		}
	}
}

func TestATenantWaitsAsItWasAsked(t *testing.T) {
	m := newMeter(20 * ms)
	m.fails = func(l *load, _ *engine.Call, _ int) *engine.Failure {
		return map[bool]*engine.Failure{true: {Free: true, Wait: 2 * time.Minute}}[l.now < time.Second]
	}
	l := load{Config: Config{RetryFor: time.Second}, records: 500, handle: m.handle}.withTenants(func(int) int { return 0 }).start(t)
	if l.runUntil(2 * time.Minute); m.lastStart[0] > time.Second {
		t.Errorf("a call started at %v", m.lastStart[0])
	}
	if l.runUntil(2*time.Minute + time.Second); l.succeeded() != 500 {
		t.Errorf("%d records have succeeded a second after the wait", l.succeeded())
	}
}

func TestOneLongRetryAfterHoldsTheRetriesOfItsTenantToo(t *testing.T) {
	m := newMeter(20 * ms)
	m.fails = func(l *load, call *engine.Call, _ int) *engine.Failure {
		if idOf(call.Records[0]) == 0 {
			return &engine.Failure{Free: true, Wait: time.Minute}
		}
		return l.failure(call)
	}
	l := load{records: 20, handle: m.handle}.withTenants(func(int) int { return 0 }).start(t)
	if l.runUntil(time.Minute); m.calls[0] != 20 {
		t.Errorf("it has had %d calls, want the first 20", m.calls[0])
	}
}

func TestProbesThatHangGoOneAtATime(t *testing.T) {
	m := deadIf(func(*load, int) bool { return true })
	m.took = func(int) time.Duration { return 10 * time.Second }
	l := load{records: 100, handle: m.handle}.withTenants(func(int) int { return 0 }).start(t)
	l.runUntil(2 * time.Minute) // the first calls have had their retries
	before := m.calls[0]
	m.most[0] = 0
	if l.runUntil(10 * time.Minute); m.most[0] > 3 || m.calls[0] < before+10 { // a probe, and the retries of two earlier ones
		t.Errorf("%d probes, up to %d at once", m.calls[0]-before, m.most[0])
	}
}

func TestTheProbesOfManyTenantsThatHangLeaveTheOthersTheirWorkers(t *testing.T) {
	const dead = 60
	m := deadIf(func(_ *load, tenant int) bool { return tenant < dead })
	l := load{records: 6000, gap: 20 * ms, handle: m.handle}.withTenants(func(id int) int { return map[bool]int{true: id / 2 % dead, false: dead}[id%2 == 0] }).start(t)
	if down := l.runUntil(20 * time.Second).Stats(l.now).DownTenants; down != dead {
		t.Fatalf("%d of %d tenants are down", down, dead)
	}
	m.took = func(tenant int) time.Duration {
		return map[bool]time.Duration{true: time.Minute, false: 20 * ms}[tenant < dead]
	}
	// The retries of lanes that have hung have a quarter of their own.
	for l.runUntil(5 * time.Minute); l.now < 10*time.Minute; l.runUntil(l.now + time.Second) {
		if l.Running() > 32 {
			t.Fatalf("at %v, %d calls hang", l.now, l.Running())
		}
	}
	before := m.calls[0]
	if err := l.RetryTenant(l.now, "0"); err != nil || l.runUntil(l.now+ms).Running() == 0 || m.calls[0] == before {
		t.Errorf("RetryTenant gives %v, and starts %d calls", err, m.calls[0]-before)
	}
}

func TestATenantThatIsDownIsForgottenWithItsLastRecord(t *testing.T) {
	m := deadIf(func(*load, int) bool { return true })
	l := load{records: 100, handle: m.handle}.withTenants(func(int) int { return 0 }).start(t)
	if _, err := l.SkipTenant(l.runUntil(time.Minute).now, "0"); err != nil || l.Stats(l.now).DownTenants != 1 {
		t.Fatalf("the skip gives %v, and the tenants are %q", err, l.states())
	}
	if l.runUntil(l.now + 5*time.Second); l.KnownTenants() > 0 {
		t.Errorf("the tenants are %q, and %d are remembered", l.states(), l.KnownTenants())
	}
}

func TestProbesFindTheGoodRecordsBehindBadOnes(t *testing.T) {
	l := load{records: 300, handle: failsIf(ms, func(_ *load, _ *engine.Call, id int) bool { return id < 200 })}.withTenants(func(int) int { return 0 })
	if got := l.start(t).runUntil(2 * time.Second).succeeded(); got != 100 {
		t.Errorf("%d of 100 good records have succeeded", got)
	}
	l.gap = 50 * ms // the good ones come when it has long been down
	if got := l.start(t).runUntil(time.Minute).succeeded(); got != 100 {
		t.Errorf("%d of 100 good records that came later have succeeded", got)
	}
}

func TestTheRoutesBreakerCountsEachTenantOnce(t *testing.T) {
	opened := func(l *load) bool {
		return slices.ContainsFunc(l.TakeNotices(), func(n engine.Notice) bool { return n.Kind == engine.BreakerOpened })
	}
	m := deadIf(func(*load, int) bool { return true })
	if l := (load{records: 1000, handle: m.handle}).withTenants(func(id int) int { return id % 3 }).start(t); opened(l.runUntil(time.Second)) {
		t.Error("three dead tenants have opened it")
	}

	// Tenant 0 is dead throughout, and all others for ten minutes.
	m = deadIf(func(l *load, tenant int) bool { return tenant == 0 || 2*time.Second <= l.now && l.now < 10*time.Minute })
	l := load{Config: Config{MaxAttempts: 3, MaxBufferedRecords: 1000}, records: 20_000, handle: m.handle}.withTenants(func(id int) int { return id / 10 % 40 }).start(t)
	before := l.runUntil(time.Minute).calls
	if s := l.runUntil(10 * time.Minute).Stats(l.now); !opened(l) || l.calls-before > 400 || s.DownTenants < 5 || s.ParkedTenants > 0 || len(l.dead) > 0 {
		t.Errorf("in the outage: %d calls, %d tenants down and %d parked, %d dead letters", l.calls-before, s.DownTenants, s.ParkedTenants, len(l.dead))
	}
	for len(l.Stats(l.now).Breakers) > 0 {
		l.runUntil(l.now + 100*ms)
	}
	if l.now > 11*time.Minute || l.Stats(l.now).DownTenants != 1 || !l.IsHeld(partition(0), "0") {
		t.Errorf("it closes at %v, and the tenants are %q", l.now, l.states())
	}
}

func TestTheEndOfRetryForDrainsATenantOnlyWhileOthersSucceed(t *testing.T) {
	for _, batchSize := range []int{0, 10} {
		for others, want := range map[bool]int{true: 3000, false: 0} {
			m := deadIf(func(l *load, tenant int) bool { return tenant == 0 || !others && l.now > 20*time.Second })
			l := load{Config: Config{RetryFor: 30 * time.Second, BatchSize: batchSize}, records: endless, gap: 5 * ms, handle: m.handle}.
				withTenants(func(id int) int { return map[bool]int{false: 1 + id%2}[id < 3000] }).start(t)
			early := len(l.runUntil(30 * time.Second).dead)
			if l.runUntil(45 * time.Second); early > 0 || len(l.dead) != want || m.calls[0] > 3150 {
				t.Errorf("batches of %d, others succeed %t: %d dead letters early and %d in all, want %d; %d calls", batchSize, others, early, len(l.dead), want, m.calls[0])
			}
		}
	}
}

func TestABatchOfSeveralTenantsCountsAgainstNone(t *testing.T) {
	l := load{Config: Config{BatchSize: 10}, records: 100, handle: func(_ *load, call *engine.Call) (engine.Result, time.Duration) {
		if slices.ContainsFunc(call.Records, func(r *kgo.Record) bool { return idOf(r)%2 == 0 }) {
			return engine.Result{Failure: &engine.Failure{Wait: time.Minute}}, ms
		}
		return engine.Result{}, ms
	}}.withTenants(func(id int) int { return id % 2 }).start(t)
	if l.runUntil(time.Second); l.calls != 10 || l.states() != "" {
		t.Errorf("after %d calls the tenants are %q", l.calls, l.states())
	}
}

func TestALaneOpensAgainWhenTheAbandonedBatchOfADownTenantReturns(t *testing.T) {
	m := newMeter(10 * time.Second)
	l := load{Config: Config{BatchSize: 3}, records: 3, keys: 1, handle: m.handle}.withTenants(func(int) int { return 0 }).start(t)
	l.runUntil(time.Second).TripTenant(l.now, partition(0), "0", ms)
	l.Revoke(l.now, []engine.TopicPartition{partition(0)}, errRevoked)
	l.runUntil(20 * time.Second).fetched[0] = 0
	l.Activate(l.now, engine.Assignment{TopicPartition: partition(0), From: commit.Snapshot{Epoch: commit.NoEpoch}})
	if got := l.runUntil(time.Minute).succeeded(); got != 3 {
		t.Errorf("%d of the lane's 3 records have succeeded since the partition came back", got)
	}
}

// Workers are scarce and tokens are not, but a burst has made a line at the limit.
func TestATenantDoesNotHoldOthersInTheLineOfAKeyThatTheyShare(t *testing.T) {
	m := newMeter(0)
	m.took = func(tenant int) time.Duration {
		return map[bool]time.Duration{true: time.Second, false: 20 * ms}[tenant == 0]
	}
	l := load{Config: Config{Concurrency: 16, Limits: []limit.Spec{{Rate: 200, Burst: 1, Keyed: true}}}, records: 3000, gap: 10 * ms, handle: m.handle}.
		withTenants(func(id int) int { return id % 2 * (1 + id%50) }).start(t)
	l.charges = func(int) []limit.Charge { return []limit.Charge{{Cost: 1, Key: "one host"}} }
	if others := l.runUntil(32*time.Second).succeeded() - m.successes[0]; others != 1500 {
		t.Errorf("%d of the others' 1500 records have succeeded", others)
	}
}

// Tenant 0 is down when the drain begins. Tenant 1 is found down just after the drain has cancelled its call.
func TestACallOfADownTenantHasASecondToReturnFromItsOwnCancellation(t *testing.T) {
	l := load{records: 2, handle: func(_ *load, call *engine.Call) (engine.Result, time.Duration) {
		return engine.Result{}, []time.Duration{time.Minute, 2400 * ms}[idOf(call.Records[0])]
	}}.withTenants(func(id int) int { return id })
	l.DrainTimeout = 900 * ms
	r := l.start(t)
	r.runUntil(time.Second).TripTenant(r.now, partition(0), "0", ms)
	r.Revoke(r.now, []engine.TopicPartition{partition(0)}, errRevoked)
	r.runUntil(1950*ms).TripTenant(r.now, partition(0), "1", ms)
	if got := r.runUntil(5 * time.Second).succeeded(); got != 1 {
		t.Errorf("%d records have succeeded, want the one whose call returned within its second", got)
	}
}
