package engine

import (
	"time"

	"github.com/sluice/sluice/internal/engine/ledger"
	"github.com/sluice/sluice/internal/engine/line"
	"github.com/sluice/sluice/internal/engine/mail"
)

// wait is why a lane stands aside, and until when. With Never, some event ends
// it. The zero value is no wait.
type wait struct {
	why   Status
	until time.Duration
}

// wait keeps a held record, and so its lane, out of the queue until putBack. It
// is the one way in which a lane waits, and it takes no worker.
func (e *Engine) wait(n *node, w wait) {
	p := n.Own().p
	if !n.Wait(e.now, ledger.Wait{Why: w.why, Until: w.until, Yields: givesWay(n, w.why)}) {
		e.putBack(n)
		return
	}
	if w.until != Never {
		e.timers.set(n)
		e.mail.AdvanceBy(w.until)
	}
	if w.why == WaitBackoff {
		p.route.recovery.rest(n)
	}
	e.changed(p)
}

// putBack returns a held record to the queue, which ends its wait if it had one.
func (e *Engine) putBack(n *node) {
	p := n.Own().p
	e.timers.clear(n)
	p.route.leave(n, false)
	if n.Own().spoiled = false; p.active() {
		n.Requeue(e.now)
	} else {
		n.Retake() // its call, if it had one, has returned
		e.drop(n)
		e.undoSpoiled()
	}
	e.changed(p)
}

// stall is for a partition that a rule has stopped, since no record of it could start.
type stall struct {
	// holds lasts until the partition changes, or until unstall.
	holds  bool
	listed bool // in Engine.stalled
}

// stall puts a head back that was taken in its partition's turn, and ends that turn. The
// partition gets another when it changes, or at the next unstall.
func (e *Engine) stall(n *node) {
	n.Release()
	p := n.Own().p
	if !p.stall.listed {
		e.stalled = append(e.stalled, p)
	}
	p.stall = stall{holds: true, listed: true}
}

// unstall has the rules asked again for every partition that they have stopped.
func (e *Engine) unstall() {
	for _, p := range mail.Take(&e.stalled) {
		p.stall = stall{}
		e.offer(p)
	}
}

// timers holds the records whose wait ends at a time.
type timers struct{ line line.Line[*node] }

func (t *timers) set(n *node) {
	if n.Own().timer == nil {
		n.Own().timer = &line.Place[*node]{Value: n}
	}
	t.line.Join(n.Own().timer, int64(n.Until()))
}

// clear takes n's timer away, if it has one.
func (t *timers) clear(n *node) {
	if place := n.Own().timer; place != nil {
		place.Leave()
	}
}

// next is when the first wait ends, or Never.
func (t *timers) next() time.Duration {
	if first := t.line.Front(); first != nil {
		return time.Duration(first.Rank())
	}
	return Never
}

// due takes out a record whose time has come, or returns nil.
func (t *timers) due(now time.Duration) *node {
	first := t.line.Front()
	if first == nil || t.next() > now {
		return nil
	}
	first.Leave()
	return first.Value
}
