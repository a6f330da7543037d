package engine

import "time"

const (
	// rationInterval is how often a rationing decision is made again.
	rationInterval = 100 * time.Millisecond
	// backlogPortions is how many portions a partition must be behind to have a backlog.
	backlogPortions = 16
	// heldOverhead is about what a record costs beside its bytes, once it is in a lane.
	heldOverhead = 450
	// minBudget takes the place of a lower byte watermark. One producer batch may be this large.
	minBudget = 1 << 20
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

// update comes before each decision of f.
func (r *ration) update(now time.Duration, f *flowControl) {
	b := f.buffer
	if b.short() && !r.short {
		r.ceiling = b.cost() + b.budget()/3
	}
	if r.short = b.short(); !r.short && !r.inRound {
		return
	}
	countCandidates(f.routes, f.owned.all)
	r.portionRecords = b.maxRecords
	for _, route := range f.routes {
		a := &route.buffer
		a.busy = a.candidates >= route.appetite()
		r.portionRecords = max(1, min(r.portionRecords, a.shareRecords, a.portionCost*int64(b.records)/max(1, b.cost())))
	}
	turnsLeft := false
	for _, p := range f.owned.all {
		turnsLeft = turnsLeft || p.active() && r.hasBacklog(p) && !r.hadTurn(p) && f.demandByShare(p) > noDemand
	}
	if !r.inRound || !turnsLeft {
		r.inRound = r.short
		for _, p := range f.owned.all {
			p.fetch.roundFrom = p.progress.offsets.Position()
		}
	}
	if r.nextAt = 0; r.inRound {
		r.nextAt = now + rationInterval
		f.mail.advanceBy(r.nextAt)
	}
}

// allows reports whether p may be fetched, if its share lets it.
func (r *ration) allows(p *partition, b *buffer) bool {
	switch {
	case !r.inRound:
		return true
	case !r.short:
		return !r.canWait(p) || !r.hasBacklog(p) || !r.hadTurn(p)
	case b.cost() >= r.ceiling, p.ownBytes()+p.ownRecords()*heldOverhead >= p.route.buffer.portionCost:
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
func (r *ration) outdated(p *partition, b *buffer) bool {
	return r.inRound && (r.short && !b.short() || p.route.buffer.busy && mayBorrow(p) && !p.route.turns.any())
}

// canWait reports whether no worker is idle for want of records of p.
func (r *ration) canWait(p *partition) bool { return p.route.buffer.busy || !mayBorrow(p) }

func (r *ration) hasBacklog(p *partition) bool {
	return p.fetch.end-p.progress.offsets.Position() > backlogPortions*r.portionRecords
}

// hadTurn reports whether p has been given more than portions in this round.
func (r *ration) hadTurn(p *partition) bool {
	return p.progress.offsets.Position()-p.fetch.roundFrom > 4*r.portionRecords
}
