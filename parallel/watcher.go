package parallel

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/sluice/sluice/internal/engine"
	"github.com/sluice/sluice/internal/group"
)

// The subjects of problems.
const (
	subjectAssignment = "assignment"
	subjectBrokers    = "brokers"
	subjectCommit     = "commit"
	subjectFetch      = "fetch"
	subjectJoin       = "join"
	subjectGroup      = "group"
	subjectLease      = "lease"
	subjectSets       = "completed sets"
	subjectPatterns   = "topic patterns"
)

func topicSubject(name string) string { return "topic " + name }

const (
	watchInterval = time.Second
	// topicsInterval is how often topics are looked up while all is well.
	topicsInterval = 5 * time.Second
	// joinPatience is how long a join may take before it is a problem.
	joinPatience = 5 * time.Second
)

// watch is the watcher goroutine. It asks the brokers what polls do not tell:
// whether they answer, whether the topics exist and are still the same, and
// where the logs end. It also notices what kgo retries in silence.
func (c *Consumer) watch(ctx context.Context) {
	ticker := time.NewTicker(watchInterval)
	defer ticker.Stop()
	var checked time.Time
	well := true
	for {
		var owned, stale []string
		c.update(func(e *engine.Engine, _ time.Duration) { owned, stale = e.Topics() })
		all := !well || time.Since(checked) >= topicsInterval
		if all {
			if !well {
				c.client.ForceMetadataRefresh() // kgo would find a new topic only minutes later
			}
			well, checked, stale = c.checkTopics(ctx, owned), time.Now(), owned
		}
		if failing := c.checkEnds(ctx, stale, all); failing {
			well = false
		}
		c.recheck(ctx)
		c.checkJoin(ctx)
		select {
		case <-ctx.Done():
			return
		case <-ticker.C:
		case <-c.wakeWatcher:
			checked = time.Time{}
		}
	}
}

// checkTopics reports whether the brokers answer and every topic is there.
func (c *Consumer) checkTopics(ctx context.Context, owned []string) (well bool) {
	consumed := c.cfg.Topics
	if c.settings.Regex {
		consumed = owned
	}
	names := slices.Clone(consumed)
	if c.cfg.DeadLetterTopic != "" {
		names = append(names, c.cfg.DeadLetterTopic)
	}
	topics, err := c.member.Topics(ctx, names)
	if ctx.Err() != nil {
		return false
	}
	c.trouble(subjectBrokers, err)
	well = err == nil
	for name, topic := range topics {
		switch {
		case errors.Is(topic.Err, kerr.UnknownTopicOrPartition):
			topic.Err = fmt.Errorf("it does not exist; create it, or correct its name: %w", topic.Err)
		case topic.Err == nil && slices.Contains(consumed, name):
			topic.Err = c.member.CheckID(name, topic.ID)
		}
		c.trouble(topicSubject(name), topic.Err)
		well = well && topic.Err == nil
	}
	if c.settings.Regex && err == nil {
		if len(c.client.GetConsumeTopics()) == 0 {
			err = errors.New("no topic matches Config.Topics")
		}
		c.trouble(subjectPatterns, err)
	}
	return well && err == nil
}

// checkEnds looks up where the logs of topics end, and reports whether one of
// their partitions cannot be fetched. all marks a round over every owned topic,
// which also looks up where the logs start.
func (c *Consumer) checkEnds(stopping context.Context, topics []string, all bool) (failing bool) {
	var starts, ends kadm.ListedOffsets
	var listErr, first error
	if len(topics) > 0 {
		ctx, cancel := context.WithTimeout(stopping, group.RequestTimeout)
		defer cancel()
		ends, listErr = c.member.Ends(ctx, topics...)
		if all && listErr == nil {
			// A poll in hand may still have records from before the start.
			if starts, listErr = c.member.Starts(ctx, topics...); c.outwaitPoll(ctx) != nil {
				starts = nil
			}
		}
	}
	count := 0
	c.update(func(e *engine.Engine, now time.Duration) {
		for _, tp := range e.Owned() {
			end, listed := ends.Lookup(tp.Topic, tp.Partition)
			if start, ok := starts.Lookup(tp.Topic, tp.Partition); ok && start.Err == nil && start.Offset == end.Offset {
				e.SetStart(now, tp, start.Offset)
			}
			err := end.Err
			if !listed && slices.Contains(topics, tp.Topic) {
				err = listErr
			} else if listed && err == nil && e.SetEnd(tp, end.Offset) {
				err = errUnfetched
			}
			if err != nil {
				count++
				first = cmp.Or(first, fmt.Errorf("%s: %w", tp, err))
			}
		}
	})
	switch {
	case stopping.Err() != nil:
	case count > 0:
		c.problems.Set(subjectFetch, fmt.Errorf("%d partitions cannot be read, such as %w", count, first))
	case all:
		c.problems.Set(subjectFetch, nil)
	}
	return count > 0
}

var errUnfetched = errors.New("it has records, but no fetch brings them; check its leader")

// checkJoin reports a member that waits long for its partitions.
func (c *Consumer) checkJoin(ctx context.Context) {
	var since time.Time
	c.update(func(*engine.Engine, time.Duration) { since = c.outSince })
	if since.IsZero() || time.Since(since) < joinPatience {
		c.problems.Set(subjectJoin, nil)
		return
	}
	err := cmp.Or(c.member.FindCoordinator(ctx),
		errors.New("it may wait for a topic, for another member's drain, or for an open transaction's offsets"))
	if ctx.Err() == nil {
		c.problems.Set(subjectJoin, fmt.Errorf("the member does not have its partitions yet: %w", err))
	}
}
