package ledger

import (
	"cmp"
	"slices"
	"time"

	"github.com/sluice/sluice/internal/engine/ledger/parking"
	"github.com/sluice/sluice/ordering"
)

// This file finds the tenants that hold the others up.

// holding is what one tenant has in the way of the others.
type holding struct {
	*account
	entry *parking.Lane // nil unless it is parked
	// still says that it is down, or that it has used up its ration.
	down, still bool
	// failing says that it is not parked, and is down or has unusually many lasting holes.
	// held says that it is not parked, and that all its records will wait for long, since it is down, slow or far over a limit.
	failing, held bool
	// sorted counts its records in their lanes, and holes the runs of those that wait.
	sorted, holes int
	// limited counts its records that wait for a limit's key, and overtaken its holes that wait for its share.
	limited, overtaken int
	// lasting counts the runs that are in failing lanes or were left by an earlier owner, and inherited
	// those of them that lie below the top of the inherited set.
	lasting, inherited int
	// putOff counts the runs of an earlier owner that wait for their time or a limit. They are no sign of failure.
	putOff int
	// stuck counts the lanes that fail. queued counts those that are not parked and have more than
	// their head, and inQueues the lasting holes behind those heads.
	stuck, queued, inQueues int
	// slow says that a call of it has run for long.
	slow bool
	// waitingSince is when the oldest of those that have not failed was fetched.
	waitingSince time.Duration

	// Once it is chosen: its records that leave memory, newest first, and whether one cannot.
	shed   []int64
	pinned bool
	keptTo int64 // the offset after the newest that stays
}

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

// failing is about how many records have failed, or will have to wait in the set behind one that has.
func (l *Ledger[X]) failing() int {
	failing := l.counts[WaitBackoff] + l.counts[WaitTenant] + l.counts[Failed]
	if failing > 0 && 2*failing > l.laneRoom()+len(l.parked.Lanes()) {
		failing += l.queue.Blocked() // their lanes may soon be too many to park
	}
	return failing
}

// fills reports whether the completed set takes one of so many parts of its room, or will once it has left its
// failing records far behind. Until then it may be a bitset, in which any number of holes seem to cost nothing.
func (l *Ledger[X]) fills(parts int) bool {
	return !l.offsets.Fits(l.room()/parts) || parts*l.failing() >= l.holeRoom()
}

// Swells reports, once, that so many more records are failing that ParkTenants cannot wait for its time.
// Thousands of calls at once can fill the set between two reviews, and then no entry would fit.
func (l *Ledger[X]) Swells() bool {
	if l.tenants.accounts == nil || l.failing() < l.tenants.swellsAt {
		return false
	}
	l.tenants.swellsAt, l.tenants.lookAt = l.nextSwell(), 0
	return true
}

// nextSwell is nearer the less room is left. A look walks through the records, so far beyond that room they are few again.
func (l *Ledger[X]) nextSwell() int {
	const least = 4
	failing, room := l.failing(), l.holeRoom()
	return failing + max(least, (room-failing)/16, (failing-room)/8)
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
	hoards := l.NearlyFull() && !wide && h.late(now) && min(h.holes, untried) > l.parked.Keeps(false, 0)
	return inherits || hoards || h.still && untried > l.parked.Keeps(true, 0) || l.stalled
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

// late reports whether a record of the tenant that has not failed has waited for long.
func (h *holding) late(now time.Duration) bool { return now-h.waitingSince >= parking.Patience }

// holdings describes every tenant that has records in memory.
func (l *Ledger[X]) holdings(now time.Duration) map[ordering.Tenant]*holding {
	unsortedSince := now
	for entry := range l.queue.Unsorted(0) {
		unsortedSince = entry.Record.fetchedAt
		break
	}
	all, room := make(map[ordering.Tenant]*holding, len(l.tenants.accounts)), make([]holding, 0, len(l.tenants.accounts))
	for id, a := range l.tenants.accounts {
		room = append(room, holding{account: a, entry: l.parked.Tenant(id), down: l.isHeld(a.tenant.Name), waitingSince: unsortedSince})
		all[id] = &room[len(room)-1]
	}
	for _, lane := range l.parked.Lanes() {
		if h := all[lane.Of]; h != nil && l.standsStill(lane) {
			h.stuck++
		}
	}
	for r := l.Oldest(); r != nil; r = r.Newer() {
		if r.Record.Tenant != nil {
			l.hold(now, all[r.Record.Tenant.ID], r)
		}
	}
	return all
}

// tellParked tells the parked tenants of their lasting holes and their rations.
func (l *Ledger[X]) tellParked(all map[ordering.Tenant]*holding) {
	for _, t := range l.parked.Tenants() {
		if all[ordering.Tenant(t.Name)] == nil {
			t.Tenant.SetHoles(parking.Holes{})
		}
	}
	tight := !l.offsets.Fits(l.room() / 2)
	for _, h := range all {
		holes := parking.Holes{Lasting: h.lasting, Lanes: h.stuck, Ration: h.ration}
		if tight {
			holes.Waiting = h.putOff
		}
		if h.still = h.down || h.lasting >= h.ration; h.entry != nil {
			h.entry.Tenant.SetHoles(holes)
		}
	}
}

// hold adds a sorted record to its tenant's holding.
func (l *Ledger[X]) hold(now time.Duration, h *holding, r *Record[X]) {
	older, failed := r.Older(), r.History().Failure() != nil
	hole := older == nil || older.Record.end < r.Offset
	// Records of other tenants that wait beside a failing one will not be there for long.
	apart := hole || older.Record.Tenant == nil || older.Record.Tenant.ID != h.tenant.ID
	head := r
	if apart && !r.First() {
		head = l.Head(r.Lane)
	}
	blocked, left := head != r && head.History().Failure() != nil, hole && l.Inherited(r.Offset) && r.State.drawn == nil
	if left && !blocked && !failed && (head.Status() == WaitDelay || head.Status() == WaitLimit) {
		h.putOff++
	} else if blocked || apart && failed || left {
		if h.lasting++; r.Offset < l.tenants.inheritedTo {
			h.inherited++
		}
	}
	if blocked {
		h.inQueues++
	}
	if failed && r.First() {
		if h.stuck++; r.Behind() != nil {
			h.queued++
		}
	}
	if h.sorted++; r.underWay() {
		h.slow = h.slow || r.busyFor(now) >= parking.Patience
		return
	}
	if hole {
		h.holes++
	}
	if r.Status() == WaitLimit {
		h.limited++
	} else if r.Status() == WaitShare && hole {
		h.overtaken++
	}
	if !failed {
		h.waitingSince = min(h.waitingSince, max(r.Record.fetchedAt, r.Record.Due))
	}
}
