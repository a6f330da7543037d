package parallel

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/sluice/sluice/internal/engine"
	"github.com/sluice/sluice/internal/output"
)

// commit is the committer goroutine. With transactions it is the sender too,
// since output and offsets must be cut at the same point.
func (c *Consumer) commit(ctx context.Context, transactor *output.Transactor) {
	var sends chan struct{}
	if transactor != nil {
		sends = c.wakeSender
	}
	timer := time.NewTimer(0)
	defer timer.Stop()
	for ctx.Err() == nil {
		var err error
		if transactor != nil {
			err = transactor.Step(ctx)
		}
		var wait time.Duration
		c.update(func(e *engine.Engine, now time.Duration) { wait = e.CommitAt() - now })
		switch {
		case err != nil:
		case wait <= 0:
			err = c.commitOnce(ctx, transactor)
		default:
			timer.Reset(wait)
			select {
			case <-ctx.Done():
			case <-timer.C:
			case <-c.wakeCommitter:
			case <-sends:
			}
		}
		if err != nil && ctx.Err() == nil {
			// Nothing can be committed any more, so a drain would only make repeats.
			c.fail(err)
			c.update(func(_ *engine.Engine, now time.Duration) { c.loseAll(now) })
			return
		}
	}
}

// commitOnce returns a transaction's fatal error.
func (c *Consumer) commitOnce(ctx context.Context, transactor *output.Transactor) (err error) {
	var plan engine.Plan
	if transactor != nil {
		plan, err = transactor.Commit(ctx)
	} else {
		generation := c.member.Generation()
		c.update(func(e *engine.Engine, now time.Duration) { plan, err = e.PlanCommit(now) })
		c.member.Commit(ctx, generation, plan.Commits)
	}
	if len(plan.Commits) == 0 {
		return err
	}

	var refused error
	for _, one := range plan.Commits {
		if one.Err != nil {
			refused = cmp.Or(refused, fmt.Errorf("%s: %w", one.TopicPartition, one.Err))
		}
	}
	c.telemetry.Committed(refused)
	if errors.Is(refused, kerr.UnknownTopicID) || errors.Is(refused, kerr.UnknownTopicOrPartition) {
		wake(c.wakeWatcher) // it may have been recreated
	}
	if err == nil {
		c.trouble(subjectCommit, refused)
	}
	c.update(func(e *engine.Engine, now time.Duration) {
		owned := e.Owned()
		e.Committed(now, plan, c.member.SessionTimeout())
		// kgo reports a loss only after the callback that is under way has returned.
		if errors.Is(refused, kerr.UnknownMemberID) || errors.Is(refused, kerr.FencedInstanceID) {
			e.LoseDraining(now, ErrLost)
			for _, tp := range owned {
				if !e.Owns(tp) {
					c.announced[tp] = true
				}
			}
		}
	})
	return err
}
