package engine

import (
	"errors"
	"time"
)

// The reasons why an operator's action did nothing.
var (
	ErrNotHead  = errors.New("the record is not the first unfinished one of its lane")
	ErrNotOwned = errors.New("this member does not own the partition, or is giving it up")
)

// actedOn returns the partition that an action names, with none of its records in a streak.
func (e *Engine) actedOn(tp TopicPartition) (*partition, error) {
	e.takeBackStreaks()
	if p := e.owned.active(tp); p != nil {
		return p, nil
	}
	return nil, ErrNotOwned
}

// head finds the record at offset, if it is the first unfinished one of its lane.
// n is nil if that record is not sorted yet.
func (e *Engine) head(tp TopicPartition, offset int64) (p *partition, entry Entry, n *node, err error) {
	if p, err = e.actedOn(tp); err != nil {
		return nil, entry, nil, err
	}
	entry, n, found := p.ledger.FindHead(offset)
	if !found {
		return nil, entry, nil, ErrNotHead
	}
	return p, entry, n, nil
}

// RetryNow ends the wait of a lane's head that has failed. It changes nothing for
// one that is under way, is not due yet, or waits only for its turn.
func (e *Engine) RetryNow(now time.Duration, tp TopicPartition, offset int64) error {
	e.now = now
	_, _, n, err := e.head(tp, offset)
	if n == nil || n.History().Failure() == nil {
		return err
	}
	if ofDownTenant(n) && n.Status() != Running && n.Status() != WaitOutput {
		n.Own().p.route.tenants.Offer(now, n.Record.Tenant.Name, n)
	}
	e.retry(n)
	return nil
}

// retry ends the wait of a head, if that has failed.
func (e *Engine) retry(n *node) {
	if n.History().Failure() == nil {
		return
	}
	switch n.Status() {
	case WaitBackoff, WaitDelay, WaitTenant, Failed:
		if n.Own().p.hunt.Retry(e.now, n.Offset) || n.History().Attempts() > 0 { // otherwise it was invalid when it was read, and has no lane or time to run in
			n.Record.Invalid = nil
		}
		if n.Record.Due = min(n.Record.Due, e.now); n.Record.NeedsHandler() {
			e.spoilBehind(n) // its lane may have gone on while its result seemed safe
			e.undoSpoiled()
		}
		e.putBack(n)
	}
}
