package parallel

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/sluice/sluice/internal/engine"
	"github.com/sluice/sluice/internal/kafka/group"
)

// countPartitions tells the engine how large the consumed topics are, if a limit
// is shared by the group. topics is what the watcher has just looked up.
func (w *watcher) countPartitions(ctx context.Context, consumed []string, topics map[string]group.Topic) {
	var needed bool
	if w.core.update(func(e *engine.Engine, _ time.Duration) { needed = e.SharesLimits() }); !needed {
		return
	}
	if w.patterns { // other members may own all of a topic that matches
		consumed = slices.Compact(slices.Sorted(slices.Values(append(w.client.GetConsumeTopics(), consumed...))))
		var err error
		if topics, err = w.member.Topics(ctx, consumed); err != nil {
			return
		}
	}
	sizes := map[string]int{}
	for _, name := range consumed {
		if topic := topics[name]; topic.Err == nil {
			sizes[name] = len(topic.Leaders)
		} else if !errors.Is(topic.Err, kerr.UnknownTopicOrPartition) {
			sizes[name] = -1
		}
	}
	w.core.update(func(e *engine.Engine, now time.Duration) { e.SetTopicSizes(now, sizes) })
}
