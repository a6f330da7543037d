package history

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
)

// Recorder collects the History of consumers that run in this process. It is
// safe for concurrent use, and works under testing/synctest.
//
//	rec := history.NewRecorder(history.ByKey)
//	rec.Expect(produced...)
//	cfg.Handler = rec.Wrap("a", handler)
//	// Run the consumer until rec.Wait(ctx) returns, and stop it.
//	err := rec.History().Check().Err()
type Recorder struct {
	lane LaneFunc

	mu         sync.Mutex
	history    History
	last       time.Time // the latest time given out
	finished   map[Record]bool
	unfinished map[Record]bool // of those expected
	idle       chan struct{}   // closed and replaced when unfinished becomes empty
}

// NewRecorder returns an empty Recorder that sorts records into lanes by lane.
func NewRecorder(lane LaneFunc) *Recorder {
	return &Recorder{lane: lane, finished: map[Record]bool{}, unfinished: map[Record]bool{}, idle: make(chan struct{})}
}

// Expect adds produced records to those that have to finish. They may have run
// already.
func (r *Recorder) Expect(records ...*kgo.Record) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, produced := range records {
		record := r.lane.Record(produced)
		r.history.Records = append(r.history.Records, record)
		if !r.finished[record] {
			r.unfinished[record] = true
		}
	}
}

// Wrap returns a handler that calls handler and records the call as member's.
// A call finishes its record if it returns nil.
func (r *Recorder) Wrap(member string, handler func(context.Context, *kgo.Record) error) func(context.Context, *kgo.Record) error {
	return func(ctx context.Context, record *kgo.Record) error {
		call, finished := r.start(member, record), false
		defer func() { r.end(call, finished) }() // after a panic too
		err := handler(ctx, record)
		finished = err == nil
		return err
	}
}

func (r *Recorder) start(member string, record *kgo.Record) int {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.history.Calls = append(r.history.Calls, Call{Record: r.lane.Record(record), Member: member, Start: r.now()})
	return len(r.history.Calls) - 1
}

func (r *Recorder) end(index int, finished bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	call := &r.history.Calls[index]
	call.End, call.Finished = r.now(), finished
	if !finished {
		return
	}
	r.finished[call.Record] = true
	delete(r.unfinished, call.Record)
	if len(r.unfinished) == 0 {
		close(r.idle)
		r.idle = make(chan struct{})
	}
}

// Crash records that from now on member may fail to hand over cleanly. Call it
// before killing, expelling or cutting off that member.
func (r *Recorder) Crash(member string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.history.Outages = append(r.history.Outages, Outage{Member: member, From: r.now()})
}

// now never returns a time twice, so that events keep their order on a coarse
// or fake clock.
func (r *Recorder) now() time.Time {
	if now := time.Now(); now.After(r.last) {
		r.last = now
	} else {
		r.last = r.last.Add(time.Nanosecond)
	}
	return r.last
}

// Wait returns nil once every expected record has finished.
func (r *Recorder) Wait(ctx context.Context) error {
	for {
		r.mu.Lock()
		left, idle := len(r.unfinished), r.idle
		r.mu.Unlock()
		if left == 0 {
			return nil
		}
		if ctx.Err() != nil {
			return fmt.Errorf("%d records have not finished: %w", left, context.Cause(ctx))
		}
		select {
		case <-idle:
		case <-ctx.Done():
		}
	}
}

// History returns a copy of what has been recorded so far.
func (r *Recorder) History() History {
	r.mu.Lock()
	defer r.mu.Unlock()
	return History{
		Records: slices.Clone(r.history.Records),
		Calls:   slices.Clone(r.history.Calls),
		Outages: slices.Clone(r.history.Outages),
	}
}
