package ledger

import (
	"cmp"
	"time"

	"github.com/sluice/sluice/commit"
	"github.com/sluice/sluice/internal/engine/line"
	"github.com/sluice/sluice/internal/engine/mail"
	"github.com/sluice/sluice/internal/engine/retry"
)

const (
	// noteAfter is how long a record must have been failing, or how far off the end
	// of its RetryAfter must be, for the commit to say so.
	noteAfter = 5 * time.Second
	// farthest bounds a stored time's distance from the origin, short of overflow.
	farthest = 100 * 365 * 24 * time.Hour
	// leastNoteBytes is the least metadata that a note takes: four bytes, in base 64.
	leastNoteBytes = 5
)

// notebook is what a partition's commits say of its failing records, by offset. It
// outlasts the records in memory, which a drain drops before the last commit.
type notebook struct {
	origin time.Time
	notes  map[int64]note
	// unread counts the notes whose records have not come up yet, which are mostly inherited.
	unread int
	marks  *inheritedMarks // nil once all records under them are fetched
}

type note struct {
	attempts     int
	since, until time.Duration // until is the end of a RetryAfter, or 0
	unread       bool
	// own: this owner has told the record to wait, behind another, so there is nothing to inherit.
	own bool
}

func newNotebook(origin time.Time, now time.Duration, from commit.Snapshot) notebook {
	b := notebook{origin: origin}
	for _, s := range from.Notes {
		n := note{attempts: s.Attempts, since: min(b.time(s.Since), now), unread: true}
		if s.Until != 0 {
			n.until = max(0, b.time(s.Until))
		}
		b.put(s.Offset, n)
	}
	b.inheritMarks(now, from)
	return b
}

// time reads a stored time.
func (b *notebook) time(seconds int64) time.Duration {
	return min(max(time.Unix(seconds, 0).Sub(b.origin), -farthest), farthest)
}

func (b *notebook) put(offset int64, n note) {
	if b.erase(offset); b.notes == nil {
		b.notes = map[int64]note{}
	}
	if b.notes[offset] = n; n.unread {
		b.unread++
	}
}

func (b *notebook) erase(offset int64) {
	if b.notes[offset].unread {
		b.unread--
	}
	if delete(b.notes, offset); len(b.notes) == 0 {
		b.notes = nil // a map keeps the memory of an outage
	}
}

// left erases the note of a record that has left its lane. It may have one although
// it never ran: from an earlier owner, or from the record before it.
func (b *notebook) left(offset int64) {
	if b.notes != nil {
		b.erase(offset)
	}
	if b.marks != nil {
		b.marks.outdated = true
	}
}

// wentBack erases the note of a record that will be read again, unless it has a wait yet to begin.
func (b *notebook) wentBack(now time.Duration, offset int64) {
	n := b.notes[offset]
	if b.left(offset); n.owed(now) {
		b.put(offset, n)
	}
}

// eraseOutside keeps only the notes from start up to end.
func (b *notebook) eraseOutside(start, end int64) {
	b.marks = nil
	for offset := range b.notes {
		if offset < start || offset >= end {
			b.erase(offset)
		}
	}
}

// eraseUnread erases the notes whose records will never come up.
func (b *notebook) eraseUnread(gone func(offset int64, n note) bool) {
	if b.unread == 0 {
		return
	}
	for offset, n := range b.notes {
		if n.unread && gone(offset, n) {
			b.erase(offset)
		}
	}
}

// write notes a record that has failed and waits until then. It reports whether a
// commit should tell of it.
func (b *notebook) write(now time.Duration, offset int64, h *retry.History, until time.Duration) bool {
	written := note{since: h.Standing().Since()}
	if h.Failing() {
		written.attempts = max(1, h.AllAttempts()) // any attempts tell the next owner that it is
	}
	if h.Failure().Free && until != mail.Never { // a backoff is not kept, so that a fix is tried at once
		written.until = min(until, farthest)
	}
	b.put(offset, written)
	return written.worthStoring(now)
}

// owed reports whether the record has yet to come up, and must then wait.
func (n note) owed(now time.Duration) bool { return n.unread && n.until > now }

func (n note) worthStoring(now time.Duration) bool {
	return now-n.since > noteAfter || n.until-now > noteAfter || n.unread && !n.own
}

// recall gives a record the history that an earlier owner noted, and returns the
// end of its RetryAfter, or 0.
func (b *notebook) recall(offset int64, h *retry.History) time.Duration {
	if b.unread == 0 || !b.notes[offset].unread {
		return 0
	}
	inherited := b.notes[offset]
	inherited.unread = false
	b.put(offset, inherited)
	if !inherited.own || h.Failure() == nil { // it has none if it went back to the log
		h.Inherit(inherited.attempts, inherited.since)
	}
	return inherited.until
}

// stored returns the notes for a commit of offset next, the longest failing first.
// It leaves out those that cannot fit in metadata of limit bytes.
func (b *notebook) stored(now time.Duration, next int64, limit int) []commit.Note {
	longest := line.NewLeast(limit/leastNoteBytes+1, longestFailing)
	for offset, n := range b.notes {
		if offset < next {
			b.erase(offset)
		} else if n.worthStoring(now) {
			s := commit.Note{Offset: offset, Attempts: n.attempts, Since: b.seconds(n.since)}
			if n.until > now {
				s.Until = b.seconds(n.until)
			}
			longest.Add(s)
		}
	}
	return longest.Sorted()
}

func longestFailing(a, b commit.Note) int {
	return cmp.Or(cmp.Compare(a.Since, b.Since), cmp.Compare(a.Offset, b.Offset))
}

// seconds rounds up, so that no wait ends early and no failure seems older than it is.
func (b *notebook) seconds(at time.Duration) int64 { return b.origin.Add(at + time.Second - 1).Unix() }
