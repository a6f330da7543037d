package parallel

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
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
	// retryInterval follows a lookup that failed, other than by a denial.
	retryInterval = 30 * time.Second
	// retentionWarning is the part of the retention at which parked or delayed records become a problem.
	retentionWarning = 0.5
)

// retentionWatcher looks after parked and delayed records, which live only in the
// log. It asks the brokers nothing while no lane is parked and no route has a Delay.
type retentionWatcher struct {
	*shared
	member *group.Member
	routes routes

	lookedUp map[string]lookup // by topic
	startsAt time.Time
	warned   map[engine.TopicPartition]bool
}

// lookup is what is known of a topic's retention, and when it was last asked for.
type lookup struct {
	group.Retention
	at     time.Time
	failed bool
}

// run is the retention watcher's goroutine.
func (w *retentionWatcher) run(stopping context.Context) {
	w.lookedUp = map[string]lookup{}
	delays := slices.ContainsFunc(w.routes.all, func(r *route) bool { return r.delay > 0 })
	for clock.Sleep(stopping, retentionInterval) {
		if delays {
			w.checkDelays(stopping)
		}
		var tps []engine.TopicPartition
		w.core.update(func(e *engine.Engine, _ time.Duration) { tps = e.ParkedLogs() })
		if len(tps)+len(w.warned) == 0 {
			continue
		}
		for topic := range byTopic(tps) {
			w.lookUp(stopping, topic, settingsInterval)
		}
		if time.Since(w.startsAt) >= startsInterval {
			w.startsAt = time.Now()
			w.findStarts(stopping, tps)
		}
		w.warn()
	}
}

// checkDelays makes a problem of each topic whose records wait for much of their retention.
func (w *retentionWatcher) checkDelays(ctx context.Context) {
	var owned []string
	w.core.update(func(e *engine.Engine, _ time.Duration) { owned, _ = e.Topics() })
	for _, topic := range owned {
		delay := w.routes.of(topic).delay
		if delay == 0 {
			continue
		}
		tooShort := func() bool {
			keeps := w.lookedUp[topic].Time
			return keeps > 0 && float64(delay) > retentionWarning*float64(keeps)
		}
		interval := settingsInterval
		if tooShort() {
			interval = startsInterval // so that the cure soon shows
		}
		var err error
		if w.lookUp(ctx, topic, interval); tooShort() {
			err = fmt.Errorf("the Delay is %v and the topic's retention is %v, so records may be deleted before they run; raise %s to at least %d",
				delay, w.lookedUp[topic].Time, w.lookedUp[topic].Setting, 2*delay.Milliseconds())
		}
		w.problems.Set("retention of "+topic, err)
	}
}

// lookUp asks for a topic's retention, unless it has within interval. If that fails, what
// was known before stands. If nothing was, the engine is told why.
func (w *retentionWatcher) lookUp(ctx context.Context, topic string, interval time.Duration) {
	last, known := w.lookedUp[topic]
	if last.failed {
		interval = min(interval, retryInterval)
	}
	if known && time.Since(last.at) < interval {
		return
	}
	retention, err := w.member.Retention(ctx, topic)
	if err != nil {
		retention = last.Retention
	}
	denied := errors.Is(err, kerr.TopicAuthorizationFailed)
	if err != nil && (!known || last.Unanswered || last.Denied) {
		retention.Unanswered, retention.Denied = !denied, denied
	}
	if err != nil && !known && ctx.Err() == nil {
		message := "the topic's retention cannot be read, so parked and delayed records get no warning by their age"
		if denied {
			message += "; grant DescribeConfigs on it"
		}
		w.log.Warn(message, "topic", topic, "error", err)
	}
	w.lookedUp[topic] = lookup{retention, time.Now(), err != nil && !denied}
	w.core.update(func(e *engine.Engine, _ time.Duration) { e.SetRetention(topic, retention.Retention) })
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
				"%d parked records exist only in the log, and the oldest, at offset %d, has used %.0f%% of the topic's retention; free its key or raise %s",
				p.Parked.Records, p.Parked.First, 100*used, cmp.Or(w.lookedUp[p.Topic].Setting, "the retention")))
		}
	}
	for tp := range w.warned {
		if !near[tp] {
			w.problems.Set(subject(tp), nil)
		}
	}
	w.warned = near
}
