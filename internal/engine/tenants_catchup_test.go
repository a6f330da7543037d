package engine_test

import (
	"testing"
	"time"

	"github.com/sluice/sluice/internal/engine"
)

func TestRecordsThatAreNotDueDoNotHoldTheirParkedTenant(t *testing.T) {
	tomorrow := func(from, to int) func(int) time.Duration {
		return func(id int) time.Duration { return map[bool]time.Duration{true: 24 * time.Hour}[from <= id && id < to] }
	}
	t.Run("it was down", func(t *testing.T) {
		m := deadIf(func(l *load, tenant int) bool { return tenant == 0 && l.now < time.Minute })
		l := load{Config: Config{MaxBufferedRecords: 500}, records: 10_000, handle: m.handle, dueOf: tomorrow(0, 200)}.withTenants(oneInTen).start(t)
		if parked := l.runUntil(time.Minute).Stats(l.now).ParkedTenants; parked != 1 || l.runUntil(3*time.Minute).succeeded() != 9800 {
			t.Errorf("%d were parked, and %d of 9800 records that are due have succeeded", parked, l.succeeded())
		}
	})
	t.Run("a new owner finds it in a burst", func(t *testing.T) {
		m, due := newMeter(time.Second), tomorrow(0, 0)
		l := load{Config: Config{MaxBufferedRecords: 500}, records: 3000, handle: m.handle, dueOf: func(id int) time.Duration { return due(id) }}.
			withTenants(func(int) int { return 0 }).start(t)
		l.runUntil(5 * time.Second).deploy()
		var first int
		for _, entry := range l.inherited.Parked.Lanes {
			first = int(entry.First)
		}
		due = tomorrow(0, first+100)
		if l.runUntil(3 * time.Minute); first == 0 || l.succeeded() != 2900-first {
			t.Errorf("it was parked from %d, and %d of %d records that are due have succeeded", first, l.succeeded(), 2900-first)
		}
	})
}

func TestATenantCatchesUpOnManyLanesBesideAHundredThatStayDown(t *testing.T) {
	const dead = 100
	m := deadIf(func(l *load, tenant int) bool {
		return tenant < dead && l.now > time.Second && (tenant > 0 || l.now < 10*time.Second)
	})
	l := load{Config: Config{MaxBufferedRecords: 2000}, records: 20_000, handle: m.handle}.withTenants(func(id int) int {
		switch id % 10 {
		case 0:
			return 0
		case 5:
			return id / 10 % dead
		}
		return dead + id%97
	}).start(t)
	if parked := l.runUntil(10 * time.Second).Stats(l.now).ParkedTenants; parked < dead*9/10 {
		t.Fatalf("only %d tenants are parked", parked)
	}
	if l.runUntil(40 * time.Second); m.successes[0] < 2000 {
		t.Errorf("%d of its 2000 records have succeeded", m.successes[0])
	}
}

// The new owner tries the old holes first, so it finds the tenant down, and parks it.
func TestADeployDoesNotLeaveATenantDownForItsStuckRecords(t *testing.T) {
	// A run of bad records may also lie at its entry.
	for _, c := range []struct{ old, run int }{{20, 0}, {100, 0}, {100, 1}, {100, 10}} {
		stuck := c.old + c.run
		l := load{Config: Config{MaxBufferedRecords: 500}, records: 5000, gap: 2 * ms, handle: failsIf(10*ms, func(_ *load, _ *engine.Call, id int) bool {
			return id%5 == 0 && id < 5*c.old || 1500 < id && id <= 1500+c.run
		})}.withTenants(func(int) int { return 0 }).start(t)
		l.runUntil(3 * time.Second)
		l.records = l.arrived()
		before := l.runUntil(4 * time.Second).succeeded()
		l.deploy().runUntil(l.now + time.Second)
		l.records = 5000
		l.SetEnd(partition(0), 5000)
		if l.runUntil(l.now + time.Duration(1+c.run)*90*time.Second); before+l.succeeded() != 5000-stuck {
			t.Errorf("%d stuck: %d of the %d others have succeeded, and the tenants are %q", stuck, before+l.succeeded(), 5000-stuck, l.states())
		}
	}
}
