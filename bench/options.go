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

	"github.com/splitproxy/splitproxy/bench/internal/path"
	"github.com/splitproxy/splitproxy/bench/internal/report"
	"github.com/splitproxy/splitproxy/bench/internal/subject"
)

type options struct {
	shapes   []shape
	subjects []subject.Subject
	// asked says that -subjects named them, which overrides each shape's own choice.
	asked   bool
	ingress subject.Subject
	missing []string

	rounds       int
	duration     time.Duration
	pin, profile bool
	out, docs    string
}

func parseOptions(args []string) (options, error) {
	var o options
	var names []string
	for _, f := range report.Families {
		names = append(names, string(f))
	}
	for _, s := range shapes {
		names = append(names, s.name)
	}
	flags := flag.NewFlagSet("bench", flag.ContinueOnError)
	shapeList := flags.String("shapes", "", "comma-separated `list` from "+strings.Join(names, ", ")+" (default all)")
	subjectList := flags.String("subjects", "", fmt.Sprintf("comma-separated `list` of KIND[:KEY=VALUE]..., with KIND from %v\n", subject.All)+
		"KEY is name (the row's label), bin (the program), or a VARIABLE of the environment")
	splitproxy := flags.String("splitproxy", "bin/splitproxy", "the `program` to measure")
	other := flags.String("baseline", "", "another splitproxy `program`, to measure beside it")
	flags.BoolVar(&o.profile, "profile", false, "write a CPU profile of splitproxy's last round in each shape")
	flags.StringVar(&o.docs, "docs", "", "write the results into the manual of the checkout in this `directory`")
	flags.IntVar(&o.rounds, "rounds", 0, "measured rounds for each subject (default the shape's own number)")
	flags.DurationVar(&o.duration, "duration", 0, "the length of a round (default the shape's own)")
	flags.BoolVar(&o.pin, "pin", true, "give the subject one core to itself")
	flags.StringVar(&o.out, "out", "bench/results", "the `directory` for results")
	if err := flags.Parse(args); err != nil {
		return o, err
	}
	switch {
	case flags.NArg() > 0:
		return o, fmt.Errorf("unexpected argument %q", flags.Arg(0))
	case o.rounds < 0 || o.duration < 0:
		return o, errors.New("-rounds and -duration must be positive")
	}
	o.asked = *subjectList != ""
	if err := o.chooseSubjects(list(*subjectList), *splitproxy, *other); err != nil {
		return o, err
	}
	chosen := list(*shapeList)
	for _, name := range chosen {
		if !slices.Contains(names, name) {
			return o, fmt.Errorf("unknown shape %q: choose from %s", name, strings.Join(names, ", "))
		}
		if o.docs != "" && !slices.Contains(report.Families, report.Family(name)) {
			return o, fmt.Errorf("-docs replaces the tables of whole families, and %q is not one of %v", name, report.Families)
		}
	}
	for _, s := range shapes {
		if slices.Contains(chosen, s.name) || slices.Contains(chosen, string(s.family)) || chosen == nil {
			o.addShape(s)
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
		specs = append(specs, string(subject.Splitproxy)+":name="+report.Baseline+":bin="+other)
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

// addShape names what is missing if the shape, or one of its generators, cannot run.
func (o *options) addShape(s shape) {
	s.rounds, s.duration = cmp.Or(o.rounds, s.rounds), cmp.Or(o.duration, s.duration)
	lacks := func(err error) bool {
		if err != nil {
			o.missing = append(o.missing, fmt.Sprintf("for the shape %s, %v", s.name, err))
		}
		return err != nil
	}
	s.generators = slices.DeleteFunc(slices.Clone(s.generators), func(name string) bool {
		_, err := exec.LookPath(name)
		return name != ownGenerator && lacks(err)
	})
	if s.family == report.Tail {
		found, err := subject.Parse(string(subject.Nginx), "")
		if lacks(err) {
			return
		}
		o.ingress = found[0]
	}
	if s.roundTrip > 0 {
		p, err := path.New(s.roundTrip)
		if lacks(err) {
			return
		}
		p.Close()
	}
	if len(s.generators) > 0 && len(o.subjectsOf(s)) > 0 {
		o.shapes = append(o.shapes, s)
	}
}

func (o *options) subjectsOf(s shape) []subject.Subject {
	return slices.DeleteFunc(slices.Clone(o.subjects), func(candidate subject.Subject) bool {
		return !s.suits(candidate.Kind) || !o.asked && !s.usual(candidate)
	})
}
