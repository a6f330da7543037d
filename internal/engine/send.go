package engine

import (
	"iter"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/sluice/sluice/internal/engine/mail"
)

// Send is a result that is not yet safe: what must be written before its records
// are finished. It is for one record, unless a batch emitted as a whole.
//
// The engine offers a Send through TakeSends once nothing is ahead of it in its
// lanes. The caller ends it with Acked or Refused, unless the engine discards it
// first. With transactions it must Join in between.
type Send struct {
	// Output or Dead is set, never both. A result without output is a Send only
	// if it must wait for an earlier one, or for room in the completed set.
	Output []*kgo.Record
	Dead   *DeadLetter
	// Followed says that TakeFollowers may find something.
	Followed bool

	stage      stage
	nodes      []*node
	partitions []*partition
	// oneNode and onePartition are the room for those two in most sends.
	oneNode      [1]*node
	onePartition [1]*partition
	// charge is what it counts against each of its partitions, and whether as joined.
	charge        int64
	chargedJoined bool
	counted       bool
	held          bool // the caller has explained why it cannot be written for now
}

// DeadLetter is a record that failed for good.
type DeadLetter struct {
	Topic    string
	Source   *kgo.Record
	Attempts int
	Failure  *Failure
}

// stage is how far a Send has come.
type stage uint8

const (
	behind    stage = iota // an earlier record of its lane is unfinished
	offered                // the caller has it, or will take it
	joined                 // its offsets are in the completed set, for a transaction
	ended                  // acknowledged or refused
	discarded              // it will not count, and its records run again
)

// Partitions yields those of its records.
func (s *Send) Partitions() iter.Seq[TopicPartition] {
	return func(yield func(TopicPartition) bool) {
		for _, p := range s.partitions {
			if !yield(p.TopicPartition) {
				return
			}
		}
	}
}

// isNext reports whether nothing is ahead of s in its lanes.
func (s *Send) isNext() bool {
	return !slices.ContainsFunc(s.nodes, func(n *node) bool {
		return !n.Dropped() && (!n.First() && n.Ahead().Own().send != s || n.Barrier && n.Own().p.ledger.Sorted() > 1)
	})
}

// sendQueue holds the sends that need someone's attention.
type sendQueue struct {
	mail     *mail.Box
	offers   []*Send // for the caller to take
	spoiled  []*Send // discarded, with records that have yet to be put back
	discards int
}

// offer gives s to the caller, if it waits and is next. s may be nil.
func (q *sendQueue) offer(s *Send) {
	if s != nil && s.stage == behind && s.isNext() {
		s.stage, q.offers = offered, append(q.offers, s)
		q.mail.Raise(SignalSends)
	}
}

// offerAfter offers what may have waited for a record that has left p. next was
// behind it in its lane, and may be nil.
func (q *sendQueue) offerAfter(p *partition, next *node) {
	if next != nil {
		q.offer(next.Own().send)
	}
	if last := p.ledger.Newest(); last != nil && last.Barrier {
		q.offer(last.Own().send)
	}
}

// send makes s the result of nodes. The caller offers it.
func (e *Engine) send(s *Send, nodes ...*node) *Send {
	s.nodes, s.partitions = append(s.oneNode[:0], nodes...), s.onePartition[:0]
	for _, n := range nodes {
		n.Await()
		if n.Own().send = s; !slices.Contains(s.partitions, n.Own().p) {
			s.partitions = append(s.partitions, n.Own().p)
		}
	}
	e.charge(s, false)
	return s
}

// sendEach gives each of a batch's records its own result. output is by record.
func (e *Engine) sendEach(nodes []*node, output map[*node][]*kgo.Record) {
	var sends []*Send
	for _, n := range nodes {
		if len(output[n]) == 0 && e.finishAtOnce(n) {
			continue
		}
		if !n.First() && !e.cfg.Transactional {
			n.Ahead().Own().send.Followed = true
		}
		sends = append(sends, e.send(&Send{Output: output[n]}, n))
	}
	for _, s := range sends {
		e.sends.offer(s)
	}
}

// TakeSends returns the sends that are newly offered, oldest first.
func (e *Engine) TakeSends() []*Send {
	return slices.DeleteFunc(mail.Take(&e.sends.offers), func(s *Send) bool { return s.stage != offered })
}

// TakeFollowers offers the sends that wait behind s in its lane, for a caller
// without transactions that writes them together. It acknowledges them in
// order, or gives them back.
func (e *Engine) TakeFollowers(s *Send) (followers []*Send) {
	for s.stage == offered && s.Followed {
		next := s.nodes[0].Behind()
		if next == nil || next.Own().send == nil || next.Own().send.stage != behind {
			break
		}
		s = next.Own().send
		s.stage, followers = offered, append(followers, s)
	}
	return followers
}

// GiveBack returns an offered send, which is offered again when it is next.
func (e *Engine) GiveBack(s *Send) {
	if s.stage == offered {
		s.stage = behind
		e.sends.offer(s)
	}
}

// Explain sets why the records of an offered send wait, or with nil clears that.
func (e *Engine) Explain(s *Send, f *Failure) {
	if s.stage != offered {
		return
	}
	if s.held = f != nil; s.held {
		f = &Failure{Text: f.Text, Err: f.Err, Free: true} // it is not the handler's, so it starts no RetryFor
	}
	for _, n := range s.nodes {
		n.Own().p.skips.stir(e.now, e.mail)
		switch {
		case f != nil:
			n.History().Note(e.now, f)
		case s.Dead != nil:
			n.Resolve(s.Dead.Failure)
		default:
			n.Resolve(nil)
		}
	}
	if s.held {
		e.spoilSharedBehind(s.nodes...)
		e.settle()
	}
}

// Written counts the records of s as finished, once its output is acknowledged.
// With transactions that comes before Acked.
func (e *Engine) Written(s *Send) {
	for _, n := range s.nodes {
		if n.Dropped() {
			continue
		}
		if s.Dead != nil && !s.counted {
			n.Own().p.route.totals.DeadLetters++
			e.notifyRecord(DeadLettered, n, s.Dead.Failure)
		}
		e.countFinished(n)
	}
	s.counted = true
}

// Acked ends s: its output is acknowledged or, with transactions, committed.
func (e *Engine) Acked(now time.Duration, s *Send) {
	if e.now = now; s.stage > joined {
		return
	}
	e.Written(s)
	wasJoined := s.stage == joined
	s.stage = ended
	e.uncharge(s)
	for _, n := range mail.Take(&s.nodes) {
		if n.Own().send = nil; wasJoined && n.Last() || !wasJoined && !n.Dropped() {
			e.finish(n)
		}
	}
	e.changedAll(s)
	e.settle()
}

// Refused says that s, which has not joined, can never be written.
func (e *Engine) Refused(now time.Duration, s *Send, f *Failure) {
	e.now = now
	defer e.settle()
	if e.stepOverdue(); s.stage > offered {
		return
	}
	s.stage = ended
	e.uncharge(s)
	size := len(s.nodes)
	nodes := slices.DeleteFunc(mail.Take(&s.nodes), (*node).Dropped)
	if size > 1 {
		e.spoilBehind(nodes...)
	}
	for _, n := range nodes {
		n.Own().send = nil
	}
	switch {
	case s.Dead != nil:
		e.hold(nodes[0], f)
	case size > 1:
		e.failBatch(nodes, size, f)
	default:
		// Through the queue, so that its dead letter claims its offsets anew.
		nodes[0].Own().p.route.totals.FailedAttempts++
		nodes[0].History().Refused(now, f)
		nodes[0].Record.Invalid = f
		e.putBack(nodes[0])
	}
	e.undoSpoiled()
}

// changedAll is changed for each partition of s.
func (e *Engine) changedAll(s *Send) {
	for _, p := range s.partitions {
		e.changed(p)
	}
}
