package report

import (
	"fmt"
	"slices"

	"github.com/splitproxy/splitproxy/bench/internal/subject"
)

// Target bounds a figure of splitproxy's: its ratio to the best of the kinds in
// Against, or with none the figure itself. With no Limit it is only reported.
type Target struct {
	Metric  Metric
	Limit   float64
	Against []subject.Kind
}

const (
	met        = "met"
	tie        = "tie"
	missed     = "**missed**"
	failed     = "**missed: calls failed**"
	unmeasured = "not measured"
)

type judgement struct {
	Target
	ours, rival *Result
	figure      spread
}

func (s *Shape) rivals(t Target, ours *Result) []*Result {
	return s.where(func(r *Result) bool {
		return slices.Contains(t.Against, r.Kind) && r.Generator == ours.Generator && !r.IsOurs() && !r.Aside
	})
}

func (s *Shape) apply(t Target, ours *Result) judgement {
	if t.Against == nil {
		return judgement{t, ours, nil, summarise(t.Metric.values(ours))}
	}
	rival := t.Metric.best(s.rivals(t, ours))
	return judgement{t, ours, rival, t.Metric.ratio(ours, rival)}
}

// judge gives one judgement for each splitproxy: that of the generator under
// which it does worst.
func (s *Shape) judge(t Target) (all []judgement) {
	for _, ours := range s.where((*Result).isTargeted) {
		j := s.apply(t, ours)
		if i := slices.IndexFunc(all, func(other judgement) bool { return other.ours.Subject == ours.Subject }); i < 0 {
			all = append(all, j)
		} else if j.worseThan(all[i]) {
			all[i] = j
		}
	}
	return all
}

func (j judgement) worseThan(other judgement) bool {
	if other.ours.Failures() > 0 {
		return false
	}
	return j.ours.Failures() > 0 || !other.figure.known() || j.Metric.better(other.figure.median, j.figure.median)
}

// verdict calls it a tie when the limit lies within the figure's range.
func (j judgement) verdict() string {
	switch {
	case j.ours.Failures() > 0:
		return failed
	case !j.figure.known():
		return unmeasured
	case j.Limit == 0:
		return none
	case j.figure.low <= j.Limit && j.Limit <= j.figure.high:
		return tie
	case j.Metric.better(j.figure.median, j.Limit):
		return met
	}
	return missed
}

func (t Target) unit() string {
	if t.Against == nil {
		return " " + t.Metric.unit
	}
	return "×"
}

func (t Target) describe() string {
	switch {
	case t.Limit == 0:
		return t.Metric.name
	case t.Metric.higherIsBetter:
		return fmt.Sprintf("%s ≥ %g%s", t.Metric.name, t.Limit, t.unit())
	}
	return fmt.Sprintf("%s ≤ %g%s", t.Metric.name, t.Limit, t.unit())
}

// verdicts has a row for each target. A baseline adds one to each shape: to be no
// worse than it.
func verdicts(shapes []*Shape) string {
	rows := [][]string{{"Shape", "Target", "Against", "Measured", "Verdict"}}
	if shapes[0].Family == Cost {
		rows[0] = append(rows[0], "tcp-copy to the same")
	}
	for _, s := range shapes {
		targets := s.Targets
		if slices.ContainsFunc(s.Results, func(r *Result) bool { return r.Subject == Baseline }) {
			targets = append(slices.Clone(targets), Target{targets[0].Metric, 1, []subject.Kind{subject.Splitproxy}})
		}
		for _, t := range targets {
			for _, j := range s.judge(t) {
				row := []string{s.label(j.ours), t.describe(), s.against(j), j.figure.withRange(t.unit()), j.verdict()}
				if s.Family == Cost {
					floor := CPU.best(s.rivals(Target{Against: []subject.Kind{subject.TCPCopy}}, j.ours))
					row = append(row, CPU.ratio(floor, j.rival).times())
				}
				rows = append(rows, row)
			}
		}
	}
	return table(rows)
}

func (s *Shape) label(ours *Result) string {
	label := s.Name
	if s.Family == Cost {
		label += ", under " + ours.Generator
	}
	if ours.Subject != string(subject.Splitproxy) {
		label += ", " + plain(ours.Subject)
	}
	return label
}

func (s *Shape) against(j judgement) string {
	text := none
	if j.rival != nil {
		text = plain(j.rival.Subject)
	}
	for _, r := range s.rivals(j.Target, j.ours) {
		if r.Failures() > 0 {
			text += "; " + plain(r.Subject) + " had errors"
		}
	}
	return text
}
