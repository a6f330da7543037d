package engine_test

import (
	"errors"
	"testing"
	"time"

	"github.com/sluice/sluice/commit"
	"github.com/sluice/sluice/internal/engine"
)

// This file is about a partition or a member in trouble, which must not hold up the hunt of others.

// refusal returns the answer to a commit of partition p.
type refusal func(p int32) error

func refusing(refused int32, err error) refusal {
	return func(p int32) error {
		if p == refused {
			return err
		}
		return nil
	}
}

var accepting = refusing(0, nil)

// answer makes a commit, and returns the marks that were stored.
func (s *script) answer(refuse refusal) map[int32]commit.Hunt {
	plan, err := s.PlanCommit(s.now)
	if err != nil {
		s.t.Fatal(err)
	}
	stored := map[int32]commit.Hunt{}
	for i := range plan.Commits {
		c := &plan.Commits[i]
		if c.Err = refuse(c.Partition); c.Err == nil {
			m, _ := commit.Decode(c.Metadata)
			stored[c.Partition] = m.Hunt
		}
	}
	s.Committed(s.now, plan, time.Hour)
	return stored
}

// serve makes calls that succeed, and commits, for so long. It counts the calls of each partition.
func (s *script) serve(d time.Duration, refuse refusal) map[int32]int {
	calls := map[int32]int{}
	for call, until := new(engine.Call), s.now+d; s.now < until; {
		switch s.Signals(); {
		case s.Runnable():
			if s.Start(s.now, call) {
				calls[call.Records[0].Partition]++
				s.succeed(call)
			}
		case s.CommitAt() <= s.now:
			s.answer(refuse)
		default:
			s.wait(250 * ms)
		}
	}
	return calls
}

func TestAPartitionWhoseCommitsAreRefusedHoldsUpNoHunt(t *testing.T) {
	for name, c := range map[string]struct {
		refused int32
		err     error
	}{
		"it has suspects":      {0, engine.ErrRefusedAlone},
		"its topic is deleted": {0, engine.ErrTopicGone},
		"it is new":            {2, engine.ErrRefusedAlone},
	} {
		t.Run(name, func(t *testing.T) {
			s := newHuntingScript(t, func(*engine.Config) {})
			s.activate(2)
			for p := range int32(3) {
				s.fetch(p, "abcdefghijklmnopqrst")
			}
			during := s.serve(10*time.Second, refusing(c.refused, c.err))
			after := s.serve(10*time.Second, accepting)
			for p := range int32(3) {
				if want := map[bool]int{false: 20}[p == c.refused]; during[p] != want || after[p] != 20-want {
					t.Errorf("partition %d has %d calls during the refusals and %d after them, want %d and %d", p, during[p], after[p], want, 20-want)
				}
			}
		})
	}
}

// newTrialScript returns a member whose partition 2 has a record that is about to ask for its last trial.
func newTrialScript(t *testing.T, court *engine.Court) *script {
	s := newHuntingScript(t, func(c *engine.Config) { c.Court = court })
	s.Activate(s.now, engine.Assignment{TopicPartition: partition(2), From: commit.Snapshot{Epoch: commit.NoEpoch, Hunt: commit.Hunt{
		Deaths: 1, Accused: []commit.Accused{{Strikes: commit.Convicted - 1}},
	}}})
	s.serve(time.Minute, accepting)
	s.fetch(2, "a")
	return s
}

// callTrial takes the member to where its last trial is stored, and has not begun.
func (s *script) callTrial() {
	s.t.Helper()
	s.start(0)
	if s.Signals(); !s.answer(accepting)[2].Alone {
		s.t.Fatal("no last trial is stored")
	}
}

// A death would convict the record that the stored mark still names.
func TestRoundsWaitAWhileForAMarkThatTakesALastTrialBack(t *testing.T) {
	s := newTrialScript(t, nil)
	s.callTrial()
	s.succeed(s.start(2, 0))
	s.fetch(1, "a")
	refuse := refusing(2, engine.ErrRefusedAlone)
	if soon, later := s.serve(time.Minute, refuse)[1], s.serve(5*time.Minute, refuse)[1]; soon != 0 || later != 1 {
		t.Errorf("another partition has %d calls in the first minute, and %d later", soon, later)
	}
}

func TestAMemberThatIsPausedOrStoppedLetsAnotherHoldItsLastTrial(t *testing.T) {
	for name, halt := range map[string]func(*script){
		"paused":               func(s *script) { s.PauseAll(s.now, true) },
		"its partition paused": func(s *script) { s.Pause(s.now, partition(2), true) },
		"stopped":              func(s *script) { s.Revoke(s.now, s.Owned(), errRevoked) },
		"expelled":             func(s *script) { s.Lose(s.now, errRevoked) },
	} {
		t.Run(name, func(t *testing.T) {
			court := new(engine.Court)
			one, other := newTrialScript(t, court), newTrialScript(t, court)
			one.callTrial()
			if other.serve(time.Minute, accepting)[2] > 0 {
				t.Fatal("two last trials are held at once")
			}
			halt(one)
			if one.serve(time.Second, accepting); other.serve(2*time.Second, accepting)[2] != 1 {
				t.Error("the other's last trial has not been held")
			}
		})
	}
}

func TestAMemberThatIsStuckLosesItsTurnForALastTrial(t *testing.T) {
	court := new(engine.Court)
	one, other := newTrialScript(t, court), newTrialScript(t, court)
	one.start(0)
	one.serve(time.Minute, func(int32) error { return errors.New("the coordinator is out of reach") })
	if other.serve(9*time.Minute, accepting)[2] > 0 {
		t.Fatal("the other has not waited")
	}
	other.wait(2 * time.Minute)
	other.callTrial()
	trial := other.start(2, 0)
	if one.serve(time.Minute, accepting)[2] > 0 {
		t.Fatal("two last trials are held at once")
	}
	other.succeed(trial)
	if other.serve(time.Second, accepting); one.serve(2*time.Second, accepting)[2] != 1 {
		t.Error("the last trial of the member that was stuck has not been held")
	}
}

func TestAPauseEndsTheRoundAndNotTheSearch(t *testing.T) {
	for _, size := range []int{0, 5} {
		s := newHuntingScript(t, func(c *engine.Config) { c.Routes[0].BatchSize, c.Routes[0].BatchWait = size, time.Second })
		s.fetch(0, "a")
		s.SetEnd(partition(0), 1)
		s.start(0)
		s.Signals()
		s.answer(accepting)
		if size > 0 {
			s.start(0) // its batch begins to fill
		}
		s.PauseAll(s.now, true)
		if s.Signals(); s.answer(accepting)[0].Alone || s.HeldByHunt(partition(1)) {
			t.Errorf("batches of %d: the round goes on", size)
		}
		s.serve(10*time.Minute, accepting)
		s.PauseAll(s.now, false)
		s.start(0)
		if s.Signals(); !s.answer(accepting)[0].Alone {
			t.Errorf("batches of %d: the suspect gets no new round", size)
		}
	}
}

func TestALastTrialThatBeginsLateIsWaitedFor(t *testing.T) {
	court := new(engine.Court)
	one, other := newTrialScript(t, court), newTrialScript(t, court)
	one.callTrial()
	other.serve(9*time.Minute, accepting)
	one.start(2, 0)
	if other.serve(4*time.Minute, accepting)[2] > 0 {
		t.Error("two last trials are held at once")
	}
}
