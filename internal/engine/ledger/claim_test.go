package ledger_test

import (
	"strings"
	"testing"

	"github.com/sluice/sluice/internal/engine/ledger"
	"github.com/sluice/sluice/internal/engine/mail"
	"github.com/sluice/sluice/ordering"
)

func TestRecordsThatWaitLeaveTheirRoomInTheCompletedSetToOthers(t *testing.T) {
	const records = 5000
	set := ledger.NewSet[struct{}](ledger.Config{MaxRecords: records, MaxBytes: 1 << 30, MaxMetadataBytes: 400}, mail.NewBox())
	l := set.Open(0, ledger.Opening{}, ledger.Rules{}, struct{}{})
	log := entries(strings.Repeat("a", records), 0)
	for i := range log {
		log[i].Lane += ordering.Lane(i)
	}
	l.Append(0, log, 0)
	for offset := range int64(records) {
		r := start(t, l, offset)
		r.Returned()
		r.Wait(1, ledger.Wait{Why: ledger.WaitWindow, Until: mail.Never})
	}
}
