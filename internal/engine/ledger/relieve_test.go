package ledger_test

import (
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/sluice/sluice/commit"
	"github.com/sluice/sluice/internal/engine/ledger"
	"github.com/sluice/sluice/internal/engine/mail"
	"github.com/sluice/sluice/ordering"
)

// Each operation is a second in which 20 full partitions, with 100,000 keys in all, have nothing to park.
func BenchmarkLookingForLanesToPark(b *testing.B) {
	set := ledger.NewSet[struct{}](ledger.Config{MaxRecords: 100_000, MaxBytes: 64 << 20, MaxMetadataBytes: 4096}, mail.NewBox())
	books := make([]*book, 20)
	for i := range books {
		log := make([]ledger.Entry, 5000)
		for offset := range log {
			lane := ordering.Unordered.Lane([16]byte{}, nil, int64(offset))
			log[offset] = ledger.Entry{Offset: int64(offset), Lane: lane, Record: ledger.Description{Kafka: new(kgo.Record)}}
		}
		books[i] = set.Open(0, ledger.Opening{}, ledger.Rules{}, struct{}{})
		books[i].Append(0, log, 0)
		for r := books[i].Take(); r != nil; r = books[i].Take() {
			r.Wait(0, ledger.Wait{Why: ledger.WaitWindow, Until: mail.Never})
		}
	}
	b.ReportAllocs()
	for now := time.Duration(0); b.Loop(); {
		for end := now + time.Second; now < end; now += 10 * time.Millisecond {
			for _, l := range books {
				if l.Relieve(now, ledger.Pressure{Full: true}) {
					b.Fatal("a lane of one record is parked")
				}
			}
		}
	}
}

func TestTheLanesOfATenantLeaveItAnEntry(t *testing.T) {
	const keys, records = 200, 1000
	for name, c := range map[string]struct {
		down  ledger.Troubles
		why   ledger.Status
		lanes bool
	}{"down": {ledger.Troubles{"x": {}}, ledger.WaitTenant, false}, "at a limit": {nil, ledger.WaitLimit, true}} {
		log := tenantLog(strings.Repeat("x", records)).from(0)
		for i := range log {
			log[i].Lane = ordering.Lane(1000 + i%keys)
		}
		l := openAbove(c.down, commit.Range{})
		l.Append(0, log, 0)
		for r := l.Take(); r != nil; r = l.Take() {
			r.Wait(0, ledger.Wait{Why: c.why, Until: mail.Never})
		}
		l.SawEnd(2 * records)
		pressure := ledger.Pressure{Full: true, EmptiedAt: time.Second}
		lanes := l.Relieve(time.Minute, pressure)
		if tenant, _ := l.ParkTenants(time.Minute, pressure); !tenant || lanes != c.lanes {
			t.Errorf("%s: the tenant is parked: %t, and lanes are: %t", name, tenant, lanes)
		}
	}
}

// The barrier is sorted while the lane's one record is in a transaction, and an abort puts that in front of it.
func TestAParkedLaneGivesBackNoBarrierThatStandsBehindIt(t *testing.T) {
	set := ledger.NewSet[struct{}](ledger.Config{MaxRecords: 1000, MaxBytes: 2, MaxMetadataBytes: 4096, Transactional: true}, mail.NewBox())
	l := set.Open(0, ledger.Opening{From: commit.Snapshot{
		Finished: []commit.Range{{Start: 0, End: 1}}, Parked: commit.Parked{Lanes: []commit.ParkedLane{{Lane: 'x', Count: 1}}},
	}}, ledger.Rules{}, struct{}{})
	log := entries("xx", 0)
	log[1].Barrier = true
	l.Append(0, log, 0)
	r := l.Take()
	r.Claim()
	r.Begin(1, true)
	r.Await()
	joined := []*ledger.Record[struct{}]{r}
	ledger.Fit(joined)
	r.Join(1)
	l.Take().Release()
	l.Withdraw(joined, false)
	if l.Review(2, true); l.Len() != 2 {
		t.Errorf("%d records are in memory, want both", l.Len())
	}
}
