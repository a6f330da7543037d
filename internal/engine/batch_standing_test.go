package engine_test

import (
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/sluice/sluice/internal/engine"
)

func TestASuccessInABatchStartsRetryForAgainForTheRestOfItsLane(t *testing.T) {
	for name, output := range map[string][]*kgo.Record{"without output": nil, "with output": {{}}} {
		t.Run(name, func(t *testing.T) {
			s := newScript(t, func(c *Config) { c.BatchSize, c.RetryFor, c.DisableBreaker = 3, time.Minute, true })
			failure := engine.Failure{Wait: time.Minute}
			deadLetters := func() (count int) {
				for sends := s.TakeSends(); len(sends) > 0; sends = s.TakeSends() {
					for _, send := range sends {
						if s.Acked(s.now, send); send.Dead != nil {
							count++
						}
					}
				}
				return count
			}
			s.fetch(0, "aaa")
			s.fail(s.start(0, 0, 1, 2), failure)
			s.wait(time.Minute)
			s.Return(s.now, s.start(0, 0, 1, 2), engine.Result{Each: map[int]*engine.Failure{2: &failure}, Output: output, Owners: make([]int, len(output))})
			if deadLetters() > 0 {
				t.Fatal("a record is given up although its lane has just succeeded")
			}
			s.start(0)
			s.wait(time.Minute)
			if s.fail(s.start(0, 2), failure); deadLetters() != 1 {
				t.Error("the record is not given up after a minute of its own")
			}
		})
	}
}

func TestASuccessAfterABatchIsHalvedStartsRetryForAgain(t *testing.T) {
	s := newScript(t, func(c *Config) { c.BatchSize, c.RetryFor, c.DisableBreaker = 3, time.Minute, true })
	s.fetch(0, "aaa")
	s.fail(s.start(0, 0, 1, 2), engine.Failure{Wait: time.Minute})
	s.wait(time.Minute)
	s.fail(s.start(0, 0, 1, 2), engine.Failure{})
	s.wait(0)
	s.succeed(s.start(0, 0))
	if s.fail(s.start(0, 1), engine.Failure{}); len(s.TakeSends()) > 0 {
		t.Error("a record is given up although its lane has just succeeded")
	}
}

// Output without owners counts for all or none, so the records ahead of a failure run again.
func TestASuccessOfARecordThatRunsAgainStartsRetryForAgain(t *testing.T) {
	s := newScript(t, func(c *Config) { c.BatchSize, c.RetryFor, c.DisableBreaker = 3, time.Minute, true })
	lastFails := func(call *engine.Call) (givenUp bool) {
		each := map[int]*engine.Failure{len(call.Records) - 1: {Wait: time.Second}}
		s.Return(s.now, call, engine.Result{Each: each, Output: []*kgo.Record{{}}})
		return s.Standings(partition(0))(&engine.Entry{Offset: 2, Lane: s.cfg.Ordering.Lane([16]byte{}, []byte("a"), 2)}).Invalid
	}
	s.fetch(0, "aaa")
	s.wait(ms)
	lastFails(s.start(0, 0, 1, 2))
	s.Return(s.now, s.start(0, 0, 1), engine.Result{Each: map[int]*engine.Failure{1: {Free: true, Wait: time.Minute}}})
	s.wait(time.Minute)
	if lastFails(s.start(0, 1, 2)) {
		t.Fatal("a record is given up although its lane has succeeded since it last failed")
	}
	s.wait(time.Minute)
	if !lastFails(s.start(0, 1, 2)) {
		t.Error("a success that does not count starts RetryFor again")
	}
}
