package ledger

import (
	"cmp"
	"slices"
	"time"

	"github.com/sluice/sluice/internal/engine/ledger/parking"
	"github.com/sluice/sluice/ordering"
)

// This file finds the tenants that hold the others up.

const (
	// manyStuck is how many stuck lanes make a tenant worth an entry, which takes the room of five holes.
	manyStuck = 5
	// trafficSample is how many of the latest records, at least, show each tenant's part of the log.
	trafficSample = 1000
)

// holding is what one tenant has in the way of the others.
type holding struct {
	*account
	// still says that it is down, or that its lasting holes fill its part of the completed set.
	down, still bool
	// sorted counts its records in their lanes, and holes the runs of those that wait.
	sorted, holes int
	// lasting counts the runs that are in failing lanes or were left by an earlier owner, and
	// stuck the lanes that fail.
	lasting, stuck int
	// waitingSince is when the oldest of those that have not failed was fetched.
	waitingSince time.Duration

	// Once it is chosen: its records that leave memory, newest first, and whether one cannot.
	shed   []int64
	pinned bool
	keptTo int64 // the offset after the newest that stays
}

// together sums up the tenants that count.
func together(all map[ordering.Tenant]*holding, counts func(*holding) bool) *holding {
	sum := &holding{account: new(account), down: true}
	for _, h := range all {
		if counts(h) {
			sum.records, sum.bytes = sum.records+h.records, sum.bytes+h.bytes
			sum.holes, sum.lasting, sum.stuck = sum.holes+h.holes, sum.lasting+h.lasting, sum.stuck+h.stuck
		}
	}
	return sum
}

// halfFull reports whether the completed set is, or will be once it has left its failing records far
// behind. Until then it may be a bitset, in which any number of holes seem to cost nothing.
func (l *Ledger[X]) halfFull() bool {
	failing := l.counts[WaitBackoff] + l.counts[WaitTenant] + l.counts[Failed]
	if 2*failing > l.laneRoom()+len(l.parked.Lanes()) {
		failing += l.queue.Blocked() // their lanes may soon be too many to park
	}
	return !l.offsets.Fits(l.room()/2) || 2*parking.HoleBytes*failing >= max(1, l.setRoom())
}

// failingTenants tells the tenants that count together: those that are down, and those with many stuck
// lanes. If all tenants have stuck records alike, to park some would only stop those sooner. So only
// the lanes count that go beyond twice a tenant's part, which goes by its records in the log.
func (l *Ledger[X]) failingTenants(all map[ordering.Tenant]*holding) func(*holding) bool {
	stuck := together(all, func(*holding) bool { return true }).stuck
	return func(h *holding) bool {
		part := stuck * h.fetched / max(1, l.tenants.fetched)
		return (h.down || h.stuck-2*part >= manyStuck) && l.parked.Tenant(h.tenant.ID) == nil
	}
}

// chooseTenants returns those that hold a quarter of a full buffer, or whose holes take a quarter of
// the completed set, as far as there is room for entries.
func (l *Ledger[X]) chooseTenants(now time.Duration, full bool) map[ordering.Tenant]*holding {
	all := l.holdings(now)
	records, bytes := l.Own()
	tight := l.stalled || l.halfFull()
	inTheWay := func(h *holding) bool {
		holes := h.lasting
		if tight || h.down { // otherwise they will pass, as those of a hot key do
			holes = max(holes, h.holes)
		}
		late := h.down || now-h.waitingSince >= parking.Patience
		return full && late && (4*int64(h.records) >= records || 4*h.bytes >= bytes) || 4*parking.HoleBytes*holes >= max(1, l.setRoom())
	}
	isFailing := l.failingTenants(all)
	allFailing := inTheWay(together(all, isFailing))
	var list []*holding
	for _, h := range all {
		entry := l.parked.Tenant(h.tenant.ID)
		// One that is parked has no more than its part, unless it has come to stand still, others have
		// come, or an earlier owner has left more.
		inherits := entry != nil && full && l.offsets.Next() < l.tenants.inheritedTo && 4*(int64(h.sorted)-entry.InMemory().Records) >= records
		if inherits || entry == nil && (inTheWay(h) || allFailing && isFailing(h)) || entry != nil && (h.still && entry.Tenant.Untried > l.parked.Keeps(true, 0) || l.stalled) {
			list = append(list, h)
		}
	}
	slices.SortFunc(list, func(a, b *holding) int { return cmp.Or(b.records-a.records, cmp.Compare(a.tenant.ID, b.tenant.ID)) })

	chosen, room := map[ordering.Tenant]*holding{}, l.rules.Tenancy.MaxParked(l.set.room.forWork())-l.parked.Len()
	for _, h := range list {
		if l.parked.Tenant(h.tenant.ID) == nil {
			if room--; room < 0 {
				l.park.obstacle = ObstacleMetadata
				continue
			}
		}
		chosen[h.tenant.ID] = h
	}
	return chosen
}

// holdings describes every tenant that has records in memory, and tells the parked ones of their lasting holes.
func (l *Ledger[X]) holdings(now time.Duration) map[ordering.Tenant]*holding {
	unsortedSince := now
	for entry := range l.queue.Unsorted(0) {
		unsortedSince = entry.Record.fetchedAt
		break
	}
	all, room := make(map[ordering.Tenant]*holding, len(l.tenants.accounts)), make([]holding, 0, len(l.tenants.accounts))
	for id, a := range l.tenants.accounts {
		down := l.isHeld(a.tenant.Name)
		room = append(room, holding{account: a, down: down, still: down, waitingSince: unsortedSince})
		all[id] = &room[len(room)-1]
	}
	for _, lane := range l.parked.Lanes() {
		if h := all[lane.Of]; h != nil && l.standsStill(lane) {
			h.stuck++
		}
	}
	for r := l.Oldest(); r != nil; r = r.Newer() {
		if r.Record.Tenant != nil {
			l.hold(all[r.Record.Tenant.ID], r)
		}
	}
	for _, t := range l.parked.Tenants() {
		t.Tenant.Lasting = 0
		if h := all[ordering.Tenant(t.Name)]; h != nil {
			t.Tenant.Lasting = h.lasting
			h.still = h.down || l.parked.Filled(t)
		}
	}
	return all
}

// hold adds a sorted record to its tenant's holding.
func (l *Ledger[X]) hold(h *holding, r *Record[X]) {
	older, failed := r.Older(), r.History().Failure() != nil
	hole := older == nil || older.Record.end < r.Offset
	// Records of other tenants that wait beside a failing one will not be there for long.
	apart := hole || older.Record.Tenant == nil || older.Record.Tenant.ID != h.tenant.ID
	if apart && (failed || hole && l.Inherited(r.Offset) && r.State.drawn == nil || !r.First() && l.Head(r.Lane).History().Failure() != nil) {
		h.lasting++
	}
	if failed && r.First() {
		h.stuck++
	}
	if h.sorted++; r.underWay() {
		return
	}
	if hole {
		h.holes++
	}
	if !failed {
		h.waitingSince = min(h.waitingSince, max(r.Record.fetchedAt, r.Record.Due))
	}
}

// countFetched is for a record that is in its account. Older ones fade, seldom enough that the
// walk through the accounts costs each record little.
func (s *tenants[X]) countFetched(tenant *Tenant) {
	if tenant == nil {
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
