package ledger_test

import (
	"strings"
	"testing"

	"github.com/sluice/sluice/commit"
	"github.com/sluice/sluice/internal/engine/ledger"
	"github.com/sluice/sluice/internal/engine/mail"
	"github.com/sluice/sluice/ordering"
)

// A skip goes on during a drain, and asks for records to be sorted.
func TestADrainKeepsAnInheritedEntryWhoseRecordsItDropsUnsorted(t *testing.T) {
	from := commit.Snapshot{
		Finished: []commit.Range{{Start: 1, End: 6}},
		Parked:   commit.Parked{Lanes: []commit.ParkedLane{{Lane: uint64(ordering.Lane('a')), First: 1, Count: 5}}},
	}
	set := ledger.NewSet[struct{}](ledger.Config{MaxRecords: 100, MaxBytes: 1 << 20, MaxMetadataBytes: 4096}, mail.NewBox())
	l := set.Open(0, ledger.Opening{From: from}, ledger.Rules{}, struct{}{})
	l.Append(0, entries("b"+strings.Repeat("a", 5)+"c", 0), 0)
	running := start(t, l, 0)
	l.Drain()
	l.Take()
	running.Finish(2)
	if c, err := l.Plan(0); err != nil || c.Offset != 1 {
		t.Errorf("the commit is at %d, %v; want it at the parked lane's first record", c.Offset, err)
	}
}
