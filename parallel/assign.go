package parallel

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/sluice/sluice/internal/clock"
	"github.com/sluice/sluice/internal/engine"
	"github.com/sluice/sluice/internal/group"
)

const resumeRetry = 250 * time.Millisecond

type offsetMap = map[string]map[int32]kgo.Offset

// assigner takes partitions on. It does so when their offsets are fetched, not
// in kgo's OnPartitionsAssigned, which a rebalance can part from that fetch.
// kgo never overlaps its calls.
type assigner struct {
	*Consumer
	response     *kmsg.OffsetFetchResponse
	learnSession sync.Once
}

func (a *assigner) onFetched(_ context.Context, _ *kgo.Client, resp *kmsg.OffsetFetchResponse) error {
	a.response = resp
	for _, topic := range resp.Groups[0].Topics {
		for _, p := range topic.Partitions {
			// kgo would drop the partition for good. An error makes it rejoin.
			if err := kerr.ErrorForCode(p.ErrorCode); err != nil {
				return fmt.Errorf("reading the commit of topic %q partition %d: %w", topic.Topic, p.Partition, err)
			}
		}
	}
	return nil
}

// adjust activates the partitions in offsets, and sets where kgo fetches them.
// The context ends when the next rebalance begins; its error then tells kgo to ask
// again for those that stay.
func (a *assigner) adjust(rebalancing context.Context, offsets offsetMap) (offsetMap, error) {
	<-a.ready
	ctx, cancel := context.WithCancel(rebalancing)
	defer cancel()
	defer context.AfterFunc(a.stopping, cancel)()

	if a.settings.ServerSide {
		a.learnSession.Do(func() { a.member.LearnSessionTimeout(a.stopping) })
	}
	if a.outwaitPoll(ctx) == nil {
		if resumed, ok := a.resume(ctx, offsets); ok {
			a.joined()
			a.activate(resumed)
			if slices.ContainsFunc(resumed, func(r group.Resumed) bool { return r.Unchecked }) {
				_ = a.outwaitPoll(a.stopping) // the next poll has them paused; after a stop none comes
			}
			return offsets, nil
		}
	}
	return offsets, rebalancing.Err() // nil on a stop, after which nothing is polled
}

// resume finds where the new partitions go on, and writes that into offsets.
func (a *assigner) resume(ctx context.Context, offsets offsetMap) ([]group.Resumed, bool) {
	var fresh []engine.TopicPartition
	a.update(func(e *engine.Engine, _ time.Duration) {
		for topic, partitions := range offsets {
			for partition := range partitions {
				tp := engine.TopicPartition{Topic: topic, Partition: partition}
				if position, active := e.Position(tp); active {
					partitions[partition] = kgo.NewOffset().At(position)
				} else {
					fresh = append(fresh, tp)
				}
			}
		}
	})
	for ctx.Err() == nil {
		resumed, err := a.member.Resume(ctx, a.response, offsets, fresh, a.rules())
		if err != nil && ctx.Err() != nil {
			break
		}
		if a.trouble(subjectAssignment, err); err == nil {
			return resumed, true
		}
		clock.Sleep(ctx, resumeRetry)
	}
	a.problems.Set(subjectAssignment, nil) // the next round may not have those partitions
	return nil, false
}

func (a *assigner) activate(resumed []group.Resumed) {
	if len(resumed) == 0 {
		return
	}
	tps := make([]engine.TopicPartition, len(resumed))
	for i, r := range resumed {
		tps[i] = r.TopicPartition
		a.logDistrust(r)
	}

	a.callbackTurn <- struct{}{}
	defer func() { <-a.callbackTurn }()
	if a.stopping.Err() != nil {
		return
	}
	if err := a.callOnAssigned(byTopic(tps)); err != nil {
		if a.stopping.Err() == nil || !errors.Is(err, a.stopping.Err()) {
			a.fail(fmt.Errorf("Config.OnAssigned: %w", err))
		}
		return
	}
	a.update(func(e *engine.Engine, now time.Duration) {
		for _, r := range resumed {
			a.announced[r.TopicPartition] = false
			if delete(a.unchecked, r.TopicPartition); r.Unchecked {
				a.unchecked[r.TopicPartition] = &r
			}
			if a.state == stateRunning {
				e.Activate(now, r.Assignment)
			}
		}
	})
	a.log.Info("partitions assigned", "partitions", byTopic(tps))
}

func (c *Consumer) rules() group.Rules {
	return group.Rules{Mode: uint8(c.cfg.Ordering), NoRepeats: c.transactional()}
}

func (c *Consumer) logDistrust(r group.Resumed) {
	if r.Distrusted != nil {
		c.log.Warn("stored progress is discarded, so finished records may run again",
			"topic", r.Topic, "partition", r.Partition, "offset", r.From.Next, "error", r.Distrusted)
	}
}

// recheck checks the completed sets whose leaders were away at the assignment.
// Waiting for them then would have held up the other partitions.
func (c *Consumer) recheck(ctx context.Context) {
	var unchecked []*group.Resumed
	c.update(func(*engine.Engine, time.Duration) { unchecked = slices.Collect(maps.Values(c.unchecked)) })
	resumed := make([]group.Resumed, len(unchecked))
	for i, assigned := range unchecked {
		resumed[i] = *assigned
	}
	var err error
	if len(resumed) > 0 {
		err = c.member.Recheck(ctx, resumed, c.rules())
	}
	if c.trouble(subjectSets, err); ctx.Err() != nil { // a fatal error has begun the stop
		return
	}
	for i, r := range resumed {
		if r.Unchecked {
			continue
		}
		tp := r.TopicPartition
		c.logDistrust(r)
		end := r.From.Next
		if kept := r.From.Finished; len(kept) > 0 {
			end = kept[len(kept)-1].End
		}
		c.update(func(e *engine.Engine, _ time.Duration) {
			if c.unchecked[tp] == unchecked[i] { // and not a later assignment
				delete(c.unchecked, tp)
				e.Disown(tp, end)
			}
		})
	}
}

func (a *assigner) callOnAssigned(partitions Partitions) (err error) {
	if a.cfg.OnAssigned == nil {
		return nil
	}
	defer catch("Config.OnAssigned", &err)
	return a.cfg.OnAssigned(a.stopping, partitions)
}
