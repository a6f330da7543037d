package parallel

import "time"

// callMemory is how long a call counts as the longest, at least. One that hung for hours and
// then returned must not hide every later hang.
const callMemory = 24 * time.Hour

// callTimes knows how long handler calls take, so that slow work can be told
// from work that hangs. It is passive, and its times are the engine's.
type callTimes struct {
	running int
	// longest is the longest call that has returned in this period of callMemory or the one
	// before, and lately is that of this period alone.
	longest, lately time.Duration
	periodEnd       time.Duration
	// quietSince is when a call last returned, or began while none was running.
	quietSince time.Duration
}

func (c *callTimes) started(now time.Duration) {
	if c.running++; c.running == 1 {
		c.quietSince = now
	}
}

func (c *callTimes) returned(now, started time.Duration) {
	if c.running--; now >= c.periodEnd {
		c.longest, c.lately, c.periodEnd = c.lately, 0, now+callMemory
	}
	c.longest, c.lately, c.quietSince = max(c.longest, now-started), max(c.lately, now-started), now
}

// quietFor returns how long calls have been running without one of them returning.
func (c *callTimes) quietFor(now time.Duration) time.Duration {
	if c.running == 0 {
		return 0
	}
	return now - c.quietSince
}
