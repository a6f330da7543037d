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
