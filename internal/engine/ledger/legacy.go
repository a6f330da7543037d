package ledger

import (
	"time"

	"github.com/sluice/sluice/internal/engine/ledger/parking"
	"github.com/sluice/sluice/internal/engine/retry"
)

// handOn gives the standing of a head that is about to leave its lane to the next
// record. If that is parked, its lane keeps the standing for it.
func (l *Ledger[X]) handOn(now time.Duration, head *Record[X]) {
	if !head.History().Failing() {
		if next := head.Behind(); next != nil && next.State.phase == PhaseQueued && !next.failedSince(head) {
			next.History().Follow(head.History())
		}
		return
	}
	left, parked := head.History().Standing(), head.State.parked
	l.sortBehind(head)
	if next := head.Behind(); next != nil {
		if next.Status() != WaitOutput { // or it has run already, before head was withdrawn
			l.bequeath(now, left, next)
		}
	} else if heir, ok := l.heirs[head]; ok {
		l.noteStanding(now, left, heir, false)
	} else if parked != nil && parked.Behind() {
		if l.park.legacies == nil {
			l.park.legacies = map[*parking.Lane]retry.Standing{}
		}
		l.park.legacies[parked] = left
		for _, offset := range parked.Listed(parked.Cursor() + 1) {
			l.noteStanding(now, left, offset, true) // the log may lose that record before it is read again
		}
	}
}

// failedSince reports whether r has failed in head's latest call or after it. Its own
// standing is then the newer one.
func (r *Record[X]) failedSince(head *Record[X]) bool {
	return r.History().Failure() != nil && r.State.startedAt >= head.State.startedAt
}

// findHeirs notes which record stands behind each failing head that is under way.
func (l *Ledger[X]) findHeirs() {
	var heads []*Record[X]
	for head := range l.Heads() {
		if head.History().Failing() && head.underWay() {
			heads = append(heads, head)
		}
	}
	l.heirs = map[*Record[X]]int64{}
	for _, head := range heads {
		if l.sortBehind(head); head.Behind() != nil {
			l.heirs[head] = head.Behind().Offset
		}
	}
}

func (l *Ledger[X]) bequeath(now time.Duration, left retry.Standing, next *Record[X]) {
	l.rules.Bequeath(now, left, next.History())
	l.noteStanding(now, left, next.Offset, false)
}

// noteStanding has commits tell since when the lane of a record that has yet to run is
// failing, so that RetryFor does not start again with the next owner. The record keeps its wait.
func (l *Ledger[X]) noteStanding(now time.Duration, left retry.Standing, offset int64, unread bool) {
	if l.rules.RetryFor == 0 {
		return
	}
	n := l.notes.notes[offset]
	if n.until <= now {
		n = note{unread: unread}
	}
	n.attempts, n.since = 1, left.Since()
	l.notes.put(offset, n)
}
