package main

import (
	"cmp"
	"image/color"
	"slices"

	"gonum.org/v1/plot"
	"gonum.org/v1/plot/plotter"
	"gonum.org/v1/plot/text"
	"gonum.org/v1/plot/vg"

	"github.com/sluice/sluice/integration/internal/workload"
)

const timelineWidth, timelineHeight vg.Length = 435, 280

var (
	troubleColor = color.RGBA{R: 0xfb, G: 0xee, B: 0xe6, A: 0xff}
	peerColors   = []color.Color{color.RGBA{R: 0xc8, G: 0x5a, B: 0x14, A: 0xff}, color.Gray{Y: 0x55}}
	peerDashes   = [][]vg.Length{{6, 3}, {2, 2}}
)

// stuckWorkloads lists the workloads with stuck keys that anybody has run.
func (all results) stuckWorkloads() []workload.Spec {
	return slices.DeleteFunc(all.workloads(), func(spec workload.Spec) bool {
		return spec.Trouble == nil || spec.Trouble.Kind != workload.Stuck
	})
}

// saveTimeline draws the healthy records finished over time, on each workload with
// stuck keys. Without any it writes nothing.
func saveTimeline(path string, all results) error {
	specs := all.stuckWorkloads()
	if len(specs) == 0 {
		return nil
	}
	return savePanels(path, all, specs, timelineWidth, timelineHeight, timeline)
}

// timeline has a line for each contender's median run.
func timeline(all results, spec workload.Spec) (*plot.Plot, error) {
	p := plot.New()
	p.Title.Text = spec.Name + ", " + spec.About + ": healthy records finished"
	p.Title.TextStyle.Font, p.Title.Padding = sans(11), 6
	p.X.Label.Text, p.Y.Label.Text = "seconds since the first call", "% of all healthy records"
	for _, axis := range []*plot.Axis{&p.X, &p.Y} {
		axis.Label.TextStyle.Font, axis.Tick.Label.Font, axis.Padding = sans(9), sans(9), 0
	}
	p.Legend.TextStyle.Font, p.Legend.Top, p.Legend.Padding, p.Legend.ThumbnailWidth = sans(9), true, 3, 24
	p.Legend.XOffs = -6

	const top = 125 // leaves room for the legend above the lines
	var lines []plot.Plotter
	var end float64
	peers := 0
	for e, r := range all.on(spec) {
		if len(r.Runs) == 0 {
			continue
		}
		runs := slices.SortedFunc(slices.Values(r.Runs), func(a, b sample) int { return cmp.Compare(meanwhile(a), meanwhile(b)) })
		h := runs[(len(runs)-1)/2].Harm
		var points plotter.XYs
		for i, n := range h.Curve {
			end = float64(i) * h.StepSeconds
			points = append(points, plotter.XY{X: end, Y: 100 * float64(n) / float64(h.Healthy)})
		}
		line, err := plotter.NewLine(points)
		if err != nil {
			return nil, err
		}
		line.Color, line.Width = ownColor, 2
		if e.name != sluice {
			line.Color, line.Dashes, line.Width = peerColors[peers%len(peerColors)], peerDashes[peers%len(peerDashes)], 1.5
			peers++
		}
		lines = append(lines, line)
		p.Legend.Add(e.title, line)
	}

	// The runs may have been shrunk, and the trouble with them.
	until := end * spec.Trouble.Until.Seconds() / spec.Trouble.Cut.Seconds()
	shade, err := plotter.NewPolygon(plotter.XYs{{}, {X: until}, {X: until, Y: top}, {Y: top}})
	if err != nil {
		return nil, err
	}
	shade.Color, shade.LineStyle.Color = troubleColor, troubleColor
	note, err := plotter.NewLabels(plotter.XYLabels{XYs: plotter.XYs{{X: until / 2, Y: 112}}, Labels: []string{"stuck until the shading ends"}})
	if err != nil {
		return nil, err
	}
	note.TextStyle[0].Font, note.TextStyle[0].XAlign = sans(9), text.XCenter
	p.Add(shade, note)
	p.Add(lines...)

	var ticks plot.ConstantTicks
	for percent := 0.0; percent <= 100; percent += 25 {
		ticks = append(ticks, plot.Tick{Value: percent, Label: number(percent)})
	}
	p.Y.Tick.Marker = ticks
	return p, nil
}
