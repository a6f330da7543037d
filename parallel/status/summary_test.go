package status

import (
	"strings"
	"testing"
	"time"

	"github.com/sluice/sluice/parallel"
)

func TestSummaryNamesTheGravestThing(t *testing.T) {
	now := time.Now()
	ago := now.Add(-5 * time.Minute)
	add := func(l parallel.Lane) func(*report) {
		return func(r *report) { r.Lanes = append(r.Lanes, lane{Lane: l}) }
	}
	r := report{Time: now, Ready: true, Stats: parallel.Stats{State: "running", Concurrency: 4}}
	// Each step adds to the ones before it.
	for _, step := range []struct {
		change      func(*report)
		level, text string
	}{
		{func(*report) {}, levelOK, "has no partitions"},
		{func(r *report) { r.Stats.Partitions = make([]parallel.PartitionStats, 1) }, levelOK, "All is well."},
		{add(parallel.Lane{State: "running", Since: now.Add(-15 * time.Second)}), levelOK, "All is well."},
		{func(r *report) { r.Stats.Problems = []parallel.Problem{{Subject: "commit", Since: now}} }, levelOK, "All is well."},
		{func(r *report) { r.Stats.Limits = []parallel.LimitStats{{Name: "api", Waiting: 3}} }, levelOK, `the limit "api" sets the pace`},
		{func(r *report) { r.Stats.Running, r.Stats.Waiting.Worker = 4, 9 }, levelOK, "every worker is busy"},
		{func(r *report) { r.Stats.ParkedLanes, r.Stats.ParkedRecords = 1, 1200 }, levelWatch, "1,200 records of 1 lane"},
		{add(parallel.Lane{State: "backoff", LastError: "no", Since: now}), levelWatch, "1 lane failed a moment ago"},
		{func(r *report) { r.Stats.Window, r.Stats.Waiting.Window = 2, 5 }, levelWatch, "only 2 of 4 calls"},
		{func(r *report) {
			r.Stats.Routes = []parallel.RouteStats{{}, {Topics: []string{"emails"}, Window: 2, Waiting: parallel.Waiting{Window: 5}}}
		}, levelWatch, "handler of emails"},
		{add(parallel.Lane{State: "running", Since: ago}), levelWatch, "in one call for 5 min"},
		{func(r *report) {
			r.Stats.Partitions[0] = parallel.PartitionStats{Topic: "t", PauseReason: "metadata", Oldest: &parallel.OldestRecord{Age: time.Hour}}
		}, levelAct, "holds up all of t/0"},
		{add(parallel.Lane{State: "backoff", LastError: "no", Since: ago}), levelAct, "has been stuck for 5 min"},
		{add(parallel.Lane{State: "failed", LastError: "no", Since: now}), levelAct, "2 lanes are stuck"},
		{func(r *report) {
			r.Stats.BreakerOpen, r.Stats.Problems = true, append(r.Stats.Problems, parallel.Problem{Subject: "breaker", Since: ago})
		}, levelAct, "breaker is open"},
		{func(r *report) {
			r.Stats.Routes[1].BreakerOpen, r.Stats.Problems[1].Subject = true, "breaker of emails"
		}, levelAct, "Calls for emails"},
		{func(r *report) { r.Stats.Paused = true }, levelWatch, "is paused"},
		{func(r *report) { r.Ready = false }, levelWatch, "taken into its group"},
		{func(r *report) { r.Stats.Problems[0].Since = ago }, levelAct, "problem with the commit for 5 min"},
		{func(r *report) { r.Stats.State = "stopped" }, levelAct, "has stopped"},
	} {
		step.change(&r)
		if got := summarize(&r); got.Level != step.level || !strings.Contains(got.Text, step.text) {
			t.Errorf("got %+v, want %s and %q", got, step.level, step.text)
		}
	}
}
