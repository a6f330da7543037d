package engine

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/sluice/sluice/internal/engine/ledger"
	"github.com/sluice/sluice/internal/engine/mail"
	"github.com/sluice/sluice/ordering"
	"github.com/sluice/sluice/rebalance"
)

// errSkipped is the cause with which the call of a skipped record is cancelled.
var errSkipped = errors.New("skipped by an operator")

var (
	errBeingSkipped  = fmt.Errorf("%w: it is being skipped already", ErrNotHead)
	errSucceeded     = fmt.Errorf("%w: it finished by itself before the skip could take it", ErrNotHead)
	errLogChanged    = fmt.Errorf("%w: the partition went back to an earlier offset", ErrNotHead)
	errSkipCutShort  = fmt.Errorf("%w: it went before the whole skip was known to be committed", ErrNotOwned)
	errLetterRefused = errors.New("the record stays, since its dead letter was refused")
)

// Skip is an order to finish the first records of a lane, or of all a tenant's lanes, without a handler call.
//
// It needs no worker and takes no notice of pauses, which is when it is wanted
// most. Otherwise its records go the way of any others: one at a time and in order,
// through a claim, a dead letter if the route has them, and a commit.
type Skip struct {
	TopicPartition
	// Over is set, with SignalSkips, once the skip is committed or Err says why not.
	Over bool
	Err  error
	// Count is how many records it has taken.
	Count int64

	lane       ordering.Lane
	first, end int64 // it is for the lane's records from first up to end
	whole      bool
	// abandonAt is when to stop waiting for the cancelled call of the lane's head, or 0.
	abandonAt time.Duration
	// complete: none of its records is left, as of that version of the ledger.
	complete bool
	version  ledger.Version
	// noRoom: the completed set had none for it at that version, even with no batch filling.
	noRoom   bool
	noRoomAt ledger.Version

	// tenant, if set, stands in place of lane. Such a skip does not go on before lookAt, and
	// looksAgain says that it was stirred before then.
	tenant     *string
	lookAt     time.Duration
	looksAgain bool
}

// wakeAt is when time alone lets the skip go on, or Never.
func (s *Skip) wakeAt() time.Duration {
	switch {
	case s.looksAgain:
		return s.lookAt
	case s.abandonAt > 0:
		return s.abandonAt
	}
	return Never
}

// records lists those of its records that are in their lanes.
func (s *Skip) records(p *partition) (list []*node) {
	if s.tenant != nil {
		return slices.DeleteFunc(slices.Collect(p.ledger.Backward()), func(n *node) bool { return !s.covers(&n.Entry) })
	}
	for n := p.ledger.Head(s.lane); n != nil && n.Offset < s.end; n = n.Behind() {
		list = append(list, n)
	}
	return list
}

func (s *Skip) covers(n *Entry) bool {
	if s.tenant != nil {
		return n.Offset < s.end && isOf(n, *s.tenant)
	}
	return n.Lane == s.lane && s.first <= n.Offset && n.Offset < s.end && (!n.Barrier || n.Offset == s.first)
}

// skips is a partition's skips that are not over, oldest first.
type skips struct {
	orders []*Skip
	// stirred: the partition has changed since they last tried to go on.
	stirred bool
}

// bars reports whether n must not go to a handler.
func (k *skips) bars(n *node) bool {
	return len(k.orders) > 0 && slices.ContainsFunc(k.orders, func(s *Skip) bool { return s.covers(&n.Entry) })
}

// stir asks for an Advance, in which the skips go on.
func (k *skips) stir(now time.Duration, box *mail.Box) {
	if len(k.orders) > 0 {
		k.stirred = true
		box.AdvanceBy(now)
	}
}

// left notes a record that has left its lane, and is in that version of the ledger.
func (k *skips) left(n *node, version ledger.Version) {
	for _, s := range k.orders {
		if s.tenant == nil && s.covers(&n.Entry) {
			s.abandonAt, s.complete, s.version = 0, n.Offset+1 == s.end, version
		}
	}
}

// reopen notes that an aborted transaction may have brought records back.
func (k *skips) reopen() {
	for _, s := range k.orders {
		s.complete = false
	}
}

// Skip orders a lane's head skipped. If whole is set, so are the records of the
// lane that are known now, in memory or parked.
func (e *Engine) Skip(now time.Duration, tp TopicPartition, offset int64, whole bool) (*Skip, error) {
	e.now = now
	p, head, _, err := e.head(tp, offset)
	if err != nil {
		return nil, err
	}
	s := &Skip{lane: head.Lane, first: offset, end: offset + 1, whole: whole}
	if whole && !head.Barrier {
		s.end = max(s.end, p.ledger.LaneEnd(s.lane))
	}
	return e.order(p, s, &head)
}

// SkipListed orders skipped what is left of the records that LaneStats counted: those
// of that lane from first up to end. The lane may have moved or grown since.
func (e *Engine) SkipListed(now time.Duration, tp TopicPartition, lane ordering.Lane, first, end int64) (*Skip, error) {
	e.now = now
	p, err := e.actedOn(tp)
	if err != nil {
		return nil, err
	}
	start, ok := p.ledger.LaneStart(lane)
	if end = min(end, p.ledger.LaneEnd(lane)); !ok || start < first || start >= end {
		return nil, ErrNotHead
	}
	return e.order(p, &Skip{lane: lane, first: start, end: end, whole: true}, &Entry{Offset: start, Lane: lane})
}

// order starts a skip, of which head is the first record.
func (e *Engine) order(p *partition, s *Skip, head *Entry) (*Skip, error) {
	if slices.ContainsFunc(p.skips.orders, func(other *Skip) bool { return other.covers(head) && (other.whole || !s.whole) }) {
		return nil, errBeingSkipped
	}
	return e.place(p, s), nil
}

func (e *Engine) place(p *partition, s *Skip) *Skip {
	p.route.batches.withdraw(p) // one that is filling may have its records
	s.TopicPartition, p.skips.orders = p.TopicPartition, append(p.skips.orders, s)
	e.skipping.add(p)
	e.changed(p)
	e.pursue(p)
	return s
}

// skipping lists the partitions that have skips.
type skipping []*partition

func (list *skipping) add(p *partition) {
	if !slices.Contains(*list, p) {
		*list = append(*list, p)
	}
}

// advanceSkips lets the skips go on, and returns when time alone will let one.
func (e *Engine) advanceSkips() time.Duration {
	next := Never
	for _, p := range e.skipping {
		overdue := func(s *Skip) bool { return s.wakeAt() <= e.now }
		if p.skips.stirred || slices.ContainsFunc(p.skips.orders, overdue) {
			e.pursue(p)
		}
		for _, s := range p.skips.orders {
			if s.wakeAt() > e.now {
				next = min(next, s.wakeAt())
			}
		}
	}
	e.skipping = slices.DeleteFunc(e.skipping, func(p *partition) bool { return len(p.skips.orders) == 0 })
	if slices.ContainsFunc(e.skipping, func(p *partition) bool { return p.skips.stirred }) {
		return e.now // a later partition's skip has changed it, through a batch that they shared
	}
	return next
}

// pursue takes p's skips as far as they can go now.
func (e *Engine) pursue(p *partition) {
	stirred := p.skips.stirred
	for _, s := range slices.Clone(p.skips.orders) {
		if s.tenant != nil {
			e.stepTenantSkip(p, s, stirred)
		}
		for goOn := s.tenant == nil; goOn && p.active() && !s.complete && !s.Over; {
			goOn = e.stepSkip(p, s)
		}
		if s.complete && !p.ledger.Has(s.version) {
			e.schedule.hurry()
		}
	}
	e.endCommittedSkips(p)
	p.skips.stirred = false
	e.recheck(p) // a skip may have taken the last record that could run
}

// stepSkip deals with the head of s's lane, and reports whether to go on.
func (e *Engine) stepSkip(p *partition, s *Skip) bool {
	if p.ledger.SortUpTo(s.lane, s.end) {
		e.changed(p)
	}
	n := p.ledger.Head(s.lane)
	if n == nil || !s.covers(&n.Entry) {
		s.complete, s.version = n == nil && !p.ledger.Expects(s.lane, s.end) || n != nil && n.Offset >= s.end, p.ledger.Version()
		return false
	}
	return e.skipHead(p, s, n)
}

// skipHead takes a head that s covers, and reports whether it did.
func (e *Engine) skipHead(p *partition, s *Skip, n *node) bool {
	switch {
	case n.Own().skipped && n.Status() == Failed:
		refusal := fmt.Errorf("%w: %w", errLetterRefused, n.History().Failure().Err)
		e.endSkips(p, refusal, func(other *Skip) bool { return other.covers(&n.Entry) })
		return false
	case !e.maySkip(p):
		return false // the next commit stirs it
	case n.Status() == Running && !e.interrupt(s, n):
		return false
	case n.Status() == WaitOutput:
		// Output on its way cannot be called back. Output that is held may never go.
		send := n.Own().send
		if send.Dead != nil || !send.held || send.stage != offered {
			return false
		}
		e.sends.spoil(send)
		e.undoSpoiled()
	}

	if p.ledger.Count(WaitWorker) > 0 {
		if s.noRoom && s.noRoomAt == p.ledger.Version() {
			return false // the batch must start, or nothing would ever make room
		}
		p.route.batches.withdraw(p) // a batch that is filling may yet be given up, so nothing finishes ahead of it
	}
	if n.Phase() != ledger.PhaseQueued {
		e.putBack(n)
	}
	if n.Take(); !e.claim(n) {
		s.noRoom, s.noRoomAt = true, p.ledger.Version()
		e.wait(n, wait{WaitLane, Never})
		return false
	}
	if !n.Own().skipped {
		n.Own().skipped, s.Count = true, s.Count+1
	}
	if p.route.deadLetterTopic != "" {
		e.giveUp(n, skipFailure(n))
	} else {
		e.succeed(n, nil)
	}
	return true
}

// skipFailure is the error in the dead letter of a skipped record.
func skipFailure(n *node) *Failure {
	if last := n.History().Failure(); last != nil && strings.HasPrefix(last.Text, errSkipped.Error()) {
		return last // its letter was discarded, and is written again
	}
	f := &Failure{Err: errSkipped, Text: errSkipped.Error(), Permanent: true}
	if last := n.History().Failure(); last != nil {
		const most = 1024 // as for any error in a header
		f.Text, f.Trace = f.Text+": "+last.Text, last.Trace
		f.Text = strings.ToValidUTF8(f.Text[:min(len(f.Text), most)], "")
	}
	return f
}

// interrupt cancels the call that n is in, and reports whether n is now out of it.
// A handler that ignores that is abandoned, as after a drain: its result for the
// lane will not count, and the lane starts nothing until it returns.
func (e *Engine) interrupt(s *Skip, n *node) bool {
	if p := n.Own().p; s.abandonAt == 0 {
		s.abandonAt = e.now + rebalance.Grace
		e.calls.cancel(errSkipped, func(other *node) bool {
			return other == n || s.tenant != nil && other.Own().p == p && s.covers(&other.Entry)
		})
		e.mail.AdvanceBy(s.abandonAt)
	}
	if e.now < s.abandonAt {
		return false
	}
	for _, freed := range e.calls.abandonLane(n) {
		e.putBack(freed)
	}
	return true
}

// endCommittedSkips ends the skips whose last record is in the stored commit.
func (e *Engine) endCommittedSkips(p *partition) {
	e.endSkips(p, nil, func(s *Skip) bool {
		return s.complete && p.ledger.Has(s.version) && p.ledger.Kept(s.end)
	})
}

// endSkips ends the chosen skips of p. What they have not taken runs as usual.
func (e *Engine) endSkips(p *partition, err error, chosen func(*Skip) bool) {
	for _, s := range slices.Clone(p.skips.orders) {
		if !chosen(s) {
			continue
		}
		p.skips.orders = slices.DeleteFunc(p.skips.orders, func(other *Skip) bool { return other == s })
		if s.tenant != nil {
			p.ledger.Hasten(*s.tenant, -1)
		}
		for _, n := range s.records(p) {
			if n.Own().skipped && n.Status() != WaitOutput {
				n.Own().skipped, s.Count = false, max(0, s.Count-1)
			}
			if n.Status() == WaitLane {
				e.putBack(n)
			}
		}
		if s.Over, s.Err = true, err; err == nil && s.Count == 0 && s.tenant == nil {
			s.Err = errSucceeded
		}
		e.mail.Notify(Notice{Kind: Skipped, TopicPartition: p.TopicPartition, Offset: s.first, Count: s.Count, Err: s.Err})
		e.mail.Raise(SignalSkips)
	}
}
