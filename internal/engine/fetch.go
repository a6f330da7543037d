package engine

import (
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
	// LogStart is the log's first offset, and End the one after the last readable. They
	// may be a follower's, whose log can start above the leader's.
	LogStart, End int64
}

// Fetched takes records in. Those of a partition that is not active are dropped.
func (e *Engine) Fetched(now time.Duration, f Fetch) {
	e.now = now
	p := e.owned.active(f.TopicPartition)
	if p == nil || len(f.Entries) == 0 {
		return
	}
	p.fetch.end = f.End
	if e.goals != nil {
		e.aim(p, f.End)
	}
	if p.reread.outruns(p, f.Entries) {
		e.mail.raise(SignalReads)
		return
	}
	if from, to := p.progress.offsets.Position(), f.Entries[0].Offset; from < to && from < f.LogStart {
		e.mail.notify(Notice{Kind: Jumped, TopicPartition: p.TopicPartition, Offset: to, From: from})
	}
	before := p.held.bytes
	e.takeIn(p, f.Entries)
	if p.held.versions != nil {
		e.fetchedVersions(p, f.End)
	}
	e.reader.pace.Fetched(now, max(0, p.held.bytes-before))
}

// takeIn queues the records that follow p's position, and moves that past them.
func (e *Engine) takeIn(p *partition, entries []Entry) {
	// Nearly every entry is kept, so runs of them are queued in place.
	runStart := 0
	endRun := func(at int) {
		p.queue.Append(entries[runStart:at:at])
		runStart = at
	}
	for i := range entries {
		entry := &entries[i]
		epoch := entry.Record.Kafka.LeaderEpoch
		if p.progress.offsets.Diverges(entry.Offset, epoch) {
			endRun(i)
			if p.progress.parked.Audit() != nil {
				if e.replay(p); p.reread.outruns(p, entries[i:]) {
					return
				}
			}
			e.rewind(p, entry.Offset)
		}
		empty := commit.Range{Start: p.progress.offsets.Position(), End: entry.Offset}
		finished := p.progress.offsets.Fetched(entry.Offset, epoch)
		if finished && p.progress.parkedLaneOf(entry) != nil {
			finished, entry.Record.inSet = false, true // the lane's entry overrules the set
		}
		if entry.Record.Control && !finished {
			empty.End++
		}
		if empty.Start < empty.End {
			endRun(i)
			e.passGap(p, empty)
		}
		if finished || entry.Record.Control {
			if p.held.versions != nil {
				p.held.versions.sawFinished(entry)
			}
			endRun(i)
			*entry = Entry{}
			runStart++
			continue
		}
		entry.Record.size = int32(records.Size(entry.Record.Kafka))
		entry.Record.end, entry.Record.fetchedAt = entry.Offset+1, e.now
		e.buffer.count(&p.held, entry, +1)
		if p.progress.notes.marks != nil {
			p.progress.notes.fetched(e.now, entry)
		}
	}
	endRun(len(entries))

	p.progress.version++
	p.skips.stir(e.now, &e.mail)
	e.parker.sorted(p)
	e.mail.advanceBy(e.copier.afterFetch(e.now, p))
	p.route.turns.offer(p)
}

// passGap deals with offsets that hold no record. They join the record before
// them while it waits, so that gaps do not fragment the completed set.
func (e *Engine) passGap(p *partition, r commit.Range) {
	if last := p.queue.Last(); last != nil && last.Record.end == r.Start && !last.Record.inSet {
		if n := p.queue.Newest(); n == nil || &n.Entry != last || !n.State.claimed {
			last.Record.end = r.End
			return
		}
	}
	if p.progress.finishUnclaimed(r) {
		return
	}
	gap := []Entry{{Offset: r.Start, Lane: ^ordering.Lane(r.Start), Record: Record{end: r.End, fetchedAt: e.now}}}
	e.buffer.count(&p.held, &gap[0], +1)
	p.queue.Append(gap)
}

// rewind forgets what is known from offset up, where the log now holds other
// records. Nothing starts until a commit has erased the old completed set.
func (e *Engine) rewind(p *partition, offset int64) {
	e.mail.notify(Notice{Kind: Rewound, TopicPartition: p.TopicPartition, Offset: offset, From: p.progress.offsets.Position()})
	e.forgetFrom(p, offset)
}

// forgetFrom is the part of rewind that a replay shares.
func (e *Engine) forgetFrom(p *partition, offset int64) {
	e.takeBackStreaks()
	p.route.batches.withdraw(p)
	e.dropFrom(p, offset, func(n *node) bool {
		p.progress.disown(n)
		return true
	})
	e.outbox.rewind(p, offset)
	p.progress.offsets.Rewind(offset)
	offset = p.progress.offsets.Position()
	e.endSkips(p, errLogChanged, func(s *Skip) bool { return s.end > offset })
	p.progress.parked.Truncate(offset)
	if p.held.versions != nil {
		p.held.versions.forgetFrom(offset)
	}
	p.progress.notes.eraseOutside(0, offset)
	p.reread.generation, p.reread.cut = p.reread.generation+1, false
	if last := p.queue.Last(); last != nil {
		last.Record.end = min(last.Record.end, offset)
	}
	p.copied.below = min(p.copied.below, offset)
	p.progress.full, p.pause.setFull = false, false
	e.parker.sorted(p)
	e.parker.unparkEmpty(p)
	e.requireCommit(p)
}
