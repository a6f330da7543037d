package commit

import "math"

// claims is the offsets that are finished or may soon be. Each claim that is still
// open will succeed or fail by itself, and the completed set must fit either way.
type claims struct {
	*set
	// long has the open claims of several offsets that end as one, by their start, and
	// spare is how many more offsets they have than their lengths take bytes. Any other
	// open offset counts as a claim of its own.
	long  map[int64]int64
	spare int64
}

// join notes that the offsets of r, which are open, end as one.
func (c *claims) join(r Range) {
	if r.End-r.Start > 1 {
		c.part(r.Start)
		c.long[r.Start] = r.End
		c.spare += spareOf(r)
	}
}

// part undoes the join of the claim that starts at offset, if there was one.
func (c *claims) part(offset int64) {
	if end, ok := c.long[offset]; ok {
		delete(c.long, offset)
		c.spare -= spareOf(Range{offset, end})
	}
}

func spareOf(r Range) int64 { return r.End - r.Start - int64(varintLen(r.End-r.Start)) }

// forgetFrom removes all from offset up.
func (c *claims) forgetFrom(offset int64) {
	c.remove(Range{offset, math.MaxInt64})
	for start, end := range c.long {
		if end > offset {
			c.part(start)
			c.join(Range{start, offset})
		}
	}
}

// worstBytes is the most that finished can come to take, whichever open claims succeed.
//
// Run lengths are never longer than if each finished span, each open claim and each hole
// between them had a number of its own, since two numbers take no less than their sum.
// A bitset is longest if the highest claim succeeds and the lowest does not.
func (c *claims) worstBytes(finished *set) int64 {
	open := c.size() - finished.size() - c.spare
	return min(int64(finished.spanBytes+c.holeBytes)+open, bitsetBytes(c.last.End-finished.first.End))
}
