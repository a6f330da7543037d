package flow

const (
	// heldOverhead is about what a record costs beside its bytes, once it is in a lane.
	heldOverhead = 450
	// minBudget takes the place of a lower byte watermark. One producer batch may be this large.
	minBudget = 1 << 20
)

// Load is what a partition holds, and what it could do with more.
type Load struct {
	// Active is false once the partition is revoked.
	Active bool
	// MayRun says that more records could give it more to run.
	MayRun bool
	// Outrun says that its records come by other means, and a poll's would be dropped.
	Outrun bool
	// Held counts its records in memory. Those of parked lanes have a budget of their
	// own, so only OwnRecords and OwnBytes count against its share.
	Held                 int
	OwnRecords, OwnBytes int64
	// Candidates counts the records that are runnable, or not yet known not to be.
	Candidates, Running int
	// Position is the next offset to fetch, and End is where the log ends, or -1.
	Position, End int64
}

// Usage is what the whole buffer holds. Bytes includes output.
type Usage struct{ Records, Bytes int64 }

// Cost is about how much memory that takes.
func (u Usage) Cost() int64 { return u.Bytes + u.Records*heldOverhead }

// buffer is a Usage against its watermarks.
type buffer struct {
	Usage
	most Usage
	// surplus is the records that early partitions held beyond their shares at the last
	// decision, since a fetch is taken whole. Only their bytes count against the others.
	surplus int64
}

// below reports whether the buffer holds less than tenths/10 of its watermarks.
func (b *buffer) below(tenths int64) bool {
	return 10*(b.Records-b.surplus) < tenths*b.most.Records && 10*b.Bytes < tenths*b.most.Bytes
}

func (b *buffer) budget() int64 { return max(b.most.Bytes, minBudget) }

func (b *buffer) short() bool { return 4*b.Cost() >= 5*b.budget() }
