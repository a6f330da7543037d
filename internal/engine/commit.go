package engine

import (
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/sluice/sluice/commit"
	"github.com/sluice/sluice/rebalance"
)

const (
	firstCommitRetry = 10 * time.Millisecond
	lastCommitRetry  = 500 * time.Millisecond
)

// Errors in a Commit that the engine acts on.
var (
	ErrMetadataTooLarge = errors.New("the broker refuses commit metadata of this size")
	// ErrShutOut ends the lease, and a last commit is not tried again.
	ErrShutOut = errors.New("this member may no longer commit")
)

type commitState struct {
	draining      []*partition
	metadataLimit int
	intervalAt    time.Duration // the next regular commit
	restUntil     time.Duration // no regular commit before this
	urgent        bool
	renewals      int
	retryAt       time.Duration // no commit before this
	retryWait     time.Duration
}

type partitionCommit struct {
	// version counts changes to what would be committed. Records start only
	// once committedVersion has reached neededVersion.
	version, committedVersion, neededVersion uint64
	unfitTried                               uint64 // the version at which unfit was last tried

	committed     int64
	metadataBytes int
	repairBy      time.Duration // until when a last commit with nothing new is tried again
	commitErr     error
	cause         error // of its drain
}

func (p *partition) dirty() bool { return p.version != p.committedVersion }

// Commit is one partition's part of a commit request.
type Commit struct {
	TopicPartition
	TopicID  [16]byte
	Offset   int64
	Epoch    int32
	Metadata string
	// Err is for the caller to set, unless the broker accepted it.
	Err error

	p       *partition
	version uint64
}

// Plan is one commit request.
type Plan struct {
	Commits []Commit
	sentAt  time.Duration
}

// admissionLimit is the metadata size that work is admitted against. A
// transaction's set cannot be cut, so it keeps room for refused output, which
// reopens holes.
func (e *Engine) admissionLimit() int {
	if e.cfg.Transactional {
		return e.metadataLimit - e.metadataLimit/16
	}
	return e.metadataLimit
}

func (e *Engine) requireCommit(p *partition) {
	p.version++
	p.neededVersion = p.version
	e.CommitSoon()
}

// CommitSoon brings the next commit forward.
func (e *Engine) CommitSoon() {
	if !e.urgent {
		e.urgent = true
		e.signals |= SignalCommitAt
	}
}

// CommitAt is when to call PlanCommit next.
func (e *Engine) CommitAt() time.Duration {
	switch {
	case len(e.owned) == 0:
		return Never
	case e.urgent:
		return e.retryAt
	}
	return max(e.retryAt, e.restUntil, min(e.intervalAt, e.lease.RenewAt()))
}

// PlanCommit returns what to commit, which may be nothing. The caller reads the
// group's generation first, so that a plan that a rebalance outdates is refused.
//
// The error is for a transactional engine whose completed set does not fit.
func (e *Engine) PlanCommit(now time.Duration) (Plan, error) {
	e.now = now
	plan := Plan{sentAt: now}
	for _, p := range slices.Clone(e.owned) {
		if len(p.unfit) > 0 {
			e.admitUnfit(p)
			p.unfitTried = p.version
		}
	}
	for _, p := range slices.Clone(e.draining) {
		e.stepTenure(p)
	}
	e.intervalAt, e.urgent = e.after(e.cfg.CommitInterval), false

	renewer := e.renewer()
	for _, p := range e.owned {
		if !p.dirty() && p != renewer && p.tenure.Phase() != rebalance.Committing {
			continue
		}
		s := p.offsets.Snapshot()
		metadata, whole := commit.Metadata{
			Scope: e.scope(p.topicID), Next: s.Next, Finished: s.Finished, FinishedEpoch: s.FinishedEpoch,
		}.Encode(e.metadataLimit)
		if !whole && e.cfg.Transactional {
			return Plan{}, fmt.Errorf("the completed set of %s does not fit in %d bytes", p.TopicPartition, e.metadataLimit)
		}
		plan.Commits = append(plan.Commits, Commit{
			TopicPartition: p.TopicPartition, TopicID: p.topicID,
			Offset: s.Next, Epoch: s.Epoch, Metadata: metadata,
			p: p, version: p.version,
		})
	}
	return plan, nil
}

// renewer returns a partition to commit for the lease's sake, if that is due. One
// accepted partition is enough, so it avoids those whose last commit failed.
func (e *Engine) renewer() *partition {
	if len(e.owned) == 0 || e.now < e.lease.RenewAt() {
		return nil
	}
	e.renewals++
	for i := range e.owned {
		if p := e.owned[(i+e.renewals)%len(e.owned)]; p.commitErr == nil {
			return p
		}
	}
	return e.owned[e.renewals%len(e.owned)]
}

// scope is what this engine's completed sets for a topic are valid for.
func (e *Engine) scope(topicID [16]byte) commit.Scope {
	return commit.Scope{TopicID: topicID, Mode: uint8(e.cfg.Ordering), ReadCommitted: e.cfg.ReadCommitted}
}

// Committed takes the outcome of a plan. session is the group's session timeout.
func (e *Engine) Committed(now time.Duration, plan Plan, session time.Duration) {
	e.now = now
	failed := false
	for _, c := range plan.Commits {
		p := c.p
		if p.tenure.Phase() == rebalance.Released {
			continue
		}
		p.commitErr = c.Err
		switch {
		case c.Err == nil:
			p.committedVersion, p.committed, p.metadataBytes = c.version, c.Offset, len(c.Metadata)
			e.lease.Renew(plan.sentAt, session)
			e.offerTurn(p)
			e.checkFlow(p)
		case errors.Is(c.Err, ErrShutOut):
			e.lease.Expire()
		case errors.Is(c.Err, ErrMetadataTooLarge):
			e.lowerMetadataLimit(p, len(c.Metadata)*3/4)
		}
		failed = failed || c.Err != nil
		if p.tenure.Phase() == rebalance.Committing {
			if (p.dirty() || c.Err != nil && now < p.repairBy) && !errors.Is(c.Err, ErrShutOut) {
				e.CommitSoon()
			} else {
				e.release(p)
			}
		}
	}
	if !failed {
		// No output goes out during a transaction's commit, so slow ones must not
		// follow each other at once.
		e.restUntil = now + min(now-plan.sentAt, e.cfg.CommitInterval, e.lease.Left(now)/2)
		e.retryAt, e.retryWait = 0, 0
		return
	}
	e.retryWait = min(max(2*e.retryWait, firstCommitRetry), lastCommitRetry)
	e.retryAt, e.urgent = now+e.retryWait, true
}

func (e *Engine) lowerMetadataLimit(p *partition, limit int) {
	if limit < e.metadataLimit {
		e.metadataLimit = limit
		e.notify(Notice{Kind: MetadataLowered, TopicPartition: p.TopicPartition, Limit: limit})
	}
}
