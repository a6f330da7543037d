package engine

import (
	"time"

	"github.com/sluice/sluice/internal/engine/flow"
	"github.com/sluice/sluice/internal/engine/hunt"
	"github.com/sluice/sluice/internal/engine/ledger"
	"github.com/sluice/sluice/internal/engine/ledger/parking"
	"github.com/sluice/sluice/internal/engine/limit"
	"github.com/sluice/sluice/internal/engine/mail"
)

// Engine is the state of one group member. It passes each event to the parts that it concerns.
type Engine struct {
	cfg Config
	now time.Duration

	mail     *mail.Box          // what the caller has yet to hear
	ledgers  *ledger.Set[state] // each partition's records, and what its commit says
	flow     *flow.Control      // what to fetch
	hunt     *hunt.Hunt         // which records may kill the process
	owned    assignments        // which partitions, in which phase
	stirred  []*partition       // those that drain, and have changed in this event
	routes   routes             // how their records run, and whose turn it is
	gate     gate               // whether the member may start a call
	stalled  []*partition       // those that a rule has stopped
	limits   limit.Set[*node]   // rates and caps, and the lanes that wait for them
	rates    groupRates         // the member's part of the group's rates
	calls    calls              // what is running
	streaks  []*Call            // those of the calls that have one, oldest first
	timers   timers             // lanes that wait for a time
	reviewAt time.Duration      // when parking is next reviewed
	reader   reader             // what is read a second time
	census   census             // when the tenants in trouble are next counted
	schedule commitSchedule     // when to commit
	goals    goals              // where the run ends; nil if it does not
	sends    sendQueue          // output on its way
	output   outputRoom         // how much of the buffer that takes
	skipping skipping           // what an operator has ordered skipped
}

// New returns an engine that owns nothing.
func New(cfg Config) *Engine {
	// The caps keep products of the watermarks from overflowing.
	most := flow.Usage{Records: min(int64(cfg.MaxBufferedRecords), 1<<50), Bytes: min(cfg.MaxBufferedBytes, 1<<50)}
	e := &Engine{cfg: cfg, mail: mail.NewBox(), output: outputRoom{half: most.Bytes / 2}}
	e.ledgers = ledger.NewSet[state](ledger.Config{
		Origin: cfg.Origin, MaxRecords: most.Records, MaxBytes: most.Bytes, MaxMetadataBytes: cfg.MaxMetadataBytes,
		ReadCommitted: cfg.ReadCommitted, Transactional: cfg.Transactional, Hunts: cfg.hunts(),
	}, e.mail)
	e.flow = flow.New(e.mail, most, cfg.FetchMaxWait)
	e.hunt = hunt.New(hunt.Config{Origin: cfg.Origin, CommitInterval: cfg.CommitInterval, Court: cfg.Court}, e.mail)
	e.routes = newRoutes(cfg, &e.limits, e.flow)
	e.routes.resize(cfg.Concurrency)
	if cfg.StopAtEnd {
		e.goals = goals{}
	}
	e.sends = sendQueue{mail: e.mail}
	e.calls = calls{limit: cfg.Concurrency, mail: e.mail}
	e.resizeTenants()
	e.gate = gate{calls: &e.calls, mail: e.mail, takeToken: cfg.TakeToken}
	e.reader = reader{mail: e.mail, pace: parking.NewPace(most.Bytes), readAt: Never}
	e.schedule = commitSchedule{interval: cfg.CommitInterval, mail: e.mail}
	return e
}

// Advance acts on what has come due, and returns when to call it next.
func (e *Engine) Advance(now time.Duration) time.Duration {
	e.now = now
	standing := e.takeBackStanding()
	for n := e.timers.due(now); n != nil; n = e.timers.due(now) {
		e.putBack(n)
	}
	sweepAt := e.ledgers.Sweep(now)
	e.reviewParking()
	next := min(e.takeCensus(), e.reader.advance(now))
	for _, p := range e.owned.drainingNow() {
		next = min(next, e.abandonDownCalls(p))
		e.stepDrain(p)
		next = min(next, p.ownership.Deadline())
	}
	if e.usage().Records > 0 || e.ledgers.ParkedLanes() > 0 {
		next = min(next, sweepAt, e.reviewAt)
	}
	next = min(next, standing, e.advanceSkips())
	e.settle()
	next = min(next, e.advanceHunt(), e.timers.next(), e.advanceFlow(), e.gate.opensAt(now), e.nextAdmission(), e.routes.nextBatch(now))
	e.mail.Advanced(next)
	return next
}

// Signals returns the signals raised since it was last called.
func (e *Engine) Signals() Signals {
	e.settle()
	e.mail.AdvanceBy(e.nextAdmission())
	return e.mail.TakeSignals()
}

// TakeNotices returns the notices since it was last called.
func (e *Engine) TakeNotices() []Notice { return e.mail.TakeNotices() }

// after returns the time wait after now, short of overflow.
func after(now, wait time.Duration) time.Duration { return now + min(max(wait, 0), Never-now) }
