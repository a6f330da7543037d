package workload

import (
	"slices"
	"time"
)

// Progress is when each healthy record of a run was finished, counted from the
// run's first call.
type Progress struct {
	// Healthy is how many healthy records the workload has.
	Healthy int
	// End is when the run was cut off, or else when its last record was finished.
	End      time.Duration
	finished []time.Duration // ascending
}

// Progress reads a trace of a run over p whose handler was a Downstream.
func (p *Plan) Progress(t Trace) Progress {
	var g Progress
	last := max(t.Cut, t.First)
	for _, task := range p.tasks {
		last = max(last, t.End[task.id])
		if p.isTroubled(task) {
			continue
		}
		if g.Healthy++; t.Calls[task.id] > 0 {
			g.finished = append(g.finished, micros(t.End[task.id]-t.First))
		}
	}
	slices.Sort(g.finished)
	g.End = micros(last - t.First)
	return g
}

// By counts the healthy records that were finished at that time.
func (g Progress) By(at time.Duration) int {
	n, _ := slices.BinarySearch(g.finished, at+1)
	return n
}

// First is when the first healthy record was finished. It is false if none was.
func (g Progress) First() (time.Duration, bool) {
	if len(g.finished) == 0 {
		return 0, false
	}
	return g.finished[0], true
}

// Rate is the healthy records per second between two times. The time after the
// last of them all is left out, but not that in which a consumer stood still.
func (g Progress) Rate(from, until time.Duration) float64 {
	if n := len(g.finished); n > 0 && n == g.Healthy {
		until = min(until, g.finished[n-1])
	}
	if until <= from {
		return 0
	}
	return float64(g.By(until)-g.By(from)) / (until - from).Seconds()
}

// Recovery is how long after the end of t the first span begins in which the rate
// is 0.9 of that before t. A span is a quarter as long as the time before t. It is
// false if the run has no such span.
func (g Progress) Recovery(t *Trouble) (time.Duration, bool) {
	usual, span := g.Rate(0, t.From), t.From/4
	for at := t.Until; span > 0 && at+span <= g.End; at += span / 10 {
		if rate := g.Rate(at, at+span); rate > 0 && rate >= 0.9*usual {
			return at - t.Until, true
		}
	}
	return 0, false
}
