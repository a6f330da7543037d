package status

import (
	"fmt"
	"slices"
	"strings"

	"github.com/sluice/sluice/internal/report/printable"
	"github.com/sluice/sluice/parallel"
)

// This file has the findings about the member itself.

// The first words of the problems that have verdicts of their own.
const (
	subjectBreaker = "breaker"
	subjectSpared  = "spared"
	subjectStopped = "stopped"
	subjectCrash   = "crash"
	subjectWorkers = "workers"
)

func isAbout(p parallel.Problem, subjects ...string) bool {
	first, _, _ := strings.Cut(p.Subject, " ")
	return slices.Contains(subjects, first)
}

// problemOf returns a route's problem with that subject, or nil.
func (x *examination) problemOf(subject string, r *route) *parallel.Problem {
	for i, p := range x.stats.Problems {
		if p.Subject == subject || p.Subject == subject+" of "+strings.Join(r.Topics, ",") {
			return &x.stats.Problems[i]
		}
	}
	return nil
}

func (x *examination) notRunning() []finding {
	f := finding{Verdict: verdictNotRunning, Level: levelWatch}
	switch x.stats.State {
	case "new":
		f.Title, f.Detail, f.Cure = "Not started.", "The service has yet to start its consumer.", "If that lasts, read the service's log."
	case "stopping":
		f.Title, f.Detail = "Stopping.", "This member finishes its running calls, and other members then take its partitions."
	case "stopped":
		f.Level, f.Title, f.Detail = levelAct, "Stopped.", "This member handles no more records."
		f.Cure = "Read the last error in the service's log, and restart the service."
	default:
		return nil
	}
	return []finding{f}
}

// crashHunt is one finding, however many partitions are searched.
func (x *examination) crashHunt() []finding {
	since, lines := x.now, []string(nil)
	for _, p := range x.stats.Problems {
		if isAbout(p, subjectCrash) {
			if lines = append(lines, p.Subject+": "+p.Error); p.Since.Before(since) {
				since = p.Since
			}
		}
	}
	if lines == nil {
		return nil
	}
	return []finding{{
		Verdict: verdictCrash, Level: levelWatch, Title: "Hunting a crash.", Error: strings.Join(lines, "; "), list: listFindings,
		Detail: "The process keeps dying. The search for a record that kills it has gone on " + x.since(since) + ".",
		Cure:   "Let it go on, though the process may die again: the record is then put aside by itself. If this began with a deploy, roll that back.",
	}}
}

func (x *examination) problems() (found []finding) {
	for _, p := range x.stats.Problems {
		switch {
		case isAbout(p, subjectBreaker, subjectSpared, subjectStopped, subjectCrash), x.now.Sub(p.Since) < lastingProblem:
		case isAbout(p, subjectWorkers):
			found = append(found, finding{
				Verdict: verdictHung, Level: levelAct, Title: "Calls hang.", Error: p.Error,
				Detail: "Calls that do not return have taken up the workers " + x.since(p.Since) + ".", Cure: cureManyHang,
			})
		default:
			found = append(found, finding{
				Verdict: verdictProblem, Level: levelAct, Title: "A problem with the " + printable.Text(p.Subject) + ".", Error: p.Error, list: listFindings,
				Detail: "It has lasted " + x.since(p.Since) + ".", Cure: "Mend what the error names, and work goes on by itself.",
			})
		}
	}
	if len(found) == 0 && !x.ready {
		return []finding{{
			Verdict: verdictNotRunning, Level: levelWatch, Title: "Joining.", Detail: "This member is waiting to be taken into its group.",
			Cure: "If that lasts, check that it can reach the brokers.",
		}}
	}
	return found
}

func (x *examination) paused() []finding {
	if !x.stats.Paused {
		return nil
	}
	return []finding{{
		Verdict: verdictPaused, Level: levelWatch, Title: "Paused.", Cure: "Press Resume when you are ready.",
		Detail: fmt.Sprintf("This member starts no calls, and has %s left to do.", plural(remaining(&x.stats), "record")),
	}}
}

func (x *examination) pausedPartitions() []finding {
	paused := x.partitions(func(p *parallel.PartitionStats) bool { return p.PauseReason == "user" })
	if x.stats.Paused || len(paused) == 0 {
		return nil
	}
	return []finding{{
		Verdict: verdictPaused, Level: levelWatch, Title: are(len(paused), "partition") + " paused.", list: listPartitions,
		Detail: fmt.Sprintf("Someone has paused %s%s %s.", partitionName(paused[0]), andMore(len(paused)-1), x.since(x.now.Add(-paused[0].PausedFor))),
		Cure:   "Press Resume in the list of partitions when you are ready.",
	}}
}

func (x *examination) partitions(chosen func(*parallel.PartitionStats) bool) (some []*parallel.PartitionStats) {
	for i := range x.stats.Partitions {
		if p := &x.stats.Partitions[i]; chosen(p) {
			some = append(some, p)
		}
	}
	return some
}

func remaining(s *parallel.Stats) (sum int64) {
	for _, r := range s.Routes {
		sum += r.Remaining
	}
	return sum
}
