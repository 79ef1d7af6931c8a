package main

import (
	"cmp"
	"errors"
	"flag"
	"fmt"
	"os/exec"
	"slices"
	"strings"
	"time"

	"github.com/splitproxy/splitproxy/bench/internal/report"
	"github.com/splitproxy/splitproxy/bench/internal/subject"
)

// options are the flags, with their names looked up.
type options struct {
	shapes   []shape
	subjects []subject.Subject
	// everySubject overrides each shape's own short list.
	everySubject bool
	ingress      subject.Subject
	missing      []string

	rounds                  int
	duration                time.Duration
	pin, profile            bool
	backend, ghz, out, docs string
}

// baseline labels the build that -baseline adds.
const baseline = "baseline"

func parseOptions(args []string) (options, error) {
	var o options
	var names, families []string
	for _, s := range shapes {
		names = append(names, s.name)
		families = append(families, string(s.family))
	}
	names = append(slices.Compact(families), names...)
	flags := flag.NewFlagSet("bench", flag.ContinueOnError)
	full := flags.Bool("full", false, "run every shape with every subject, not only the headline")
	shapeList := flags.String("shapes", "", "comma-separated `list` from "+strings.Join(names, ", "))
	subjectList := flags.String("subjects", "", fmt.Sprintf("comma-separated `list` of KIND[:KEY=VALUE]..., with KIND from %v\n", subject.All)+
		"KEY is name (the row's label), bin (the program), a VARIABLE of the environment,\nor an option of the peer's configuration, such as threads")
	splitproxy := flags.String("splitproxy", "bin/splitproxy", "the `program` to measure")
	other := flags.String("baseline", "", "another splitproxy `program`, to measure beside it")
	crossCheck := flags.Bool("cross-check", false, "repeat each ingress shape with h2load or wrk")
	flags.BoolVar(&o.profile, "profile", false, "write a CPU profile of splitproxy's last round in each shape")
	flags.StringVar(&o.docs, "docs", "", "write the results into the manual of the checkout in this `directory`")
	flags.StringVar(&o.ghz, "ghz", "bin/ghz", "the ghz `program`")
	flags.IntVar(&o.rounds, "rounds", 9, "measured rounds for each subject in each shape")
	flags.DurationVar(&o.duration, "duration", 500*time.Millisecond, "the length of a round")
	flags.StringVar(&o.backend, "backend", lightBackend, "`name` of the backend: "+lightBackend+" or "+grpcGoBackend)
	flags.BoolVar(&o.pin, "pin", true, "give the subject one core to itself")
	flags.StringVar(&o.out, "out", "bench/results", "the `directory` for results")
	if err := flags.Parse(args); err != nil {
		return o, err
	}
	switch {
	case flags.NArg() > 0:
		return o, fmt.Errorf("unexpected argument %q", flags.Arg(0))
	case o.rounds < 1 || o.duration <= 0:
		return o, errors.New("-rounds and -duration must be positive")
	case o.backend != lightBackend && o.backend != grpcGoBackend:
		return o, fmt.Errorf("unknown backend %q: choose %s or %s", o.backend, lightBackend, grpcGoBackend)
	}
	o.everySubject = *full || *subjectList != ""
	if err := o.chooseSubjects(list(*subjectList), *splitproxy, *other); err != nil {
		return o, err
	}
	chosen := list(*shapeList)
	for _, name := range chosen {
		if !slices.Contains(names, name) {
			return o, fmt.Errorf("unknown shape %q: choose from %s", name, strings.Join(names, ", "))
		}
	}
	for _, s := range shapes {
		if slices.Contains(chosen, s.name) || slices.Contains(chosen, string(s.family)) || chosen == nil && (*full || s.quick) {
			o.addShape(s)
			if *crossCheck && s.family == report.Ingress {
				o.addShape(s.crossCheck())
			}
		}
	}
	if o.shapes == nil {
		return o, fmt.Errorf("no shape can run with these subjects; missing: %q", o.missing)
	}
	return o, nil
}

func list(text string) []string {
	if text == "" {
		return nil
	}
	return strings.Split(text, ",")
}

func (o *options) chooseSubjects(specs []string, splitproxy, other string) error {
	if specs == nil {
		for _, kind := range subject.All {
			specs = append(specs, string(kind))
		}
	}
	if other != "" {
		specs = append(specs, string(subject.Splitproxy)+":name="+baseline+":bin="+other)
	}
	for _, spec := range specs {
		found, err := subject.Parse(spec, splitproxy)
		if errors.Is(err, subject.ErrMissing) {
			o.missing = append(o.missing, err.Error())
		} else if err != nil {
			return err
		}
		for _, s := range found {
			if slices.ContainsFunc(o.subjects, func(other subject.Subject) bool { return other.Name == s.Name }) {
				return fmt.Errorf("two subjects are named %q: add :name=LABEL to one", s.Name)
			}
			o.subjects = append(o.subjects, s)
		}
	}
	return nil
}

// addShape names what is missing if the shape cannot run.
func (o *options) addShape(s shape) {
	var err error
	if s.tool != "" {
		_, err = exec.LookPath(o.program(s.tool))
	} else if s.ingressPorts > 0 {
		var found []subject.Subject
		if found, err = subject.Parse(string(subject.Nginx), ""); err == nil {
			o.ingress = found[0]
		}
	}
	if err != nil {
		o.missing = append(o.missing, fmt.Sprintf("the shape %s, because %v", s.name, err))
	} else if len(o.subjectsOf(s)) > 0 {
		o.shapes = append(o.shapes, s)
	}
}

func (o *options) program(tool string) string {
	if tool == "ghz" {
		return o.ghz
	}
	return tool
}

// roundsOf numbers the first and the last round. Round 0 warms the subjects up,
// which is of no use where each round has a new process or moves a file.
func (o *options) roundsOf(s shape) (first, last int) {
	if s.holds() || s.plan.Transfers() {
		first = 1
	}
	return first, min(o.rounds, cmp.Or(s.maxRounds, o.rounds))
}

func (o *options) subjectsOf(s shape) []subject.Subject {
	return slices.DeleteFunc(slices.Clone(o.subjects), func(candidate subject.Subject) bool {
		wanted := o.everySubject || s.usual(candidate.Kind)
		return !wanted || !s.suits(candidate.Kind)
	})
}
