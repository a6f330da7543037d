package workload

import (
	"cmp"
	"math"
	"slices"
	"time"
)

// Figures sum up one run. Of a run that was cut off, they cover the records
// handled until then.
type Figures struct {
	Handled    int
	Repeats    int
	Violations int
	Cut        bool
	// Began is the first handler's start. Elapsed runs from there to the last
	// handler's end.
	Began   time.Time
	Elapsed time.Duration
	// Rate is Handled over Elapsed, per second.
	Rate float64
	// Efficiency is the least time in which any scheduler that keeps key order
	// could have made the same calls, over Elapsed. That is the larger of all
	// handler time over the concurrency, and the busiest key's handler time.
	// Handler times are as measured, since sleeps overshoot.
	Efficiency   float64
	MeanHandler  time.Duration
	CPUPerRecord time.Duration
}

// Measure sums up a trace of a run over p.
func (p *Plan) Measure(t Trace) Figures {
	f := Figures{Violations: int(t.Violations), Cut: t.Cut != 0}
	var first, last int32 = math.MaxInt32, 0
	var total time.Duration
	byKey := make([]time.Duration, p.allKeys())
	for _, task := range p.tasks {
		calls := int(t.Calls[task.id])
		if calls == 0 {
			continue
		}
		f.Handled++
		f.Repeats += calls - 1
		if start, end := t.Start[task.id], t.End[task.id]; start != 0 {
			first, last = min(first, start), max(last, end)
			total += micros(end - start)
			byKey[task.key] += micros(end - start)
		}
	}
	if last <= first {
		return f
	}
	// A consumer that stood still before the cut must not gain by it.
	f.Began, f.Elapsed = t.time(first), micros(max(last, t.Cut)-first)
	f.Rate = float64(f.Handled) / f.Elapsed.Seconds()
	f.CPUPerRecord = t.CPU / time.Duration(f.Handled)
	if p.Work != nil {
		least := max(total/time.Duration(p.Concurrency), slices.Max(byKey))
		f.Efficiency = least.Seconds() / f.Elapsed.Seconds()
		f.MeanHandler = total / time.Duration(f.Handled)
	}
	return f
}

// Waits returns each record's time from being sent, as Topic.Feed reports it,
// to its handler's start. A record still unhandled at a cut waited until then.
func (t Trace) Waits(sent []time.Time) []time.Duration {
	var waits []time.Duration
	for id, at := range sent {
		start := t.time(cmp.Or(t.Start[id], t.Cut))
		if !at.IsZero() && (t.Start[id] != 0 || at.Before(start)) {
			waits = append(waits, start.Sub(at))
		}
	}
	return waits
}

// SentBetween returns sent without the records that were sent outside those times, which
// count from the first call.
func (t Trace) SentBetween(sent []time.Time, from, until time.Duration) []time.Time {
	within := make([]time.Time, len(sent))
	for id, at := range sent {
		if since := max(0, at.Sub(t.time(t.First))); since >= from && since < until {
			within[id] = at
		}
	}
	return within
}

// Busy is how many calls that succeeded were running between those times, on average.
func (t Trace) Busy(from, until time.Duration) float64 {
	var total time.Duration
	for id, start := range t.Start {
		total += max(0, min(micros(t.End[id]-t.First), until)-max(micros(start-t.First), from))
	}
	return total.Seconds() / (until - from).Seconds()
}

// Quantile returns the least of values that the share q of them do not exceed,
// or zero if there are none.
func Quantile[T cmp.Ordered](values []T, q float64) T {
	if len(values) == 0 {
		var zero T
		return zero
	}
	rank := int(math.Ceil(q * float64(len(values))))
	return slices.Sorted(slices.Values(values))[max(rank, 1)-1]
}

// Median returns the middle one of values; of two, the lower.
func Median[T cmp.Ordered](values []T) T { return Quantile(values, 0.5) }
