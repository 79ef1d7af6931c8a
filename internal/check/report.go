package check

import (
	"encoding/json"
	"fmt"
	"io"
	"slices"
	"strings"
)

// tally counts one protocol's outcomes.
type tally struct {
	URL     string `json:"url"`
	Sent    int    `json:"sent"`
	Failed  int    `json:"failed"`
	Doubted int    `json:"in_doubt"`
	Results []row  `json:"results"`
}

type row struct {
	Result  string `json:"result"`
	Count   int    `json:"count"`
	Failure bool   `json:"failure"`
	Doubted bool   `json:"in_doubt"`
	kind    kind
}

func (t *tally) add(result outcome) {
	t.Sent++
	if result.kind.failed() {
		t.Failed++
	} else if result.kind == doubtful {
		t.Doubted++
	}
	i := slices.IndexFunc(t.Results, func(r row) bool { return r.Result == result.text && r.kind == result.kind })
	if i < 0 {
		i = len(t.Results)
		t.Results = append(t.Results, row{Result: result.text, Failure: result.kind.failed(), Doubted: result.kind == doubtful, kind: result.kind})
	}
	t.Results[i].Count++
	slices.SortStableFunc(t.Results, func(a, b row) int { return b.Count - a.Count })
}

func (t *tally) count(kinds ...kind) (n int) {
	for _, r := range t.Results {
		if slices.Contains(kinds, r.kind) {
			n += r.Count
		}
	}
	return n
}

func (t *tally) all(kinds ...kind) bool { return t.count(kinds...) == t.Sent }

// doubt returns the commonest doubtful result if they outnumber the sure ones. A
// few requests that slip past a gate or a cache are too few to show a crossing.
func (t *tally) doubt() string {
	if t.Doubted <= t.count(answered) {
		return ""
	}
	return t.Results[slices.IndexFunc(t.Results, func(r row) bool { return r.Doubted })].Result
}

type report struct {
	diagnosis
	Summary string `json:"summary"`
	Note    string `json:"note,omitempty"`
	Web     *tally `json:"web"`
	GRPC    *tally `json:"grpc"`
}

func newReport(web, grpc *tally, throughKong bool) report {
	r := report{diagnosis: diagnose(web, grpc, throughKong), Web: web, GRPC: grpc}
	sent, reached := web.Sent+grpc.Sent, web.count(answered)+grpc.count(answered)
	switch r.Verdict {
	case healthy.Verdict:
		r.Summary = fmt.Sprintf("%s: no crossing seen in %d requests", r.Verdict, reached)
		if reached < sent {
			r.Note = fmt.Sprintf("Another %d may not have reached the server, and do not count.", sent-reached)
		}
	case inconclusive:
		r.Summary = fmt.Sprintf("%s: %d of %d requests may not have reached the server", r.Verdict, sent-reached, sent)
	default:
		r.Summary = fmt.Sprintf("%s: %d of %d requests failed", r.Verdict, web.Failed+grpc.Failed, sent)
		r.Note = doubts(web, grpc)
	}
	return r
}

func (r report) write(out io.Writer, asJSON bool) error {
	if asJSON {
		encoder := json.NewEncoder(out)
		encoder.SetIndent("", "  ")
		return encoder.Encode(r)
	}
	text := r.Web.table("web") + r.GRPC.table("gRPC") + "\n" + r.Summary + "\n" +
		paragraph("Likely cause:", r.Cause) + paragraph("Cure:", r.Cure) + paragraph("Note:", r.Note)
	_, err := io.WriteString(out, text)
	return err
}

func (t *tally) table(protocol string) string {
	var text strings.Builder
	fmt.Fprintf(&text, "%s %s: %d of %d failed\n", protocol, t.URL, t.Failed, t.Sent)
	for _, r := range t.Results {
		label := "answered"
		if r.Failure {
			label = "FAILED"
		} else if r.Doubted {
			label = "IN DOUBT"
		}
		fmt.Fprintf(&text, "%7d %-9s %s\n", r.Count, label, r.Result)
	}
	return text.String()
}

// paragraph leaves wrapping to the terminal, so that quoted errors stay searchable.
func paragraph(label, text string) string {
	if text == "" {
		return ""
	}
	return "\n" + label + " " + text + "\n"
}
