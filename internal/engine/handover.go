package engine

import (
	"cmp"
	"errors"
	"slices"
	"time"

	"github.com/sluice/sluice/commit"
	"github.com/sluice/sluice/internal/engine/ledger"
	"github.com/sluice/sluice/rebalance"
)

// Assignment is a partition and where to resume it.
type Assignment struct {
	TopicPartition
	// TopicID names the lanes, and is stored with them. It is the topic's present id
	// unless inherited lanes were named by another.
	TopicID [16]byte
	From    commit.Snapshot
	// Unsaved says that the group's stored commit is missing or must not be used
	// again. Nothing then starts until From is committed.
	Unsaved bool
	// LeaderEpoch is that of the partition's leader now. It is stored with a completed
	// set whose records have no epoch, so that the next owner can see a change of leader.
	LeaderEpoch int32
	// Seeking keeps the partition paused, from the next Flow until Sought.
	Seeking bool
	// Spare is how many finished offsets the client may fetch again, sooner than begin above
	// old holes. With 0 it never does that.
	Spare int64
}

// drain is what a partition keeps from its revoke to its release.
type drain struct {
	cause error // nil until the revoke
	// retryUntil is how long a last commit is tried again if it has nothing new, or is refused alone.
	retryUntil time.Duration
	// abandonAt is the earliest Call.abandonAt of its calls, or 0.
	abandonAt time.Duration
	stirred   bool // it is in Engine.stirred
}

// Activate starts a partition that is not owned.
func (e *Engine) Activate(now time.Duration, a Assignment) {
	e.now = now
	p := &partition{TopicPartition: a.TopicPartition, route: e.routes.of(a.Topic)}
	start, _ := a.Start()
	p.ledger = e.ledgers.Open(now, ledger.Opening{
		TopicPartition: a.TopicPartition, TopicID: a.TopicID, From: a.From, Start: start, Unsaved: a.Unsaved, LeaderEpoch: a.LeaderEpoch,
	}, p.route.rules, state{p: p})
	p.fetch = e.flow.Add(a.TopicPartition, p.route.fetch, a.Seeking)
	p.ahead.reading, p.pause.byUser = p.route.rules.LatestOnly, e.gate.pauses.partitions[a.TopicPartition]
	e.openHunt(p, a)
	e.owned.add(p)
	e.updatePause(p)
	e.mail.Raise(SignalCommitAt)
	if p.ledger.AuditFailed() {
		e.goBack(p, p.ledger.Replay)
	}
	if p.ledger.AwaitsCommit() || p.hunt.AwaitsCommit() {
		e.schedule.hurry()
	}
}

// Sought says that the client now stands at the Start of a partition that was Seeking.
func (e *Engine) Sought(tp TopicPartition) {
	if p := e.owned.active(tp); p != nil {
		e.flow.Sought(p.fetch)
	}
}

// Revoke begins to drain those of tps that are active. They are released
// within the drain timeout, rebalance.Grace and rebalance.CommitTime.
func (e *Engine) Revoke(now time.Duration, tps []TopicPartition, cause error) {
	e.now = now
	defer e.settle()
	e.takeBackStreaks()
	for _, tp := range tps {
		if p := e.owned.revoke(now, tp, e.cfg.DrainTimeout); p != nil {
			p.drain.cause = cause
			e.withdraw(p, func(n *node) bool { return n.Status() != Running && n.Status() != WaitOutput })
			e.cancelDownCalls(p)
			e.stepDrain(p)
		}
	}
}

// withdraw takes p out of the work and the fetching, and drops its chosen records.
func (e *Engine) withdraw(p *partition, chosen func(*node) bool) {
	p.ledger.Drain()
	p.route.batches.withdraw(p)
	e.flow.Stop(p.fetch)
	e.updatePause(p)
	e.dropAll(p, chosen)
}

// Lose releases everything at once, without a commit.
func (e *Engine) Lose(now time.Duration, cause error) { e.lose(now, slices.Clone(e.owned.all), cause) }

// LoseDraining is Lose for the draining partitions. The others stay, but their
// calls are cancelled too.
func (e *Engine) LoseDraining(now time.Duration, cause error) {
	e.lose(now, e.owned.drainingNow(), cause)
}

func (e *Engine) lose(now time.Duration, lost []*partition, cause error) {
	e.now = now
	defer e.settle()
	e.takeBackStreaks()
	e.gate.lease.Expire()
	for _, p := range lost {
		e.withdraw(p, everyRecord)
		p.commits.err = cmp.Or(p.commits.err, cause)
		e.release(p)
	}
	e.calls.cancel(cause, everyRecord)
}

// stepOverdue ends the phases whose time is up. It comes before the records of a
// result are dealt with one by one, or the first would drop the others.
func (e *Engine) stepOverdue() {
	for i := len(e.owned.draining) - 1; i >= 0; i-- {
		if p := e.owned.draining[i]; e.now >= p.ownership.Deadline() {
			e.stepDrain(p)
		}
	}
}

// stepDrain takes a draining partition through the phases that are due.
func (e *Engine) stepDrain(p *partition) {
	for p.ownership.Step(e.now, p.ledger.Idle()) {
		switch p.ownership.Phase() {
		case rebalance.Cancelling:
			e.cancelOverdue(p)
		case rebalance.Committing:
			e.dropAll(p, everyRecord)
			p.hunt.Leave()
			// It commits even with nothing new: a delayed request may have undone the last one.
			p.drain.retryUntil = e.now + rebalance.CommitTime
			e.schedule.hurry()
		default:
			e.release(p)
		}
	}
	if p.ledger.Joined() > 0 {
		e.schedule.hurry()
	}
	e.mail.AdvanceBy(p.ownership.Deadline())
}

// afterLastCommit releases p, or has its last commit tried again.
func (e *Engine) afterLastCommit(p *partition) {
	err := p.commits.err
	worthWaiting := p.ledger.Dirty() && !p.commits.refusedAlone
	worthTrying := (p.ledger.Dirty() || e.markUnsaved(p) || err != nil) && e.now < p.drain.retryUntil
	if (worthWaiting || worthTrying) && !errors.Is(err, ErrShutOut) && !errors.Is(err, ErrTopicGone) {
		e.schedule.hurry()
	} else {
		e.release(p)
	}
}

func (e *Engine) release(p *partition) {
	if p.drain.cause != nil && p.ledger.Dirty() && !errors.Is(p.commits.err, ErrTopicGone) {
		e.mail.Notify(Notice{Kind: Uncommitted, TopicPartition: p.TopicPartition, Err: p.commits.err})
	}
	e.endSkips(p, errSkipCutShort, func(*Skip) bool { return true })
	p.ledger.Close()
	p.hunt.Leave()
	e.flow.Remove(p.fetch)
	e.owned.release(p)
	e.mail.Raise(SignalOwns | SignalSends)
}
