package engine

import (
	"slices"
	"time"

	"github.com/sluice/sluice/commit"
	"github.com/sluice/sluice/internal/records"
	"github.com/sluice/sluice/ordering"
)

// Fetch is one partition's part of a poll.
type Fetch struct {
	TopicPartition
	// Entries ascend by offset. The engine takes the slice over.
	Entries []Entry
	// LogStart is the log's first offset, and End the one after the last readable.
	LogStart, End int64
}

// Fetched takes records in. Those of a partition that is not active are dropped.
func (e *Engine) Fetched(now time.Duration, f Fetch) {
	e.now = now
	p := e.partitions[f.TopicPartition]
	if p == nil || !p.active() || len(f.Entries) == 0 {
		return
	}
	p.end = f.End
	if from, to := p.offsets.Position(), f.Entries[0].Offset; from < to && from < f.LogStart {
		e.notify(Notice{Kind: Jumped, TopicPartition: p.TopicPartition, Offset: to, From: from})
	}

	// Nearly every entry is kept, so runs of them are queued in place.
	runStart := 0
	endRun := func(at int) {
		p.queue.Append(f.Entries[runStart:at:at])
		runStart = at
	}
	for i := range f.Entries {
		entry := &f.Entries[i]
		epoch := entry.Record.Kafka.LeaderEpoch
		if p.offsets.Diverges(entry.Offset, epoch) {
			endRun(i)
			e.rewind(p, entry.Offset)
		}
		empty := commit.Range{Start: p.offsets.Position(), End: entry.Offset}
		finished := p.offsets.Fetched(entry.Offset, epoch)
		if entry.Record.Control && !finished {
			empty.End++
		}
		if empty.Start < empty.End {
			endRun(i)
			e.skip(p, empty)
		}
		if finished || entry.Record.Control {
			endRun(i)
			*entry = Entry{}
			runStart++
			continue
		}
		entry.Record.size = int32(records.Size(entry.Record.Kafka))
		entry.Record.end, entry.Record.fetchedAt = entry.Offset+1, now
		e.account(p, entry, +1)
	}
	endRun(len(f.Entries))

	p.version++
	e.copyOvertaken(p)
	e.offerTurn(p)
}

// skip deals with offsets that hold no record. They join the record before
// them while it waits, so that gaps do not fragment the completed set.
func (e *Engine) skip(p *partition, r commit.Range) {
	if last := p.queue.Last(); last != nil && last.Record.end == r.Start {
		if n := p.queue.Newest(); n == nil || &n.Entry != last || !n.State.claimed {
			last.Record.end = r.End
			return
		}
	}
	if p.offsets.Claim(r, e.admissionLimit()) {
		if p.offsets.FinishWithin(r, e.admissionLimit()) {
			return
		}
		p.offsets.Unclaim(r)
	}
	filler := []Entry{{Offset: r.Start, Lane: ^ordering.Lane(r.Start), Record: Record{end: r.End, fetchedAt: e.now}}}
	e.account(p, &filler[0], +1)
	p.queue.Append(filler)
}

// rewind forgets what is known from offset up, where the log now holds other
// records. Nothing starts until a commit has erased the old completed set.
func (e *Engine) rewind(p *partition, offset int64) {
	e.notify(Notice{Kind: Rewound, TopicPartition: p.TopicPartition, Offset: offset, From: p.offsets.Position()})
	e.leaveBatches(p)
	e.dropFrom(p, offset, func(n *node) bool {
		n.State.claimed = false // its offsets are no longer its own
		return true
	})
	p.offsets.Rewind(offset)
	if last := p.queue.Last(); last != nil {
		last.Record.end = min(last.Record.end, offset)
	}
	p.copiedTo = min(p.copiedTo, offset)
	p.crowded, p.refused = false, false
	e.requireCommit(p)
}

// dropFrom drops the unsorted records from offset up, and the sorted ones that
// are chosen.
func (e *Engine) dropFrom(p *partition, offset int64, chosen func(*node) bool) {
	for entry := range p.queue.Unsorted(offset) {
		e.account(p, entry, -1)
	}
	p.queue.DropUnsorted(offset)
	for n := p.queue.Newest(); n != nil && n.Offset >= offset; {
		older := n.Older()
		if chosen(n) {
			e.drop(p, n)
		}
		n = older
	}
	e.purgeTimers()
}

// Topics lists the topics with owned partitions, and those among them whose log
// ends no fetch keeps up to date.
func (e *Engine) Topics() (owned, stale []string) {
	for _, p := range e.owned {
		owned = append(owned, p.Topic)
		if p.end < 0 || p.full || e.waiting {
			stale = append(stale, p.Topic)
		}
	}
	slices.Sort(owned)
	slices.Sort(stale)
	return slices.Compact(owned), slices.Compact(stale)
}

// SetStart notes where a partition's log starts. If records were deleted unread
// and none follows them, no fetch would show it. The caller has no older fetch in hand.
func (e *Engine) SetStart(now time.Duration, tp TopicPartition, start int64) {
	e.now = now
	p := e.partitions[tp]
	if p == nil || !e.awaitsFetch(p) || start <= p.offsets.Position() {
		return
	}
	deleted := commit.Range{Start: p.offsets.Position(), End: start}
	e.notify(Notice{Kind: Jumped, TopicPartition: tp, Offset: start, From: deleted.Start})
	p.offsets.Skip(start)
	e.skip(p, deleted)
	p.version++
	e.offerTurn(p)
}

func (e *Engine) awaitsFetch(p *partition) bool { return p.active() && !p.full && !e.waiting }

// SetEnd notes where a partition's log ends, for lag while nothing is fetched.
// It reports whether records were there at the last call too, and were wanted,
// and no fetch has brought them.
func (e *Engine) SetEnd(tp TopicPartition, end int64) (unfetched bool) {
	p := e.partitions[tp]
	if p == nil {
		return false
	}
	position, before := p.offsets.Position(), p.expected
	p.end, p.expected = max(end, position), 0
	if end > position && e.awaitsFetch(p) {
		p.expected = position + 1
	}
	return before != 0 && before == p.expected
}
