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

func TestAParkedLaneKeepsItsRecordsAndItsOrderAmongOldHoles(t *testing.T) {
	const hole = 5
	log := "x....a..x" + strings.Repeat(".", 41) + "x" + strings.Repeat(".", 49)
	for _, barrier := range []bool{false, true} {
		set := ledger.NewSet[struct{}](ledger.Config{MaxRecords: 1000, MaxBytes: 1 << 20, MaxMetadataBytes: 4096}, mail.NewBox())
		l := set.Open(0, ledger.Opening{Start: 100, From: commit.Snapshot{
			Finished: []commit.Range{{Start: 0, End: hole}, {Start: hole + 1, End: 100}},
			Parked:   commit.Parked{Lanes: []commit.ParkedLane{{Lane: 'x', Count: 3}}},
		}}, ledger.Rules{}, struct{}{})
		var ran []int64
		for read, wanted := l.NextRead(1, false); wanted; read, wanted = l.NextRead(1, false) {
			batch := entries(log[:min(len(log), int(read.From)+20)], read.From)
			if barrier && read.From <= hole {
				batch[hole-read.From].Barrier = true
			}
			l.BeginRead(read)
			l.Feed(0, read.From, ledger.ReadResult{Entries: batch, Next: read.From + int64(len(batch))})
			for r := l.Take(); r != nil && r.Claim(); r = l.Take() {
				r.Begin(1, true)
				r.Returned()
				r.Finish(1)
				ran = append(ran, r.Offset)
			}
		}
		if want := map[bool][]int64{false: {hole, 0, 8, 50}, true: {0, hole, 8, 50}}[barrier]; !slices.Equal(ran, want) || plan(t, l).Offset != 100 {
			t.Errorf("with a barrier %t, offsets %d have run, want %d", barrier, ran, want)
		}
	}
}
