package commit

import "slices"

// This file lets a new owner pass over what an earlier one has finished, without fetching it.

// leastLeap is how many finished offsets in a row cost more to fetch than another request does.
const leastLeap = 64

// Resume returns the lowest offset above which the set has no more than spare offsets that are
// worth leaping over. That is Next, or the end of a run of the set.
func (s Snapshot) Resume(spare int64) int64 {
	least := min(spare, leastLeap)
	for _, r := range slices.Backward(s.Finished) {
		if length := r.End - r.Start; length >= least {
			if spare -= length; spare < 0 {
				return r.End
			}
		}
	}
	return s.Next
}

// Leap is Bypass for the finished offsets that follow the position, up to end at most. It
// reports whether there were any.
func (t *Tracker) Leap(end int64) bool {
	from := t.read.position
	if from < end && t.finished.contains(from) {
		t.Bypass(min(end, t.finished.floor(from).End))
	}
	return t.read.position > from
}

// NextLeap returns where the next run of finished offsets begins that is worth leaping over, or
// end if none does below that.
func (t *Tracker) NextLeap(end int64) int64 {
	from := t.read.position
	for run := t.finished.floor(from); run != nil && run.Start < end; run = run.next {
		if start := max(run.Start, from); run.End-start >= leastLeap {
			return start
		}
	}
	return end
}
