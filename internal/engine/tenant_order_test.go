package engine_test

import (
	"testing"
	"time"

	"github.com/sluice/sluice/internal/engine"
)

// No record below one that has run can go back to the log. If a fresh fetch ran ahead of its
// tenant's line, all in that line would stay in the buffer, and hold the other tenants up.
func TestFreshRecordsDoNotOvertakeTheirTenantsLine(t *testing.T) {
	for _, gap := range []time.Duration{0, 20 * time.Microsecond, 100 * time.Microsecond, 400 * time.Microsecond} {
		m, newest, lead := newMeter(50*ms), 0, 0
		l := load{records: 100_000, gap: gap}.withTenants(func(id int) int { return min(1, id%100) })
		l.handle = func(l *load, call *engine.Call) (engine.Result, time.Duration) {
			if id := idOf(call.Records[0]); l.tenantOf(id) == 1 {
				newest = max(newest, id)
				lead = max(lead, newest-id)
			}
			return m.handle(l, call)
		}
		if l.start(t).runUntil(3 * time.Second); lead > 0 {
			t.Errorf("%v apart: a record of the burst ran before one that is %d older", gap, lead)
		}
	}
}
