package engine

import (
	"errors"
	"time"

	"github.com/sluice/sluice/ordering"
)

// The reasons why an operator's action did nothing.
var (
	ErrNotHead  = errors.New("the record is not the first unfinished one of its lane")
	ErrNotOwned = errors.New("this member does not own the partition, or is giving it up")
)

// head finds the record at offset, if it is the first unfinished one of its lane.
// n is nil if that record is not sorted yet.
func (e *Engine) head(tp TopicPartition, offset int64) (p *partition, entry *Entry, n *node, err error) {
	e.takeBackStreaks()
	if p = e.owned.active(tp); p == nil {
		return nil, nil, nil, ErrNotOwned
	}
	for line := range p.queue.Lines() {
		if n := line.Head; n.Offset == offset && n.Record.Kafka != nil {
			return p, &n.Entry, n, nil
		}
	}
	for entry := range p.queue.Unsorted(offset) {
		if entry.Offset == offset && entry.Record.Kafka != nil && p.leadsUnsorted(entry) {
			return p, entry, nil, nil
		}
		break
	}
	return nil, nil, nil, ErrNotHead
}

// leadsUnsorted reports whether nothing of an unsorted entry's lane comes before it.
func (p *partition) leadsUnsorted(entry *Entry) bool {
	if l := p.progress.parked.Lane(entry.Lane); p.lane(entry.Lane).Head != nil || l != nil && l.Behind() {
		return false
	}
	return p.firstUnsorted(entry.Lane) == entry
}

func (p *partition) firstUnsorted(name ordering.Lane) *Entry {
	for entry := range p.queue.Unsorted(0) {
		if entry.Lane == name {
			return entry
		}
	}
	return nil
}

// RetryNow ends the wait of a lane's head that has failed. It changes nothing for
// one that is under way, is not due yet, or waits only for its turn.
func (e *Engine) RetryNow(now time.Duration, tp TopicPartition, offset int64) error {
	e.now = now
	_, _, n, err := e.head(tp, offset)
	if n == nil || n.State.failure == nil {
		return err
	}
	switch n.State.status {
	case WaitBackoff, WaitDelay, Failed:
		if n.State.attempts > 0 { // otherwise it was invalid when it was read, and has no lane or time to run in
			n.Record.Invalid = nil
		}
		if n.Record.Due = 0; needsHandler(n) {
			e.spoilBehind(n) // its lane may have gone on while its result seemed safe
			e.undoSpoiled()
		}
		e.putBack(n)
	}
	return nil
}
