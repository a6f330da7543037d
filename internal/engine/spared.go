package engine

import "time"

// sparedRecords counts a partition's records that are out of attempts or time, and
// are retried all the same, for want of evidence that the downstream works.
type sparedRecords struct {
	count int
	since time.Duration // when count last rose from 0
	// blocked is the records that waited behind others when joined last looked. It is
	// known only in an outage.
	blocked int64
	known   bool
}

// set says whether n is spared.
func (s *sparedRecords) set(now time.Duration, n *node, spared bool) {
	switch {
	case spared == n.State.spared:
	case !spared:
		s.count--
	case s.count == 0:
		s.count, s.since = 1, now
	default:
		s.count++
	}
	n.State.spared = spared
}

// joined returns by how many the records that wait behind others in their lanes have
// grown since it was last called, if that was in the same outage.
func (p *partition) joined() int {
	s, before := &p.spared, p.spared
	if s.known = p.route.window.Sparing(); !s.known {
		return 0
	}
	s.blocked = int64(p.queue.Blocked())
	for _, l := range p.progress.parked.Lanes() {
		s.blocked += l.Count() - l.InMemory().Records
	}
	if !before.known {
		return 0
	}
	return int(max(0, s.blocked-before.blocked))
}

// Spared describes the records that an outage keeps from being given up.
type Spared struct {
	Records   int
	For       time.Duration
	LastError string // of the route
}

func (s *Spared) add(other Spared) {
	if other.Records > 0 {
		*s = Spared{s.Records + other.Records, max(s.For, other.For), other.LastError}
	}
}

// sparedStats counts none once the outage is over, since their next attempt settles them.
func (p *partition) sparedStats(now time.Duration) Spared {
	if p.spared.count == 0 || !p.route.window.Sparing() {
		return Spared{}
	}
	return Spared{p.spared.count, now - p.spared.since, p.route.lastFailure.Text}
}
