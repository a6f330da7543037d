package ledger

import (
	"cmp"
	"maps"
	"slices"
	"time"

	"github.com/sluice/sluice/commit"
	"github.com/sluice/sluice/internal/engine/ledger/parking"
	"github.com/sluice/sluice/internal/engine/mail"
	"github.com/sluice/sluice/ordering"
)

// This file parks tenants. catchup.go has what becomes of their records from then on.

// holding is what one tenant has in the way of the others.
type holding struct {
	*account
	down bool
	// sorted counts its records in their lanes, and holes the runs of those that wait.
	sorted, holes int
	// waitingSince is when the oldest of those that have not failed was fetched.
	waitingSince time.Duration

	// Once it is chosen: its records that leave memory, newest first, and whether one cannot.
	shed   []int64
	pinned bool
	keptTo int64 // the offset after the newest that stays
}

// ParkTenants parks the tenants that hold the others up, and takes records back from parked ones
// that have come to do so again. It reports whether it did, and returns the records that it has
// dropped from their lanes.
func (l *Ledger[X]) ParkTenants(now time.Duration, p Pressure) (parked bool, dropped []*Record[X]) {
	s := &l.tenants
	if s.accounts == nil || l.rules.Ordering == ordering.Partition || l.draining || l.loan.out || p.Outage {
		return false, nil
	}
	full := p.Full && l.end > l.offsets.Position() && !l.AwaitsTime(now)
	if s.pressed = full || l.stalled || !l.offsets.Fits(l.room()/2); !s.pressed || now < s.lookAt {
		return false, nil
	}
	s.lookAt = l.nextLook(now)
	l.parked.SetRoom(l.setRoom())
	chosen := l.chooseTenants(now, full)
	if len(chosen) == 0 {
		return false, nil
	}
	if obstacle := l.obstacle(l.rules.Tenancy == commit.TenantsByFunc); obstacle != NoObstacle {
		l.park.obstacle = obstacle
		return false, nil
	}

	// The entry of a tenant must lie above all that any owner has finished of it. What an earlier
	// owner has finished is known only once the inherited set has been read.
	floor := p.Floor
	if l.offsets.Position() < s.inheritedTo {
		floor = max(floor, s.inheritedTo)
	}
	dropped, ranges := l.shed(chosen, floor)
	added := 0
	for id := range chosen {
		if l.parked.Tenant(id) == nil {
			added++
		}
	}
	if added+len(dropped) == 0 {
		return full && l.countKept(chosen, s.inheritedTo), nil
	}
	if !l.offsets.Cover(ranges, l.roomBeside(l.parked.Len()+added)) {
		l.park.obstacle = ObstacleMetadata
		return false, nil
	}
	if l.enterTenants(chosen, dropped, floor); added > 0 {
		l.countKept(chosen, 0)
	} else if full && l.offsets.Next() < s.inheritedTo {
		l.countKept(chosen, s.inheritedTo) // or the few that have gone back would be drawn again, look after look
	}
	if l.stalled, l.crowded, l.park.obstacle = false, false, NoObstacle; added > 0 {
		l.notify(mail.Notice{Kind: mail.TenantsParked, Count: int64(added)})
	}
	l.commits.version++
	l.set.mail.AdvanceBy(now + ReviewInterval)
	return true, dropped
}

// chooseTenants returns those that hold a quarter of a full buffer, or whose holes take a quarter of
// the completed set, as far as there is room for entries. Those that are down count together.
func (l *Ledger[X]) chooseTenants(now time.Duration, full bool) map[ordering.Tenant]*holding {
	all := l.holdings(now)
	records, bytes := l.Own()
	inTheWay := func(h *holding) bool {
		late := h.down || now-h.waitingSince >= parking.Patience
		return full && late && (4*int64(h.records) >= records || 4*h.bytes >= bytes) || 4*parking.HoleBytes*h.holes >= max(1, l.setRoom())
	}
	down := holding{account: &account{}, down: true}
	for _, h := range all {
		if h.down && l.parked.Tenant(h.tenant.ID) == nil {
			down.records, down.bytes, down.holes = down.records+h.records, down.bytes+h.bytes, down.holes+h.holes
		}
	}
	allDown := inTheWay(&down)
	var list []*holding
	for _, h := range all {
		entry := l.parked.Tenant(h.tenant.ID)
		// One that is parked has no more than its part, unless it has gone down since, others have
		// come, or an earlier owner has left more.
		inherits := entry != nil && full && l.offsets.Next() < l.tenants.inheritedTo && 4*(int64(h.sorted)-entry.InMemory().Records) >= records
		if inherits || entry == nil && (inTheWay(h) || h.down && allDown) || entry != nil && (h.down && entry.Tenant.Untried > l.parked.Keeps(true) || l.stalled) {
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

// holdings describes every tenant that has records in memory.
func (l *Ledger[X]) holdings(now time.Duration) map[ordering.Tenant]*holding {
	unsortedSince := now
	for entry := range l.queue.Unsorted(0) {
		unsortedSince = entry.Record.fetchedAt
		break
	}
	all, room := make(map[ordering.Tenant]*holding, len(l.tenants.accounts)), make([]holding, 0, len(l.tenants.accounts))
	for id, a := range l.tenants.accounts {
		room = append(room, holding{account: a, down: l.isHeld(a.tenant.Name), waitingSince: unsortedSince})
		all[id] = &room[len(room)-1]
	}
	for r := l.Oldest(); r != nil; r = r.Newer() {
		if r.Record.Tenant == nil {
			continue
		}
		h := all[r.Record.Tenant.ID]
		if h.sorted++; r.underWay() {
			continue
		}
		if older := r.Older(); older == nil || older.Record.end < r.Offset {
			h.holes++
		}
		if r.History().Failure() == nil {
			h.waitingSince = min(h.waitingSince, max(r.Record.fetchedAt, r.Record.Due))
		}
	}
	return all
}

// shed finds the newest records of the chosen tenants that can go back to the log, from floor up. It
// also returns the offsets of those that are holes.
func (l *Ledger[X]) shed(chosen map[ordering.Tenant]*holding, floor int64) (records []*Record[X], holes []commit.Range) {
	for r := l.Newest(); r != nil; r = r.Older() {
		if r.Record.Tenant == nil {
			continue
		}
		h := chosen[r.Record.Tenant.ID]
		if h == nil || h.pinned {
			continue
		}
		if h.pinned = h.sorted-len(h.shed) <= l.parked.Keeps(h.down) || r.Offset < max(floor, h.high+1) || !r.mayGoBack(h.down); h.pinned {
			h.keptTo = r.Offset + 1
			continue
		}
		if h.shed, records = append(h.shed, r.Offset), append(records, r); !r.State.covered {
			holes = append(holes, offsetsOf(&r.Entry))
		}
	}
	return records, holes
}

// mayGoBack reports whether nothing is lost if the record is forgotten and read again. The
// failures of a tenant that is down are the tenant's, and not its records'.
func (r *Record[X]) mayGoBack(down bool) bool {
	idle := r.State.phase == PhaseQueued || r.State.phase == PhaseWaiting && r.State.status != Failed
	return idle && !r.Barrier && (r.History().Failure() == nil && r.History().Round() == 1 || down && r.Record.Invalid == nil)
}

// enterTenants gives the chosen tenants their entries, and drops their records that are now in the set.
func (l *Ledger[X]) enterTenants(chosen map[ordering.Tenant]*holding, dropped []*Record[X], floor int64) {
	entries := make(map[ordering.Tenant]*parking.Lane, len(chosen))
	for _, id := range slices.Sorted(maps.Keys(chosen)) {
		h, entry := chosen[id], l.parked.Tenant(id)
		if entry == nil {
			entry = l.parked.ParkTenant(id, max(floor, h.high+1, h.keptTo))
			if entry.Tenant.Passes = mostPassed; !h.down {
				entry.Moved()
			}
			l.learnName(entry, h.tenant)
		}
		if entries[id] = entry; len(h.shed) > 0 {
			slices.Reverse(h.shed)
			entry.GiveBack(h.shed...)
		}
	}
	for _, r := range dropped {
		entry := entries[r.Record.Tenant.ID]
		if entry.Tenant.Written = r.Record.Kafka.Timestamp; !r.State.covered {
			entry.Add(r.Offset)
		}
		l.uncover(r)
		l.notes.left(r.Offset)
		r.move(PhaseDropped, Queued)
		l.remove(r)
	}
}

// countKept counts records that stay in memory as drawn, and reports whether there were any. Mostly
// those are the first, so that no more are drawn while they last.
//
// Below inheritedTo they are as many as a read may bring. Inherited holes may fill the buffer, and
// cannot go back to the log while it is not known what their tenant has finished above them.
func (l *Ledger[X]) countKept(chosen map[ordering.Tenant]*holding, inheritedTo int64) (some bool) {
	for r := l.Oldest(); r != nil && l.set.budget.HasRoom(); r = r.Newer() {
		if r.Record.Tenant == nil || r.State.drawn != nil || chosen[r.Record.Tenant.ID] == nil {
			continue
		}
		entry := l.parked.Tenant(r.Record.Tenant.ID)
		if has := entry.InMemory(); has.Records < int64(l.parked.Keeps(false)) || r.Offset < inheritedTo && has.Bytes < l.set.budget.Allowance(true).Bytes {
			entry.Return(r.Record.Size())
			if l.countDrawn(entry, r); chosen[r.Record.Tenant.ID].down {
				r.chargeHole(parking.HoleBytes) // or a hundred such tenants would fill the set
			}
			if r.Offset < l.tenants.inheritedTo {
				r.setTrial(tried)
			}
			some = true
		}
	}
	return some
}
