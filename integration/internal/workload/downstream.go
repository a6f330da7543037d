package workload

import (
	"context"
	"errors"
	"sync/atomic"
	"time"
)

var errTrouble = errors.New("the workload fails this call")

// Downstream is the handler of a workload with trouble; Downstream.java is its
// twin. It times every call that succeeds, in its probe.
type Downstream struct {
	probe    *Probe
	trouble  *Trouble
	failures []atomic.Int32 // by record id
}

// NewDownstream returns a handler that has that trouble, and reports to probe.
func NewDownstream(probe *Probe, trouble *Trouble) *Downstream {
	return &Downstream{probe, trouble, make([]atomic.Int32, len(probe.calls))}
}

// Call makes one attempt at the record with this value. A call that hangs returns
// when ctx ends. It is safe for concurrent use.
func (d *Downstream) Call(ctx context.Context, value []byte) error {
	p, t := d.probe, decode(value)
	if p.cut.Load() != 0 {
		return nil
	}
	if t.previous >= 0 && !d.isOver(t.previous) && p.cut.Load() == 0 {
		p.violations.Add(1)
	}
	start := p.begin()
	since := max(0, micros(start-p.first.Load()))
	bad := since >= d.trouble.From && since < d.trouble.Until
	switch kind, troubled := d.trouble.Kind, value[troubledAt] != 0; {
	case bad && kind == Stuck && troubled:
	case bad && kind == Hang && troubled:
		<-ctx.Done()
	case bad && kind == Outage:
		time.Sleep(micros(t.micros))
	default:
		p.work(t, start)
		return nil
	}
	d.failures[t.id].Add(1)
	p.failed.Add(1)
	return errTrouble
}

// isOver reports whether a record has succeeded, or may have been given up.
func (d *Downstream) isOver(id int32) bool {
	limit := d.trouble.MaxAttempts
	return d.probe.calls[id].Load() > 0 || limit > 0 && int(d.failures[id].Load()) >= limit
}
