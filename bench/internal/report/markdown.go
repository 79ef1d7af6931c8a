package report

import (
	"cmp"
	"fmt"
	"maps"
	"math"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/dustin/go-humanize"

	"github.com/splitproxy/splitproxy/bench/internal/subject"
)

const (
	none   = "–"
	noRows = "Not measured.\n"
)

// proxies are the kinds that compete: all but no proxy and the TCP copy.
var proxies = append([]subject.Kind{subject.Splitproxy, subject.MessageMode}, subject.Peers...)

func (r *Report) markdown() string {
	return r.Preamble() + r.Targets() + r.CrossChecks() + "![Latency by percentile](" + plotFile + ")\n\n" + r.tables()
}

func (r *Report) tables() (text string) {
	for _, shape := range r.Shapes {
		text += shape.Markdown()
	}
	return text
}

// Preamble says what ran where, and what could not.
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

// Markdown returns the shape's table, and the causes of any errors.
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
	for _, result := range s.Results {
		if len(result.Errors) > 0 {
			causes += fmt.Sprintf("- %s: %s\n", plain(result.Subject), plain(result.causes()))
		}
	}
	if causes != "" {
		causes = "Commonest errors:\n\n" + causes + "\n"
	}
	return fmt.Sprintf("## %s\n\n%s\n\n%s\n%s", s.Name, s.Description, table(rows), causes)
}

func (s *Shape) columns() []column {
	name := column{"Subject", func(r *Result) string { return plain(r.Subject) }}
	failures := column{"Errors", func(r *Result) string {
		return humanize.Comma(int64(r.Failures())) + " in " + humanize.Comma(int64(r.Attempts))
	}}
	cost, others := s.column("CPU µs/call", cpu), median("Load µs/call", loadCPU)
	var figures []column
	switch {
	case s.Family == Memory:
		figures = []column{s.column("Idle MiB", idle), s.column("Held MiB", held), s.column("Each KiB", each), s.column("Peak MiB", peak), cost}
	case s.Family == Transfer:
		figures = []column{s.column("MiB/s", bulkRate), cost, others, highestPeak}
	case s.Family == CrossCheck:
		figures = []column{s.column("Calls/s", rate), cost, others}
	case s.Name == BesideBulk:
		// Nearly all the CPU goes to the download, so none is charged to a call.
		figures = append(s.latencies(), s.column("Bulk MiB/s", bulkRate), highestPeak)
	default:
		figures = append(s.latencies(), s.column("Calls/s", rate), cost, others, highestPeak)
	}
	return slices.Concat([]column{name}, figures, []column{failures})
}

func (s *Shape) latencies() []column {
	return []column{s.column("p50 µs", p50), s.column("p99 µs", p99), {"p99.9 µs", func(r *Result) string { return number(r.P999) }}}
}

var highestPeak = column{"Peak MiB", func(r *Result) string {
	return number(slices.Max(append(slices.DeleteFunc(peak.values(r), math.IsNaN), 0)))
}}

func median(title string, m metric) column {
	return column{title, func(r *Result) string { return number(m.spread(r).median) }}
}

// column shows the median and half the distance between the quartiles.
func (s *Shape) column(title string, m metric) column {
	return column{title, func(r *Result) string {
		figure := m.spread(r)
		if !figure.known() {
			return none
		}
		return fmt.Sprintf("%s ±%.0f%%", s.marked(m, r), 50*(figure.high-figure.low)/figure.median)
	}}
}

// marked gives the median. The best proxy's is bold, and so is each that ties
// with it and has no errors.
func (s *Shape) marked(m metric, r *Result) string {
	figure := m.spread(r)
	if slices.Contains(proxies, r.Kind) && r.Failures() == 0 && figure.known() && figure.overlaps(m.spread(s.best(m, proxies...))) {
		return "**" + number(figure.median) + "**"
	}
	return number(figure.median)
}

func (r *Result) causes() string {
	causes := slices.Sorted(maps.Keys(r.Errors))
	slices.SortStableFunc(causes, func(a, b string) int { return cmp.Compare(r.Errors[b], r.Errors[a]) })
	causes = causes[:min(len(causes), 3)]
	for i, cause := range causes {
		causes[i] = fmt.Sprintf("%s (%s)", cause, humanize.Comma(int64(r.Errors[cause])))
	}
	return strings.Join(causes, "; ")
}

// number gives three significant figures, or none for what was not measured.
func number(value float64) string {
	switch {
	case value == 0 || math.IsNaN(value):
		return none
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

func (s spread) withQuartiles(unit string) string {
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
