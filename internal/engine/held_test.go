package engine_test

import (
	"testing"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/sluice/sluice/internal/engine"
)

func TestARecordThatFailsForGoodAfterAnAbortHoldsNoOtherLaneOfALaterBatch(t *testing.T) {
	for _, batch := range []string{"is running", "has returned"} {
		t.Run("the batch "+batch, func(t *testing.T) {
			s := newScript(t, func(c *Config) { c.Transactional, c.BatchSize, c.DeadLetterTopic = true, 2, "" })
			emitted := engine.Result{Output: []*kgo.Record{{}}}
			s.fetch(0, "a")
			s.Return(s.now, s.start(0, 0), emitted)
			first := s.joinOnlySend()
			s.fetch(0, "ab")
			call := s.start(0, 1, 2)
			if batch == "has returned" {
				s.Return(s.now, call, emitted)
			}
			s.abortAndRefuse(first)
			if batch == "is running" {
				s.start(0)
				s.Return(s.now, call, emitted)
			}
			s.start(0, 2)
		})
	}
}

func TestOutputThatIsHeldAfterAnAbortHoldsNoOtherLaneOfALaterBatch(t *testing.T) {
	for _, batch := range []string{"is running", "has returned", "has output for each record"} {
		t.Run("the batch "+batch, func(t *testing.T) {
			s := newScript(t, func(c *Config) { c.Transactional, c.BatchSize = true, 2 })
			emitted := engine.Result{Output: []*kgo.Record{{}}}
			s.fetch(0, "a")
			s.Return(s.now, s.start(0, 0), emitted)
			first := s.joinOnlySend()
			s.fetch(0, "ab")
			call := s.start(0, 1, 2)
			if batch == "has output for each record" {
				emitted = engine.Result{Output: []*kgo.Record{{}, {}}, Owners: []int{0, 1}}
			}
			if batch != "is running" {
				s.Return(s.now, call, emitted)
			}
			s.Withdraw(s.now, first)
			s.TakeSends()
			if s.Explain(first, &engine.Failure{Text: "the topic is missing"}); batch == "is running" {
				s.Return(s.now, call, emitted)
			}
			if emitted.Owners == nil {
				s.start(0, 2)
			} else if s.Discards() > 0 {
				t.Error("a result that holds no other lane is discarded")
			}
		})
	}
}
