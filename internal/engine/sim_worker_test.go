package engine_test

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/sluice/sluice/internal/engine"
)

type workers struct {
	concurrency int
	recruited   bool // a worker is on its way to Start
	calls       []*call
	losing      bool

	tokens  int // taken, and not yet used for a call
	tokenAt time.Duration
}

type call struct {
	engine.Call
	items       []*item
	startedAt   time.Duration
	cancelled   bool
	cancelledAt time.Duration
	outdated    bool    // its tenant has come back since it began
	unreported  []*item // what its streak has got through
}

func (m *member) takeToken(now time.Duration) (ok bool, wait time.Duration) {
	if now < m.tokenAt {
		return false, m.tokenAt - now
	}
	m.tokens, m.tokenAt = m.tokens+1, now+m.w.tokenGap
	return true, 0
}

func (m *member) wakeWorker() {
	m.recruited = false
	m.start(new(call))
}

func (m *member) start(c *call) {
	m.update(func(e *engine.Engine, now time.Duration) {
		if m.w.streaks {
			e.AllowStreaks()
		}
		if !e.Start(now, &c.Call) {
			m.logf("finds nothing to start")
			if e.Runnable() || m.tokens > 0 {
				m.failf("after a Start that failed, Runnable is %t and %d tokens are wasted", e.Runnable(), m.tokens)
			}
			return
		}
		m.followAll() // it may have finished records on its way to this call
		c.items, c.cancelled = nil, false
		for _, r := range c.Records {
			it := m.ownerships[r.Partition].find(r.ProducerID)
			if it == nil {
				m.failf("%s starts, and is not among the fetched records", m.w.records[r.ProducerID])
			}
			c.items = append(c.items, it)
		}
		m.logf("starts %v", c.items)
		m.w.transcribe(c.Attempts, c.Attempt, c.Round, c.Refusals, c.Queued)
		m.checkStart(c)
		for _, it := range c.items {
			it.state, it.idle, it.outcome = running, false, nil
		}
		m.calls, m.tokens = append(m.calls, c), 0
	})
}

func (m *member) cancel(order engine.Cancel) {
	c := m.calls[slices.IndexFunc(m.calls, func(c *call) bool { return &c.Call == order.Call })]
	m.logf("cancels %v", c.items)
	c.cancelled, c.cancelledAt = true, m.w.now
	if m.losing && errors.Is(order.Cause, errLost) || c.isSkippedWith(order.Cause) || errors.Is(order.Cause, errRevoked) && m.isDownInDrain(c) {
		return
	}
	if !errors.Is(order.Cause, errRevoked) || !slices.ContainsFunc(c.items, m.overdue) {
		m.failf("promise 4: %v is cancelled before its drain timed out, with the cause %v", c.items, order.Cause)
	}
}

func (m *member) overdue(it *item) bool {
	return it.ownership.draining && m.w.now >= it.ownership.cancelAt
}

// isQuick reports whether c ends in the ordinary course of things. A slow one
// needs an event of its own, and ignores its cancellation.
func (m *member) isQuick(c *call) bool {
	return m.w.calm || !slices.ContainsFunc(c.items, func(it *item) bool { return it.slow })
}

func (m *member) endQuickCall() {
	m.endCall(anyOf(m.w, slices.DeleteFunc(slices.Clone(m.calls), func(c *call) bool { return !m.isQuick(c) })...))
}

func (m *member) endCall(c *call) {
	if m.diesOf(c) {
		return
	}
	m.calls = slices.DeleteFunc(m.calls, func(other *call) bool { return other == c })
	result := m.handle(c)
	if m.goOn(c, result) {
		m.check()
		return
	}
	m.logf("returns %v: %v", c.items, verdict(result))
	for i, it := range c.items {
		if result.Failure == nil && result.Each[i] == nil {
			m.succeeded(it, m.concurrency)
		} else {
			m.w.falls.failedOn(it)
		}
	}
	good, spent := m.judge(c, result)
	m.noteOutcomes(good, len(result.Output) > 0 && result.Owners == nil)
	for _, it := range good {
		it.state, it.dead = sending, false // until follow has seen more
	}
	m.update(func(e *engine.Engine, now time.Duration) {
		e.Return(now, &c.Call, result)
		m.followStreaks(c)
		m.followGivingUp(spent)
	})
	m.maybeTripBreakers()
	m.start(c)
}

// handle is the handler.
func (m *member) handle(c *call) engine.Result {
	var r engine.Result
	w, batches := m.w, m.w.Routes[c.Route].BatchSize > 0
	owned := batches && w.oneIn(2)
	for i, it := range c.items {
		for it.unwritten = 0; it.emits && (it.unwritten == 0 || w.oneIn(4)); {
			if r.Output = append(r.Output, m.newPayload(it, anyOf(w, "out", "out", "audit"))); owned {
				r.Owners = append(r.Owners, i)
			}
		}
	}
	if slices.ContainsFunc(c.items, func(it *item) bool { return w.isStuck(it.record) }) {
		f := &engine.Failure{Text: "it fails", Wait: anyOf(w, 10*ms, 200*ms, 2500*ms)}
		if !batches {
			return engine.Result{Failure: f}
		}
		r.Each = map[int]*engine.Failure{}
		for i, it := range c.items {
			if w.isStuck(it.record) {
				r.Each[i] = f
			}
		}
		return r
	}
	switch fails := !w.calm && (w.oneIn(w.failing) || c.cancelled && w.oneIn(2)); {
	case !fails:
	case !batches || w.oneIn(2):
		return engine.Result{Failure: w.failure()}
	default:
		r.Each = map[int]*engine.Failure{}
		for range 1 + w.rand.IntN(2) {
			r.Each[w.rand.IntN(len(c.items))] = w.failure()
		}
	}
	return r
}

func (w *world) failure() *engine.Failure {
	if w.oneIn(5) {
		return &engine.Failure{Text: "it fails", Permanent: true}
	}
	f := &engine.Failure{Text: "it fails", Free: w.oneIn(4), Wait: anyOf(w, 0, 10*ms, 200*ms, 2500*ms)}
	f.Overloaded = f.Free && w.windowed
	return f
}

// judge applies the documented rules for failures to the model, and returns the
// items that succeeded, and those that spent an attempt and could be tried again.
func (m *member) judge(c *call, r engine.Result) (good, spent []*item) {
	var failed []*item
	for i, it := range c.items {
		it.dropped = it.dropped || it.ownership.timedOut(m.w.now)
		f := r.Each[i]
		if len(c.items) == 1 && r.Failure != nil {
			f = r.Failure
		}
		switch {
		case it.dropped:
		case it.spoiled:
			it.state = waiting
		case slices.ContainsFunc(failed, func(f *item) bool { return f.log == it.log && f.lane == it.lane }):
			it.state = waiting
		case f != nil:
			failed = append(failed, it)
			if m.fail(it, f, c.cancelled) {
				spent = append(spent, it)
			}
		case r.Failure != nil:
			if it.state = waiting; !c.cancelled {
				m.backOff(it, r.Failure)
				it.mayHurry = it.mayHurry || slices.ContainsFunc(c.items[:i], it.followsInLane) // it waits only behind its head
			}
		default:
			if good = append(good, it); len(r.Output) == 0 || r.Owners != nil || len(r.Each) == 0 {
				it.ownership.absolve(it)
			}
		}
	}
	if len(r.Output) == 0 || r.Owners != nil || len(good) == len(c.items) {
		return good, spent
	}
	for _, it := range good {
		it.state = waiting // a batch whose output has no owners succeeds or fails whole
	}
	return nil, spent
}

// verdict prints a result.
type verdict engine.Result

func (v verdict) String() string {
	describe := func(f *engine.Failure) string {
		return fmt.Sprintf("fails (permanent %t, free %t, wait %v)", f.Permanent, f.Free, f.Wait)
	}
	if v.Failure != nil {
		return describe(v.Failure)
	}
	text := fmt.Sprintf("%d outputs", len(v.Output))
	for _, i := range slices.Sorted(maps.Keys(v.Each)) {
		text += fmt.Sprintf(", index %d %s", i, describe(v.Each[i]))
	}
	return text
}
