package ledger

import (
	"iter"
	"time"

	"github.com/sluice/sluice/ordering"
)

// This file answers questions about a ledger, and changes nothing.

// TopicID is the ID by which the lanes are named.
func (l *Ledger[X]) TopicID() [16]byte { return l.commits.scope.TopicID }

// Position is the next offset to fetch.
func (l *Ledger[X]) Position() int64 { return l.offsets.Position() }

// End is where the log ends, or -1 while that is unknown.
func (l *Ledger[X]) End() int64 { return l.end }

// Len counts the records in memory.
func (l *Ledger[X]) Len() int { return l.queue.Len() }

// Bytes is the size of the records in memory.
func (l *Ledger[X]) Bytes() int64 { return l.bytes }

// Own is what counts against the partition's share of the buffer: all but the parked lanes' records.
func (l *Ledger[X]) Own() (records, bytes int64) {
	return int64(l.queue.Len()) - l.park.memory.Records, l.bytes - l.park.memory.Bytes
}

// Sorted counts the records that are in their lanes.
func (l *Ledger[X]) Sorted() int { return l.queue.Sorted() }

// Candidates counts the records that are runnable, or not yet known not to be.
func (l *Ledger[X]) Candidates() int { return l.queue.Candidates() }

// Count counts the held records that have a status.
func (l *Ledger[X]) Count(s Status) int { return l.counts[s] }

// Blocked counts the records that wait behind others in their lanes, in memory or parked.
func (l *Ledger[X]) Blocked() int64 {
	count := int64(l.queue.Blocked())
	for _, lane := range l.parked.Lanes() {
		count += lane.Count() - lane.InMemory().Records
	}
	return count
}

// Spared counts the records that are, and says since when there have been some.
func (l *Ledger[X]) Spared() (count int, since time.Duration) { return l.spared, l.sparedSince }

// Keyless counts the records in the lane of null keys.
func (l *Ledger[X]) Keyless() int { return l.keyless }

// Stalled reports whether the completed set had no room for the oldest runnable record.
func (l *Ledger[X]) Stalled() bool { return l.stalled }

// Crowded is like Stalled, but lasts until the set has taken that record or a later one.
func (l *Ledger[X]) Crowded() bool { return l.crowded }

// NearlyFull reports whether the completed set has under a quarter of its room left.
func (l *Ledger[X]) NearlyFull() bool { return !l.offsets.Fits(l.room() * 3 / 4) }

// Inherited reports whether an offset lies within the completed set that an earlier owner has left.
func (l *Ledger[X]) Inherited(offset int64) bool { return offset < l.tenants.inheritedTo }

// HasUnreadNotes reports whether there are notes, mostly an earlier owner's, whose records have not been recalled.
func (l *Ledger[X]) HasUnreadNotes() bool { return l.notes.unread > 0 }

// Oldest returns the sorted record with the lowest offset that is not parked, or nil.
func (l *Ledger[X]) Oldest() *Record[X] { return record(l.queue.Oldest()) }

// Newest returns the sorted record with the highest offset that is not parked, or nil.
func (l *Ledger[X]) Newest() *Record[X] { return record(l.queue.Newest()) }

// Head returns the first sorted record of a lane, or nil.
func (l *Ledger[X]) Head(name ordering.Lane) *Record[X] { return record(l.queue.Line(name).Head) }

// Heads yields the head of every lane, in no order. No record may enter or leave a lane meanwhile.
func (l *Ledger[X]) Heads() iter.Seq[*Record[X]] {
	return func(yield func(*Record[X]) bool) {
		for line := range l.queue.Lines() {
			if !yield(record(line.Head)) {
				return
			}
		}
	}
}

// FindHead looks for a record at offset that is the first unfinished one of its lane. It returns
// a copy of its entry, and the record itself if it is sorted.
func (l *Ledger[X]) FindHead(offset int64) (_ Entry, sorted *Record[X], found bool) {
	for head := range l.Heads() {
		if head.Offset == offset && head.Record.Kafka != nil {
			return head.Entry, head, true
		}
	}
	for entry := range l.queue.Unsorted(offset) {
		lane := l.parked.Lane(entry.Lane)
		leads := l.Head(entry.Lane) == nil && (lane == nil || !lane.Behind())
		return *entry, nil, entry.Offset == offset && entry.Record.Kafka != nil && leads && l.firstUnsorted(entry.Lane) == entry
	}
	return Entry{}, nil, false
}

func (l *Ledger[X]) firstUnsorted(name ordering.Lane) *Entry {
	for entry := range l.queue.Unsorted(0) {
		if entry.Lane == name && l.parkedTenantOf(entry) == nil {
			return entry
		}
	}
	return nil
}

// LaneEnd is an offset above every record of the lane that is known, and at or below every other.
func (l *Ledger[X]) LaneEnd(name ordering.Lane) int64 {
	end := l.sortedEnd(name)
	for entry := range l.queue.Unsorted(end) {
		if entry.Lane == name && l.parkedTenantOf(entry) == nil {
			end = entry.Offset + 1
		}
	}
	return end
}

// sortedEnd is LaneEnd without the unsorted records.
func (l *Ledger[X]) sortedEnd(name ordering.Lane) (end int64) {
	if tail := l.queue.Line(name).Tail; tail != nil {
		end = tail.Offset + 1
	}
	if lane := l.parked.Lane(name); lane != nil {
		end = max(end, l.parked.End(lane))
	}
	return end
}

// LaneStart is where the lane's first unfinished record is, if it is known to have one.
func (l *Ledger[X]) LaneStart(name ordering.Lane) (offset int64, ok bool) {
	if head := l.Head(name); head != nil {
		return head.Offset, true
	}
	if lane := l.parked.Lane(name); lane != nil && lane.Behind() {
		return lane.Cursor(), true
	}
	if entry := l.firstUnsorted(name); entry != nil {
		return entry.Offset, true
	}
	return 0, false
}

// Expects reports whether a lane with no sorted record may yet get one below end.
func (l *Ledger[X]) Expects(name ordering.Lane, end int64) bool {
	if lane := l.parked.Lane(name); lane != nil && (lane.Behind() && lane.Cursor() < end || l.offsets.Position() < end) {
		return true
	}
	first := l.firstUnsorted(name)
	return first != nil && first.Offset < end
}
