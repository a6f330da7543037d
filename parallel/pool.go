package parallel

import (
	"context"
	"log/slog"
	"runtime"
	"time"

	"go.opentelemetry.io/otel/trace"

	"github.com/sluice/sluice/internal/attempt"
	"github.com/sluice/sluice/internal/engine"
)

// contextSlab is how many call contexts are allocated at a time.
const contextSlab = 32

// quickCall is how short the calls of a lone partition must be for a worker to get
// several records at once. Longer ones gain more from running side by side. Only
// tests change it.
var quickCall = time.Microsecond

// noVerdict is the result of a call whose goroutine ended before it had one.
var noVerdict = &engine.Failure{Err: errGoexit, Text: errGoexit.Error(), Wait: time.Second}

// pool runs the handler calls. It starts workers as the work needs them.
//
// It wakes one worker at a time. That worker takes its call and, as it unlocks,
// wakes the next if more can run. So a backlog wakes as many workers as it can
// use, and a trickle wakes one.
type pool struct {
	core   *core
	life   *lifecycle
	routes []*route
	log    *slog.Logger

	// core.mu guards the rest.
	workers    map[*engine.Call]*worker
	idle       []*worker     // last in, first out, so that stacks stay warm
	recruiting bool          // a worker has been woken and has not yet asked for a call
	wokenAt    time.Duration // when such a worker last asked
	dismissed  bool
	times      callTimes
	contexts   contexts
}

func newPool(c *core, life *lifecycle, routes []*route, log *slog.Logger) *pool {
	return &pool{core: c, life: life, routes: routes, log: log, workers: map[*engine.Call]*worker{}}
}

type worker struct {
	call     engine.Call
	started  time.Duration // when call began
	busy     bool          // call has not returned
	result   engine.Result
	wake     chan struct{}
	contexts contexts // for the records of a streak
	// ctx serves call after call until it is cancelled. Guarded by core.mu.
	ctx    context.Context
	cancel context.CancelCauseFunc
}

// cancel ends the context of a running call. core.mu is held.
func (p *pool) cancel(call *engine.Call, cause error) {
	w := p.workers[call]
	w.cancel(cause)
	w.ctx = nil
}

// recruit returns a worker to wake, if one is needed. core.mu is held.
func (p *pool) recruit() *worker {
	if p.recruiting || !p.core.engine.Runnable() {
		return nil
	}
	p.recruiting = true
	if last := len(p.idle) - 1; last >= 0 {
		w := p.idle[last]
		p.idle = p.idle[:last]
		return w
	}
	w := &worker{wake: make(chan struct{}, 1)}
	p.workers[&w.call] = w
	go p.work(w)
	return w
}

// busyFor returns how long every worker has had a call, which is 0 while one has none.
func (p *pool) busyFor() (d time.Duration) {
	p.core.update(func(e *engine.Engine, now time.Duration) {
		if e.Running() >= e.Concurrency() {
			d = now - p.wokenAt
		}
	})
	return d
}

// work is a worker's goroutine.
func (p *pool) work(w *worker) {
	inCall := false
	defer func() {
		if inCall { // the handler ended the goroutine, as testing.T.Fatal does
			p.core.mu.Lock()
			p.finish(w, p.core.now())
			p.retire(w)
		}
	}()
	growStack()
	for range w.wake {
		p.core.mu.Lock()
		p.recruiting, p.wokenAt = false, p.core.now()
		for now := p.wokenAt; p.core.engine.Start(now, &w.call); {
			w.started, w.busy = now, true
			p.times.started(now)
			parent, state := p.contextsFor(w)
			p.core.unlock()
			inCall = true
			p.call(parent, state, w)
			inCall = false
			p.core.mu.Lock()
			now = p.core.now()
			p.finish(w, now)
		}
		if p.dismissed || len(p.workers) > p.core.engine.Concurrency() {
			p.retire(w)
			return
		}
		p.idle = append(p.idle, w)
		p.core.unlock()
	}
}

// growStack gives a new goroutine the stack that its first call will need. To grow it later
// means to move a dozen frames, with core.mu held.
//
//go:noinline
func growStack() {
	var frame [2 << 10]byte
	runtime.KeepAlive(&frame)
}

// call makes w's call, and then those of its streak for as long as they succeed.
func (p *pool) call(parent context.Context, state *attempt.Context, w *worker) {
	route := p.routes[w.call.Route]
	if w.call.Suspect {
		logSuspect(p.log, w.call.Records[0])
	}
	for started := w.started; ; state = w.contexts.next() {
		w.result.Failure = noVerdict
		route.handle(parent, state, &w.call, started, &w.result)
		if !w.call.HasNext() || w.result.Failure != nil || len(w.result.Output) > 0 {
			return
		}
		if started = p.core.now(); !w.call.Next(started) {
			return
		}
	}
}

// finish gives the engine the result of w's call. core.mu is held.
func (p *pool) finish(w *worker, now time.Duration) {
	p.times.returned(now, w.started)
	p.core.engine.Return(now, &w.call, w.result)
	w.result, w.busy = engine.Result{}, false
}

// contextsFor returns the context that cancels w's call, and a new one to build
// the handler's on. core.mu is held.
func (p *pool) contextsFor(w *worker) (context.Context, *attempt.Context) {
	if w.ctx == nil {
		// A span around Run is no record's parent.
		w.ctx, w.cancel = context.WithCancelCause(trace.ContextWithSpanContext(p.life.values, trace.SpanContext{}))
	}
	return w.ctx, p.contexts.next()
}

// contexts are allocated and not yet used.
type contexts []attempt.Context

func (c *contexts) next() *attempt.Context {
	if len(*c) == 0 {
		*c = make([]attempt.Context, contextSlab)
	}
	next := &(*c)[0]
	*c = (*c)[1:]
	return next
}

// retire takes w out of the pool, and releases core.mu.
func (p *pool) retire(w *worker) {
	delete(p.workers, &w.call)
	p.core.broadcast()
	p.core.unlock()
}

// dismiss ends the workers, and waits for all but those in a handler.
func (p *pool) dismiss(ctx context.Context) {
	p.core.locked(func() {
		p.dismissed = true
		for _, w := range p.idle {
			w.wake <- struct{}{}
		}
		p.idle = nil
	})
	p.core.await(ctx, func() bool { return len(p.workers) == p.core.engine.Running() })
}
