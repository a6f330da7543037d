package ledger

import (
	"cmp"
	"slices"
	"time"

	"github.com/sluice/sluice/internal/engine/ledger/parking"
	"github.com/sluice/sluice/ordering"
)

// This file finds the tenants that hold the others up.

// together sums up the records that failing and held tenants keep in memory, and the holes of those that are held.
func together(all map[ordering.Tenant]*holding) *holding {
	sum := &holding{account: new(account), down: true}
	for _, h := range all {
		switch {
		case h.held:
			sum.records, sum.bytes = sum.records+h.records, sum.bytes+h.bytes
			sum.holes, sum.lasting = sum.holes+h.holes, sum.lasting+h.lasting
		case h.failing:
			sum.records, sum.bytes = sum.records+h.lasting, sum.bytes+h.bytes*int64(h.lasting)/int64(h.records)
		}
	}
	return sum
}

// chooseTenants returns those that hold a quarter of a full buffer, whose holes take a quarter of
// the completed set, or that have used up their ration, as far as there is room for entries.
func (l *Ledger[X]) chooseTenants(now time.Duration, full bool) map[ordering.Tenant]*holding {
	all := l.holdings(now)
	free := l.ration(all)
	l.tellParked(all)
	records, bytes := l.Own()
	tight := l.stalled || l.fills(2)
	fillsBuffer := func(h *holding) bool {
		return full && (h.down || h.late(now)) && (4*int64(h.records) >= records || 4*h.bytes >= bytes)
	}
	fillsSet := func(h *holding) bool {
		room := l.setRoom() / parking.HoleBytes
		if h.down || l.stalled { // the lasting holes of others may leave it less than a quarter
			room = min(room, free+h.lasting)
		}
		// Holes pass by themselves while there is room, as those of a hot key do.
		return (tight || h.down) && 4*h.holes >= max(4*leastRation, room)
	}
	l.findHeld(all, now)
	sum := together(all)
	inTheWay := func(h *holding) bool {
		return fillsBuffer(h) || fillsSet(h) || h.lasting >= h.ration && !h.down || (h.held || h.failing) && fillsBuffer(sum) || h.held && fillsSet(sum)
	}
	var list []*holding
	for _, h := range all {
		if h.entry == nil && inTheWay(h) || h.entry != nil && l.takesBack(now, h, full) {
			list = append(list, h)
		}
	}
	slices.SortFunc(list, func(a, b *holding) int { return cmp.Or(b.records-a.records, cmp.Compare(a.tenant.ID, b.tenant.ID)) })

	chosen, room := map[ordering.Tenant]*holding{}, l.rules.Tenancy.MaxParked(l.set.room.forWork())-l.parked.Len()
	for _, h := range list {
		if h.entry == nil {
			if room--; room < 0 {
				l.park.obstacle = ObstacleMetadata
				continue
			}
		}
		chosen[h.tenant.ID] = h
	}
	return chosen
}

// takesBack reports whether a parked tenant has more than its part. That is so once it has come to stand still,
// others have come, a bitset has made its holes seem free, or an earlier owner has left it more.
func (l *Ledger[X]) takesBack(now time.Duration, h *holding, full bool) bool {
	records, _ := l.Own()
	untried := h.entry.Tenant.Untried
	inherits := full && l.offsets.Next() < l.tenants.inheritedTo && 4*(int64(h.sorted)-h.entry.InMemory().Records) >= records
	// Many calls at once fit only in a bitset, so a tenant that is not slow may then keep it.
	wide := 2*l.counts[Running] > l.holeRoom() && !h.slow
	h.hoards = l.NearlyFull() && !wide && h.late(now) && min(h.holes, untried+h.following) > l.parked.Keeps(false, 0)
	return inherits || h.hoards || h.still && untried > l.parked.Keeps(true, 0) || l.stalled
}

// findHeld marks the tenants that are. If hundreds are at their limits, to park some would not help. So one
// counts only with a hundredth of the buffer or of the set, and a third of the entries stays for other causes.
func (l *Ledger[X]) findHeld(all map[ordering.Tenant]*holding, now time.Duration) {
	const parts = 100
	records, _ := l.Own()
	hasEntries := 3*l.parked.Len() < 2*l.rules.Tenancy.MaxParked(l.set.room.forWork())
	for _, h := range all {
		holes := min(h.limited, h.holes)
		if h.slow && l.NearlyFull() { // until then, others overtake it freely
			holes += h.overtaken
		}
		large := h.limited >= entryHoles && parts*int64(h.limited) >= records || holes >= max(entryHoles, l.holeRoom()/parts)
		h.held = h.entry == nil && (h.down || hasEntries && large && h.late(now))
	}
}
