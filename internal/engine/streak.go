package engine

import (
	"slices"
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/sluice/sluice/internal/engine/window"
)

// When calls are very quick, a trip to the engine for each record is most of the
// cost. A call may then come with a streak: the records that follow its own in the
// partition, which the worker goes through in order without asking again.
//
// Those records stay unsorted in the queue, and the partition has no turn meanwhile.
// The engine can take a streak back at any moment, and does so before anything else
// that concerns it. What the worker has got through is then finished, the record
// that it is on becomes an ordinary call, and the rest was never started. So a slow
// record holds its neighbours for streakTime at most.

const (
	longestStreak = 256
	// streakTime is when a streak is taken back, however far it has got.
	streakTime = 500 * time.Microsecond

	// A route has streaks while its credit is above zero. Each quick call adds one, and
	// any other takes one. A streak that stands still costs its partition the time that
	// some hundreds of records take, so calls that slow must be rare for streaks to pay.
	mostCredit   = 4096
	leastCredit  = -512
	slowCost     = 64
	standingCost = 512

	// mostAbreast bounds how many partitions count when a route's pace is judged. Calls
	// that are longer still gain little from a streak.
	mostAbreast = 4
)

// streak is the records that a worker may go on with after its call.
type streak struct {
	// begun counts the records that the worker has begun, or is -1 once the engine has
	// taken the rest back. Nothing else here is written while the worker reads it.
	begun   atomic.Int32
	records []*kgo.Record
	// fetchedAt is when they came, all in one fetch.
	fetchedAt, until time.Duration

	next int32 // the worker's own copy of begun
	out  bool  // the engine's own
}

// HasNext reports whether Next is worth calling.
func (c *Call) HasNext() bool { return int(c.streak.next) < len(c.streak.records) }

// Next moves the call on to its next record, and reports whether there was one. The
// worker may call it when a record has succeeded without output, instead of Return.
// Unlike every other method it needs no lock, and may run beside the engine's.
func (c *Call) Next(now time.Duration) bool {
	s := &c.streak
	if !c.HasNext() || now >= s.until || !s.begun.CompareAndSwap(s.next, s.next+1) {
		return false
	}
	c.Records[0], c.Queued = s.records[s.next], now-s.fetchedAt
	s.next++
	return true
}

// credit says whether a route's calls have been quick enough for streaks.
type credit int

func (c *credit) add(n int) { *c = min(max(*c+credit(n), leastCredit), mostCredit) }

// note counts so many calls, which together took that long.
func (c *credit) note(calls int, took time.Duration, quick bool) {
	switch {
	case quick:
		c.add(calls)
	case took < streakTime:
		c.add(-calls)
	default:
		c.add(-max(calls, slowCost))
	}
}

// quick reports whether so many calls of r, which together took that long, were quick.
// A streak leaves its partition one worker. So with few partitions, calls must be very
// short for streaks to be faster than calls side by side, and with more they may be longer.
func (e *Engine) quick(r *route, calls int, took time.Duration) bool {
	abreast := r.turns.count
	for _, call := range e.streaks {
		if call.nodes[0].Own().p.route == r {
			abreast++
		}
	}
	return 0 < took && took < time.Duration(calls*min(max(abreast, 1), mostAbreast))*e.cfg.QuickCall
}

// offerStreak gives a call that has just begun the records that follow it in p.
func (e *Engine) offerStreak(p *partition, call *Call) {
	first, s := call.nodes[0], &call.streak
	if p.route.credit <= 0 || !e.asleep(p) || !first.History().Blank() || p.route.watches(&first.Record) {
		return
	}
	entries, lent := first.Upcoming(longestStreak), 0
	for i := range entries {
		r := &entries[i].Record
		if r.Passed() {
			continue
		}
		if !r.NeedsHandler() || e.awakeFor(r) != 0 || p.route.watches(r) {
			break
		}
		s.records, lent = append(s.records, r.Kafka), i+1
	}
	if lent == 0 || !p.ledger.Lend(lent) {
		s.reset()
		return
	}
	s.out, s.until, s.fetchedAt = true, e.now+min(streakTime, e.gate.lease.Left(e.now)), entries[0].Record.FetchedAt()
	s.begun.Store(0)
	e.streaks = append(e.streaks, call)
	e.mail.AdvanceBy(s.until)
}

func (s *streak) reset() {
	clear(s.records)
	s.records, s.next = s.records[:0], 0
}

// takeBack ends a call's streak, and returns how many of its records were begun.
func (e *Engine) takeBack(call *Call) (begun int) {
	s, first := &call.streak, call.nodes[0]
	p, r := first.Own().p, first.Own().p.route
	begun, s.out = int(s.begun.Swap(-1)), false
	e.streaks = slices.DeleteFunc(e.streaks, func(other *Call) bool { return other == call })

	startedAt := first.StartedAt()
	if begun > 0 {
		// To have begun a record, the worker must have succeeded with all before it.
		result := window.Result{Succeeded: true, Took: (e.now - startedAt) / time.Duration(begun)}
		result.Count(1, begun, 0)
		r.window.End(e.now, call.ticket, &result)
		call.ticket = r.window.Begin(e.now, window.Call{Records: 1, First: true})
		r.totals.Finished += int64(begun - 1)
		if r.tenants != nil {
			r.tenants.Succeeded(e.now, &call.tenants, 0)
			r.tenants.End(e.now, &call.tenants)
		}
		e.finish(first)
	}
	if n := p.ledger.TakeBack(begun, startedAt); n != nil {
		if call.nodes[0] = n; r.tenants != nil {
			e.beginTenants(r, call, call.nodes)
		}
	}
	e.changed(p)
	return begun
}

// endStreak comes first when a call returns. It judges the route's pace by that call.
func (e *Engine) endStreak(call *Call, result *Result) {
	r, calls := call.nodes[0].Own().p.route, 1
	if call.streak.out {
		calls += e.takeBack(call)
	}
	call.streak.reset()
	if result.Failure == nil && len(result.Output) == 0 {
		took := e.now - call.nodes[0].StartedAt()
		r.credit.note(calls, took, e.quick(r, calls, took))
		return
	}
	r.credit.add(-slowCost)
	e.takeBackStreaks() // the failure may shrink the window, and output may fill the buffer
}

// takeBackStreaks ends every streak.
func (e *Engine) takeBackStreaks() {
	for len(e.streaks) > 0 {
		e.takeBack(e.streaks[0])
	}
}

// takeBackStanding ends the streaks whose time is up, and returns when the next one's will be.
func (e *Engine) takeBackStanding() time.Duration {
	for len(e.streaks) > 0 && e.streaks[0].streak.until <= e.now {
		call := e.streaks[0]
		r, took := call.nodes[0].Own().p.route, e.now-call.nodes[0].StartedAt()
		begun := e.takeBack(call)
		if !e.quick(r, begun, took) { // or else it was only too long for its time
			begun -= standingCost
		}
		r.credit.add(begun)
	}
	if len(e.streaks) == 0 {
		return Never
	}
	return e.streaks[0].streak.until
}
