package engine_test

import (
	"fmt"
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
			for range c.deploys {
				l.runUntil(l.now + 6*time.Second).deploy()
			}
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
