package ledger

import (
	"time"

	"github.com/sluice/sluice/internal/engine/ledger/parking"
	"github.com/sluice/sluice/ordering"
)

// This file walks through the records in memory, to see what each tenant holds.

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
	// limited counts its records in lanes that wait for a limit's key, and overtaken its holes in lanes that
	// run or wait for its share.
	limited, overtaken int
	// following counts its holes behind heads that run or could.
	following int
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

	// hoards says that it is parked, and has drawn far more than it gets through.
	hoards bool

	// Once it is chosen: its records that leave memory, newest first, and whether one cannot.
	shed   []int64
	pinned bool
	keptTo int64 // the offset after the newest that stays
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
	if (apart || l.counts[WaitLimit] > 0) && !r.First() {
		head = l.Head(r.Lane)
	}
	blocked, left := apart && head != r && head.History().Failure() != nil, hole && l.Inherited(r.Offset) && r.State.drawn == nil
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
	switch s := head.Status(); {
	case s == WaitLimit:
		h.limited++
	case hole && !blocked && (s == WaitShare || s == Running):
		h.overtaken++
	}
	if hole && head != r && !blocked && trialWhile(head.Status()) == untried {
		h.following++
	}
	if !failed {
		h.waitingSince = min(h.waitingSince, max(r.Record.fetchedAt, r.Record.Due))
	}
}
