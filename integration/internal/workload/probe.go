package workload

import (
	"context"
	"sync/atomic"
	"time"
)

const (
	// An empty handler reads the clock for one record in this many. That finds
	// the ends of a run to within microseconds, at next to no cost.
	clockEvery = 64

	watchInterval = 5 * time.Millisecond
)

// Probe is the handler of every Go contender; Probe.java is its twin. It takes
// no lock, and a call writes only to its own record's slots.
type Probe struct {
	base       time.Time
	calls      []atomic.Int32
	start, end []int32
	violations atomic.Int64
	failed     atomic.Int64 // calls; only a Downstream fails any
	first      atomic.Int32 // when the first timed call began, or 0
	cut        atomic.Int32 // when the run was cut off, or 0
}

// NewProbe returns a probe for one run over that many records.
func NewProbe(records int) *Probe {
	return &Probe{
		base:  time.Now(),
		calls: make([]atomic.Int32, records),
		start: make([]int32, records),
		end:   make([]int32, records),
	}
}

// Handle works the record with this value. It is safe for concurrent use.
func (p *Probe) Handle(value []byte) {
	if p.cut.Load() != 0 {
		return
	}
	t := decode(value)
	// calls rises as a handler ends, so this catches an overlap too. A record
	// that ended after the cut is not in calls, hence the second look at cut.
	if t.previous >= 0 && p.calls[t.previous].Load() == 0 && p.cut.Load() == 0 {
		p.violations.Add(1)
	}
	if t.micros == 0 && t.id%clockEvery != 0 {
		p.calls[t.id].Add(1)
		return
	}
	p.work(t, p.begin())
}

// begin returns the time at which a call begins, and notes the first.
func (p *Probe) begin() int32 {
	now := p.now()
	if p.first.Load() == 0 {
		p.first.CompareAndSwap(0, now)
	}
	return now
}

// work takes the task's time, and counts its record as handled.
func (p *Probe) work(t task, start int32) {
	time.Sleep(micros(t.micros))
	end := p.now()
	if p.cut.Load() == 0 && p.calls[t.id].Add(1) == 1 {
		p.start[t.id], p.end[t.id] = start, end
	}
}

// now is in microseconds since base. It is never 0, which means "not timed".
func (p *Probe) now() int32 { return max(1, int32(time.Since(p.base).Microseconds())) }

// Wait returns once every record is handled, or cuts the run off at limit after
// the first handler. It does not cut while hold is true; hold may be nil.
func (p *Probe) Wait(ctx context.Context, limit time.Duration, hold *atomic.Bool) error {
	tick := time.NewTicker(watchInterval)
	defer tick.Stop()
	var began time.Time
	for next := 0; ; {
		for next < len(p.calls) && p.calls[next].Load() > 0 {
			next++
		}
		if next == len(p.calls) {
			return nil
		}
		if began.IsZero() && p.first.Load() != 0 {
			began = time.Now()
		}
		if !began.IsZero() && time.Since(began) >= limit && (hold == nil || !hold.Load()) {
			p.cut.Store(p.now())
			return nil
		}
		select {
		case <-ctx.Done():
			return context.Cause(ctx)
		case <-tick.C:
		}
	}
}

// Trace returns what the probe saw. No call of Handle may still be running.
func (p *Probe) Trace() Trace {
	calls := make([]int32, len(p.calls))
	for i := range calls {
		calls[i] = p.calls[i].Load()
	}
	return Trace{
		BaseMicros: p.base.UnixMicro(), Cut: p.cut.Load(), Violations: p.violations.Load(),
		First: p.first.Load(), Failed: p.failed.Load(), Calls: calls, Start: p.start, End: p.end,
	}
}
