package ledger_test

import (
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/sluice/sluice/commit"
	"github.com/sluice/sluice/internal/engine/ledger"
	"github.com/sluice/sluice/internal/engine/mail"
)

// openAbove returns a ledger whose client begins at the top of the set.
func openAbove(down ledger.Troubles, finished ...commit.Range) *book {
	set := ledger.NewSet[struct{}](ledger.Config{MaxRecords: 1000, MaxBytes: 1 << 20, MaxMetadataBytes: 4096}, mail.NewBox())
	opening := ledger.Opening{From: commit.Snapshot{Finished: finished}, Start: finished[len(finished)-1].End}
	return set.Open(0, opening, ledger.Rules{Tenancy: commit.TenantsByHeader("tenant"), Troubles: down}, struct{}{})
}

// refill answers each read with one record, as the engine would pass it on.
func refill(l *book, log []ledger.Entry) {
	for read, wanted := l.NextRead(1, false); wanted; read, wanted = l.NextRead(1, false) {
		l.BeginRead(read)
		l.Feed(0, read.From, ledger.ReadResult{Entries: slices.Clone(log[read.From:][:1]), Next: read.From + 1})
		if l.Diverged() {
			l.Rewind(l.Position())
		}
	}
}

func TestARefillDoesNotLeapWhereTheLogWasCut(t *testing.T) {
	l, log := openAbove(nil, commit.Range{Start: 1, End: 100}), tenantLog(strings.Repeat("a", 60)).from(0)
	for i := range log[50:] {
		log[50+i].Record.Kafka.LeaderEpoch++
	}
	l.Append(0, slices.Clone(log[50:]), 0) // the client has gone back to the cut
	if refill(l, log); l.Len() != 11 || l.Position() != 60 {
		t.Errorf("%d records are unfinished below offset %d, want the hole and the ten new ones", l.Len(), l.Position())
	}
}

func TestATenantIsNotParkedBelowWhatItFinishedBetweenOldHoles(t *testing.T) {
	l, log := openAbove(ledger.Troubles{"x": {}}, commit.Range{Start: 10, End: 100}), tenantLog(strings.Repeat("x", 120)).from(0)
	refill(l, log)
	l.Append(0, log[100:], 0)
	for r := l.Take(); r != nil; r = l.Take() {
		r.Wait(0, ledger.Wait{Why: ledger.WaitWindow, Until: mail.Never})
	}
	l.SawEnd(1000)
	l.ParkTenants(time.Minute, ledger.Pressure{Full: true})
	m, err := commit.Decode(plan(t, l).Metadata)
	if err != nil || len(m.Parked.Lanes) != 1 || m.Parked.Lanes[0].First != 100 {
		t.Errorf("the entries are %+v, %v; want one from offset 100", m.Parked.Lanes, err)
	}
}
