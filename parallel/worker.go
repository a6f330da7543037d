package parallel

import (
	"context"
	"time"

	"go.opentelemetry.io/otel/trace"

	"github.com/sluice/sluice/internal/attempt"
	"github.com/sluice/sluice/internal/engine"
)

// contextSlab is how many call contexts are allocated at a time.
const contextSlab = 32

// noVerdict is the result of a call whose goroutine ended before it had one.
var noVerdict = &engine.Failure{Err: errGoexit, Text: errGoexit.Error(), Wait: time.Second}

// pool is the workers. They are started as work needs them.
//
// One worker at a time is recruited. It takes its call and, in unlocking,
// recruits the next if more is runnable. So a backlog wakes as many as it can
// use, and a trickle wakes one.
type pool struct {
	workers    map[*engine.Call]*worker
	idle       []*worker // last in, first out, so that stacks stay warm
	recruiting bool
	dismissed  bool
	contexts   []attempt.Context
}

type worker struct {
	call   engine.Call
	result engine.Result
	wake   chan struct{}
	// ctx serves call after call until it is cancelled. Guarded by Consumer.mu.
	ctx    context.Context
	cancel context.CancelCauseFunc
}

func (w *worker) cancelCall(cause error) {
	w.cancel(cause)
	w.ctx = nil
}

// recruit returns a worker to wake, if one is needed. mu is held.
func (c *Consumer) recruit() *worker {
	if c.recruiting || !c.engine.Runnable() {
		return nil
	}
	c.recruiting = true
	if last := len(c.idle) - 1; last >= 0 {
		w := c.idle[last]
		c.idle = c.idle[:last]
		return w
	}
	w := &worker{wake: make(chan struct{}, 1)}
	c.workers[&w.call] = w
	go c.work(w)
	return w
}

func (c *Consumer) work(w *worker) {
	inCall := false
	defer func() {
		if inCall { // the handler ended the goroutine, as testing.T.Fatal does
			c.mu.Lock()
			c.engine.Return(c.now(), &w.call, w.result)
			c.retire(w)
		}
	}()
	for range w.wake {
		c.mu.Lock()
		c.recruiting = false
		for now := c.now(); c.engine.Start(now, &w.call); {
			parent, call := c.contextsFor(w)
			c.unlock()
			inCall, w.result = true, engine.Result{Failure: noVerdict}
			c.handle(parent, call, w, now)
			inCall = false
			c.mu.Lock()
			now = c.now()
			c.engine.Return(now, &w.call, w.result)
			w.result = engine.Result{}
		}
		if c.dismissed || len(c.workers) > c.engine.Concurrency() {
			c.retire(w)
			return
		}
		c.idle = append(c.idle, w)
		c.unlock()
	}
}

// contextsFor returns the context that cancels w's call, and a new one to build
// the handler's on. mu is held.
func (c *Consumer) contextsFor(w *worker) (context.Context, *attempt.Context) {
	if w.ctx == nil {
		// A span around Run is no record's parent.
		w.ctx, w.cancel = context.WithCancelCause(trace.ContextWithSpanContext(c.values, trace.SpanContext{}))
	}
	if len(c.contexts) == 0 {
		c.contexts = make([]attempt.Context, contextSlab)
	}
	call := &c.contexts[0]
	c.contexts = c.contexts[1:]
	return w.ctx, call
}

// retire takes w out of the pool, and releases mu.
func (c *Consumer) retire(w *worker) {
	delete(c.workers, &w.call)
	c.broadcast()
	c.unlock()
}

// dismissWorkers ends the workers, and waits for all but those in a handler.
func (c *Consumer) dismissWorkers(ctx context.Context) {
	c.update(func(*engine.Engine, time.Duration) {
		c.dismissed = true
		for _, w := range c.idle {
			w.wake <- struct{}{}
		}
		c.idle = nil
	})
	c.await(ctx, func() bool { return len(c.workers) == c.engine.Running() })
}
