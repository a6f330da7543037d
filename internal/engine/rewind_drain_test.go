package engine_test

import (
	"errors"
	"testing"

	"github.com/sluice/sluice/commit"
	"github.com/sluice/sluice/internal/engine"
	"github.com/sluice/sluice/rebalance"
)

// forgetters are the ways in which partition 2 forgets a record whose call is running.
var forgetters = map[string]func(*script) *engine.Call{
	"the log is truncated": func(s *script) *engine.Call {
		s.activate(2)
		s.fetch(2, "a")
		call := s.start(2, 0)
		s.next[2] = 0
		s.fetch(2, "b")
		return call
	},
	"an audit fails": func(s *script) *engine.Call {
		parked := commit.Parked{KeyFunc: true, Sum: 1, Lanes: []commit.ParkedLane{{Lane: 7, Count: 1}}}
		s.Activate(s.now, engine.Assignment{TopicPartition: partition(2), From: commit.Snapshot{Finished: []commit.Range{{End: 5}}, Parked: parked}})
		s.next[2] = 5
		s.fetch(2, "a")
		call := s.start(2, 5)
		read, _ := s.NextRead(s.now)
		s.ReadDone(s.now, read, engine.ReadResult{Next: 5})
		return call
	},
}

func TestADrainWaitsForTheCallOfAForgottenRecord(t *testing.T) {
	for name, forget := range forgetters {
		draining := func(t *testing.T) (*script, *engine.Call) {
			s := newScript(t, func(c *Config) { c.KeyFunc = true })
			call := forget(s)
			s.Revoke(s.now, []engine.TopicPartition{partition(2)}, errRevoked)
			if s.commit(); !s.Owns(partition(2)) || len(s.TakeCancels()) > 0 {
				t.Fatal("the call gets no time to finish")
			}
			return s, call
		}
		t.Run(name+", and the call returns", func(t *testing.T) {
			s, call := draining(t)
			if s.succeed(call); s.CommitAt() > s.now {
				t.Error("the last commit is not due")
			}
			if s.commit(); s.Owns(partition(2)) {
				t.Error("the partition is kept")
			}
		})
		t.Run(name+", and the call hangs", func(t *testing.T) {
			s, call := draining(t)
			s.wait(s.cfg.DrainTimeout)
			if cancels := s.TakeCancels(); len(cancels) != 1 || cancels[0].Call != call || !errors.Is(cancels[0].Cause, errRevoked) {
				t.Fatalf("the cancels are %v, want one for the call", cancels)
			}
			s.wait(rebalance.Grace)
			if s.commit(); s.Owns(partition(2)) {
				t.Error("the partition is kept")
			}
		})
	}
}
