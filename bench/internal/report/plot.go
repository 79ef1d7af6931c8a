package report

import (
	"bytes"
	"math"
	"os"
	"path/filepath"
	"slices"

	"github.com/wcharczuk/go-chart/v2"
	"github.com/wcharczuk/go-chart/v2/drawing"

	"github.com/splitproxy/splitproxy/bench/internal/subject"
)

const plotFile = "latency.png"

// The hues are Okabe and Ito's, which colour-blind readers can tell apart.
var colours = map[subject.Kind]string{
	subject.Direct: "aaaaaa", subject.Splitproxy: "d55e00", subject.MessageMode: "e69f00",
	subject.HAProxy: "0072b2", subject.Nghttpx: "cc79a7", subject.Nginx: "009e73",
}

// writePlot draws the first headline shape about the tail, if there is one. The x
// axis counts nines, and a line stops where too few samples are left beyond it.
func (r *Report) writePlot(dir string) error {
	i := slices.IndexFunc(r.Shapes, func(s *Shape) bool { return s.Family == Tail && s.Headline && len(s.where(plottable)) > 0 })
	if i < 0 {
		return nil
	}
	c := chart.Chart{
		Title: r.Shapes[i].Title + ", behind nginx", TitleStyle: chart.Style{FontSize: 13}, Width: 800, Height: 440,
		Background: chart.Style{Padding: chart.Box{Top: 44, Left: 170, Right: 16, Bottom: 12}},
	}
	for _, result := range r.Shapes[i].where(plottable) {
		line := chart.ContinuousSeries{Name: result.Subject, Style: chart.Style{StrokeColor: drawing.ColorFromHex(colours[result.Kind]), StrokeWidth: 2}}
		for step := 6; step <= 60; step++ {
			nines := float64(step) / 20
			if latency := percentile(result.latency, 100-100*math.Pow(10, -nines)); latency > 0 {
				line.XValues, line.YValues = append(line.XValues, nines), append(line.YValues, math.Log10(latency))
			}
		}
		c.Series = append(c.Series, line)
	}
	c.XAxis.Ticks = []chart.Tick{{Value: 0.3, Label: "p50"}, {Value: 1, Label: "p90"}, {Value: 2, Label: "p99"}, {Value: 3, Label: "p99.9"}}
	c.YAxis.ValueFormatter = func(y any) string { return number(math.Pow(10, y.(float64))) + " µs" }
	c.YAxisSecondary.Style.Hidden = true
	c.Elements = []chart.Renderable{chart.LegendLeft(&c)}
	var picture bytes.Buffer
	if err := c.Render(chart.PNG, &picture); err != nil {
		return err
	}
	return os.WriteFile(filepath.Join(dir, plotFile), picture.Bytes(), 0o644)
}

// plottable leaves out a subject whose line would hide that calls failed.
func plottable(r *Result) bool {
	return !r.Aside && r.Failures() == 0 && r.latency.TotalCount() >= 100
}
