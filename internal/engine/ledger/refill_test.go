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

// heirOf returns a ledger whose client begins at the end of log. It inherits the lane x, parked with all its
// records, and a hole for each other letter.
func heirOf(log string) (*book, *ledger.Set[struct{}]) {
	from := commit.Snapshot{Parked: commit.Parked{Lanes: []commit.ParkedLane{{Lane: 'x', Count: int64(strings.Count(log, "x"))}}}}
	var offset int64
	for run := range strings.SplitSeq(strings.ReplaceAll(log, "b", "a"), "a") {
		from.Finished = append(from.Finished, commit.Range{Start: offset, End: offset + int64(len(run))})
		offset += int64(len(run)) + 1
	}
	set := ledger.NewSet[struct{}](ledger.Config{MaxRecords: 1000, MaxBytes: 1 << 20, MaxMetadataBytes: 4096}, mail.NewBox())
	return set.Open(0, ledger.Opening{From: from, Start: int64(len(log))}, ledger.Rules{}, struct{}{}), set
}

// readAndRun answers each read with the next few records, and starts all that can run after each.
// Only a barrier's call lasts.
func readAndRun(l *book, log []ledger.Entry, start int64, few int) (ran []int64) {
	for {
		for r := l.Take(); r != nil && r.Claim(); r = l.Take() {
			if r.Begin(1, true); !r.Barrier {
				r.Finish(1)
			}
			ran = append(ran, r.Offset)
		}
		read, wanted := l.NextRead(1, false)
		if !wanted {
			return ran
		}
		l.BeginRead(read)
		from := max(start, read.From)
		batch := slices.Clone(log[from:min(len(log), int(from)+few)])
		l.Feed(0, read.From, ledger.ReadResult{Entries: batch, Next: from + int64(len(batch)), LogStart: start})
	}
}

// The barrier is the only record that its read brings, so nothing unsorted lies behind it.
func TestParkedRecordsDoNotOvertakeABarrierAmongOldHoles(t *testing.T) {
	const text = "x....a..x...x..."
	log := entries(text, 0)
	log[5].Barrier = true
	l, _ := heirOf(text)
	if ran := readAndRun(l, log, 0, 1); !slices.Equal(ran, []int64{0, 5}) {
		t.Fatalf("offsets %d have started while the barrier runs", ran)
	}
	l.Head('a').Finish(1)
	if ran := readAndRun(l, log, 0, 1); !slices.Equal(ran, []int64{8, 12}) {
		t.Errorf("offsets %d have run after it", ran)
	}
}

// The refill has brought the lane's record at offset 8 along with the holes, and it is not sorted yet.
func TestAParkedRecordThatIsDeletedAmongOldHolesIsEitherRunOrCountedAsLost(t *testing.T) {
	const text = "x....a..x.b.x..."
	log := entries(text, 0)
	l, set := heirOf(text)
	read, _ := l.NextRead(1, false)
	l.BeginRead(read)
	l.Feed(0, read.From, ledger.ReadResult{Entries: slices.Clone(log[read.From:]), Next: int64(len(log))})
	l.DeleteBelow(11)
	ran := readAndRun(l, log, 11, len(log))
	if plan(t, l).Offset != int64(len(log)) || int64(len(ran))+set.ParkedLost() != 5 {
		t.Errorf("offsets %d have run, %d are counted as lost, and the commit is at %d", ran, set.ParkedLost(), plan(t, l).Offset)
	}
}

// The lane's reads go first while the refill is astray, and they will never bring anything.
func TestAPollPutsARefillThatIsAstrayFirstAgain(t *testing.T) {
	const text = "..a..x.b...."
	l, _ := heirOf(text)
	pastEnd := func() {
		read, _ := l.NextRead(1, false)
		l.BeginRead(read)
		l.Feed(0, read.From, ledger.ReadResult{PastEnd: true})
	}
	pastEnd()
	l.Append(0, entries(text+"cc", int64(len(text))), 0)
	if pastEnd(); l.Outrun() {
		t.Error("no poll will show where the log was cut")
	}
}
