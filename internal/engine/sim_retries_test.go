package engine_test

import (
	"time"

	"pgregory.net/rapid"

	"github.com/sluice/sluice/commit"
	"github.com/sluice/sluice/internal/engine"
)

// retriesFeature has the rules under "Giving up" in docs/failures.md.
func retriesFeature() feature {
	return feature{draw: func(t *rapid.T, s *settings) {
		for i := range s.Routes {
			s.Routes[i].MaxAttempts = pick(t, "MaxAttempts", 0, 0, 2, 1)
			s.Routes[i].RetryFor = pick(t, "RetryFor", 0, 0, 150*ms, 2*time.Second, 1000*time.Hour)
		}
	}}
}

// deadlines is the earliest time from which each lane's RetryFor may count.
type deadlines struct {
	failingSince map[int64]time.Duration // by lane
	noted        map[int64]time.Duration // by offset, from the inherited notes
	marks        []mark
}

// mark is an inherited note that speaks for the heads from one offset up to another.
type mark struct {
	from, to int64
	since    time.Duration
}

func (w *world) inheritDeadlines(notes []commit.Note) deadlines {
	d := deadlines{failingSince: map[int64]time.Duration{}, noted: map[int64]time.Duration{}}
	for _, note := range notes {
		if note.Attempts > 0 {
			d.noted[note.Offset] = min(w.now, time.Unix(note.Since, 0).Sub(w.Origin))
		}
		if note.Span > 0 {
			d.marks = append(d.marks, mark{note.Offset, note.Offset + note.Span, d.noted[note.Offset]})
		}
	}
	return d
}

// blame notes a plain error of an item at that time.
func (d *deadlines) blame(it *item, at time.Duration) {
	if noted, ok := d.noted[it.offset]; ok {
		at = min(at, noted)
	}
	if since, failing := d.failingSince[it.lane]; !failing || at < since {
		d.failingSince[it.lane] = at
	}
}

func (d *deadlines) recallFailure(it *item) {
	for _, m := range d.marks {
		if _, noted := d.noted[it.offset]; !noted && m.from <= it.offset && it.offset <= m.to {
			d.noted[it.offset] = m.since
		}
	}
	if noted, ok := d.noted[it.offset]; ok {
		d.blame(it, noted)
	}
}

func (d *deadlines) absolve(it *item) { delete(d.failingSince, it.lane) }

// fail applies an error that names an item. It reports whether that spent an attempt, and may not be the last.
func (m *member) fail(it *item, f *engine.Failure, cancelled bool) bool {
	if it.state = waiting; cancelled {
		return false
	}
	if m.backOff(it, f); !f.Free {
		it.attempts++
	} else {
		it.askedUntil = it.notBefore
	}
	if f.Permanent {
		it.state = doomed
	}
	return !f.Free && !f.Permanent
}

// backOff has an item wait. The end of RetryFor, or a breaker that spares it, may cut that short.
func (m *member) backOff(it *item, f *engine.Failure) {
	plain := !f.Free && !f.Permanent
	it.notBefore, it.askedUntil = m.w.now+f.Wait, 0
	it.mayHurry = it.needsNoCall() || plain && (it.log.route.RetryFor > 0 || m.w.windowed)
	if plain {
		it.ownership.blame(it, m.w.now)
	}
	if plain && m.w.tenants > 0 {
		m.w.blameTenant(m.w.tenantNumber(it.record))
	}
}

// followGivingUp checks what the engine has made of items that have just spent an attempt.
func (m *member) followGivingUp(spent []*item) {
	for _, it := range spent {
		t, route := it.ownership, it.log.route
		if route.MaxAttempts == 0 && route.RetryFor == 0 || !m.engine.Owns(t.log.tp) {
			continue
		}
		s := m.engine.Standings(t.log.tp)(it.entry())
		failedFor := m.w.now - t.failingSince[it.lane]
		noAttempts, noTime := route.MaxAttempts > 0 && it.attempts >= route.MaxAttempts, route.RetryFor > 0 && failedFor >= route.RetryFor
		switch givenUp := s.Dead || s.Invalid || s.Status == engine.Failed; {
		case givenUp && !noAttempts && !noTime && !m.tenantOutOfTime(it):
			m.failf("%s is given up after %d attempts, when its lane has failed for %v", it, it.attempts, failedFor)
		case givenUp:
			it.state = doomed
		case noAttempts && route.DisableBreaker && s.InLane && it.successor == nil:
			m.failf("%s is not given up after %d attempts", it, it.attempts)
		}
	}
}
