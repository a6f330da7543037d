package commit

import "math"

// Tracker follows one partition through one assignment. It keeps what has been
// read apart from what is finished: an earlier owner may have finished offsets
// that this one has not read yet.
type Tracker struct {
	read     reading
	finished *set
	claimed  claims // finished, and what is running

	// What an earlier owner finished ends at inheritedEnd, and was written in
	// inheritedEpoch or before.
	inheritedEnd   int64
	inheritedEpoch int32
	// bypassed is the end of what this owner did not read, since it began above the
	// committed offset. Only the newest epoch of that part is known.
	bypassed int64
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
	// Parked overrules Finished for some lanes. A Tracker leaves it, and the rest, to
	// its caller.
	Parked Parked
	Notes  []Note
	Hunt   Hunt
}

// FirstHole returns the lowest offset from Next up that is not in the set.
func (s Snapshot) FirstHole() int64 {
	if len(s.Finished) > 0 && s.Finished[0].Start == s.Next {
		return s.Finished[0].End
	}
	return s.Next
}

// NewTracker resumes from a commit. The caller checks from.Finished against the
// log before the first Fetched.
func NewTracker(from Snapshot) *Tracker {
	t := &Tracker{
		finished:       newSet(from.Next),
		claimed:        claims{set: newSet(from.Next), long: map[int64]int64{}},
		read:           newReading(from.Next, from.Epoch),
		inheritedEpoch: from.FinishedEpoch,
	}
	for _, r := range from.Finished {
		t.Finish(r)
		t.claimed.add(r)
		t.inheritedEnd = r.End
	}
	return t
}

// Bypass starts the reading at offset instead of the committed one. All below it
// must be in the inherited set, which must have been checked against the log.
func (t *Tracker) Bypass(offset int64) {
	if offset > t.read.position {
		t.read.add(t.read.position, t.inheritedEpoch)
		t.read.add(offset-1, t.inheritedEpoch)
		t.bypassed = offset
	}
}

// Position is the next offset to fetch.
func (t *Tracker) Position() int64 { return t.read.position }

// Unread counts the offsets from the position up to end that no earlier owner has finished.
func (t *Tracker) Unread(end int64) int64 {
	unread := max(0, end-t.read.position)
	if t.read.position < t.inheritedEnd {
		for _, r := range Below(t.finished.from(t.read.position), end) {
			unread -= r.End - r.Start
		}
	}
	return unread
}

// Next is the offset to commit. It does not pass the fetch position: inherited
// offsets count only once Fetched has seen that they hold the same records.
func (t *Tracker) Next() int64 { return min(t.finished.first.End, t.read.position) }

// Diverges reports whether a fetched record shows that the log is not the one
// tracked so far: its offset was fetched before, or it lies under the inherited
// set but was written later. The caller must then Rewind to offset.
func (t *Tracker) Diverges(offset int64, epoch int32) bool {
	return offset < t.read.position || t.read.position < t.inheritedEnd && epoch > t.inheritedEpoch
}

// Matches reports whether a record from below the position, read a second time,
// comes from the log that is tracked.
func (t *Tracker) Matches(offset int64, epoch int32) bool {
	known := t.read.epochAt(offset)
	return epoch == known || offset < t.bypassed && epoch < known
}

// LastEpoch is the leader epoch of the last record that was read.
func (t *Tracker) LastEpoch() int32 { return t.read.epochAt(t.read.position) }

// Rewind forgets everything from offset up, since those offsets may now hold
// other records, and all that is inherited but not yet fetched.
func (t *Tracker) Rewind(offset int64) {
	t.read.rewind(offset)
	t.finished.remove(Range{t.read.position, math.MaxInt64})
	t.claimed.forgetFrom(t.read.position)
	t.inheritedEnd, t.bypassed = min(t.inheritedEnd, t.read.position), min(t.bypassed, t.read.position)
}

// Fetched moves the position past offset, and reports whether an earlier owner
// finished it. Offsets in between hold no record: the caller finishes
// them, alone or together with a neighbour.
func (t *Tracker) Fetched(offset int64, epoch int32) (finished bool) {
	t.read.add(offset, epoch)
	return offset < t.inheritedEnd && t.finished.contains(offset)
}

// JumpBelow moves the position up to offset, past a gap below a record of that epoch. A commit at its
// end then has an epoch, by which the next owner can tell whether the log has been cut.
func (t *Tracker) JumpBelow(offset int64, epoch int32) {
	if offset > t.read.position {
		t.read.add(offset-1, epoch)
	}
}

// Claim notes that r is about to run, unless the completed set might then not fit in
// limit bytes of metadata: if r succeeds, whichever other claims do. The lowest
// unfinished offset is never refused.
func (t *Tracker) Claim(r Range, limit int) bool {
	if r.Start < t.inheritedEnd { // compaction may have made a gap of records that were finished
		if r.End <= t.finished.floor(r.Start).End {
			return true
		}
		t.finished.remove(r)
	}
	t.claimed.add(r)
	t.claimed.join(r)
	if r.Start <= t.finished.first.End || t.alwaysFits(limit) {
		return true
	}
	// That r may fail needs no room, so its bound is tighter once it counts as finished.
	// This lets a retry into a full set.
	t.Finish(r)
	if t.alwaysFits(limit) {
		t.Unfinish(r)
		return true
	}
	t.Unclaim(r)
	return false
}

// ClaimEach is Claim for offsets that may be finished or unclaimed in parts. It may
// refuse the lowest.
func (t *Tracker) ClaimEach(r Range, limit int) bool {
	if t.claimed.add(r); t.alwaysFits(limit) {
		return true
	}
	t.claimed.remove(r)
	return false
}

func (t *Tracker) alwaysFits(limit int) bool {
	return t.claimed.worstBytes(t.finished) <= int64(SetBytes(limit))
}

// Unclaim undoes a Claim, and a Finish if there was one.
func (t *Tracker) Unclaim(r Range) {
	t.claimed.part(r.Start)
	t.claimed.remove(r)
	t.finished.remove(r)
}

// Finish marks a claimed range as finished.
func (t *Tracker) Finish(r Range) {
	t.claimed.part(r.Start)
	t.finished.add(r)
}

// Unfinish undoes a Finish, and leaves the range claimed.
func (t *Tracker) Unfinish(r Range) {
	t.finished.remove(r)
	t.claimed.join(r)
}

// Has reports whether offset is finished.
func (t *Tracker) Has(offset int64) bool { return t.finished.contains(offset) }

// Fits reports whether the completed set fits in limit bytes of metadata.
func (t *Tracker) Fits(limit int) bool { return t.Spare(limit) >= 0 }

// Spare is how many bytes the completed set leaves free in limit bytes of metadata,
// before they are turned into text.
func (t *Tracker) Spare(limit int) int { return SetBytes(limit) - t.finished.bodyBytes() }

// FinishWithin is Finish, unless the completed set would then not fit in limit
// bytes of metadata. The lowest unfinished offset is never refused.
func (t *Tracker) FinishWithin(r Range, limit int) bool {
	lowest := r.Start <= t.finished.first.End
	if t.Finish(r); lowest || t.Fits(limit) {
		return true
	}
	t.Unfinish(r)
	return false
}

// Cover puts the records of parked lanes in the completed set, claimed or not. It
// does so for all of them, or for none if the set might then not fit in limit
// bytes of metadata.
func (t *Tracker) Cover(ranges []Range, limit int) bool {
	var open, unclaimed []Range
	for _, r := range ranges {
		switch {
		case t.finished.contains(r.Start):
			continue
		case t.claimed.contains(r.Start):
			open = append(open, r)
		default:
			unclaimed = append(unclaimed, r)
			t.claimed.add(r)
		}
		t.Finish(r)
	}
	if t.alwaysFits(limit) {
		return true
	}
	for _, r := range open {
		t.Unfinish(r)
	}
	for _, r := range unclaimed {
		t.Unclaim(r)
	}
	return false
}

// Reopen takes a record of a parked tenant out of the completed set, unless that might then not
// fit in limit bytes of metadata. It returns by how many bytes the set may have grown.
func (t *Tracker) Reopen(r Range, limit int) (bytes int, ok bool) {
	before := t.claimed.worstBytes(t.finished)
	if t.Unclaim(r); t.alwaysFits(limit) {
		return int(t.claimed.worstBytes(t.finished) - before), true
	}
	t.claimed.add(r)
	t.Finish(r)
	return 0, false
}

// SnapshotAt returns what to commit now. The commit stays at or below offset, which
// is where a parked lane goes on, or math.MaxInt64.
func (t *Tracker) SnapshotAt(offset int64) Snapshot {
	next := min(t.Next(), offset)
	t.read.forgetBelow(next)
	s := Snapshot{Next: next, Epoch: t.read.epochBefore(next), Finished: t.finished.from(next), FinishedEpoch: NoEpoch}
	switch top := t.finished.last.End; {
	case len(s.Finished) == 0:
	case top > t.read.position:
		s.FinishedEpoch = t.inheritedEpoch
	default:
		// The record's own epoch comes first: the commit's may be that of a leader which
		// wrote nothing, and Kafka forgets those. After Unfinish the record's may be
		// forgotten here, and a later one serves.
		if s.FinishedEpoch = t.read.epochAt(top - 1); s.FinishedEpoch == NoEpoch {
			s.FinishedEpoch = s.Epoch
		}
	}
	return s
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
