package engine

import (
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/sluice/sluice/internal/engine/hunt"
	"github.com/sluice/sluice/internal/engine/ledger"
	"github.com/sluice/sluice/internal/engine/mail"
	"github.com/sluice/sluice/ordering"
	"github.com/sluice/sluice/rebalance"
)

// These tests take the engine's small parts one by one. The simulation and the
// scripted tests cover how they work together.

// partitionWith returns a partition with so many records, each in a lane of its own.
func partitionWith(count int) *partition {
	p := &partition{route: &route{watchlist: &watchlist{}}, hunt: new(hunt.Partition)}
	p.ledger = ledger.NewSet[state](ledger.Config{}, mail.NewBox()).Open(0, ledger.Opening{}, ledger.Rules{}, state{p: p})
	for offset := range int64(count) {
		p.ledger.Append(0, []Entry{{Offset: offset, Lane: ordering.Lane(offset), Record: Record{Kafka: &kgo.Record{}}}}, 0)
	}
	return p
}

func takeAll(p *partition) (nodes []*node) {
	for n := p.ledger.Take(); n != nil; n = p.ledger.Take() {
		nodes = append(nodes, n)
	}
	return nodes
}

func TestTimersComeDueInOrderAndClearedOnesNever(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	var clock timers
	nodes := takeAll(partitionWith(500))
	for _, at := range random.Perm(500) {
		nodes[at].Wait(0, ledger.Wait{Why: WaitDelay, Until: time.Duration(at)})
		clock.set(nodes[at])
	}
	for _, n := range nodes {
		if n.Offset%3 != 0 {
			clock.clear(n)
			clock.clear(n)
		}
	}
	for want := int64(0); want < 500; want += 3 {
		if early := clock.due(time.Duration(want - 1)); early != nil {
			t.Fatalf("the timer at %d is due at %d", early.Offset, want-1)
		}
		if n := clock.due(time.Duration(want)); n == nil || n.Offset != want {
			t.Fatalf("at %d, %v is due", want, n)
		}
	}
	if clock.next() != Never {
		t.Errorf("a timer is left at %v", clock.next())
	}
}

func TestAPartitionIsInTheLineOnceAndOnlyWithWork(t *testing.T) {
	busy, other, empty := partitionWith(1), partitionWith(1), partitionWith(0)
	var line turns
	for _, p := range []*partition{busy, empty, other, busy} {
		line.offer(p)
	}
	line.giveBack(line.begin())
	var got []*partition
	for line.any() {
		got = append(got, line.begin())
	}
	if !slices.Equal(got, []*partition{busy, other}) {
		t.Errorf("%d turns, or in the wrong order", len(got))
	}
}

func TestFailedCommitsAreTriedAgainEverMoreSlowlyUpToALimit(t *testing.T) {
	var lease rebalance.Lease
	lease.Renew(0, time.Hour)
	s := commitSchedule{mail: mail.NewBox(), interval: time.Second}
	var waits []time.Duration
	for range 8 {
		s.begin(0)
		s.failed(0)
		s.hurry()
		waits = append(waits, s.next(&lease)/time.Millisecond)
	}
	if want := []time.Duration{10, 20, 40, 80, 160, 320, 500, 500}; !slices.Equal(waits, want) {
		t.Errorf("the waits are %d ms, want %d", waits, want)
	}
	s.begin(0)
	if s.succeeded(0, 0, &lease); s.next(&lease) != time.Second {
		t.Errorf("after a success the next commit is at %v", s.next(&lease))
	}
}

func TestALongCommitIntervalDoesNotLetTheLeaseRunOut(t *testing.T) {
	var lease rebalance.Lease
	lease.Renew(0, 6*time.Second)
	s := commitSchedule{mail: mail.NewBox(), interval: time.Hour}
	if s.begin(0); s.next(&lease) != time.Second {
		t.Errorf("the next commit is at %v", s.next(&lease))
	}
}

func TestALaneReopensWithItsLastAbandonedRecord(t *testing.T) {
	n := partitionWith(1).ledger.Take()
	var closed closedLanes
	closed.close(n)
	closed.close(n)
	if closed.reopen(n) || len(closed) == 0 || !closed.reopen(n) || len(closed) > 0 {
		t.Error("want the lane closed until both have returned, and then open")
	}
}
