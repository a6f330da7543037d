package engine

// allotment is what flow control keeps for one route. The routes that have partitions
// divide the buffer equally, however many each has, and a route's partitions its part.
type allotment struct {
	partitions int // that are active
	// The share of each of those.
	shareRecords, shareBytes int64
	// portionCost is what each may hold and still be fetched while memory is short.
	portionCost int64
	// What they held beyond their shares, at the last decision.
	borrowedRecords, borrowedBytes int64
	// spent: they have borrowed half of the other routes' parts, and may not go on.
	spent bool
	// urgent: one of them needs records urgently.
	urgent bool
	// busy: the buffer can keep the route's workers busy. It is kept only while rationing.
	busy       bool
	candidates int // a sum, for whoever is counting
}

// allot divides b among the routes and their partitions.
func allot(b *buffer, routes []*route, partitions []*partition) {
	for _, r := range routes {
		r.buffer = allotment{}
	}
	inUse := int64(0)
	for _, p := range partitions {
		if !p.active() {
			continue
		}
		a := &p.route.buffer
		if a.partitions++; a.partitions == 1 {
			inUse++
		}
	}
	inUse = max(1, inUse)
	for _, r := range routes {
		a := &r.buffer
		shares := inUse * int64(max(1, a.partitions))
		a.shareRecords, a.shareBytes = max(1, b.maxRecords/shares), max(1, b.maxBytes/shares)
		a.portionCost = max(1, b.budget()/(6*shares))
	}
	b.surplus = 0
	for _, p := range partitions {
		a := &p.route.buffer
		if p.fetch.early {
			b.surplus += max(0, p.ownRecords()-a.shareRecords)
		}
		if p.fetch.early || inUse == 1 {
			continue
		}
		a.borrowedRecords += max(0, p.ownRecords()-a.shareRecords)
		a.borrowedBytes += max(0, p.ownBytes()-a.shareBytes)
		a.spent = 2*a.borrowedRecords >= b.maxRecords-b.maxRecords/inUse || 2*a.borrowedBytes >= b.maxBytes-b.maxBytes/inUse
	}
}

// countCandidates sums up, for each route, what its partitions among some could run.
func countCandidates(routes []*route, some []*partition) {
	for _, r := range routes {
		r.buffer.candidates = 0
	}
	for _, p := range some {
		if mayBorrow(p) {
			p.route.buffer.candidates += p.queue.Candidates()
		}
	}
}
