package engine

import "github.com/sluice/sluice/ordering"

// buffer sums up what the member holds in memory, against its watermarks.
type buffer struct {
	maxRecords, maxBytes int64

	records int   // unfinished, over all partitions
	bytes   int64 // of those
	// surplus is the records that early partitions held beyond their shares at the last
	// decision, since a fetch is taken whole. Only their bytes count against the others.
	surplus int64
	output  outputRoom
}

// held is one partition's part of the buffer.
type held struct {
	counts   [Statuses]int // of records that the queue has handed out; counts[queued] means nothing
	bytes    int64
	keyless  int       // records in the lane of null keys
	versions *versions // nil without LatestOnly
	output   int64
	listed   bool // among those that output has stopped
}

func newBuffer(maxRecords int, maxBytes int64) buffer {
	// The caps keep products of the watermarks from overflowing.
	maxBytes = min(maxBytes, 1<<50)
	return buffer{maxRecords: min(int64(maxRecords), 1<<50), maxBytes: maxBytes, output: outputRoom{half: maxBytes / 2}}
}

// count adds an entry to the sums, or with sign -1 takes it out.
func (b *buffer) count(in *held, entry *Entry, sign int) {
	size := int64(sign) * int64(entry.Record.size)
	in.bytes += size
	b.bytes += size
	b.records += sign
	if entry.Lane == ordering.Keyless {
		in.keyless += sign
	}
	if in.versions != nil {
		in.versions.count(entry, sign)
	}
}

// below reports whether the buffer holds less than tenths/10 of its watermarks.
func (b *buffer) below(tenths int64) bool {
	return 10*(int64(b.records)-b.surplus) < tenths*b.maxRecords && 10*(b.bytes+b.output.bytes) < tenths*b.maxBytes
}

// cost is about how much memory the buffer takes.
func (b *buffer) cost() int64 { return b.bytes + b.output.bytes + int64(b.records)*heldOverhead }

func (b *buffer) budget() int64 { return max(b.maxBytes, minBudget) }

func (b *buffer) short() bool { return 4*b.cost() >= 5*b.budget() }

// Memory is about how many bytes the buffered records and their output take.
func (e *Engine) Memory() int64 { return e.buffer.cost() }
