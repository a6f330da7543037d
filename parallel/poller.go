package parallel

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/sluice/sluice/internal/engine"
	"github.com/sluice/sluice/internal/fault"
)

type pollState struct {
	// cancelPoll ends the poller's present wait or poll; nil once it is called.
	cancelPoll context.CancelFunc
	// nextRound, if someone waits for it, is closed when the poller has nothing in hand.
	nextRound chan struct{}
}

// interruptPoll makes the poller ask the engine again. mu is held.
func (c *Consumer) interruptPoll() {
	if c.cancelPoll != nil {
		c.cancelPoll()
		c.cancelPoll = nil
	}
}

// outwaitPoll returns once every poll that began before it is dealt with.
//
// A poll from a partition's earlier assignment may still be in hand. Taken for
// the new one, it would pass for a gap in the log, and the records before it
// would count as finished.
func (c *Consumer) outwaitPoll(ctx context.Context) error {
	c.mu.Lock()
	if c.nextRound == nil {
		c.nextRound = make(chan struct{})
	}
	round := c.nextRound
	c.interruptPoll()
	c.unlock()
	select {
	case <-round:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

// poll is the poller goroutine. It takes whole fetches: a limit on records
// would empty one partition before it touched the next.
func (c *Consumer) poll(stopping context.Context) {
	for stopping.Err() == nil {
		ctx, cancel := context.WithCancel(stopping)
		var flow engine.Flow
		c.update(func(e *engine.Engine, now time.Duration) {
			if c.nextRound != nil {
				close(c.nextRound)
				c.nextRound = nil
			}
			flow, c.cancelPoll = e.Flow(now), cancel
		})
		if len(flow.Resume) > 0 {
			c.client.ResumeFetchPartitions(byTopic(flow.Resume))
		}
		if len(flow.Pause) > 0 {
			c.client.PauseFetchPartitions(byTopic(flow.Pause))
		}
		if flow.Poll {
			c.takeFetches(c.client.PollFetches(ctx))
		} else {
			<-ctx.Done()
		}
		cancel()
	}
}

func (c *Consumer) takeFetches(fetches kgo.Fetches) {
	for _, fetch := range fetches {
		for _, topic := range fetch.Topics {
			if err := c.member.CheckID(topic.Topic, topic.TopicID); err != nil {
				c.fail(err)
				continue
			}
			for i := range topic.Partitions {
				c.takePartition(topic.Topic, &topic.Partitions[i])
			}
		}
	}
}

func (c *Consumer) takePartition(topic string, p *kgo.FetchPartition) {
	tp := engine.TopicPartition{Topic: topic, Partition: p.Partition}
	if len(p.Records) > 0 {
		f := engine.Fetch{TopicPartition: tp, Entries: c.describe(p.Records), LogStart: p.LogStartOffset, End: p.HighWatermark}
		if c.settings.ReadCommitted && p.LastStableOffset >= 0 {
			f.End = p.LastStableOffset
		}
		c.update(func(e *engine.Engine, now time.Duration) { e.Fetched(now, f) })
		c.problems.Set(partitionSubject(tp), nil)
	}
	if p.Err != nil {
		c.pollError(tp, p.Err)
	}
}

func partitionSubject(tp engine.TopicPartition) string { return "partition " + tp.String() }

func (c *Consumer) pollError(tp engine.TopicPartition, err error) {
	subject := partitionSubject(tp)
	_, ofGroup := errors.AsType[*kgo.ErrGroupSession](err)
	_, dataLoss := errors.AsType[*kgo.ErrDataLoss](err)
	switch {
	case ofGroup:
		subject = subjectGroup
	case tp.Topic == "" && (errors.Is(err, context.Canceled) || errors.Is(err, context.DeadlineExceeded)):
		return // the poll was interrupted
	case tp.Topic == "":
		subject = subjectBrokers
	case dataLoss:
		// The engine goes by the offsets that come next, not by this report.
		c.log.Warn("the log lost records that were already read", "topic", tp.Topic, "partition", tp.Partition, "error", err)
		return
	case tp.Partition < 0:
		subject = topicSubject(tp.Topic)
	}
	if errors.Is(err, kerr.UnknownTopicID) {
		wake(c.wakeWatcher) // it may have been recreated
	}
	// After a crash a static member's id stays taken for one session.
	if lasted := c.trouble(subject, err); errors.Is(err, kerr.UnreleasedInstanceID) && lasted > 2*c.settings.SessionTimeout {
		c.fail(&fault.Error{Err: err, Fix: fault.FixInstanceID})
	}
}

// trouble notes the latest outcome for subject, and ends the run if that is a
// fatal error. It returns how long the subject has been in trouble.
func (c *Consumer) trouble(subject string, err error) time.Duration {
	if fatal := fault.Fatal(err); fatal != nil {
		c.fail(fmt.Errorf("%s: %w", subject, fatal))
		return 0
	}
	return c.problems.Set(subject, err)
}

func byTopic(tps []engine.TopicPartition) Partitions {
	partitions := Partitions{}
	for _, tp := range tps {
		partitions[tp.Topic] = append(partitions[tp.Topic], tp.Partition)
	}
	for _, numbers := range partitions {
		slices.Sort(numbers)
	}
	return partitions
}

func flatten(partitions Partitions) []engine.TopicPartition {
	var tps []engine.TopicPartition
	for topic, numbers := range partitions {
		for _, n := range numbers {
			tps = append(tps, engine.TopicPartition{Topic: topic, Partition: n})
		}
	}
	return tps
}
