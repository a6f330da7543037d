package flow

import "time"

const (
	// rationInterval is how often a rationing decision is made again.
	rationInterval = 100 * time.Millisecond
	// backlogPortions is how many portions a partition must be behind to have a backlog.
	backlogPortions = 16
	// turnPortions is how many portions count as a turn at whole fetches.
	turnPortions    = 4
	portionsInShare = 6
)

// ration bounds the memory of all partitions together. Their shares do not: a
// fetch is taken whole, so each can pass its share by a producer batch or more.
//
// Memory is short from 5/4 of the byte watermark, counting what records cost
// beside their bytes. A poll then takes one portion, a sixth of a share, and
// only for a partition that holds less than that. So a partition that keeps up
// goes on, however much the others hold, and they cannot all add more than a third
// of the watermark.
//
// The rest of a fetch is thrown away, so portions are wasteful for a backlog.
// While the workers have enough to do, partitions with a backlog wait for
// memory instead, and then take turns at whole fetches.
type ration struct {
	short   bool
	ceiling int64 // while short, nothing is fetched above this cost
	// portionRecords is the smallest of the routes' portions, in records of the average size.
	portionRecords int64
	// inRound is true from a shortage until every backlog has had its turn.
	inRound bool
	nextAt  time.Duration // when to decide again; 0 outside a round
}

// update comes before each decision of c.
func (r *ration) update(now time.Duration, c *Control) {
	b := &c.buffer
	if b.short() && !r.short {
		r.ceiling = b.Cost() + b.budget()/3
	}
	if r.short = b.short(); !r.short && !r.inRound {
		return
	}
	c.countCandidates(c.partitions)
	r.portionRecords = b.most.Records
	for _, a := range c.routes {
		a.busy = a.candidates >= a.appetite
		r.portionRecords = max(1, min(r.portionRecords, a.shareRecords, a.portionCost*b.Records/max(1, b.Cost())))
	}
	turnsLeft := false
	for _, p := range c.partitions {
		turnsLeft = turnsLeft || p.load.Active && r.hasBacklog(p) && !r.hadTurn(p) && c.demandByShare(p) > noDemand
	}
	if !r.inRound || !turnsLeft {
		r.inRound = r.short
		for _, p := range c.partitions {
			p.roundFrom = p.load.Position
		}
	}
	if r.nextAt = 0; r.inRound {
		r.nextAt = now + rationInterval
		c.mail.AdvanceBy(r.nextAt)
	}
}

// allows reports whether p may be fetched, if its share lets it.
func (r *ration) allows(p *Partition, b *buffer) bool {
	switch {
	case !r.inRound:
		return true
	case !r.short:
		return !r.canWait(p) || !r.hasBacklog(p) || !r.hadTurn(p)
	case b.Cost() >= r.ceiling, p.load.OwnBytes+p.load.OwnRecords*heldOverhead >= p.route.portionCost:
		return false
	}
	return !r.canWait(p) || !r.hasBacklog(p)
}

// limit is the most records that the next poll may take, or 0 for whole fetches.
func (r *ration) limit() int {
	if !r.short {
		return 0
	}
	return int(min(r.portionRecords, 1<<30))
}

// outdated reports whether the last update no longer holds, after a change to p.
func (r *ration) outdated(p *Partition, b *buffer, routeHasWork bool) bool {
	return r.inRound && (r.short && !b.short() || p.route.busy && p.mayBorrow() && !routeHasWork)
}

// canWait reports whether no worker is idle for want of records of p.
func (r *ration) canWait(p *Partition) bool { return p.route.busy || !p.mayBorrow() }

// hasBacklog holds until the end of p's log is known, since a first response may have had
// no room for p. A lookup soon tells.
func (r *ration) hasBacklog(p *Partition) bool {
	return p.load.End < 0 || p.load.End-p.load.Position > backlogPortions*r.portionRecords
}

// hadTurn reports whether p has been given more than portions in this round.
func (r *ration) hadTurn(p *Partition) bool {
	return p.load.Position-p.roundFrom > turnPortions*r.portionRecords
}
