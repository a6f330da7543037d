package engine_test

import (
	"time"

	"pgregory.net/rapid"

	"github.com/sluice/sluice/internal/engine"
)

// fixedDelay is long enough for a full partition to be paused meanwhile.
const fixedDelay = 2 * time.Second

// delayFeature makes all records of some routes wait equally long after they are written.
func delayFeature() feature {
	return feature{draw: drawDelays, events: cuts, always: (*member).checkNotDue}
}

func drawDelays(t *rapid.T, s *settings) {
	for i := range s.Routes {
		s.Routes[i].FixedDelay = pick(t, "FixedDelay", 0, 0, 0, fixedDelay)
	}
}

func cuts(*world) []event { return []event{{3, awake((*member).fetchAndCut)}} }

// fetchAndCut hands a part of a poll over, and offers the engine to cut its fetch. The time that it
// gives has nothing to do with the records, since no cut may lose one or hold its partition for good.
func (m *member) fetchAndCut(*partitionLog) {
	if len(m.inHand) == 0 && m.polling {
		m.poll()
	}
	if len(m.inHand) == 0 {
		return
	}
	l := m.inHand[0].log
	m.fetched()
	m.update(func(e *engine.Engine, now time.Duration) {
		if e.Cut(now, l.tp, now+anyOf(m.w, 5*time.Second, time.Hour)) {
			m.logf("cuts the fetch of %s", l.tp)
			m.fetchPaused[l.id] = true
		}
	})
}

func (m *member) checkNotDue(s *engine.Stats) {
	for _, p := range s.Partitions {
		if p.NotDue < 0 || p.NotDue > p.Remaining {
			m.failf("%d of the %d records that remain of %v are not due", p.NotDue, p.Remaining, p.TopicPartition)
		}
	}
}
