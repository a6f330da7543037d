package engine_test

import (
	"errors"
	"slices"
	"time"

	"github.com/sluice/sluice/internal/engine"
	"github.com/sluice/sluice/rebalance"
)

// skipFeature is Skip and SkipLane, by the rules in docs/status.md.
func skipFeature() feature {
	return feature{
		events: func(w *world) []event {
			if !w.operated || w.oneIn(4) {
				return nil
			}
			return []event{{anyOf(w, 3, 10), aimed((*member).skip)}, {20, awake((*member).outwaitSkippedCall)}}
		},
		atStart: (*member).checkNotSkipped,
		always:  func(m *member, _ *engine.Stats) { m.orders = slices.DeleteFunc(m.orders, m.checkOrder) },
	}
}

// skipOrder is a skip. It must take its items. It may also take the records of its lane
// below end, which the engine knows of only through an inherited parked lane.
type skipOrder struct {
	*engine.Skip
	ownership *ownership
	items     []*item
	end       int64
	tenant    string // if set, it is for all lanes of that tenant
}

// skipping is an item's part.
type skipping struct {
	// standIn: it takes the place of a skipped item in a call that ignores its cancellation.
	standIn bool
}

func (o *skipOrder) mayTake(it *item) bool {
	if o.tenant != "" {
		return it.tenant != nil && it.tenant.Name == o.tenant && it.offset < o.end
	}
	head := o.items[0]
	return it == head || it.lane == head.lane && !it.barrier && head.offset < it.offset && it.offset < o.end
}

func (it *item) mayBeSkipped() bool {
	return slices.ContainsFunc(it.ownership.orders, func(o *skipOrder) bool { return o.mayTake(it) })
}

func (m *member) skip(head *item, _ engine.LaneStats) {
	t, whole := head.ownership, m.w.oneIn(2)
	m.update(func(e *engine.Engine, now time.Duration) {
		inLog := slices.DeleteFunc(slices.Clone(t.items), func(it *item) bool { return !m.isInLog(it) })
		s, err := e.Skip(now, t.log.tp, head.offset, whole)
		m.logf("skips %s, and its lane: %t: %v", head, whole, err)
		m.followStreaks(m.calls...)
		if m.checkAnswer(head, err); err != nil {
			return
		}
		m.w.skipped = true
		o := &skipOrder{Skip: s, ownership: t, items: []*item{head}}
		if whole && !head.barrier {
			o.end = max(t.fetchedTo, t.inheritedTo)
		}
		for _, it := range t.items {
			if it != head && it.open() && o.mayTake(it) && !slices.Contains(inLog, it) {
				o.items = append(o.items, it)
			}
		}
		for _, it := range o.items {
			it.mayHurry = true
		}
		t.orders, m.orders = append(t.orders, o), append(m.orders, o)
	})
}

// outwaitSkippedCall lets the time pass in which a skipped call should return.
func (m *member) outwaitSkippedCall(*partitionLog) {
	for _, c := range m.calls {
		if c.cancelled && slices.ContainsFunc(c.items, (*item).mayBeSkipped) {
			m.w.sleepUntil(max(m.w.now, c.cancelledAt+rebalance.Grace))
		}
	}
}

func (c *call) isSkippedWith(cause error) bool {
	return cause.Error() == "skipped by an operator" && slices.ContainsFunc(c.items, (*item).mayBeSkipped)
}

func (m *member) checkNotSkipped(c *call) {
	for _, o := range m.orders {
		if slices.ContainsFunc(c.items, func(it *item) bool { return slices.Contains(o.items, it) && !it.unbound() }) && !o.Over {
			m.failf("%v starts during the skip of %v", c.items, o.items)
		}
	}
}

// followSkip moves an item that a skip has taken out of its call, or given a result.
func (m *member) followSkip(it *item, s engine.Standing) {
	if it.state == running && (!s.InLane || s.Status != engine.Running) {
		m.abandon(it)
	}
	if !it.mayBeSkipped() {
		return
	}
	letters := it.log.route.DeadLetterTopic != ""
	// Output that is held is discarded for a skip.
	discarded := it.state == sending && !it.dead && it.unwritten > 0 && (s.Dead || !letters && !s.Output)
	if !discarded && !it.hasNoResult() || !it.moved(s) {
		return
	}
	switch {
	case s.Dead:
		it.state = doomed
	case !letters:
		it.excuse()
	}
}

// abandon leaves a stand-in for an item in its call.
func (m *member) abandon(it *item) {
	i := slices.IndexFunc(m.calls, func(c *call) bool { return slices.Contains(c.items, it) })
	c := m.calls[i]
	if !c.cancelled {
		return // it is in a streak
	}
	skipped := slices.ContainsFunc(c.items, func(other *item) bool { return other.lane == it.lane && other.mayBeSkipped() || other.standIn })
	if !skipped && it.ownership.timedOut(m.w.now) {
		return
	}
	down := m.isDownInDrain(c)
	if !skipped && !down || m.w.now < c.cancelledAt+rebalance.Grace && !it.ownership.timedOut(m.w.now) {
		m.failf("%s is taken out of its call, which has not ignored a skip", it)
	}
	m.logf("abandons %s", it)
	standIn := *it
	standIn.standIn, standIn.dropped = true, true
	c.items[slices.Index(c.items, it)] = &standIn
	it.state, it.dropped = waiting, it.dropped || down && !it.mayBeSkipped()
}

// checkOrder checks a skip if it is over, and reports whether it is.
func (m *member) checkOrder(o *skipOrder) bool {
	t := o.ownership
	released := m.ownerships[t.log.id] != t
	if !o.Over {
		if released {
			m.failf("the skip of %v outlasts its partition", o.items)
		}
		return false
	}
	m.logf("ends the skip of %v, which took %d: %v", o.items, o.Count, o.Err)
	t.orders = slices.DeleteFunc(t.orders, func(other *skipOrder) bool { return other == o })
	if errors.Is(o.Err, engine.ErrNotOwned) != released && !t.draining {
		m.failf("the skip of %v ends with %v", o.items, o.Err)
	}
	for _, it := range o.items {
		if o.Err == nil && t.log.owner == m && !it.removed && !it.unbound() && !m.w.covers(m.w.decode(t.log.stored), it.record) {
			m.failf("the skip of %v is over, and %s is not committed", o.items, it)
		}
	}
	return true
}
