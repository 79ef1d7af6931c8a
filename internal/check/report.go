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
	Results []row  `json:"results"`
}

type row struct {
	Result  string `json:"result"`
	Count   int    `json:"count"`
	Failure bool   `json:"failure"`
	kind    kind
}

func (t *tally) add(result outcome) {
	t.Sent++
	if result.kind != answered {
		t.Failed++
	}
	text := printable(result.text)
	i := slices.IndexFunc(t.Results, func(r row) bool { return r.Result == text })
	if i < 0 {
		i = len(t.Results)
		t.Results = append(t.Results, row{Result: text, Failure: result.kind != answered, kind: result.kind})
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

type report struct {
	diagnosis
	Summary string `json:"summary"`
	Note    string `json:"note,omitempty"`
	Web     *tally `json:"web"`
	GRPC    *tally `json:"grpc"`
}

func newReport(web, grpc *tally) report {
	r := report{diagnosis: diagnose(web, grpc), Web: web, GRPC: grpc}
	if r.diagnosis != healthy {
		r.Summary = fmt.Sprintf("%s: %d of %d requests failed", r.Verdict, web.Failed+grpc.Failed, web.Sent+grpc.Sent)
		return r
	}
	r.Summary = fmt.Sprintf("%s: no crossing seen in %d requests", r.Verdict, web.Sent+grpc.Sent)
	if !slices.ContainsFunc(web.Results, func(r row) bool { return strings.HasPrefix(r.Result, "HTTP 2") }) {
		r.Note = "No web request got a 2xx status. If the ingress answered them itself, they could not cross; try a URL that reaches the server."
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
