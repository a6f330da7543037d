package telemetry

import (
	"context"
	"strconv"

	"go.opentelemetry.io/otel"
	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/metric"
	semconv "go.opentelemetry.io/otel/semconv/v1.44.0"

	"github.com/sluice/sluice/internal/engine"
)

// Observe reports stats at each collection, until stop is called. Only owned
// partitions are reported, so their series end with the assignment.
func (t *Telemetry) Observe(stats func() engine.Stats) (stop func()) {
	gauge := func(name, unit, description string) metric.Int64ObservableGauge {
		return handled(t.meter.Int64ObservableGauge(name, metric.WithUnit(unit), metric.WithDescription(description)))
	}
	// Consumers of one group may share a provider. It adds up what they observe
	// for an up-down counter, whereas a gauge would keep only the last value.
	sum := func(name, unit, description string) metric.Int64ObservableUpDownCounter {
		return handled(t.meter.Int64ObservableUpDownCounter(name, metric.WithUnit(unit), metric.WithDescription(description)))
	}
	var (
		running    = sum("sluice.handlers.running", "{call}", "Handler calls that are running.")
		limit      = sum("sluice.handlers.limit", "{call}", "Handler calls that may run at once.")
		buffered   = sum("sluice.buffered.records", "{record}", "Fetched records that are not finished.")
		size       = sum("sluice.buffered.size", "By", "Bytes of unfinished records and of unacknowledged output.")
		waiting    = sum("sluice.waiting.records", "{record}", "Unfinished records outside a handler, by what they wait for.")
		lag        = gauge("sluice.partition.lag", "{offset}", "Offsets from the commit to the end of the log.")
		metadata   = gauge("sluice.partition.metadata.size", "By", "Size of the metadata in the last commit.")
		remaining  = gauge("sluice.partition.remaining", "{record}", "Records that are buffered, parked or not yet fetched: the true lag.")
		backlog    = gauge("sluice.partition.backlog", "{record}", "Records that more workers would help.")
		backlogAge = handled(t.meter.Float64ObservableGauge("sluice.partition.backlog.age", metric.WithUnit("s"),
			metric.WithDescription("Time since the oldest record of the backlog was written.")))
		parkedLanes   = gauge("sluice.partition.parked.lanes", "{lane}", "Lanes whose later records stay in the log.")
		parkedRecords = gauge("sluice.partition.parked.records", "{record}", "Unfinished records of parked lanes and tenants.")
		parkedAge     = handled(t.meter.Float64ObservableGauge("sluice.partition.parked.age", metric.WithUnit("s"),
			metric.WithDescription("Time since the oldest parked record was written.")))
		retention = handled(t.meter.Float64ObservableGauge("sluice.partition.parked.retention.used", metric.WithUnit("1"),
			metric.WithDescription("How near the oldest parked record is to its deletion, from 0 to 1.")))
		reread = handled(t.meter.Int64ObservableCounter("sluice.reread.size", metric.WithUnit("By"),
			metric.WithDescription("Bytes read from the log a second time, for parked lanes.")))
		lost = handled(t.meter.Int64ObservableCounter("sluice.parked.lost", metric.WithUnit("{record}"),
			metric.WithDescription("Parked records that were deleted from the log before they ran.")))
		window        = sum("sluice.window.size", "{call}", "Handler calls that may run at once, after trouble has lowered that.")
		breakers      = sum("sluice.breaker.open", "{breaker}", "Breakers that are open.")
		tenantsDown   = sum("sluice.tenants.down", "{tenant}", "Tenants whose calls fail, so that their records wait.")
		parkedTenants = gauge("sluice.partition.parked.tenants", "{tenant}", "Tenants whose later records stay in the log.")
		limited       = sum("sluice.limit.waiting.records", "{record}", "Records that a limit holds back.")
		keys          = sum("sluice.limit.keys", "{key}", "Keys whose allowance under a limit is in use.")
		age           = handled(t.meter.Float64ObservableGauge("sluice.partition.oldest.age", metric.WithUnit("s"),
			metric.WithDescription("Time since the oldest unfinished record was fetched and due.")))
		paused = handled(t.meter.Float64ObservableCounter("sluice.partition.paused.time", metric.WithUnit("s"),
			metric.WithDescription("Time that a partition has been paused in this assignment, by reason.")))
	)
	routes := newRouteGauges(sum)
	replaced := handled(t.meter.Int64ObservableCounter("sluice.replaced.records", metric.WithUnit("{record}"),
		metric.WithDescription("Records that a later one of their key replaced, under LatestOnly.")))
	with := func(attrs ...attribute.KeyValue) metric.ObserveOption {
		return metric.WithAttributes(append(attrs, t.group)...)
	}
	registration, err := t.meter.RegisterCallback(func(_ context.Context, o metric.Observer) error {
		t.addTallies()
		s := stats()
		o.ObserveInt64(running, int64(s.Running), with())
		o.ObserveInt64(limit, int64(s.Concurrency), with())
		o.ObserveInt64(window, int64(s.Window), with())
		o.ObserveInt64(breakers, int64(len(s.Breakers)), with())
		for _, l := range s.Limits {
			attrs := []attribute.KeyValue{attribute.String("sluice.limit.name", l.Name)}
			if l.Route != "" {
				attrs = append(attrs, routeKey.String(l.Route))
			}
			name := with(attrs...)
			o.ObserveInt64(limited, int64(l.Waiting), name)
			o.ObserveInt64(keys, int64(l.Keys), name)
		}
		o.ObserveInt64(tenantsDown, int64(s.DownTenants), with())
		o.ObserveInt64(buffered, int64(s.Records), with())
		o.ObserveInt64(size, s.Bytes, with())
		o.ObserveInt64(reread, s.RereadBytes, with())
		o.ObserveInt64(lost, s.ParkedLost, with())
		for status := engine.WaitLane; status <= engine.WaitTenant; status++ {
			o.ObserveInt64(waiting, int64(s.Counts[status]), with(reasonKey.String(status.String())))
		}
		if s.Replaced > 0 { // most consumers never have this series
			o.ObserveInt64(replaced, s.Replaced, with())
		}
		for i := range s.Routes {
			if r := &s.Routes[i]; r.Name != "" {
				routes.observe(o, r, with(routeKey.String(r.Name)))
			}
		}
		for _, p := range s.Partitions {
			t.topic(p.Topic) // which begins its counters
			topic := semconv.MessagingDestinationName(p.Topic)
			partition := semconv.MessagingDestinationPartitionID(strconv.Itoa(int(p.Partition)))
			attrs := with(topic, partition)
			o.ObserveInt64(lag, p.Lag(), attrs)
			o.ObserveInt64(metadata, int64(p.MetadataBytes), attrs)
			o.ObserveInt64(remaining, p.Remaining, attrs)
			o.ObserveInt64(backlog, p.Backlog.Records, attrs)
			o.ObserveFloat64(backlogAge, p.Backlog.Age.Seconds(), attrs)
			o.ObserveInt64(parkedLanes, int64(p.Parked.Lanes), attrs)
			o.ObserveInt64(parkedTenants, int64(p.Parked.Tenants), attrs)
			o.ObserveInt64(parkedRecords, p.Parked.Records, attrs)
			o.ObserveFloat64(parkedAge, p.Parked.Age.Seconds(), attrs)
			o.ObserveFloat64(retention, p.Parked.RetentionUsed, attrs)
			oldest := 0.0
			if p.Oldest != nil {
				oldest = p.Oldest.Age.Seconds()
			}
			o.ObserveFloat64(age, oldest, attrs)
			for reason := engine.PausedByUser; reason < engine.PauseReasons; reason++ {
				o.ObserveFloat64(paused, p.PausedTotal[reason].Seconds(), with(topic, partition, reasonKey.String(reason.String())))
			}
		}
		return nil
	}, append(routes.all(), replaced, running, limit, window, breakers, limited, keys, buffered, size, waiting, lag, metadata, age, paused,
		remaining, backlog, backlogAge, tenantsDown, parkedTenants, parkedLanes, parkedRecords, parkedAge, retention, reread, lost)...)
	if err != nil {
		otel.Handle(err)
	}
	return func() {
		t.addTallies()
		if registration == nil {
			return
		}
		if err := registration.Unregister(); err != nil {
			otel.Handle(err)
		}
	}
}
