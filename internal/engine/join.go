package engine

import (
	"slices"
	"time"

	"github.com/sluice/sluice/internal/engine/ledger"
	"github.com/sluice/sluice/rebalance"
)

// This file takes the sends of a transactional engine into a commit, and out again.

// Joining is the result of Join.
type Joining uint8

const (
	// Joined says that the next PlanCommit covers the sends. The caller commits it
	// only together with their output, and otherwise withdraws them.
	Joined Joining = iota
	// NoRoom says that the completed set, which is never cut, would not fit.
	NoRoom
	// TakenBack says that a send is no longer offered. It may be offered again.
	TakenBack
)

// Join puts offered sends in the completed set, all or none. Their records leave
// their lanes, which go on. Only a barrier stays until it is committed, since no
// later record could be put back behind it.
func (e *Engine) Join(now time.Duration, sends ...*Send) Joining {
	e.now = now
	defer e.settle()
	e.stepOverdue()
	for _, s := range sends {
		if s.stage != offered || !s.isNext() {
			if len(sends) == 1 {
				e.GiveBack(s)
			}
			return TakenBack
		}
	}
	nodes := slices.Clip(sends[0].nodes)
	for _, s := range sends[1:] {
		nodes = append(nodes, s.nodes...)
	}
	if !ledger.Fit(nodes) {
		return NoRoom
	}
	for _, s := range sends {
		s.stage = joined
		e.charge(s, true)
		for _, n := range s.nodes {
			if n.Barrier {
				n.Join(now)
				e.schedule.hurry()
			} else {
				e.leaveLane(n, (*node).Join)
			}
		}
	}
	for _, s := range sends {
		e.changedAll(s)
	}
	if e.output.pressing() {
		e.schedule.hurry()
	}
	return Joined
}

// Withdraw takes joined sends out of the completed set, and puts their records
// back at the front of their lanes. The sends are offered again in their order.
// With each send, the caller withdraws all that have joined after it.
func (e *Engine) Withdraw(now time.Duration, sends ...*Send) {
	e.now = now
	defer e.settle()
	e.stepOverdue()
	var from []*partition
	withdrawn := map[*partition][]*node{}
	for _, s := range sends {
		s.stage = behind
		e.charge(s, false)
		for _, n := range s.nodes {
			p := n.Own().p
			if withdrawn[p] == nil {
				from = append(from, p)
			}
			withdrawn[p] = append(withdrawn[p], n)
		}
	}
	for _, p := range from {
		p.skips.reopen()
		p.route.batches.withdraw(p) // a batch that has not started would overtake them
		p.ledger.Withdraw(withdrawn[p], p.ownership.Phase() >= rebalance.Committing)
	}
	for _, s := range sends {
		if slices.ContainsFunc(s.nodes, (*node).Dropped) {
			e.sends.spoil(s) // a batch's output cannot be parted
		}
	}
	e.undoSpoiled()
	for _, s := range sends {
		e.sends.offer(s)
		e.changedAll(s)
	}
}

// Orphaned reports whether a partition of a joined send is released. Its
// transaction must not commit.
func (e *Engine) Orphaned(s *Send) bool {
	return slices.ContainsFunc(s.partitions, func(p *partition) bool { return p.ownership.Phase() == rebalance.Released })
}

// BreakDeadlock takes the offered sends for which the completed set has no room,
// alone or together. It discards those for which nothing that is under way could
// make room, and that must not wait: a drain would wait in vain, and a batch may
// hold both the lowest record and one too far ahead. It reports whether it did.
func (e *Engine) BreakDeadlock(now time.Duration, unfit []*Send) bool {
	e.now = now
	defer e.settle()
	isUnfit, hopeless := map[*Send]bool{}, map[*partition]bool{}
	for _, s := range unfit {
		isUnfit[s] = true
	}
	isHopeless := func(p *partition) bool {
		if _, known := hopeless[p]; !known {
			hopeless[p] = !p.mayMakeRoom(isUnfit)
		}
		return hopeless[p]
	}
	for _, s := range unfit {
		if s.stage != offered {
			continue
		}
		draining := slices.ContainsFunc(s.partitions, func(p *partition) bool { return !p.active() })
		holdsLowest := len(s.nodes) > 1 && slices.ContainsFunc(s.partitions, func(p *partition) bool {
			lowest := p.ledger.Oldest()
			return lowest == nil || lowest.Own().send != nil
		})
		if !draining && !holdsLowest || slices.ContainsFunc(s.partitions, func(p *partition) bool { return !isHopeless(p) }) {
			continue
		}
		for _, n := range s.nodes {
			n.History().Isolate() // single records always fit in the end
		}
		e.sends.spoil(s)
	}
	found := len(e.sends.spoiled) > 0
	e.undoSpoiled()
	return found
}

// mayMakeRoom reports whether a record that had room kept for it may yet finish.
func (p *partition) mayMakeRoom(isUnfit map[*Send]bool) bool {
	for n := p.ledger.Oldest(); n != nil; n = n.Newer() {
		switch status, send := n.Status(), n.Own().send; {
		case status == Running, status == WaitWorker, status == WaitBackoff,
			status == ledger.Queued && n.StartedAt() > 0 && n.First() && p.mayRun(),
			send != nil && send.stage == offered && !isUnfit[send]:
			return true
		}
	}
	return false
}
