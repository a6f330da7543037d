package parallel

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/sluice/sluice/internal/engine"
	"github.com/sluice/sluice/internal/group"
)

// The subjects of problems.
const (
	subjectAssignment = "assignment"
	subjectBrokers    = "brokers"
	subjectCommit     = "commit"
	subjectGroup      = "group"
	subjectPatterns   = "topic patterns"
)

func topicSubject(name string) string { return "topic " + name }

const (
	watchInterval = time.Second
	// topicsInterval is how often topics are looked up while all is well.
	topicsInterval = 5 * time.Second
)

// watch is the watcher goroutine. It asks the brokers what polls do not tell:
// whether they answer, whether the topics exist and are still the same, and
// where the logs of paused partitions end.
func (c *Consumer) watch(ctx context.Context) {
	ticker := time.NewTicker(watchInterval)
	defer ticker.Stop()
	var checked time.Time
	well := true
	for {
		var owned, stale []string
		c.update(func(e *engine.Engine, _ time.Duration) { owned, stale = e.Topics() })
		if !well || time.Since(checked) >= topicsInterval {
			wasWell := well
			if well, checked = c.checkTopics(ctx, owned), time.Now(); well && !wasWell {
				c.client.ForceMetadataRefresh()
			}
		}
		if len(stale) > 0 {
			c.refreshEnds(ctx, stale)
		}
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

func (c *Consumer) refreshEnds(ctx context.Context, topics []string) {
	ctx, cancel := context.WithTimeout(ctx, group.RequestTimeout)
	defer cancel()
	ends, _ := c.member.Ends(ctx, topics...) // checkTopics reports brokers that do not answer
	c.update(func(e *engine.Engine, _ time.Duration) {
		for topic, partitions := range ends {
			for partition, end := range partitions {
				if end.Err == nil {
					e.SetEnd(engine.TopicPartition{Topic: topic, Partition: partition}, end.Offset)
				}
			}
		}
	})
}
