package engine_test

import (
	"testing"
	"time"

	"github.com/sluice/sluice/internal/engine"
)

// Refusals come at once, and successes take long. All workers need 47 seconds for the backlog.
func TestAFewKeysThatAreAlwaysRefusedLeaveTheirTenantItsPace(t *testing.T) {
	for _, tenants := range []int{1, 2, 3, 5} {
		const records, refused = 600, 8
		l := load{records: records, handle: func(l *load, call *engine.Call) (engine.Result, time.Duration) {
			if id := idOf(call.Records[0]); id%30 != 0 || id/30 >= refused {
				return engine.Result{}, l.about(5 * time.Second)
			}
			f := l.failure(call)
			f.Free, f.Overloaded = true, true
			return engine.Result{Failure: f}, 5 * ms
		}}.withTenants(func(id int) int { return id % tenants }).start(t)
		if l.runUntil(70 * time.Second); l.succeeded() != records-refused {
			t.Errorf("of %d tenants' records only %d have succeeded", tenants, l.succeeded())
		}
	}
}
