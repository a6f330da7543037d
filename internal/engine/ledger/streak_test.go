package ledger_test

import (
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/sluice/sluice/internal/engine/ledger"
	"github.com/sluice/sluice/internal/engine/mail"
)

// pastParked has the lane "a" parked up to offset 50. The records from 52 to 58 are lent to the call of 51.
var pastParked = strings.Repeat("a", 50) + "b" + "c" + "adaaeaf" + "g"

func lendPastParked(t *testing.T) (l *book, stuck, first *record) {
	t.Helper()
	l = open(t, false, ledger.Commit{})
	l.Append(0, entries(pastParked[:51], 0), 0)
	stuck = start(t, l, 0)
	stuck.Returned()
	stuck.History().Note(1, &mail.Failure{})
	stuck.Wait(1, ledger.Wait{Why: ledger.WaitBackoff, Until: time.Hour})
	start(t, l, 50).Finish(2)
	l.Relieve(time.Minute, ledger.Pressure{Full: true, EmptiedAt: 2})
	l.Append(time.Minute, entries(pastParked, 51), 0)
	first = start(t, l, 51)
	if upcoming := first.Upcoming(100); len(upcoming) != 7 || !l.Lend(7) {
		t.Fatalf("%d records follow, want 7", len(upcoming))
	}
	return l, stuck, first
}

func TestAStreakLeavesTheRecordsOfAParkedLaneUnfinished(t *testing.T) {
	for begun, finished := range [][]int64{{50}, {50, 51}, {50, 51, 53}, {50, 51, 53, 56}} {
		l, _, first := lendPastParked(t)
		if begun > 0 {
			first.Finish(time.Minute)
		}
		l.TakeBack(begun, 1)
		var want []int64
		for offset := range int64(len(pastParked)) {
			if !slices.Contains(finished, offset) {
				want = append(want, offset)
			}
		}
		if ran := runAll(t, plan(t, l), pastParked); !slices.Equal(ran, want) {
			t.Errorf("with %d begun the next owner runs %v", begun, ran)
		}
	}
}

func TestALaneThatCatchesUpDuringAStreakGetsTheRecordsThatWerePassed(t *testing.T) {
	l, stuck, first := lendPastParked(t)
	lane := stuck.Lane
	runLane := func() (ran []int64) {
		for {
			if read, wanted := l.NextRead(100, false); wanted {
				l.BeginRead(read)
				l.Feed(time.Minute, read.From, ledger.ReadResult{Entries: entries(pastParked, read.From), Next: int64(len(pastParked))})
			}
			r := l.Head(lane)
			if r == nil {
				return ran
			}
			r.Take()
			r.Claim()
			ran = append(ran, r.Offset)
			r.Finish(time.Minute)
		}
	}
	stuck.Absolve()
	stuck.Requeue(time.Minute)
	if ran := runLane(); len(ran) != 50 {
		t.Fatalf("the lane runs %v during the streak", ran)
	}
	first.Finish(time.Minute)
	l.TakeBack(3, 1)
	if ran := runLane(); !slices.Equal(ran, []int64{52, 54, 55, 57}) {
		t.Errorf("the lane runs %v after the streak", ran)
	}
	if ran := runAll(t, plan(t, l), pastParked); !slices.Equal(ran, []int64{58, 59}) {
		t.Errorf("the next owner runs %v", ran)
	}
}
