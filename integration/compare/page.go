package main

import (
	"errors"
	"fmt"
	"io/fs"
	"math"
	"os"
	"slices"
	"strings"

	"golang.org/x/text/language"
	"golang.org/x/text/message"

	"github.com/sluice/sluice/integration/internal/workload"
)

// The page's text between these two lines is generated.
const (
	beginMarker = "<!-- begin generated: make compare rewrites this part -->"
	endMarker   = "<!-- end generated -->"
)

// page is the hand-written text around the generated part.
type page struct{ before, after string }

// loadPage returns an empty page if there is no file yet.
func loadPage(path string) (page, error) {
	content, err := os.ReadFile(path)
	if errors.Is(err, fs.ErrNotExist) {
		return page{after: "\n"}, nil
	} else if err != nil {
		return page{}, err
	}
	before, rest, _ := strings.Cut(string(content), beginMarker)
	_, after, found := strings.Cut(rest, endMarker)
	if !found {
		return page{}, fmt.Errorf("%s needs the line %s and, after it, %s", path, beginMarker, endMarker)
	}
	return page{before, after}, nil
}

func (p page) save(path string, all results) error {
	var b strings.Builder
	fmt.Fprintf(&b, "%s%s\n\n![Each contender's main figure on each workload](%s)\n\n", p.before, beginMarker, chartFile)
	if len(all.stuckWorkloads()) > 0 {
		fmt.Fprintf(&b, "![Healthy records finished over time, while keys are stuck and after they recover](%s)\n\n", timelineFile)
	}
	writeSettings(&b, all)
	writeGoals(&b, all.goals())
	for _, spec := range all.workloads() {
		fmt.Fprintf(&b, "### %s: %s\n\n", spec.Name, spec.About)
		if spec.Trouble != nil {
			writeHarm(&b, all, spec)
		} else {
			writeSpeed(&b, all, spec)
		}
	}
	b.WriteString(endMarker + p.after)
	return os.WriteFile(path, []byte(b.String()), 0o644)
}

// writeSettings says when and on what each workload was measured.
func writeSettings(b *strings.Builder, all results) {
	var settings []string
	measured := map[string][]string{}
	for _, r := range all {
		if r.Failure != "" {
			continue // it has fewer runs, as its row says
		}
		setting := fmt.Sprintf("%s, runs: %d; %s", r.Date, len(r.Runs), r.Setting)
		if measured[setting] == nil {
			settings = append(settings, setting)
		}
		if !slices.Contains(measured[setting], r.Workload) {
			measured[setting] = append(measured[setting], r.Workload)
		}
	}
	for _, setting := range settings {
		var which string
		if len(settings) > 1 {
			which = " (" + strings.Join(measured[setting], ", ") + ")"
		}
		fmt.Fprintf(b, "Measured on %s%s.\n\n", setting, which)
	}
}

func writeGoals(b *strings.Builder, goals []goal) {
	fmt.Fprintf(b, "### Targets\n\n%s.\n\n", tally(goals))
	b.WriteString("| Workload | sluice's | Measured | Target | |\n|---|---|--:|---|---|\n")
	for _, g := range goals {
		writeRow(b, g.workload, g.what, number(g.value), g.target.Text, g.verdict())
	}
	b.WriteString("\n")
}

func writeSpeed(b *strings.Builder, all results, spec workload.Spec) {
	b.WriteString("| Contender | Records/s | Spread | Efficiency | p99 wait, ms | CPU, µs/record | Peak RSS, MiB | Order violations | Repeats |\n")
	b.WriteString("|---|--:|--:|--:|--:|--:|--:|--:|--:|\n")
	for e, r := range all.on(spec) {
		waited, spread := measured(r.median(wait)), "-"
		if len(r.Runs) > 0 {
			spread = fmt.Sprintf("%.1f%%", 100*r.spread(rate)/r.median(rate))
			if spec.Load > 0 {
				waited += " (" + number(r.least(wait)) + " to " + number(r.most(wait)) + ")"
			}
		}
		writeRow(b, rowTitle(e, r, spec), number(r.median(rate)), spread,
			measured(r.median(efficiency)), waited, number(r.median(cpu)), measured(r.median(peak)),
			number(r.most(violations)), number(r.most(repeats)))
	}
	b.WriteString("\n")
}

func writeHarm(b *strings.Builder, all results, spec workload.Spec) {
	columns := views[spec.Trouble.Kind].columns
	head := []string{"Contender"}
	for _, c := range columns {
		head = append(head, c.name)
	}
	head = append(head, "Peak RSS, MiB", "Order violations", "Repeats")
	writeRow(b, head...)
	b.WriteString("|---|" + strings.Repeat("--:|", len(head)-1) + "\n")
	for e, r := range all.on(spec) {
		cells := []string{rowTitle(e, r, spec)}
		for _, c := range columns {
			cells = append(cells, number(r.median(c.figure)))
		}
		writeRow(b, append(cells, measured(r.median(peak)), number(r.most(violations)), number(r.most(repeats)))...)
	}
	b.WriteString("\n")
}

// rowTitle is the contender's title, with what the reader must know of its runs.
func rowTitle(e entrant, r result, spec workload.Spec) string {
	var remarks []string
	if r.Tuning != "" {
		remarks = append(remarks, r.Tuning)
	}
	if e.isJava() && spec.Trouble != nil && spec.Trouble.MaxAttempts > 0 {
		remarks = append(remarks, "with a breaker in its handler")
	}
	if r.wasCut() && spec.Trouble == nil {
		remarks = append(remarks, "cut off")
	}
	if made := r.least(restarts); made < float64(spec.Restarts) {
		remarks = append(remarks, "restarts: "+number(made))
	}
	if r.Failure != "" {
		remarks = append(remarks, fmt.Sprintf("%s in run %d", r.Failure, len(r.Runs)+1))
	}
	if remarks == nil {
		return e.title
	}
	return e.title + " (" + strings.Join(remarks, "; ") + ")"
}

func writeRow(b *strings.Builder, cells ...string) {
	b.WriteString("| " + strings.Join(cells, " | ") + " |\n")
}

// measured is number for a figure that is zero where it does not apply.
func measured(v float64) string {
	if v == 0 {
		return "-"
	}
	return number(v)
}

// number gives about three digits, and all of a larger or whole number's.
func number(v float64) string {
	decimals := 0
	switch {
	case math.IsNaN(v):
		return "-"
	case math.IsInf(v, 1):
		return "not by the cut"
	case v == math.Trunc(v):
	case v < 1:
		decimals = 3
	case v < 10:
		decimals = 2
	case v < 100:
		decimals = 1
	}
	return message.NewPrinter(language.English).Sprintf(fmt.Sprintf("%%.%df", decimals), v)
}
