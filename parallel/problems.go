package parallel

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"github.com/sluice/sluice/internal/engine"
	"github.com/sluice/sluice/internal/report/fault"
)

// The subjects of problems.
const (
	subjectAssignment = "assignment"
	subjectBackoff    = "backoff"
	subjectBrokers    = "brokers"
	subjectCommit     = "commit"
	subjectEnd        = "end of the logs"
	subjectFetch      = "fetch"
	subjectJoin       = "join"
	subjectGroup      = "group"
	subjectLease      = "lease"
	subjectLimiter    = "limiter"
	subjectPatterns   = "topic patterns"
	subjectWorkers    = "workers"
)

func topicSubject(name string) string { return "topic " + name }

func partitionSubject(tp engine.TopicPartition) string { return "partition " + tp.String() }

// problems holds the faults that the Consumer is waiting out.
type problems struct {
	fault.Board
	fail func(error) // ends the run
}

// report is Set for an error that may be fatal, in which case it ends the run.
// A denial is fatal once it has lasted.
// It returns how long the subject has had a problem. core.mu must not be held.
func (p *problems) report(subject string, err error) time.Duration {
	if fatal := p.Fatal(subject, err); fatal != nil {
		p.fail(fmt.Errorf("%s: %w", subject, fatal))
		return 0
	}
	return p.Set(subject, err)
}

// lastingProblems are those that the engine knows of. They are no faults of the member, so Health does not go by them.
func lastingProblems(s *engine.Stats) []Problem {
	return append(crashProblems(s), outageProblems(s)...)
}

// outageProblems lists the open breakers, the routes that spare records and the partitions and tenants that have stopped.
func outageProblems(s *engine.Stats) (list []Problem) {
	add := func(subject, route string, lasted time.Duration, text string) {
		if route != "" {
			subject += " of " + route
		}
		list = append(list, Problem{Subject: subject, Error: text, Since: time.Now().Add(-lasted)})
	}
	for _, b := range s.Breakers {
		add("breaker", b.Route, b.OpenFor, "the breaker is open, since every call fails: "+b.LastError)
	}
	for _, r := range s.Routes {
		if r.Spared.Records > 0 {
			add("spared", r.Name, r.Spared.For, fmt.Sprintf("too few calls succeed to tell bad records from an outage, so records that are out of attempts or time "+
				"are retried and not given up (%d now); if they are simply bad, return Permanent for them, skip them, or set DisableBreaker: %s",
				r.Spared.Records, r.Spared.LastError))
		}
	}
	if stopped := slices.DeleteFunc(slices.Clone(s.Partitions), func(p engine.PartitionStats) bool { return !hasStopped(&p) }); len(stopped) > 0 {
		longest := slices.MaxFunc(stopped, func(a, b engine.PartitionStats) int { return cmp.Compare(a.PausedFor, b.PausedFor) })
		add("stopped partitions", "", longest.PausedFor, fmt.Sprintf("stuck records hold up %s (%d partitions in all), since %s; mend or skip them, "+
			"and against the next time set a TenantHeader or TenantFunc that names their cause, a shorter RetryFor, or retry topics: %s",
			longest.TopicPartition, len(stopped),
			cmp.Or(longest.Parked.Obstacle.String(), "they fill its buffer or its completed set and share no key or tenant that could be parked"), longest.Oldest.LastError))
	}
	if stopped := slices.DeleteFunc(slices.Clone(s.Partitions), func(p engine.PartitionStats) bool { return p.Parked.Stopped.Tenants == 0 }); len(stopped) > 0 {
		longest := slices.MaxFunc(stopped, func(a, b engine.PartitionStats) int { return cmp.Compare(a.Parked.Stopped.For, b.Parked.Stopped.For) })
		add("stopped tenants", "", longest.Parked.Stopped.For, fmt.Sprintf("on %s (%d partitions in all) a parked tenant has as many stuck records as "+
			"its part of the commit can list, so its later records wait; mend or skip the stuck ones, and against the next time set a shorter RetryFor, or retry topics: %s",
			longest.TopicPartition, len(stopped), longest.Parked.Stopped.LastError))
	}
	return list
}

// hasStopped reports whether stuck records hold a partition up because they cannot be parked.
func hasStopped(p *engine.PartitionStats) bool {
	const lasting = 5 * time.Second
	mostFail := p.Unfetched > 0 && 2*(p.Counts[engine.WaitBackoff]+p.Counts[engine.WaitTenant]+p.Counts[engine.Failed]) > p.Records
	unparkable := p.Pause == engine.PausedByMetadata || p.Pause == engine.PausedByBackpressure && (p.Parked.Obstacle != engine.NoObstacle || mostFail)
	return unparkable && p.PausedFor >= lasting && p.Oldest != nil && p.Oldest.LastError != ""
}
