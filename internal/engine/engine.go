package engine

import (
	"time"

	"github.com/sluice/sluice/internal/engine/limit"
	"github.com/sluice/sluice/internal/engine/parking"
	"github.com/sluice/sluice/rebalance"
)

// Never is a time that does not come.
const Never = rebalance.Never

// Engine is the state of one group member. Its parts own that state and the
// rules about it; the engine only passes each event to the parts that it concerns.
type Engine struct {
	cfg Config
	now time.Duration

	mail     mailbox          // what the caller has yet to hear
	owned    assignments      // which partitions, in which phase
	routes   routes           // how their records run, and whose turn it is
	gate     gate             // whether a lane may start
	limits   limit.Set[*node] // rates and caps, and the lanes that wait for them
	shares   shares           // the member's part of the group's rates
	calls    calls            // what is running
	streaks  []*Call          // those of the calls that have one, oldest first
	timers   timers           // lanes that wait for a time
	buffer   buffer           // how much is held
	flow     flowControl      // what to fetch
	copier   copier           // which records let go of their fetch
	parker   parker           // which lanes leave memory
	reader   reader           // what is read a second time
	schedule commitSchedule   // when to commit
	room     metadataRoom     // how much a commit can hold
	goals    goals            // where the run ends; nil if it does not
	outbox   outbox           // output on its way
	skipping skipping         // what an operator has ordered skipped
}

// New returns an engine that owns nothing.
func New(cfg Config) *Engine {
	e := &Engine{cfg: cfg}
	e.routes = newRoutes(cfg, &e.limits)
	e.routes.resize(cfg.Concurrency)
	e.mail.advanceAt, e.outbox.mail = Never, &e.mail
	if cfg.StopAtEnd {
		e.goals = goals{}
	}
	e.buffer = newBuffer(cfg.MaxBufferedRecords, cfg.MaxBufferedBytes)
	e.calls = calls{limit: cfg.Concurrency, mail: &e.mail}
	e.gate = gate{calls: &e.calls, mail: &e.mail, takeToken: cfg.TakeToken}
	e.flow = flowControl{resumeTime: cfg.FetchMaxWait * 5 / 4, owned: &e.owned, buffer: &e.buffer, routes: e.routes.all, gate: &e.gate, mail: &e.mail}
	e.parker = parker{
		budget: parking.NewBudget(parking.Amount{Records: e.buffer.maxRecords, Bytes: e.buffer.maxBytes}),
		buffer: &e.buffer, mail: &e.mail, retention: map[string]Retention{},
	}
	e.reader = reader{mail: &e.mail, pace: parking.NewPace(e.buffer.maxBytes), readAt: Never}
	e.schedule = commitSchedule{interval: cfg.CommitInterval, mail: &e.mail}
	e.room = metadataRoom{limit: cfg.MaxMetadataBytes, neverCut: cfg.Transactional}
	return e
}

// Advance acts on what has come due, and returns when to call it next.
func (e *Engine) Advance(now time.Duration) time.Duration {
	e.now = now
	standing := e.takeBackStanding()
	for n := e.timers.due(now); n != nil; n = e.timers.due(now) {
		e.putBack(n)
	}
	e.copier.sweep(now, e.owned.all)
	e.reviewParking()
	next := e.reader.advance(now)
	for _, p := range e.owned.drainingNow() {
		e.stepDrain(p)
		next = min(next, p.ownership.Deadline())
	}
	if e.buffer.records > 0 || e.parker.budget.Lanes() > 0 {
		next = min(next, e.copier.sweepAt, e.parker.reviewAt)
	}
	next = min(next, standing, e.advanceSkips())
	e.mail.advanceAt = min(next, e.timers.next(), e.flow.advance(now), e.gate.opensAt(now), e.nextAdmission(), e.routes.nextBatch(now))
	return e.mail.advanceAt
}

// after returns the time wait after now, short of overflow.
func after(now, wait time.Duration) time.Duration { return now + min(max(wait, 0), Never-now) }

// take empties a list and returns what it held.
func take[T any](list *[]T) []T {
	taken := *list
	*list = nil
	return taken
}
