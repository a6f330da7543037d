package engine

import (
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/sluice/sluice/internal/engine/mail"
	"github.com/sluice/sluice/internal/engine/tenant"
	"github.com/sluice/sluice/internal/engine/window"
)

// briefCall is the length of call below which a worker's next record is not copied out of its
// fetch first. A call that hangs keeps the record that it was given, and no sweep can help that.
const briefCall = time.Millisecond

// Call is one handler call. A worker reuses its Call from Start to Start.
type Call struct {
	// Route is its index in Config.Routes.
	Route int
	// Records is one record, or a batch with each lane in offset order.
	Records []*kgo.Record
	// Attempts holds each record's attempt number, from 1. Attempt is the
	// highest, and Round the highest if failed batches counted too.
	Attempts       []int
	Attempt, Round int
	// Refusals is the most times in a row that one of its lanes has been overloaded.
	Refusals int
	// AtOnce is the highest Failure.AtOnce of its records' latest failures.
	AtOnce int
	// Probes counts those of its tenant, this one included, if it probes a tenant that is down.
	Probes int
	// Suspect says that its one record runs alone, to show whether it kills the process.
	Suspect bool
	// Queued is how long its oldest record was runnable before it started.
	Queued time.Duration

	nodes     []*node
	index     int // in calls.running
	ticket    window.Ticket
	tenants   tenant.Call[*node]
	cancelled bool
	abandonAt time.Duration // when drains stop waiting for it since its tenant is down, or 0
	streak    streak
	brief     bool // its last call took under briefCall
}

// Cancel asks the caller to cancel a running call.
type Cancel struct {
	Call *Call
	// Cause is the one given to Revoke or Lose.
	Cause error
}

// Abandoned is a record whose handler runs on although its result will not count.
type Abandoned struct {
	TopicPartition
	Offset int64
}

// calls is the handler calls that have not returned, abandoned ones included.
type calls struct {
	mail    *mail.Box
	limit   int
	running []*Call
	cancels []Cancel
	closed  closedLanes
}

func (c *calls) free() bool { return len(c.running) < c.limit }

// begin fills call with held records, and counts it as running.
func (c *calls) begin(now time.Duration, call *Call, nodes ...*node) {
	call.Attempt, call.Round, call.AtOnce, call.Queued, call.cancelled, call.abandonAt = 0, 0, 0, 0, false, 0
	call.Records, call.Attempts = call.Records[:0], call.Attempts[:0]
	call.nodes = append(call.nodes[:0], nodes...)
	for _, n := range nodes {
		n.Begin(now, call.brief)
		call.Records = append(call.Records, n.Record.Kafka)
		call.Attempts = append(call.Attempts, n.History().Attempts()+1)
		call.Attempt = max(call.Attempt, n.History().Attempts()+1)
		call.Round = max(call.Round, n.History().Round())
		call.Queued = max(call.Queued, now-n.ReadyAt())
		if f := n.History().Failure(); f != nil {
			call.AtOnce = max(call.AtOnce, f.AtOnce)
		}
	}
	call.index = len(c.running)
	c.running = append(c.running, call)
}

// end notes that call has returned.
func (c *calls) end(now time.Duration, call *Call) {
	last := len(c.running) - 1
	c.running[call.index], c.running[last].index = c.running[last], call.index
	c.running[last] = nil
	c.running = c.running[:last]
	call.brief = now-call.nodes[0].StartedAt() < briefCall
}

// cancel asks for the end of every call that has a chosen record, and returns those.
func (c *calls) cancel(cause error, chosen func(*node) bool) []Cancel {
	before := len(c.cancels)
	for _, call := range c.running {
		if !call.cancelled && slices.ContainsFunc(call.nodes, chosen) {
			c.cancelOne(call, cause)
		}
	}
	return c.cancels[before:]
}

func (c *calls) cancelOne(call *Call, cause error) {
	call.cancelled = true
	c.cancels = append(c.cancels, Cancel{call, cause})
	c.mail.Raise(SignalCancels)
}

// abandonLane takes the records of head's lane out of their call, and returns them.
// Stand-ins that count as dropped take their places.
func (c *calls) abandonLane(head *node) (freed []*node) {
	for _, call := range c.running {
		for i, n := range call.nodes {
			if n.Dropped() || laneOf(n) != laneOf(head) {
				continue
			}
			standIn := n.StandIn()
			n.Own().admission = nil // the call keeps what it has of the limits
			if !n.Own().spoiled {   // which has closed the lane already
				c.closed.close(standIn)
			}
			call.nodes[i], freed = standIn, append(freed, n)
		}
	}
	return freed
}

func (c *calls) abandoned() (list []Abandoned) {
	if len(c.closed) == 0 {
		return nil
	}
	for _, call := range c.running {
		if i := slices.IndexFunc(call.nodes, (*node).Dropped); i >= 0 {
			list = append(list, Abandoned{call.nodes[i].Own().p.TopicPartition, call.nodes[i].Offset})
		}
	}
	return list
}

// closedLanes is the lanes whose handler still runs for records that were dropped,
// with the number of those records. Each stays closed until that call returns, also
// if its partition comes back.
type closedLanes map[laneID]int

// close notes that n was dropped while it runs.
func (c *closedLanes) close(n *node) {
	if *c == nil {
		*c = closedLanes{}
	}
	(*c)[laneOf(n)]++
}

// reopen notes that the call of a dropped record has returned, and reports whether
// its lane is now open.
func (c *closedLanes) reopen(n *node) bool {
	if (*c)[laneOf(n)]--; (*c)[laneOf(n)] > 0 {
		return false
	}
	delete(*c, laneOf(n))
	return true
}

// reopenLane follows the return of a call whose result for n does not count. Several
// records may have waited for it, since an abort puts earlier ones back in front.
func (e *Engine) reopenLane(n *node) {
	p := e.owned.active(n.Own().p.TopicPartition)
	if !e.calls.closed.reopen(n) || p == nil {
		return
	}
	for waiter := p.ledger.Head(n.Lane); waiter != nil; waiter = waiter.Behind() {
		if waiter.Status() == WaitLane {
			e.putBack(waiter)
		}
	}
}

// TakeCancels returns the calls to cancel. The caller does so before it next
// calls Return, after which a Call may stand for other work.
func (e *Engine) TakeCancels() []Cancel { return mail.Take(&e.calls.cancels) }

// Abandoned lists the first abandoned record of each call that has one.
func (e *Engine) Abandoned() []Abandoned { return e.calls.abandoned() }

// Running counts the calls that have not returned.
func (e *Engine) Running() int { return len(e.calls.running) }

// Concurrency is how many calls may run.
func (e *Engine) Concurrency() int { return e.calls.limit }

// SetConcurrency changes how many calls may run. Running ones go on.
func (e *Engine) SetConcurrency(n int) {
	e.takeBackStreaks()
	e.calls.limit = n
	e.routes.resize(n)
	e.resizeTenants()
	e.mail.Raise(SignalFlow)
}
