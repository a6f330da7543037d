package main

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"iter"
	"math"
	"os"
	"slices"

	"github.com/sluice/sluice/integration/internal/workload"
)

// sample is one run. Of a run that was cut off, it covers the time until then.
type sample struct {
	Rate       float64 `json:"records_per_second"`
	Efficiency float64 `json:"efficiency,omitzero"`
	WaitMillis float64 `json:"p99_wait_ms,omitzero"`
	CPUMicros  float64 `json:"cpu_us_per_record"`
	PeakMiB    float64 `json:"peak_rss_mib,omitzero"`
	Violations int     `json:"order_violations"`
	Repeats    int     `json:"repeats"`
	Restarts   int     `json:"restarts,omitzero"`
	Handled    int     `json:"handled"`
	Cut        bool    `json:"cut_off,omitzero"`
	Harm       harm    `json:"harm,omitzero"`
}

func newSample(plan *workload.Plan, trace workload.Trace, peakMiB float64) sample {
	figures := plan.Measure(trace)
	return sample{
		Rate: figures.Rate, Efficiency: figures.Efficiency,
		CPUMicros: figures.CPUPerRecord.Seconds() * 1e6, PeakMiB: peakMiB,
		Violations: figures.Violations, Repeats: figures.Repeats, Restarts: trace.Restarts,
		Handled: figures.Handled, Cut: figures.Cut,
	}
}

// figure reads one column of a sample.
type figure func(sample) float64

func rate(s sample) float64       { return s.Rate }
func efficiency(s sample) float64 { return s.Efficiency }
func wait(s sample) float64       { return s.WaitMillis }
func cpu(s sample) float64        { return s.CPUMicros }
func peak(s sample) float64       { return s.PeakMiB }
func violations(s sample) float64 { return float64(s.Violations) }
func repeats(s sample) float64    { return float64(s.Repeats) }
func restarts(s sample) float64   { return float64(s.Restarts) }

// result is one contender's runs of one workload.
type result struct {
	Workload  string   `json:"workload"`
	Contender string   `json:"contender"`
	Date      string   `json:"date"`
	Setting   string   `json:"setting"`
	Tuning    string   `json:"tuning,omitzero"`
	Runs      []sample `json:"runs"`
	// Failure is how the run after those ended, if the contender failed in it.
	Failure string `json:"failure,omitzero"`
}

func (r result) tookPart() bool { return len(r.Runs) > 0 || r.Failure != "" }

// quantile is NaN without runs, and so is whatever is worked out from it.
func (r result) quantile(f figure, q float64) float64 {
	if len(r.Runs) == 0 {
		return math.NaN()
	}
	values := make([]float64, len(r.Runs))
	for i, s := range r.Runs {
		values[i] = f(s)
	}
	return workload.Quantile(values, q)
}

func (r result) least(f figure) float64  { return r.quantile(f, 0) }
func (r result) median(f figure) float64 { return r.quantile(f, 0.5) }
func (r result) most(f figure) float64   { return r.quantile(f, 1) }
func (r result) spread(f figure) float64 { return r.most(f) - r.least(f) }

func (r result) wasCut() bool {
	return slices.ContainsFunc(r.Runs, func(s sample) bool { return s.Cut })
}

// results are the content of the results file.
type results []result

// of returns a result, which has no runs if none was measured.
func (all results) of(spec workload.Spec, contender string) result {
	for _, r := range all {
		if r.Workload == spec.Name && r.Contender == contender {
			return r
		}
	}
	return result{}
}

// on yields the contenders that have run a workload, in their usual order.
func (all results) on(spec workload.Spec) iter.Seq2[entrant, result] {
	return func(yield func(entrant, result) bool) {
		for _, e := range entrants {
			if r := all.of(spec, e.name); r.tookPart() && !yield(e, r) {
				return
			}
		}
	}
}

// workloads lists those that anybody has run.
func (all results) workloads() []workload.Spec {
	return slices.DeleteFunc(workload.All(), func(spec workload.Spec) bool {
		return !slices.ContainsFunc(all, func(r result) bool { return r.Workload == spec.Name && r.tookPart() })
	})
}

// merged returns all with newer in place of the results that it repeats.
func (all results) merged(newer results) results {
	both := slices.Concat(newer, all)
	var merged results
	for _, spec := range workload.All() {
		for _, r := range both.on(spec) {
			merged = append(merged, r)
		}
	}
	return merged
}

// loadResults returns none if there is no file yet.
func loadResults(path string) (results, error) {
	content, err := os.ReadFile(path)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	var all results
	if err := json.Unmarshal(content, &all); err != nil {
		return nil, fmt.Errorf("%s is not a results file; remove it to start afresh: %w", path, err)
	}
	return all, nil
}

func (all results) save(path string) error {
	content, err := json.MarshalIndent(all, "", "  ")
	if err != nil {
		return err
	}
	return os.WriteFile(path, append(content, '\n'), 0o644)
}
