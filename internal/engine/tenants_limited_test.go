package engine_test

import (
	"fmt"
	"strconv"
	"testing"
	"time"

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
			handle:  newMeter(20 * ms).handle,
			charges: func(id int) []limit.Charge { return []limit.Charge{{Key: strconv.Itoa(stirred(id, 1) % tenants), Cost: 1}} },
		}.withTenants(func(id int) int { return stirred(id, 1) % tenants }).start(t)
		if got, parked := l.runUntil(4*time.Second).rate(6*time.Second), l.Stats(l.now).ParkedTenants; got < 0.95*rate || parked > 80 {
			t.Errorf("%d tenants have %.0f calls a second, and %d are parked", tenants, got, parked)
		}
	}
}
