package parallel

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"time"

	"golang.org/x/time/rate"

	"github.com/sluice/sluice/internal/engine"
)

const (
	reportInterval = 500 * time.Millisecond
	// repeatAfter is the time between log lines about one lasting condition.
	repeatAfter = 30 * time.Second
	// stuckAfter is the age at which an oldest record is reported, even if its
	// partition still flows.
	stuckAfter = 10 * time.Second
	// maxStuckLines bounds the partitions that one round reports.
	maxStuckLines = 10
)

var (
	errNoAnswer     = errors.New("the coordinator did not answer in time")
	errLeaseExpired = errors.New("no recent commit proves that the member is in its group, so it starts nothing")
)

// logLimits keeps a flood of failing records out of the log.
type logLimits map[engine.NoticeKind]*rate.Limiter

func newLogLimits() logLimits {
	return logLimits{
		engine.FirstFailure: rate.NewLimiter(1, 10),
		engine.Held:         rate.NewLimiter(10, 100),
		engine.DeadLettered: rate.NewLimiter(10, 100),
	}
}

// report is the reporter goroutine. The logger is user code, so the goroutines
// that move records leave it to this one.
func (c *Consumer) report(ctx context.Context) {
	ticker := time.NewTicker(reportInterval)
	defer ticker.Stop()
	limits := newLogLimits()
	wasExpired := false
	logged := map[string]time.Time{}
	due := func(subject string) bool {
		_, recent := logged[subject]
		if !recent {
			logged[subject] = time.Now()
		}
		return !recent
	}
	for {
		select {
		case <-ctx.Done():
			return
		case <-c.wakeReporter:
			c.logNotices(limits)
		case <-ticker.C:
			maps.DeleteFunc(logged, func(_ string, at time.Time) bool { return time.Since(at) >= repeatAfter })
			for _, p := range c.problems.List() {
				// A rebalance refuses a commit now and then.
				if lasted := time.Since(p.Since); lasted >= reportInterval && due(p.Subject) {
					c.log.Warn("waiting out a problem", "subject", p.Subject, "for", lasted.Round(time.Second), "error", p.Err)
				}
			}
			stats := c.engineStats()
			// Whatever holds commits up, and however silently, it shows here.
			if wasExpired && stats.LeaseExpired {
				c.problems.Set(subjectLease, errLeaseExpired)
			} else {
				c.problems.Set(subjectLease, nil)
			}
			wasExpired = stats.LeaseExpired
			c.logStuck(stats, due)
			c.logAbandoned(due)
		}
	}
}

func (c *Consumer) logStuck(stats engine.Stats, due func(subject string) bool) {
	lines := 0
	for _, p := range stats.Partitions {
		message := whyStuck(&p)
		if message == "" || lines == maxStuckLines || !due("stuck "+p.String()+message) {
			continue
		}
		lines++
		c.log.Warn(message, "topic", p.Topic, "partition", p.Partition, "offset", p.Oldest.Offset,
			"state", p.Oldest.Status.String(), "age", p.Oldest.Age.Round(time.Millisecond), "attempts", p.Oldest.Attempts,
			"behind", p.Oldest.Behind, "paused", p.Pause.String(), "error", p.Oldest.LastError)
	}
}

// logAbandoned reports handlers that outlived their partition, since each keeps
// a worker and its lane.
func (c *Consumer) logAbandoned(due func(subject string) bool) {
	var abandoned []engine.Abandoned
	c.update(func(e *engine.Engine, _ time.Duration) { abandoned = e.Abandoned() })
	if len(abandoned) > 0 && due("abandoned") {
		first := abandoned[0]
		c.log.Warn("handlers run on although their partition is gone; they should return when their context ends",
			"count", len(abandoned), "topic", first.Topic, "partition", first.Partition, "offset", first.Offset)
	}
}

// whyStuck returns what to log about p, or nothing if it is only busy.
func whyStuck(p *engine.PartitionStats) string {
	o := p.Oldest
	if o == nil || p.Pause == engine.PausedByUser {
		return ""
	}
	failing := o.LastError != ""
	switch {
	case p.Pause == engine.PausedByMetadata:
		return "a stuck record holds its partition: the completed set is full"
	case p.Pause == engine.PausedByBackpressure && o.Status == engine.WaitDelay:
		return "delayed records fill the buffer and hold their partition: raise MaxBufferedRecords to rate times delay, or give them a topic of their own"
	case p.Pause == engine.PausedByBackpressure && failing && o.Age >= time.Second && p.Counts[engine.WaitWorker]+p.Counts[engine.WaitToken] == 0:
		return "a stuck record holds its partition: the buffer is full"
	case o.Age >= stuckAfter && (failing || o.Status == engine.WaitLane), o.SinceStart >= stuckAfter:
		return "a stuck record holds the commit back"
	}
	return ""
}

func (c *Consumer) logNotices(limits logLimits) {
	var notices []engine.Notice
	c.update(func(e *engine.Engine, _ time.Duration) {
		notices = e.TakeNotices()
		for i, n := range notices {
			if n.Kind != engine.Uncommitted {
				continue
			}
			if n.Err == nil {
				notices[i].Err = errNoAnswer
			}
			if c.state != stateRunning && len(c.failures) < maxNamed {
				c.failures = append(c.failures, fmt.Errorf("parallel: the last commit of %s failed, so records will repeat: %w", n.TopicPartition, notices[i].Err))
			}
		}
	})
	for _, n := range notices {
		if limit := limits[n.Kind]; limit == nil || limit.Allow() {
			c.logNotice(n)
		}
	}
}

func (c *Consumer) logNotice(n engine.Notice) {
	log := c.log.With("topic", n.Topic, "partition", n.Partition)
	switch n.Kind {
	case engine.FirstFailure:
		log.Warn("a record failed and will be retried", "offset", n.Offset, "error", n.Failure.Text, stackOf(n.Failure.Err))
	case engine.Held:
		log.Error("a record failed for good and holds its lane; see Config.DeadLetterTopic", "offset", n.Offset,
			"error", &RecordError{n.Topic, n.Partition, n.Offset, capped{n.Failure}}, stackOf(n.Failure.Err))
	case engine.DeadLettered:
		log.Warn("a record went to the dead-letter topic", "offset", n.Offset, "error", n.Failure.Text, stackOf(n.Failure.Err))
	case engine.Jumped:
		log.Warn("records were deleted before they were read, so the offset jumps", "from", n.From, "to", n.Offset)
	case engine.Rewound:
		log.Warn("the log was truncated or the offset reset, so what follows runs anew", "offset", n.Offset)
	case engine.Keyless:
		log.Warn("records without a key share one lane and leave workers idle; use ordering.Unordered or Config.KeyFunc")
	case engine.MetadataLowered:
		log.Warn("the broker refused the size of a commit's metadata; set Config.MaxMetadataBytes to its offset.metadata.max.bytes", "limit", n.Limit)
	case engine.Uncommitted:
		log.Error("the last commit failed, so records will repeat", "error", n.Err)
	}
}

// capped is a failure's error with its bounded text.
type capped struct{ failure *engine.Failure }

func (c capped) Error() string { return c.failure.Text }
func (c capped) Unwrap() error { return c.failure.Err }

// stackOf returns the stack of a panic, or an attribute that slog leaves out.
func stackOf(err error) slog.Attr {
	if p, ok := errors.AsType[*panicError](err); ok {
		return slog.String("stack", string(p.stack))
	}
	return slog.Attr{}
}
