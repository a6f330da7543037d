package main

import (
	"context"
	"math"
	"time"

	"github.com/sluice/sluice/integration/internal/contender"
	"github.com/sluice/sluice/integration/internal/workload"
)

// curvePoints is how many steps a run's time is divided into, for the timeline.
const curvePoints = 100

// harm is how the healthy records fared in one run with trouble. A time is nil if
// its event did not come before the cut.
type harm struct {
	Healthy     int      `json:"healthy"`
	Meanwhile   int      `json:"healthy_finished_by_end_of_trouble"`
	Rate        float64  `json:"healthy_per_second"`
	CalmRate    float64  `json:"healthy_per_second_without_trouble,omitzero"`
	FailedCalls int64    `json:"failed_calls"`
	DeadLetters int64    `json:"dead_letters"`
	First       *float64 `json:"first_healthy_s,omitzero"`
	Recovery    *float64 `json:"recovery_s,omitzero"`
	AllFinished *float64 `json:"all_finished_s,omitzero"`
	// With steady arrivals: the healthy records' waits, and the share of the handlers that is busy.
	LongestWait float64 `json:"longest_wait_s,omitzero"`
	WaitBefore  float64 `json:"p99_wait_before_deploy_s,omitzero"`
	WaitAfter   float64 `json:"p99_wait_from_deploy_s,omitzero"`
	Busy        float64 `json:"busy_handlers,omitzero"`
	// Curve counts the healthy records finished at every StepSeconds from 0.
	StepSeconds float64 `json:"curve_step_s,omitzero"`
	Curve       []int   `json:"curve,omitzero"`
}

func meanwhile(s sample) float64      { return float64(s.Harm.Meanwhile) }
func shareMeanwhile(s sample) float64 { return 100 * meanwhile(s) / float64(s.Harm.Healthy) }
func healthyRate(s sample) float64    { return s.Harm.Rate }
func keptRate(s sample) float64       { return s.Harm.Rate / s.Harm.CalmRate }
func failedCalls(s sample) float64    { return float64(s.Harm.FailedCalls) }
func deadLetters(s sample) float64    { return float64(s.Harm.DeadLetters) }
func firstHealthy(s sample) float64   { return orNever(s.Harm.First) }
func recovery(s sample) float64       { return orNever(s.Harm.Recovery) }
func allFinished(s sample) float64    { return orNever(s.Harm.AllFinished) }
func longestWait(s sample) float64    { return s.Harm.LongestWait }
func waitBefore(s sample) float64     { return s.Harm.WaitBefore }
func waitAfter(s sample) float64      { return s.Harm.WaitAfter }
func busy(s sample) float64           { return s.Harm.Busy }

func orNever(seconds *float64) float64 {
	if seconds == nil {
		return math.Inf(1)
	}
	return *seconds
}

func secondsIf(d time.Duration, happened bool) *float64 {
	if !happened {
		return nil
	}
	return new(d.Seconds())
}

// inTrouble has p run job, which has trouble. Where the rate is to be set against
// that without trouble, a short run without any follows.
func (a *arena) inTrouble(ctx context.Context, p *process, f field, job contender.Job) (sample, error) {
	t := job.Trouble
	if job.Limit = t.Cut; f.plan.Load > 0 {
		return a.fedInTrouble(ctx, p, f.plan, job)
	}
	if t.MaxAttempts > 0 {
		dead, err := a.cluster.NewTopic(ctx, 1)
		if err != nil {
			return sample{}, err
		}
		job.DeadLetters = dead.Name
	}
	trace, err := p.do(ctx, job)
	if err != nil {
		return sample{}, err
	}
	s := newSample(f.plan, trace, p.peakMiB())
	s.Efficiency, s.Harm = 0, measureHarm(f.plan, trace)

	switch t.Kind {
	case workload.Outage:
		s.Harm.DeadLetters, err = a.cluster.Count(ctx, job.DeadLetters)
	case workload.Stuck, workload.Hang:
		job.Group, job.Trouble, job.Limit = a.cluster.NewGroup(), t.Calm(), t.Cut/5
		if trace, err = p.do(ctx, job); err == nil {
			calm := f.plan.Progress(trace)
			s.Harm.CalmRate = calm.Rate(0, calm.End)
		}
	}
	return s, err
}

// fedInTrouble is inTrouble for records that arrive steadily.
func (a *arena) fedInTrouble(ctx context.Context, p *process, plan *workload.Plan, job contender.Job) (sample, error) {
	trace, sent, err := a.fed(ctx, p, plan, job)
	if err != nil {
		return sample{}, err
	}
	t, s := plan.Trouble, newSample(plan, trace, p.peakMiB())
	s.Efficiency, s.Harm = 0, measureHarm(plan, trace)
	waited := func(q float64, from, until time.Duration) float64 {
		return workload.Quantile(trace.Waits(trace.SentBetween(sent, from, until)), q).Seconds()
	}
	s.Harm.LongestWait, s.Harm.Busy = waited(1, 0, t.Cut), trace.Busy(t.Cut/4, t.Cut*3/4)/float64(plan.Concurrency)
	if t.Deploy > 0 {
		s.Harm.WaitBefore, s.Harm.WaitAfter = waited(0.99, 0, t.Deploy), waited(0.99, t.Deploy, t.Cut)
	}
	return s, nil
}

// measureHarm gives the figures that come from the trace alone.
func measureHarm(plan *workload.Plan, trace workload.Trace) harm {
	t, progress := plan.Trouble, plan.Progress(trace)
	h := harm{
		Healthy: progress.Healthy, Meanwhile: progress.By(t.Until), Rate: progress.Rate(max(t.From, t.Settled), t.Until),
		FailedCalls: trace.Failed, First: secondsIf(progress.First()), Recovery: secondsIf(progress.Recovery(t)),
		AllFinished: secondsIf(progress.End, trace.Cut == 0),
	}
	if t.Kind == workload.Stuck {
		step := t.Cut / curvePoints
		h.StepSeconds = step.Seconds()
		for i := range time.Duration(curvePoints + 1) {
			h.Curve = append(h.Curve, progress.By(i*step))
		}
	}
	return h
}
