package commit

import (
	"math"
	"slices"
)

// NoEpoch stands for a leader epoch that is not known.
const NoEpoch int32 = -1

// Tracker follows one partition through one assignment.
type Tracker struct {
	finished *set
	// claimed is finished plus what is running: the set as it will be if every
	// running handler succeeds.
	claimed  *set
	position int64       // the next offset to fetch
	epochs   []epochSpan // of fetched offsets, ascending

	// What an earlier owner finished ends at inheritedEnd, and was written in
	// inheritedEpoch or before.
	inheritedEnd   int64
	inheritedEpoch int32
}

// epochSpan says that the records from first to last were written in epoch.
type epochSpan struct {
	first, last int64
	epoch       int32
}

// Snapshot is the content of one commit.
type Snapshot struct {
	// Next is the offset to commit: the next one to read.
	Next int64
	// Epoch is the leader epoch of the record before Next or of a later one, or NoEpoch.
	Epoch int32
	// Finished is the completed set: ascending ranges from Next up.
	Finished []Range
	// FinishedEpoch is the leader epoch of the highest record in Finished.
	FinishedEpoch int32
}

// NewTracker resumes from a commit. The caller checks from.Finished against the
// log before the first Fetched.
func NewTracker(from Snapshot) *Tracker {
	t := &Tracker{
		finished:       newSet(from.Next),
		claimed:        newSet(from.Next),
		position:       from.Next,
		epochs:         []epochSpan{{from.Next - 1, from.Next - 1, from.Epoch}},
		inheritedEpoch: from.FinishedEpoch,
	}
	for _, r := range from.Finished {
		t.Finish(r)
		t.claimed.add(r)
		t.inheritedEnd = r.End
	}
	return t
}

// Position is the next offset to fetch.
func (t *Tracker) Position() int64 { return t.position }

// Next is the offset to commit. It does not pass the fetch position: inherited
// offsets count only once Fetched has seen that they hold the same records.
func (t *Tracker) Next() int64 { return min(t.finished.first.End, t.position) }

// Diverges reports whether a fetched record shows that the log is not the one
// tracked so far: its offset was fetched before, or it lies under the inherited
// set but was written later. The caller must then Rewind to offset.
func (t *Tracker) Diverges(offset int64, epoch int32) bool {
	return offset < t.position || t.position < t.inheritedEnd && epoch > t.inheritedEpoch
}

// Rewind forgets everything from offset up, since those offsets may now hold
// other records, and all that is inherited but not yet fetched.
func (t *Tracker) Rewind(offset int64) {
	t.position = min(t.position, offset)
	t.finished.remove(Range{t.position, math.MaxInt64})
	t.claimed.remove(Range{t.position, math.MaxInt64})
	t.inheritedEnd = 0
	for len(t.epochs) > 0 {
		last := &t.epochs[len(t.epochs)-1]
		if last.first < t.position {
			last.last = min(last.last, t.position-1)
			break
		}
		t.epochs = t.epochs[:len(t.epochs)-1]
	}
}

// Fetched moves the position past offset, and reports whether an earlier owner
// finished it. Offsets that were skipped hold no record: the caller finishes
// them, alone or together with a neighbour.
func (t *Tracker) Fetched(offset int64, epoch int32) (finished bool) {
	t.position = offset + 1
	if n := len(t.epochs); n > 0 && t.epochs[n-1].epoch == epoch {
		t.epochs[n-1].last = offset
	} else {
		t.epochs = append(t.epochs, epochSpan{offset, offset, epoch})
	}
	return offset < t.inheritedEnd && t.finished.contains(offset)
}

// Disown forgets what is inherited from offset up. Nothing is fetched yet.
func (t *Tracker) Disown(offset int64) {
	t.inheritedEnd = min(t.inheritedEnd, offset)
	gone := Range{max(offset, t.position), math.MaxInt64}
	t.finished.remove(gone)
	t.claimed.remove(gone)
}

// Skip moves the position up to offset, past offsets that hold no record.
func (t *Tracker) Skip(offset int64) { t.position = max(t.position, offset) }

// Claim notes that r is about to run, unless the completed set would then not
// fit in limit bytes of metadata once all that is claimed has finished. The
// lowest unfinished offset is never refused.
func (t *Tracker) Claim(r Range, limit int) bool {
	return t.addWithin(t.claimed, r, limit)
}

// Unclaim undoes a Claim, and a Finish if there was one.
func (t *Tracker) Unclaim(r Range) {
	t.claimed.remove(r)
	t.finished.remove(r)
}

// Finish marks a claimed range as finished.
func (t *Tracker) Finish(r Range) { t.finished.add(r) }

// FinishWithin is Finish, unless the completed set would then not fit in limit
// bytes of metadata. The lowest unfinished offset is never refused.
func (t *Tracker) FinishWithin(r Range, limit int) bool {
	return t.addWithin(t.finished, r, limit)
}

func (t *Tracker) addWithin(s *set, r Range, limit int) bool {
	lowest := r.Start <= t.finished.first.End
	s.add(r)
	if lowest || s.bodyBytes() <= bodyLimit(limit) {
		return true
	}
	s.remove(r)
	return false
}

// Snapshot returns what to commit now.
func (t *Tracker) Snapshot() Snapshot {
	next := t.Next()
	for len(t.epochs) > 1 && t.epochs[1].first < next {
		t.epochs = t.epochs[1:]
	}
	s := Snapshot{Next: next, Epoch: NoEpoch, Finished: t.finished.from(next), FinishedEpoch: NoEpoch}
	// If the record before next is not known, a later one's epoch serves: an
	// older epoch would look like truncation, and none would hide one.
	if i := slices.IndexFunc(t.epochs, func(at epochSpan) bool { return at.last >= next-1 }); i >= 0 {
		s.Epoch = t.epochs[i].epoch
	}
	switch top := t.finished.last.End; {
	case len(s.Finished) == 0:
	case top > t.position:
		s.FinishedEpoch = t.inheritedEpoch
	default:
		s.FinishedEpoch = t.spanAt(top - 1).epoch
	}
	return s
}

// spanAt returns the last epoch span that starts at or below offset.
func (t *Tracker) spanAt(offset int64) epochSpan {
	found := epochSpan{epoch: NoEpoch}
	for _, at := range t.epochs {
		if at.first <= offset {
			found = at
		}
	}
	return found
}

// Below returns the parts of ranges that lie below end.
func Below(ranges []Range, end int64) []Range {
	var kept []Range
	for _, r := range ranges {
		if r.Start < end {
			kept = append(kept, Range{r.Start, min(r.End, end)})
		}
	}
	return kept
}
