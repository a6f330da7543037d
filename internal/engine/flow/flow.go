package flow

import (
	"slices"
	"time"

	"github.com/sluice/sluice/internal/engine/mail"
)

// How long a partition that needs records urgently waits for full ones, while
// those keep the workers busy. One with a backlog is late anyway.
const (
	currentPatience = 100 * time.Millisecond
	behindPatience  = 2 * time.Second
)

// Decision tells the poller what to do: resume, then pause, then poll or wait for
// SignalFlow.
type Decision struct {
	Resume, Pause []mail.TopicPartition
	Poll          bool
	// Limit is the most records that the poll may take, or 0 for whole fetches.
	// The caller copies the records of a limited poll.
	Limit int
	// Backlogs is how many partitions may have more to fetch.
	Backlogs int
}

// Control is one member's flow control.
type Control struct {
	mail       *mail.Box
	buffer     buffer
	routes     []*Route
	partitions []*Partition // in the order of their assignment
	// resumeTime is how long a resumed partition may go without records, since a
	// resume does not interrupt the long poll of its broker's other partitions.
	resumeTime time.Duration
	runwaysAt  time.Duration // when to look for paused partitions that run out soon

	ration ration
	// noRoom is true from the buffer's high watermark down to its low one.
	noRoom  bool
	resume  []mail.TopicPartition
	waiting bool          // the last decision was not to poll
	pauseAt time.Duration // when that wait ends, or 0
	// prolonged is true once that wait has been made longer.
	prolonged bool
	// portionsUntil is when idle partitions stop waiting for others' portions, or 0.
	portionsUntil time.Duration
}

// New returns the control for a buffer with those watermarks, and long polls of that length.
func New(box *mail.Box, most Usage, fetchMaxWait time.Duration) *Control {
	return &Control{mail: box, buffer: buffer{most: most}, resumeTime: fetchMaxWait * 5 / 4}
}

// Add takes on a partition of r. One that is seeking stays paused until Sought.
func (c *Control) Add(name mail.TopicPartition, r *Route, seeking bool) *Partition {
	p := &Partition{name: name, route: r, seeking: seeking}
	c.partitions = append(c.partitions, p)
	c.mail.Raise(mail.SignalFlow)
	return p
}

// Sought notes that the client now stands where p begins.
func (c *Control) Sought(p *Partition) {
	p.seeking = false
	c.mail.Raise(mail.SignalFlow)
}

// Stop ends p's fetching. It undoes p's pause, which the client would keep past a rebalance.
func (c *Control) Stop(p *Partition) {
	if p.paused {
		c.resume = append(c.resume, p.name)
	}
	*p = Partition{name: p.name, route: p.route}
	c.mail.Raise(mail.SignalFlow)
}

// Remove forgets a partition that has been stopped.
func (c *Control) Remove(p *Partition) {
	c.partitions = slices.DeleteFunc(c.partitions, func(other *Partition) bool { return other == p })
}

// Decide decides on the next poll.
func (c *Control) Decide(now time.Duration, usage Usage) Decision {
	d := Decision{Resume: mail.Take(&c.resume)}
	c.buffer.Usage = usage
	for _, p := range c.partitions {
		p.early, p.cut = p.earlyNow, p.cut && now < p.cutUntil
	}
	c.allot()
	c.noRoom = c.noRoom || !c.buffer.below(highMark)
	c.Use(usage)
	c.ration.update(now, c)
	d.Limit = c.ration.limit()

	var most demand
	patience := behindPatience
	var toPause []*Partition
	for _, p := range c.partitions {
		if !p.load.Active {
			continue
		}
		p.demand = c.demandOf(p)
		p.full = p.demand == noDemand
		most = max(most, p.demand)
		p.route.urgent = p.route.urgent || p.demand == urgentDemand
		p.runway.note(now, p.load.Position, p.load.Held)
		if p.load.End < 0 || p.load.End > p.load.Position {
			d.Backlogs++
		}
		if p.demand == urgentDemand && p.load.End <= p.load.Position {
			patience = currentPatience
		}
		switch {
		case p.paused && !p.load.Outrun && (!p.full || c.runsOutSoon(now, p)):
			p.paused, p.cut = false, false
			d.Resume = append(d.Resume, p.name)
		case !p.paused && (p.seeking || p.load.Outrun || p.full && p.early):
			p.paused = true
			d.Pause = append(d.Pause, p.name)
		case p.full && !p.paused:
			toPause = append(toPause, p)
		}
	}

	toPause = slices.DeleteFunc(toPause, func(p *Partition) bool { return most > noDemand && c.mayTakePrefetch(p) })
	d.Poll = len(toPause) == 0 || most == urgentDemand && !c.worthWaiting(now, toPause, patience)
	c.waiting = !d.Poll
	c.mail.Lower(mail.SignalFlow)
	if d.Poll || most < urgentDemand {
		c.pauseAt, c.prolonged = 0, false
	}
	if d.Poll && len(toPause) > 0 || !slices.ContainsFunc(c.partitions, (*Partition).fetchesBacklog) {
		c.portionsUntil = 0
	}
	if d.Poll {
		for _, p := range slices.DeleteFunc(toPause, func(p *Partition) bool { return c.runsOutSoon(now, p) }) {
			p.paused = true
			d.Pause = append(d.Pause, p.name)
		}
	}
	return d
}

// mayTakePrefetch reports whether a full partition will soon have room again.
func (c *Control) mayTakePrefetch(p *Partition) bool {
	return c.ration.allows(p, &c.buffer) &&
		(p.below(highMark) || c.buffer.below(highMark) && !p.route.spent && p.below(prefetchMark) && p.mayBorrow())
}

// runsOutSoon reports whether a full partition would leave workers idle if it
// were paused now. It may then borrow.
func (c *Control) runsOutSoon(now time.Duration, p *Partition) bool {
	return !c.noRoom && !p.route.spent && !c.ration.inRound && p.mayBorrow() && p.runway.endsWithin(now, p.load.Held, c.resumeTime)
}

// worthWaiting reports whether to give full partitions a moment to come down
// before they are paused, which is so while they can keep the workers busy. Another
// route's records are of no use to a route that needs its own.
func (c *Control) worthWaiting(now time.Duration, full []*Partition, patience time.Duration) bool {
	c.countCandidates(full)
	starved := slices.ContainsFunc(c.routes, func(r *Route) bool { return r.urgent && r.candidates < r.workers })
	switch {
	case c.prolonged:
	case c.pauseAt == 0 || c.pauseAt > now+patience:
		c.pauseAt = now + patience
		c.mail.AdvanceBy(c.pauseAt)
	case now >= c.pauseAt && patience == currentPatience && c.pauseWouldIdle(now, full):
		c.pauseAt, c.prolonged = now+min(c.resumeTime, behindPatience), true
		c.mail.AdvanceBy(c.pauseAt)
	}
	return (!starved || patience == currentPatience && c.sparesPortions(now, full)) && now < c.pauseAt
}

// sparesPortions reports whether idle partitions wait for the full ones although a worker is
// free. Those are at work on a portion of their backlog, and if they were paused, each portion
// would cost them a long poll. The wait for all portions together lasts about as long as one.
func (c *Control) sparesPortions(now time.Duration, full []*Partition) bool {
	rests := func(p *Partition) bool { return p.load.Running+p.load.Candidates == 0 || !p.fetchesBacklog() }
	unserved := func(r *Route) bool {
		return r.urgent && !slices.ContainsFunc(full, func(p *Partition) bool { return p.route == r })
	}
	if !c.ration.short || slices.ContainsFunc(full, rests) || slices.ContainsFunc(c.routes, unserved) || c.anyLively(now) {
		return false
	}
	if c.portionsUntil == 0 {
		c.portionsUntil = now + min(c.resumeTime, behindPatience)
	}
	return now < c.portionsUntil
}

// anyLively reports whether a partition that needs records urgently has had some within a long poll.
func (c *Control) anyLively(now time.Duration) bool {
	return slices.ContainsFunc(c.partitions, func(p *Partition) bool {
		return p.demand == urgentDemand && now-p.runway.since < c.resumeTime
	})
}

// pauseWouldIdle reports whether to pause the full partitions would leave workers
// idle for nothing. They would run out during a long poll, which is likely to last,
// since those that want it have had no record for as long. And the buffer has no
// room for them to borrow.
func (c *Control) pauseWouldIdle(now time.Duration, full []*Partition) bool {
	lasts := func(p *Partition) bool { return !p.runway.endsWithin(now, p.load.Held, c.resumeTime) }
	return c.noRoom && !slices.ContainsFunc(full, lasts) && !c.anyLively(now)
}
