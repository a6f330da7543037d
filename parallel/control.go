package parallel

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/sluice/sluice/internal/engine"
	"github.com/sluice/sluice/internal/fault"
)

// Pause stops new handler calls on every partition, also on those assigned
// later. Running calls, commits and membership go on. It does not block, and
// may be called before Run.
func (c *Consumer) Pause() {
	c.update(func(e *engine.Engine, now time.Duration) { e.PauseAll(now, true) })
}

// Resume undoes Pause. Partitions paused by PausePartitions stay paused.
func (c *Consumer) Resume() {
	c.update(func(e *engine.Engine, now time.Duration) { e.PauseAll(now, false) })
}

// PausePartitions is Pause for single partitions, owned or not. It binds only
// this member, and outlasts rebalances.
func (c *Consumer) PausePartitions(partitions Partitions) { c.pause(partitions, true) }

// ResumePartitions undoes PausePartitions.
func (c *Consumer) ResumePartitions(partitions Partitions) { c.pause(partitions, false) }

func (c *Consumer) pause(partitions Partitions, paused bool) {
	tps := flatten(partitions)
	c.update(func(e *engine.Engine, now time.Duration) {
		for _, tp := range tps {
			e.Pause(now, tp, paused)
		}
	})
}

// SetConcurrency changes Config.Concurrency. When it falls, running calls go on
// and none starts until fewer than n are left. The watermarks do not change.
func (c *Consumer) SetConcurrency(n int) error {
	if n < 1 || n > maxCount {
		return fmt.Errorf("parallel: SetConcurrency was given %d, want 1 to %d; Pause stops all calls", n, maxCount)
	}
	c.update(func(e *engine.Engine, _ time.Duration) { e.SetConcurrency(n) })
	return nil
}

// Health returns an error for what a restart could mend: Run is not running, or
// for longer than two session timeouts the member has been out of its group or
// unable to commit. An idle or paused consumer, a stuck record and a missing
// topic are healthy, since a restart would change nothing.
func (c *Consumer) Health() error {
	var state string
	var outSince time.Time
	c.update(func(*engine.Engine, time.Duration) { state, outSince = c.state, c.outSince })
	if state != stateRunning {
		return fmt.Errorf("parallel: the consumer is not running: it is %s", state)
	}
	patience, problems := 2*c.settings.SessionTimeout, c.problems.List()
	// A transaction cannot commit while one of its topics is missing.
	if c.transactional() && slices.ContainsFunc(problems, func(p fault.Problem) bool { return errors.Is(p.Err, kerr.UnknownTopicOrPartition) }) {
		return nil
	}
	var causes []error
	for _, p := range problems {
		if slices.Contains([]string{subjectAssignment, subjectCommit, subjectLease}, p.Subject) && time.Since(p.Since) > patience {
			return fmt.Errorf("parallel: the %s has been failing for %v: %w", p.Subject, time.Since(p.Since).Round(time.Second), p.Err)
		}
		causes = append(causes, p.Err)
	}
	// kgo does not join until one of its topics exists.
	noTopic := slices.ContainsFunc(problems, func(p fault.Problem) bool {
		return strings.HasPrefix(p.Subject, topicSubject("")) && p.Subject != topicSubject(c.cfg.DeadLetterTopic)
	})
	if out := time.Since(outSince); !outSince.IsZero() && out > patience && !noTopic {
		return errors.Join(append([]error{fmt.Errorf("parallel: out of the group for %v", out.Round(time.Second))}, causes...)...)
	}
	return nil
}
