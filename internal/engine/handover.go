package engine

import (
	"cmp"
	"errors"
	"math"
	"slices"
	"time"

	"github.com/sluice/sluice/commit"
	"github.com/sluice/sluice/internal/engine/parking"
	"github.com/sluice/sluice/rebalance"
)

// Assignment is a partition and where to resume it.
type Assignment struct {
	TopicPartition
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
}

// Start returns where to fetch first, and the epoch by which the client tells
// whether the log was cut below that. Behind a parked lane the commit may lie far
// back, so the other lanes go on from the first hole in the set.
// Second reads bring the parked records below it.
func (a Assignment) Start() (offset int64, epoch int32) {
	if hole := a.From.FirstHole(); hole > a.From.Next && len(a.From.Parked.Lanes) > 0 {
		return hole, a.From.FinishedEpoch
	}
	return a.From.Next, a.From.Epoch
}

// drain is what a partition keeps for the time from its revoke to its release.
type drain struct {
	cause error // nil until the revoke
	// retryUntil is how long a last commit is tried again if it has nothing new, or is refused alone.
	retryUntil time.Duration
	// heirs has the offset of the record that stood behind each failing head.
	heirs map[*node]int64
	// spots is where the records stood at the revoke, if commits may need marks.
	spots []spot
	// strays counts the records that are in a call but no longer in the queue, as after
	// a rewind. The next owner may run them, so their calls are drained as any others.
	strays int
}

// Activate starts a partition that is not owned.
func (e *Engine) Activate(now time.Duration, a Assignment) {
	e.now = now
	p := &partition{TopicPartition: a.TopicPartition, route: e.routes.of(a.Topic)}
	p.progress = progress{
		offsets: commit.NewTracker(a.From), room: &e.room, stored: storedCommit{offset: a.From.Next}, leaderEpoch: a.LeaderEpoch,
		scope: commit.Scope{TopicID: a.TopicID, Mode: uint8(p.route.ordering), ReadCommitted: e.cfg.ReadCommitted},
	}
	start, _ := a.Start()
	p.progress.offsets.Bypass(start)
	p.progress.parked = parking.NewTable(e.parker.budget, a.From, start, p.route.keyFunc)
	p.progress.notes = newNotebook(e.cfg.Origin, now, a.From)
	if !e.cfg.Transactional {
		p.progress.marksFor = p.route.retryFor
	}
	p.queue.Absent = func() bool { return p.reread.awaited(p) }
	p.fetch = fetchState{end: -1, seeking: a.Seeking}
	if p.route.latestOnly {
		p.held.versions = newVersions()
	}
	p.pause.byUser = e.gate.pauses.partitions[a.TopicPartition]
	if inherited := a.From.Finished; len(inherited) > 0 {
		p.progress.resultsTo, p.progress.lastingTo = inherited[len(inherited)-1].End, inherited[len(inherited)-1].End
	}
	e.owned.add(p)
	if a.Unsaved {
		p.progress.stored.offset = -1
		e.requireCommit(p)
	}
	p.updatePause(now, &e.gate.pauses)
	e.mail.raise(SignalFlow | SignalCommitAt)
	if p.progress.parked.Audit() != nil {
		e.concludeAudit(p) // it may have failed already
	}
	if p.progress.parked.Len() > 0 {
		e.parker.sorted(p)
		e.mail.raise(SignalReads)
		e.mail.advanceBy(now + reviewInterval)
	}
}

func (e *Engine) requireCommit(p *partition) {
	p.progress.requireCommit()
	e.schedule.hurry()
}

// Sought says that the client now stands at the Start of a partition that was Seeking.
func (e *Engine) Sought(tp TopicPartition) {
	if p := e.owned.active(tp); p != nil {
		p.fetch.seeking = false
		e.mail.raise(SignalFlow)
	}
}

// Revoke begins to drain those of tps that are active. They are released
// within the drain timeout, rebalance.Grace and rebalance.CommitTime.
func (e *Engine) Revoke(now time.Duration, tps []TopicPartition, cause error) {
	e.now = now
	e.takeBackStreaks()
	for _, tp := range tps {
		if p := e.owned.active(tp); p != nil && p.progress.marksFor > 0 {
			p.drain.spots = p.spots(math.MaxInt64)
		}
		e.findHeirs(e.owned.active(tp))
		if p := e.owned.revoke(now, tp, e.cfg.DrainTimeout); p != nil {
			p.drain.cause = cause
			e.withdraw(p, func(n *node) bool { return n.State.status != Running && n.State.status != WaitOutput })
			e.stepDrain(p)
		}
	}
}

// withdraw takes p out of the work and the fetching, and drops its chosen records.
func (e *Engine) withdraw(p *partition, chosen func(*node) bool) {
	p.route.batches.withdraw(p)
	e.flow.leave(e.now, p)
	e.dropFrom(p, 0, chosen)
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
	e.takeBackStreaks()
	e.gate.lease.Expire()
	for _, p := range lost {
		e.withdraw(p, everyRecord)
		p.progress.err = cmp.Or(p.progress.err, cause)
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
	for p.ownership.Step(e.now, p.queue.Len() == 0 && p.results.joined == 0 && p.drain.strays == 0) {
		switch p.ownership.Phase() {
		case rebalance.Cancelling:
			e.calls.cancel(p.drain.cause, func(n *node) bool { return n.State.p == p })
		case rebalance.Committing:
			e.dropFrom(p, 0, everyRecord)
			// It commits even with nothing new: a delayed request may have undone the last one.
			p.drain.retryUntil = e.now + rebalance.CommitTime
			e.schedule.hurry()
		default:
			e.release(p)
		}
	}
	if p.results.joined > 0 {
		e.schedule.hurry()
	}
	e.mail.advanceBy(p.ownership.Deadline())
}

// afterLastCommit releases p, or has its last commit tried again.
func (e *Engine) afterLastCommit(p *partition) {
	err := p.progress.err
	worthWaiting := p.progress.dirty() && !p.progress.refusedAlone
	worthTrying := (p.progress.dirty() || err != nil) && e.now < p.drain.retryUntil
	if (worthWaiting || worthTrying) && !errors.Is(err, ErrShutOut) && !errors.Is(err, ErrTopicGone) {
		e.schedule.hurry()
	} else {
		e.release(p)
	}
}

func (e *Engine) release(p *partition) {
	if p.drain.cause != nil && p.progress.dirty() && !errors.Is(p.progress.err, ErrTopicGone) {
		e.mail.notify(Notice{Kind: Uncommitted, TopicPartition: p.TopicPartition, Err: p.progress.err})
	}
	e.endSkips(p, errSkipCutShort, func(*Skip) bool { return true })
	p.progress.parked.Clear()
	e.owned.release(p)
	e.mail.raise(SignalOwns | SignalSends)
}
