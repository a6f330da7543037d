package parallel

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/sluice/sluice/internal/engine"
	"github.com/sluice/sluice/internal/kafka/group"
	"github.com/sluice/sluice/internal/kafka/output"
	"github.com/sluice/sluice/internal/report/fault"
)

// committer makes one commit at a time. With transactions it leaves each to the
// transactor, since output and offsets must be cut at the same point.
type committer struct {
	*shared
	member     *group.Member
	transactor *output.Transactor // nil without transactions
	kept       group.MetadataCheck
}

// run is the committer goroutine.
func (c *committer) run(ctx context.Context) {
	timer := time.NewTimer(0)
	defer timer.Stop()
	for ctx.Err() == nil {
		var err error
		var wait time.Duration
		c.core.update(func(e *engine.Engine, now time.Duration) { wait = e.CommitAt() - now })
		if wait <= 0 {
			err = c.commit(ctx)
		} else {
			timer.Reset(wait)
			select {
			case <-ctx.Done():
			case <-timer.C:
			case <-c.core.wakeCommitter:
			}
		}
		if err != nil && ctx.Err() == nil {
			// Nothing can be committed any more, so a drain would only make repeats.
			c.life.fail(err)
			c.core.update(c.owned.loseAll)
			return
		}
	}
}

// commit makes one commit. It returns an error only if a transaction met a fatal one.
func (c *committer) commit(ctx context.Context) (err error) {
	var plan engine.Plan
	if c.transactor != nil {
		plan, err = c.transactor.Commit(ctx)
	} else {
		generation := c.member.Generation()
		c.core.update(func(e *engine.Engine, now time.Duration) { plan, err = e.PlanCommit(now) })
		c.member.Commit(ctx, generation, plan.Commits)
	}
	if len(plan.Commits) == 0 {
		return err
	}
	if fatal := c.checkMetadata(ctx, plan.Commits); fatal != nil {
		return fatal
	}

	var refused, reported error
	expelled := false
	for _, one := range plan.Commits {
		if one.Err == nil {
			continue
		}
		named := fmt.Errorf("%s: %w", one.TopicPartition, one.Err)
		refused = cmp.Or(refused, named)
		if errors.Is(one.Err, engine.ErrTopicGone) {
			continue // the watcher reports that
		}
		reported = fault.Graver(reported, named)
		if errors.Is(one.Err, kerr.UnknownTopicID) || errors.Is(one.Err, kerr.UnknownTopicOrPartition) {
			c.core.wakeWatcher.wake() // the topic may have been created again
		}
		expelled = expelled || errors.Is(one.Err, kerr.UnknownMemberID) || errors.Is(one.Err, kerr.FencedInstanceID)
	}
	c.telemetry.Committed(refused)
	if err == nil {
		c.problems.report(subjectCommit, reported)
	}
	c.core.update(func(e *engine.Engine, now time.Duration) {
		owned := e.Owned()
		e.Committed(now, plan, c.member.SessionTimeout())
		// kgo reports a loss only after the callback that is under way has returned.
		if expelled {
			c.owned.loseDraining(e, now, owned)
		}
	})
	return err
}

// checkMetadata acts on a broker that drops commit metadata. The error is fatal.
func (c *committer) checkMetadata(ctx context.Context, commits []engine.Commit) error {
	switch {
	case !c.kept.Dropped(ctx, c.member, commits):
	case c.transactor != nil:
		return &fault.Error{
			Err: errors.New("the broker does not keep commit metadata, so the partition's next owner would write output again"),
			Fix: "use a broker that keeps it, or leave Config.TransactionalIDPrefix empty",
		}
	default:
		c.log.Warn("the broker does not keep commit metadata, so records that finish above the committed offset " +
			"run again after a restart or a rebalance, and no lane is parked")
		c.core.update(func(e *engine.Engine, _ time.Duration) { e.MetadataDropped() })
	}
	return nil
}
