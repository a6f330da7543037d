package engine_test

import (
	"bytes"
	"slices"

	"github.com/twmb/franz-go/pkg/kgo"
	"pgregory.net/rapid"

	"github.com/sluice/sluice/internal/engine"
	"github.com/sluice/sluice/internal/records"
	"github.com/sluice/sluice/ordering"
)

// latestFeature has the rules under "Latest only" in docs/handlers.md. That each key ends on its
// last record follows from the other promises, since only a record with a successor is excused.
func latestFeature() feature {
	return feature{draw: drawLatest, atStart: (*member).checkLatest, holdsBack: readsAhead}
}

func drawLatest(t *rapid.T, s *settings) {
	s.coarse, s.sentBack = pick(t, "coarse", false, true), pick(t, "sentBack", 0, 5)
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
	successor *item // a record of its key with a later origin that was read
	belowGoal bool  // as that stood when it was read
	// sure: the successor was first written here, and both are below the goal.
	sure     bool
	upToDate bool // it has started without a successor
}

// giveOrigin makes some new records dead letters that were sent back.
func (w *world) giveOrigin(r *record) {
	r.origin = r.offset
	if !r.log.route.LatestOnly || len(r.log.records) == 0 || !w.oneIn(w.sentBack) {
		return
	}
	source, letter := anyOf(w, r.log.records...), new(kgo.Record)
	letter.Headers = records.AppendOrigin(letter.Headers, records.Place{Topic: r.log.tp.Topic, Partition: r.log.tp.Partition, Offset: source.origin, Time: w.Origin})
	r.key, r.lane, r.origin, r.headers = source.key, source.lane, source.origin, letter.Headers
}

func (t *ownership) noteSuccessor(read *item) {
	if !t.log.route.LatestOnly || len(read.key) == 0 {
		return
	}
	read.belowGoal = t.goal == 0 || read.offset < t.goal
	for _, it := range t.items {
		sure := read.origin == read.offset && read.state != finished && read.belowGoal && it.belowGoal
		switch {
		case !bytes.Equal(it.key, read.key):
		case it.origin > read.origin:
			read.successor, read.mayHurry = it, true
		case it.origin < read.origin && (it.successor == nil || it.successor.removed || sure && !it.sure):
			it.successor, it.mayHurry, it.sure = read, true, sure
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
	return it.sure && !t.parks && !t.log.truncated
}

// mayKeepItsTurn reports whether its key has been put off twice since a call had its latest record.
func (it *item) mayKeepItsTurn() bool {
	putOff := 0
	for _, other := range it.ownership.items {
		switch {
		case !bytes.Equal(other.key, it.key):
		case other.replaced: // a dead letter that was sent back may have a later offset
			putOff++
		case other.upToDate && other.offset < it.offset:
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
	// One event may discard a result for a good reason, and replace its record.
	discarded := func() bool { return it.state == sending && it.unwritten > 0 && !s.Output && !s.Dead && m.mayRepeat(it) }
	switch {
	case it.successor == nil || !it.moved(s) || !it.hasNoResult() && !discarded():
	case !s.Dead:
		if m.logf("replaces %s", it); m.w.now < min(it.askedUntil, it.notBefore) && !it.mayBeSkipped() {
			m.failf("%s gives way before %v, which the downstream has asked for", it, it.askedUntil)
		}
		// Until its replay, an owner with another key function takes parked records for finished.
		misread := it.ownership.unordered && it.offset < it.ownership.inheritedTo
		if goal := m.goals[it.log.id]; goal > 0 && !it.log.truncated && !misread && !it.hasSuccessorWithin(max(goal, it.offset)) {
			m.failf("%s gives way to %s, which the job may leave unfinished", it, it.successor)
		}
		it.excuse()
		it.replaced = true
	case it.state == held:
		it.state = doomed
	}
}

// hasSuccessorWithin reports whether a job that ends at goal finishes a successor.
func (it *item) hasSuccessorWithin(goal int64) bool {
	return slices.ContainsFunc(it.ownership.items, func(other *item) bool {
		return (other.offset < goal || other.state == finished) && other.origin > it.origin && bytes.Equal(other.key, it.key)
	})
}

// readsAhead allows a new owner to wait until it has read what the log had.
func readsAhead(_ *member, t *ownership, _ *engine.Stats, p *engine.PartitionStats) bool {
	return t.log.route.LatestOnly && p.Counts[engine.WaitDelay] > 0 && (t.firstEnd == 0 || t.fetchedTo < t.firstEnd || t.mayReplay)
}
