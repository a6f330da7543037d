package engine_test

import (
	"errors"
	"slices"
	"time"

	"pgregory.net/rapid"

	"github.com/sluice/sluice/internal/engine"
)

// operatorFeature is the actions of docs/status.md, other than skips.
func operatorFeature() feature {
	return feature{
		draw: func(t *rapid.T, s *settings) { s.operated = pick(t, "operated", false, true) },
		events: func(w *world) []event {
			events := slices.DeleteFunc([]event{
				{2, awake(func(m *member, l *partitionLog) { m.pause(l, m.w.oneIn(2)) })},
				{2, awake(func(m *member, _ *partitionLog) { m.pauseAll(m.w.oneIn(3)) })},
				{1, awake(func(m *member, _ *partitionLog) { m.setConcurrency(anyOf(m.w, 1, 3, 9)) })},
			}, func(event) bool { return w.oneIn(2) })
			if w.operated {
				events = append(events, event{12, aimed((*member).retryNow)})
			}
			return events
		},
	}
}

// operator is what a member has been told.
type operator struct {
	allPaused  bool
	userPaused [3]bool
	orders     []*skipOrder // skips that have not been seen to end
}

func (m *member) pause(l *partitionLog, paused bool) {
	m.logf("pauses %s: %t", l.tp, paused)
	m.userPaused[l.id] = paused
	m.update(func(e *engine.Engine, now time.Duration) { e.Pause(now, l.tp, paused) })
}

func (m *member) pauseAll(paused bool) {
	m.logf("pauses all: %t", paused)
	m.allPaused = paused
	m.update(func(e *engine.Engine, now time.Duration) { e.PauseAll(now, paused) })
}

func (m *member) resumeAll() {
	if m.allPaused {
		m.pauseAll(false)
	}
	for _, l := range m.w.logs {
		if m.userPaused[l.id] {
			m.pause(l, false)
		}
	}
}

func (m *member) setConcurrency(n int) {
	m.logf("sets concurrency %d", n)
	m.concurrency = n
	m.update(func(e *engine.Engine, _ time.Duration) { e.SetConcurrency(n) })
}

// aimed picks a record for an action: mostly one that the status page shows, and
// otherwise any of a log, as from an old page. shown is its row, if it has one.
func aimed(act func(m *member, it *item, shown engine.LaneStats)) func(*world, *member, *partitionLog) {
	return awake(func(m *member, l *partitionLog) {
		lanes := m.engine.Lanes(m.w.now, 1000)
		offset := anyOf(m.w, l.records...).offset
		if len(lanes) > 0 && !m.w.oneIn(4) {
			row := anyOf(m.w, lanes...)
			l, offset = m.w.logs[row.Partition], row.Offset
		} else if len(m.calls) > 0 && m.w.oneIn(2) {
			running := anyOf(m.w, anyOf(m.w, m.calls...).items...)
			l, offset = running.log, running.offset
		}
		var shown engine.LaneStats
		if i := slices.IndexFunc(lanes, func(row engine.LaneStats) bool { return row.TopicPartition == l.tp && row.Offset == offset }); i >= 0 {
			shown = lanes[i]
		}
		if it := m.ownerships[l.id].at(offset); it != nil {
			act(m, it, shown)
		}
	})
}

// checkAnswer checks that an action is taken exactly if its record is the head of a lane.
func (m *member) checkAnswer(it *item, err error) {
	t := it.ownership
	isHead := it.open() && !slices.ContainsFunc(t.items, func(earlier *item) bool {
		return earlier.offset < it.offset && earlier.lane == it.lane && earlier.open() && !earlier.gone()
	})
	switch {
	case t.draining != errors.Is(err, engine.ErrNotOwned):
		m.failf("an action on %s gives %v, and its partition drains: %t", it, err, t.draining)
	case err == nil && !isHead && !it.unbound():
		m.failf("an action takes %s, which is %s and not the head of its lane", it, it.state)
	case errors.Is(err, engine.ErrNotHead) && isHead && !t.parks && !it.mayBeSkipped():
		m.failf("an action on the head %s gives %v", it, err)
	}
}

// mend has the operator retry or skip a record that has failed for good, and reports whether there was one.
func (w *world) mend() bool {
	for _, m := range w.group {
		if !w.operated || m.engine.Stats(w.now).Counts[engine.Failed] == 0 {
			continue
		}
		for _, row := range m.engine.Lanes(w.now, 1000) {
			it := m.ownerships[row.Partition].at(row.Offset)
			if row.Status != engine.Failed || it.mayBeSkipped() {
				continue
			}
			if w.oneIn(2) {
				m.retryNow(it, row)
			} else {
				m.skip(it, row)
			}
			return true
		}
	}
	return false
}

func (m *member) retryNow(it *item, shown engine.LaneStats) {
	m.update(func(e *engine.Engine, now time.Duration) {
		err := e.RetryNow(now, it.log.tp, it.offset)
		m.logf("retries %s, which is shown as %q: %v", it, shown.Status, err)
		m.followStreaks(m.calls...)
		m.checkAnswer(it, err)
		if m.retried = true; err == nil {
			m.followRetry(it, shown)
		}
	})
}

// followRetry ends the wait of a head that has failed.
func (m *member) followRetry(it *item, shown engine.LaneStats) {
	waits := slices.Contains([]engine.Status{engine.WaitBackoff, engine.WaitDelay, engine.WaitTenant, engine.Failed}, shown.Status)
	if !waits || shown.LastError == "" {
		return
	}
	for _, later := range it.ownership.items {
		if until := it.ownership.retryAt; later.offset > it.offset && later.lane == it.lane && until[it.offset] > m.w.now && until[later.offset] == until[it.offset] {
			later.mayHurry = true // it has inherited the wait of the same batch, and waits only behind its head
		}
	}
	it.notBefore, it.due = 0, 0
	switch invalid := m.engine.Standings(it.log.tp)(it.entry()).Invalid; {
	case invalid && it.attempts > 0, !invalid && it.invalidWhenRead:
		m.failf("%s is retried after %d attempts, and may run: %t", it, it.attempts, !invalid)
	case invalid:
		it.state = doomed
	default:
		it.state, it.dead = waiting, false
		if m.w.kills(it.record) && m.w.calm {
			m.w.calmDeaths--
		}
	}
}
