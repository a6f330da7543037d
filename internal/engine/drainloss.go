package engine

import "time"

// This file tells of the work that a drain throws away, and warns of that beforehand.

// cancelOverdue cancels the calls for which the drain of p has run out of time.
func (e *Engine) cancelOverdue(p *partition) {
	cancels := e.calls.cancel(p.drain.cause, func(n *node) bool { return n.Own().p == p })
	if len(cancels) == 0 {
		return
	}
	var work time.Duration
	for _, c := range cancels {
		work += e.now - c.Call.nodes[0].StartedAt()
	}
	p.route.totals.CancelledCalls += int64(len(cancels))
	e.mail.Notify(Notice{Kind: DrainCancelled, TopicPartition: p.TopicPartition, Count: int64(len(cancels)), Took: work})
}

// compareWithDrain takes a call that has returned, and tells of each route's first that a drain
// would have been too short for.
func (e *Engine) compareWithDrain(call *Call) {
	first := call.nodes[0]
	if p, took := first.Own().p, e.now-first.StartedAt(); took > e.cfg.DrainTimeout && !call.cancelled && !p.route.toldLongCall {
		p.route.toldLongCall = true
		e.mail.Notify(Notice{Kind: LongCall, TopicPartition: p.TopicPartition, Offset: first.Offset, Took: took})
	}
}
