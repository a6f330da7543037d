package engine

import "github.com/sluice/sluice/ordering"

// spareOffsets is how many finished records a new owner would sooner fetch again than use second reads.
const spareOffsets = 1000

// Spare is what Assignment.Spare should be for the route's partitions. Under LatestOnly a
// finished record may replace a hole of another lane, so there each must be read.
func (r RouteConfig) Spare() int64 {
	if r.LatestOnly && (r.KeyFunc || r.Ordering != ordering.Key) {
		return 0
	}
	return spareOffsets
}

// Start returns where the client fetches first, and the epoch by which it tells whether the log
// was cut below that. Behind a parked lane or an old hole the commit may lie far back, so the
// client begins near the top of the set. Second reads bring what is unfinished below it.
func (a Assignment) Start() (offset int64, epoch int32) {
	if offset = a.From.Next; len(a.From.Parked.Lanes) > 0 {
		offset = a.From.FirstHole()
	}
	if a.Spare > 0 {
		offset = max(offset, a.From.Resume(a.Spare))
	}
	if offset == a.From.Next {
		return offset, a.From.Epoch
	}
	return offset, a.From.FinishedEpoch
}
