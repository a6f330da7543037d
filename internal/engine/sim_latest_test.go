package engine_test

import (
	"bytes"

	"pgregory.net/rapid"

	"github.com/sluice/sluice/internal/engine"
	"github.com/sluice/sluice/ordering"
)

// latestFeature has the rules under "Latest only" in docs/handlers.md. That each key ends on its
// last record follows from the other promises, since only a record with a successor is excused.
func latestFeature() feature {
	return feature{draw: drawLatest, atStart: (*member).checkLatest, holdsBack: readsAhead}
}

func drawLatest(t *rapid.T, s *settings) {
	s.coarse = pick(t, "coarse", false, true)
	for i := range s.Routes {
		s.Routes[i].LatestOnly = s.Routes[i].Ordering != ordering.Unordered && pick(t, "LatestOnly", false, false, true)
	}
}

// horizon is what an ownership knows of the log's end.
type horizon struct {
	// firstEnd is where the log ended at the first fetch. Records from goal up replace none.
	firstEnd, goal int64
}

// replacing is an item's part.
type replacing struct {
	successor *item // the first later record of its key that was read
	pastGoal  bool  // when that was read, it replaced nothing
	upToDate  bool  // it has started without one
}

func (t *ownership) noteSuccessor(later *item) {
	if !t.log.route.LatestOnly || len(later.key) == 0 {
		return
	}
	for _, it := range t.items {
		if it != later && bytes.Equal(it.key, later.key) && (it.successor == nil || it.successor.removed) {
			it.successor, it.mayHurry, it.pastGoal = later, true, t.goal > 0 && later.offset >= t.goal
		}
	}
}

// revived reports whether an item that had failed for good gave way to a record that the log then lost.
func (it *item) revived() bool {
	return (it.state == doomed || it.state == held) && it.successor != nil && !it.mustGiveWay()
}

// mustGiveWay reports whether the engine is sure to know of a successor.
func (it *item) mustGiveWay() bool {
	t := it.ownership
	return it.successor != nil && !t.parks && !t.log.truncated && !it.pastGoal && !t.inherited[it.successor.record]
}

// mayKeepItsTurn reports whether its key has been put off twice since a call had its latest record.
func (it *item) mayKeepItsTurn() bool {
	putOff := 0
	for _, earlier := range it.ownership.items {
		switch {
		case earlier.offset >= it.offset || !bytes.Equal(earlier.key, it.key):
		case earlier.replaced:
			putOff++
		case earlier.upToDate:
			putOff = 0
		}
	}
	return putOff >= 2 && it.attempts == 0
}

func (m *member) checkLatest(c *call) {
	for _, it := range c.items {
		if it.mustGiveWay() && !it.mayKeepItsTurn() {
			m.failf("%s starts, though %s has been read", it, it.successor)
		}
		it.upToDate = it.upToDate || it.successor == nil
	}
}

func (m *member) followReplacement(it *item, s engine.Standing) {
	switch {
	case it.successor == nil || !it.hasNoResult() || !it.moved(s):
	case !s.Dead:
		m.logf("replaces %s", it)
		if goal := m.goals[it.log.id]; it.pastGoal && it.successor.offset >= goal && !it.ownership.inherited[it.successor.record] && !it.successor.done {
			m.failf("%s gives way to %s, which the job may leave unfinished", it, it.successor)
		}
		it.excuse()
		it.replaced = true
	case it.state == held:
		it.state = doomed
	}
}

// readsAhead allows a new owner to wait until it has read what the log had.
func readsAhead(_ *member, t *ownership, _ *engine.Stats, p *engine.PartitionStats) bool {
	return t.log.route.LatestOnly && p.Counts[engine.WaitDelay] > 0 && (t.firstEnd == 0 || t.fetchedTo < t.firstEnd || t.mayReplay)
}
