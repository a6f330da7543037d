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
