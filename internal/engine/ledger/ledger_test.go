package ledger_test

import (
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/sluice/sluice/commit"
	"github.com/sluice/sluice/internal/engine/ledger"
	"github.com/sluice/sluice/internal/engine/mail"
	"github.com/sluice/sluice/ordering"
)

type (
	book   = ledger.Ledger[struct{}]
	record = ledger.Record[struct{}]
)

// open returns a ledger that goes on from a commit.
func open(t *testing.T, transactional bool, from ledger.Commit) *book {
	t.Helper()
	s := commit.Snapshot{Next: from.Offset}
	if from.Metadata != "" {
		m, err := commit.Decode(from.Metadata)
		if err != nil {
			t.Fatal(err)
		}
		s.Finished, s.FinishedEpoch, s.Parked = m.Finished, m.FinishedEpoch, m.Parked
	}
	cfg := ledger.Config{MaxRecords: 100, MaxBytes: 1 << 20, MaxMetadataBytes: 4096, Transactional: transactional}
	return ledger.NewSet[struct{}](cfg, mail.NewBox()).Open(0, ledger.Opening{From: s, Start: s.Next}, ledger.Rules{}, struct{}{})
}

// entries returns a log from an offset on. It has a record for each letter, in that lane.
func entries(log string, from int64) (list []ledger.Entry) {
	for offset := from; offset < int64(len(log)); offset++ {
		list = append(list, ledger.Entry{Offset: offset, Lane: ordering.Lane(log[offset]), Record: ledger.Description{Kafka: &kgo.Record{Value: []byte{1}}}})
	}
	return list
}

func start(t *testing.T, l *book, want int64) *record {
	t.Helper()
	r := l.Take()
	if r == nil || r.Offset != want || !r.Claim() {
		t.Fatalf("offset %d does not start", want)
	}
	r.Begin(1, true)
	return r
}

func plan(t *testing.T, l *book) ledger.Commit {
	t.Helper()
	c, err := l.Plan(0)
	if faults := l.Faults(); err != nil || len(faults) > 0 {
		t.Fatal(err, faults)
	}
	return c
}

// runAll finishes all that a new owner finds in the log after a commit, and returns its offsets.
func runAll(t *testing.T, c ledger.Commit, log string) (ran []int64) {
	t.Helper()
	l := open(t, false, c)
	if c.Offset < int64(len(log)) {
		l.Append(0, entries(log, c.Offset), 0)
	}
	for {
		if read, wanted := l.NextRead(100, false); wanted {
			l.BeginRead(read)
			l.Feed(0, read.From, ledger.ReadResult{Entries: entries(log, read.From), Next: int64(len(log))})
		}
		r := l.Take()
		if r == nil {
			slices.Sort(ran)
			return ran
		}
		r.Claim()
		ran = append(ran, r.Offset)
		r.Finish(0)
	}
}

func TestTheNextOwnerRunsExactlyWhatWasNotFinished(t *testing.T) {
	for seed := range uint64(300) {
		random, log := rand.New(rand.NewPCG(seed, 0)), make([]byte, 60)
		var left []int64
		for i := range log {
			log[i], left = byte('a'+random.IntN(6)), append(left, int64(i))
		}
		l := open(t, false, ledger.Commit{})
		l.Append(0, entries(string(log), 0), 0)
		var running []*record
		for range random.IntN(200) {
			if r := l.Take(); r != nil {
				r.Claim()
				r.Begin(1, true)
				running = append(running, r)
			}
			if len(running) == 0 || random.IntN(3) == 0 {
				continue
			}
			i := random.IntN(len(running))
			r := running[i]
			running = slices.Delete(running, i, i+1)
			if r.Returned(); random.IntN(4) == 0 {
				r.Requeue(1)
				continue
			}
			if first := left[slices.IndexFunc(left, func(offset int64) bool { return log[offset] == log[r.Offset] })]; first != r.Offset {
				t.Fatalf("seed %d: offset %d ran before %d", seed, r.Offset, first)
			}
			left = slices.DeleteFunc(left, func(offset int64) bool { return offset == r.Offset })
			r.Finish(1)
		}
		if ran := runAll(t, plan(t, l), string(log)); !slices.Equal(ran, left) {
			t.Fatalf("seed %d: the next owner runs %v, want %v", seed, ran, left)
		}
	}
}

func TestAParkedLaneLeavesMemoryAndRunsWholeUnderTheNextOwner(t *testing.T) {
	log, l := strings.Repeat("a", 50)+"b", open(t, false, ledger.Commit{})
	l.Append(0, entries(log, 0), 0)
	stuck := start(t, l, 0)
	stuck.Returned()
	stuck.History().Note(1, &mail.Failure{})
	stuck.Wait(1, ledger.Wait{Why: ledger.WaitBackoff, Until: time.Hour})
	start(t, l, 50).Finish(2)
	if !l.Relieve(time.Minute, ledger.Pressure{Full: true, EmptiedAt: 2}) || l.Len() > 10 {
		t.Fatalf("%d records are still in memory", l.Len())
	}
	if ran := runAll(t, plan(t, l), log); len(ran) != 50 || ran[49] != 49 {
		t.Errorf("the next owner runs %v", ran)
	}
}

func TestAWithdrawnResultLeavesTheCommitAndGoesBackToTheFrontOfItsLane(t *testing.T) {
	l := open(t, true, ledger.Commit{})
	l.Append(0, entries("aa", 0), 0)
	r := start(t, l, 0)
	if r.Await(); !ledger.Fit([]*record{r}) {
		t.Fatal("the result does not fit")
	}
	if r.Join(1); plan(t, l).Offset != 1 {
		t.Fatal("a joined result is not in the commit")
	}
	if l.Withdraw([]*record{r}, false); plan(t, l).Offset != 0 || l.Take() != nil || l.Head(r.Lane) != r {
		t.Error("a withdrawn result is in the commit, or does not hold its lane")
	}
}

func TestARewindDropsWhatTheLogHasLostAndWaitsForItsCallAndACommit(t *testing.T) {
	l := open(t, false, ledger.Commit{})
	l.Append(0, entries("abc", 0), 0)
	kept, lost := start(t, l, 0), start(t, l, 1)
	start(t, l, 2).Finish(1)
	kept.Finish(1)
	if rest := l.Append(1, entries("axy", 1), 0); len(rest) != 2 {
		t.Fatalf("%d entries are left to append", len(rest))
	}
	if dropped := l.Rewind(1); !slices.Equal(dropped, []*record{lost}) || !l.AwaitsCommit() || l.Idle() {
		t.Fatalf("%d are dropped, awaits a commit: %t, idle: %t", len(dropped), l.AwaitsCommit(), l.Idle())
	}
	c := plan(t, l)
	l.Stored(c.Receipt)
	if lost.Returned(); l.AwaitsCommit() || !l.Idle() || !slices.Equal(runAll(t, c, "axy"), []int64{1, 2}) {
		t.Error("the ledger still waits, or its commit covers records of the new log")
	}
}

func TestARewindIntoAGapTakesItFromTheRecordBeforeIt(t *testing.T) {
	l := open(t, false, ledger.Commit{})
	l.Append(0, slices.Concat(entries("a", 0), entries("a....b", 5)), 0)
	l.Rewind(2)
	l.Stored(plan(t, l).Receipt)
	start(t, l, 0).Finish(1)
	if ran := runAll(t, plan(t, l), "a.xyzw"); !slices.Equal(ran, []int64{2, 3, 4, 5}) {
		t.Errorf("the next owner runs %v, want all that the new log has from offset 2", ran)
	}
}

func TestAStreakFinishesWhatCameBeforeTheRecordThatItIsOn(t *testing.T) {
	for begun := range 5 {
		l := open(t, false, ledger.Commit{})
		l.Append(0, entries("abcdef", 0), 0)
		first := start(t, l, 0)
		if upcoming := first.Upcoming(100); len(upcoming) != 4 || !l.Lend(4) {
			t.Fatalf("%d records follow", len(upcoming))
		}
		if begun > 0 {
			first.Finish(1)
		}
		if r := l.TakeBack(begun, 1); (r == nil) != (begun == 0) || plan(t, l).Offset != int64(begun) || l.Count(ledger.Running) != 1 {
			t.Errorf("with %d begun the commit is at %d", begun, plan(t, l).Offset)
		}
		start(t, l, int64(begun+1))
	}
}

func TestAnIllegalMovePanics(t *testing.T) {
	for name, move := range map[string]func(*record){
		"a second call":            func(r *record) { r.Claim(); r.Begin(1, true); r.Begin(1, true) },
		"a result without a claim": func(r *record) { r.Finish(1) },
		"a call after a drop":      func(r *record) { r.Drop(); r.Begin(1, true) },
	} {
		t.Run(name, func(t *testing.T) {
			l := open(t, false, ledger.Commit{})
			l.Append(0, entries("a", 0), 0)
			defer func() {
				if message, _ := recover().(string); !strings.Contains(message, "cannot become") {
					t.Errorf("the panic is %q", message)
				}
			}()
			move(l.Take())
		})
	}
}
