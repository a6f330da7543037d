package parking

import (
	"slices"
	"time"

	"github.com/sluice/sluice/ordering"
)

// A parked tenant has a Lane in the table as a parked lane does, and its records are passed over
// and read again in the same way. But they run in many lanes at once, and finish in any order.
// So each becomes a hole in the completed set as it comes into memory, and the cursor is all
// that the entry needs to say.
//
//	finished, or holes │ passed over: only in the log │ not sorted yet
//	                cursor                           end

const (
	// A tenant that stands still has at most mostStill records in memory, of which so many
	// have not been tried: few for probes if it is down, and otherwise enough to show whether it is.
	mostStill   = 64
	downUntried = 2
	// After so many records without a new lasting hole, a tenant's old ones do not slow it.
	soundAfter = 32
	// HoleBytes is about what a hole takes in the completed set.
	HoleBytes = 3
)

// Tenant is what a parked tenant has beside its Lane.
type Tenant struct {
	// Name is known once one of its records has been in memory.
	Name  string
	Named bool
	// Down says that the engine has found it so. Since is what its entry stores.
	Down  bool
	Since int64
	// Written is when its latest record to enter or leave memory was, which is near the cursor.
	Written time.Time

	// Of its records in memory: how many could run and have not, how many have not and cannot
	// yet, and what their holes take.
	Untried, PutOff, HoleBytes int
	// Following counts those that came in behind another of their lane, and have had no call.
	Following int
	Holes
	// Clean counts its records that have finished since those last grew.
	Clean int
	// Covered says that one has no hole. The entry stays at that record, so no other may follow.
	// Joined says that it has left memory for a transaction.
	Covered, Joined bool
	// Passes is how many more that fail without a hole may be given one beyond its part.
	Passes int
	// Frugal says that it had drawn too many and has given them back. Until it runs out, it draws no more
	// than it was left, even where a bitset would take their holes for free. FrugalAt is when that began,
	// or one of its records last had its first call.
	Frugal   bool
	FrugalAt time.Duration
	// Rested says that no read has fed it for a while.
	Rested bool
	FedAt  time.Duration

	// While stuck, it has been so since stuckSince, with its cursor at stuckAt.
	stuck      bool
	stuckSince time.Duration
	stuckAt    int64
}

// Holes describes those of a tenant that may stay, also from before it was parked. It is zero while nothing presses.
type Holes struct {
	// Lasting counts them, and Lanes the failing lanes that they are in. Ration is how many it may have.
	Lasting, Lanes, Ration int
	// Waiting counts an earlier owner's that have not failed but must wait, once half of the set is taken.
	// They come out of the tenant's part, or each owner would draw as many again.
	Waiting int
}

// ParkTenant adds a tenant whose records from first up stay in the log.
func (t *Table) ParkTenant(id ordering.Tenant, first int64) *Lane {
	l := t.add(ordering.Lane(id), first)
	if l.Tenant = new(Tenant); t.byTenant == nil {
		t.byTenant = map[ordering.Tenant]*Lane{}
	}
	t.byTenant[id], t.tenants = l, append(t.tenants, l)
	return l
}

// Tenant returns a parked tenant, or nil.
func (t *Table) Tenant(id ordering.Tenant) *Lane { return t.byTenant[id] }

// Tenants lists them. The list is good until one is added or removed.
func (t *Table) Tenants() []*Lane { return t.tenants }

// SetRoom says how many bytes the completed set may take, and divides them anew.
func (t *Table) SetRoom(bytes int) {
	t.room, t.flowing = bytes, 0
	for _, l := range t.tenants {
		if l.flows() {
			t.flowing++
		}
	}
}

// part is an equal part of half of that, once so many more tenants have come.
func (t *Table) part(coming int) int { return t.room / 2 / max(1, len(t.tenants)+coming) }

// SetHoles takes what a look has found.
func (s *Tenant) SetHoles(h Holes) {
	if h.Lasting > s.Lasting {
		s.Clean = 0
	}
	s.Holes = h
}

// Sound reports whether a tenant moves, and shows no sign of adding lasting holes.
func (l *Lane) Sound() bool {
	return l.Moving() && !l.Filled() && (l.Tenant.Lasting == 0 || l.Tenant.Clean >= soundAfter)
}

// flows reports whether a tenant is sound, or at least far from being stopped by its lasting holes.
func (l *Lane) flows() bool { return l.Sound() || l.Moving() && 2*l.Tenant.Lasting <= l.Tenant.Ration }

// lent is how much the holes of l's records in memory may take. Those that flow share a quarter at least,
// or beside a hundred that are stopped a sound tenant would get only a few records from each read.
func (t *Table) lent(l *Lane) int {
	switch s := l.Tenant; {
	case l.flows():
		return max(t.part(0), t.room/4/max(1, t.flowing)) + (s.Lasting-s.Waiting)*HoleBytes
	case l.Moving():
		return (s.Ration - s.Waiting) * HoleBytes
	}
	return t.part(0) - l.Tenant.Waiting*HoleBytes
}

// Keeps is how many records a tenant that is being parked has left in memory. coming counts those that
// are about to get entries, and so parts.
func (t *Table) Keeps(down bool, coming int) int {
	if down {
		return downUntried
	}
	return int(min(t.budget.Allowance(true).Records, int64(max(downUntried, t.part(coming)/HoleBytes))))
}

// Moving reports whether a tenant has finished a record under this owner, and is not down.
func (l *Lane) Moving() bool { return l.proven && !l.Tenant.Down }

// admitsTenant is Admits for a tenant that has records in memory.
func (t *Table) admitsTenant(l *Lane, whole bool) bool {
	switch s, allowance := l.Tenant, t.budget.Allowance(true); {
	case t.Cramps(l):
		return s.Untried == 0 && t.budget.HasRoom()
	case s.Down:
		return s.Untried < downUntried
	case l.proven:
		return !l.Filled() && t.hasPartLeft(l) && t.lacks(l, 1) && l.memory.Bytes < allowance.Bytes && (whole || l.memory.Records < allowance.Records)
	default:
		return s.Untried < keep
	}
}

// lacks reports whether a tenant is not Frugal, or has less to try than one of so many parts of what it Keeps.
func (t *Table) lacks(l *Lane, parts int) bool {
	return !l.Tenant.Frugal || parts*(l.Tenant.Untried+l.Tenant.Following) < t.Keeps(false, 0)
}

// hasPartLeft reports whether a tenant has some of its part of the set left.
func (t *Table) hasPartLeft(l *Lane) bool {
	return l.Tenant.HoleBytes < max(1, t.lent(l))
}

// Filled reports whether a tenant has used up its ration of lasting holes.
func (l *Lane) Filled() bool { return l.Tenant.Lasting >= max(1, l.Tenant.Ration) }

// AnyFilled reports whether that is so for some tenant.
func (t *Table) AnyFilled() bool { return slices.ContainsFunc(t.tenants, (*Lane).Filled) }

// HasRoomFor reports whether a tenant that stands still may have another record in memory.
func (t *Table) HasRoomFor(l *Lane) bool {
	return t.hasPartLeft(l) && l.memory.Records-int64(l.Tenant.PutOff) < mostStill && l.memory.within(t.budget.Allowance(true))
}

// Cramps reports whether a tenant stands still, and has no room for more holes. Its holes may all be bad
// records, so it still gets the one at its entry to try, which needs none.
func (t *Table) Cramps(l *Lane) bool {
	return !l.Moving() && l.memory.Records > 0 && (l.Filled() || !t.HasRoomFor(l))
}

// Stuck reports whether a tenant that is not down has records in the log, and no room for them beside
// those that it has tried.
func (t *Table) Stuck(l *Lane) bool {
	return l.Behind() && l.Tenant.Untried == 0 && !l.Tenant.Down && (t.Cramps(l) || !t.Admits(l, false, false))
}

// NoteStuck takes what Stuck says now.
func (l *Lane) NoteStuck(now time.Duration, stuck bool) {
	if s := l.Tenant; s.stuck != stuck || s.stuckAt != l.cursor {
		s.stuck, s.stuckSince, s.stuckAt = stuck, now, l.cursor
	}
}

// StuckFor is how long a tenant has been Stuck without a step, or 0.
func (l *Lane) StuckFor(now time.Duration) time.Duration {
	if !l.Tenant.stuck {
		return 0
	}
	return now - l.Tenant.stuckSince
}

// hungryTenant is Hungry for a tenant that has records in memory. Some of those may be stuck, so
// it also gets a read now and then while it has nothing new to try.
func (t *Table) hungryTenant(l *Lane) bool {
	s := l.Tenant
	low := l.Moving() && l.memory.within(t.budget.half()) && s.HoleBytes <= t.lent(l)/2 && t.lacks(l, 2)
	return (low || s.Rested && s.Untried == 0) && t.Admits(l, false, false)
}

// done reports whether a tenant that has caught up needs its entry no longer.
func (l *Lane) done() bool {
	return !l.Tenant.Covered && (l.memory.Records == 0 || l.Moving() && l.Tenant.Untried == 0)
}

// Step moves a tenant's cursor past its next record, which does not enter memory as its own.
func (l *Lane) Step(offset int64) {
	l.advance(offset)
	l.moveCursor(offset + 1)
}

// EndAt notes that a lane's records from offset up are under the entry of their tenant.
func (l *Lane) EndAt(offset int64) {
	l.ReadTo(offset)
	l.end, l.listedTo = min(l.end, offset), min(l.listedTo, offset)
}
