package engine_test

import (
	"cmp"
	"time"

	"pgregory.net/rapid"

	"github.com/sluice/sluice/internal/engine"
)

// jobFeature is StopAtEnd. A member stops when it finds that the group has reached its goals.
func jobFeature() feature {
	return feature{
		draw: func(t *rapid.T, s *settings) { s.StopAtEnd = pick(t, "StopAtEnd", false, false, false, true) },
		events: func(w *world) []event {
			if !w.StopAtEnd {
				return nil
			}
			return []event{{4, awake(func(m *member, _ *partitionLog) { m.approach() })}}
		},
	}
}

// job is where each log ended when the member first heard of it, or 0. The finisher's
// one lookup may raise that.
type job struct {
	goals    [3]int64
	lookedUp bool
}

// aim comes before the engine hears where l ends.
func (m *member) aim(l *partitionLog, end int64) {
	t := m.ownerships[l.id]
	if t == nil || t.draining {
		return
	}
	if m.w.StopAtEnd {
		m.goals[l.id] = cmp.Or(m.goals[l.id], end)
	}
	t.firstEnd, t.goal = cmp.Or(t.firstEnd, end), m.goals[l.id]
}

// approach is one round of the finisher.
func (m *member) approach() {
	reached := true
	for _, l := range m.w.logs {
		var end int64
		if !m.lookedUp {
			end, m.goals[l.id] = l.end, max(m.goals[l.id], l.end)
		}
		m.update(func(e *engine.Engine, now time.Duration) {
			goal := e.SetGoal(l.tp, end)
			committed, _, active := e.Approach(now, l.tp, goal)
			m.logf("has %s at %d of %d", l.tp, committed-l.base, goal-l.base)
			if t := m.ownerships[l.id]; goal != m.goals[l.id] || active != (t != nil && !t.draining) {
				m.failf("%s has the goal %d, want %d, and is active: %t", l.tp, goal, m.goals[l.id], active)
			}
			if !active && l.stored != nil {
				committed = l.stored.Offset
			}
			reached = reached && committed >= goal
			for _, r := range l.records {
				if r.offset < committed && !r.done && !r.control && !l.truncated {
					m.failf("promise 1: %s counts as committed up to %d, past the unfinished %s", l.tp, committed-l.base, r)
				}
			}
		})
	}
	m.lookedUp = true
	if reached {
		m.stop()
	}
}
