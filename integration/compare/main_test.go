package main

import (
	"encoding/xml"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kfake"

	"github.com/sluice/sluice/integration/internal/kafka"
	"github.com/sluice/sluice/integration/internal/workload"
)

// crashEnv names a contender whose process ends as soon as it has started.
const crashEnv = "SLUICE_COMPARE_CRASH"

func TestMain(m *testing.M) {
	if name := os.Getenv(contenderEnv); name != "" && name == os.Getenv(crashEnv) {
		os.Exit(1)
	}
	serveIfContender()
	os.Exit(m.Run())
}

func read(t *testing.T, dir, name string) string {
	t.Helper()
	content, err := os.ReadFile(filepath.Join(dir, name))
	if err != nil {
		t.Fatal(err)
	}
	return string(content)
}

func write(t *testing.T, dir, name, content string) {
	t.Helper()
	if err := os.WriteFile(filepath.Join(dir, name), []byte(content), 0o600); err != nil {
		t.Fatal(err)
	}
}

// runOnKfake runs the comparison, and returns its folder.
func runOnKfake(t *testing.T, args string) string {
	t.Helper()
	cluster, err := kfake.NewCluster(kfake.NumBrokers(1))
	if err != nil {
		t.Fatal(err)
	}
	defer cluster.Close()
	t.Setenv(kafka.BrokersEnv, cluster.ListenAddrs()[0])
	dir := t.TempDir()
	if err := run(t.Context(), append(strings.Fields(args), "-dir", dir), io.Discard); err != nil {
		t.Fatal(err)
	}
	return dir
}

func TestGoContendersRunEveryKindOfWorkload(t *testing.T) {
	dir := runOnKfake(t, "-run w4,w5,w6,w7 -contenders sluice,hash-lanes,per-partition,poll -runs 1 -shrink 500 -limit 1m")
	all, err := loadResults(filepath.Join(dir, resultsFile))
	if err != nil || len(all) != 4*3+1 {
		t.Fatalf("got %d results, %v; want three for each workload, and the plain poll on W5", len(all), err)
	}
	for _, spec := range all.workloads() {
		for e, r := range all.on(spec) {
			if len(r.Runs) != 1 {
				t.Fatalf("%s on %s: %+v", e.name, spec.Name, r)
			}
			s := r.Runs[0]
			mayRepeat := spec.Restarts > 0 && e.name != sluice
			if s.Handled != spec.Shrunk(500).Records || s.Rate <= 0 || s.CPUMicros <= 0 || s.Violations > 0 ||
				s.Repeats > 0 && !mayRepeat || (s.WaitMillis > 0) != (spec.Load > 0) {
				t.Errorf("%s on %s: %+v", e.name, spec.Name, s)
			}
		}
	}
	var chart struct {
		Texts []string `xml:"g>text"`
	}
	if err := xml.Unmarshal([]byte(read(t, dir, chartFile)), &chart); err != nil || !slices.Contains(chart.Texts, "Hash lanes") {
		t.Errorf("the chart has the texts %q, %v; want the contenders", chart.Texts, err)
	}
}

func ran(spec workload.Spec, contender string, rates ...float64) result {
	r := result{Workload: spec.Name, Contender: contender}
	for _, rate := range rates {
		r.Runs = append(r.Runs, sample{Rate: rate, Efficiency: 0.9})
	}
	return r
}

func TestRerunReplacesOnlyItsOwnResults(t *testing.T) {
	dir := t.TempDir()
	write(t, dir, pageFile, "above\n"+beginMarker+"\nstale\n"+endMarker+"\nbelow\n")
	for _, newer := range []results{
		{ran(workload.W3, sluice, 1111), ran(workload.W4, sluice, 2222)},
		{ran(workload.W3, sluice, 3000, 3600, 3333)},
		{{Workload: workload.W7.Name, Contender: hashLanes, Runs: []sample{{Restarts: 5, Repeats: 7}, {Restarts: 5, Violations: 2}}}},
	} {
		if _, err := publish(dir, newer); err != nil {
			t.Fatal(err)
		}
	}
	page := read(t, dir, pageFile)
	for text, want := range map[string]bool{
		"above\n" + beginMarker: true, endMarker + "\nbelow\n": true, "stale": false,
		"1,111": false, "| sluice | 2,222 |": true, "| sluice | 3,333 | 18.0% |": true,
		"| Hash lanes (2 order violations; 7 repeats) |": true, "| W4: efficiency | 0.900 |": true, "W3: efficiency": false,
	} {
		if strings.Contains(page, text) != want {
			t.Errorf("has %q: want %v, in\n%s", text, want, page)
		}
	}
}

func TestTargetsAreMetMissedOrNotMeasured(t *testing.T) {
	all := results{
		ran(workload.W3, sluice, 95, 100, 105), ran(workload.W3, hashLanes, 109), // ahead, within the spread
		ran(workload.W4, sluice, 95, 100, 105), ran(workload.W4, hashLanes, 50), ran(workload.W4, parallelConsumer, 111),
		ran(workload.W5, sluice, 100), ran(workload.W5, plainPoll, 140),
	}
	var got []string
	for _, g := range all.goals() {
		got = append(got, g.workload+" "+g.what+": "+g.verdict())
	}
	want := []string{
		"W3 efficiency: met",
		"W3 rate / that of the fastest other (Hash lanes): met",
		"W3 rate / that of hash lanes: MISSED",
		"W4 efficiency: MISSED",
		"W4 rate / that of the fastest other (Parallel Consumer): MISSED",
		"W4 rate / that of hash lanes: met",
		"W5 rate / Parallel Consumer's: not measured",
		"W5 rate / that of plain PollFetches: met",
		"W5 rate / that of hash lanes: not measured",
	}
	if !slices.Equal(got, want) {
		t.Errorf("got\n%s\nwant\n%s", strings.Join(got, "\n"), strings.Join(want, "\n"))
	}
}

func TestBadInputIsNamedBeforeAnythingRuns(t *testing.T) {
	for _, c := range []struct{ args, file, want string }{
		{args: "-run w99", want: `"w99" is unknown`},
		{args: "-contenders decaton", want: `"decaton" is unknown, want some of sluice`},
		{args: "-runs 0", want: "-runs is 0"},
		{args: "-trouble-runs 0", want: "-trouble-runs is 0"},
		{args: "-limit 0", want: "-limit is 0s"},
		{args: "-shrink 10 -dir docs/", want: "would overwrite the published figures"},
		{args: "-dir missing", want: "no folder"},
		{args: "-redraw", want: "no results"},
		{args: "-redraw", file: resultsFile, want: "is not a results file"},
		{args: "-redraw", file: pageFile, want: "needs the line"},
	} {
		dir := t.TempDir()
		if c.file != "" {
			write(t, dir, c.file, "text")
		}
		err := run(t.Context(), append([]string{"-dir", dir}, strings.Fields(c.args)...), io.Discard)
		if err == nil || !strings.Contains(err.Error(), c.want) {
			t.Errorf("%+v: got %v", c, err)
		}
	}
}
