package flow

import (
	"slices"
	"time"

	"github.com/sluice/sluice/internal/engine/mail"
)

// This file wakes the poller when its last decision no longer holds.

// Use notes what the buffer holds now.
func (c *Control) Use(usage Usage) {
	if c.buffer.Usage = usage; c.noRoom && c.buffer.below(lowMark) {
		c.noRoom = false
		c.mail.Raise(mail.SignalFlow)
	}
}

// Watches reports whether a change to p's load is worth a Recheck.
func (c *Control) Watches(p *Partition) bool {
	return p.full || c.waiting || c.pauseAt != 0 || c.ration.inRound
}

// Recheck follows a change to p's load, and a Use. routeHasWork says whether any
// partition of its route may have a record to run.
func (c *Control) Recheck(p *Partition, load Load, routeHasWork bool) {
	p.load = load
	if c.ration.outdated(p, &c.buffer, routeHasWork) {
		c.mail.Raise(mail.SignalFlow)
	}
	if c.pauseAt != 0 && (!routeHasWork || load.Candidates == 0) {
		c.mail.Raise(mail.SignalFlow) // the full partitions may no longer keep the workers busy
	}
	if (p.full || c.waiting) && load.Active {
		if d := c.demandOf(p); d > p.demand {
			p.demand = d
			c.mail.Raise(mail.SignalFlow)
		}
	}
}

// NeedsReports reports whether an Advance now would look at the partitions' loads.
func (c *Control) NeedsReports(now time.Duration) bool { return now >= c.runwaysAt }

// Advance acts on what has come due. It returns when to call it next, or Never.
func (c *Control) Advance(now time.Duration, usage Usage) time.Duration {
	next := mail.Never
	for _, at := range [...]time.Duration{c.pauseAt, c.ration.nextAt} {
		if at > now {
			next = min(next, at)
		} else if at != 0 {
			c.mail.Raise(mail.SignalFlow)
		}
	}
	if usage.Records == 0 {
		return next
	}
	if c.NeedsReports(now) {
		c.runwaysAt = now + currentPatience
		if slices.ContainsFunc(c.partitions, func(p *Partition) bool {
			return p.paused && c.runsOutSoon(now, p) || p.full && p.early != p.earlyNow || p.cut && now >= p.cutUntil
		}) {
			c.mail.Raise(mail.SignalFlow)
		}
	}
	return min(next, c.runwaysAt)
}

// Polls reports whether a poll would bring the records of an active partition, if it had any.
func (c *Control) Polls(p *Partition) bool { return !p.full && !p.load.Outrun && !c.waiting }

// SawEnd follows a lookup of where p's log ends. It reports whether records
// were there at the last call too, and were wanted, and no fetch has brought them.
func (c *Control) SawEnd(p *Partition, load Load) (unfetched bool) {
	before := p.expected
	p.expected = 0
	// While memory is rationed, a partition may only be waiting for its turn.
	if load.End > load.Position && !c.ration.inRound && load.Active && c.Polls(p) {
		p.expected = load.Position + 1
	}
	return before != 0 && before == p.expected
}
