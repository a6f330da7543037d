package telemetry

import (
	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/metric"

	"github.com/sluice/sluice/internal/engine"
)

// routeKey names a route by its topics, with commas.
const routeKey = attribute.Key("sluice.route")

// routeGauges are the series of each route. Rates and durations need none, since
// those have the topic.
type routeGauges struct {
	running, window, breaker, buffered, remaining metric.Int64ObservableUpDownCounter
}

func newRouteGauges(sum func(name, unit, description string) metric.Int64ObservableUpDownCounter) routeGauges {
	return routeGauges{
		running:   sum("sluice.route.handlers.running", "{call}", "Handler calls of the route that are running."),
		window:    sum("sluice.route.window.size", "{call}", "Handler calls that the route may have at once."),
		breaker:   sum("sluice.route.breaker.open", "{breaker}", "1 while the route's breaker is open."),
		buffered:  sum("sluice.route.buffered.records", "{record}", "Fetched records of the route that are not finished."),
		remaining: sum("sluice.route.remaining", "{record}", "Records of the route that are buffered, parked or not yet fetched."),
	}
}

func (g routeGauges) observe(o metric.Observer, r *engine.RouteStats, attrs metric.ObserveOption) {
	var open int64
	if r.BreakerOpen {
		open = 1
	}
	o.ObserveInt64(g.running, int64(r.Running), attrs)
	o.ObserveInt64(g.window, int64(r.Window), attrs)
	o.ObserveInt64(g.breaker, open, attrs)
	o.ObserveInt64(g.buffered, int64(r.Records), attrs)
	o.ObserveInt64(g.remaining, r.Remaining, attrs)
}

func (g routeGauges) all() []metric.Observable {
	return []metric.Observable{g.running, g.window, g.breaker, g.buffered, g.remaining}
}
