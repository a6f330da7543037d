package engine

import (
	"slices"

	"github.com/sluice/sluice/commit"
)

// Inherited parked lanes that were named through a key function count only after an
// audit. If it fails, the partition is replayed from the first parked record, and
// second reads refill it up to where the client is.

// audit passes a read to the check of p's inherited lanes.
func (e *Engine) audit(p *partition, result ReadResult) {
	audit := p.progress.parked.Audit()
	for i := range result.Entries {
		entry := &result.Entries[i]
		audit.See(entry.Offset, entry.Record.Kafka.LeaderEpoch, entry.Lane, !entry.Record.Control && !entry.Barrier)
	}
	if audit.ReadTo(result.Next); result.PastEnd {
		audit.Spoil()
	}
	e.concludeAudit(p)
}

func (e *Engine) concludeAudit(p *partition) {
	switch over, passed := p.progress.parked.Audit().Result(); {
	case over && passed:
		p.progress.parked.PassAudit()
	case over:
		e.replay(p)
	}
}

// replay gives up p's inherited lanes, which have not passed their audit. All from
// the lowest parked offset up runs again.
func (e *Engine) replay(p *partition) {
	from, offsets := p.progress.parked.Audit().From, p.progress.offsets
	e.mail.notify(Notice{Kind: Replayed, TopicPartition: p.TopicPartition, Offset: min(from, offsets.Position())})
	p.reread.refillTo, p.reread.refillEpoch = offsets.Position(), offsets.LastEpoch()
	e.forgetFrom(p, from)
	e.mail.raise(SignalReads)
}

// refill takes in the records that the client had passed before a replay, and
// returns the new position.
func (e *Engine) refill(p *partition, result ReadResult) int64 {
	s, offsets := &p.reread, p.progress.offsets
	next, entries := min(result.Next, s.refillTo), result.Entries
	if i := slices.IndexFunc(entries, func(entry Entry) bool {
		return entry.Offset >= next || entry.Record.Kafka.LeaderEpoch > s.refillEpoch
	}); i >= 0 {
		if entries[i].Offset < next {
			next = 0 // the log has changed, and only the client can tell from where
		}
		entries = entries[:i]
	}
	e.takeIn(p, entries)
	if gap := (commit.Range{Start: offsets.Position(), End: next}); gap.Start < gap.End {
		offsets.Jump(next)
		e.passGap(p, gap)
	}
	e.mail.raise(SignalFlow)
	return offsets.Position()
}

// outruns reports whether a poll's records lie beyond what a refill has reached.
// The refill will then bring them too.
func (s *rereadState) outruns(p *partition, entries []Entry) bool {
	if !s.refilling(p) {
		s.refillTo = 0
		return false
	}
	if entries[0].Offset < s.refillTo {
		s.generation++
	}
	if entries[0].Offset <= p.progress.offsets.Position() {
		s.refillTo = 0
		return false
	}
	last := &entries[len(entries)-1]
	s.refillTo, s.refillEpoch = last.Offset+1, last.Record.Kafka.LeaderEpoch
	return true
}
