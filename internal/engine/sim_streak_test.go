package engine_test

import (
	"slices"

	"github.com/sluice/sluice/internal/engine"
)

// goOn is a worker that tries the next record of its streak, after a call that has
// succeeded without output. The engine knows nothing of it until it takes the streak back.
func (m *member) goOn(c *call, result engine.Result) bool {
	if result.Failure != nil || len(result.Each)+len(result.Output) > 0 || !c.Next(m.w.now) {
		return false
	}
	done := c.items[0]
	done.state, done.done, c.unreported = ran, true, append(c.unreported, done)
	done.ownership.absolve(done)
	it := done.ownership.find(c.Records[0].ProducerID)
	m.logf("goes on from %s to %s", done, it)
	c.items, m.w.streaked = []*item{it}, true
	m.checkStart(c)
	it.state, it.idle, it.outcome = running, false, nil
	m.calls = append(m.calls, c)
	return true
}

// followStreaks finishes what the engine has now heard of.
func (m *member) followStreaks(calls ...*call) {
	for _, c := range calls {
		if !c.InStreak() {
			for _, it := range c.unreported {
				it.finish()
			}
			c.unreported = nil
		}
	}
}

// lent reports whether t's records wait for a streak that has not run out of time.
func (m *member) lent(t *ownership) bool {
	return slices.ContainsFunc(m.calls, func(c *call) bool { return c.InStreak() && c.items[0].ownership == t && m.w.now < c.StreakEnds() })
}
