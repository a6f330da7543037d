package ledger

import (
	"math"

	"github.com/sluice/sluice/commit"
	"github.com/sluice/sluice/internal/engine/ledger/parking"
	"github.com/sluice/sluice/ordering"
)

// A hole below a finished record of its tenant lasts for as long as it fails, and nothing can take its
// room back. So each tenant has a ration of such holes. One that has used it up is parked, and draws no more.
//
// Tenants may begin to fail one after another, over weeks. Equal parts would not do for that, since nobody
// knows how many will come. Instead the ration shrinks as the completed set fills.

const (
	// leastRation is where a tenant's holes begin to take about as much room as its entry would.
	leastRation = 5
	// steepness says how fast the ration shrinks. The first tenant gets a quarter of the set, and the
	// second an eighth. Once the set is half full, a tenant gets a thirtieth of it.
	steepness = 5
	// usualTimes is how many times the usual number of lasting holes a tenant may have for its traffic.
	usualTimes = 4
	// trafficSample is how many of the latest records, at least, show each tenant's part of the log.
	trafficSample = 1000
)

// entryHoles is how many holes take the room of one entry.
const entryHoles = 7

// holeRoom is how many lasting holes there can be. Each is also a record in the buffer.
func (l *Ledger[X]) holeRoom() int {
	return max(1, min(l.setRoom()/parking.HoleBytes, int(l.set.cfg.MaxRecords)))
}

// ration sets each tenant's ration, and returns for how many more holes the set has room.
func (l *Ledger[X]) ration(all map[ordering.Tenant]*holding) (free int) {
	l.leaveToLanes(all)
	room := l.holeRoom()
	usual := l.usualHoles(all)
	free = room
	for _, h := range all {
		h.failing = h.entry == nil && (h.down || h.lasting >= leastRation+usual(h))
		if free -= h.lasting; h.failing {
			free -= entryHoles // it may soon need one
		}
	}
	free = max(0, free)
	bonus := int(float64(room) * math.Pow(float64(free)/float64(room), steepness))
	if l.frontier() < l.tenants.inheritedTo {
		bonus = 0 // there are holes that have not been counted
	}
	for _, h := range all {
		// A ration that shrinks stops nobody for the holes that it has already, but only once it adds to them.
		kept := min(h.ration, h.lasting+1)
		if h.entry == nil && h.ration == 0 {
			kept = h.lasting + 1
		} else if h.entry == nil {
			kept = max(kept, h.inherited+1)
		}
		h.ration = max(kept, leastRation+min(usual(h)+bonus, free))
	}
	return free
}

// leaveToLanes does not count the holes that parking lanes will close, since that stops fewer of a tenant's
// records. Where the lanes are too many, that is only for tenants with one, whose own entry would save nothing.
func (l *Ledger[X]) leaveToLanes(all map[ordering.Tenant]*holding) {
	queued, room := 0, l.setRoom()/parking.HoleBytes
	for _, h := range all {
		if room -= h.lasting; h.entry == nil && !h.down {
			queued, room = queued+h.queued, room+h.inQueues+h.queued
		}
	}
	entries := min(l.laneRoom(), (room-commit.SetBytes(l.roomBeside(0))/parking.HoleBytes/4)/entryHoles)
	l.tenants.spareEntries = entries - queued
	for _, h := range all {
		if h.entry == nil && (queued <= entries || h.stuck == 1 && entries > 0) {
			h.lasting -= h.inQueues
		}
	}
}

// usualHoles tells how many lasting holes are no sign of a tenant's own trouble. If all tenants have stuck records
// alike, to park some would only stop those sooner. The measure is whoever has fewest for its part of the log,
// where all that have very few count as one. In a burst nobody else has a part, so it is also bounded by
// the other tenants that still go on.
func (l *Ledger[X]) usualHoles(all map[ordering.Tenant]*holding) func(*holding) int {
	holes, traffic, most, second, rate := 1, l.tenants.fetched, 0, 0, math.Inf(1)
	for _, h := range all {
		if h.lasting < leastRation && !h.down {
			holes += h.lasting
		} else {
			traffic -= h.fetched + 1 // its count is rounded down as it fades
		}
		if !h.down && h.fetched > 0 && !h.stopped() {
			most, second = max(most, h.lasting), max(second, min(most, h.lasting))
			rate = min(rate, float64(h.lasting+leastRation)/float64(h.fetched))
		}
	}
	rate = min(rate, float64(holes)/float64(max(1, traffic)))
	return func(h *holding) int {
		others := most
		if h.lasting == most {
			others = second
		}
		if !h.stopped() { // or two tenants would free each other in turn
			others *= usualTimes
		}
		return min(int(usualTimes*rate*float64(h.fetched)), others)
	}
}

// stopped reports whether a tenant had used up its ration at the last look.
func (h *holding) stopped() bool { return h.entry != nil && h.entry.Filled() }

// countFetched is for a record that is in its account. Older ones fade, seldom enough that the
// walk through the accounts costs each record little.
func (s *tenants[X]) countFetched(entry *Entry) {
	tenant := entry.Record.Tenant
	if tenant == nil || entry.Offset < s.inheritedTo { // holes say nothing of the traffic
		return
	}
	s.of(tenant).fetched++
	if s.fetched++; s.fetched >= max(trafficSample, 16*len(s.accounts)) {
		s.fetched /= 2
		for _, a := range s.accounts {
			a.fetched /= 2
		}
	}
}
