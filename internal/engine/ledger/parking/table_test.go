package parking_test

import (
	"testing"

	"github.com/sluice/sluice/commit"
	"github.com/sluice/sluice/internal/engine/ledger/parking"
)

func TestATenantThatCanTakeOnlyOneRecordGetsNoWideRead(t *testing.T) {
	for lasting, want := range map[int]bool{0: true, 1000: false} {
		table := parking.NewTable(parking.NewBudget(parking.Amount{Records: 1000, Bytes: 1 << 20}), commit.Snapshot{}, 0, false, commit.TenantsByFunc)
		table.SortedBelow = func() int64 { return 5000 }
		tenant := table.ParkTenant(1, 0)
		tenant.PassOver(0)
		tenant.PassOver(4000)
		tenant.Moved()
		tenant.Tenant.Lasting = lasting
		table.SetRoom(600)
		if _, wide, ok := table.Sweep(func(*parking.Lane) bool { return false }, 1000); !ok || wide != want {
			t.Errorf("with %d lasting holes a read is wanted: %t, and is wide: %t", lasting, ok, wide)
		}
	}
}
