package engine

import (
	"time"

	"github.com/sluice/sluice/internal/engine/parking"
	"github.com/sluice/sluice/internal/engine/window"
)

// standing is how a lane has fared since its last success. The head carries it,
// and hands it to the next record, so it ends when the lane becomes empty.
type standing struct {
	window.Lane
	// failing says that a plain error has come, the first of them at failingSince.
	failing bool
}

// legacy is what a finished head leaves to the next record of its lane.
type legacy struct {
	standing
	failingSince time.Duration
}

// handOn gives the standing of a head that is about to leave its lane to the next
// record. If that is parked, its lane keeps the standing for it.
func (e *Engine) handOn(head *node) {
	p, parked := head.State.p, head.State.parked
	if !head.State.failing {
		if next := head.Behind(); next != nil && !next.Held() && !failedSince(next, head) {
			next.State.standing = head.State.standing // it may have failed in an earlier batch
		}
		return
	}
	left := legacy{head.State.standing, head.State.failingSince}
	e.takeBackStreaks() // their records must not be sorted meanwhile
	e.parker.sortBehind(head)
	if next := head.Behind(); next != nil {
		if next.State.send == nil { // or it has run already, before head was withdrawn
			left.give(e.now, next)
		}
	} else if heir, ok := p.drain.heirs[head]; ok {
		left.note(p, heir)
	} else if parked != nil && parked.Behind() {
		if p.park.legacies == nil {
			p.park.legacies = map[*parking.Lane]legacy{}
		}
		p.park.legacies[parked] = left
		for _, offset := range parked.Listed(parked.Cursor() + 1) {
			left.note(p, offset)
		}
	}
}

// failedSince reports whether n has failed in head's latest call or after it. Its own
// standing is then the newer one.
func failedSince(n, head *node) bool {
	return n.State.failure != nil && n.State.startedAt >= head.State.startedAt
}

// findHeirs comes before a drain of p, which may be nil. The drain drops the records
// behind a head that it may yet give up, and the next owner must hear of that.
func (e *Engine) findHeirs(p *partition) {
	if p == nil || p.route.retryFor == 0 {
		return
	}
	var heads []*node
	for line := range p.queue.Lines() {
		if s := &line.Head.State; s.failing && (s.status == Running || s.status == WaitOutput) {
			heads = append(heads, line.Head)
		}
	}
	p.drain.heirs = map[*node]int64{}
	for _, head := range heads {
		if e.parker.sortBehind(head); head.Behind() != nil {
			p.drain.heirs[head] = head.Behind().Offset
		}
	}
}

func (l legacy) give(now time.Duration, next *node) {
	p := next.State.p
	next.State.standing, next.State.failingSince = l.standing, l.failingSince
	if p.route.timeLeft(now, &next.State.retries) == 0 {
		next.State.batchLimit = 1 // it has one attempt, and is likely to fail it
	}
	l.note(p, next.Offset)
}

// note has commits tell since when the lane of a record that has yet to run is
// failing, so that RetryFor does not start again with the next owner.
func (l legacy) note(p *partition, offset int64) {
	if p.route.retryFor > 0 {
		p.progress.notes.put(offset, note{attempts: 1, since: l.failingSince})
	}
}
