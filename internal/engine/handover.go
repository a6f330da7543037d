package engine

import (
	"cmp"
	"slices"
	"time"

	"github.com/sluice/sluice/commit"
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
	// Unchecked keeps the partition paused, from the next Flow until Disown.
	Unchecked bool
}

// Cancel asks the caller to cancel a running call.
type Cancel struct {
	Call *Call
	// Cause is the one given to Revoke or Lose.
	Cause error
}

// Activate starts a partition that is not owned.
func (e *Engine) Activate(now time.Duration, a Assignment) {
	e.now = now
	p := &partition{TopicPartition: a.TopicPartition, topicID: a.TopicID, offsets: commit.NewTracker(a.From), end: -1}
	p.committed, p.unchecked = a.From.Next, a.Unchecked
	p.userPaused = e.userPaused[a.TopicPartition]
	e.partitions[a.TopicPartition] = p
	e.owned = append(e.owned, p)
	if a.Unsaved {
		p.committed = -1
		e.requireCommit(p)
	}
	e.updatePause(p)
	e.signals |= SignalFlow | SignalCommitAt
}

// Disown cuts the completed set that an active partition was given, before its
// first fetch. Nothing starts until that is committed.
func (e *Engine) Disown(tp TopicPartition, from int64) {
	if p := e.partitions[tp]; p != nil && p.active() {
		p.offsets.Disown(from)
		e.requireCommit(p)
		p.unchecked = false
		e.signals |= SignalFlow
	}
}

// Position returns the next offset to fetch of an active partition.
func (e *Engine) Position(tp TopicPartition) (offset int64, active bool) {
	if p := e.partitions[tp]; p != nil && p.active() {
		return p.offsets.Position(), true
	}
	return 0, false
}

// Owned lists the partitions that are not released.
func (e *Engine) Owned() []TopicPartition {
	tps := make([]TopicPartition, len(e.owned))
	for i, p := range e.owned {
		tps[i] = p.TopicPartition
	}
	return tps
}

// Owns reports whether tp is active or draining.
func (e *Engine) Owns(tp TopicPartition) bool { return e.partitions[tp] != nil }

// Revoke begins to drain those of tps that are active. They are released
// within the drain timeout, rebalance.Grace and rebalance.CommitTime.
func (e *Engine) Revoke(now time.Duration, tps []TopicPartition, cause error) {
	e.now = now
	for _, tp := range tps {
		p := e.partitions[tp]
		if p == nil || !p.tenure.Revoke(now, e.cfg.DrainTimeout) {
			continue
		}
		p.cause = cause
		e.draining = append(e.draining, p)
		e.leaveBatches(p)
		e.leaveFlow(p)
		e.dropFrom(p, 0, func(n *node) bool { return n.State.status != Running && n.State.status != WaitOutput })
		e.stepTenure(p)
	}
}

// Lose releases everything at once, without a commit.
func (e *Engine) Lose(now time.Duration, cause error) { e.lose(now, slices.Clone(e.owned), cause) }

// LoseDraining is Lose for the draining partitions. The others stay, but their
// calls are cancelled too.
func (e *Engine) LoseDraining(now time.Duration, cause error) {
	e.lose(now, slices.Clone(e.draining), cause)
}

func (e *Engine) lose(now time.Duration, lost []*partition, cause error) {
	e.now = now
	e.lease.Expire()
	for _, p := range lost {
		e.leaveBatches(p)
		e.leaveFlow(p)
		e.dropFrom(p, 0, func(*node) bool { return true })
		p.commitErr = cmp.Or(p.commitErr, cause)
		e.release(p)
	}
	e.cancelCalls(cause, func(*node) bool { return true })
}

// stepDue ends the phases whose time is up. It comes before the records of a
// result are dealt with one by one, or the first would drop the others.
func (e *Engine) stepDue() {
	for i := len(e.draining) - 1; i >= 0; i-- {
		if p := e.draining[i]; e.now >= p.tenure.Deadline() {
			e.stepTenure(p)
		}
	}
}

// stepTenure takes a draining partition through the phases that are due.
func (e *Engine) stepTenure(p *partition) {
	// Results that wait for room can get it only from others that are under way.
	for p.tenure.Step(e.now, p.queue.Len() == 0 || p.queue.Len() == len(p.unfit) && p.unfitTried == p.version) {
		switch p.tenure.Phase() {
		case rebalance.Cancelling:
			e.cancelCalls(p.cause, func(n *node) bool { return n.State.p == p })
		case rebalance.Committing:
			if p.queue.Len() > 0 {
				e.dropFrom(p, 0, func(*node) bool { return true })
			}
			// Once even with nothing new: a delayed request may have undone the last one.
			p.repairBy = e.now + rebalance.CommitTime
			e.CommitSoon()
		default:
			e.release(p)
		}
	}
	if len(p.unfit) > 0 && p.unfitTried != p.version {
		e.CommitSoon()
	}
	e.advanceBy(p.tenure.Deadline())
}

func (e *Engine) release(p *partition) {
	if p.cause != nil && p.dirty() {
		e.notify(Notice{Kind: Uncommitted, TopicPartition: p.TopicPartition, Err: p.commitErr})
	}
	p.tenure.Release()
	e.releases++
	delete(e.partitions, p.TopicPartition)
	isP := func(other *partition) bool { return other == p }
	e.owned = slices.DeleteFunc(e.owned, isP)
	e.draining = slices.DeleteFunc(e.draining, isP)
	e.signals |= SignalOwns | SignalSends
}

// Releases counts the partitions released so far.
func (e *Engine) Releases() int { return e.releases }

func (e *Engine) cancelCalls(cause error, chosen func(*node) bool) {
	for _, call := range e.calls {
		if !call.cancelled && slices.ContainsFunc(call.nodes, chosen) {
			call.cancelled = true
			e.cancels = append(e.cancels, Cancel{call, cause})
			e.signals |= SignalCancels
		}
	}
}

// TakeCancels returns the calls to cancel. The caller does so before it next
// calls Return, after which a Call may stand for other work.
func (e *Engine) TakeCancels() []Cancel { return take(&e.cancels) }
