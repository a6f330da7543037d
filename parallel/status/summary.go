package status

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/sluice/sluice/internal/report/printable"
	"github.com/sluice/sluice/parallel"
)

const (
	// stuckAfter is how long a lane may fail before it is called stuck.
	stuckAfter = 10 * time.Second
	// longCall is how long a call may run before it is pointed out.
	longCall = time.Minute
	// lastingProblem leaves out what an ordinary rebalance causes.
	lastingProblem = 2 * time.Second
)

// The values of summary.Level.
const (
	levelOK    = "ok"
	levelWatch = "watch" // nothing need be done yet, or someone has chosen this
	levelAct   = "act"
)

// summary is the sentence at the top: what is wrong, and what to do.
type summary struct {
	Level string `json:"level"`
	Text  string `json:"text"`
}

func say(level, format string, args ...any) *summary {
	return &summary{level, fmt.Sprintf(format, args...)}
}

// summarize names one thing. A cause comes before what it would bring about.
func summarize(r *report) summary {
	for _, check := range []func(*report) *summary{
		notRunning, problems, paused, outage, stuckLanes, heldPartitions, longCalls, overload, pausedPartitions, passingTrouble,
	} {
		if s := check(r); s != nil {
			return *s
		}
	}
	switch s := &r.Stats; {
	case len(s.Partitions) == 0:
		return *say(levelOK, "All is well: this member is in its group, and has no partitions to work on.")
	case s.Running >= s.Concurrency && s.Waiting.Worker > 0:
		return *say(levelOK, "All is well, but every worker is busy: if the true lag keeps growing, raise the concurrency or add members.")
	}
	for _, l := range r.Stats.Limits {
		if l.Waiting > 0 {
			return *say(levelOK, "All is well, and the limit %q sets the pace for some records.", l.Name)
		}
	}
	return *say(levelOK, "All is well.")
}

func notRunning(r *report) *summary {
	switch r.Stats.State {
	case "new":
		return say(levelWatch, "The consumer has not started: the service has yet to call Run.")
	case "stopping":
		return say(levelWatch, "The consumer is stopping: it finishes its running calls, and other members then take its partitions.")
	case "stopped":
		return say(levelAct, "The consumer has stopped: read the error that Run returned in the service's log, and restart it.")
	}
	return nil
}

func problems(r *report) *summary {
	for _, p := range r.Stats.Problems {
		ofBreaker := p.Subject == "breaker" || strings.HasPrefix(p.Subject, "breaker of ") // outage says more of that
		if lasted := r.Time.Sub(p.Since); lasted >= lastingProblem && !ofBreaker {
			return say(levelAct, "There has been a problem with the %s for %s: mend what its error below names, and work goes on by itself.",
				printable.Text(p.Subject), span(lasted))
		}
	}
	if !r.Ready {
		return say(levelWatch, "This member is waiting to be taken into its group: if that lasts, check that it can reach the brokers.")
	}
	return nil
}

func paused(r *report) *summary {
	if r.Stats.Paused {
		return say(levelWatch, "This member is paused, with %s left to do: resume it when you are ready.", plural(r.Remaining, "record"))
	}
	return nil
}

func outage(r *report) *summary {
	for _, route := range r.Stats.Routes {
		if route.BreakerOpen && len(r.Stats.Routes) > 1 {
			return say(levelAct, "Calls for %s keep failing, so that route's breaker is open and only probes run: mend what the errors below name and skip nothing, since work goes on by itself.",
				strings.Join(route.Topics, ", "))
		}
	}
	if r.Stats.BreakerOpen {
		return say(levelAct, "Calls keep failing, so the breaker is open and only probes run: mend what the errors below name and skip nothing, since work goes on by itself.")
	}
	return nil
}

func overload(r *report) *summary {
	for _, route := range r.Stats.Routes {
		if route.Waiting.Window > 0 && route.Window < r.Stats.Concurrency && len(r.Stats.Routes) > 1 {
			return say(levelWatch, "What the handler of %s calls is overloaded or slow to fail, so only %s of its calls may run at once: give it more room, or wait for it to recover.",
				strings.Join(route.Topics, ", "), grouped(int64(route.Window)))
		}
	}
	if s := &r.Stats; s.Window < s.Concurrency && s.Waiting.Window > 0 {
		return say(levelWatch, "What the handler calls is overloaded or slow to fail, so only %s of %s calls may run at once: give it more room, or wait for it to recover.",
			grouped(int64(s.Window)), grouped(int64(s.Concurrency)))
	}
	return nil
}

func stuckLanes(r *report) *summary {
	stuck := slices.DeleteFunc(slices.Clone(r.Lanes), func(l lane) bool {
		return l.State != "failed" && (l.LastError == "" || r.Time.Sub(l.Since) < stuckAfter)
	})
	if len(stuck) == 0 {
		return nil
	}
	const cure = "mend what its error names and retry it, or skip it."
	first := stuck[0]
	if len(stuck) == 1 {
		return say(levelAct, "%s has been stuck for %s: %s", first.name(), span(r.Time.Sub(first.Since)), cure)
	}
	return say(levelAct, "%s are stuck, the first of them for %s: %s", r.countLanes(stuck), span(r.Time.Sub(first.Since)), cure)
}

func heldPartitions(r *report) *summary {
	if i := slices.IndexFunc(r.Stats.Partitions, held); i >= 0 {
		if p := r.Stats.Partitions[i]; p.Oldest != nil && p.Oldest.Age >= stuckAfter {
			return say(levelAct, "The record at offset %d holds up all of %s/%d: let it finish, or skip it.", p.Oldest.Offset, p.Topic, p.Partition)
		}
	}
	return nil
}

func longCalls(r *report) *summary {
	for _, l := range r.Lanes {
		lasted := r.Time.Sub(l.Since)
		switch {
		case lasted < longCall:
		case l.State == "running" && l.LastError == "":
			return say(levelWatch, "%s has been in one call for %s: if that is too long, skip it, and set a HandlerTimeout.", l.name(), span(lasted))
		case l.State == "lane":
			return say(levelAct, "%s waits for a call that ignored its cancellation: restart this member to end that call.", l.name())
		}
	}
	return nil
}

func pausedPartitions(r *report) *summary {
	n := len(slices.DeleteFunc(slices.Clone(r.Stats.Partitions), func(p parallel.PartitionStats) bool { return p.PauseReason != "user" }))
	if n > 0 {
		return say(levelWatch, "Someone has paused %s of this member: resume when you are ready.", plural(int64(n), "partition"))
	}
	return nil
}

func passingTrouble(r *report) *summary {
	if failing := slices.DeleteFunc(slices.Clone(r.Lanes), func(l lane) bool { return l.LastError == "" }); len(failing) > 0 {
		return say(levelWatch, "%s failed a moment ago and will be tried again: there is nothing to do unless that lasts.", r.countLanes(failing))
	}
	if r.Stats.ParkedLanes > 0 {
		return say(levelWatch, "%s of %s are parked and will run in order: there is nothing to do while that number falls.",
			plural(r.Stats.ParkedRecords, "record"), plural(int64(r.Stats.ParkedLanes), "lane"))
	}
	return nil
}

// name starts a sentence about the lane.
func (l lane) name() string {
	return fmt.Sprintf("The lane at offset %d of %s/%d", l.Offset, l.Topic, l.Partition)
}

// countLanes starts a sentence about some of the listed lanes.
func (r *report) countLanes(some []lane) string {
	if r.MoreLanes {
		return "At least " + plural(int64(len(some)), "lane")
	}
	return plural(int64(len(some)), "lane")
}
