package parking

import (
	"slices"
	"time"

	"github.com/sluice/sluice/commit"
	"github.com/sluice/sluice/ordering"
)

// Lane is one parked lane, or a parked tenant.
//
//	finished │ in memory │ passed over: only in the log │ not sorted yet
//	                   cursor                          end
type Lane struct {
	Name   ordering.Lane
	Tenant *Tenant         // nil for a lane
	Of     ordering.Tenant // whose a lane is, or 0 while that is not known
	budget *Budget

	cursor, end int64
	// listed has the offset of every record of the lane from cursor to listedTo.
	// From there to end only the range is known.
	listed   []int64
	listedTo int64

	// count and sum cover the records that are in the completed set and unfinished.
	count int64
	sum   uint64

	memory Amount
	// proven: it has finished a record under this owner, so more are worth reading.
	proven bool
	// Its calls take about callTime, and the last of so many ended at finishedAt.
	callTime, finishedAt time.Duration
	calls                int
	// fedAt is the table's count of reads at the last that fed it. missed says that
	// this one left it without a record.
	fedAt  uint64
	missed bool
	// unaudited: it is inherited, and gets no record until the Audit has passed.
	unaudited bool
	// lostUnlisted: records were deleted from the part that is not listed.
	lostUnlisted bool
	ending       ending
}

// Behind reports whether some of the lane's records are only in the log.
func (l *Lane) Behind() bool { return l.cursor < l.end }

// Cursor is where the lane goes on after the records that are in memory.
func (l *Lane) Cursor() int64 { return l.cursor }

// Count is how many unfinished records the lane is known to have.
func (l *Lane) Count() int64 {
	switch {
	case l.Tenant == nil:
		return max(l.count, l.memory.Records)
	case l.Tenant.Covered && !l.Tenant.Joined:
		return max(l.count-1, 0) + l.memory.Records
	}
	return max(l.count, 0) + l.memory.Records
}

// InMemory is how much of the lane is in memory.
func (l *Lane) InMemory() Amount { return l.memory }

// Add counts a record that has been put in the completed set unfinished.
func (l *Lane) Add(offset int64) { l.count, l.sum = l.count+1, l.sum+commit.OffsetHash(offset) }

// Forget undoes Add, for a record that is finished or is no longer in the log.
func (l *Lane) Forget(offset int64) { l.count, l.sum = l.count-1, l.sum-commit.OffsetHash(offset) }

// Moved notes that the lane has finished a record.
func (l *Lane) Moved() { l.proven = true }

// HasMoved reports whether the lane has finished a record under this owner.
func (l *Lane) HasMoved() bool { return l.proven }

// Enter notes that the lane's next record is in memory.
func (l *Lane) Enter(offset, size int64) {
	l.account(Amount{1, size})
	l.missed = false
	l.ending.open = l.ending.open && offset < l.end
	l.ending.entered(offset)
	l.advance(offset)
	if len(l.listed) > 0 && l.listed[0] == offset {
		l.unlist(1)
	}
	l.moveCursor(offset + 1)
}

// Return undoes Leave, for a record that is older than those in memory.
func (l *Lane) Return(size int64) { l.account(Amount{1, size}) }

// Leave notes that a record is no longer in memory.
func (l *Lane) Leave(size int64) { l.account(Amount{-1, -size}) }

func (l *Lane) account(change Amount) {
	l.memory.Add(change)
	l.budget.used.Add(change)
}

// lists makes room in the list for n more offsets, if there is any. A tenant has no list, since
// it may have millions of records, and they lie close together.
func (l *Lane) lists(n int) bool { return l.Tenant == nil && l.budget.takeListed(n) }

// PassOver notes the lane's next sorted record, which stays in the log.
func (l *Lane) PassOver(offset int64) {
	if l.Awaits(offset) { // it lies among old holes
		l.ending.leftInLog(offset)
		return
	}
	if !l.Behind() {
		l.cursor, l.end, l.listedTo = offset, offset, offset
	}
	if l.listedTo == l.end && l.lists(1) {
		l.listed, l.listedTo = append(l.listed, offset), offset+1
	}
	l.end, l.ending = offset+1, ending{last: offset, owed: true}
}

// GiveBack notes that the newest of the records in memory, at these ascending
// offsets, have left it unfinished.
func (l *Lane) GiveBack(offsets ...int64) {
	l.ending.leftInLog(offsets[len(offsets)-1])
	if !l.Behind() {
		l.end = offsets[len(offsets)-1] + 1
		l.listedTo = l.end
	}
	if l.lists(len(offsets)) {
		l.cursor, l.listed = offsets[0], slices.Concat(offsets, l.listed)
	} else {
		l.Reopen(offsets[0])
	}
}

// Reopen makes the lane go on from offset, or from its cursor if that is lower.
func (l *Lane) Reopen(offset int64) {
	l.ending.leftInLog(offset)
	l.unlist(len(l.listed))
	l.cursor, l.end = min(l.cursor, offset), max(l.end, offset+1)
	l.listedTo = l.cursor
}

// feeds reports whether a read of the log from from up to next can bring the lane
// records. One that began above the cursor would leave some out.
func (l *Lane) feeds(from, next int64) bool {
	return l.Behind() && !l.unaudited && from <= l.cursor && l.cursor < next
}

// Awaits reports whether a record of the lane at offset is one that was passed over.
func (l *Lane) Awaits(offset int64) bool { return l.cursor <= offset && offset < l.end }

// Listed returns the offsets below end that are known to be passed over.
func (l *Lane) Listed(end int64) []int64 {
	n, _ := slices.BinarySearch(l.listed, end)
	return l.listed[:n]
}

// ReadTo notes that a read which fed the lane has brought all its records below next.
func (l *Lane) ReadTo(next int64) {
	l.advance(min(next, l.end))
	l.moveCursor(l.cursor)
}

// advance moves the cursor up to offset. The listed records that it passes are gone
// from the log, as after compaction.
func (l *Lane) advance(offset int64) {
	passed := l.Listed(offset)
	for _, at := range passed {
		l.Forget(at)
	}
	l.unlist(len(passed))
	l.cursor = max(l.cursor, offset)
}

// moveCursor puts the cursor at offset, or further where the list shows that no
// record lies between.
func (l *Lane) moveCursor(offset int64) {
	if len(l.listed) > 0 {
		l.cursor = l.listed[0]
	} else {
		l.cursor = max(offset, l.listedTo)
	}
	l.end, l.listedTo = max(l.end, offset), max(l.listedTo, l.cursor)
}

// unlist drops the first n listed offsets.
func (l *Lane) unlist(n int) {
	l.budget.takeListed(-n)
	if l.listed = l.listed[n:]; len(l.listed) == 0 {
		l.listed = nil
	}
}

// deleteBelow notes that the log now starts at start. It returns how many of the
// lane's records are known to be lost, and whether more may be.
func (l *Lane) deleteBelow(start int64) (lost int, more bool) {
	if l.ending.last < start && !l.Behind() {
		l.ending.excuse()
	}
	if !l.Behind() || l.unaudited || start <= l.cursor {
		return 0, false
	}
	more = l.listedTo < min(start, l.end)
	l.lostUnlisted = l.lostUnlisted || more
	lost = len(l.Listed(start))
	if l.ReadTo(start); l.ending.last < start {
		l.ending.excuse()
	}
	return lost, more
}

// truncate forgets the lane's records from offset up. None of those is in memory.
func (l *Lane) truncate(offset int64) {
	l.ending = ending{last: min(l.ending.last, offset-1)}
	kept := l.Listed(offset)
	for _, at := range l.listed[len(kept):] {
		l.Forget(at)
	}
	l.budget.takeListed(len(kept) - len(l.listed))
	l.listed = kept
	l.cursor, l.end, l.listedTo = min(l.cursor, offset), min(l.end, offset), min(l.listedTo, offset)
}
