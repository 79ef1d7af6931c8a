// Package subject configures, starts and watches the programs that are measured.
package subject

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
)

// Kind is a program, in one of its modes.
type Kind string

const (
	Direct      Kind = "direct"
	TCPCopy     Kind = "tcp-copy"
	Splitproxy  Kind = "splitproxy"
	MessageMode Kind = "splitproxy-message"
	HAProxy     Kind = "haproxy"
	Nghttpx     Kind = "nghttpx"
	Nginx       Kind = "nginx"
)

// All lists the kinds in the order of the tables.
var All = []Kind{Direct, TCPCopy, Splitproxy, MessageMode, HAProxy, Nghttpx, Nginx}

var Peers = []Kind{HAProxy, Nghttpx, Nginx}

func (k Kind) IsOurs() bool { return k == Splitproxy || k == MessageMode }

// peer says how to find and run another proxy. Its configuration file follows args.
type peer struct {
	title, install, versionArg, config string
	args                               []string
}

var peers = map[Kind]peer{
	HAProxy: {"HAProxy", "haproxy", "-v", "haproxy.cfg", []string{"-db", "-f"}},
	Nghttpx: {"nghttpx", "nghttp2-proxy", "--version", "nghttpx.conf", []string{"--conf"}},
	Nginx:   {"nginx", "nginx", "-v", "nginx.conf", []string{"-p", ".", "-e", "stderr", "-c"}},
}

var ErrMissing = errors.New("not on PATH")

type Subject struct {
	Name string
	Kind Kind
	// Superseded marks the nginx on PATH, when NGINX_MAINLINE names another.
	Superseded bool
	program    string
	env        []string
}

// Parse reads KIND[:KEY=VALUE]... The key name labels the row, and bin chooses
// the program. A key in capitals is an environment variable. splitproxy is the
// program for splitproxy's own kinds.
func Parse(spec, splitproxy string) ([]Subject, error) {
	parts := strings.Split(spec, ":")
	s := Subject{Kind: Kind(parts[0])}
	if !slices.Contains(All, s.Kind) {
		return nil, fmt.Errorf("unknown subject %q: choose from %v", s.Kind, All)
	}
	for _, part := range parts[1:] {
		key, value, ok := strings.Cut(part, "=")
		switch {
		case !ok || key == "":
			return nil, fmt.Errorf("subject %q: %q is not KEY=VALUE", spec, part)
		case key == "name":
			s.Name = value
		case key == "bin":
			s.program = value
		case key == strings.ToUpper(key):
			s.env = append(s.env, part)
		default:
			return nil, fmt.Errorf("subject %q: unknown option %q", spec, key)
		}
	}
	if _, ok := peers[s.Kind]; ok {
		return s.installed()
	}
	s.Name = cmp.Or(s.Name, strings.Join(parts, " "))
	var err error
	switch s.Kind {
	case TCPCopy:
		s.program, err = os.Executable()
	case Splitproxy, MessageMode:
		s.program, err = locate(cmp.Or(s.program, splitproxy))
	}
	return []Subject{s}, err
}

var versionPattern = regexp.MustCompile(`\d+\.\d+\.\d+`)

// installed returns one subject for each version of a peer.
func (s Subject) installed() (found []Subject, err error) {
	p, candidates := peers[s.Kind], []string{cmp.Or(s.program, string(s.Kind))}
	if mainline := os.Getenv("NGINX_MAINLINE"); mainline != "" && s.Kind == Nginx && s.program == "" {
		candidates = []string{mainline, string(Nginx)}
	}
	for _, candidate := range candidates {
		version := s
		if version.program, err = locate(candidate); err != nil && s.program != "" {
			return nil, err
		} else if err != nil {
			continue
		}
		output, err := exec.Command(version.program, p.versionArg).CombinedOutput()
		if err != nil {
			return nil, fmt.Errorf("%s %s: %w: %s", candidate, p.versionArg, err, output)
		}
		version.Name = cmp.Or(s.Name, p.title+" "+string(versionPattern.Find(output)))
		if version.Superseded = found != nil; found == nil || found[0].Name != version.Name {
			found = append(found, version)
		}
	}
	if found == nil {
		return nil, fmt.Errorf("%s is %w (package %s)", s.Kind, ErrMissing, p.install)
	}
	return found, nil
}

// locate makes the path absolute, because each process runs in a directory of its own.
func locate(program string) (string, error) {
	path, err := exec.LookPath(program)
	if err != nil {
		return "", err
	}
	return filepath.Abs(path)
}
