package ledger

import (
	"time"

	"github.com/sluice/sluice/internal/engine/mail"
	"github.com/sluice/sluice/internal/records"
)

// One fetched record keeps its whole fetch response alive, so records that
// stay long are replaced by copies, oldest first.
const (
	copyAfter     = time.Second
	sweepInterval = 100 * time.Millisecond
	// sweepBytes bounds one sweep, which runs under the caller's lock. A record
	// counts for copyOverhead beyond its size.
	sweepBytes   = 2 << 20
	copyOverhead = 512
	// visitCost is what a pass over one partition counts for.
	visitCost = 16
	// sweepStep is the span of fetch times that one pass copies.
	sweepStep = 2 * time.Millisecond
)

// detach replaces the record by a copy, unless it is one.
func (d *Description) detach() {
	if d.Kafka != nil && !d.copied {
		d.Kafka, d.copied = records.Clone(d.Kafka), true
	}
}

// copyMark is how far one ledger's records have been copied.
type copyMark[X any] struct {
	below int64      // all records below this offset are copies
	last  *Record[X] // where to go on among the sorted; nil for the oldest
}

// leave comes before r is taken out of the queue.
func (m *copyMark[X]) leave(r *Record[X]) {
	if m.last == r {
		m.last = r.Older()
	}
}

// copyOvertaken copies records that far more have passed than are buffered. At high
// rates they would pin many responses before a sweep came.
func (l *Ledger[X]) copyOvertaken(now time.Duration) {
	below := l.offsets.Position() - 2*int64(l.queue.Len())
	l.copySorted(func(entry *Entry) bool { return entry.Offset < below })
	l.set.mail.AdvanceBy(max(l.set.sweepAt, now+sweepInterval))
}

// Sweep copies the records that have stayed long, if it is time to. It returns when that is next.
func (s *Set[X]) Sweep(now time.Duration) time.Duration {
	if now < s.sweepAt {
		return s.sweepAt
	}
	s.sweepAt = now + sweepInterval
	budget := sweepBytes
	// A response is freed only when all its partitions have been copied. So each
	// pass copies the oldest fetches of all partitions, and finds the next oldest.
	for upTo := time.Duration(-1); budget > 0; budget -= len(s.open) * visitCost {
		next := mail.Never
		wanted := func(entry *Entry) bool {
			if budget <= 0 || entry.Record.fetchedAt > upTo {
				next = min(next, entry.Record.fetchedAt)
				return false
			}
			budget -= int(entry.Record.size) + copyOverhead
			return true
		}
		for _, l := range s.open {
			l.copyAll(wanted)
		}
		if next > now-copyAfter {
			break
		}
		upTo = min(next+sweepStep, now-copyAfter)
	}
	return s.sweepAt
}

// copyAll copies the records up to the first that is not wanted.
func (l *Ledger[X]) copyAll(wanted func(*Entry) bool) {
	if !l.copySorted(wanted) {
		return
	}
	for entry := range l.queue.Unsorted(l.copied.below) {
		if !l.copyIf(entry, wanted) {
			return
		}
	}
}

// copySorted copies the sorted records up to the first that is not wanted, and
// reports whether it reached the last.
func (l *Ledger[X]) copySorted(wanted func(*Entry) bool) bool {
	r, m := l.Oldest(), &l.copied
	if m.last != nil {
		r = m.last.Newer()
	}
	for ; r != nil; r = r.Newer() {
		if r.Offset >= m.below && !l.copyIf(&r.Entry, wanted) {
			return false
		}
		m.last = r
	}
	return true
}

func (l *Ledger[X]) copyIf(entry *Entry, wanted func(*Entry) bool) bool {
	if !wanted(entry) {
		return false
	}
	entry.Record.detach()
	l.copied.below = entry.Offset + 1
	return true
}
