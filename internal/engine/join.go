package engine

import (
	"slices"
	"time"

	"github.com/sluice/sluice/internal/engine/parking"
	"github.com/sluice/sluice/rebalance"
)

// This file has the results of a transactional engine on their way into a commit
// and out again. At every moment a record's offsets are finished in the tracker
// exactly if its result is in the next commit, and every other record is in its lane.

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

// results is what a partition knows of its sends.
type results struct {
	joined int // sends
	// ofParked counts the joined records of each parked lane.
	ofParked map[*parking.Lane]int
	// stopped: its output takes too much of the buffer for more to start.
	stopped bool
}

func (o *outbox) enter(s *Send) {
	s.stage, s.index, o.joined = joined, len(o.joined), append(o.joined, s)
	s.countJoined(+1)
}

func (o *outbox) leave(s *Send) {
	last := len(o.joined) - 1
	o.joined[s.index], o.joined[last].index = o.joined[last], s.index
	o.joined[last], o.joined = nil, o.joined[:last]
	s.countJoined(-1)
}

func (s *Send) countJoined(sign int) {
	for _, p := range s.partitions {
		p.results.joined += sign
	}
	for _, n := range s.nodes {
		r, l := &n.State.p.results, n.State.parked
		if l == nil {
			continue
		}
		if r.ofParked == nil {
			r.ofParked = map[*parking.Lane]int{}
		}
		if r.ofParked[l] += sign; r.ofParked[l] == 0 {
			delete(r.ofParked, l)
		}
	}
}

// rewind drops the joined records of p from offset up, where its log now holds others.
func (o *outbox) rewind(p *partition, offset int64) {
	p.progress.resultsTo, p.progress.lastingTo = min(p.progress.resultsTo, offset), min(p.progress.lastingTo, offset)
	for _, s := range o.joined {
		for _, n := range s.nodes {
			switch {
			case n.State.p != p:
			case n.Offset >= offset:
				n.State.dropped = true
				p.progress.disown(n)
			default:
				n.Record.end = min(n.Record.end, offset)
			}
		}
	}
}

// Join puts offered sends in the completed set, all or none. Their records leave
// their lanes, which go on. Only a barrier stays until it is committed, since no
// later record could be put back behind it.
func (e *Engine) Join(now time.Duration, sends ...*Send) Joining {
	e.now = now
	e.stepOverdue()
	for _, s := range sends {
		if s.stage != offered || !s.isNext() {
			if len(sends) == 1 {
				e.GiveBack(s)
			}
			return TakenBack
		}
	}
	if !finishTogether(sends) {
		return NoRoom
	}
	for _, s := range sends {
		e.outbox.enter(s)
		e.charge(s, true)
		for _, n := range s.nodes {
			pr := &n.State.p.progress
			if pr.resultsTo = max(pr.resultsTo, n.Offset+1); n.Barrier {
				e.schedule.hurry()
			} else {
				e.leaveLane(n)
			}
		}
	}
	for _, s := range sends {
		e.changedAll(s)
	}
	if e.buffer.output.pressing() {
		e.schedule.hurry()
	}
	return Joined
}

// finishTogether finishes the records of sends, if each completed set then fits.
func finishTogether(sends []*Send) bool {
	nodes := sends[0].nodes
	if len(sends) == 1 && len(nodes) == 1 {
		return nodes[0].State.p.progress.finishIfFits(nodes[0])
	}
	nodes = nil
	for _, s := range sends {
		nodes = append(nodes, s.nodes...)
	}
	for _, n := range nodes {
		n.State.p.progress.finish(n)
	}
	if !slices.ContainsFunc(nodes, func(n *node) bool { return !n.State.p.progress.fitsWith(n) }) {
		return true
	}
	for _, n := range nodes {
		n.State.p.progress.unfinish(n)
	}
	return false
}

// Withdraw takes joined sends out of the completed set, and puts their records
// back at the front of their lanes. The sends are offered again in their order.
// With each send, the caller withdraws all that have joined after it.
func (e *Engine) Withdraw(now time.Duration, sends ...*Send) {
	e.now = now
	e.stepOverdue()
	returning := map[*partition][]*node{}
	for _, s := range sends {
		e.outbox.leave(s)
		s.stage = behind
		e.charge(s, false)
		for _, n := range s.nodes {
			p := n.State.p
			p.skips.reopen()
			if p.progress.unfinish(n); p.results.joined == 0 {
				p.progress.resultsTo = p.progress.lastingTo
			}
			switch {
			case n.State.dropped || n.Barrier:
			case p.ownership.Phase() >= rebalance.Committing:
				n.State.dropped = true
				p.progress.drop(n)
			default:
				returning[p] = append(returning[p], n)
			}
		}
	}
	for p, nodes := range returning {
		p.route.batches.withdraw(p) // a batch that has not started would overtake them
		p.restore(&e.buffer, nodes)
	}
	for _, s := range sends {
		if slices.ContainsFunc(s.nodes, isDropped) {
			e.outbox.spoil(s) // a batch's output cannot be parted
		}
	}
	e.undoSpoiled()
	for _, s := range sends {
		e.outbox.offer(s)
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
			lowest := p.queue.Oldest()
			return lowest == nil || lowest.State.send != nil
		})
		if !draining && !holdsLowest || slices.ContainsFunc(s.partitions, func(p *partition) bool { return !isHopeless(p) }) {
			continue
		}
		for _, n := range s.nodes {
			n.State.batchLimit = 1 // single records always fit in the end
		}
		e.outbox.spoil(s)
	}
	found := len(e.outbox.spoiled) > 0
	e.undoSpoiled()
	return found
}

// mayMakeRoom reports whether a record that had room kept for it may yet finish.
func (p *partition) mayMakeRoom(isUnfit map[*Send]bool) bool {
	for n := p.queue.Oldest(); n != nil; n = n.Newer() {
		switch s := &n.State; {
		case s.status == Running, s.status == WaitWorker, s.status == WaitBackoff,
			s.status == queued && s.startedAt > 0 && n.First() && p.mayRun(),
			s.send != nil && s.send.stage == offered && !isUnfit[s.send]:
			return true
		}
	}
	return false
}
