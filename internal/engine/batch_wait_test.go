package engine_test

import (
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/sluice/sluice/internal/engine"
)

func TestABatchThatFailsBehindAnAbortedResultWaitsOutItsBackoff(t *testing.T) {
	s := newScript(t, func(c *Config) { c.Transactional, c.BatchSize = true, 2 })
	s.fetch(0, "aaaa")
	s.Return(s.now, s.start(0, 0, 1), engine.Result{Output: []*kgo.Record{{Topic: "out"}}})
	send := s.TakeSends()[0]
	s.Join(s.now, send)
	call := s.start(0, 2, 3)
	s.Withdraw(s.now, send)
	s.fail(call, engine.Failure{Free: true, Wait: time.Second})
	if s.Join(s.now, s.TakeSends()...) != engine.Joined {
		t.Fatal("the aborted result does not join again")
	}
	s.start(0)
	s.wait(time.Second)
	s.start(0, 2, 3)
}
