package main

import "github.com/sluice/sluice/integration/internal/workload"

// column is a figure under its name, with sluice's target for it if there is one.
type column struct {
	name   string
	figure figure
	target workload.Target
}

// view says how a kind of trouble is reported.
type view struct {
	// bar is what the chart shows.
	bar     column
	columns []column
}

var views = map[workload.Kind]view{
	workload.Stuck: {
		bar: column{name: "% of healthy finished", figure: shareMeanwhile},
		columns: []column{
			{"Healthy records finished while keys are stuck, %", shareMeanwhile, workload.AtLeast(100)},
			{name: "Healthy records/s", figure: healthyRate},
			{name: "The same with no trouble", figure: calmRate},
			{"Healthy rate / that with no trouble", keptRate, workload.AtLeast(0.9)},
			{name: "All records finished after, s", figure: allFinished},
		},
	},
	workload.Burst: {
		bar: column{name: "s to first healthy, lower is better", figure: firstHealthy},
		columns: []column{
			{"Time to the first healthy record, s", firstHealthy, workload.AtMost(2)},
			{name: "Healthy records finished, %", figure: shareMeanwhile},
			{name: "Healthy records/s", figure: healthyRate},
		},
	},
	workload.Outage: {
		bar: column{name: "dead letters, lower is better", figure: deadLetters},
		columns: []column{
			{"Healthy records dead-lettered", deadLetters, workload.AtMost(200)},
			{"Calls during the outage", failedCalls, workload.AtMost(1000)},
			{"Time from its end to 0.9 of the rate, s", recovery, workload.AtMost(12)},
		},
	},
	workload.Hang: {
		bar: column{name: "healthy records/s", figure: healthyRate},
		columns: []column{
			{name: "Healthy records/s", figure: healthyRate},
			{name: "The same with no trouble", figure: calmRate},
			{"Healthy rate / that with no trouble", keptRate, workload.AtLeast(0.6)},
			{name: "Calls that timed out", figure: failedCalls},
		},
	},
}
