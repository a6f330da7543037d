package flow

import "time"

// Records that wait for their time make no room by themselves. A few whole fetches of them
// could keep memory short for hours, and leave all other partitions with portions.

// How far beyond the Horizon records must be due for their fetch to be cut. The rest is
// fetched again, and about this much time passes until then.
const (
	roomyMargin = time.Minute
	tightMargin = 2 * time.Second // once the buffer takes half of its memory
)

// Cut pauses p in the midst of a fetch, if it has its share and its latest records are due
// long after the Horizon, by beyond. It reports whether it did. The rest stays in the log.
// Up to patientUntil, p is resumed only once it has room for half a share.
func (c *Control) Cut(p *Partition, load Load, usage Usage, beyond, patientUntil time.Duration) bool {
	margin := roomyMargin
	if 2*usage.Cost() >= c.buffer.budget() {
		margin = tightMargin
	}
	if p.load = load; p.paused || p.below(highMark) || beyond < margin || load.End <= load.Position {
		return false
	}
	p.paused, p.full, p.cut, p.cutUntil = true, true, true, patientUntil
	return true
}
