package parking

import (
	"math"
	"slices"

	"github.com/sluice/sluice/commit"
	"github.com/sluice/sluice/ordering"
)

// Table holds one partition's parked lanes and tenants. The zero value has none, and is good
// only for reading.
type Table struct {
	// SortedBelow must say how far the partition's records have been sorted.
	SortedBelow func() int64

	budget   *Budget
	keyFunc  bool
	tenancy  commit.Tenancy
	byName   map[ordering.Lane]*Lane
	byTenant map[ordering.Tenant]*Lane
	// In the order of their parking: the lanes, the tenants, and both.
	lanes, tenants, all []*Lane
	room                int // for the completed set, in bytes
	flowing             int // the tenants that did so when room was set
	// inheritedEnd is the top of the inherited set until sorting has passed it, and
	// then 0. Below it a lane's entry is all that keeps its records from looking
	// finished, so no lane may leave the table.
	inheritedEnd int64
	// Below resumedAt the inherited lanes may have records that no fetch will show.
	resumedAt int64
	audit     *Audit
	sweeps    uint64  // counts the reads that were offered to the lanes
	density   float64 // the part of the offsets that those found to be of the lanes
}

// sweepTurn says which reads go to a lane that the others have left with nothing
// to run: one in so many.
const sweepTurn = 8

// NewTable returns the table of a partition that resumes at from, and is fetched
// from position on. keyFunc says that lanes are named through the user's function.
func NewTable(budget *Budget, from commit.Snapshot, position int64, keyFunc bool, tenancy commit.Tenancy) Table {
	t := Table{budget: budget, keyFunc: keyFunc, tenancy: tenancy}
	if len(from.Finished) == 0 || len(from.Parked.Lanes) == 0 {
		return t
	}
	t.inheritedEnd, t.resumedAt = from.Finished[len(from.Finished)-1].End, position
	if from.Parked.NeedsAudit(keyFunc, tenancy) {
		t.audit = newAudit(from, keyFunc, tenancy)
	}
	for _, stored := range from.Parked.Lanes {
		var l *Lane
		if stored.Tenant {
			l = t.ParkTenant(ordering.Tenant(stored.Lane), stored.First)
			l.Tenant.Since = stored.Since
		} else {
			l = t.Park(ordering.Lane(stored.Lane), stored.First)
		}
		l.end, l.count, l.unaudited = position, stored.Count, t.audit != nil
		l.ending = ending{last: stored.First, owed: stored.Count > 0, open: true, hearsay: stored.Count > 0 && !stored.Tenant}
		if stored.First > t.inheritedEnd { // the set was cut below it, and the log may have been too
			l.ending.excuse()
		}
	}
	return t
}

// Park adds a lane whose first unfinished record is at first.
func (t *Table) Park(name ordering.Lane, first int64) *Lane {
	l := t.add(name, first)
	if t.byName == nil {
		t.byName = map[ordering.Lane]*Lane{}
	}
	t.byName[name], t.lanes = l, append(t.lanes, l)
	return l
}

func (t *Table) add(name ordering.Lane, first int64) *Lane {
	l := &Lane{Name: name, budget: t.budget, cursor: first, end: first, listedTo: first, fedAt: t.sweeps}
	t.all = append(t.all, l)
	t.budget.lanes++
	return l
}

// Len counts the lanes and the tenants.
func (t *Table) Len() int { return len(t.all) }

// All lists both.
func (t *Table) All() []*Lane { return t.all }

// Lanes lists the lanes. The list is good until a lane is added or removed.
func (t *Table) Lanes() []*Lane { return t.lanes }

// Lane returns a parked lane, or nil.
func (t *Table) Lane(name ordering.Lane) *Lane { return t.byName[name] }

// Overrules returns the parked lane that an unsorted record belongs to, or nil.
// Such a record is unfinished, whatever the completed set says.
func (t *Table) Overrules(name ordering.Lane, offset int64) *Lane {
	if l := t.byName[name]; l != nil && offset >= l.cursor {
		return l
	}
	return nil
}

// Reach is the offset from which no read may feed a lane yet. The records between old holes come
// only once the holes below them are sorted, or they would overtake those.
func (t *Table) Reach() int64 {
	if t.resumedAt > 0 {
		if sorted := t.SortedBelow(); sorted < t.resumedAt {
			return sorted
		}
	}
	return math.MaxInt64
}

// Behind reports whether any lane has records within Reach that are only in the log.
func (t *Table) Behind() bool {
	reach := t.Reach()
	return slices.ContainsFunc(t.all, func(l *Lane) bool { return l.Behind() && l.cursor < reach })
}

// inMemory is how much of the lanes is in memory.
func (t *Table) inMemory() (sum Amount) {
	for _, l := range t.all {
		sum.Add(l.memory)
	}
	return sum
}

// Admits reports whether a lane has room in memory for its next record. still
// says that its head fails or waits. whole is for the rest of a read: that is taken
// whole where the bytes allow it, or it would have to be read again.
func (t *Table) Admits(l *Lane, still, whole bool) bool {
	switch {
	case l.unaudited, l.Tenant != nil && l.Tenant.Covered:
		return false
	case l.memory.Records == 0:
		return t.budget.HasRoom() || t.inMemory().Records == 0
	case l.Tenant != nil:
		return t.admitsTenant(l, whole)
	}
	moving := l.proven && !still
	allowance := t.budget.Allowance(moving)
	if moving && whole {
		allowance.Records = math.MaxInt64
	}
	return l.memory.within(allowance)
}

// Hungry reports whether the log should be read for a lane.
func (t *Table) Hungry(l *Lane, still bool) bool {
	switch {
	case !l.Behind(), l.cursor >= t.Reach():
		return false
	case l.memory.Records == 0:
		return t.Admits(l, still, false)
	case l.Tenant != nil:
		return t.hungryTenant(l)
	}
	return l.proven && !still && l.memory.within(t.budget.half())
}

// Sweep returns where to read next: at the lowest cursor among the hungry lanes,
// so that the lanes above it can share the read. That lane may be days behind, so
// now and then a neglected one comes first. wide is false if one producer batch
// will do, because the lane is untried or few records are near.
func (t *Table) Sweep(still func(*Lane) bool, span int64) (from int64, wide, ok bool) {
	if offset, ok := t.Question(); ok {
		return offset, false, true
	}
	var first *Lane
	for _, l := range t.all {
		if (first == nil || l.cursor < first.cursor) && t.Hungry(l, still(l)) {
			first = l
		}
	}
	if first == nil {
		return 0, false, false
	}
	if l := t.neglected(); l != nil {
		first = l
	}
	if first.missed && first.listedTo == first.cursor {
		return first.cursor, true, true // its next record may be anywhere
	}
	const manyNear = 16
	near := 0
	for _, l := range t.all {
		// A tenant that has used up its ration takes one record from each read, however wide.
		if !l.proven || !l.Behind() || l.cursor < first.cursor || still(l) || l.Tenant != nil && l.Filled() {
			continue
		}
		if near += len(l.Listed(first.cursor + span)); l.listedTo < min(l.end, first.cursor+span) {
			near = manyNear // no list covers that stretch
		}
	}
	return first.cursor, near >= manyNear, true
}

// neglected returns the empty lane that no read has fed for longest, if the next
// read is for such a lane.
func (t *Table) neglected() (longest *Lane) {
	if (t.sweeps+1)%sweepTurn != 0 {
		return nil
	}
	for _, l := range t.all {
		if l.memory.Records == 0 && t.sweeps-l.fedAt >= sweepTurn-1 && (longest == nil || l.fedAt < longest.fedAt) && t.Hungry(l, false) {
			longest = l
		}
	}
	return longest
}

// Swept notes a read of the log from from up to next, and returns the lanes that it feeds.
func (t *Table) Swept(from, next int64) (fed []*Lane) {
	t.sweeps++
	for _, l := range t.all {
		if l.feeds(from, next) {
			l.fedAt, l.missed, fed = t.sweeps, l.memory.Records == 0, append(fed, l)
		}
	}
	return fed
}

// SortedTo notes that every record below offset has been sorted. It reports
// whether that has just made it possible for lanes to leave.
func (t *Table) SortedTo(offset int64) bool {
	if t.inheritedEnd == 0 || offset < t.inheritedEnd {
		return false
	}
	t.inheritedEnd = 0
	return true
}

// End is an offset above every record that l is known to have outside memory.
func (t *Table) End(l *Lane) int64 { return max(l.end, t.inheritedEnd) }

// CaughtUp reports whether a lane has no unfinished record outside memory, and the
// inherited set can hide none.
func (t *Table) CaughtUp(l *Lane) bool { return !l.Behind() && !l.unaudited && t.inheritedEnd == 0 }

// Remove takes a lane out. It returns how many of its records turn out to have
// been deleted, beyond those that DeleteBelow counted.
func (t *Table) Remove(l *Lane) (lost int64) {
	if l.Tenant == nil {
		delete(t.byName, l.Name)
	} else {
		delete(t.byTenant, ordering.Tenant(l.Name))
	}
	isL := func(other *Lane) bool { return other == l }
	t.lanes, t.tenants, t.all = slices.DeleteFunc(t.lanes, isL), slices.DeleteFunc(t.tenants, isL), slices.DeleteFunc(t.all, isL)
	l.unlist(len(l.listed))
	t.budget.lanes--
	if l.lostUnlisted {
		return max(0, l.count)
	}
	return 0
}

// Clear takes every lane out.
func (t *Table) Clear() {
	for len(t.all) > 0 {
		t.Remove(t.all[0])
	}
	t.audit = nil
}

// Truncate forgets all from offset up, where the completed set now ends too. If an
// Audit is under way, offset must not be above its From.
func (t *Table) Truncate(offset int64) {
	t.inheritedEnd, t.audit = min(t.inheritedEnd, offset), nil
	t.resumedAt = min(t.resumedAt, offset)
	for _, l := range t.all {
		l.truncate(offset)
		l.unaudited = false
	}
}

// DeleteBelow notes that the log starts at start. It returns how many parked
// records are known to be lost, and whether more may be.
func (t *Table) DeleteBelow(start int64) (lost int64, more bool) {
	for _, l := range t.all {
		n, unknown := l.deleteBelow(start)
		lost, more = lost+int64(n), more || unknown
	}
	return lost, more
}

// Audit returns the check that is under way, or nil.
func (t *Table) Audit() *Audit { return t.audit }

// PassAudit lets the inherited lanes go on.
func (t *Table) PassAudit() {
	for _, l := range t.all {
		l.sum, l.unaudited = l.sum+t.audit.entries[entryName{uint64(l.Name), l.Tenant != nil}].sum, false
	}
	t.audit = nil
}

// Entries returns what a commit must say of the lanes, and the lowest offset at
// which one goes on. open returns a lane's first record in memory whose result is
// not in that commit. An entry stays near its witness unless the log is known not to be
// compacted, although each new owner must then read from there again.
func (t *Table) Entries(compacted, known bool, open func(*Lane) (offset int64, ok bool)) (p commit.Parked, lowest int64) {
	p.Tenancy, lowest = t.tenancy, math.MaxInt64
	if t.audit != nil {
		p.Sum = t.audit.want
	}
	for _, l := range t.all {
		first, ok := open(l)
		if !ok && t.CaughtUp(l) && !t.handsOnDoubt(l) {
			continue
		}
		// A drain may have dropped a record ahead of one that is still running.
		if !ok || l.Behind() && l.cursor < first {
			first = l.cursor
		}
		entry := commit.ParkedLane{Lane: uint64(l.Name), First: first, Count: l.count}
		switch {
		case l.Tenant != nil:
			entry.Tenant, entry.Since = true, l.Tenant.Since
		case ok || l.count <= 0 || known && !compacted:
		case compacted && l.ending.deletes && !l.ending.owed:
			entry.Count = 0 // a tombstone may go at any time, and is no witness
		default:
			entry.First = min(first, l.ending.resumeAt())
		}
		if summed(t.tenancy, entry.Tenant) {
			p.Sum += l.sum
		}
		p.Lanes, lowest = append(p.Lanes, entry), min(lowest, entry.First)
	}
	p.KeyFunc = p.Summed(t.keyFunc)
	return p, lowest
}
