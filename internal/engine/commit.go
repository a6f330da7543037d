package engine

import (
	"errors"
	"time"

	"github.com/sluice/sluice/internal/engine/hunt"
	"github.com/sluice/sluice/internal/engine/ledger"
	"github.com/sluice/sluice/rebalance"
)

// Errors in a Commit that the engine acts on.
var (
	ErrMetadataTooLarge = errors.New("the broker refuses commit metadata of this size")
	// ErrShutOut ends the lease, and a last commit is not tried again.
	ErrShutOut = errors.New("this member may no longer commit")
	// ErrRefusedAlone marks a refusal that is about the partition, while the coordinator
	// works. Its last commit gets only rebalance.CommitTime, since others wait for it.
	ErrRefusedAlone = errors.New("the coordinator refuses it")
	// ErrTopicGone marks a commit with nothing left to save. A last one is not tried again.
	ErrTopicGone = errors.New("its topic is deleted")
)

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
	receipt ledger.Receipt
	mark    hunt.Version
}

// answers is how a partition's commits have fared.
type answers struct {
	err error // of the last
	// refusedAlone lasts from an ErrRefusedAlone to the next accepted commit. A retry
	// may hold no other partition to compare with.
	refusedAlone bool
}

func (a *answers) take(err error) {
	a.err, a.refusedAlone = err, err != nil && (a.refusedAlone || errors.Is(err, ErrRefusedAlone))
}

// Plan is one commit request.
type Plan struct {
	Commits []Commit
	sentAt  time.Duration
}

// MetadataDropped notes that the broker accepts commit metadata and does not keep it.
func (e *Engine) MetadataDropped() { e.ledgers.MetadataDropped() }

// CommitSoon brings the next commit forward.
func (e *Engine) CommitSoon() { e.schedule.hurry() }

// CommitAt is when to call PlanCommit next.
func (e *Engine) CommitAt() time.Duration {
	if len(e.owned.all) == 0 {
		return Never
	}
	return e.schedule.next(&e.gate.lease)
}

// PlanCommit returns what to commit, which may be nothing. The caller reads the
// group's generation first, so that a plan that a rebalance outdates is refused.
//
// The error is for a transactional engine whose completed set does not fit.
func (e *Engine) PlanCommit(now time.Duration) (Plan, error) {
	e.now = now
	for _, p := range e.owned.drainingNow() {
		e.stepDrain(p)
	}
	e.settle()
	e.schedule.begin(now)

	plan := Plan{sentAt: now}
	renewer := e.schedule.renewer(now, &e.gate.lease, e.owned.all)
	for _, p := range e.owned.all {
		if !p.ledger.Dirty() && !e.markUnsaved(p) && p != renewer && p.ownership.Phase() != rebalance.Committing {
			continue
		}
		mark := e.markForHunt(p)
		c, err := p.ledger.Plan(now)
		if err != nil {
			return Plan{}, err
		}
		plan.Commits = append(plan.Commits, Commit{
			TopicPartition: p.TopicPartition, TopicID: p.ledger.TopicID(), Offset: c.Offset, Epoch: c.Epoch, Metadata: c.Metadata,
			p: p, receipt: c.Receipt, mark: mark,
		})
	}
	return plan, nil
}

// Committed takes the outcome of a plan. session is the group's session timeout.
func (e *Engine) Committed(now time.Duration, plan Plan, session time.Duration) {
	e.now = now
	defer e.settle()
	failed := false
	for i := range plan.Commits {
		c := &plan.Commits[i]
		p := c.p
		if p.ownership.Phase() == rebalance.Released {
			continue
		}
		if p.commits.take(c.Err); c.Err == nil {
			p.ledger.Stored(c.receipt)
			p.hunt.Stored(c.mark)
		}
		e.endCommittedSkips(p)
		switch {
		case c.Err == nil:
			e.gate.lease.Renew(plan.sentAt, session)
			e.offer(p)
		case errors.Is(c.Err, ErrShutOut):
			e.takeBackStreaks()
			e.gate.lease.Expire()
		case errors.Is(c.Err, ErrMetadataTooLarge):
			if limit, lowered := e.ledgers.Refused(len(c.Metadata)); lowered {
				e.mail.Notify(Notice{Kind: MetadataLowered, TopicPartition: p.TopicPartition, Limit: limit})
			}
		}
		failed = failed || c.Err != nil
		if p.ownership.Phase() == rebalance.Committing {
			e.afterLastCommit(p)
		} else if !p.active() && e.cfg.Transactional && (errors.Is(c.Err, ErrTopicGone) || errors.Is(c.Err, ErrRefusedAlone)) {
			e.spoilAll(p) // no transaction could commit them, and others wait for the drain
		}
	}
	for _, p := range e.skipping {
		p.skips.stir(now, e.mail) // they may have waited for the lease
	}
	if failed {
		e.schedule.failed(now)
	} else {
		e.schedule.succeeded(now, plan.sentAt, &e.gate.lease)
	}
}
