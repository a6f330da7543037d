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
	writeSpeed(&b, all)
	writeHarm(&b, all)
	b.WriteString(endMarker + p.after)
	return os.WriteFile(path, []byte(b.String()), 0o644)
}

// writeSettings says when and on what each workload was measured.
func writeSettings(b *strings.Builder, all results) {
	var settings []string
	measured := map[string][]string{}
	for _, r := range all {
		setting := r.Date + "; " + r.Setting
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

// writeGoals lists only those that are not met, since the tables have the figures of the others.
func writeGoals(b *strings.Builder, goals []goal) {
	fmt.Fprintf(b, "### Targets\n\n%s.\n\n", tally(goals))
	open := slices.DeleteFunc(goals, func(g goal) bool { return !g.target.Missed(g.value) })
	if len(open) == 0 {
		return
	}
	writeHead(b, "Not met", "Measured", "Target")
	for _, g := range open {
		writeRow(b, g.workload+": "+g.what, number(g.value), g.target.Text)
	}
	b.WriteString("\n")
}

// writeSpeed writes one table for all workloads without trouble.
func writeSpeed(b *strings.Builder, all results) {
	specs := slices.DeleteFunc(all.workloads(), func(spec workload.Spec) bool { return spec.Trouble != nil })
	if len(specs) == 0 {
		return
	}
	b.WriteString("### Good days\n\n")
	writeHead(b, "Contender", "Records/s", "Spread", "Efficiency", "CPU, µs/record", "Peak RSS, MiB")
	for _, spec := range specs {
		writeRow(b, specTitle(spec))
		for e, r := range all.on(spec) {
			spread := "-"
			if len(r.Runs) > 0 {
				spread = fmt.Sprintf("%.1f%%", 100*r.spread(rate)/r.median(rate))
			}
			writeRow(b, rowTitle(e, r, spec), number(r.median(rate)), spread, measured(r.median(efficiency)), number(r.median(cpu)), measured(r.median(peak)))
		}
	}
	b.WriteString("\n")
}

// writeHarm writes a table for each kind of trouble.
func writeHarm(b *strings.Builder, all results) {
	var last *view
	for _, spec := range all.workloads() {
		if spec.Trouble == nil {
			continue
		}
		v := viewOf(spec)
		if last == nil {
			b.WriteString("### Bad days\n")
		}
		if v == last {
			writeRow(b, specTitle(spec))
		} else {
			head := []string{specTitle(spec)}
			for _, c := range v.columns {
				head = append(head, c.name)
			}
			b.WriteString("\n")
			writeHead(b, append(head, "Peak RSS, MiB")...)
		}
		last = v
		for e, r := range all.on(spec) {
			cells := []string{rowTitle(e, r, spec)}
			for _, c := range v.columns {
				cells = append(cells, number(r.median(c.figure)))
			}
			writeRow(b, append(cells, measured(r.median(peak)))...)
		}
	}
	if last != nil {
		b.WriteString("\n")
	}
}

func specTitle(spec workload.Spec) string { return "**" + spec.Name + ": " + spec.About + "**" }

// rowTitle is the contender's title, with what the reader must know of its runs.
func rowTitle(e entrant, r result, spec workload.Spec) string {
	var remarks []string
	add := func(applies bool, format string, values ...any) {
		if applies {
			remarks = append(remarks, fmt.Sprintf(format, values...))
		}
	}
	add(r.Tuning != "", "%s", r.Tuning)
	add(spec.Trouble == nil && r.median(wait) > 0, "p99 wait %s ms, from %s to %s", number(r.median(wait)), number(r.least(wait)), number(r.most(wait)))
	add(spec.Trouble == nil && r.wasCut(), "cut off")
	add(r.most(violations) > 0, "%s order violations", number(r.most(violations)))
	add(r.most(repeats) > 0, "%s repeats", number(r.most(repeats)))
	add(r.least(restarts) < float64(spec.Restarts), "only %s restarts", number(r.least(restarts)))
	add(r.Failure != "", "%s in run %d", r.Failure, len(r.Runs)+1)
	if remarks == nil {
		return e.title
	}
	return e.title + " (" + strings.Join(remarks, "; ") + ")"
}

// writeHead begins a table whose columns after the first are numbers.
func writeHead(b *strings.Builder, cells ...string) {
	writeRow(b, cells...)
	b.WriteString("|---|" + strings.Repeat("--:|", len(cells)-1) + "\n")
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
