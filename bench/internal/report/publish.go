package report

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/splitproxy/splitproxy/bench/internal/subject"
)

const endOfBlock = "<!-- end -->"

// Publish writes the run, less one subject, into the manual of the checkout at
// root: docs/results.md, the plot, and each block between <!-- bench:NAME -->
// and <!-- end --> in docs/performance.md and README.md.
func (r *Report) Publish(root, without string) error {
	public := &Report{Setting: r.Setting, Missing: r.Missing}
	for _, s := range r.Shapes {
		shape := *s
		shape.Results = slices.DeleteFunc(slices.Clone(s.Results), func(result *Result) bool { return result.Subject == without })
		public.Shapes = append(public.Shapes, &shape)
	}
	picture, err := public.plot()
	if err != nil {
		return err
	}
	blocks := map[string]string{
		"headline":   public.headline(),
		"targets":    public.Preamble() + public.targetTable(string(subject.Splitproxy)),
		"peer-wins":  public.peerWins(),
		"end-to-end": public.endToEnd(),
	}
	const intro = "# Results\n\n`make bench-docs` writes this page. [Performance](performance.md) has the targets and the method.\n\n"
	return errors.Join(
		os.WriteFile(filepath.Join(root, "docs", "results.md"), []byte(strings.TrimSuffix(intro+public.Preamble()+public.tables(), "\n")), 0o644),
		os.WriteFile(filepath.Join(root, "docs", plotFile), picture, 0o644),
		fillBlocks(filepath.Join(root, "docs", "performance.md"), blocks),
		fillBlocks(filepath.Join(root, "README.md"), blocks))
}

func fillBlocks(file string, blocks map[string]string) error {
	data, err := os.ReadFile(file)
	if err != nil {
		return err
	}
	text := string(data)
	for name, block := range blocks {
		start := "<!-- bench:" + name + " -->"
		before, rest, found := strings.Cut(text, start)
		if !found {
			continue
		}
		old, after, closed := strings.Cut(rest, endOfBlock)
		if !closed || strings.Contains(old, "<!--") {
			return fmt.Errorf("%s: %s has no %s", file, start, endOfBlock)
		}
		text = before + start + "\n" + block + "\n" + endOfBlock + after
	}
	return os.WriteFile(file, []byte(text), 0o644)
}
