package engine

import (
	"time"

	"github.com/sluice/sluice/internal/records"
)

// One fetched record keeps its whole fetch response alive, so records that
// stay long are replaced by copies, oldest first.
const (
	copyAfter     = time.Second
	sweepInterval = 100 * time.Millisecond
	// sweepBytes bounds one sweep, which runs under the caller's lock. A record
	// counts for copyOverhead beyond its size.
	sweepBytes   = 2 << 20
	copyOverhead = 512
)

type partitionCopy struct {
	copiedTo   int64 // the offset below which all are copies
	lastCopied *node // where to go on among the sorted; nil for the oldest
}

// copyOvertaken copies records that far more have passed than are buffered. At
// high rates they would pin many responses before a sweep came.
func (e *Engine) copyOvertaken(p *partition) {
	below := p.offsets.Position() - 2*int64(p.queue.Len())
	p.copySorted(func(entry *Entry) bool { return entry.Offset < below })
	e.advanceBy(max(e.sweepAt, e.now+sweepInterval))
}

func (e *Engine) sweep() {
	e.sweepAt = e.now + sweepInterval
	budget := sweepBytes
	old := func(entry *Entry) bool {
		if budget <= 0 || e.now-entry.Record.fetchedAt < copyAfter {
			return false
		}
		budget -= int(entry.Record.size) + copyOverhead
		return true
	}
	for _, p := range e.owned {
		if !p.copySorted(old) {
			continue
		}
		for entry := range p.queue.Unsorted(p.copiedTo) {
			if !p.copyIf(entry, old) {
				break
			}
		}
	}
}

// copySorted reports whether it reached the last sorted record.
func (p *partition) copySorted(wanted func(*Entry) bool) bool {
	n := p.queue.Oldest()
	if p.lastCopied != nil {
		n = p.lastCopied.Newer()
	}
	for ; n != nil; n = n.Newer() {
		if n.Offset >= p.copiedTo && !p.copyIf(&n.Entry, wanted) {
			return false
		}
		p.lastCopied = n
	}
	return true
}

func (p *partition) copyIf(entry *Entry, wanted func(*Entry) bool) bool {
	if !wanted(entry) {
		return false
	}
	if entry.Record.Kafka != nil {
		entry.Record.Kafka = records.Clone(entry.Record.Kafka)
	}
	p.copiedTo = entry.Offset + 1
	return true
}
