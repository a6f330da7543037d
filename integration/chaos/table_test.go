//go:build integration

package chaos

import (
	"fmt"
	"io"
	"slices"
	"strings"
	"text/tabwriter"

	"github.com/sluice/sluice/internal/testtools/history"
)

var columns = []string{
	"Fault", "Protocol", "Mode", "Rounds", "Records", "Lost", "Out of order", "Overlaps", "Repeats", "Bad commits",
	"Bad output", "Replays", "Fenced", "Moved, ms", "Kept, ms", "Hand-over, ms", "Result",
}

// cells returns the columns from Records to Hand-over.
func (v verdict) cells(fenced int) (cells []string) {
	for _, n := range []int{
		v.records, v.calls.Count(history.Loss), v.calls.Count(history.Order), v.calls.Count(history.Overlap),
		v.calls.Count(history.Repeat), v.calls.Count(history.Rewind), len(v.output.Violations), v.calls.Replays, fenced,
	} {
		cells = append(cells, fmt.Sprint(n))
	}
	return append(cells, v.moved.String(), v.kept.longest(), v.handOvers.String())
}

// String gives the median and the longest, in milliseconds.
func (d durations) String() string {
	if len(d) == 0 {
		return "-"
	}
	return fmt.Sprint(d.median().Milliseconds(), " / ", d.longest())
}

func (d durations) longest() string {
	if len(d) == 0 {
		return "-"
	}
	return fmt.Sprint(slices.Max(d).Milliseconds())
}

// printTable writes Markdown that also lines up in a terminal.
func printTable(out io.Writer, rows [][]string) error {
	w := tabwriter.NewWriter(out, 0, 0, 1, ' ', 0)
	for _, row := range slices.Concat([][]string{columns, slices.Repeat([]string{"---"}, len(columns))}, rows) {
		fmt.Fprintf(w, "| %s\t|\n", strings.Join(row, "\t| "))
	}
	return w.Flush()
}
