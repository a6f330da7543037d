package engine_test

import (
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/sluice/sluice/commit"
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

func TestOnlyAPlainErrorStartsRetryForAlsoForTheNextOwner(t *testing.T) {
	for name, c := range map[string]struct {
		first   engine.Failure
		givenUp int
	}{"permanent": {engine.Failure{Permanent: true}, 0}, "plain": {engine.Failure{Wait: time.Second}, 1}} {
		t.Run(name, func(t *testing.T) {
			s := newScript(t, func(c *Config) { c.Origin, c.RetryFor, c.DeadLetterTopic = time.Unix(1<<30, 0), time.Minute, "" })
			s.fetch(0, "a")
			s.fail(s.start(0, 0), c.first)
			s.wait(2 * time.Minute)
			s.revokeFirst()
			stored, err := commit.Decode(s.commit()[0].Metadata)
			if err != nil || len(stored.Notes) != 1 {
				t.Fatalf("the commit has the notes %v and the error %v, want one note", stored.Notes, err)
			}

			s.Activate(s.now, engine.Assignment{TopicPartition: partition(2), From: commit.Snapshot{Epoch: commit.NoEpoch, Notes: stored.Notes}})
			s.fetch(2, "a")
			s.TakeNotices()
			s.fail(s.start(2, 0), engine.Failure{Wait: time.Second})
			if givenUp := len(s.notices(engine.Held)); givenUp != c.givenUp {
				t.Errorf("%d records are given up at the next owner's first failure, want %d", givenUp, c.givenUp)
			}
		})
	}
}
