package report

import (
	"fmt"
	"maps"
	"math"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/dustin/go-humanize"
)

const (
	none   = "–"
	noRows = "Not measured.\n"
)

func details(shapes []*Shape) (text string) {
	for _, shape := range shapes {
		text += shape.Markdown()
	}
	return text
}

func (r *Report) Preamble() string {
	text := r.Setting + "\n\n"
	if len(r.Missing) > 0 {
		text += "Missing: " + plain(strings.Join(r.Missing, "; ")) + ".\n\n"
	}
	return text
}

type column struct {
	title string
	cell  func(*Result) string
}

func (s *Shape) Markdown() string {
	columns := s.columns()
	rows := make([][]string, 1+len(s.Results))
	for _, c := range columns {
		rows[0] = append(rows[0], c.title)
		for i, result := range s.Results {
			rows[1+i] = append(rows[1+i], c.cell(result))
		}
	}
	var causes string
	for _, r := range s.where(func(r *Result) bool { return r.Failures() > 0 }) {
		commonest := slices.MaxFunc(slices.Sorted(maps.Keys(r.Errors)), func(a, b string) int { return r.Errors[a] - r.Errors[b] })
		causes += fmt.Sprintf("- %s: %s (%s)\n\n", plain(r.Subject), plain(commonest), count(r.Errors[commonest]))
	}
	return fmt.Sprintf("### %s\n\n%s. %s\n\n%s\n%s", s.Name, s.Title, s.Method, table(rows), causes)
}

var samples = column{"Samples", func(r *Result) string { return count(int(r.latency.TotalCount())) }}

// columns leaves out a figure that no subject has.
func (s *Shape) columns() []column {
	columns := []column{{"Subject", func(r *Result) string { return plain(r.Subject) }}}
	add := func(metrics ...Metric) {
		for _, m := range metrics {
			if len(s.where(func(r *Result) bool { return !math.IsNaN(m.value(r)) })) > 0 {
				columns = append(columns, column{m.name + ", " + m.unit, func(r *Result) string { return number(m.value(r)) }})
			}
		}
	}
	switch s.Family {
	case Tail:
		add(p50, P99, p999, CPU, neighbourRate, neighbourTime)
		columns = append(columns, column{"Added p99, µs", func(r *Result) string { return number(s.added(P99, r)) }}, samples)
	case Cost:
		columns = append(columns, column{"Generator", func(r *Result) string { return r.Generator }})
		add(CPU, rate, p50, P99)
	case Transfer:
		add(Flow, Metric{name: "CPU", unit: "µs for a MiB", of: CPU.of})
	case Memory:
		add(Idle, Held, kernel, Each, Peak)
	}
	return append(columns, column{"Errors", func(r *Result) string { return count(r.Failures()) }})
}

func count(n int) string { return humanize.Comma(int64(n)) }

// number gives three significant figures, or none for what was not measured.
func number(value float64) string {
	switch {
	case math.IsNaN(value):
		return none
	case value < 0:
		return "−" + number(-value)
	case value < 9.995:
		return fmt.Sprintf("%.2f", value)
	case value < 99.95:
		return fmt.Sprintf("%.1f", value)
	}
	unit := math.Pow(10, max(0, math.Floor(math.Log10(value))-2))
	return humanize.Comma(int64(math.Round(value/unit) * unit))
}

func (s spread) times() string {
	if !s.known() {
		return none
	}
	return number(s.median) + "×"
}

func (s spread) withRange(unit string) string {
	if !s.known() {
		return none
	}
	return fmt.Sprintf("%s%s (%s to %s)", number(s.median), unit, number(s.low), number(s.high))
}

// plain keeps a name or a peer's words from being read as markup.
var plain = strings.NewReplacer(`\`, `\\`, "|", `\|`, "*", `\*`, "<", `\<`, "[", `\[`, "`", "\\`", "\n", " ").Replace

// table pads its cells, so that it also reads well in a terminal.
func table(rows [][]string) string {
	if len(rows) < 2 {
		return noRows
	}
	widths := make([]int, len(rows[0]))
	for _, row := range rows {
		for i, cell := range row {
			widths[i] = max(widths[i], utf8.RuneCountInString(cell))
		}
	}
	var rule []string
	for _, width := range widths {
		rule = append(rule, strings.Repeat("-", width))
	}
	var text strings.Builder
	for _, row := range slices.Insert(rows, 1, rule) {
		for i, cell := range row {
			fmt.Fprintf(&text, "| %-*s ", widths[i], cell)
		}
		text.WriteString("|\n")
	}
	return text.String()
}
