package engine

import "time"

// Records come due in about the order of the log. So while the newest record in memory
// is not due, those that are still in the log can wait as well. Such a partition is not
// stalled, however full it is: it borrows no buffer, counts as not paused, and under a
// fixed delay parks nothing.

// awaitsTime reports whether p's newest record is not due at that time, and most of
// the others cannot run either.
func (p *partition) awaitsTime(at time.Duration) bool {
	last := p.queue.Last()
	if last == nil || last.Record.Due <= at {
		return false
	}
	if n := p.queue.Newest(); n != nil && &n.Entry == last && n.State.failure != nil {
		return false // its time is that of a retry
	}
	return 2*p.heldBack(at) > p.queue.Len()
}

// heldBack counts the records in memory that wait for their time or their lane.
func (p *partition) heldBack(at time.Duration) int {
	count := p.held.counts[WaitDelay] + p.queue.Blocked()
	if front := p.queue.Front(); front != nil && front.Record.Due > at {
		count += p.queue.Len() - p.queue.Sorted()
	}
	return count
}

// notDue counts the records that wait for their time. If p awaits its time, those are
// all from the first such record on, in memory or not.
func (p *partition) notDue(now time.Duration) int64 {
	if !p.awaitsTime(now) {
		return int64(p.held.counts[WaitDelay])
	}
	held := p.ownRecords()
	for n := p.queue.Oldest(); n != nil && n.Record.Due <= now; n = n.Newer() {
		held--
	}
	return min(held, int64(p.heldBack(now))) + p.progress.offsets.Unread(p.fetch.end)
}

// age is how long the record has been both in memory and due.
func (r *Record) age(now time.Duration) time.Duration { return max(0, now-max(r.fetchedAt, r.Due)) }
