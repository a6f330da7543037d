package parallel

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/sluice/sluice/internal/engine"
	"github.com/sluice/sluice/internal/report/fault"
)

// Health returns an error for what a restart could mend:
//
//   - Run is not running, or has begun to stop.
//   - For longer than two session timeouts the member has been out of its group
//     or unable to commit.
//   - Most workers have each been in one call for ten minutes, for ten times the
//     longest call of the last day or two, and for twice Config.HandlerTimeout. Or calls are
//     running, and none has returned for that long.
//
// An idle or paused consumer, a record that keeps failing, a missing topic or leader,
// and the drain of a rebalance are healthy.
func (c *Consumer) Health() error {
	var v vitals
	c.core.update(func(_ *engine.Engine, now time.Duration) {
		v.state, v.outFor = c.life.state, c.owned.outFor(time.Now())
		v.quietFor, v.longestCall = c.core.pool.times.quietFor(now), c.core.pool.times.longest
		v.hangs = c.core.pool.hangs(now, certainHang)
	})
	v.problems = c.problems.List()
	return c.health.check(v, time.Now())
}

// Ready returns nil while the member is in its group and is not stopping, with or
// without partitions. It is for a readiness probe, so that a rolling deploy waits
// for each new member to join. A pause or a stuck lane does not change it.
func (c *Consumer) Ready() error {
	var state string
	var out bool
	c.core.update(func(e *engine.Engine, _ time.Duration) {
		// One that waits for more partitions, and works on its others meanwhile, is in.
		state, out = c.life.state, !c.owned.joined() && len(e.Owned()) == 0
	})
	switch {
	case state != StateRunning:
		return fmt.Errorf("parallel: the consumer is not running: it is %s", state)
	case out:
		return errors.New("parallel: the member has yet to join its group")
	}
	for _, p := range c.problems.List() {
		if p.Subject == subjectLease {
			return fmt.Errorf("parallel: %w", p.Err)
		}
	}
	return nil
}

// vitals are the facts that health goes by.
type vitals struct {
	state  string
	outFor time.Duration // how long the member has waited for its partitions
	// quietFor is how long calls have run without one of them returning.
	quietFor, longestCall time.Duration
	hangs                 hangs
	problems              []fault.Problem
}

// health decides whether a restart could help. It is passive.
type health struct {
	// patience is how long the member may be out of its group or unable to commit.
	patience         time.Duration
	transactional    bool
	deadLetterTopics []string
	handlerTimeout   time.Duration
}

func (h health) check(v vitals, now time.Time) error {
	if v.state != StateRunning {
		return fmt.Errorf("parallel: the consumer is not running: it is %s", v.state)
	}
	if v.quietFor > certainHang.after(v.longestCall, h.handlerTimeout) {
		return fmt.Errorf("parallel: no handler call has returned for %v, and the longest before that took %v",
			v.quietFor.Round(time.Second), v.longestCall.Round(time.Millisecond))
	}
	if 2*v.hangs.all > v.hangs.workers {
		return fmt.Errorf("parallel: the calls of %d of %d workers have run for over %v, and the longest that returned took %v",
			v.hangs.all, v.hangs.workers, certainHang.after(v.longestCall, 0).Round(time.Second), v.longestCall.Round(time.Millisecond))
	}
	// A transaction cannot commit the offsets of a topic that is missing.
	if h.transactional && slices.ContainsFunc(v.problems, func(p fault.Problem) bool {
		return errors.Is(p.Err, kerr.UnknownTopicOrPartition) && (p.Subject == subjectCommit || h.ofConsumedTopic(p))
	}) {
		return nil
	}
	var causes []error
	for _, p := range v.problems {
		if slices.Contains([]string{subjectCommit, subjectLease}, p.Subject) && now.Sub(p.Since) > h.patience {
			return fmt.Errorf("parallel: the %s has been failing for %v: %w", p.Subject, now.Sub(p.Since).Round(time.Second), p.Err)
		}
		causes = append(causes, p.Err)
	}
	// kgo does not join until one of its topics exists.
	if v.outFor > h.patience && !slices.ContainsFunc(v.problems, h.ofConsumedTopic) {
		return errors.Join(append([]error{fmt.Errorf("parallel: out of the group for %v", v.outFor.Round(time.Second))}, causes...)...)
	}
	return nil
}

func (h health) ofConsumedTopic(p fault.Problem) bool {
	topic, ofTopic := strings.CutPrefix(p.Subject, topicSubject(""))
	return ofTopic && !slices.Contains(h.deadLetterTopics, topic)
}
