package engine

import (
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/sluice/sluice/commit"
)

// TestEveryRuleHoldsOnEveryPath wakes each rule for a record, and offers that on each path.
// A new rule fails here until it has a way to be woken.
func TestEveryRuleHoldsOnEveryPath(t *testing.T) {
	tp := TopicPartition{Topic: "t"}
	type scene struct {
		latestOnly bool
		notes      []commit.Note
		wake       func(e *Engine, p *partition, n *node)
	}
	scenes := [ruleCount]*scene{
		ruleSkipped:       {wake: func(_ *Engine, p *partition, n *node) { p.skips.orders = []*Skip{{lane: n.Lane, end: 2}} }},
		ruleInheritedWait: {notes: []commit.Note{{Offset: 0, Since: 1, Until: 100}}},
		ruleReplaced:      {latestOnly: true},
		ruleReadAhead:     {wake: func(_ *Engine, p *partition, _ *node) { p.ahead.reading = true }},
		ruleClosedLane:    {wake: func(e *Engine, _ *partition, n *node) { e.calls.closed.close(n) }},
		ruleDue:           {wake: func(_ *Engine, _ *partition, n *node) { n.Record.Due = time.Hour }},
		ruleOutputRoom: {wake: func(e *Engine, _ *partition, _ *node) {
			e.output.add(&partition{}, 9*e.output.half, false)
			e.output.capped *= 3
		}},
	}
	for id, s := range scenes {
		if s == nil {
			t.Fatalf("nothing wakes rule %d", id)
		}
		e := New(Config{
			Routes: []RouteConfig{{LatestOnly: s.latestOnly}}, RouteOf: func(string) int { return 0 }, Origin: time.Unix(0, 0),
			Concurrency: 1, MaxBufferedRecords: 10, MaxBufferedBytes: 1000, MaxMetadataBytes: 1000,
		})
		e.Activate(0, Assignment{TopicPartition: tp, From: commit.Snapshot{Notes: s.notes}})
		record := Record{Kafka: &kgo.Record{Key: []byte("k")}}
		e.Fetched(0, Fetch{TopicPartition: tp, Entries: []Entry{{Offset: 0, Record: record}, {Offset: 1, Record: record}}, End: 2})
		p := e.owned.active(tp)
		n := p.ledger.Take()
		if s.wake != nil {
			s.wake(e, p, n)
		}

		if e.asleep(p) && e.awakeFor(&n.Record) == 0 {
			t.Errorf("a streak forms while rule %d is awake", id)
		}
		if admitted, exempt := e.admitBehind(n), rules[id].notBehind != ""; admitted != exempt {
			t.Errorf("rule %d lets a record into a batch: %t, and has a reason to: %t", id, admitted, exempt)
		}
		if n.Unclaim(); id != int(ruleInheritedWait) && e.admitWaited(n) { // a record in a line has had its note
			t.Errorf("rule %d lets a record start from a line", id)
		}
		if e.admitTurn(n) {
			t.Errorf("rule %d lets a record start in its turn", id)
		}
	}
}
