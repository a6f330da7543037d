package parallel

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"math"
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
	// hangInterval is the time between counts of the calls that hang.
	hangInterval = 5 * time.Second
	// maxStuckLines bounds the partitions that one round reports.
	maxStuckLines = 10
)

var (
	errNoAnswer     = errors.New("the coordinator did not answer in time")
	errLeaseExpired = errors.New("no recent commit proves that the member is in its group, so it starts nothing")
)

// reporter logs what the engine notices, the problems that last, and stuck
// records. The logger is user code and may be slow, so the goroutines that move
// records leave the logging to this one.
type reporter struct {
	*shared
	limiter *rate.Limiter // Config.Limiter, or nil
	// limits keep a flood of failing records out of the log.
	limits map[engine.NoticeKind]*rate.Limiter
	// logged is when each lasting condition was logged, within the last repeatAfter.
	logged map[string]time.Time
	// leaseWasExpired is what the round before this one saw.
	leaseWasExpired bool
	hangsCounted    time.Time
}

func newReporter(s *shared, limiter *rate.Limiter) *reporter {
	return &reporter{shared: s, limiter: limiter, logged: map[string]time.Time{}, limits: map[engine.NoticeKind]*rate.Limiter{
		engine.FirstFailure:  rate.NewLimiter(1, 10),
		engine.Held:          rate.NewLimiter(10, 100),
		engine.TenantsParked: rate.NewLimiter(1, 10),
		engine.TenantDown:    rate.NewLimiter(1, 10),
		engine.TenantBack:    rate.NewLimiter(1, 10),
		engine.HuntBegan:     rate.NewLimiter(1, 10),
		engine.HuntEnded:     rate.NewLimiter(1, 10),
		engine.Parked:        rate.NewLimiter(1, 10),
		engine.DeadLettered:  rate.NewLimiter(10, 100),
	}}
}

// run is the reporter goroutine.
func (r *reporter) run(ctx context.Context) {
	ticker := time.NewTicker(reportInterval)
	defer ticker.Stop()
	for {
		select {
		case <-ctx.Done():
			return
		case <-r.core.wakeReporter:
			r.logNotices()
		case <-ticker.C:
			maps.DeleteFunc(r.logged, func(_ string, at time.Time) bool { return time.Since(at) >= repeatAfter })
			r.logProblems()
			stats := r.core.stats()
			r.checkLease(stats.LeaseExpired)
			r.checkLimiter(stats.Counts[engine.WaitToken])
			r.checkHangs()
			r.logOutages(&stats)
			r.logStuck(stats)
			r.logAbandoned()
		}
	}
}

// due reports whether to log a condition now. If so, it counts it as logged.
func (r *reporter) due(condition string) bool {
	_, recent := r.logged[condition]
	if !recent {
		r.logged[condition] = time.Now()
	}
	return !recent
}

// logProblems leaves out those that have only just begun, since a rebalance
// refuses a commit now and then.
func (r *reporter) logProblems() {
	for _, p := range r.problems.List() {
		if lasted := time.Since(p.Since); lasted >= reportInterval && r.due(p.Subject) {
			r.log.Warn("waiting out a problem", "subject", p.Subject, "for", lasted.Round(time.Second), "error", p.Err)
		}
	}
}

// checkLease makes a problem of a lease that is expired in two rounds in a row.
// That shows whatever holds commits up, even if it gives no error.
func (r *reporter) checkLease(expired bool) {
	if expired && r.leaseWasExpired {
		r.problems.Set(subjectLease, errLeaseExpired)
	} else {
		r.problems.Set(subjectLease, nil)
	}
	r.leaseWasExpired = expired
}

// checkLimiter makes a problem of records that wait for a token that will not come.
func (r *reporter) checkLimiter(waiting int) {
	var err error
	if r.limiter != nil && waiting > 0 {
		if limit, burst := r.limiter.Limit(), r.limiter.Burst(); limit != rate.Inf && (limit <= 0 || math.IsNaN(float64(limit)) || burst < 1) {
			err = fmt.Errorf("Config.Limiter has a rate of %v and a burst of %d, so no call starts; raise them, or use Pause to stop calls", limit, burst)
		}
	}
	r.problems.Set(subjectLimiter, err)
}

// checkHangs makes a problem of calls that hang, once they cost many workers.
func (r *reporter) checkHangs() {
	if time.Since(r.hangsCounted) < hangInterval {
		return
	}
	r.hangsCounted = time.Now()
	var h hangs
	r.core.locked(func() { h = r.core.pool.hangs(r.core.now(), suspectedHang) })
	r.problems.Set(subjectWorkers, h.problem(r.core.pool.routes))
}

// logOutages tells of those that last. Each opening of a breaker has a line already.
func (r *reporter) logOutages(stats *engine.Stats) {
	for _, p := range lastingProblems(stats) {
		if lasted := time.Since(p.Since); lasted >= repeatAfter && r.due(p.Subject) {
			r.log.Warn("waiting out a problem", "subject", p.Subject, "for", lasted.Round(time.Second), "error", p.Error)
		}
	}
}

func (r *reporter) logStuck(stats engine.Stats) {
	var longCall time.Duration
	r.core.locked(func() { longCall = suspectedHang.after(r.core.pool.times.longest, 0) })
	lines := 0
	for _, p := range stats.Partitions {
		message := whyStuck(&p, longCall)
		if why := p.Parked.Obstacle; message != "" && why != engine.NoObstacle {
			message += ", and " + why.String()
		}
		if message == "" || lines == maxStuckLines || !r.due("stuck "+p.String()+message) {
			continue
		}
		lines++
		r.log.Warn(message, "topic", p.Topic, "partition", p.Partition, "offset", p.Oldest.Offset,
			"state", p.Oldest.Status.String(), "age", p.Oldest.Age.Round(time.Millisecond), "attempts", p.Oldest.Attempts,
			"behind", p.Oldest.Behind, "paused", p.Pause.String(), "error", p.Oldest.LastError)
	}
}

// logAbandoned reports handlers that outlived their partition or a skip, since each
// keeps a worker and its lane.
func (r *reporter) logAbandoned() {
	var abandoned []engine.Abandoned
	r.core.update(func(e *engine.Engine, _ time.Duration) { abandoned = e.Abandoned() })
	if len(abandoned) > 0 && r.due("abandoned") {
		first := abandoned[0]
		r.log.Warn("handlers run on although their partition is gone or their record is skipped; they should return when their context ends",
			"count", len(abandoned), "topic", first.Topic, "partition", first.Partition, "offset", first.Offset)
	}
}

// whyStuck returns what to log about p, or nothing if it is only busy.
// A handler call is stuck once it has run for longCall.
func whyStuck(p *engine.PartitionStats, longCall time.Duration) string {
	o := p.Oldest
	if o == nil || p.Pause == engine.PausedByUser {
		return ""
	}
	failing := o.LastError != ""
	switch {
	case p.Pause == engine.PausedByMetadata:
		return "a stuck record holds its partition: the completed set is full"
	case p.Pause == engine.PausedByBackpressure && failing && o.Age >= time.Second && p.Counts[engine.WaitWorker]+p.Counts[engine.WaitToken] == 0:
		return "a stuck record holds its partition: the buffer is full"
	case o.Age >= stuckAfter && (failing || o.Status == engine.WaitLane), o.Status == engine.WaitOutput && o.SinceStart >= stuckAfter:
		return "a stuck record holds the commit back"
	case o.SinceStart >= longCall:
		return "a stuck record holds the commit back: its call has run far longer than any other; find what it waits for, or set Config.HandlerTimeout"
	}
	return ""
}
