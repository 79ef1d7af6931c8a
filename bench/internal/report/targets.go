package report

import (
	"fmt"
	"slices"

	"github.com/splitproxy/splitproxy/bench/internal/subject"
)

// The names of the shapes that have targets.
const (
	GRPC            = "grpc"
	WebClose        = "web-close"
	OnePort         = "chain-one-port"
	TwoPorts        = "chain-two-ports"
	Download        = "download"
	Upload          = "upload"
	WebSockets      = "websockets-2000"
	EventStreams    = "event-streams-2000"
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

	// TLS ends the name of a shape with TLS on both hops.
	TLS = "-tls"
)

// target bounds a figure of splitproxy's. The bound is on the figure itself if
// it has a unit, on its ratio to splitproxy's own in the shape base, or else on
// its ratio to the best peer's. With no limit, the figure is only reported.
type target struct {
	shape      string
	metric     metric
	limit      float64
	unit, base string
}

var targets = slices.Concat(
	cpuAndTail(GRPC, 0.75), cpuAndTail(GRPC+TLS, 0.8),
	cpuAndTail(WebHTTP1, 1), cpuAndTail(WebHTTP2, 1), cpuAndTail(WebClose, 1), cpuAndTail(WebHTTP1+TLS, 1), cpuAndTail(WebHTTP2+TLS, 1),
	cpuAndTail(Multiplexed, 0.62), cpuAndTail(MultiplexedGhz, 0.66), cpuAndTail(FanIn, 0.61), cpuAndTail(Paced, 0.79),
	[]target{
		{shape: BesideBulk, metric: p99, limit: 1},
		{shape: Large, metric: rate, limit: 1},
		{shape: OnePort, metric: rate, limit: 0.9, base: TwoPorts},
		{shape: OnePort + TLS, metric: rate, limit: 0.9, base: TwoPorts + TLS},
		{shape: Download, metric: rate, limit: 1},
		{shape: Upload, metric: rate, limit: 1},
		{shape: ManyWatches, metric: idle, limit: 16, unit: "MiB"},
		{shape: ManyWatches, metric: peak, limit: 64, unit: "MiB"},
		{shape: ManyWatches, metric: growth, limit: 10, base: FewWatches},
		{shape: ManyWatches, metric: cpu, limit: 1.05, base: FewWatches},
		{shape: ManyConnections, metric: held, limit: 50, unit: "MiB"},
		{shape: ManyConnections, metric: growth, limit: 10, base: FewConnections},
		{shape: ManyConnections, metric: cpu, limit: 1.05, base: FewConnections},
		{shape: ManyConnections + TLS, metric: held, unit: "MiB"},
		{shape: WebSockets, metric: each, limit: 16, unit: "KiB"},
		{shape: EventStreams, metric: each, limit: 16, unit: "KiB"},
	})

func cpuAndTail(shape string, cpuLimit float64) []target {
	return []target{{shape: shape, metric: cpu, limit: cpuLimit}, {shape: shape, metric: p99, limit: 1}}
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
	case t.limit == 0:
		return none
	case figure.low <= t.limit && t.limit <= figure.high:
		return tie
	case (figure.median > t.limit) == t.metric.higherIsBetter:
		return met
	}
	return missed
}

// Targets returns a table of verdicts for each splitproxy in frame mode.
func (r *Report) Targets() (text string) {
	for _, name := range r.ownNames() {
		if verdicts := r.targetTable(name); verdicts != noRows {
			text += fmt.Sprintf("## Targets for %s\n\n%s\n", plain(name), verdicts)
		}
	}
	return text
}

func (r *Report) ownNames() (names []string) {
	for _, shape := range r.Shapes {
		for _, result := range shape.Results {
			if result.Kind == subject.Splitproxy && !slices.Contains(names, result.Subject) {
				names = append(names, result.Subject)
			}
		}
	}
	return names
}

func (r *Report) targetTable(name string) string {
	rows := [][]string{{"Shape", "Target", "Against", "Measured", "Verdict"}}
	for _, t := range targets {
		if shape, result := r.find(t.shape, name); result != nil {
			rows = append(rows, r.judge(t, shape, result))
		}
	}
	return table(rows)
}

func (r *Report) judge(t target, shape *Shape, ours *Result) []string {
	unit, against, failures := "×", none, ours.Failures()
	var figure spread
	switch {
	case t.unit != "":
		figure, unit = t.metric.spread(ours), " "+t.unit
	case t.base != "":
		_, base := r.find(t.base, ours.Subject)
		if figure, against = t.metric.ratio(ours, base), t.base; base != nil {
			failures += base.Failures()
		}
	default:
		rival := shape.best(t.metric, subject.Peers...)
		if figure = t.metric.ratio(ours, rival); rival != nil {
			against = plain(rival.Subject)
		}
		for _, peer := range shape.Results {
			if slices.Contains(subject.Peers, peer.Kind) && peer.Failures() > 0 {
				against += "; " + plain(peer.Subject) + " had errors"
			}
		}
	}
	return []string{t.shape, t.describe(unit), against, figure.withQuartiles(unit), t.verdict(figure, failures)}
}

func (t target) describe(unit string) string {
	switch {
	case t.limit == 0:
		return t.metric.name
	case t.metric.higherIsBetter:
		return fmt.Sprintf("%s ≥ %g%s", t.metric.name, t.limit, unit)
	}
	return fmt.Sprintf("%s ≤ %g%s", t.metric.name, t.limit, unit)
}

// ratio is unknown if either is nil.
func (m metric) ratio(ours, theirs *Result) spread {
	if ours == nil || theirs == nil {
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
