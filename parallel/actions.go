package parallel

import (
	"context"
	"fmt"
	"log/slog"
	"time"

	"github.com/sluice/sluice/internal/engine"
)

// The errors of RetryNow and of the skips wrap these.
var (
	// ErrNotHead says that the record is not the first unfinished one of its lane.
	// Most often it has finished since it was seen.
	ErrNotHead = errNotHead
	// ErrNotOwned says that the partition is another member's, or is being handed over.
	ErrNotOwned = errNotOwned
)

// These keep the engine's name out of the package's documentation.
var errNotHead, errNotOwned = engine.ErrNotHead, engine.ErrNotOwned

// RetryNow ends the wait of the record at, which must be the head of its lane: a
// backoff or a RetryAfter, or the hold on a record that failed for good. It does
// not block. The attempt counts as any other, and still needs a worker and a token.
//
// For a head that has not failed, or is running, it does nothing and returns nil.
func (c *Consumer) RetryNow(at Position) (err error) {
	c.core.update(func(e *engine.Engine, now time.Duration) { err = e.RetryNow(now, at.topicPartition(), at.Offset) })
	return c.noteAction("retry", at, err)
}

// Skip finishes the record at, which must be the head of its lane, without another
// handler call. The record goes to the dead-letter topic if there is one. Skip
// returns once that is committed. It needs no free worker, and works during a pause.
//
// If the record is running, its call is cancelled, a whole batch's too. Should the
// call succeed all the same, nothing is skipped and the error wraps ErrNotHead. A
// call that has not returned after a second is abandoned: the record is skipped, the
// call's result for the lane is ignored, and the lane starts nothing until it returns.
//
// If ctx ends first, Skip returns its error and the skip goes on. If the partition
// goes first, the error wraps ErrNotOwned, and the next owner may run the record.
func (c *Consumer) Skip(ctx context.Context, at Position) error {
	_, err := c.skip(ctx, "skip", at, func(e *engine.Engine, now time.Duration) (*engine.Skip, error) {
		return e.Skip(now, at.topicPartition(), at.Offset, false)
	})
	return err
}

// SkipLane is Skip for the record at and for all that Lane.Behind counts at this
// moment, parked or not. It takes no record that is fetched later. The dead letters
// are written in order and one by one, so a long lane takes a while.
func (c *Consumer) SkipLane(ctx context.Context, at Position) error {
	_, err := c.skip(ctx, "skip_lane", at, func(e *engine.Engine, now time.Duration) (*engine.Skip, error) {
		return e.Skip(now, at.topicPartition(), at.Offset, true)
	})
	return err
}

// SkipListed is SkipLane for exactly the records that Lanes counted in l, which it
// finds by l's Position, ID and End. It leaves those that have arrived since, and works
// on a lane that has moved on meanwhile. It returns how many it has taken, also with an error.
func (c *Consumer) SkipListed(ctx context.Context, l Lane) (int64, error) {
	return c.skip(ctx, "skip_lane", l.Position, func(e *engine.Engine, now time.Duration) (*engine.Skip, error) {
		return e.SkipListed(now, l.topicPartition(), l.ID, l.Offset, l.End)
	})
}

func (c *Consumer) skip(ctx context.Context, action string, at Position, give func(*engine.Engine, time.Duration) (*engine.Skip, error)) (count int64, _ error) {
	var order *engine.Skip
	err := ctx.Err()
	if err == nil {
		c.core.update(func(e *engine.Engine, now time.Duration) { order, err = give(e, now) })
	}
	if err := c.noteAction(action, at, err); err != nil {
		return 0, err
	}
	count, err = c.awaitSkips(ctx, order)
	return count, actionError(action, at, err)
}

// noteAction logs and counts a request. The reporter logs how a skip ends.
func (c *Consumer) noteAction(action string, at Position, refusal error) error {
	c.logAction(c.log.With("topic", at.Topic, "partition", at.Partition, "offset", at.Offset), action, "a record", refusal)
	return actionError(action, at, refusal)
}

func (c *Consumer) logAction(log *slog.Logger, action, subject string, refusal error) {
	c.telemetry.Acted(action, refusal)
	if refusal != nil {
		log.Info("an operator's action did nothing", "action", action, "reason", refusal)
	} else {
		log.Info("an operator acted on "+subject, "action", action)
	}
}

func actionError(action string, at Position, err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("parallel: %s at offset %d of %s: %w", action, at.Offset, at.topicPartition(), err)
}
