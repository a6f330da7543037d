package engine

import (
	"errors"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/sluice/sluice/internal/engine/ledger"
	"github.com/sluice/sluice/internal/engine/retry"
	"github.com/sluice/sluice/internal/engine/tenant"
	"github.com/sluice/sluice/internal/engine/window"
)

// Result is how a call ended. The zero value is success.
type Result struct {
	// Failure fails the whole call.
	Failure *Failure
	// Each fails single records, by their index in the call.
	Each map[int]*Failure
	// Output is what the handler emitted.
	Output []*kgo.Record
	// Owners, if set, holds the index of the record that each output belongs to.
	// Otherwise the output belongs to the call as a whole.
	Owners []int
}

// Return takes the result of a call.
func (e *Engine) Return(now time.Duration, call *Call, r Result) {
	e.now = now
	e.endStreak(call, &r)
	e.calls.end(now, call)
	e.survived(call, &r)
	e.compareWithDrain(call)
	e.end(call, &r)
	if first := call.nodes[0]; r.Failure == nil && len(r.Each) < len(call.nodes) {
		route := first.Own().p.route
		route.lastSuccess = max(route.lastSuccess, first.StartedAt()+1)
	}
	e.stepOverdue()

	if r.Failure == nil && len(r.Each) == 0 && len(call.nodes) == 1 && !call.nodes[0].Dropped() && !call.nodes[0].Own().spoiled {
		e.succeed(call.nodes[0], r.Output)
	} else {
		e.sortOut(call, r)
	}
	clear(call.nodes)
	clear(call.Records)
	e.settle()
}

// sortOut sorts a call's records by their fate before it acts on any, since
// finishing one may recycle it.
func (e *Engine) sortOut(call *Call, r Result) {
	var good, again, failed []*node
	var failures []*Failure
	var strays []*partition
	stopped := map[laneID]bool{} // lanes in which a record failed
	for i, n := range call.nodes {
		if n.Dropped() || n.Own().spoiled {
			e.reopenLane(n)
		}
		if n.Phase() == ledger.PhaseStray {
			strays = append(strays, n.Own().p)
		}
		if n.Returned(); n.Dropped() {
			continue
		}
		switch f := r.Each[i]; {
		case n.Own().spoiled:
			again = append(again, n)
		case len(stopped) > 0 && stopped[laneOf(n)]:
			again = append(again, n)
		case f != nil:
			stopped[laneOf(n)] = true
			failed, failures = append(failed, n), append(failures, f)
		default:
			good = append(good, n)
		}
	}

	switch {
	case r.Failure != nil && len(call.nodes) == 1 && len(good) == 1:
		failed, failures = good, []*Failure{r.Failure}
	case r.Failure != nil && !call.cancelled && len(good) > 0:
		if e.countFailure(good[0], r.Failure) {
			e.notifyRecord(FirstFailure, good[0], r.Failure)
		}
		e.failBatch(good, len(call.nodes), r.Failure)
	case r.Failure != nil:
		again = append(again, good...)
	case len(r.Output) == 0 || r.Owners != nil:
		e.sendEach(good, outputByRecord(call, r))
	case len(good) < len(call.nodes):
		again = append(again, good...) // output without owners counts for all or none
	default:
		e.sends.offer(e.send(&Send{Output: r.Output}, good...))
	}
	for i, n := range failed {
		if call.cancelled || n.Own().spoiled {
			e.putBack(n) // sluice's own cancellation is no attempt
		} else {
			e.fail(n, failures[i])
		}
	}
	for _, n := range again {
		e.putBack(n)
	}
	for _, p := range strays {
		e.changed(p)
	}
}

func outputByRecord(call *Call, r Result) map[*node][]*kgo.Record {
	if len(r.Owners) == 0 {
		return nil
	}
	output := make(map[*node][]*kgo.Record, len(call.nodes))
	for i, owner := range r.Owners {
		output[call.nodes[owner]] = append(output[call.nodes[owner]], r.Output[i])
	}
	return output
}

// succeed finishes n, at once or when its result is safe.
func (e *Engine) succeed(n *node, output []*kgo.Record) {
	if len(output) > 0 || !e.finishAtOnce(n) {
		e.sends.offer(e.send(&Send{Output: output}, n))
	}
}

// fail handles a failed attempt of one record. In a batch, earlier records of
// its lane may be left: it then waits its turn in the queue.
func (e *Engine) fail(n *node, f *Failure) {
	first := e.countFailure(n, f)
	r := n.Own().p.route
	r.blame(e.now, n, f)
	last, backoff := r.spend(e.now, n, f)
	if first && !last {
		e.notifyRecord(FirstFailure, n, f)
	}
	switch {
	case last && n.First():
		e.giveUp(n, f)
	case last:
		n.Record.Invalid = f
		e.putBack(n)
	case n.First():
		e.wait(n, wait{WaitBackoff, after(e.now, backoff)})
	default:
		n.WaitBehind(e.now, after(e.now, backoff))
		e.putBack(n)
	}
}

// blame notes the failure of a call that n was in.
func (r *route) blame(now time.Duration, n *node, f *Failure) {
	n.History().Blame(now, f, r.window.IsSlow(now-n.StartedAt()))
}

// spend charges a failure to a record that it names. It reports whether to give
// the record up, and if not, how long it waits.
func (r *route) spend(now time.Duration, n *node, f *Failure) (last bool, wait time.Duration) {
	verdict, wait := r.rules.Spend(now, n.History(), f)
	standing := tenant.Usual
	if n.Record.Tenant != nil && f.Plain() {
		standing = r.tenants.Judge(now, n.Record.Tenant.Name)
	}
	switch {
	case verdict == retry.ForGood, standing == tenant.Abandoned:
		last = true
		n.Spare(now, false)
	case verdict == retry.UsedUp, standing == tenant.Expired:
		unseen := r.turns.any() || r.sharing()
		last = (n.Record.Tenant == nil || r.tenants.GiveUp(now, n.Record.Tenant.Name, unseen)) && r.window.GiveUp(now, unseen)
		wait = min(wait, window.LongestGap)
		n.Spare(now, !last)
	}
	return last, wait
}

// failBatch handles an error that names no record of a batch of size records.
func (e *Engine) failBatch(nodes []*node, size int, f *Failure) {
	waits := map[laneID]bool{} // only the first of each lane's records waits
	for _, n := range nodes {
		r := n.Own().p.route
		r.blame(e.now, n, f)
		until := after(e.now, r.rules.SpendInBatch(e.now, n.History(), size, f))
		if f.Permanent || waits[laneOf(n)] {
			e.putBack(n)
			continue
		}
		if waits[laneOf(n)] = true; n.First() {
			e.wait(n, wait{WaitBackoff, until})
		} else {
			n.WaitBehind(e.now, until) // an abort has put a record back ahead of the batch
			e.putBack(n)
		}
	}
}

// countFailure reports whether f is n's first failure, and may pass.
func (e *Engine) countFailure(n *node, f *Failure) bool {
	if f.Free {
		return false
	}
	n.Own().p.route.totals.FailedAttempts++
	return n.History().Round() == 1 && !f.Permanent
}

// giveUp sends a record to the dead-letter topic, or holds it if there is none.
func (e *Engine) giveUp(n *node, f *Failure) {
	if replaced(n) {
		e.putBack(n) // a dead letter that is sent back would undo its successor
		return
	}
	topic := n.Own().p.route.deadLetterTopic
	if topic == "" {
		e.hold(n, f)
		return
	}
	n.History().Note(e.now, f)
	if !errors.Is(f.Err, errSkipped) {
		n.Own().p.route.lastDeadLetter = f.Text
	}
	e.sends.offer(e.send(&Send{Dead: &DeadLetter{Topic: topic, Source: n.Record.Kafka, Attempts: n.History().Attempts(), Failure: f}}, n))
}

// hold leaves a record unfinished for the rest of the assignment.
func (e *Engine) hold(n *node, f *Failure) {
	n.History().Note(e.now, f)
	n.Own().skipped = n.Own().skipped && n.Own().p.skips.bars(n) // its skip may have ended while its letter was on its way
	e.notifyRecord(Held, n, f)
	if e.cfg.Transactional && n.Own().p.route.batched() {
		e.spoilBehind(n) // a batch's output that waited behind it would hold the batch's other lanes
		e.undoSpoiled()
	}
	e.wait(n, wait{Failed, Never})
}
