package parking

import (
	"math"

	"github.com/sluice/sluice/commit"
	"github.com/sluice/sluice/ordering"
)

// Compaction removes a key's older records, and that is no loss while its last one
// runs. But a last record that is a tombstone goes too, after a while. This file
// tells the two cases apart once a lane has nothing left to read.

// ending is what a lane knows of its last record.
type ending struct {
	// last is the highest offset at which the lane is known to have had a record, and
	// owed says that this record is not in memory and has not run.
	last int64
	owed bool
	// deletes: that record is a tombstone, so nothing that followed it could matter much.
	deletes bool
	// open: the lane is inherited, and may have had records after last. A key's records
	// are compacted oldest first, so it had none if that one is still in the log.
	open bool
	// hearsay: no record has been seen since, and last is only where the entry went on. Its count
	// may be of records that compaction had taken by then. If so, the record just before is the lane's.
	hearsay bool
	// wasHearsay outlasts the read that looked for that witness.
	wasHearsay bool
	// asking: a read must show whether the witness is still in the log.
	asking bool
	// sortTo is how far sorting must come, since a later record of the lane would
	// explain all that is missing. It is 0 until the lane has run out of records.
	sortTo int64
}

// leftInLog notes a record that is only in the log.
func (e *ending) leftInLog(offset int64) {
	if offset >= e.last {
		*e = ending{last: offset, owed: true, open: e.open}
	}
}

// entered notes a record that has come into memory.
func (e *ending) entered(offset int64) {
	if offset >= e.last {
		*e = ending{last: offset, open: e.open}
	}
}

// witness is the offset of a record which shows, if it is still in the log, that no later one has vanished.
func (e *ending) witness() int64 {
	if e.hearsay {
		return e.last - 1
	}
	return e.last
}

// resumeAt is the highest offset at which an entry may go on, so that the next owner finds the witness.
func (e *ending) resumeAt() int64 {
	if e.hearsay || e.open && !e.owed {
		return e.witness() + 1
	}
	if e.wasHearsay && e.owed {
		return e.last
	}
	return math.MaxInt64
}

// excuse is for a lane whose missing records are accounted for in another way.
func (e *ending) excuse() { *e = ending{last: e.last} }

// Deletes notes that the record at offset, which has entered, is a tombstone.
func (l *Lane) Deletes(offset int64) { l.ending.deletes = l.ending.deletes || offset == l.ending.last }

// Settle is for a tenant that has caught up, or such a lane with no record left. It reports whether
// the lane may leave the table, and if so whether its last record vanished from the
// log before it ran. Sorting has come to sorted, of a log that ended at logEnd when it
// was last read.
func (l *Lane) Settle(sorted, logEnd int64) (settled, vanished bool) {
	if l.Tenant != nil {
		return l.done(), false
	}
	e := &l.ending
	if l.accountedFor() {
		return true, false
	}
	if e.sortTo == 0 || logEnd < e.sortTo { // the log may have been cut above all that was fetched
		e.sortTo = logEnd
	}
	if sorted < e.sortTo {
		return false, false
	}
	e.asking = !e.owed || e.hearsay && e.last > 0
	return !e.asking, !e.asking
}

// accountedFor reports whether nothing suggests that the last record of a lane has vanished.
func (l *Lane) accountedFor() bool {
	e := &l.ending
	return l.lostUnlisted || !e.owed && (!e.open || e.deletes || l.count <= 0)
}

// handsOnDoubt reports whether a lane with no record left keeps its entry, so that the next owner
// settles it. An entry that is audited does not, since its missing records would cause a replay.
func (t *Table) handsOnDoubt(l *Lane) bool {
	return l.Tenant == nil && l.count > 0 && !l.accountedFor() && !t.keyFunc && t.tenancy != commit.TenantsByFunc
}

// Last is the highest offset at which the lane is known to have had a record.
func (l *Lane) Last() int64 { return l.ending.last }

// Hearsay reports whether only an earlier owner's entry says that the last record has vanished.
func (l *Lane) Hearsay() bool { return l.ending.wasHearsay }

// Question returns an offset that must be read before a lane can be settled.
func (t *Table) Question() (offset int64, ok bool) {
	for _, l := range t.lanes {
		if l.ending.asking {
			return l.ending.witness(), true
		}
	}
	return 0, false
}

// Answer takes a read of the log from from up to next. has says whether it brought a record of that lane.
func (t *Table) Answer(from, next int64, has func(offset int64, lane ordering.Lane) bool) {
	for _, l := range t.lanes {
		if e, at := &l.ending, l.ending.witness(); e.asking && from <= at && at < next {
			e.wasHearsay = e.hearsay
			e.asking, e.open, e.hearsay, e.owed = false, false, false, !has(at, l.Name)
		}
	}
}
