package engine_test

import (
	"pgregory.net/rapid"

	"github.com/sluice/sluice/internal/engine"
	"github.com/sluice/sluice/ordering"
)

var modes = []ordering.Mode{ordering.Key, ordering.Partition, ordering.Unordered}

// routesFeature gives topic b a route of its own in some histories, with other rules than topic a.
func routesFeature() feature {
	return feature{draw: drawRoutes, atStart: (*member).checkRoute, holdsBack: heldForOtherRoutes}
}

func drawRoute(t *rapid.T, mode ordering.Mode, batches bool) engine.RouteConfig {
	r := engine.RouteConfig{Ordering: mode, DeadLetterTopic: pick(t, "DeadLetterTopic", deadTopic, "")}
	if batches {
		r.BatchSize, r.BatchWait = pick(t, "BatchSize", 3, 8, 1), pick(t, "BatchWait", 20*ms, 700*ms)
	}
	return r
}

func drawRoutes(t *rapid.T, s *settings) {
	s.RouteOf = func(string) int { return 0 }
	if !pick(t, "routes", false, false, true) {
		return
	}
	s.RouteOf = func(topic string) int { return int(topic[0] - 'a') }
	s.Routes = append(s.Routes, drawRoute(t, pick(t, "Ordering", modes...), pick(t, "batches", false, true)))
	for i := range s.Routes {
		s.Routes[i].Weight, s.Routes[i].Concurrency = pick(t, "Weight", 1, 3), pick(t, "Concurrency of the route", 0, 0, 1, 2)
	}
}

// topicOf gives the last partition of several to topic b, if there are routes or three of them.
func (w *world) topicOf(id int) string {
	if id == 2 || id == 1 && w.partitions == 2 && len(w.Routes) > 1 {
		return "b"
	}
	return "a"
}

func (m *member) callsOf(route *engine.RouteConfig) (n int) {
	for _, c := range m.calls {
		if c.items[0].log.route == route {
			n++
		}
	}
	return n
}

func (m *member) checkRoute(c *call) {
	switch route := c.items[0].log.route; {
	case route != &m.w.Routes[c.Route]:
		m.failf("%v starts under route %d", c.items, c.Route)
	case route.Concurrency > 0 && m.callsOf(route) >= route.Concurrency:
		m.failf("%v starts beside %d calls of its route", c.items, m.callsOf(route))
	}
}

// heldForOtherRoutes allows a route that has a worker to leave the rest to the others.
func heldForOtherRoutes(m *member, t *ownership, _ *engine.Stats, _ *engine.PartitionStats) bool {
	return len(m.w.Routes) > 1 && m.callsOf(t.log.route) > 0
}
