package engine

import (
	"slices"

	"github.com/sluice/sluice/internal/engine/ledger"
	"github.com/sluice/sluice/internal/engine/mail"
)

// A lane may have results, and a running call, behind a record that is not
// finished. If that record is dropped or must run again, those would come out of
// order. They are spoiled: they do not count, and their records run again after it.

// spoil discards s. undoSpoiled must follow.
func (q *sendQueue) spoil(s *Send) {
	if s.stage <= offered {
		s.stage, q.spoiled = discarded, append(q.spoiled, s)
		q.discards++
		q.mail.Raise(SignalSends)
	}
}

// spoilSend discards the result of a record that is dropped, if it has one. undoSpoiled must follow.
func (e *Engine) spoilSend(n *node) {
	// Without transactions, a batch's output is still written for its other records.
	if s := n.Own().send; s != nil && (e.cfg.Transactional || !slices.ContainsFunc(s.nodes, func(other *node) bool { return other != n && !other.Dropped() })) {
		e.sends.spoil(s)
	}
}

// spoilBehind spoils what has run, or runs, behind nodes. undoSpoiled must follow.
func (e *Engine) spoilBehind(nodes ...*node) {
	for _, n := range nodes {
		p, later := n.Own().p, n.Behind()
		if n.Dropped() || later != nil && n.Own().send != nil && later.Own().send == n.Own().send {
			continue // the last of its result's records in the lane speaks for it
		}
		for ; later != nil; later = later.Behind() {
			e.spoilRecord(later)
		}
		if last := p.ledger.Newest(); last != nil && last.Barrier && last != n {
			e.spoilRecord(last)
		}
	}
}

// spoilSharedBehind is for records whose result cannot be written for now. An abort may have put
// them back ahead of a later batch, whose output would wait for them, and hold its other lanes.
func (e *Engine) spoilSharedBehind(nodes ...*node) {
	for _, n := range nodes {
		if n.Dropped() || !n.Own().p.route.batched() {
			continue
		}
		for later := n.Behind(); later != nil; later = later.Behind() {
			if s := later.Own().send; s != nil && s != n.Own().send && len(s.nodes) > 1 || later.Phase() == ledger.PhaseRunning {
				e.spoilRecord(later)
			}
		}
	}
	e.undoSpoiled()
}

func (e *Engine) spoilRecord(n *node) {
	switch s, phase := n.Own(), n.Phase(); {
	case s.send != nil:
		e.sends.spoil(s.send)
	case phase == ledger.PhaseBatched:
		p := s.p
		p.route.batches.withdraw(p)
		p.route.turns.offer(p)
	case phase == ledger.PhaseRunning && !s.spoiled:
		s.spoiled = true
		e.calls.closed.close(n) // so that the earlier record does not run beside it
	case phase == ledger.PhaseTaken:
		s.spoiled = true // its call's result is being dealt with
	}
}

// spoilAll discards the results of p that have not joined a transaction.
func (e *Engine) spoilAll(p *partition) {
	for head := range p.ledger.Heads() {
		for n := head; n != nil; n = n.Behind() {
			if n.Own().send != nil {
				e.sends.spoil(n.Own().send)
			}
		}
	}
	e.undoSpoiled()
}

// undoSpoiled puts back the records of discarded sends.
func (e *Engine) undoSpoiled() {
	for len(e.sends.spoiled) > 0 {
		s := e.sends.spoiled[0]
		e.sends.spoiled = e.sends.spoiled[1:]
		e.uncharge(s)
		e.spoilBehind(s.nodes...)
		nodes := mail.Take(&s.nodes)
		for _, n := range nodes {
			if n.Own().send = nil; s.Dead != nil {
				n.Record.Invalid = s.Dead.Failure
			}
		}
		for _, n := range nodes {
			if !n.Dropped() {
				e.putBack(n)
			}
		}
	}
}

// Discards counts the sends discarded so far. SignalSends follows each.
func (e *Engine) Discards() int { return e.sends.discards }

// Discarded reports whether s will not count. Its output should not be written.
func (e *Engine) Discarded(s *Send) bool { return s.stage == discarded }
