package main

import (
	"errors"
	"net/http"
	"strconv"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promhttp"

	"github.com/sluice/sluice/parallel"
)

// gauge is a series that serve has for each value of T.
type gauge[T any] struct {
	desc  *prometheus.Desc
	value func(*T) float64
}

func ofGroup(name, help string, value func(*parallel.GroupReport) float64) gauge[parallel.GroupReport] {
	return gauge[parallel.GroupReport]{prometheus.NewDesc("sluice_group_"+name, help, []string{"group"}, nil), value}
}

func ofPartition(name, help string, value func(*parallel.PartitionReport) float64) gauge[parallel.PartitionReport] {
	return gauge[parallel.PartitionReport]{prometheus.NewDesc("sluice_group_partition_"+name, help, []string{"group", "topic", "partition"}, nil), value}
}

var (
	groupUp = prometheus.NewDesc("sluice_group_up", "1 if Kafka answered the latest look at the group. Otherwise it has no other series.", []string{"group"}, nil)

	groupGauges = []gauge[parallel.GroupReport]{
		ofGroup("members", "Members of the group.", func(r *parallel.GroupReport) float64 { return float64(r.Members) }),
		ofGroup("backlog", "Records that more workers would help.", func(r *parallel.GroupReport) float64 { return float64(r.Backlog) }),
		ofGroup("backlog_age_seconds", "Time since the oldest record of the backlog was written.", func(r *parallel.GroupReport) float64 { return r.BacklogAge.Seconds() }),
		ofGroup("remaining", "Records that are left to do: the true lag.", func(r *parallel.GroupReport) float64 { return float64(r.Remaining) }),
		ofGroup("parked_tenants", "Tenants that are parked.", func(r *parallel.GroupReport) float64 { return float64(r.ParkedTenants) }),
		ofGroup("failing_tenants", "Parked tenants that are down with a plain error.", func(r *parallel.GroupReport) float64 { return float64(r.FailingTenants) }),
		ofGroup("lag", "Offsets from the commits to the ends of the logs.", func(r *parallel.GroupReport) float64 { return float64(r.Lag) }),
	}
	partitionGauges = []gauge[parallel.PartitionReport]{
		ofPartition("backlog", "Records that more workers would help.", func(p *parallel.PartitionReport) float64 { return float64(p.Backlog) }),
		ofPartition("remaining", "Records that are left to do: the true lag.", func(p *parallel.PartitionReport) float64 { return float64(p.Remaining) }),
		ofPartition("failing_age_seconds", "For how long the record that has been failing longest has done so.", failingFor),
	}
)

func failingFor(p *parallel.PartitionReport) float64 {
	if len(p.Failing) == 0 {
		return 0
	}
	return max(0, time.Since(p.Failing[0].Since)).Seconds()
}

// metrics fails the whole scrape if no group can be read.
func (groups watched) metrics() http.Handler {
	registry := prometheus.NewRegistry()
	registry.MustRegister(groups)
	scrape := promhttp.HandlerFor(registry, promhttp.HandlerOpts{})
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		var failures []error
		for _, g := range groups {
			if err := g.sighting().err; err != nil {
				failures = append(failures, err)
			}
		}
		if len(failures) == len(groups) {
			http.Error(w, errors.Join(failures...).Error(), http.StatusServiceUnavailable)
			return
		}
		scrape.ServeHTTP(w, r)
	})
}

// Describe is part of prometheus.Collector.
func (watched) Describe(descs chan<- *prometheus.Desc) {
	descs <- groupUp
	for _, g := range groupGauges {
		descs <- g.desc
	}
	for _, g := range partitionGauges {
		descs <- g.desc
	}
}

// Collect is part of prometheus.Collector.
func (groups watched) Collect(series chan<- prometheus.Metric) {
	set := func(desc *prometheus.Desc, value float64, labels ...string) {
		series <- prometheus.MustNewConstMetric(desc, prometheus.GaugeValue, value, labels...)
	}
	for name, group := range groups {
		seen := group.sighting()
		if seen.err != nil {
			set(groupUp, 0, name)
			continue
		}
		set(groupUp, 1, name)
		for _, g := range groupGauges {
			set(g.desc, g.value(&seen.report), name)
		}
		for i := range seen.report.Partitions {
			p := &seen.report.Partitions[i]
			for _, g := range partitionGauges {
				set(g.desc, g.value(p), name, p.Topic, strconv.Itoa(int(p.Partition)))
			}
		}
	}
}
