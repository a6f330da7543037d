package engine_test

import (
	"errors"
	"testing"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/sluice/sluice/internal/engine"
	"github.com/sluice/sluice/rebalance"
)

// joinOnlySend lets the one send that is offered join a transaction.
func (s *script) joinOnlySend() *engine.Send {
	s.t.Helper()
	sends := s.TakeSends()
	if len(sends) != 1 || s.Join(s.now, sends...) != engine.Joined {
		s.t.Fatalf("%d sends are offered, want one that can join", len(sends))
	}
	return sends[0]
}

// abortAndRefuse takes a send out of its transaction, because it can never be written.
func (s *script) abortAndRefuse(send *engine.Send) {
	s.Withdraw(s.now, send)
	s.TakeSends()
	s.Refused(s.now, send, &engine.Failure{Permanent: true, Err: errors.New("refused")})
}

func (s *script) retryNow(offset int64) {
	s.t.Helper()
	if err := s.RetryNow(s.now, partition(0), offset); err != nil {
		s.t.Fatal(err)
	}
}

func TestARetriedHeadRunsBeforeWhatHasOvertakenIt(t *testing.T) {
	for _, second := range []string{"is running", "has returned"} {
		t.Run("the second record "+second, func(t *testing.T) {
			s := newScript(t, func(c *Config) { c.Transactional, c.DeadLetterTopic = true, "" })
			s.fetch(0, "aa")
			s.Return(s.now, s.start(0, 0), engine.Result{Output: []*kgo.Record{{}}})
			first := s.joinOnlySend()
			call := s.start(0, 1)
			s.abortAndRefuse(first)
			s.start(0) // the head has failed for good
			if second == "has returned" {
				s.succeed(call)
			}
			if s.retryNow(0); second == "is running" {
				s.start(0)
				s.succeed(call)
			}
			s.succeed(s.start(0, 0))
			s.succeed(s.start(0, 1))
		})
	}
}

func TestEveryRecordThatWaitedForAnAbandonedCallGoesOn(t *testing.T) {
	s := newScript(t, func(c *Config) { c.Transactional = true })
	s.fetch(0, "aa")
	deaf := s.start(0, 0)
	if _, err := s.Skip(s.now, partition(0), 0, false); err != nil {
		t.Fatal(err)
	}
	s.wait(rebalance.Grace)
	letter := s.joinOnlySend()
	s.start(0) // the second record waits for the call
	s.abortAndRefuse(letter)
	s.wait(ms)
	s.retryNow(0)
	s.start(0) // and so does the first
	s.succeed(deaf)
	s.succeed(s.start(0, 0))
	s.succeed(s.start(0, 1))
}
