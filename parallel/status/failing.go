package status

import (
	"fmt"
	"slices"

	"github.com/sluice/sluice/parallel"
)

// This file has the findings about calls that fail or hang.

const (
	// Dead letters are flowing once there are so many in a minute, and they are
	// that share of what is finished.
	flowingLetters = 3
	flowingShare   = 0.05

	cureManyHang = "Find what those calls wait for, and give the calls a time limit. A restart ends them, and loses no record."
)

func (x *examination) outages() (found []finding) {
	for i := range x.routes {
		r := &x.routes[i]
		if !r.down {
			continue
		}
		f := finding{
			Verdict: verdictOutage, Level: levelAct, Title: "An outage.", list: listErrors,
			Cure: "Mend what the error names, and skip nothing: the records are kept, and work goes on by itself.",
		}
		switch breaker := x.problemOf(subjectBreaker, r); {
		case breaker != nil:
			f.Detail, f.Error = fmt.Sprintf("Every call%s has failed %s, so only a few go out to test for its end.", r.of, x.since(breaker.Since)), breaker.Error
		case r.spared != nil:
			f.Detail, f.Error = fmt.Sprintf("Most calls%s have failed %s, so their records are not given up.", r.of, x.since(r.spared.Since)), r.spared.Error
			f.Cure += " If so many records are really bad, deploy a handler that rejects them for good."
		case len(r.stuck) > 0:
			began := slices.IndexFunc(r.stuck, func(l *parallel.Lane) bool { return !l.Since.Before(r.LastSuccess) })
			f.Detail = fmt.Sprintf("No call%s has succeeded %s, and %s failing.", r.of, x.since(r.stuck[max(0, began)].Since), are(len(r.stuck), "lane"))
		}
		if len(r.failing) > 0 { // a problem's own words are for a programmer
			f.Error, _ = x.survey.commonest(r.failing)
		}
		found = append(found, f)
	}
	return found
}

// isStopped reports whether stuck records keep a partition's other records from running.
func isStopped(p *parallel.PartitionStats) bool {
	o := p.Oldest
	if o == nil || o.Age < stuckAfter || p.Backlog > 0 || p.Throttled > 0 || o.LastError == "" && (o.State != "running" || o.Age < longCall) {
		return false
	}
	return p.PauseReason == "metadata" || p.PauseReason == "backpressure" && p.Unfetched > 0
}

func (x *examination) stoppedPartitions() []finding {
	stopped := x.partitions(func(p *parallel.PartitionStats) bool { return isStopped(p) && !x.routes[p.Route].down })
	if len(stopped) == 0 {
		return nil
	}
	p := stopped[0]
	f := finding{Verdict: verdictStopped, Level: levelAct, Title: "A partition has stopped.", Error: p.Oldest.LastError}
	if len(stopped) > 1 {
		f.Title = plural(len(stopped), "partition") + " have stopped."
	}
	why := "Stuck records fill its buffer"
	if p.PauseReason == "metadata" {
		why = "It has more stuck records than its commit can list"
	}
	f.Detail = fmt.Sprintf("Healthy records wait too, on %s%s. %s, the oldest of them stuck %s.",
		partitionName(p), andMore(len(stopped)-1), why, x.since(x.now.Add(-p.Oldest.Age)))
	f.Cure = "Mend what the error names; more workers will not help. To keep it from happening again, make what fails together one tenant, give records up sooner, or use a retry topic."
	return []finding{f}
}

func (x *examination) deadLetters() (found []finding) {
	i := slices.IndexFunc(x.history, func(s parallel.Sample) bool { return s.Routes != nil })
	if i < 0 {
		return nil
	}
	then := x.history[i]
	for i, r := range x.routes {
		skipped := r.Skipped - then.Routes[i].Skipped // an operator knows of those
		letters, finished := r.DeadLetters-then.Routes[i].DeadLetters-skipped, r.Finished-then.Routes[i].Finished-skipped
		if letters < flowingLetters || float64(letters) < flowingShare*float64(finished) {
			continue
		}
		f := finding{
			Verdict: verdictDeadLetters, Level: levelWatch, Title: "Dead letters are flowing.", Error: r.LastDeadLetter,
			Detail: fmt.Sprintf("%s of the %s%s that finished in the last %s went to the dead-letter topic.", grouped(letters), plural(max(letters, finished), "record"), r.of, span(x.now.Sub(then.Time))),
			Cure:   "If those records are sound, press Pause to stop the flow, and mend what the error names. Then send them back with “sluice redrive”.",
		}
		if 2*letters >= finished {
			f.Level = levelAct
		}
		found = append(found, f)
	}
	return found
}

func (x *examination) stuckLanes() []finding {
	var stuck []*parallel.Lane
	var records int64
	own := true // their trouble is known to be theirs
	for i := range x.routes {
		if r := &x.routes[i]; !r.down {
			for _, l := range r.stuck {
				if _, down := x.tenantRoutes[l.Tenant]; down {
					continue
				}
				stuck, records = append(stuck, l), records+1+l.Behind
				own = own && (l.State == "failed" || l.Attempts > 0 && x.works(r, l.Since))
			}
		}
	}
	if len(stuck) == 0 {
		return nil
	}
	bySince := func(a, b *parallel.Lane) int { return a.Since.Compare(b.Since) }
	first, latest := slices.MinFunc(stuck, bySince), slices.MaxFunc(stuck, bySince)
	f := finding{Verdict: verdictStuck, Level: levelAct, Title: are(len(stuck), "lane") + " stuck."}
	text, sharing := x.survey.commonest(stuck)
	switch f.Error = text; {
	case len(stuck) == 1:
		f.Detail = fmt.Sprintf("%s has been failing %s, and holds %s.", sentence(x.names.lane(first)), x.since(first.Since), plural(records, "record"))
	case sharing == len(stuck):
		f.Detail = fmt.Sprintf("They hold %s. The first has been failing %s, and the latest is %s. All have this error.", plural(records, "record"), x.since(first.Since), x.names.lane(latest))
	default:
		f.Detail = fmt.Sprintf("They hold %s. The first has been failing %s, and the latest is %s. Of their errors, %s this one.",
			plural(records, "record"), x.since(first.Since), x.names.lane(latest), counted(sharing, "has", "have"))
		if len(stuck) > pageSize {
			f.list = listErrors
		}
	}
	f.Cure = "Mend what the error names, and press Retry. Nothing shows that the fault lies with the records, so keep them."
	if own {
		f.Cure = "Mend what the error names, and press Retry. If a record itself is bad, skip it."
	}
	return []finding{f}
}

func (x *examination) hungCalls() (found []finding) {
	for i := range x.routes {
		r := &x.routes[i]
		if len(r.hung) == 0 {
			continue
		}
		first := slices.MinFunc(r.hung, func(a, b *parallel.Lane) int { return a.CallStarted.Compare(b.CallStarted) })
		f := finding{
			Verdict: verdictHung, Level: levelWatch, Title: counted(len(r.hung), "call is", "calls are") + " taking long.",
			Detail: fmt.Sprintf("%s has been in one call %s.", sentence(x.names.lane(first)), x.since(first.CallStarted)),
			Cure:   "There is nothing to do if such calls are usual. " + cureManyHang,
		}
		switch {
		case first.State == "lane":
			f.Level, f.Title = levelAct, "A call hangs."
			f.Detail = fmt.Sprintf("%s waits for a call that ignored its cancellation, and has run %s.", sentence(x.names.lane(first)), x.since(first.CallStarted))
			f.Cure = "Restart this member to end that call."
		case first.State == "output":
			f.Level, f.Title = levelAct, "Output is not being written."
			f.Detail = fmt.Sprintf("%s has waited for Kafka to take its output %s.", sentence(x.names.lane(first)), x.since(first.CallStarted))
			f.Cure = "Check that the topic that it writes to exists and has a leader."
		case len(r.hung) == 1 && x.works(r, first.CallStarted):
			f.Cure = "If that is too long, give the calls a time limit. To cancel this one and drop its record, skip it."
		}
		found = append(found, f)
	}
	return found
}

func (x *examination) overloads() (found []finding) {
	for i := range x.routes {
		r := &x.routes[i]
		if !r.overloaded() {
			continue
		}
		f := finding{
			Verdict: verdictOverload, Level: levelWatch, Title: "The downstream is overloaded.", list: listErrors,
			Detail: fmt.Sprintf("It refuses calls%s or is slow to answer, so only %s of %s may run at once.", r.of, grouped(r.Window), grouped(x.stats.Concurrency)),
			Cure:   "Give the downstream more room, or wait for it to recover. More workers or members would make it worse.",
		}
		if f.Error, _ = x.survey.commonest(r.refused); !r.Narrowed {
			f.Detail = fmt.Sprintf("It has refused the latest call%s of %s, which will be tried again.", r.of, plural(len(r.refused), "lane"))
		}
		found = append(found, f)
	}
	return found
}
