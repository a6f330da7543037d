package engine_test

import (
	"fmt"
	"strconv"
	"testing"
	"time"

	"github.com/sluice/sluice/internal/engine"
	"github.com/sluice/sluice/internal/engine/limit"
)

// None of them holds a quarter of the buffer or of the completed set.
func TestManyTenantsAtTheirLimitsAreParkedTogether(t *testing.T) {
	for _, c := range []struct{ limited, part, buffer int }{{60, 4, 0}, {20, 20, 0}, {10, 2, 1000}} {
		t.Run(fmt.Sprintf("%+v", c), func(t *testing.T) {
			t.Parallel()
			m := besideFailing{load: load{records: 60_000, tenantOf: partTo(c.part, c.limited, 997)}, fails: func(int) bool { return false }}
			m.MaxBufferedRecords, m.Limits = c.buffer, []limit.Spec{{Rate: 1, Burst: 1, Keyed: true}}
			m.charges = func(id int) []limit.Charge {
				if tenant := m.tenantOf(id); tenant < firstSound {
					return []limit.Charge{{Key: strconv.Itoa(tenant), Cost: 1}}
				}
				return []limit.Charge{{Key: "sound " + strconv.Itoa(id), Cost: 1}}
			}
			l := m.start(t)
			m.finishes(l, 30*time.Second)
			if rate := l.rate(20 * time.Second); rate < 0.8*float64(c.limited) {
				t.Errorf("the limited tenants have %.1f calls a second", rate)
			}
		})
	}
}

func TestTenantsThatAreAllAtTheirLimitsKeepTheirRates(t *testing.T) {
	for _, tenants := range []int{10, 400} {
		const rate = 1500
		l := load{
			Config: Config{Limits: []limit.Spec{{Rate: rate / float64(tenants), Burst: 1, Keyed: true}}}, records: 30_000, readSize: 2000,
			handle: newMeter(20 * ms).handle,
			charges: func(id int) []limit.Charge {
				return []limit.Charge{{Key: strconv.Itoa(stirred(id, 1) % tenants), Cost: 1}}
			},
		}.withTenants(func(id int) int { return stirred(id, 1) % tenants }).start(t)
		if got := l.runUntil(4 * time.Second).rate(6 * time.Second); got < 0.95*rate {
			t.Errorf("%d tenants have %.0f calls a second, and are %q", tenants, got, l.states())
		}
	}
}

// The completed set is a bitset at first, in which the holes of the records that wait cost nothing.
func TestTenantsThatFallBehindLiveTrafficDoNotSetItsPace(t *testing.T) {
	for _, c := range []struct {
		behind, part int
		took, gap    time.Duration
	}{{1, 4, 2 * time.Second, ms}, {1, 2, 200 * ms, ms / 2}, {30, 10, 5 * time.Second, ms}} {
		t.Run(fmt.Sprintf("%+v", c), func(t *testing.T) {
			t.Parallel()
			const records = 50_000
			tenantOf, left := partTo(c.part, c.behind, 997), records-records/c.part
			l := load{records: records, gap: c.gap, readSize: 2000, handle: func(l *load, call *engine.Call) (engine.Result, time.Duration) {
				if tenantOf(idOf(call.Records[0])) < firstSound {
					return engine.Result{}, l.about(c.took)
				}
				left--
				return engine.Result{}, ms
			}}.withTenants(tenantOf).start(t)
			if l.runUntil(records*c.gap + 4*time.Second); left > 0 {
				t.Errorf("%d records of the other tenants are left, and the tenants are %q", left, l.states())
			}
		})
	}
}

// Most of their records wait behind others of their lanes, which are too many to park.
func TestTenantsThatFallBehindOnFewKeysDoNotSetThePace(t *testing.T) {
	for _, c := range []struct {
		behind, part int
		took         time.Duration
		limited      bool
	}{{1, 4, 2 * time.Second, false}, {30, 10, 5 * time.Second, false}, {1, 4, ms, true}, {30, 10, ms, true}} {
		t.Run(fmt.Sprintf("%+v", c), func(t *testing.T) {
			t.Parallel()
			const records, keys = 50_000, 200
			tenantOf, left, read := partTo(c.part, c.behind, 997), records-records/c.part, 0
			l := load{records: records, gap: ms, readSize: 2000, handle: func(l *load, call *engine.Call) (engine.Result, time.Duration) {
				if tenantOf(idOf(call.Records[0])) < firstSound {
					return engine.Result{}, l.about(c.took)
				}
				left--
				return engine.Result{}, ms
			}}.withTenants(tenantOf)
			l.gone = func(int) bool { read++; return false }
			l.keyOf = func(id int) int {
				if tenant := tenantOf(id); tenant < firstSound {
					return records + tenant*keys + stirred(id, 2)%(keys/c.behind)
				}
				return id
			}
			if c.limited {
				l.Limits = []limit.Spec{{Rate: 30 / float64(c.behind), Burst: 1, Keyed: true}}
				l.charges = func(id int) []limit.Charge {
					if tenant := tenantOf(id); tenant < firstSound {
						return []limit.Charge{{Key: strconv.Itoa(tenant), Cost: 1}}
					}
					return []limit.Charge{{Key: "sound " + strconv.Itoa(id), Cost: 1}}
				}
			}
			if l.start(t).runUntil(records*ms + 4*time.Second); left > 0 {
				t.Errorf("%d records of the other tenants are left", left)
			}
			if c.behind == 1 && read > 2*records {
				t.Errorf("%d records have been read, of %d in the log", read, records)
			}
		})
	}
}

func TestATenantThatHasGivenRecordsBackGoesOnBesideSomeThatWaitForALimit(t *testing.T) {
	const records, slowUntil = 60_000, time.Minute
	tenantOf, left := partTo(4, 1, 997), 0
	waits := func(id int) bool { return tenantOf(id) == 0 && id < 30_000 && stirred(id, 1)%25 == 0 }
	for id := range records {
		if !waits(id) {
			left++
		}
	}
	l := putOff(load{records: records, gap: ms, readSize: 2000, handle: func(l *load, call *engine.Call) (engine.Result, time.Duration) {
		id := idOf(call.Records[0])
		if !waits(id) {
			left--
		}
		if tenantOf(id) == 0 && l.now < slowUntil {
			return engine.Result{}, l.about(2 * time.Second)
		}
		return engine.Result{}, ms
	}}.withTenants(tenantOf), true, waits).start(t)
	if l.runUntil(slowUntil + 30*time.Second); left > 0 {
		t.Errorf("%d records that need not wait are left", left)
	}
}

func TestABacklogOfUnequalTenantsKeepsManyWorkersBusy(t *testing.T) {
	const workers, took = 1000, 300 * ms
	l := load{Config: Config{Concurrency: workers}, records: 60_000, readSize: 5000, handle: newMeter(took).handle}.
		withTenants(func(id int) int { return stirred(id, 4) % (1 + stirred(id, 5)%30) }).start(t)
	if rate, most := l.runUntil(time.Second).rate(15*time.Second), workers/took.Seconds(); rate < 0.9*most {
		t.Errorf("%.0f records run each second, of %.0f that the workers could take", rate, most)
	}
}
