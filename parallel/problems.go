package parallel

import (
	"fmt"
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

// subjectBreaker is the subject of an open breaker. That is no fault of the member,
// so it is not among the problems that Health goes by.
const subjectBreaker = "breaker"

func breakerProblem(b engine.Breaker) Problem {
	subject := subjectBreaker
	if b.Route != "" {
		subject += " of " + b.Route
	}
	return Problem{
		Subject: subject, Since: time.Now().Add(-b.OpenFor),
		Error: "the breaker is open, since every call fails: " + b.LastError,
	}
}
