package report

import (
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strings"
)

const (
	endOfBlock    = "<!-- end -->"
	headlineIntro = "Latency is behind nginx, over that with no sidecar, ± the noise. CPU is for one request, under the less favourable generator. Ratios are taken round by round, so they may differ from the figures beside them (`make bench-docs`).\n\n"
)

var cellBorder = regexp.MustCompile(` +\| `)

func (r *Report) Write(dir string) error {
	encoded, err := json.MarshalIndent(r, "", "  ")
	if err := errors.Join(err, os.MkdirAll(dir, 0o755)); err != nil {
		return err
	}
	text := r.Preamble() + r.Summaries() + "## Each shape\n\n" + details(r.Shapes)
	return errors.Join(
		os.WriteFile(filepath.Join(dir, "results.json"), encoded, 0o644),
		os.WriteFile(filepath.Join(dir, "results.md"), []byte(text), 0o644),
		r.writePlot(dir))
}

// Publish writes each family of the run, less the baseline, into the manual of the
// checkout at root: its block between <!-- bench:FAMILY --> and <!-- end --> in two
// pages, and its rows in the README. What other families wrote stays.
func (r *Report) Publish(root string) error {
	public := &Report{Setting: r.Setting, Missing: r.Missing}
	for _, s := range r.Shapes {
		shape := *s
		shape.Results = s.where(func(r *Result) bool { return r.Subject != Baseline })
		public.Shapes = append(public.Shapes, &shape)
	}
	docs := filepath.Join(root, "docs")
	errs := []error{public.writePlot(docs), editBlock(filepath.Join(root, "README.md"), "headline", public.headline)}
	for _, f := range Families {
		if summary := public.summary(f); summary != "" {
			errs = append(errs,
				editBlock(filepath.Join(docs, "performance.md"), string(f), func(string) string { return public.Preamble() + summary }),
				editBlock(filepath.Join(docs, "results.md"), string(f), func(string) string { return public.Preamble() + details(public.family(f)) }))
		}
	}
	return errors.Join(errs...)
}

// headline keeps the old rows of a family that did not run.
func (r *Report) headline(old string) string {
	rows := [][]string{{"Figure", "splitproxy, µs", "Best peer, µs", "To that peer", "Target"}}
	for _, f := range []Family{Tail, Cost} {
		rows = append(rows, r.headlineRows(f)...)
		for line := range strings.Lines(old) {
			if len(r.family(f)) == 0 && strings.HasPrefix(line, "| "+headlineLabels[f]) {
				rows = append(rows, cellBorder.Split(strings.Trim(line, "| \n"), -1))
			}
		}
	}
	return headlineIntro + table(rows)
}

func editBlock(file, name string, edit func(old string) string) error {
	data, err := os.ReadFile(file)
	if err != nil {
		return err
	}
	start := "<!-- bench:" + name + " -->"
	before, rest, _ := strings.Cut(string(data), start)
	old, after, closed := strings.Cut(rest, endOfBlock)
	if !closed || strings.Contains(old, "<!--") {
		return fmt.Errorf("%s has no block from %s to %s", file, start, endOfBlock)
	}
	return os.WriteFile(file, []byte(before+start+"\n"+strings.TrimSpace(edit(old))+"\n\n"+endOfBlock+after), 0o644)
}
