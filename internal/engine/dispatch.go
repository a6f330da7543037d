package engine

import (
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/sluice/sluice/ordering"
)

const (
	// manyKeyless is how many keyless records must wait before that is reported.
	manyKeyless = 32
	// A turn is one record, unless calls are so quick that cache misses set the
	// pace. It then goes on through neighbouring records, up to longestTurn.
	quickCall   = time.Microsecond
	longestTurn = 128
)

// Call is one handler call. A worker reuses its Call from Start to Start.
type Call struct {
	// Records is one record, or a batch with each lane in offset order.
	Records []*kgo.Record
	// Attempts holds each record's attempt number, from 1. Attempt is the
	// highest, and Round the highest if failed batches counted too.
	Attempts       []int
	Attempt, Round int
	// Queued is how long its oldest record was runnable before it started.
	Queued time.Duration

	nodes     []*node
	index     int // in Engine.calls
	cancelled bool
	quick     bool // the last call took under quickCall
}

type dispatchState struct {
	// The partitions that may have a runnable record, in the order of their turns.
	firstTurn, lastTurn *partition
	freed               *partition // in which a finished record has just freed a waiting one
	turnLength          int

	calls       []*Call // running, abandoned ones included
	cancels     []Cancel
	closedLanes map[laneID]*closedLane
	batches     []*batch
	tokenAt     time.Duration // no token comes before this
	toldKeyless bool
}

func (e *Engine) offerTurn(p *partition) {
	if p.inTurns || p.queue.Candidates() == 0 || !p.mayRun() {
		return
	}
	p.inTurns = true
	if e.firstTurn == nil {
		e.firstTurn = p
	} else {
		e.lastTurn.nextTurn = p
	}
	e.lastTurn = p
}

func (e *Engine) takeTurn() *partition {
	p := e.firstTurn
	e.firstTurn, p.nextTurn, p.inTurns = p.nextTurn, nil, false
	return p
}

// Runnable reports whether Start is worth calling. It is false after a Start
// that failed, until something changes.
func (e *Engine) Runnable() bool {
	return (e.firstTurn != nil || e.dueBatch() != nil) && len(e.calls) < e.cfg.Concurrency &&
		!e.allPaused && e.lease.Valid(e.now) && e.now >= e.tokenAt && !e.outputFull()
}

// Start fills call with the next work and reports whether there was any. The
// caller must Return every call that started.
func (e *Engine) Start(now time.Duration, call *Call) bool {
	e.now = now
	if !e.Runnable() {
		return false
	}
	if e.cfg.BatchSize > 0 {
		return e.startBatch(call)
	}
	for e.firstTurn != nil {
		// A lane with a queue is the longest path through the work, so it may go on
		// out of turn, once between turns.
		p, extra := e.freed, e.freed != nil && e.freed.inTurns && !e.freed.hadExtra
		if e.freed = nil; !extra {
			p = e.takeTurn()
		}
		p.hadExtra = extra
		n := e.next(p)
		if n == nil {
			continue
		}
		if !e.takeToken() {
			e.untake(n)
			e.returnTurn(p)
			return false
		}
		switch e.turnLength++; {
		case extra:
		case call.quick && e.turnLength < longestTurn:
			e.returnTurn(p)
		default:
			e.turnLength = 0
			e.offerTurn(p)
		}
		e.checkFlow(p)
		e.begin(call, n)
		return true
	}
	return false
}

// returnTurn puts p back in front, for a turn that it could not use.
func (e *Engine) returnTurn(p *partition) {
	if p.inTurns {
		return
	}
	if e.firstTurn == nil {
		e.lastTurn = p
	}
	e.firstTurn, p.nextTurn, p.inTurns = p, e.firstTurn, true
}

// next takes and claims p's oldest record that can go to a handler now. On the
// way it deals with those that need no handler, or must wait.
func (e *Engine) next(p *partition) *node {
	for p.mayRun() {
		n := p.queue.Take()
		if n == nil {
			e.checkKeyless(p)
			break
		}
		n.State.p = p
		switch {
		case e.awaitLane(n):
		case n.Record.Due > e.now:
			e.sleep(n, WaitDelay, n.Record.Due)
		case !e.claim(n):
			p.queue.Release(n)
			p.crowded = true
		case p.counts[WaitWorker] > 0:
			return n // to the batch; one that needs no handler ends it, and comes after it
		case n.Record.Kafka == nil:
			e.succeed([]*node{n}, nil)
		case n.Record.Invalid != nil:
			e.giveUp(n, n.Record.Invalid)
		default:
			return n
		}
	}
	e.checkFlow(p)
	return nil
}

func (e *Engine) claim(n *node) bool {
	p := n.State.p
	n.State.claimed = p.offsets.Claim(offsetsOf(n), e.admissionLimit())
	e.noteClaim(p, n)
	return n.State.claimed
}

// untake undoes next.
func (e *Engine) untake(n *node) {
	unclaim(n)
	setStatus(n, queued)
	n.State.p.queue.Release(n)
}

func (e *Engine) takeToken() bool {
	if e.cfg.TakeToken == nil {
		return true
	}
	ok, wait := e.cfg.TakeToken(e.now)
	if !ok {
		e.tokenAt = e.now + wait
		e.advanceBy(e.tokenAt)
	}
	return ok
}

func (e *Engine) begin(call *Call, nodes ...*node) {
	call.Attempt, call.Round, call.Queued, call.cancelled = 0, 0, 0, false
	call.Records, call.Attempts = call.Records[:0], call.Attempts[:0]
	call.nodes = append(call.nodes[:0], nodes...)
	for _, n := range nodes {
		setStatus(n, Running)
		call.Records = append(call.Records, n.Record.Kafka)
		call.Attempts = append(call.Attempts, n.State.attempts+1)
		call.Attempt = max(call.Attempt, n.State.attempts+1)
		call.Round = max(call.Round, n.State.attempts+n.State.tries+1)
		call.Queued = max(call.Queued, e.now-runnableSince(n))
		n.State.startedAt = e.now
	}
	call.index = len(e.calls)
	e.calls = append(e.calls, call)
}

// checkKeyless runs when a free worker found nothing in p.
func (e *Engine) checkKeyless(p *partition) {
	if !e.toldKeyless && e.cfg.Ordering == ordering.Key && e.cfg.BatchSize == 0 &&
		p.keyless >= manyKeyless && 2*p.keyless > p.queue.Len() {
		e.toldKeyless = true
		e.notify(Notice{Kind: Keyless, TopicPartition: p.TopicPartition})
	}
}

// SetConcurrency changes how many calls may run. Running ones go on.
func (e *Engine) SetConcurrency(n int) {
	e.cfg.Concurrency = n
	e.signals |= SignalFlow
}

// Running counts the calls that have not returned.
func (e *Engine) Running() int { return len(e.calls) }

// Concurrency is how many calls may run.
func (e *Engine) Concurrency() int { return e.cfg.Concurrency }
