package ledger

import (
	"maps"
	"slices"
	"time"

	"github.com/sluice/sluice/commit"
	"github.com/sluice/sluice/internal/engine/ledger/parking"
	"github.com/sluice/sluice/internal/engine/mail"
	"github.com/sluice/sluice/ordering"
)

// This file parks tenants. tenantchoice.go says which, and catchup.go has what becomes of their records from then on.

// ParkTenants parks the tenants that hold the others up, and takes records back from parked ones
// that have come to do so again. It reports whether it did, and returns the records that it has
// dropped from their lanes.
func (l *Ledger[X]) ParkTenants(now time.Duration, p Pressure) (parked bool, dropped []*Record[X]) {
	s := &l.tenants
	if s.accounts == nil || l.rules.Ordering == ordering.Partition || l.draining || l.loan.out || p.Outage {
		return false, nil
	}
	full := p.Full && l.end > l.offsets.Position() && !l.AwaitsTime(now)
	if s.pressed = full || l.stalled || l.fills(4) || l.parked.AnyFilled(); !s.pressed || now < s.lookAt {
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
	added := 0
	for id := range chosen {
		if l.parked.Tenant(id) == nil {
			added++
		}
	}
	dropped, ranges := l.shed(chosen, added, floor)
	if added+len(dropped) == 0 {
		return full && l.countKept(chosen, s.inheritedTo), nil
	}
	if !l.offsets.Cover(ranges, l.roomBeside(l.parked.Len()+added)) {
		l.park.obstacle = ObstacleMetadata
		return false, nil
	}
	if l.enterTenants(now, chosen, dropped, floor); added > 0 {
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

// shed finds the newest records of the chosen tenants that can go back to the log, from floor up. It
// also returns the offsets of those that are holes. added counts the chosen that have no entry yet.
func (l *Ledger[X]) shed(chosen map[ordering.Tenant]*holding, added int, floor int64) (records []*Record[X], holes []commit.Range) {
	for r := l.Newest(); r != nil; r = r.Older() {
		if r.Record.Tenant == nil {
			continue
		}
		h := chosen[r.Record.Tenant.ID]
		if h == nil || h.pinned {
			continue
		}
		if h.pinned = h.sorted-len(h.shed) <= l.parked.Keeps(h.still, added) || r.Offset < max(floor, h.high+1) || !r.mayGoBack(h.down); h.pinned {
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
	return idle && !r.State.ledger.atBarrier() && (r.History().Failure() == nil && r.History().Round() == 1 || down && r.Record.Invalid == nil)
}

// enterTenants gives the chosen tenants their entries, and drops their records that are now in the set.
func (l *Ledger[X]) enterTenants(now time.Duration, chosen map[ordering.Tenant]*holding, dropped []*Record[X], floor int64) {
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
			entry.Tenant.Frugal = h.hoards
			entry.Tenant.FrugalAt = now
		}
	}
	for _, r := range dropped {
		entry := entries[r.Record.Tenant.ID]
		if entry.Tenant.Written = r.Record.Kafka.Timestamp; !r.State.covered {
			entry.Add(r.Offset)
		}
		l.uncover(r)
		l.notes.wentBack(now, r.Offset)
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
		if has := entry.InMemory(); has.Records < int64(l.parked.Keeps(false, 0)) || r.Offset < inheritedTo && has.Bytes < l.set.budget.Allowance(true).Bytes {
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
