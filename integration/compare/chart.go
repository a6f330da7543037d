package main

import (
	"bytes"
	"image/color"
	"math"
	"os"

	"gonum.org/v1/plot"
	"gonum.org/v1/plot/font"
	"gonum.org/v1/plot/plotter"
	"gonum.org/v1/plot/text"
	"gonum.org/v1/plot/vg"
	"gonum.org/v1/plot/vg/draw"
	"gonum.org/v1/plot/vg/vgsvg"

	"github.com/sluice/sluice/integration/internal/workload"
)

const (
	chartColumns                      = 3
	panelWidth, panelHeight vg.Length = 290, 145
)

var (
	ownColor   = color.RGBA{R: 0x1f, G: 0x6f, B: 0xd0, A: 0xff}
	otherColor = color.RGBA{R: 0xb4, G: 0xbc, B: 0xc6, A: 0xff}
)

func sans(size vg.Length) font.Font {
	return font.Font{Typeface: "Liberation", Variant: "Sans", Size: size}
}

// saveChart draws a panel for each workload, each on a scale of its own.
func saveChart(path string, all results) error {
	return savePanels(path, all, all.workloads(), panelWidth, panelHeight, panel)
}

// savePanels writes an SVG file with a panel of that size for each of specs.
func savePanels(path string, all results, specs []workload.Spec, width, height vg.Length, panel func(results, workload.Spec) (*plot.Plot, error)) error {
	tiles := draw.Tiles{
		Cols: min(chartColumns, len(specs)), Rows: (len(specs) + chartColumns - 1) / chartColumns,
		PadX: 14, PadY: 18, PadTop: 10, PadBottom: 10, PadLeft: 10, PadRight: 10,
	}
	svg := vgsvg.New(width*vg.Length(tiles.Cols), height*vg.Length(tiles.Rows))
	canvas := draw.New(svg)
	canvas.SetColor(color.White) // or the text would vanish on a dark page
	canvas.Fill(canvas.Path())
	for i, spec := range specs {
		p, err := panel(all, spec)
		if err != nil {
			return err
		}
		p.Draw(tiles.At(canvas, i%chartColumns, i/chartColumns))
	}
	var content bytes.Buffer
	if _, err := svg.WriteTo(&content); err != nil {
		return err
	}
	return os.WriteFile(path, content.Bytes(), 0o644)
}

// panel has a bar for each contender's median, and a whisker over its runs.
func panel(all results, spec workload.Spec) (*plot.Plot, error) {
	shown, unit := figure(rate), "records/s"
	if spec.Trouble != nil {
		bar := viewOf(spec).bar
		unit = bar.name
		shown = func(s sample) float64 {
			if v := bar.figure(s); !math.IsInf(v, 1) {
				return v
			}
			return spec.Trouble.Cut.Seconds() // a time that did not come is drawn up to the cut
		}
	} else if spec.Load > 0 {
		shown, unit = wait, "p99 wait in ms, lower is better"
	}
	p := plot.New()
	p.Title.Text = spec.Name + ", " + spec.About + ": " + unit
	p.Title.TextStyle.Font, p.Title.Padding = sans(11), 6

	var names []string
	var labels plotter.XYLabels
	var whiskers struct {
		plotter.XYs
		plotter.XErrors
	}
	var longest float64
	for e, r := range all.on(spec) {
		y, median, most := float64(len(names)), r.median(shown), r.most(shown)
		least := r.least(shown)
		if len(r.Runs) == 0 {
			least, median, most = 0, 0, 0
		}
		bar, err := plotter.NewBarChart(plotter.Values{median}, 13)
		if err != nil {
			return nil, err
		}
		bar.Horizontal, bar.XMin, bar.LineStyle.Width, bar.Color = true, y, 0, otherColor
		if e.name == sluice {
			bar.Color = ownColor
		}
		p.Add(bar)
		names, longest = append(names, e.title), max(longest, most)
		whiskers.XYs = append(whiskers.XYs, plotter.XY{X: median, Y: y})
		whiskers.XErrors = append(whiskers.XErrors, struct{ Low, High float64 }{median - least, most - median})
		labels.XYs = append(labels.XYs, plotter.XY{X: most, Y: y})
		labels.Labels = append(labels.Labels, barLabel(spec, r, median))
	}
	ranges, err := plotter.NewXErrorBars(whiskers)
	if err != nil {
		return nil, err
	}
	ranges.CapWidth, ranges.Width = 4, 0.6
	values, err := plotter.NewLabels(labels)
	if err != nil {
		return nil, err
	}
	values.Offset.X = 4
	for i := range values.TextStyle {
		values.TextStyle[i].Font, values.TextStyle[i].YAlign = sans(9), text.YCenter
	}
	p.Add(ranges, values)

	p.NominalY(names...)
	p.Y.Tick.Label.Font = sans(9)
	p.Y.Scale = plot.InvertedScale{Normalizer: p.Y.Scale}
	p.Y.Min, p.Y.Max = -0.5, float64(len(names))-0.5
	p.HideX()
	p.X.Min, p.X.Max = 0, max(longest*1.05, 1)
	return p, nil
}

func barLabel(spec workload.Spec, r result, median float64) string {
	switch {
	case len(r.Runs) == 0:
		return r.Failure
	case spec.Restarts > 0:
		return number(median) + "; " + number(r.most(repeats)) + " repeats"
	case spec.Load > 0 && leftWaiting(spec, r), spec.Trouble != nil && math.IsInf(r.median(viewOf(spec).bar.figure), 1):
		return "over " + number(median)
	}
	return number(median)
}

// leftWaiting reports whether healthy records still waited when a run was cut off.
func leftWaiting(spec workload.Spec, r result) bool {
	return r.wasCut() && (spec.Trouble == nil || r.median(shareMeanwhile) < 100)
}
