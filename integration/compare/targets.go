package main

import (
	"fmt"
	"math"
	"strings"

	"github.com/sluice/sluice/integration/internal/workload"
)

// goal is one of sluice's targets beside what was measured.
type goal struct {
	workload, what string
	value          float64 // NaN if a contender that it needs has not run
	target         workload.Target
}

func (g goal) verdict() string {
	if math.IsNaN(g.value) {
		return "not measured"
	}
	return g.target.Verdict(g.value)
}

// goals lists the targets of the workloads that have been run.
func (all results) goals() []goal {
	var goals []goal
	for _, spec := range all.workloads() {
		own := all.of(spec, sluice)
		add := func(what string, value float64, target workload.Target) {
			goals = append(goals, goal{spec.Name, what, value, target})
		}
		over := func(contender string, f figure) float64 { return own.median(f) / all.of(spec, contender).median(f) }

		if spec.Trouble != nil {
			for _, c := range viewOf(spec).columns {
				if c.target.Text != "" {
					add(strings.ToLower(c.name), own.median(c.figure), c.target)
				}
			}
			continue
		}
		if spec.Efficiency > 0 {
			add("efficiency", own.median(efficiency), workload.AtLeast(spec.Efficiency))
		}
		if title, rival := all.fastestRival(spec); title != "" && len(own.Runs) > 0 {
			// The rival may lead by as much as either's runs differ among themselves.
			floor := 1 - max(own.spread(rate), rival.spread(rate))/rival.median(rate)
			add("rate / that of the fastest other ("+title+")", over(rival.Contender, rate), workload.AtLeast(math.Round(floor*1000)/1000))
		}
		switch spec.Name {
		case workload.W2.Name:
			add("peak RSS / Parallel Consumer's", over(parallelConsumer, peak), workload.AtMost(0.25))
		case workload.W3.Name, workload.W4.Name:
			add("rate / that of hash lanes", over(hashLanes, rate), workload.AtLeast(1.7))
		case workload.W5.Name:
			add("rate / Parallel Consumer's", over(parallelConsumer, rate), workload.AtLeast(5))
			add("rate / that of plain PollFetches", over(plainPoll, rate), workload.AtLeast(0.7))
			add("rate / that of hash lanes", over(hashLanes, rate), workload.AtLeast(1))
		case workload.W12.Name:
			add("rate / that of hash lanes", over(hashLanes, rate), workload.AtLeast(1))
		case workload.W6.Name:
			add("p99 wait / that of hash lanes", over(hashLanes, wait), workload.AtMost(0.1))
		case workload.W7.Name:
			add("repeats in the worst run", own.most(repeats), workload.AtMost(0))
			add("restarts made before the records ran out", own.least(restarts), workload.AtLeast(float64(spec.Restarts)))
		}
	}
	return goals
}

// fastestRival returns an empty title if only sluice has run.
func (all results) fastestRival(spec workload.Spec) (title string, best result) {
	for e, r := range all.on(spec) {
		if e.name != sluice && !e.yardstick && len(r.Runs) > 0 && (title == "" || r.median(rate) > best.median(rate)) {
			title, best = e.title, r
		}
	}
	return title, best
}

// tally says how many goals were met.
func tally(goals []goal) string {
	met := 0
	for _, g := range goals {
		if !g.target.Missed(g.value) {
			met++
		}
	}
	return fmt.Sprintf("%d of %d targets met", met, len(goals))
}
