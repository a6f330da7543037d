package parallel

import (
	"context"
	"maps"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/sluice/sluice/internal/engine"
	"github.com/sluice/sluice/internal/group"
)

type membership struct {
	// announced is the partitions that are owed an OnRevoked; true if they are lost.
	announced map[engine.TopicPartition]bool
	// unchecked is the partitions whose completed set awaits its check.
	unchecked map[engine.TopicPartition]*group.Resumed
	outSince  time.Time // zero while in the group with all its partitions
}

func (c *Consumer) groupCallbacks() []kgo.Opt {
	a := &assigner{Consumer: c}
	return append(c.settings.OnEagerRound(c.onEagerRound),
		kgo.OnOffsetsFetched(a.onFetched),
		kgo.AdjustFetchOffsetsFn(a.adjust),
		kgo.OnPartitionsAssigned(c.onJoined),
		kgo.OnPartitionsRevoked(c.onRevoked),
		kgo.OnPartitionsLost(c.onLost),
	)
}

// onEagerRound finds nothing owned, unless the last round was cooperative. Then
// other members have those partitions already. kgo's revoke follows.
func (c *Consumer) onEagerRound() {
	c.update(func(_ *engine.Engine, now time.Duration) { c.loseAll(now) })
}

// onJoined counts a member with new partitions as in only once it can work them.
func (c *Consumer) onJoined(_ context.Context, _ *kgo.Client, added Partitions) {
	if len(flatten(added)) == 0 {
		c.joined()
		return
	}
	c.update(func(*engine.Engine, time.Duration) { c.markOut() })
}

// markOut notes that the member waits for partitions. mu is held.
func (c *Consumer) markOut() {
	if c.outSince.IsZero() {
		c.outSince = time.Now()
	}
}

func (c *Consumer) joined() {
	c.problems.Set(subjectGroup, nil)
	c.problems.Set(subjectJoin, nil)
	c.update(func(*engine.Engine, time.Duration) { c.outSince = time.Time{} })
}

// onRevoked holds the rebalance until the partitions are drained and committed.
// Heartbeats go on meanwhile, except in a call for nothing, which returns at once.
func (c *Consumer) onRevoked(clientCtx context.Context, _ *kgo.Client, partitions Partitions) {
	began, tps := time.Now(), flatten(partitions)
	if len(tps) > 0 {
		c.update(func(e *engine.Engine, now time.Duration) { e.Revoke(now, tps, ErrRevoked) })
		c.handOver(clientCtx, began, func(tp engine.TopicPartition) bool { return slices.Contains(partitions[tp.Topic], tp.Partition) })
	}
}

// onLost covers all that is held: under KIP-848 kgo's list may differ from it.
func (c *Consumer) onLost(clientCtx context.Context, _ *kgo.Client, _ Partitions) {
	began, owed := time.Now(), 0
	c.update(func(_ *engine.Engine, now time.Duration) {
		c.loseAll(now)
		c.markOut()
		owed = len(c.announced)
	})
	if owed > 0 {
		c.handOver(clientCtx, began, everyPartition)
	}
}

// loseAll gives everything up without a commit. mu is held.
func (c *Consumer) loseAll(now time.Duration) {
	for _, tp := range c.engine.Owned() {
		c.announced[tp] = true
	}
	c.engine.Lose(now, ErrLost)
}

func everyPartition(engine.TopicPartition) bool { return true }

// handOver waits until the chosen partitions are released, and tells the user.
// A stop and a rebalance may both be here for one partition: the first to get
// the turn reports it, and the other waits for that.
func (c *Consumer) handOver(ctx context.Context, began time.Time, chosen func(engine.TopicPartition) bool) {
	c.await(ctx, func() bool { return !slices.ContainsFunc(c.engine.Owned(), chosen) })
	select {
	case c.callbackTurn <- struct{}{}:
		defer func() { <-c.callbackTurn }()
	case <-ctx.Done():
		return
	}
	var revoked, lost []engine.TopicPartition
	c.update(func(*engine.Engine, time.Duration) {
		maps.DeleteFunc(c.announced, func(tp engine.TopicPartition, isLost bool) bool {
			switch {
			case !chosen(tp):
				return false
			case isLost:
				lost = append(lost, tp)
			default:
				revoked = append(revoked, tp)
			}
			delete(c.unchecked, tp)
			c.problems.Set(partitionSubject(tp), nil)
			return true
		})
		if len(c.announced) == 0 {
			c.problems.Set(subjectCommit, nil) // no commit will come to clear it
		}
	})
	if len(lost) > 0 {
		c.log.Warn("partitions lost: their handlers are cancelled, and nothing more is committed", "partitions", byTopic(lost))
		c.callOnRevoked(ctx, lost, true)
	}
	if len(revoked) > 0 {
		c.telemetry.Drained(time.Since(began))
		c.callOnRevoked(ctx, revoked, false)
		c.log.Info("partitions released", "partitions", byTopic(revoked), "took", time.Since(began))
	}
}

// callOnRevoked gives the user a context with Run's values that ends with limit.
func (c *Consumer) callOnRevoked(limit context.Context, tps []engine.TopicPartition, lost bool) {
	if c.cfg.OnRevoked == nil {
		return
	}
	ctx, cancel := context.WithCancel(c.values)
	defer cancel()
	defer context.AfterFunc(limit, cancel)()
	var err error
	defer func() {
		if err != nil {
			c.log.Error("Config.OnRevoked failed", "error", err, stackOf(err))
		}
	}()
	defer catch("Config.OnRevoked", &err)
	c.cfg.OnRevoked(ctx, byTopic(tps), lost)
}
