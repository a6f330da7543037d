package flow

import "time"

// runway estimates how long a partition's records will last, from the pace at
// which they have finished since its last fetch.
type runway struct {
	position int64 // after that fetch
	records  int   // held then
	since    time.Duration
}

// note begins a new estimate if there has been a fetch.
func (r *runway) note(now time.Duration, position int64, records int) {
	if position != r.position {
		*r = runway{position, records, now}
	}
}

// endsWithin reports whether the records that are left will be finished within d.
// It is false at first, when a few calls that end together would look like a high rate.
func (r *runway) endsWithin(now time.Duration, left int, d time.Duration) bool {
	elapsed := now - r.since
	return elapsed >= currentPatience && float64(left)*float64(elapsed) < float64(r.records-left)*float64(d)
}
