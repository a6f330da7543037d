package status

import (
	"slices"
	"strings"
	"time"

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

// verdict names a kind of finding. The runbook has a section for each.
type verdict string

const (
	verdictWell          verdict = "well"
	verdictCatchingUp    verdict = "catching_up"
	verdictFallingBehind verdict = "falling_behind"
	verdictStuck         verdict = "stuck"
	verdictHung          verdict = "hung"
	verdictOutage        verdict = "outage"
	verdictOverload      verdict = "overload"
	verdictDeadLetters   verdict = "dead_letters"
	verdictStopped       verdict = "partition_stopped"
	verdictPaused        verdict = "paused"
	verdictCrash         verdict = "hunting_crash"
	verdictProblem       verdict = "problem"
	verdictNotRunning    verdict = "not_running"
)

type level string

const (
	levelOK    level = "ok"
	levelWatch level = "watch" // nothing need be done yet, or someone has chosen this
	levelAct   level = "act"
)

// finding is one thing that is going on, and what to do about it.
type finding struct {
	Verdict verdict
	Level   level
	// Title is a few words, and Detail the facts behind them.
	Title, Detail string
	// Error is text from outside that goes with it, if there is any.
	Error string
	Cure  string
	// list is where the page shows more of it.
	list list
}

// facts are all that a diagnosis goes by.
type facts struct {
	now     time.Time
	stats   parallel.Stats
	ready   bool
	history []parallel.Sample
	survey  *survey
	names   names
}

// diagnose returns what is going on, gravest first, and at least one thing. The
// first is the verdict. It is passive: it reads no clock and asks nobody.
//
// Two cures can do harm. A skip drops a healthy record if the fault is the
// downstream's, so it is advised only while other calls are known to succeed. More
// workers make an overload or a flood of failures worse, so they are advised only
// while every worker is busy with calls that succeed.
func diagnose(f facts) []finding {
	x := examine(f)
	if found := x.notRunning(); found != nil {
		return found
	}
	// A cause comes before what it would bring about.
	causes := slices.Concat(x.problems(), x.paused(), x.outages(), x.crashHunt())
	found := slices.Concat(x.stoppedPartitions(), x.deadLetters(), x.downTenants(), x.stoppedTenants(), x.stuckLanes(), x.hungCalls(), x.overloads(), x.pausedPartitions())
	if len(causes) == 0 {
		found = append(found, x.pace(found)...)
	}
	// An overload explains a lag, so it comes first and is as grave.
	if i := slices.IndexFunc(found, is(verdictOverload)); i >= 0 && slices.ContainsFunc(found, is(verdictFallingBehind)) {
		found[i].Level = levelAct
	}
	slices.SortStableFunc(found, func(a, b finding) int { return b.Level.rank() - a.Level.rank() })
	if found = append(causes, found...); len(found) == 0 {
		return []finding{x.well()}
	}
	return found
}

func is(v verdict) func(finding) bool { return func(f finding) bool { return f.Verdict == v } }

func (l level) rank() int { return slices.Index([]level{levelOK, levelWatch, levelAct}, l) }

// examination is the facts, with what several findings need to know of them.
type examination struct {
	facts
	routes []route
	// tenantRoutes has a route of each tenant that is down.
	tenantRoutes map[string]*route
	// troubled: the member has a fault of its own, which may be why anything fails.
	troubled bool
}

// route is one of Stats.Routes, with its lanes that are in trouble.
type route struct {
	parallel.RouteStats
	// of names it at the end of a phrase, as in "calls for orders". It is empty if it is the only one.
	of string
	// stuck and hung are its lanes that keep failing or are in a long call, longest first.
	stuck, hung []*parallel.Lane
	// failing are all those whose latest call has failed, however recently.
	failing []*parallel.Lane
	// refused are those that only wait their turn at a downstream that works, and has too much to do.
	refused []*parallel.Lane
	// down: as far as can be told, none of its calls can succeed.
	down bool
	// spared is the problem that says that its records are not being given up.
	spared *parallel.Problem
}

func examine(f facts) *examination {
	x := &examination{facts: f, routes: make([]route, len(f.stats.Routes))}
	for i, stats := range f.stats.Routes {
		r := &x.routes[i]
		if r.RouteStats = stats; len(x.routes) > 1 {
			r.of = " for " + strings.Join(stats.Topics, ", ")
		}
		r.spared = x.problemOf(subjectSpared, r)
	}
	hunting := len(x.crashHunt()) > 0
	x.troubled = hunting || len(x.problems()) > 0
	routeOf := routesByTopic(&f.stats)
	x.tenantRoutes = map[string]*route{}
	for _, t := range f.survey.tenants {
		if t.State == "down" {
			x.tenantRoutes[t.Name] = nil
		}
	}
	for i := range f.survey.lanes {
		l := &f.survey.lanes[i]
		index, owned := routeOf[l.Topic]
		if !owned {
			continue
		}
		r := &x.routes[index]
		if l.LastError != "" {
			r.failing = append(r.failing, l)
		}
		if _, down := x.tenantRoutes[l.Tenant]; down {
			x.tenantRoutes[l.Tenant] = r
		}
		switch {
		case l.Overloaded && f.now.Sub(r.LastSuccess) < stuckAfter:
			r.refused = append(r.refused, l)
		case isStuck(l, f.now):
			r.stuck = append(r.stuck, l)
		case isHung(l, f.now) && (l.State != "lane" || !hunting): // a hunt makes lanes wait too
			r.hung = append(r.hung, l)
		}
	}
	for i := range x.routes {
		x.routes[i].down = x.routes[i].seemsDown()
	}
	return x
}

func routesByTopic(s *parallel.Stats) map[string]int {
	routes := map[string]int{}
	for _, p := range s.Partitions {
		routes[p.Topic] = p.Route
	}
	return routes
}

func isStuck(l *parallel.Lane, now time.Time) bool {
	return l.State == "failed" || l.LastError != "" && now.Sub(l.Since) >= stuckAfter
}

func isHung(l *parallel.Lane, now time.Time) bool {
	return !l.CallStarted.IsZero() && now.Sub(l.CallStarted) >= longCall
}

func (r *route) overloaded() bool {
	return !r.down && (r.Narrowed && r.Waiting.Window > 0 || len(r.refused) > 0)
}

// seemsDown also knows an outage that opens no breaker, as one on few lanes does:
// several lanes have begun to fail, and no call has succeeded since. A tenant's lanes count as one.
func (r *route) seemsDown() bool {
	all, suspects, counted := 0, 0, map[string]bool{}
	for _, l := range r.stuck {
		if suspects >= 3 {
			break
		}
		if counted[l.Tenant] {
			continue
		}
		if all, counted[l.Tenant] = all+1, l.Tenant != ""; l.State != "failed" && !l.Since.Before(r.LastSuccess) {
			suspects++
		}
	}
	return r.BreakerOpen || r.spared != nil || suspects >= 3 || suspects == 2 && all == 2
}

// works reports whether r's downstream has lately been seen to work, and after a
// lane's trouble began. Only then is that trouble known to be the lane's own.
func (x *examination) works(r *route, since time.Time) bool {
	return !x.troubled && !r.down && !r.overloaded() && r.LastSuccess.After(since) && x.now.Sub(r.LastSuccess) < longCall
}

// since says how long something has lasted, with the time of day at which it began.
func (x *examination) since(t time.Time) string {
	return "for " + span(x.now.Sub(t)) + ", since " + clock(t, x.now)
}

func (x *examination) well() finding {
	f := finding{Verdict: verdictWell, Level: levelOK, Title: "All is well."}
	failing := 0
	for _, group := range x.survey.errors {
		failing += group.Lanes
	}
	limit := slices.IndexFunc(x.stats.Limits, func(l parallel.LimitStats) bool { return l.Waiting > 0 })
	switch {
	case len(x.stats.Partitions) == 0:
		f.Detail = "This member is in its group, and has no partitions to work on."
	case failing > 0:
		f.Detail = plural(failing, "lane") + " failed a moment ago and will be tried again."
	case limit >= 0:
		f.Detail = "The limit " + quoted(x.stats.Limits[limit].Name) + " sets the pace for some records."
	case slices.ContainsFunc(x.stats.Partitions, func(p parallel.PartitionStats) bool { return p.NotDue > 0 }):
		f.Detail = "Some records are waiting for their time, and the others are handled as they come."
	default:
		f.Detail = "Records are handled as they come."
	}
	return f
}
