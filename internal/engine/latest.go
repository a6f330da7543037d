package engine

import (
	"slices"
	"time"

	"github.com/sluice/sluice/internal/engine/ledger"
	"github.com/sluice/sluice/internal/engine/mail"
	"github.com/sluice/sluice/ordering"
)

// readAheadPatience is how long a partition that reads ahead waits for its next fetch.
const readAheadPatience = 500 * time.Millisecond

// Under LatestOnly a record that its ledger knows to be outdated is replaced: it is finished when
// it comes up in its lane, in place of a call. So it takes the same way into the commit as any
// other, parked or not, and its successor is either finished or holds the commit back.

// readAhead keeps a new assignment from calling the handler until it has read the
// log to its end, or can hold no more. An earlier owner may have run records that
// it never committed, and an older one of their key should not follow them.
type readAhead struct {
	reading  bool
	end      int64         // of the log, at the first fetch
	giveUpAt time.Duration // 0 until a record waits for the next fetch
}

// replaced reports whether n has a successor to give way to. An operator's skip goes first.
func replaced(n *node) bool { return n.Outdated() && !n.Own().skipped }

// givesWay reports whether a successor ends n's wait. A wait that the downstream
// asked for is the lane's, whichever record comes next.
func givesWay(n *node, why Status) bool {
	return !n.Own().skipped && (why == Failed || why == WaitDelay || why == WaitBackoff && !n.History().Failure().Free)
}

// fetchedVersions follows a fetch of p, whose log then ended at end.
func (e *Engine) fetchedVersions(p *partition, end int64) {
	a := &p.ahead
	if a.giveUpAt = 0; a.end == 0 {
		if a.end = end; e.goals != nil {
			a.end = min(end, e.goals[p.TopicPartition])
		}
	}
	e.followVersions(p)
}

// followVersions comes after any fetch or second read. One that brings no record may still pass a gap.
func (e *Engine) followVersions(p *partition) {
	if a := &p.ahead; a.reading && a.end > 0 && p.ledger.Position() >= a.end {
		e.endReadAhead(p)
	}
	e.wakeReplaced(p)
}

// awaitFetch has a head of a partition that reads ahead wait for the next fetch. The reading ahead
// ends instead if that time is up, or if there is no room for a fetch and the records from n on would make none.
func (e *Engine) awaitFetch(n *node) {
	p := n.Own().p
	if p.ahead.giveUpAt == 0 {
		p.ahead.giveUpAt = e.now + readAheadPatience
	}
	if e.now >= p.ahead.giveUpAt || n.PastRepeats() && !p.fetch.HasRoom(p.load()) {
		e.endReadAhead(p)
		e.putBack(n) // older records may have waited
		return
	}
	e.wait(n, wait{WaitDelay, p.ahead.giveUpAt})
}

// readAheadIsFull ends the reading ahead of a partition that has nothing left to
// replace and no room to read on. It reports whether it did.
func (e *Engine) readAheadIsFull(p *partition) bool {
	if !p.ahead.reading || p.ahead.giveUpAt == 0 || p.fetch.HasRoom(p.load()) {
		return false
	}
	e.endReadAhead(p)
	return true
}

func (e *Engine) endReadAhead(p *partition) {
	p.ahead.reading = false
	woken := p.ledger.TakeWoken()
	for head := range p.ledger.Heads() {
		if head.Status() == WaitDelay {
			woken = append(woken, head)
		}
	}
	e.endWaits(woken)
}

// wakeReplaced ends the waits of p's records that have just been replaced.
func (e *Engine) wakeReplaced(p *partition) { e.endWaits(p.ledger.TakeWoken()) }

func (e *Engine) endWaits(woken []*node) {
	for _, n := range woken {
		if givesWay(n, n.Status()) {
			e.putBack(n)
		}
	}
}

// replace finishes a head without a call, if the completed set has room.
func (e *Engine) replace(n *node) {
	if e.claimOrStall(n) {
		e.markReplaced(n)
		e.succeed(n, nil)
	}
}

func (e *Engine) markReplaced(n *node) {
	if n.Own().replaced = true; !n.Own().p.ahead.reading && n.Record.Due <= e.now {
		n.PutOff()
	}
}

// replaceBehind finishes the replaced records that wait right behind one in a batch,
// so that they do not end its run. A lane that can be parked finishes in order only,
// since a commit then says no more of it than where it goes on.
func (e *Engine) replaceBehind(ahead *node) {
	if ahead.Own().p.route.rules.Ordering == ordering.Key {
		return
	}
	for n := ahead.Behind(); n != nil && replaced(n) && n.Phase() == ledger.PhaseQueued; n = ahead.Behind() {
		if n.Own().p.skips.bars(n) || n.Recall() > e.now || !e.claim(n) {
			return
		}
		if n.Take(); !n.Secure() {
			n.Release()
			return
		}
		e.markReplaced(n)
		e.finish(n)
	}
}

// refresh fills a batch anew if records of it were replaced while it waited, and
// reports whether it did. It stays due, or a key that is always being written would
// put it off for ever.
func (e *Engine) refresh(r *route, b *batch) bool {
	if !slices.ContainsFunc(b.nodes, replaced) {
		return false
	}
	var from []*partition
	for _, n := range mail.Take(&b.nodes) {
		if untake(n); !slices.Contains(from, n.Own().p) {
			from = append(from, n.Own().p)
		}
	}
	b.limit, b.startBy = r.batches.size, e.now
	for _, p := range from {
		p.ledger.Reconsider()
		e.fill(p)
		e.offer(p) // a limit may have ended the filling, and p has used its turn
	}
	if len(b.nodes) == 0 {
		r.batches.remove(b)
	}
	return true
}
