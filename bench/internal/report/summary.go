package report

import (
	"fmt"
	"slices"
	"strings"

	"github.com/splitproxy/splitproxy/bench/internal/subject"
)

// ours returns the first splitproxy in frame mode, or nil.
func (s *Shape) ours() *Result { return s.first(subject.Splitproxy) }

func (s *Shape) first(kind subject.Kind) *Result {
	if i := slices.IndexFunc(s.Results, func(r *Result) bool { return r.Kind == kind }); i >= 0 {
		return s.Results[i]
	}
	return nil
}

// toBest divides splitproxy's figure by the best peer's.
func (s *Shape) toBest(m metric) spread { return m.ratio(s.ours(), s.best(m, subject.Peers...)) }

// headline gives each proxy's CPU on the ingress shapes.
func (r *Report) headline() string {
	var rows [][]string
	for _, s := range r.Shapes {
		if s.Family != Ingress {
			continue
		}
		titles, row := []string{"CPU for a request, µs"}, []string{s.Title}
		for _, kind := range append([]subject.Kind{subject.Splitproxy}, subject.Peers...) {
			if result := s.first(kind); result != nil {
				titles, row = append(titles, plain(result.Subject)), append(row, s.marked(cpu, result))
			}
		}
		if rows == nil {
			rows = append(rows, append(titles, "To the best peer", "p99, to the best"))
		}
		rows = append(rows, append(row, s.toBest(cpu).times(), s.toBest(p99).times()))
	}
	return "With 50 requests in flight, each with an ingress's headers and a 1,500-byte token, on one core (`make bench-docs`):\n\n" + table(rows)
}

// peerWins lists each figure in which the best peer is ahead in at least three
// rounds of four.
func (r *Report) peerWins() string {
	rows := [][]string{{"Shape", "Figure", "Peer", "splitproxy, to the peer"}}
	for _, s := range r.Shapes {
		for _, m := range s.contested() {
			if ratio := s.toBest(m); m.higherIsBetter && ratio.high < 1 || !m.higherIsBetter && ratio.low > 1 {
				rows = append(rows, []string{s.Name, m.name, plain(s.best(m, subject.Peers...).Subject), ratio.times()})
			}
		}
	}
	if len(rows) == 1 {
		return "No peer was ahead.\n"
	}
	return table(rows)
}

func (s *Shape) contested() []metric {
	switch {
	case s.Name == BesideBulk:
		return []metric{p99, bulkRate}
	case s.Family == Transfer:
		return []metric{bulkRate, cpu}
	case s.Family == Memory:
		return []metric{held, cpu}
	case s.Family == CrossCheck:
		return nil
	}
	return []metric{cpu, p99}
}

// endToEnd shows the chain with and without a sidecar, and who spends what.
func (r *Report) endToEnd() string {
	rows := [][]string{{"Shape", "Sidecar", "Failed", "Requests/s", "p50 µs", "nginx µs", "Sidecar µs", "Server µs"}}
	for _, s := range r.Shapes {
		peer := s.best(cpu, subject.Peers...)
		for _, result := range []*Result{s.first(subject.Direct), s.ours(), peer} {
			if s.Family != Chain || result == nil {
				continue
			}
			row := []string{s.Name, plain(result.Subject), result.failedShare()}
			if result.Kind == subject.Direct {
				row[1] = "none"
			}
			for _, m := range []metric{rate, p50, ingressCPU, cpu, backendCPU} {
				row = append(row, number(m.spread(result).median))
			}
			rows = append(rows, row)
		}
	}
	return table(rows)
}

func (r *Result) failedShare() string {
	if r.Failures() == 0 {
		return "0"
	}
	return fmt.Sprintf("%.3g%%", 100*float64(r.Failures())/float64(r.Attempts))
}

// CrossChecks sets the ratios from our generator beside those from others.
func (r *Report) CrossChecks() string {
	rows := [][]string{{"Shape", "Our generator", "Other", "Its ratio"}}
	for i, s := range r.Shapes {
		if s.Family == CrossCheck && i > 0 {
			own := r.Shapes[i-1]
			rows = append(rows, []string{
				own.Name, own.toBest(cpu).withQuartiles("×"),
				strings.TrimPrefix(s.Name, own.Name+"-"), s.toBest(cpu).withQuartiles("×"),
			})
		}
	}
	if len(rows) == 1 {
		return ""
	}
	return "## CPU to the best peer, by generator\n\n" + table(rows) + "\n"
}
