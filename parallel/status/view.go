package status

import (
	"fmt"
	"html/template"
	"math"
	"os"
	"strconv"
	"strings"
	"time"

	"github.com/sluice/sluice/internal/report/printable"
	"github.com/sluice/sluice/parallel"
)

// maxPartitions is how many partitions the page lists unless it is asked for all.
const maxPartitions = 25

// view is what the template is given.
type view struct {
	report
	Answer  answer
	Options Options
	Host    string
	// Partitions are the worst of Stats.Partitions, or all of them.
	Partitions []parallel.PartitionStats
	Many, All  bool
	Style      template.CSS
	Script     template.JS
}

func newView(r report, a answer, opts Options, all bool) view {
	host, _ := os.Hostname() // the page does without
	v := view{
		report: r, Answer: a, Options: opts, Host: host,
		Partitions: r.Stats.Partitions, Many: len(r.Stats.Partitions) > maxPartitions, All: all,
		Style: template.CSS(style), Script: template.JS(script),
	}
	if v.Many && !all {
		v.Partitions = v.Partitions[:maxPartitions]
	}
	return v
}

var formats = template.FuncMap{
	"text":      text,
	"count":     func(n int) string { return grouped(int64(n)) },
	"count64":   grouped,
	"join":      strings.Join,
	"plural":    plural,
	"plusOne":   func(n int64) int64 { return n + 1 },
	"rate":      func(r float64) string { return strconv.FormatFloat(math.Round(r*1e4)/1e4, 'f', -1, 64) },
	"span":      span,
	"state":     func(state string) string { return states[state] },
	"condition": condition,
	"trouble":   trouble,
}

// states says in words what a record is doing or waits for.
var states = map[string]string{
	"running": "running", "lane": "waiting for its turn", "backoff": "waiting to retry", "delay": "not due yet",
	"limit": "waiting for its key's limit", "window": "waiting for the window",
	"token": "waiting for a limit", "worker": "waiting for a worker", "output": "writing output", "failed": "failed for good",
}

// text keeps an error's lines, and quotes those that hold anything invisible.
func text(s string) string {
	lines := strings.Split(strings.ReplaceAll(s, "\t", "    "), "\n")
	for i := range lines {
		lines[i] = printable.Text(lines[i])
	}
	return strings.Join(lines, "\n")
}

func condition(p parallel.PartitionStats) string {
	var words []string
	switch {
	case p.Draining:
		words = append(words, "being handed over")
	case p.PauseReason == "user":
		words = append(words, "paused")
	case held(p):
		words = append(words, "held up")
	case p.PauseReason == "backpressure":
		words = append(words, "buffer full")
	case p.Oldest != nil && p.Oldest.LastError != "":
		words = append(words, "has a failing lane")
	case p.Remaining == 0:
		words = append(words, "caught up")
	default:
		words = append(words, "working")
	}
	if k := p.Parked; k != nil && k.Lanes > 0 {
		words = append(words, plural(int64(k.Lanes), "lane")+" parked")
	}
	if k := p.Parked; k != nil && k.Obstacle != "" {
		words = append(words, k.Obstacle)
	}
	return strings.Join(words, ", ")
}

// grouped writes a count with commas.
func grouped(n int64) string {
	digits := strconv.FormatInt(max(0, n), 10)
	for at := len(digits) - 3; at > 0; at -= 3 {
		digits = digits[:at] + "," + digits[at:]
	}
	return digits
}

func plural(n int64, noun string) string {
	if n == 1 {
		return "1 " + noun
	}
	return grouped(n) + " " + noun + "s"
}

// span writes a duration in one or two units.
func span(d time.Duration) string {
	switch s := int64(max(0, d) / time.Second); {
	case s < 1:
		return "under 1 s"
	case s < 120:
		return fmt.Sprintf("%d s", s)
	case s < 2*3600:
		return fmt.Sprintf("%d min", s/60)
	case s < 48*3600:
		return fmt.Sprintf("%d h %d min", s/3600, s/60%60)
	default:
		return fmt.Sprintf("%d days %d h", s/86400, s/3600%24)
	}
}
