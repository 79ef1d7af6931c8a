package report

import (
	"fmt"
	"slices"

	"github.com/splitproxy/splitproxy/bench/internal/subject"
)

func (r *Report) Summaries() (text string) {
	for _, f := range Families {
		if summary := r.summary(f); summary != "" {
			text += fmt.Sprintf("## %s\n\n%s\n", f, summary)
		}
	}
	return text
}

// summary returns a family's main figures and its verdicts, or "" if it did not run.
func (r *Report) summary(f Family) string {
	shapes := r.family(f)
	switch {
	case len(shapes) == 0:
		return ""
	case f == Tail:
		return addedLatency(shapes) + "\n" + verdicts(shapes) + handshakes(shapes)
	case f == Cost:
		return costs(shapes) + "\n" + verdicts(shapes)
	}
	return verdicts(shapes)
}

func addedLatency(shapes []*Shape) string {
	rows := [][]string{{"Shape", "Floor's p99 µs", "Added p50 µs", "Added p99 µs", "Added p99.9 µs", "Samples"}}
	for _, s := range shapes {
		floor, _ := s.floor(P99)
		for _, ours := range s.where((*Result).isTargeted) {
			rows = append(rows, []string{
				s.label(ours), number(floor), s.withNoise(p50, ours), s.withNoise(P99, ours), s.withNoise(p999, ours), samples.cell(ours),
			})
		}
	}
	return table(rows)
}

func (s *Shape) withNoise(m Metric, r *Result) string {
	_, noise := s.floor(m)
	if added := number(s.added(m, r)); added != none {
		return added + " ± " + number(noise)
	}
	return none
}

func handshakes(shapes []*Shape) string {
	rows := [][]string{{"nginx to", "Pages", "Handshakes", "Resumed", "Sidecar's CPU for a page, µs", "Added p50 µs"}}
	for _, s := range shapes {
		for _, r := range s.where(func(r *Result) bool { return r.Handshakes != nil }) {
			h := r.Handshakes
			rows = append(rows, []string{
				plain(r.Subject), count(h.Pages), count(h.Made), count(h.Resumed), number(CPU.value(r)), number(s.added(p50, r)),
			})
		}
	}
	if len(rows) == 1 {
		return ""
	}
	return "\n" + table(rows)
}

// costs has a column for each subject, and a row for each shape and generator.
func costs(shapes []*Shape) string {
	rows := [][]string{{"CPU for a request, µs"}}
	for _, s := range shapes {
		for _, r := range s.Results {
			if name := plain(r.Subject); r.Kind != subject.MessageMode && !slices.Contains(rows[0], name) {
				rows[0] = append(rows[0], name)
			}
		}
	}
	for _, s := range shapes {
		for _, r := range s.Results {
			if label := fmt.Sprintf("%s, under %s", s.Name, r.Generator); rows[len(rows)-1][0] != label {
				rows = append(rows, append([]string{label}, slices.Repeat([]string{none}, len(rows[0])-1)...))
			}
			if i := slices.Index(rows[0], plain(r.Subject)); i > 0 && r.Failures() > 0 {
				rows[len(rows)-1][i] = "errors"
			} else if i > 0 {
				rows[len(rows)-1][i] = number(CPU.value(r))
			}
		}
	}
	return table(rows)
}

// headlineLabels begin the rows of each family in the README.
var headlineLabels = map[Family]string{Tail: "Added p99: ", Cost: "CPU: "}

func (s *Shape) headlineRow(j judgement) []string {
	rival, target := " ("+s.against(j)+")", fmt.Sprintf("%g×, %s", j.Limit, j.verdict())
	if s.Family == Tail {
		return []string{
			headlineLabels[Tail] + s.Title, s.withNoise(P99, j.ours), number(s.added(P99, j.rival)) + rival, j.figure.times() + " its whole p99", target,
		}
	}
	// The first generator is the independent one.
	ratio := j.figure.times()
	if first := s.where(func(r *Result) bool { return r.Subject == j.ours.Subject })[0]; first != j.ours {
		ratio += "; " + s.apply(j.Target, first).figure.times() + " under " + first.Generator
	}
	return []string{
		headlineLabels[Cost] + s.Title + ", under " + j.ours.Generator, number(CPU.value(j.ours)), number(CPU.value(j.rival)) + rival, ratio, target,
	}
}

func (r *Report) headlineRows(f Family) (rows [][]string) {
	for _, s := range r.family(f) {
		for _, j := range s.judge(s.Targets[0]) {
			if s.Headline {
				rows = append(rows, s.headlineRow(j))
			}
		}
	}
	return rows
}
