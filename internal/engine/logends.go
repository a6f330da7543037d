package engine

import (
	"slices"
	"time"

	"github.com/sluice/sluice/commit"
)

// This file takes in what lookups tell of a log while no fetch does.

// Topics lists the topics with owned partitions, and those among them whose log
// ends no fetch keeps up to date.
func (e *Engine) Topics() (owned, stale []string) {
	for _, p := range e.owned.all {
		owned = append(owned, p.Topic)
		if p.fetch.end < 0 || p.fetch.full || e.flow.waiting {
			stale = append(stale, p.Topic)
		}
	}
	slices.Sort(owned)
	slices.Sort(stale)
	return slices.Compact(owned), slices.Compact(stale)
}

// SetStart notes where a partition's log starts, and in which leader epoch. If records
// were deleted unread and none follows them, no fetch would show it. The caller has
// no older fetch in hand.
func (e *Engine) SetStart(now time.Duration, tp TopicPartition, start int64, epoch int32) {
	e.now = now
	p := e.owned.byName[tp]
	if p == nil || !e.flow.awaitsFetch(p) || p.reread.refilling(p) || start <= p.progress.offsets.Position() {
		return
	}
	deleted := commit.Range{Start: p.progress.offsets.Position(), End: start}
	e.mail.notify(Notice{Kind: Jumped, TopicPartition: tp, Offset: start, From: deleted.Start})
	p.progress.offsets.Fetched(start-1, epoch) // so that the commit has an epoch
	e.passGap(p, deleted)
	e.parker.sorted(p)
	p.progress.version++
	p.route.turns.offer(p)
}

// SetEnd notes where a partition's log ends, for lag while nothing is fetched.
// It reports whether records were there at the last call too, and were wanted,
// and no fetch has brought them.
func (e *Engine) SetEnd(tp TopicPartition, end int64) (unfetched bool) {
	p := e.owned.byName[tp]
	if p == nil {
		return false
	}
	position, before := p.progress.offsets.Position(), p.fetch.expected
	p.fetch.end, p.fetch.expected = max(end, position), 0
	// While memory is rationed, a partition may only be waiting for its turn.
	if end > position && !e.flow.ration.inRound && e.flow.awaitsFetch(p) {
		p.fetch.expected = position + 1
	}
	return before != 0 && before == p.fetch.expected
}
