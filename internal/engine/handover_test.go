package engine_test

import (
	"slices"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/sluice/sluice/internal/engine"
	"github.com/sluice/sluice/rebalance"
)

func TestAnAbandonedCallIsNamedAndKeepsItsLaneClosed(t *testing.T) {
	s := newScript(t, nil)
	s.fetch(0, "ab")
	stuck := s.start(0, 0)
	s.revokeFirst()
	s.wait(s.cfg.DrainTimeout + rebalance.Grace)
	s.commit()
	if got := s.Abandoned(); !slices.Equal(got, []engine.Abandoned{{TopicPartition: partition(0)}}) || s.Owns(partition(0)) {
		t.Fatalf("abandoned: %v, owned: %v", got, s.Owned())
	}

	s.activate(0)
	s.fetch(0, "ab")
	s.start(0, 1)
	s.start(0)
	s.succeed(stuck)
	s.start(0, 0)
	if got := s.Abandoned(); len(got) > 0 {
		t.Fatalf("still abandoned: %v", got)
	}
}

func TestABatchThatReturnsAfterTheGraceIsCountedOut(t *testing.T) {
	s := newScript(t, batchesOf(3))
	s.fetch(0, "abc")
	late := s.start(0, 0, 1, 2)
	s.revokeFirst()
	s.now += s.cfg.DrainTimeout + rebalance.Grace // and the clock's goroutine is late
	s.succeed(late)
	s.commit()
	if stats := s.Stats(s.now); stats.Records != 0 || stats.Bytes != 0 {
		t.Fatalf("%d records and %d bytes are left", stats.Records, stats.Bytes)
	}
	s.activate(0)
	s.fetch(0, "abc")
	s.start(0, 0, 1, 2)
}

func TestADrainDoesNotWaitForAResultThatCanGetNoRoom(t *testing.T) {
	s := newScript(t, func(cfg *Config) { cfg.Transactional = true })
	s.fetch(0, "abc")
	first, second, third := s.start(0, 0), s.start(0, 1), s.start(0, 2)
	s.commitTaking(0, engine.ErrMetadataTooLarge) // which leaves no room for a set
	s.succeed(second)
	s.revokeFirst()
	s.fail(first, engine.Failure{})
	s.commit()
	s.succeed(third)
	unfit := s.TakeSends()
	if s.Join(s.now, unfit...) != engine.NoRoom || !s.BreakDeadlock(s.now, unfit) {
		t.Fatal("the results are not given up for lack of room")
	}
	if s.Owns(partition(0)) && s.CommitAt() > s.now {
		t.Fatal("the drain goes on with nothing to wait for")
	}
}

func TestOutputRefusedAfterTheGraceIsNotCommitted(t *testing.T) {
	s := newScript(t, func(cfg *Config) { cfg.Transactional = true })
	s.fetch(0, "a")
	s.Return(s.now, s.start(0, 0), engine.Result{Output: []*kgo.Record{{}}})
	send := s.TakeSends()[0]
	s.Join(s.now, send)
	s.revokeFirst()
	s.wait(s.cfg.DrainTimeout + rebalance.Grace)
	s.Withdraw(s.now, send)
	s.Refused(s.now, send, &engine.Failure{Permanent: true})
	if got := s.commit()[0].Offset; got != 0 {
		t.Fatalf("the commit is %d", got)
	}
}

func TestAfterALossNothingStartsUntilACommitIsAccepted(t *testing.T) {
	s := newScript(t, nil)
	s.Lose(s.now, errLost)
	s.activate(0)
	s.fetch(0, "a")
	s.start(0)
	s.commit()
	s.start(0, 0)
}

func TestADeadLetterDoesNotOvertakeABatchThatIsStillFilling(t *testing.T) {
	s := newScript(t, func(cfg *Config) {
		cfg.BatchSize, cfg.BatchWait = 3, time.Second
	})
	s.fetch(0, "a!")
	s.start(0, 0)
	s.start(0)
	if sends := s.TakeSends(); len(sends) != 1 {
		t.Fatalf("%d dead letters follow the batch", len(sends))
	}
}

func TestBeingShutOutEndsTheLeaseAndTheLastCommit(t *testing.T) {
	s := newScript(t, nil)
	s.fetch(0, "a")
	s.succeed(s.start(0, 0))
	s.fetch(1, "a")
	s.revokeFirst()
	plan, err := s.PlanCommit(s.now)
	for i := range plan.Commits {
		plan.Commits[i].Err = engine.ErrShutOut
	}
	s.Committed(s.now, plan, time.Hour)
	s.start(1)
	if got := s.notices(engine.Uncommitted); err != nil || len(got) != 1 || s.Owns(partition(0)) || !s.Stats(s.now).LeaseExpired {
		t.Fatalf("notices %v, owned %v, error %v", got, s.Owned(), err)
	}
}
