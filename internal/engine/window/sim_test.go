package window

import (
	"math/rand/v2"
	"time"

	"github.com/sluice/sluice/internal/engine/line"
)

const ms = time.Millisecond

type answer int

const (
	success answer = iota
	failure
	refusal
)

// world is a route in fake time: records in lanes, workers, and a downstream.
type world struct {
	concurrency, maxAttempts int
	noBreaker                bool
	// records arrive gap apart, or all at once. Record i is in lane i % lanes, and
	// lane k in partition k % partitions.
	records, lanes, partitions int
	gap                        time.Duration
	downstream                 func(w *world, h *head) (answer, time.Duration)

	now                           time.Duration
	rand                          *rand.Rand
	window                        *Window[*head]
	events                        line.Line[func()]
	ready                         line.Line[*head]
	heads                         map[int]*head
	arrived, buffered             int
	serving                       int // calls that the downstream has accepted
	calls, refused, done, givenUp int
	lastGivenUp                   time.Duration
}

// head is a lane's first unfinished record.
type head struct {
	record, attempts int
	spared           bool
	lane             Lane
	place            line.Place[*head]
}

func (w *world) start() *world {
	w.rand, w.heads = rand.New(rand.NewPCG(1, 2)), map[int]*head{}
	w.window, w.partitions = New[*head](w.concurrency, !w.noBreaker), max(1, w.partitions)
	return w
}

func (w *world) after(d time.Duration, event func()) {
	w.events.Join(&line.Place[func()]{Value: event}, int64(w.now+d))
}

// about is d, give or take a tenth.
func (w *world) about(d time.Duration) time.Duration {
	return d - d/10 + time.Duration(w.rand.Int64N(int64(d/5)))
}

func (w *world) runUntil(end time.Duration) *world {
	for {
		next := w.fetch()
		w.dispatch()
		next = min(next, w.window.WakeAt(w.now))
		event := w.events.Front()
		if event != nil {
			next = min(next, time.Duration(event.Rank()))
		}
		if w.now = min(next, end); next > end {
			return w
		}
		if event != nil && time.Duration(event.Rank()) == next {
			event.Leave()
			event.Value()
		}
	}
}

// fetch fills the buffer, and returns when the next record arrives.
func (w *world) fetch() time.Duration {
	for ; w.arrived < w.records && w.buffered < 10_000; w.arrived++ {
		if at := time.Duration(w.arrived) * w.gap; at > w.now {
			return at
		}
		if w.buffered++; w.heads[w.arrived%w.lanes] == nil {
			h := &head{record: w.arrived}
			h.place.Value, w.heads[w.arrived%w.lanes] = h, h
			w.wake(h)
		}
	}
	return Never
}

func (w *world) wake(h *head) { w.ready.Join(&h.place, int64(h.record)) }

func (w *world) dispatch() {
	for w.window.HasRoom(w.now) {
		h, probe, ok := w.window.Next(w.now)
		if !ok {
			if w.ready.Len() == 0 {
				return
			}
			h = w.ready.Front().Value
			h.place.Leave()
		}
		asks := Head{Lane: h.lane, Round: h.attempts + 1, Spared: h.spared}
		if !probe && !w.window.Admits(w.now, asks) {
			w.window.Hold(&h.place, asks, uint64(h.record%w.lanes%w.partitions), int64(h.record))
			continue
		}
		ticket := w.window.Begin(w.now, Call{Records: 1, First: h.attempts == 0, Slow: h.lane.Slow(), Spared: h.spared, Probe: probe})
		a, took := w.downstream(w, h)
		if w.calls++; a != refusal {
			w.serving++
		}
		w.after(took, func() { w.end(h, ticket, a, took) })
	}
}

func (w *world) end(h *head, t Ticket, a answer, took time.Duration) {
	r := Result{Succeeded: a == success, Failed: a == failure, Refused: a == refusal, Refusals: h.lane.Refusals(), Took: took}
	switch a {
	case success:
		r.Count(h.attempts+1, 1, 0)
	case failure:
		r.Count(h.attempts+1, 0, 1)
	}
	w.window.End(w.now, t, &r)
	for _, released := range w.window.Released() {
		w.wake(released)
	}
	if a != refusal {
		w.serving--
	}
	switch a {
	case success:
		w.done++
		h.lane = Lane{}
		w.finish(h)
		return
	case refusal:
		w.refused++
		h.lane.Refuse()
	case failure:
		h.lane.Fail(w.window.IsSlow(took))
		if h.attempts++; w.maxAttempts > 0 && h.attempts >= w.maxAttempts && w.window.GiveUp(w.now, w.ready.Len() > 0) {
			w.givenUp, w.lastGivenUp = w.givenUp+1, w.now
			w.finish(h)
			return
		}
	}
	wait := min(100*ms<<min(h.attempts+h.lane.Refusals()-1, 10), 30*time.Second)
	if w.maxAttempts > 0 && h.attempts >= w.maxAttempts {
		h.spared, wait = true, min(wait, LongestGap)
	}
	w.after(wait-time.Duration(w.rand.Int64N(int64(wait/5))), func() { w.wake(h) })
}

func (w *world) finish(h *head) {
	w.buffered--
	if h.record, h.attempts, h.spared = h.record+w.lanes, 0, false; h.record < w.arrived {
		w.wake(h)
	} else {
		delete(w.heads, h.record%w.lanes)
	}
}

// rate runs on for d, and returns the successes per second.
func (w *world) rate(d time.Duration) float64 {
	before := w.done
	w.runUntil(w.now + d)
	return float64(w.done-before) / d.Seconds()
}
