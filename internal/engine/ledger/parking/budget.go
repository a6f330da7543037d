package parking

// keep is how many records a lane that stands still has in memory, so that its
// retries, and its first steps once it moves, need no read.
const keep = 8

// Amount is so many records of so many bytes.
type Amount struct{ Records, Bytes int64 }

// Add adds b to a.
func (a *Amount) Add(b Amount) { a.Records, a.Bytes = a.Records+b.Records, a.Bytes+b.Bytes }

// Budget is the memory that all parked lanes of a member share: half a buffer for
// their records, and a sixteenth of one for the offsets that they passed over.
//
// Three quarters of the bytes are shared out among the lanes. The rest is kept
// for their first records, without which a lane could never be tried again.
type Budget struct {
	most, used        Amount
	lanes             int64
	listed, maxListed int64
}

// NewBudget returns the budget for a buffer of that size.
func NewBudget(buffer Amount) *Budget {
	// An offset takes 8 bytes, in a slice that may be a quarter larger than its content.
	return &Budget{most: Amount{max(1, buffer.Records/2), max(1, buffer.Bytes/2)}, maxListed: buffer.Bytes / 16 / 10}
}

// takeListed makes room for n more offsets, if there is any.
func (b *Budget) takeListed(n int) bool {
	if n > 0 && b.listed+int64(n) > b.maxListed {
		return false
	}
	b.listed += int64(n)
	return true
}

// Lanes counts the parked lanes of all partitions.
func (b *Budget) Lanes() int64 { return b.lanes }

// HasRoom reports whether another lane's first record fits.
func (b *Budget) HasRoom() bool { return b.used.Bytes < b.most.Bytes }

// Tight reports whether the records in memory have used the budget up.
func (b *Budget) Tight() bool { return !b.HasRoom() || b.used.Records >= b.most.Records }

// Allowance is how much of itself a lane may have in memory, beyond its first record.
func (b *Budget) Allowance(moving bool) Amount {
	lanes := max(1, b.lanes)
	share := Amount{max(1, b.most.Records/lanes), b.most.Bytes * 3 / 4 / lanes}
	if !moving {
		share.Records = min(share.Records, keep)
	}
	return share
}

// half is half of the allowance of a lane that moves. Below that it is read for.
func (b *Budget) half() Amount {
	whole := b.Allowance(true)
	return Amount{whole.Records / 2, whole.Bytes / 2}
}

// within reports whether a is less than limit in records and in bytes.
func (a Amount) within(limit Amount) bool { return a.Records < limit.Records && a.Bytes < limit.Bytes }
