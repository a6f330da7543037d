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
	return feature{draw: drawDelays, always: (*member).checkNotDue}
}

func drawDelays(t *rapid.T, s *settings) {
	for i := range s.Routes {
		s.Routes[i].FixedDelay = pick(t, "FixedDelay", 0, 0, 0, fixedDelay)
	}
}

func (m *member) checkNotDue(s *engine.Stats) {
	for _, p := range s.Partitions {
		if p.NotDue < 0 || p.NotDue > p.Remaining {
			m.failf("%d of the %d records that remain of %v are not due", p.NotDue, p.Remaining, p.TopicPartition)
		}
	}
}
