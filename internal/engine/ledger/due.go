package ledger

import "time"

// Records come due in about the order of the log. So while the newest record in memory
// is not due, those that are still in the log can wait as well. Such a partition is not
// stalled, however full it is: it borrows no buffer, counts as not paused, and under a
// fixed delay parks nothing.

// longestUntold is the longest delay that commits do not tell of. Earlier releases allowed no more
// by default, and so their members meet no note that they do not know.
const longestUntold = 30 * time.Second

// toldDelay is the delay that commits tell of, so that Inspect takes no waiting record for a backlog.
func (l *Ledger[X]) toldDelay() time.Duration {
	if l.rules.FixedDelay <= longestUntold {
		return 0
	}
	return l.rules.FixedDelay
}

// AwaitsTime reports whether the newest record is not due at that time, and most of
// the others cannot run either.
func (l *Ledger[X]) AwaitsTime(at time.Duration) bool {
	last := l.queue.Last()
	if last == nil || last.Record.Due <= at {
		return false
	}
	if r := l.Newest(); r != nil && &r.Entry == last && r.History().Failure() != nil {
		return false // its time is that of a retry
	}
	return 2*l.heldBack(at) > l.queue.Len()
}

// heldBack counts the records in memory that wait for their time or their lane.
func (l *Ledger[X]) heldBack(at time.Duration) int {
	count := l.counts[WaitDelay] + l.queue.Blocked()
	if front := l.queue.Front(); front != nil && front.Record.Due > at {
		count += l.queue.Len() - l.queue.Sorted()
	}
	return count
}

// notDue counts the records that wait for their time. If the ledger AwaitsTime, those are
// all from the first such record on, in memory or not.
func (l *Ledger[X]) notDue(now time.Duration) int64 {
	if !l.AwaitsTime(now) {
		return int64(l.counts[WaitDelay])
	}
	held, _ := l.Own()
	for r := l.Oldest(); r != nil && r.Record.Due <= now; r = r.Newer() {
		if r.State.drawn == nil { // or it is not among those
			held--
		}
	}
	return min(held, int64(l.heldBack(now))) + l.offsets.Unread(l.shownEnd())
}
