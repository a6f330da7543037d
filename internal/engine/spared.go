package engine

import "time"

// blocked is how many of a partition's records waited behind others when joined last looked.
// It is known only in an outage.
type blocked struct {
	records int64
	known   bool
}

// joined returns by how many the records that wait behind others in their lanes have
// grown since it was last called, if that was in the same outage.
func (p *partition) joined() int {
	before := p.blocked
	if p.blocked.known = p.route.window.Sparing(); !p.blocked.known {
		return 0
	}
	if p.blocked.records = p.ledger.Blocked(); !before.known {
		return 0
	}
	return int(max(0, p.blocked.records-before.records))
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

// spared counts none once the outage is over, since their next attempt settles them.
func (p *partition) spared(now time.Duration) Spared {
	count, since := p.ledger.Spared()
	if count == 0 || !p.route.window.Sparing() {
		return Spared{}
	}
	return Spared{count, now - since, p.route.lastFailure.Text}
}
