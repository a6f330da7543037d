package engine_test

import (
	"fmt"
	"slices"

	"pgregory.net/rapid"

	"github.com/sluice/sluice/internal/engine"
	"github.com/sluice/sluice/internal/engine/limit"
)

// limitsFeature gives some histories limits, shared or of one route, and some a window that moves.
func limitsFeature() feature {
	return feature{draw: drawLimits, atStart: (*member).checkLimits, holdsBack: heldByLimits, atEnd: (*member).checkLimitsAreFree}
}

func drawLimits(t *rapid.T, s *settings) {
	specs := rapid.SliceOfN(rapid.Custom(func(t *rapid.T) limit.Spec {
		return limit.Spec{Rate: pick(t, "Rate", 20., 0, 70), Burst: pick(t, "Burst", 1, 4), Calls: pick(t, "Calls", 0, 1, 3),
			Keyed: rapid.Bool().Draw(t, "Keyed"), Costed: rapid.Bool().Draw(t, "Costed")}
	}), 0, 3)
	if pick(t, "limited", false, true) {
		s.Limits = specs.Draw(t, "Limits")
		if len(s.Routes) > 1 {
			s.Routes[0].Limits = specs.Draw(t, "Limits of the route")
		}
	}
	if s.windowed = pick(t, "windowed", false, false, true); s.windowed {
		s.failing = pick(t, "failing with a window", 4, 2, 1)
	}
	for i := range s.Routes {
		s.Routes[i].DisableBreaker = !s.windowed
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
	for i, spec := range slices.Concat(w.Limits, r.log.route.Limits) {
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
	for i, spec := range slices.Concat(m.w.Limits, m.w.Routes[c.Route].Limits) {
		if i == len(m.w.Limits) {
			calls = slices.DeleteFunc(calls, func(other *call) bool { return other.Route != c.Route })
		}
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

// heldByLimits reports whether the window or a limit owns up to holding p's records.
// That such a wait ends is checked when the history does.
func heldByLimits(m *member, t *ownership, s *engine.Stats, p *engine.PartitionStats) bool {
	r := &s.Routes[m.w.RouteOf(t.log.tp.Topic)]
	return p.Counts[engine.WaitWindow] > 0 || r.Window <= max(1, r.Running) && m.w.windowed || len(m.calls) >= limit.MostCalls(m.w.Limits) ||
		slices.ContainsFunc(s.Limits, func(l engine.LimitStats) bool { return l.Waiting > 0 })
}

func (m *member) checkLimitsAreFree() {
	for _, l := range m.engine.Stats(m.w.now).Limits {
		if l.Waiting > 0 {
			m.failf("all is finished, and a limit has %+v", l)
		}
	}
}
