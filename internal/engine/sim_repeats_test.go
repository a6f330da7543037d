package engine_test

import "slices"

// This file has the table "What can repeat" of docs/guarantees.md, for a member that stays in the group.

// outcome is what a successful call has left to be written, for one record or a whole batch.
type outcome struct {
	items []*item
	// void: it has output that the broker will not take, or a reason has come to run it again.
	void   bool
	asking bool // mayRepeat is looking at it
}

// noteOutcomes gives the items that have succeeded their outcomes.
func (m *member) noteOutcomes(good []*item, shared bool) {
	for i, it := range good {
		if it.outcome = (&outcome{items: good[i : i+1]}); shared {
			it.outcome = good[0].outcome
			it.outcome.items = good
		}
		it.outcome.void = it.outcome.void || it.badOutput
	}
}

// mayRepeat reports whether there is a reason for an item's call, or its result, not to count.
func (m *member) mayRepeat(it *item) bool {
	o := it.outcome
	if o == nil || it.state == running {
		return m.isUpset(it, nil)
	}
	if !o.void && !o.asking {
		o.asking = true // two batches may each be ahead of the other
		o.void = slices.ContainsFunc(o.items, func(one *item) bool { return m.isUpset(one, o) })
		o.asking = false
	}
	return o.void
}

// isUpset looks for such a reason in one item's own partition.
func (m *member) isUpset(it *item, o *outcome) bool {
	t := it.ownership
	if it.dropped || t.timedOut(m.w.now) || it.mayBeSkipped() || t.reopened && m.w.tight() {
		return true
	}
	return slices.ContainsFunc(t.items, func(earlier *item) bool {
		if !earlier.before(it.record) || o != nil && earlier.outcome == o {
			return false
		}
		return earlier.mayBeSkipped() || earlier.state != finished && (earlier.hasNoResult() || earlier.dead || m.holdsBatches(earlier) || m.mayRepeat(earlier))
	})
}

// holdsBatches reports whether an item's output is held, and a later batch could be waiting for it.
func (m *member) holdsBatches(it *item) bool {
	return m.w.Transactional && it.log.route.BatchSize > 0 && m.engine.Owns(it.log.tp) && m.engine.Standings(it.log.tp)(it.entry()).Held
}
