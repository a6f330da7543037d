package ledger

import (
	"fmt"
	"slices"

	"github.com/sluice/sluice/internal/engine/ledger/parking"
	"github.com/sluice/sluice/ordering"
)

// This file lets a simulation check a ledger from outside.

// InCommit reports whether the next commit would cover the record, which is in memory or joined.
func (r *Record[X]) InCommit() bool {
	if r.entry() != nil {
		return !r.owed()
	}
	return r.State.ledger.offsets.Has(r.Offset)
}

// InCommit is the same for a record that is neither.
func (l *Ledger[X]) InCommit(entry *Entry) bool {
	return l.offsets.Has(entry.Offset) && l.parkedLaneOf(entry) == nil
}

// JoinedRecords lists the records in the open transaction whose offsets are still their own.
func (l *Ledger[X]) JoinedRecords() []*Record[X] {
	return slices.DeleteFunc(slices.Clone(l.results.joined), func(r *Record[X]) bool { return r.State.booked == disowned })
}

// IsParked reports whether a lane is parked.
func (l *Ledger[X]) IsParked(lane ordering.Lane) bool { return l.parked.Lane(lane) != nil }

// LowestHole is the lowest offset that is not in the completed set. Parked records are in it.
func (l *Ledger[X]) LowestHole() int64 { return l.offsets.Next() }

// IsUnderTenant reports whether a record that is not sorted is under the entry of its tenant.
func (l *Ledger[X]) IsUnderTenant(entry *Entry) bool { return l.parkedTenantOf(entry) != nil }

// Faults names the state that has outlived its record, and the counts that are wrong.
func (l *Ledger[X]) Faults() (faults []string) {
	add := func(format string, args ...any) {
		faults = append(faults, l.name.String()+" "+fmt.Sprintf(format, args...))
	}
	for offset, n := range l.notes.notes {
		if !n.unread && offset >= l.offsets.Next() && l.offsets.Has(offset) && l.parked.Len() == 0 {
			add("has a note for offset %d, which is finished", offset)
		}
	}
	for lane := range l.park.legacies {
		if !slices.Contains(l.parked.Lanes(), lane) {
			add("has a legacy for a lane that is not parked")
		}
	}
	if l.queue.Len() == 0 && (l.bytes != 0 || l.keyless != 0 || l.park.memory != (parking.Amount{}) || l.versions != nil && len(l.versions.keys)+len(l.versions.waiters) > 0) {
		add("has no record, and holds %d bytes, %d keyless records, %+v of parked lanes or the versions of keys", l.bytes, l.keyless, l.park.memory)
	}
	if l.queue.Len() == 0 && len(l.tenants.accounts) > 0 || len(l.tenants.covered) > len(l.parked.Tenants()) {
		add("has %d accounts of tenants and %d covered records", len(l.tenants.accounts), len(l.tenants.covered))
	}
	counts := [Statuses]int{Queued: l.counts[Queued]}
	for r := range l.Backward() {
		if r.Status() != Queued {
			counts[r.Status()]++
		}
		if r.State.phase == PhaseTaken || (r.State.phase == PhaseQueued) == r.node().Held() {
			add("has offset %d %v between events", r.Offset, r.State.phase)
		}
	}
	if counts != l.counts {
		add("counts %v by status, and has %v", l.counts, counts)
	}
	return faults
}
