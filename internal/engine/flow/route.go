package flow

// Route is what flow control keeps for one route.
type Route struct {
	workers int
	// appetite is how many runnable records keep all its workers busy.
	appetite int
	allotment
}

// allotment is a route's part of the buffer, as of the last decision.
type allotment struct {
	partitions int // that are active
	// The share of each of those.
	shareRecords, shareBytes int64
	// portionCost is what each may hold and still be fetched while memory is short.
	portionCost int64
	// What they held beyond their shares.
	borrowedRecords, borrowedBytes int64
	// spent: they have borrowed half of the other routes' parts, and may not go on.
	spent bool
	// urgent: one of them needs records urgently.
	urgent bool
	// busy: the buffer can keep the route's workers busy. It is kept only while rationing.
	busy       bool
	candidates int // a sum, for whoever is counting
}

// AddRoute returns a new route, which has no workers until Resize.
func (c *Control) AddRoute() *Route {
	c.routes = append(c.routes, &Route{})
	return c.routes[len(c.routes)-1]
}

// Resize says how many workers r can have, and how many records each call takes.
func (r *Route) Resize(workers, perCall int) { r.workers, r.appetite = workers, workers*perCall }

// allot divides the buffer among the routes and their partitions.
func (c *Control) allot() {
	for _, r := range c.routes {
		r.allotment = allotment{}
	}
	inUse, most := int64(0), c.buffer.most
	for _, p := range c.partitions {
		if !p.load.Active {
			continue
		}
		if p.route.partitions++; p.route.partitions == 1 {
			inUse++
		}
	}
	inUse = max(1, inUse)
	for _, r := range c.routes {
		shares := inUse * int64(max(1, r.partitions))
		r.shareRecords, r.shareBytes = max(1, most.Records/shares), max(1, most.Bytes/shares)
		r.portionCost = max(1, c.buffer.budget()/(portionsInShare*shares))
	}
	c.buffer.surplus = 0
	for _, p := range c.partitions {
		r := p.route
		if p.early {
			c.buffer.surplus += max(0, p.load.OwnRecords-r.shareRecords)
		}
		if p.early || inUse == 1 {
			continue
		}
		r.borrowedRecords += max(0, p.load.OwnRecords-r.shareRecords)
		r.borrowedBytes += max(0, p.load.OwnBytes-r.shareBytes)
		r.spent = 2*r.borrowedRecords >= most.Records-most.Records/inUse || 2*r.borrowedBytes >= most.Bytes-most.Bytes/inUse
	}
}

// countCandidates sums up, for each route, what its partitions among some could run.
func (c *Control) countCandidates(some []*Partition) {
	for _, r := range c.routes {
		r.candidates = 0
	}
	for _, p := range some {
		if p.mayBorrow() {
			p.route.candidates += p.load.Candidates
		}
	}
}
