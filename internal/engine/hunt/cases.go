package hunt

import (
	"slices"
	"time"

	"github.com/sluice/sluice/commit"
)

const (
	// mostInARow is how many records may kill the process, with no success in between,
	// before that is the build's fault and none is convicted.
	mostInARow = 3
	// mostPending is how many records of a partition may await their last trial before
	// its other records wait too.
	mostPending = 8

	// Before a last trial the process must outlast every dead owner by controlFactor
	// times as long again, within these bounds.
	controlFactor = 3
	leastControl  = 10 * time.Second
	mostControl   = 5 * time.Minute
)

func controlTime(longest time.Duration) time.Duration {
	return longest + min(max(controlFactor*longest, leastControl), mostControl)
}

// cases is a partition's accused and convicted records.
type cases struct {
	list []commit.Accused
	// trialAt is when last trials may begin.
	trialAt time.Duration
}

func (c *cases) find(offset int64) int {
	return slices.IndexFunc(c.list, func(a commit.Accused) bool { return a.Offset == offset })
}

func (c *cases) strikes(offset int64) int {
	if i := c.find(offset); i >= 0 {
		return c.list[i].Strikes
	}
	return 0
}

// strike notes that the process died with only that record running, and returns its strikes.
func (c *cases) strike(offset int64) int {
	if c.find(offset) < 0 {
		c.list = append(c.list, commit.Accused{Offset: offset})
	}
	a := &c.list[c.find(offset)]
	a.Strikes = min(a.Strikes+1, commit.Convicted)
	return a.Strikes
}

// pending counts those that are not convicted.
func (c *cases) pending() (count int) {
	for _, a := range c.list {
		if a.Strikes < commit.Convicted {
			count++
		}
	}
	return count
}

// forget closes the chosen cases, and reports whether there were any.
func (c *cases) forget(chosen func(offset int64) bool) bool {
	before := len(c.list)
	c.list = slices.DeleteFunc(c.list, func(a commit.Accused) bool { return chosen(a.Offset) })
	return len(c.list) < before
}

// forgetBelow is for records that left the log before they came up.
func (c *cases) forgetBelow(committed int64) bool {
	return c.forget(func(offset int64) bool { return offset < committed })
}
