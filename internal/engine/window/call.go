package window

import (
	"math"
	"time"
)

// Call describes a call that starts.
type Call struct {
	Records int
	// First is true if none of its records has spent an attempt, and its failure
	// would be news.
	First bool
	// Slow is true if it has a slow lane, and Spared if it has a spared record.
	Slow, Spared bool
	Probe        bool
}

// Ticket stands for a running call.
type Ticket struct {
	breaker, evidence Mark
	size              float64 // of the window, as refusals had left it
	slow, spared      bool
	extra             bool // see overdueAt
}

// Result is what a call says about the downstream. A batch can say several
// things. The zero value says nothing, as a requested retry and a cancelled call do.
type Result struct {
	// Failed stands for a plain error, Refused for overload, and Rejected for a
	// permanent failure. A call that TimedOut has also Failed.
	Succeeded, Failed, TimedOut, Refused, Rejected bool
	// Refusals is how often the lane had been refused before this call.
	Refusals int
	Took     time.Duration

	first, second int // the scores of those attempts
	// Joined counts the records that have come to wait behind others in their lanes since
	// the last result. Recovered says that a lane succeeded which had been failing.
	Joined    int
	Recovered bool
	// Only a route with tenants sets these. Bystander says that one has succeeded that was not
	// refused, and Shared that the refusals so far are not the trouble of single tenants.
	Bystander, Shared bool
}

// WholeBatch is the attempt of a batch whose records have all fared alike.
const WholeBatch = 2

// Count notes that so many records have succeeded and failed at an attempt. Only first attempts can
// begin an outage, since a bad record fails any number of times, and fails any batch. Second ones
// have a say in when it ends. Later ones have none, since in the end they succeed even where most calls fail.
func (r *Result) Count(attempt, good, bad int) {
	switch attempt {
	case 1:
		r.first += successWorth*good - bad
	case 2:
		r.second += successWorth*good - bad
	}
}

// Begin counts a call that starts.
func (w *Window[T]) Begin(now time.Duration, c Call) Ticket {
	t := Ticket{size: w.overload.size, slow: c.Slow, spared: c.Spared, extra: w.full()}
	w.running++
	w.lastStart = now
	if c.Slow {
		w.runningSlow++
	}
	if c.Spared {
		w.spared.begin(now, w.Size())
	}
	if c.Probe {
		gap := firstProbeGap.Seconds() * math.Pow(1.25, float64(w.breaker.Probes()))
		w.breaker.Probed(now + time.Duration(min(gap, lastProbeGap.Seconds())*float64(time.Second)))
	}
	if w.hasBreaker {
		t.breaker, t.evidence = w.breaker.Begin(c.First && !c.Probe), w.evidence.Begin(c.Records)
	}
	return t
}

// End takes the result of a call.
func (w *Window[T]) End(now time.Duration, t Ticket, r *Result) {
	if w.hasBreaker {
		w.breaker.End(now, t.breaker, r)
		w.evidence.End(t.evidence, r)
	}
	if t.spared {
		w.spared.end(now, w.Size(), r)
	}
	if r.TimedOut {
		w.queueing.timedOut(now, r.Took, w.running)
	}
	w.running--
	if t.slow {
		w.runningSlow--
		w.recovered++
	}
	if !r.Succeeded && (t.slow || w.IsSlow(r.Took)) {
		w.recovered = 0
	}
	if r.Succeeded {
		w.queueing.succeeded(now, r.Took)
		if w.average == 0 {
			w.average = r.Took
		}
		w.average = max(1, w.average+(r.Took-w.average)/smoothing)
	}
	if t.extra && !r.Refused && (r.Succeeded || !w.IsSlow(r.Took)) {
		w.overload.widenTo(w.running + 1) // the downstream had room beside the calls that still run
	}
	switch {
	case r.Refused && t.extra: // the window was right to be full
	case r.Refused:
		w.overload.refused(r.Refusals, w.least())
	case r.Succeeded:
		w.overload.succeeded(now, t.size, r)
	}
	w.overload.review(r)
}
