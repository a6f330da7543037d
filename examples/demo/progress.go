package main

import (
	"fmt"
	"io"
	"strings"
	"time"

	"github.com/sluice/sluice/examples/internal/cli"
	"github.com/sluice/sluice/ordering"
	"github.com/sluice/sluice/parallel"
)

const barWidth = 30

// progress redraws one line on a terminal, and elsewhere prints one a second.
type progress struct {
	out     io.Writer
	columns int       // 0 unless out is a terminal
	shown   time.Time // zero until this run has shown a line
}

func newProgress(p cli.Process) *progress { return &progress{out: p.Stdout, columns: p.Columns()} }

func (p *progress) show(mode ordering.Mode, s parallel.Stats, total int) {
	finished := min(int(s.Finished), total)
	counts := fmt.Sprintf("%d/%d finished, %d running", finished, total, s.Running)
	switch {
	case p.columns > 0:
		filled := barWidth * finished / total
		line := fmt.Sprintf("%-9v [%-*s] %s", mode, barWidth, strings.Repeat("#", filled), counts)
		if len(line) >= p.columns {
			line = fmt.Sprintf("%-9v %s", mode, counts)
		}
		// A line that wrapped could not be redrawn.
		fmt.Fprintf(p.out, "\r%.*s\x1b[K", p.columns-1, line)
	case finished == total || time.Since(p.shown) >= time.Second:
		fmt.Fprintf(p.out, "%-9v %s\n", mode, counts)
	default:
		return
	}
	p.shown = time.Now()
}

func (p *progress) end() {
	if p.columns > 0 && !p.shown.IsZero() {
		fmt.Fprintln(p.out)
	}
	p.shown = time.Time{}
}
