package parallel

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/sluice/sluice/internal/clock"
	"github.com/sluice/sluice/internal/engine"
	"github.com/sluice/sluice/internal/kafka/group"
)

const (
	retentionInterval = 500 * time.Millisecond
	// While a partition has parked lanes, its log's start and its topic's settings
	// are looked up this often.
	startsInterval   = 10 * time.Second
	settingsInterval = 5 * time.Minute
	// retentionWarning is the part of the retention at which parked records become a problem.
	retentionWarning = 0.5
)

// retentionWatcher looks after parked records, which live only in the log. It asks
// the brokers nothing while no lane is parked.
type retentionWatcher struct {
	*shared
	member *group.Member

	lookedUp map[string]time.Time // by topic
	startsAt time.Time
	warned   map[engine.TopicPartition]bool
}

// run is the retention watcher's goroutine.
func (w *retentionWatcher) run(stopping context.Context) {
	w.lookedUp = map[string]time.Time{}
	for clock.Sleep(stopping, retentionInterval) {
		var tps []engine.TopicPartition
		w.core.update(func(e *engine.Engine, _ time.Duration) { tps = e.ParkedLogs() })
		if len(tps)+len(w.warned) == 0 {
			continue
		}
		for topic := range byTopic(tps) {
			w.lookUp(stopping, topic)
		}
		if time.Since(w.startsAt) >= startsInterval {
			w.startsAt = time.Now()
			w.findStarts(stopping, tps)
		}
		w.warn()
	}
}

func (w *retentionWatcher) lookUp(ctx context.Context, topic string) {
	last, known := w.lookedUp[topic]
	if known && time.Since(last) < settingsInterval {
		return
	}
	retention, err := w.member.Retention(ctx, topic)
	if errors.Is(err, kerr.TopicAuthorizationFailed) {
		if !known {
			w.log.Warn("the topic's retention cannot be read, so parked records get no warning by their age; grant DescribeConfigs on it", "topic", topic)
		}
	} else if err != nil {
		return // the watcher reports brokers that do not answer
	}
	w.lookedUp[topic] = time.Now()
	w.core.update(func(e *engine.Engine, _ time.Duration) { e.SetRetention(topic, retention) })
}

func (w *retentionWatcher) findStarts(ctx context.Context, tps []engine.TopicPartition) {
	starts := w.member.Starts(ctx, tps)
	w.core.update(func(e *engine.Engine, now time.Duration) {
		for tp, start := range starts {
			if start.Err == nil {
				e.SetParkedStart(now, tp, start.Offset)
			}
		}
	})
}

// warn makes a problem of each partition whose parked records are near their deletion.
func (w *retentionWatcher) warn() {
	near := map[engine.TopicPartition]bool{}
	subject := func(tp engine.TopicPartition) string { return "retention of " + tp.String() }
	for _, p := range w.core.stats().Partitions {
		if used := p.Parked.RetentionUsed; used >= retentionWarning {
			near[p.TopicPartition] = true
			w.problems.Set(subject(p.TopicPartition), fmt.Errorf(
				"%d parked records exist only in the log, and the oldest, at offset %d, has used %.0f%% of the topic's retention; free its key or raise the retention",
				p.Parked.Records, p.Parked.First, 100*used))
		}
	}
	for tp := range w.warned {
		if !near[tp] {
			w.problems.Set(subject(tp), nil)
		}
	}
	w.warned = near
}
