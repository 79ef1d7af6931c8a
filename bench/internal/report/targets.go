package report

import (
	"fmt"
	"slices"

	"github.com/splitproxy/splitproxy/bench/internal/subject"
)

// The names of the shapes that have targets.
const (
	Multiplexed     = "multiplexed"
	MultiplexedGhz  = "multiplexed-ghz"
	FanIn           = "fan-in"
	Paced           = "paced"
	BesideBulk      = "beside-bulk"
	Large           = "large"
	WebHTTP1        = "web-http1"
	WebHTTP2        = "web-http2"
	FewWatches      = "watches-1000"
	ManyWatches     = "watches-10000"
	FewConnections  = "connections-500"
	ManyConnections = "connections-5000"
)

// target bounds a figure of splitproxy's. The bound is on its ratio to the
// best of rivals, or to its own figure in the shape base, or else in MiB.
type target struct {
	shape  string
	metric metric
	limit  float64
	rivals []subject.Kind
	base   string
}

var (
	cPeers  = []subject.Kind{subject.HAProxy, subject.Nghttpx, subject.Nginx}
	goPeers = []subject.Kind{subject.Caddy, subject.Traefik}
)

var targets = []target{
	{shape: Multiplexed, metric: cpu, limit: 0.85, rivals: cPeers},
	{shape: Multiplexed, metric: p99, limit: 1, rivals: cPeers},
	{shape: MultiplexedGhz, metric: cpu, limit: 0.85, rivals: cPeers},
	{shape: MultiplexedGhz, metric: p99, limit: 1, rivals: cPeers},
	{shape: FanIn, metric: cpu, limit: 1, rivals: cPeers},
	{shape: FanIn, metric: p99, limit: 1, rivals: cPeers},
	{shape: Paced, metric: cpu, limit: 1, rivals: cPeers},
	{shape: Paced, metric: p99, limit: 1, rivals: cPeers},
	{shape: BesideBulk, metric: p99, limit: 1, rivals: cPeers},
	{shape: Large, metric: rate, limit: 1, rivals: cPeers},
	{shape: WebHTTP1, metric: cpu, limit: 0.8, rivals: goPeers},
	{shape: WebHTTP1, metric: p99, limit: 0.8, rivals: goPeers},
	{shape: WebHTTP2, metric: cpu, limit: 0.8, rivals: goPeers},
	{shape: WebHTTP2, metric: p99, limit: 0.8, rivals: goPeers},
	{shape: ManyWatches, metric: idle, limit: 20},
	{shape: ManyWatches, metric: peak, limit: 64},
	{shape: ManyWatches, metric: growth, limit: 10, base: FewWatches},
	{shape: ManyWatches, metric: cpu, limit: 1, base: FewWatches},
	{shape: ManyConnections, metric: growth, limit: 10, base: FewConnections},
	{shape: ManyConnections, metric: cpu, limit: 1, base: FewConnections},
}

// The verdicts.
const (
	met        = "met"
	tie        = "tie"
	missed     = "**missed**"
	failed     = "**missed: calls failed**"
	unmeasured = "not measured"
)

// verdict calls it a tie when the limit lies between the quartiles.
func (t target) verdict(figure spread, failures int) string {
	switch {
	case failures > 0:
		return failed
	case !figure.known():
		return unmeasured
	case figure.low <= t.limit && t.limit <= figure.high:
		return tie
	case (figure.median > t.limit) == t.metric.higherIsBetter:
		return met
	}
	return missed
}

// Targets returns a table of verdicts for each splitproxy in frame mode.
func (r *Report) Targets() string {
	var names []string
	for _, shape := range r.Shapes {
		for _, result := range shape.Results {
			if result.Kind == subject.Splitproxy && !slices.Contains(names, result.Subject) {
				names = append(names, result.Subject)
			}
		}
	}
	var text string
	for _, name := range names {
		rows := [][]string{{"Shape", "Target", "Against", "Measured", "Verdict", "To HAProxy", "To TCP copy"}}
		for _, t := range targets {
			if shape, result := r.find(t.shape, name); result != nil {
				rows = append(rows, r.judge(t, shape, result))
			}
		}
		if len(rows) > 1 {
			text += fmt.Sprintf("### Targets for %s\n\n%s\n", plain(name), table(rows))
		}
	}
	return text
}

func (r *Report) judge(t target, shape *Shape, ours *Result) []string {
	relation, unit, against := "≤", "×", none
	if t.metric.higherIsBetter {
		relation = "≥"
	}
	var figure spread
	switch {
	case t.rivals != nil:
		rival := shape.best(t.metric, t.rivals...)
		if figure = t.metric.ratio(ours, rival); rival != nil {
			against = plain(rival.Subject)
		}
	case t.base != "":
		_, base := r.find(t.base, ours.Subject)
		figure, against = t.metric.ratio(ours, base), t.base
	default:
		figure, unit = t.metric.spread(ours), " MiB"
	}
	row := []string{
		t.shape, fmt.Sprintf("%s %s %g%s", t.metric.name, relation, t.limit, unit), against,
		figure.withQuartiles(unit), t.verdict(figure, ours.Failures()), none, none,
	}
	if t.rivals != nil {
		row[5] = t.metric.ratio(ours, shape.best(t.metric, subject.HAProxy)).times()
		row[6] = t.metric.ratio(ours, shape.best(t.metric, subject.TCPCopy)).times()
	}
	return row
}

// ratio is unknown if theirs is nil.
func (m metric) ratio(ours, theirs *Result) spread {
	if theirs == nil {
		return summarise(nil)
	}
	return summarise(ratios(m.values(ours), m.values(theirs)))
}

func (r *Report) find(shapeName, subjectName string) (*Shape, *Result) {
	for _, shape := range r.Shapes {
		for _, result := range shape.Results {
			if shape.Name == shapeName && result.Subject == subjectName {
				return shape, result
			}
		}
	}
	return nil, nil
}
