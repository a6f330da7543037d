package status

import (
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/sluice/sluice/internal/report/printable"
	"github.com/sluice/sluice/parallel"
)

// This file puts figures, times and text from outside into words.

type integer interface{ int | int64 }

// grouped writes a count with commas.
func grouped[N integer](n N) string {
	digits := strconv.FormatInt(max(0, int64(n)), 10)
	for at := len(digits) - 3; at > 0; at -= 3 {
		digits = digits[:at] + "," + digits[at:]
	}
	return digits
}

// figure writes a rate, with decimals only where it is small.
func figure(f float64) string {
	if f >= 10 {
		return grouped(int64(f + 0.5))
	}
	return strconv.FormatFloat(max(0, f), 'g', 2, 64)
}

func counted[N integer](n N, one, many string) string {
	if n == 1 {
		return "1 " + one
	}
	return grouped(n) + " " + many
}

func plural[N integer](n N, noun string) string { return counted(n, noun, noun+"s") }

func are[N integer](n N, noun string) string { return counted(n, noun+" is", noun+"s are") }

func andMore(n int) string {
	if n == 0 {
		return ""
	}
	return " and " + grouped(n) + " more"
}

// sentence makes a phrase, which begins with a word of the page's own, fit to start one.
func sentence(phrase string) string { return strings.ToUpper(phrase[:1]) + phrase[1:] }

func quoted(name string) string { return "“" + printable.Text(name) + "”" }

func partitionName(p *parallel.PartitionStats) string {
	return fmt.Sprintf("%s/%d", p.Topic, p.Partition)
}

func recordName(at parallel.Position) string {
	return fmt.Sprintf("offset %d of %s/%d", at.Offset, at.Topic, at.Partition)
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

// clock writes a time of day, with its date unless that is today's.
func clock(t, now time.Time) string {
	if t, now = t.UTC(), now.UTC(); t.YearDay() != now.YearDay() || t.Year() != now.Year() {
		return t.Format("Jan 2 15:04 UTC")
	}
	return t.Format("15:04:05 UTC")
}

// text keeps an error's lines, and quotes those that hold anything invisible.
func text(s string) string {
	lines := strings.Split(strings.ReplaceAll(s, "\t", "    "), "\n")
	for i := range lines {
		lines[i] = printable.Text(lines[i])
	}
	return strings.Join(lines, "\n")
}

// states says in words what a record or a tenant is doing or waits for.
var states = map[string]string{
	"running": "running", "lane": "waiting for its turn", "backoff": "waiting to retry", "delay": "not due yet",
	"limit": "waiting for its key's limit", "window": "held back while calls fail",
	"token": "waiting for a limit", "worker": "waiting for a worker", "output": "writing output", "failed": "failed for good",
	"tenant": "waiting for its tenant", "down": "down", "behind": "behind", "catching_up": "catching up", stateFailing: "has failing lanes",
}
