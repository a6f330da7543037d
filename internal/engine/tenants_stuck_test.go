package engine_test

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/sluice/sluice/internal/engine"
)

// scattered is true of about one id in n, with no pattern.
func scattered(id, n int) bool { return int(uint32(id)*2654435761>>16)%n == 0 }

// A tenant of which only some records fail is never down for long, and each of those is a hole.
func TestTenantsWithManyStuckRecordsHoldUpOnlyThemselves(t *testing.T) {
	for _, c := range []struct {
		tenants, oneIn int
		keys           int // of each tenant
		failAfter      time.Duration
		deploys        int
	}{
		{1, 3, endless, 20 * ms, 0}, {1, 3, endless, 200 * ms, 6}, {1, 8, endless, 20 * ms, 3}, {3, 2, endless, 20 * ms, 1},
		{8, 5, endless, 20 * ms, 0}, {40, 3, endless, 20 * ms, 2}, {5, 3, 100, 20 * ms, 0}, {15, 3, 20, 20 * ms, 1},
	} {
		t.Run(fmt.Sprintf("%+v", c), func(t *testing.T) {
			t.Parallel()
			const records = 40_000
			tenantOf := func(id int) int { return map[bool]int{true: id / 4 % c.tenants, false: 100 + id%97}[id%4 == 0] }
			keyOf := func(id int) int { return int(uint32(id)*40503>>8)%c.keys*200 + tenantOf(id) }
			mended, done, others := false, make([]bool, records), 0
			l := load{records: records, keyOf: keyOf, handle: failsIf(c.failAfter, func(_ *load, _ *engine.Call, id int) bool {
				if !mended && tenantOf(id) < 100 && scattered(id, c.oneIn) {
					return true
				}
				if done[id] {
					t.Errorf("record %d has succeeded twice", id)
				}
				if done[id] = true; tenantOf(id) >= 100 {
					others++
				}
				return false
			})}.withTenants(tenantOf).start(t)
			l.deployEvery(6*time.Second, c.deploys)
			if l.runUntil(l.now + 45*time.Second); others != records*3/4 {
				t.Fatalf("%d of the others' %d records have succeeded, and the tenants are %q", others, records*3/4, l.states())
			}
			if s := l.Stats(l.now); s.DownTenants+s.Partitions[0].Parked.Stopped.Tenants != c.tenants {
				t.Errorf("%d tenants are said to be down, and %+v stopped", s.DownTenants, s.Partitions[0].Parked.Stopped)
			}
			mended = true
			if s := l.runUntil(l.now + 2*time.Minute).Stats(l.now); s.Partitions[0].Committed != records || s.Partitions[0].Parked.Stopped.Tenants > 0 {
				t.Errorf("once they are mended, the commit is at %d, and the tenants are %q", s.Partitions[0].Committed, l.states())
			}
		})
	}
}

func TestTenantsThatAllHaveStuckRecordsAlikeMayUseTheWholeCompletedSet(t *testing.T) {
	for _, tenants := range []int{10, 100} {
		const records, oneIn = 36_000, 40
		stuck := 0
		l := load{records: records, handle: failsIf(20*ms, func(_ *load, call *engine.Call, id int) bool {
			if scattered(id, oneIn) && call.Round == 1 {
				stuck++
			}
			return scattered(id, oneIn)
		})}.withTenants(func(id int) int { return id % tenants }).start(t)
		if l.runUntil(30 * time.Second); l.succeeded()+stuck != records {
			t.Errorf("of %d tenants' records %d have succeeded and %d are stuck, and the tenants are %q", tenants, l.succeeded(), stuck, l.states())
		}
	}
}

// Large tenants are parked for their backlog, so that most of what finishes is of those that fail.
func TestTenantsWithManyStuckRecordsDoNotStopLargeOrFastOnes(t *testing.T) {
	for name, c := range map[string]struct{ failing, sound, poison, workers int }{
		"one large tenant":                   {8, 1, 0, 64},
		"one with a few stuck records":       {8, 1, 8, 64},
		"one beside many that are stopped":   {28, 1, 0, 64},
		"many, each with a few stuck":        {20, 25, 6, 64},
		"the set would fill within a second": {10, 97, 0, 1000},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			const records = 40_000
			tenantOf := func(id int) int { return map[bool]int{true: id / 4 % c.failing, false: 100 + id/4%c.sound}[id%4 == 0] }
			left := records*3/4 - c.poison*c.sound
			l := load{Config: Config{Concurrency: c.workers}, records: records, handle: failsIf(20*ms, func(_ *load, _ *engine.Call, id int) bool {
				if tenantOf(id) < 100 {
					return scattered(id, 3)
				}
				if id%4 == 1 && id/4 < c.poison*c.sound {
					return true
				}
				left--
				return false
			})}.withTenants(tenantOf).start(t)
			if l.runUntil(40 * time.Second); left != 0 {
				t.Errorf("%d records of the sound tenants are left, and the tenants are %q", left, l.states())
			}
		})
	}
}

// Each of the failing tenant's lanes has a dozen records in the buffer, and nearly all lanes come to be stuck.
func TestLanesThatWillBeStuckDoNotRunFarAheadOfTheirTenants(t *testing.T) {
	for name, c := range map[string]struct {
		Config
		failing int
	}{
		"one, in batches": {Config{BatchSize: 16, Concurrency: 8}, 1}, "twenty, in batches": {Config{BatchSize: 16, Concurrency: 8}, 20},
		"four": {Config{}, 4}, "seven": {Config{}, 7},
	} {
		const records = 40_000
		tenantOf := func(id int) int { return map[bool]int{true: id / 4 % c.failing, false: 100 + id/4%3}[id%4 == 0] }
		left := records * 3 / 4
		l := load{
			Config: c.Config, records: records, keyOf: func(id int) int { return rand.New(rand.NewPCG(uint64(id), 9)).IntN(200)*200 + tenantOf(id) },
			handle: func(l *load, call *engine.Call) (r engine.Result, _ time.Duration) {
				r.Each = map[int]*engine.Failure{}
				for i, record := range call.Records {
					if id := idOf(record); tenantOf(id) >= 100 {
						left--
					} else if rand.New(rand.NewPCG(uint64(id), 1)).IntN(3) == 0 {
						r.Each[i] = l.failure(call)
					}
				}
				if len(call.Records) == 1 {
					r = engine.Result{Failure: r.Each[0]}
				}
				return r, l.about(20 * ms)
			},
		}.withTenants(tenantOf).start(t)
		if l.runUntil(time.Minute); left != 0 {
			t.Errorf("%s: %d records of the sound tenants are left, and the tenants are %q", name, left, l.states())
		}
	}
}

// The new owner tries the holes first, and so takes them for an outage.
func TestAProbeReachesAParkedTenantBelowManyInheritedStuckRecords(t *testing.T) {
	const burst, records = 20_000, 24_000
	left := burst
	l := load{Config: Config{MaxBufferedRecords: 5000}, records: records, handle: failsIf(ms, func(_ *load, _ *engine.Call, id int) bool {
		if id < burst {
			left--
		}
		return id >= burst && id%10 == 0
	})}.withTenants(func(id int) int { return map[bool]int{false: id}[id < burst] }).start(t)
	due := l.runUntil(4500*ms).deploy().now + 2*time.Second
	l.dueOf = func(id int) time.Duration { return map[bool]time.Duration{true: due}[id < burst] }
	if opened := len(l.runUntil(due-ms).Stats(l.now).Breakers) > 0; !opened || l.runUntil(time.Minute).succeeded() == 0 || left != 0 {
		t.Errorf("the breaker has opened: %v, and %d records of the burst are left", opened, left)
	}
}

// To a new owner the records of dead tenants look as sound as any.
func TestParkedTenantsThatAreDeadDoNotProlongAnOutage(t *testing.T) {
	const deadTo = 20_000
	dead, outageTo := func(id int) bool { return id%2 == 0 && id < deadTo }, time.Duration(0)
	l := load{
		Config: Config{MaxBufferedRecords: 5000}, records: 2 * deadTo, gap: ms,
		handle: failsIf(ms, func(l *load, _ *engine.Call, id int) bool { return dead(id) || l.now < outageTo }),
	}.withTenants(func(id int) int { return map[bool]int{true: id / 2 % 50, false: 100 + id%7}[dead(id)] }).start(t)
	outageTo = l.runUntil(deadTo*ms).deploy().now + 5*time.Second
	if opened := len(l.runUntil(outageTo).Stats(l.now).Breakers) > 0; !opened || l.runUntil(outageTo+20*time.Second).succeeded() == 0 {
		t.Errorf("the breaker has opened: %v, and %d records have succeeded beside %d parked tenants", opened, l.succeeded(), len(l.inherited.Parked.Lanes))
	}
}

// A batch that took every head would leave the other workers none.
func TestBatchesOfSoundTenantsLeaveLanesToOtherWorkers(t *testing.T) {
	const keys, workers, size = 36, 8, 100
	l := load{
		Config: Config{BatchSize: size, Concurrency: workers}, records: 20_000, keys: keys, partitions: 4,
		handle: func(l *load, _ *engine.Call) (engine.Result, time.Duration) {
			return engine.Result{}, l.about(100 * ms)
		},
	}.withTenants(func(id int) int { return id % keys % 5 }).start(t)
	if rate, most := l.rate(2*time.Second), 10.0*workers*size; rate < 0.7*most {
		t.Errorf("%.0f records run each second, of %.0f that the workers could take", rate, most)
	}
}

// The hot key gets a little more than it can do, so some hundreds of its records come to wait among finished ones.
func TestATenantIsNotParkedForAHotKeyWhileTheCompletedSetHasRoom(t *testing.T) {
	const records = 30_000
	keyOf := func(id int) int { return map[bool]int{false: id}[id%12 == 0 && id < 15_000] }
	l := load{Config: Config{Concurrency: 16}, records: records, keyOf: keyOf, handle: newMeter(5 * ms).handle}.
		withTenants(func(id int) int { return keyOf(id) % 1000 }).start(t)
	l.runUntil(15 * time.Second)
	if parked := slices.ContainsFunc(l.TakeNotices(), func(n engine.Notice) bool { return n.Kind == engine.TenantsParked }); parked || l.succeeded() != records {
		t.Errorf("a tenant was parked: %v, and %d records have succeeded", parked, l.succeeded())
	}
}
