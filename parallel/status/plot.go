package status

import (
	"fmt"
	"strings"
	"time"

	"github.com/sluice/sluice/parallel"
)

// plot is one figure over the history, as the points of an SVG of 1,000 by 100.
type plot struct {
	// Line is empty until there are two samples.
	Line    string
	Caption string
}

// newPlot takes each value from a sample and the one before it.
func newPlot(history []parallel.Sample, value func(before, at parallel.Sample) float64) plot {
	if len(history) < 2 {
		return plot{Caption: "no history yet"}
	}
	values, peak := make([]float64, len(history)), 0.0
	for i := 1; i < len(history); i++ {
		values[i] = value(history[i-1], history[i])
		peak = max(peak, values[i])
	}
	values[0] = values[1]
	start := history[0].Time
	lasted := max(history[len(history)-1].Time.Sub(start), time.Second)
	var line strings.Builder
	for i, s := range history {
		fmt.Fprintf(&line, "%d,%.0f ", 1000*s.Time.Sub(start)/lasted, 98-96*values[i]/max(peak, 1e-9))
	}
	return plot{Line: line.String(), Caption: fmt.Sprintf("peak %s in %s", figure(peak), span(lasted))}
}

func rateBetween(before, at parallel.Sample) float64 { return trend{before, at}.rate() }

func remainingAt(_, at parallel.Sample) float64 { return float64(at.Remaining) }
