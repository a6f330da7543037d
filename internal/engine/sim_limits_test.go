package engine_test

import (
	"fmt"
	"slices"
	"time"

	"pgregory.net/rapid"

	"github.com/sluice/sluice/internal/engine"
	"github.com/sluice/sluice/internal/engine/limit"
)

// drawLimits gives some histories limits, and some a window that moves. The
// breaker may spare a record, which the model cannot foresee, so it comes without
// MaxAttempts, and with a RetryFor that does not run out.
func drawLimits(t *rapid.T, s *settings) {
	s.Limits = pick(t, "Limits", nil, nil,
		[]limit.Spec{{Rate: 20, Burst: 2, Calls: 1, Keyed: true}, {Rate: 60, Burst: 2, Costed: true}},
		[]limit.Spec{{Rate: 30, Burst: 1, Calls: 2}, {Calls: 2, Keyed: true}, {Rate: 40, Burst: 3, Keyed: true, Costed: true}})
	s.windowed = pick(t, "windowed", false, false, true)
	if s.DisableBreaker = !s.windowed; s.windowed {
		s.MaxAttempts, s.RetryFor, s.failing = 0, 1000*time.Hour, pick(t, "failing with a window", 4, 2, 1)
	}
}

func (m *member) maybeTripBreakers() {
	if m.w.windowed && !m.w.calm && m.w.oneIn(4) {
		m.logf("has an outage")
		m.update((*engine.Engine).TripBreakers)
	}
}

func (w *world) charges(r *record) *[]limit.Charge {
	var charges []limit.Charge
	for i, spec := range w.Limits {
		c := limit.Charge{Cost: 1}
		if spec.Keyed {
			c.Key = fmt.Sprint(r.id / int64(i+1) % 3)
		}
		if spec.Costed {
			c.Cost = int(r.id % 4)
		}
		if spec.PerRecord() {
			charges = append(charges, c)
		}
	}
	if charges == nil {
		return nil
	}
	return &charges
}

// checkLimits checks the calls at once, as c starts.
func (m *member) checkLimits(c *call) {
	calls, at := append(slices.Clone(m.calls), c), 0
	for _, spec := range m.w.Limits {
		counts := map[string]int{"": len(calls)}
		if spec.PerRecord() {
			clear(counts)
			for _, c := range calls {
				for _, it := range c.items {
					counts[(*m.w.charges(it.record))[at].Key]++
				}
			}
			at++
		}
		for key, n := range counts {
			if spec.Calls > 0 && n > spec.Calls {
				m.failf("%v starts, and key %q has %d calls under %+v", c.items, key, n, spec)
			}
		}
	}
}

// heldBack reports whether the window or a limit owns up to holding p's records.
// That such a wait ends is checked when the history does.
func (m *member) heldBack(p *engine.PartitionStats) bool {
	if !m.w.windowed && m.w.Limits == nil {
		return p.Counts[engine.WaitWindow] > 0 // for slow failures
	}
	s := m.engine.Stats(m.w.now)
	return p.Counts[engine.WaitWindow] > 0 || s.Window <= max(1, s.Running) && m.w.windowed ||
		slices.ContainsFunc(s.Limits, func(l engine.LimitStats) bool { return l.Waiting > 0 })
}
