package ledger_test

import (
	"slices"
	"strings"
	"testing"

	"github.com/sluice/sluice/commit"
	"github.com/sluice/sluice/internal/engine/ledger"
)

// The log is cut at offset 15 after the client has passed it. Only a poll can tell the ledger so.
func TestARefillStopsAtRecordsThatAreNewerThanTheClientHasSeen(t *testing.T) {
	l, log := openAbove(nil, commit.Range{Start: 1, End: 10}), tenantLog(strings.Repeat("a", 20)).from(0)
	l.Append(0, slices.Clone(log[10:]), 0)
	for i := range log[15:] {
		log[15+i].Record.Kafka.LeaderEpoch++
	}
	read, _ := l.NextRead(1, false)
	l.BeginRead(read)
	l.Feed(0, read.From, ledger.ReadResult{Entries: log[read.From:], Next: 20})
	if l.Position() != 15 || l.Len() != 6 {
		t.Errorf("%d records are unfinished below offset %d, want the hole and the five below the cut", l.Len(), l.Position())
	}
}

// The client has seen offsets up to 20. The log is then cut at 15, and the new leader's first record is at 20.
func TestARefillPassesNoGapBeforeARecordOfANewerLeader(t *testing.T) {
	l, log := openAbove(nil, commit.Range{Start: 1, End: 10}), tenantLog(strings.Repeat("a", 21)).from(0)
	l.Append(0, slices.Clone(log[10:20]), 0)
	log[20].Record.Kafka.LeaderEpoch++
	read, _ := l.NextRead(1, false)
	l.BeginRead(read)
	l.Feed(0, read.From, ledger.ReadResult{Entries: slices.Concat(log[read.From:15], log[20:]), Next: 21})
	if l.Position() != 15 {
		t.Errorf("the position is %d, want it at the start of the gap", l.Position())
	}
}

// The old leader answers a read, and the log is then cut at 15. A poll of the new leader arrives first.
func TestARefillTakesNoReadThatWasAskedForBeforeAPollShowedANewLeader(t *testing.T) {
	l, old := openAbove(nil, commit.Range{Start: 1, End: 10}), tenantLog(strings.Repeat("a", 20)).from(0)
	read, _ := l.NextRead(1, false)
	l.BeginRead(read)
	polled := tenantLog(strings.Repeat("a", 20)).from(10)
	for i := range polled[5:] {
		polled[5+i].Record.Kafka.LeaderEpoch++
	}
	l.Append(0, polled, 0)
	if l.Feed(0, read.From, ledger.ReadResult{Entries: old[read.From:], Next: 20}); l.Position() > 15 {
		t.Errorf("the position is %d, so the new leader's records would never be read", l.Position())
	}
}

// The client has seen offsets up to 20, and the read finds none of them any more.
func TestACommitAtTheEndOfARefilledGapHasAnEpoch(t *testing.T) {
	l, log := openAbove(nil, commit.Range{Start: 1, End: 3}, commit.Range{Start: 5, End: 10}), tenantLog(strings.Repeat("a", 20)).from(0)
	l.Append(0, slices.Clone(log[10:]), 0)
	read, _ := l.NextRead(1, false)
	l.BeginRead(read)
	l.Feed(0, read.From, ledger.ReadResult{Next: 20})
	if c := plan(t, l); c.Offset != 20 || c.Epoch == commit.NoEpoch {
		t.Errorf("the commit is at %d, with epoch %d", c.Offset, c.Epoch)
	}
}

func TestAReadAsksForALeaderAsNewAsTheLastPoll(t *testing.T) {
	l, polled := openAbove(nil, commit.Range{Start: 1, End: 10}), tenantLog(strings.Repeat("a", 20)).from(10)
	polled[9].Record.Kafka.LeaderEpoch++
	want := polled[9].Record.Kafka.LeaderEpoch
	if l.Append(0, polled, 0); !l.Refilling() || l.SeenEpoch() != want {
		t.Errorf("a read asks for epoch %d, want %d", l.SeenEpoch(), want)
	}
}
