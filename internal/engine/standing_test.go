package engine_test

import (
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/sluice/sluice/internal/engine"
)

func TestOutputThatWasHeldUsesUpNoneOfRetryFor(t *testing.T) {
	for name, result := range map[string]engine.Result{
		"output":        {Output: []*kgo.Record{{Topic: "out"}}},
		"a dead letter": {Failure: &engine.Failure{Permanent: true}},
	} {
		t.Run(name, func(t *testing.T) {
			s := newScript(t, func(c *Config) { c.Origin, c.RetryFor = time.Unix(1<<30, 0), time.Minute })
			s.fetch(0, "aa")
			s.Return(s.now, s.start(0, 0), result)
			send := s.TakeSends()[0]
			s.Explain(send, &engine.Failure{Text: "its topic is missing"})
			s.wait(2 * time.Minute)
			s.Explain(send, nil)
			s.Acked(s.now, send)

			s.fail(s.start(0, 1), engine.Failure{Wait: time.Second})
			if len(s.TakeSends()) > 0 {
				t.Fatal("the lane's next record is given up at its first failure")
			}
			s.wait(time.Second)
			s.start(0, 1)
		})
	}
}
