package engine

import (
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/sluice/sluice/rebalance"
)

// These tests take the engine's small parts one by one. The simulation and the
// scripted tests cover how they work together.

func TestTimersComeDueInOrderAndClearedOnesNever(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	var clock timers
	var nodes []*node
	for _, at := range random.Perm(500) {
		nodes = append(nodes, &node{Entry: Entry{Offset: int64(at)}})
		clock.set(nodes[len(nodes)-1], time.Duration(at))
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
	busy, other, empty := &partition{}, &partition{}, &partition{}
	busy.queue.Append([]Entry{{}})
	other.queue.Append([]Entry{{}})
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
	s := commitSchedule{mail: &mailbox{}, interval: time.Second}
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
	s := commitSchedule{mail: &mailbox{}, interval: time.Hour}
	if s.begin(0); s.next(&lease) != time.Second {
		t.Errorf("the next commit is at %v", s.next(&lease))
	}
}

func TestALaneReopensWithItsLastAbandonedRecord(t *testing.T) {
	p := &partition{}
	first, second, heir := &node{State: state{p: p}}, &node{State: state{p: p}}, &node{State: state{p: p}}
	var closed closedLanes
	closed.close(first)
	closed.close(second)
	if !closed.has(heir) || closed.reopen(first) || !closed.reopen(second) || closed.has(heir) {
		t.Error("want the lane closed until both have returned, and then open")
	}
}
