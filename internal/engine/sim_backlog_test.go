package engine_test

import "github.com/sluice/sluice/internal/engine"

// backlogFeature checks that the backlog has none of the records that are known to lack
// something other than a worker.
func backlogFeature() feature {
	return feature{always: func(m *member, s *engine.Stats) {
		for i := range s.Partitions {
			p := &s.Partitions[i]
			t, b := m.ownerships[p.Partition], p.Backlog
			most := p.Remaining
			for _, status := range []engine.Status{engine.Running, engine.WaitBackoff, engine.WaitDelay, engine.WaitLimit, engine.Failed} {
				most -= int64(p.Counts[status])
			}
			switch {
			case t.draining, m.allPaused, m.userPaused[p.Partition]:
				most = 0
			case t.parks:
				most = p.Remaining // an inherited lane's records count twice until they are sorted
			}
			if b.Records < 0 || b.Throttled < 0 || b.Records > most || b.Records+b.Throttled > p.Remaining {
				m.failf("the backlog is %+v, of %d that remain: %s", b, p.Remaining, describe(p))
			}
		}
	}}
}
