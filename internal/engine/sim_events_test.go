package engine_test

import (
	"slices"
	"time"

	"github.com/sluice/sluice/internal/engine"
)

// event is something that happens to a member or a log, both chosen at random.
type event struct {
	weight int
	do     func(w *world, m *member, l *partitionLog)
}

var ordinaryEvents = []event{
	{50, func(w *world, _ *member, _ *partitionLog) {
		actions := 6
		if w.brisk {
			actions = 30
		}
		for range 1 + w.rand.IntN(actions) {
			if !w.act() {
				return
			}
		}
	}},
	{10, func(w *world, _ *member, _ *partitionLog) {
		if !w.act() && w.nextTimer() != engine.Never {
			w.sleepUntil(w.nextTimer())
		}
	}},
	{6, func(w *world, _ *member, _ *partitionLog) { w.sleepUntil(w.now + anyOf(w, ms, 20*ms, 100*ms, 600*ms)) }},
	{5, func(w *world, _ *member, l *partitionLog) { w.produce(l, 1+w.rand.IntN(8)) }},
	{4, awake(func(m *member, _ *partitionLog) {
		if len(m.calls) > 0 {
			m.endCall(anyOf(m.w, m.calls...))
		}
	})},
}

var faults = []event{
	{2, func(w *world, _ *member, _ *partitionLog) { w.sleepUntil(w.now + anyOf(w, 1100*ms, 3100*ms)) }},
	{2, func(w *world, _ *member, l *partitionLog) { w.truncate(l) }},
	{1, func(w *world, _ *member, l *partitionLog) { w.elect(l, l.end) }},
	{1, func(w *world, _ *member, l *partitionLog) { w.deleteOldest(l) }},
	{1, func(w *world, _ *member, l *partitionLog) { w.compact(l) }},
	{1, awake(func(m *member, l *partitionLog) {
		m.update(func(e *engine.Engine, now time.Duration) { e.SetParkedStart(now, l.tp, l.start) })
	})},
	{3, awake(func(m *member, l *partitionLog) {
		if len(m.inHand) > 0 {
			return // the engine would take the fetch in hand for a truncation
		}
		m.logf("learns that %s starts at %d", l.tp, l.start-l.base)
		var epoch int32
		for _, begun := range l.epochs {
			if begun.offset <= l.start {
				epoch = begun.epoch
			}
		}
		m.update(func(e *engine.Engine, now time.Duration) { e.SetStart(now, l.tp, l.start, epoch) })
	})},
	{1, awake(func(m *member, _ *partitionLog) { m.stop() })},
	{1, awake(func(m *member, _ *partitionLog) { m.lose() })},
	{1, func(_ *world, m *member, _ *partitionLog) { m.exit("crashes") }},
	{2, func(_ *world, m *member, _ *partitionLog) { m.freezeOrThaw() }},
	{8, awake(func(m *member, _ *partitionLog) { m.failCommit() })},
	{6, awake(func(m *member, _ *partitionLog) { m.failWrite() })},
	{3, func(w *world, _ *member, _ *partitionLog) {
		topic := anyOf(w, resultsTopics...)
		w.missing[topic] = !w.missing[topic]
		w.logf("topic %s is missing: %t", topic, w.missing[topic])
	}},
}

func awake(do func(*member, *partitionLog)) func(*world, *member, *partitionLog) {
	return func(_ *world, m *member, l *partitionLog) {
		if !m.frozen {
			do(m, l)
		}
	}
}

// chooseEvents leaves some faults out, since one kind often hides another.
func (w *world) chooseEvents() []event {
	events := slices.Clone(ordinaryEvents)
	rarity := 8
	if !w.steady {
		events, rarity = append(events, event{4, func(w *world, _ *member, l *partitionLog) { w.move(l) }}), 2
	}
	for _, fault := range faults {
		if w.oneIn(rarity) {
			events = append(events, fault)
		}
	}
	for _, f := range w.features {
		if f.events != nil {
			events = append(events, f.events(w)...)
		}
	}
	return events
}

// happen plays the event that seed stands for.
func (w *world) happen(seed uint64) {
	w.seed.Seed(w.salt, seed)
	total := 0
	for _, e := range w.events {
		total += e.weight
	}
	n := w.rand.IntN(total)
	for _, e := range w.events {
		if n -= e.weight; n < 0 {
			e.do(w, anyOf(w, w.group...), anyOf(w, w.logs...))
			return
		}
	}
}

// freezeOrThaw stops the process, or lets it go on. The coordinator may expel it
// meanwhile, a session after the last sign of life that the member can be sure of.
func (m *member) freezeOrThaw() {
	w := m.w
	m.frozen = !m.frozen
	m.logf("frozen: %t", m.frozen)
	if !m.frozen || m.expelled || w.oneIn(3) {
		return
	}
	w.sleepUntil(max(w.now, m.heardAt+session))
	m.frozen = w.oneIn(2)
	w.expel(m)
}
