package main

import (
	"errors"
	"io"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/sluice/sluice/integration/internal/contender"
	"github.com/sluice/sluice/integration/internal/workload"
)

func TestGoContendersMeetEveryKindOfTrouble(t *testing.T) {
	dir := runOnKfake(t, "-run w8,w9,w10,w11 -contenders sluice,hash-lanes,per-partition -shrink 50")
	all, err := loadResults(filepath.Join(dir, resultsFile))
	if err != nil || len(all) != 4*2 {
		t.Fatalf("got %d results, %v; want sluice and hash lanes on each workload", len(all), err)
	}
	for _, spec := range all.workloads() {
		for e, r := range all.on(spec) {
			if len(r.Runs) != 1 {
				t.Fatalf("%s on %s: %+v", e.name, spec.Name, r)
			}
			s, kind := r.Runs[0], spec.Trouble.Kind
			if s.Violations > 0 || s.Repeats > 0 || (s.Harm.FailedCalls == 0) != (kind == workload.Burst) ||
				3*s.Harm.DeadLetters > s.Harm.FailedCalls || (s.Harm.Curve != nil) != (kind == workload.Stuck) {
				t.Errorf("%s on %s: %+v", e.name, spec.Name, s)
			}
		}
	}
	if lanes := all.of(workload.W8, hashLanes).median(shareMeanwhile); lanes >= 100 {
		t.Errorf("hash lanes finished %v%% of the healthy records, though some share the stuck key's lane", lanes)
	}
	if !strings.Contains(read(t, dir, pageFile), timelineFile) || !strings.Contains(read(t, dir, timelineFile), "Hash lanes") {
		t.Error("the page shows no timeline with the contenders")
	}
}

func TestGoContendersMeetATenantsTrouble(t *testing.T) {
	dir := runOnKfake(t, "-run w13,w14,w15 -contenders sluice,hash-lanes -shrink 10")
	all, err := loadResults(filepath.Join(dir, resultsFile))
	if err != nil || len(all) != 3*2 {
		t.Fatalf("got %d results, %v; want sluice and hash lanes on each workload", len(all), err)
	}
	for _, spec := range all.workloads() {
		for e, r := range all.on(spec) {
			if len(r.Runs) != 1 {
				t.Fatalf("%s on %s: %+v", e.name, spec.Name, r)
			}
			h := r.Runs[0].Harm
			if (h.FailedCalls == 0) != (spec.Trouble.Kind == workload.Burst) || (h.LongestWait > 0) != (spec.Load > 0) ||
				(min(h.WaitBefore, h.WaitAfter) > 0) != (spec.Trouble.Deploy > 0) || h.Busy > 1 {
				t.Errorf("%s on %s: %+v", e.name, spec.Name, h)
			}
		}
		if lanes := all.of(spec, hashLanes).median(shareMeanwhile); lanes >= 100 {
			t.Errorf("%s: hash lanes finished %v%% of the healthy records, though they share lanes with the tenant in trouble", spec.Name, lanes)
		}
	}
}

func TestWhatNeverHappensMissesItsTarget(t *testing.T) {
	all := results{{Workload: workload.W9.Name, Contender: sluice, Runs: []sample{{Harm: harm{Healthy: 1}}}}}
	if g := all.goals()[0]; g.verdict() != "MISSED" || number(g.value) != "not by the cut" {
		t.Errorf("got %+v", g)
	}
}

func TestProcessThatGivesNoTraceHasFailed(t *testing.T) {
	for script, want := range map[string]string{
		"echo java.lang.OutOfMemoryError >&2": "ran out of memory",
		"exit 1":                              "crashed",
		"exec sleep 600":                      "stalled",
	} {
		p, err := startProcess(exec.Command("sh", "-c", "read job; "+script))
		if err != nil {
			t.Fatal(err)
		}
		if want == "stalled" {
			p.patience = time.Millisecond
		}
		_, err = p.do(t.Context(), contender.Job{})
		if failed, ok := errors.AsType[*failure](err); !ok || failed.what != want || !p.hasEnded() {
			t.Errorf("%s: got %v, want a process that has ended and %s", script, err, want)
		}
	}
}

func TestFailedContenderIsAResultAndTheRunGoesOn(t *testing.T) {
	t.Setenv(crashEnv, hashLanes)
	dir := runOnKfake(t, "-run w5,w6,w8 -contenders sluice,hash-lanes -runs 2 -shrink 500")
	page := read(t, dir, pageFile)
	if strings.Count(page, "| Hash lanes (crashed in run 1) | - |") != 3 || strings.Count(page, "\n| sluice ") != 3 || strings.Contains(page, "NaN") {
		t.Errorf("want a row for sluice and one for the crash on each workload, in\n%s", page)
	}
	if err := run(t.Context(), []string{"-redraw", "-dir", dir}, io.Discard); err != nil {
		t.Error(err)
	}
}
