package engine

import (
	"errors"
	"slices"
	"time"

	"github.com/sluice/sluice/internal/engine/hunt"
)

// This file tells the hunt for a record that kills the process what happens, and does as it says.

// HuntStatus describes the hunt in one partition.
type HuntStatus = hunt.Status

// Court keeps the last trials of a process's members apart.
type Court = hunt.Court

func suspectOf(n *node) hunt.Record {
	return hunt.Record{Offset: n.Offset, Failed: n.History().Failure() != nil && n.StartedAt() > 0}
}

// huntVerdict is what the hunt says of n.
func (e *Engine) huntVerdict(n *node) hunt.Verdict {
	if !n.Record.NeedsHandler() {
		return hunt.Run
	}
	return n.Own().p.hunt.Verdict(e.now, suspectOf(n))
}

func (e *Engine) huntHolds(n *node) bool { return e.huntVerdict(n) != hunt.Run }

// obeyHunt deals with a head that the hunt holds back in its partition's turn.
func (e *Engine) obeyHunt(n *node) {
	switch p := n.Own().p; e.huntVerdict(n) {
	case hunt.Guilty:
		n.Record.Invalid = &Failure{Err: e.cfg.Crashed, Text: e.cfg.Crashed.Error(), Permanent: true}
		n.Release()
	case hunt.Delay:
		e.wait(n, wait{WaitDelay, p.hunt.TrialAt(n.Offset)})
	case hunt.Aside:
		e.wait(n, wait{WaitLane, Never})
		p.stoodAside = true
	default:
		if !e.claimOrStall(n) { // a round would stop the member for a record that cannot start
			return
		}
		if p.hunt.Ask(e.now, suspectOf(n), hunt.Capacity{Calls: e.calls.limit, Records: e.calls.limit * max(1, p.route.batches.size)}) {
			e.wait(n, wait{WaitDelay, p.hunt.TrialAt(n.Offset)})
		} else {
			e.stall(n)
		}
	}
}

// stepHunt ends an event during a round. A pause ends the round, so that no mark names a record
// that is not going to run, and the court is free.
func (e *Engine) stepHunt() {
	filling := func(r *route) bool { return len(r.batches.filling) > 0 }
	paused := e.gate.pauses.all
	if paused && slices.ContainsFunc(e.routes.all, filling) {
		e.withdrawBatches()
	}
	for e.hunt.Busy() {
		load := hunt.Load{Startable: !paused && e.calls.free() && e.canPick(), CallUntil: e.awaitedUntil(), Filling: slices.ContainsFunc(e.routes.all, filling)}
		switch e.hunt.Step(e.now, load) {
		case hunt.Stay:
			return
		case hunt.Commit:
			if load.Filling { // the round has stopped waiting for them, and has not counted their records
				e.withdrawBatches()
			}
			e.schedule.hurry()
		case hunt.Retry:
			e.unstall()
		case hunt.Resume:
			e.unstall()
			e.recallAside()
		}
	}
}

// withdrawBatches puts the records back that wait in batches, or they would start after their round.
func (e *Engine) withdrawBatches() {
	for _, p := range e.owned.all {
		if p.active() {
			p.route.batches.withdraw(p)
			e.changed(p)
		}
	}
}

// awaitedUntil finds a call that rounds still wait for, and returns when they no longer will; or 0.
func (e *Engine) awaitedUntil() time.Duration {
	patience := e.hunt.Patience()
	for _, call := range e.calls.running {
		if until := call.nodes[0].StartedAt() + patience; until > e.now {
			return until
		}
	}
	return 0
}

// advanceHunt returns when the hunt next needs the time.
func (e *Engine) advanceHunt() time.Duration {
	next, changed := e.hunt.Advance(e.now)
	if changed {
		e.schedule.hurry()
	}
	return next
}

// recallAside ends the wait of the lanes that stood aside for the suspects. Any that wait
// for another reason are asked again, and go back.
func (e *Engine) recallAside() {
	for _, p := range e.owned.all {
		if !p.stoodAside || !p.active() {
			continue
		}
		p.stoodAside = false
		for n := range p.ledger.Backward() {
			if n.Status() == WaitLane {
				e.putBack(n)
			}
		}
	}
}

// survived tells the hunt that a call has returned.
func (e *Engine) survived(call *Call, r *Result) {
	e.hunt.Returned(e.now, e.now-call.nodes[0].StartedAt(), r.Failure == nil && len(r.Each) < len(call.nodes))
	for _, n := range call.nodes {
		p := n.Own().p
		if p.hunt.Called(); p.hunt.Awake() && (!call.cancelled || r.Failure == nil) {
			p.hunt.Survived(n.Offset)
		}
	}
}

// markUnsaved reports whether a commit of p would tell the next owner more of the hunt.
func (e *Engine) markUnsaved(p *partition) bool { return e.cfg.hunts() && p.hunt.Unsaved() }

// markForHunt comes before p's commit is planned, and returns the version of the mark in it.
func (e *Engine) markForHunt(p *partition) hunt.Version {
	mark, version := p.hunt.Mark()
	if e.cfg.hunts() {
		p.ledger.SetHunt(mark)
	}
	return version
}

// openHunt gives a new assignment its part in the hunt.
func (e *Engine) openHunt(p *partition, a Assignment) {
	p.hunt = e.hunt.Open(e.now, p.TopicPartition, a.From, huntedRecords{e, p})
	if a.Unsaved {
		p.hunt.Distrust()
	}
	if version := e.markForHunt(p); !e.cfg.hunts() {
		p.hunt.Stored(version)
	}
	if p.hunt.Awake() {
		e.takeBackStreaks()
	}
}

// huntedRecords answers the hunt's questions about a partition.
type huntedRecords struct {
	e *Engine
	p *partition
}

func (h huntedRecords) Reach(offset int64, want int) (end int64, count int) {
	return h.p.ledger.Reach(offset, want)
}

func (h huntedRecords) Refused() bool {
	return h.p.commits.refusedAlone || errors.Is(h.p.commits.err, ErrTopicGone)
}

func (h huntedRecords) Progress() hunt.Progress {
	p, l := h.p, h.p.ledger
	at := hunt.Progress{End: l.End(), Reached: l.SortedTo(), Writing: l.Count(WaitOutput) > 0, OldestCall: Never}
	at.Committed, _ = l.Committed()
	unfetched := l.End() < 0 || l.Len() == 0 && l.Position() < l.End()
	at.Paused = p.pause.reason == PausedByUser
	at.Held = unfetched || at.Paused || l.Candidates() > 0 && !l.Stalled() && !l.Crowded() ||
		l.Count(WaitToken)+l.Count(WaitLimit)+l.Count(WaitWindow)+l.Count(WaitWorker) > 0
	for n, left := l.Oldest(), l.Count(Running); n != nil && left > 0; n = n.Newer() {
		if n.Status() == Running {
			at.OldestCall, left = min(at.OldestCall, n.StartedAt()), left-1
		}
	}
	return at
}
