package rig

import (
	"sync"
	"testing"

	"github.com/splitproxy/splitproxy/internal/testkit"
)

// Topology is one way to stand the proxy between a client and a backend.
type Topology struct {
	Name                                    string
	Message, ClientTLS, BackendTLS, Chained bool
}

var (
	FrameMode   = Topology{Name: "frame"}
	MessageMode = Topology{Name: "message", Message: true}
	ClientTLS   = Topology{Name: "client-tls", ClientTLS: true}
	BackendTLS  = Topology{Name: "backend-tls", BackendTLS: true}
	Chained     = Topology{Name: "chained", Chained: true}

	Topologies = []Topology{FrameMode, MessageMode, ClientTLS, BackendTLS, Chained}
	BothModes  = []Topology{FrameMode, MessageMode}
)

// Over runs test in parallel, once for each topology.
func Over(t *testing.T, list []Topology, test func(*testing.T, Topology)) {
	t.Parallel()
	for _, top := range list {
		t.Run(top.Name, func(t *testing.T) {
			t.Parallel()
			test(t, top)
		})
	}
}

// OverInBubbles is Alone with each test in testkit.InBubble. At full size it is
// Over, on sockets.
func OverInBubbles(t *testing.T, list []Topology, test func(*testing.T, Topology)) {
	if testkit.Full() {
		Over(t, list, test)
		return
	}
	Alone(t, list, func(t *testing.T, top Topology) {
		testkit.InBubble(t, func(t *testing.T) { test(t, top) })
	})
}

// Alone runs test once for each topology, while no other test of its suite runs.
// It is for a test that measures the heap of the process, or runs in a bubble.
func Alone(t *testing.T, list []Topology, test func(*testing.T, Topology)) {
	for _, top := range list {
		t.Run(top.Name, func(t *testing.T) { test(t, top) })
	}
}

// The main port's rules, which docs/architecture.md explains, hold in each of these.
var RuleTopologies = []Topology{FrameMode, MessageMode, ClientTLS}

// WebTopologies leaves out message mode, which changes nothing for web requests.
var WebTopologies = []Topology{FrameMode, ClientTLS, BackendTLS, Chained}

// Repeats is how often a test repeats. Short of full size, that is a fifth as
// often on the plain relay, and a twentieth in other topologies.
func (top Topology) Repeats(full int) int {
	if top == FrameMode {
		return testkit.Sized(full/10, full)
	}
	return testkit.Sized(full/40, full)
}

// SideBySide runs subtests that spend their time asleep. They would queue for
// the few places that t.Parallel has.
type SideBySide struct {
	sync.WaitGroup
	T *testing.T
}

func (s *SideBySide) Run(name string, test func(*testing.T)) {
	s.Go(func() { s.T.Run(name, test) })
}

// RunInBubble runs test in testkit.InBubble, and waits for it. At full size it is
// Run, on sockets.
func (s *SideBySide) RunInBubble(name string, test func(*testing.T)) {
	if testkit.Full() {
		s.Run(name, test)
		return
	}
	s.T.Run(name, func(t *testing.T) { testkit.InBubble(t, test) })
}
