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

// viewOf is for a workload with trouble. Workloads with the same view share a table.
func viewOf(spec workload.Spec) *view {
	if spec.Tenants > 0 {
		return tenantViews[spec.Trouble.Kind]
	}
	return keyViews[spec.Trouble.Kind]
}

var (
	finishedMeanwhile = column{"Healthy records finished meanwhile, %", shareMeanwhile, workload.AtLeast(100)}
	finishedBar       = column{name: "% of healthy finished", figure: shareMeanwhile}
	finishedByTheCut  = column{name: "Healthy records finished, %", figure: shareMeanwhile}
	healthyPerSecond  = column{name: "Healthy records/s", figure: healthyRate}
	finishedAfter     = column{name: "All finished after, s", figure: allFinished}
)

func rateKept(least float64) column { return column{"Rate kept", keptRate, workload.AtLeast(least)} }

var keyViews = map[workload.Kind]*view{
	workload.Stuck: {finishedBar, []column{finishedMeanwhile, healthyPerSecond, rateKept(0.9), finishedAfter}},
	workload.Burst: {
		column{name: "s to first healthy, lower is better", figure: firstHealthy},
		[]column{{"First healthy record after, s", firstHealthy, workload.AtMost(2)}, finishedByTheCut, healthyPerSecond},
	},
	workload.Outage: {
		column{name: "dead letters, lower is better", figure: deadLetters},
		[]column{
			{"Healthy records dead-lettered", deadLetters, workload.AtMost(200)},
			{"Calls during the outage", failedCalls, workload.AtMost(1000)},
			{"Recovery, s", recovery, workload.AtMost(12)},
		},
	},
	workload.Hang: {
		column{name: "healthy records/s", figure: healthyRate},
		[]column{healthyPerSecond, rateKept(0.6), {name: "Calls that timed out", figure: failedCalls}},
	},
}

var tenantViews = map[workload.Kind]*view{
	workload.Stuck: {
		finishedBar,
		[]column{finishedMeanwhile, healthyPerSecond, rateKept(0.9), {"Failed calls", failedCalls, workload.AtMost(200)}, finishedAfter},
	},
	workload.Burst: {
		column{name: "longest wait in s", figure: longestWait},
		[]column{{"Longest wait, s", longestWait, workload.AtMost(3)}, finishedByTheCut, {"Busy handlers", busy, workload.AtLeast(0.95)}},
	},
	workload.Hang: {
		column{name: "p99 wait in s", figure: waitBefore},
		[]column{
			{"p99 wait before the deploy, s", waitBefore, workload.AtMost(1)},
			{"p99 wait from then on, s", waitAfter, workload.AtMost(3)},
			finishedByTheCut,
		},
	},
}
