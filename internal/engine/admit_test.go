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
		finished   []commit.Range
		notes      []commit.Note
		mark       commit.Hunt
		// tenant is the record's. Tenant a has a call running, and a record in its line.
		tenant string
		wake   func(e *Engine, p *partition, n *node)
	}
	scenes := [ruleCount]*scene{
		ruleSkipped:       {wake: func(_ *Engine, p *partition, n *node) { p.skips.orders = []*Skip{{lane: n.Lane, end: 2}} }},
		ruleInheritedWait: {notes: []commit.Note{{Offset: 0, Since: 1, Until: 100}, {Offset: 1, Since: 1, Until: 100}}},
		ruleReplaced:      {latestOnly: true},
		ruleReadAhead:     {wake: func(_ *Engine, p *partition, _ *node) { p.ahead.reading = true }},
		ruleClosedLane:    {wake: func(e *Engine, _ *partition, n *node) { e.calls.closed.close(n) }},
		ruleDue:           {wake: func(_ *Engine, _ *partition, n *node) { n.Record.Due = time.Hour }},
		ruleOutputRoom: {wake: func(e *Engine, _ *partition, _ *node) {
			e.output.add(&partition{}, 9*e.output.half, false)
			e.output.capped *= 3
		}},
		ruleHunt:       {mark: commit.Hunt{Owned: true, Deaths: 1}},
		ruleTenant:     {tenant: "a", wake: func(e *Engine, _ *partition, _ *node) { e.SetConcurrency(2) }},
		ruleShare:      {tenant: "a"},
		ruleOvertaking: {tenant: "b", finished: []commit.Range{{Start: 5, End: 6}, {Start: 8, End: 9}}},
	}
	for id, s := range scenes {
		if s == nil {
			t.Fatalf("nothing wakes rule %d", id)
		}
		route, metadata := RouteConfig{LatestOnly: s.latestOnly}, 1000
		if s.tenant != "" {
			route.Tenancy = commit.TenantsByFunc
		}
		if id == int(ruleOvertaking) {
			metadata = 16
		}
		e := New(Config{
			Routes: []RouteConfig{route}, RouteOf: func(string) int { return 0 }, Origin: time.Unix(0, 0),
			Concurrency: 8, MaxBufferedRecords: 10, MaxBufferedBytes: 1000, MaxMetadataBytes: metadata,
		})
		e.Activate(0, Assignment{TopicPartition: tp, From: commit.Snapshot{Notes: s.notes, Finished: s.finished, Hunt: s.mark}})
		record := Record{Kafka: &kgo.Record{Key: []byte("k")}}
		entries := []Entry{{Offset: 0, Record: record}, {Offset: 1, Record: record}}
		if s.tenant != "" {
			entries[0].Record.Tenant, entries[1].Record.Tenant, entries[1].Lane = &Tenant{Name: "a", ID: 1}, &Tenant{Name: s.tenant, ID: 1}, 1
		}
		e.Fetched(0, Fetch{TopicPartition: tp, Entries: entries, End: 2})
		p := e.owned.active(tp)
		n := p.ledger.Take()
		if s.tenant != "" {
			e.now = time.Second
			e.beginTenants(p.route, new(Call), []*node{n})
			e.holdForTenant(n)
			n = p.ledger.Take()
		}
		if s.wake != nil {
			s.wake(e, p, n)
		}

		if e.asleep(p) && e.awakeFor(&n.Record) == 0 {
			t.Errorf("a streak forms while rule %d is awake", id)
		}
		follower := n
		if id == int(ruleInheritedWait) { // a head is told of its note only once
			p.ledger.SortBelow(2)
			follower = n.Behind()
		}
		if admitted, exempt := e.admitBehind(follower), rules[id].notBehind != "" || rules[id].inTurn; admitted != exempt && id != int(ruleOvertaking) {
			t.Errorf("rule %d lets a record into a batch: %t, and has a reason to: %t", id, admitted, exempt)
		}
		if n.Unclaim(); id != int(ruleInheritedWait) && !rules[id].inTurn && e.admitWaited(n) { // a record in a line has had its note
			t.Errorf("rule %d lets a record start from a line", id)
		}
		if s.tenant != "" {
			if r, _ := e.objection(n, inTurn); r != &rules[id] {
				t.Errorf("rule %d is not the one that objects", id)
			}
		}
		if e.admitTurn(n) {
			t.Errorf("rule %d lets a record start in its turn", id)
		}
	}
}
