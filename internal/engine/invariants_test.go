package engine_test

import (
	"errors"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/sluice/sluice/commit"
	"github.com/sluice/sluice/internal/engine"
	"github.com/sluice/sluice/ordering"
)

// The tests in this file hold rules that the simulation does not notice the loss of.

var errCommitRefused = errors.New("the commit is refused")

// commitTaking makes a commit that is answered after took, with err for each of its partitions.
func (s *script) commitTaking(took time.Duration, err error) {
	s.t.Helper()
	plan, planErr := s.PlanCommit(s.now)
	if planErr != nil {
		s.t.Fatal(planErr)
	}
	for i := range plan.Commits {
		plan.Commits[i].Err = err
	}
	s.now += took
	s.Committed(s.now, plan, time.Hour)
}

// fetchAt adds records of partition 0 at those offsets, each in a lane of its own.
func (s *script) fetchAt(offsets ...int64) {
	for _, offset := range offsets {
		s.next[0] = offset
		s.fetch(0, string([]byte{'A' + byte(offset)}))
	}
}

func TestASlowCommitIsFollowedByARestThatTheLeaseOutlasts(t *testing.T) {
	// The session is an hour, so the lease is 40 minutes.
	for took, rest := range map[time.Duration]time.Duration{15 * time.Minute: 12*time.Minute + 30*time.Second, 11 * time.Minute: 11 * time.Minute} {
		s := newScript(t, func(cfg *Config) { cfg.CommitInterval = time.Hour })
		s.fetch(0, "a")
		s.commitTaking(took, nil)
		if got := s.CommitAt() - s.now; got != rest {
			t.Errorf("after a commit that took %v the next is due in %v, want %v", took, got, rest)
		}
	}
}

func TestTheLeaseIsRenewedWithAPartitionWhoseCommitsAreAccepted(t *testing.T) {
	for failing := range int32(2) {
		s := newScript(t, nil)
		s.fetch(failing, "a")
		s.commitTaking(0, errCommitRefused)
		s.wait(10 * time.Minute)
		if !slices.ContainsFunc(s.commit(), func(c engine.Commit) bool { return c.Partition != failing }) {
			t.Errorf("only partition %d is committed, whose last commit failed", failing)
		}
	}
}

func TestACommitFromBeforeALossDoesNotRenewTheLease(t *testing.T) {
	s := newScript(t, nil)
	s.fetch(0, "a")
	plan, err := s.PlanCommit(s.now)
	if err != nil || len(plan.Commits) != 1 {
		t.Fatalf("the plan is %+v, with the error %v", plan, err)
	}
	s.Lose(s.now, errLost)
	s.activate(0)
	s.fetch(0, "a")
	s.Committed(s.now, plan, time.Hour)
	s.start(0)
}

func TestARefusedLastCommitIsTriedAgainAlsoWithNothingNew(t *testing.T) {
	s := newScript(t, nil)
	s.revokeFirst()
	if s.commitTaking(0, errCommitRefused); !s.Owns(partition(0)) {
		t.Fatal("the partition is released after one refusal")
	}
	if s.commit(); s.Owns(partition(0)) {
		t.Fatal("the partition is kept after its last commit")
	}
}

func TestGapsBetweenWaitingRecordsTakeNoRoomInTheCompletedSet(t *testing.T) {
	s := newScript(t, nil)
	s.fetchAt(0, 2, 4, 6)
	if c := s.commit()[0]; c.Offset != 0 || len(finishedIn(t, c)) > 0 {
		t.Fatalf("the commit is %d with %v finished, want 0 with nothing", c.Offset, finishedIn(t, c))
	}
	s.start(0, 0)
	s.succeed(s.start(0, 2))
	if got := finishedIn(t, s.commit()[0]); !slices.Equal(got, []commit.Range{{Start: 2, End: 4}}) {
		t.Fatalf("%v is finished, want offset 2 and the gap behind it", got)
	}
}

func TestAGapBehindARunningRecordIsClaimedToo(t *testing.T) {
	s := newScript(t, nil)
	s.fetchAt(0)
	call := s.start(0, 0)
	s.fetchAt(5)
	if s.fail(call, engine.Failure{Wait: time.Hour}); !slices.Equal(finishedIn(t, s.commit()[0]), []commit.Range{{Start: 1, End: 5}}) {
		t.Fatal("the gap has joined a record whose claim does not cover it")
	}
}

func finishedIn(t *testing.T, c engine.Commit) []commit.Range {
	t.Helper()
	m, err := commit.Decode(c.Metadata)
	if err != nil {
		t.Fatal(err)
	}
	return m.Finished
}

// fullTransactionalSet fails the even offsets, and finishes the odd ones as far as
// limit bytes of metadata have room. Its records have no lane that could be parked.
func fullTransactionalSet(t *testing.T, limit int) *script {
	s := newScript(t, func(cfg *Config) {
		cfg.Ordering, cfg.Transactional, cfg.MaxMetadataBytes = ordering.Unordered, true, limit
	})
	s.fetch(0, strings.Repeat("a", 10*limit))
	for call := new(engine.Call); s.Start(s.now, call); {
		if call.Records[0].Offset%2 == 0 {
			s.fail(call, engine.Failure{Wait: time.Hour})
		} else {
			s.succeed(call)
		}
	}
	return s
}

func TestATransactionsSetKeepsRoomForTheHolesOfRefusedOutput(t *testing.T) {
	const limit = 800
	s := fullTransactionalSet(t, limit)
	if size := len(s.commit()[0].Metadata); size < limit*3/4 || size > limit-limit/16 {
		t.Fatalf("a full set has %d bytes of %d, want a sixteenth left", size, limit)
	}
}

func TestATransactionsSetThatNoLongerFitsIsAnErrorAndIsNotCut(t *testing.T) {
	s := fullTransactionalSet(t, 800)
	s.commitTaking(0, engine.ErrMetadataTooLarge)
	if plan, err := s.PlanCommit(s.now); err == nil {
		t.Fatalf("the plan is %+v, want an error", plan)
	}
}

func TestARecordThatManyOvertakeLetsGoOfItsFetchAtOnce(t *testing.T) {
	s := newScript(t, nil)
	fetched := s.fetch(0, "aa"+strings.Repeat("b", 20))
	first := s.start(0, 0)
	for offset := range int64(20) {
		s.succeed(s.start(0, 2+offset))
	}
	s.fetch(0, "b")
	s.succeed(first)
	// The same Call again: after a brief call, a start copies nothing by itself.
	if !s.Start(s.now, first) || first.Records[0].Offset != 1 || first.Records[0] == fetched[1] {
		t.Error("offset 1 is not copied")
	}
}

func TestOneSweepCopiesOnlySoMuch(t *testing.T) {
	const records = 10_000
	s := newScript(t, nil)
	fetched := s.fetch(0, strings.Repeat("a", records))
	s.wait(2 * time.Second)
	var started []*kgo.Record
	for call := new(engine.Call); s.Start(s.now, call); s.succeed(call) {
		started = append(started, call.Records[0])
	}
	if len(started) != records || started[0] == fetched[0] || started[records-1] != fetched[records-1] {
		t.Errorf("%d records ran; want %d, of which the first is copied and the last is not", len(started), records)
	}
}

func TestAnEmptyPartitionWithABacklogWaitsLongerForABusyOne(t *testing.T) {
	s := newScript(t, func(cfg *Config) { cfg.Concurrency, cfg.MaxBufferedRecords = 2, 10 })
	s.fetch(0, "abcdefghijklmnopqrst")
	s.SetEnd(partition(1), 1000)
	for range 2 {
		if f := s.Flow(s.now); f.Poll {
			t.Fatalf("after %v the flow is %+v, want a wait of 2 s", s.now, f)
		}
		s.wait(time.Second)
	}
	s.wantPauseAndPoll()
}
