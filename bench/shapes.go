package main

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"github.com/splitproxy/splitproxy/bench/internal/load"
	"github.com/splitproxy/splitproxy/bench/internal/report"
	"github.com/splitproxy/splitproxy/bench/internal/subject"
)

type shape struct {
	name, title string
	family      report.Family
	plan        load.Plan
	work        subject.Work
	targets     []report.Target
	headline    bool

	rounds     int
	duration   time.Duration
	generators []string
	backend    string

	// neighbour, if set, is a second load that goes straight to the subject.
	neighbour *load.Plan
	// route is nginx's way to the subject.
	route  subject.Route
	asides []aside
	// peers, if set, are the only ones that take part unless others are asked for.
	peers []subject.Kind
	// roundTrip, if set, lies between the generator and the subject.
	roundTrip time.Duration
}

// aside is a row for comparison: a subject of one kind, in a variant of the shape.
type aside struct {
	kind    subject.Kind
	label   string
	route   subject.Route
	traffic subject.Traffic
}

// suits leaves out splitproxy's other builds and settings.
func (a aside) suits(s subject.Subject) bool {
	return s.Kind == a.kind && (s.Kind != subject.Splitproxy || s.Name == string(s.Kind))
}

// asideRounds is enough for a p99, which is all that an aside must show.
const asideRounds = 3

const ownGenerator = "our generator"

var tools = map[string]load.Tool{"ghz": load.Ghz, "h2load": load.H2load, "wrk": load.Wrk}

var shapes = slices.Concat(tailShapes(), costShapes(), transferShapes(), memoryShapes())

func tailShapes() []shape {
	// A round has enough samples for its own p99, and all rounds together for the p99.9.
	mixed := func(name, title string, rate, rounds int) shape {
		return shape{
			name: name, title: title, family: report.Tail, rounds: rounds, duration: max(time.Second, 1000*time.Second/time.Duration(rate)),
			plan: load.Plan{Conns: 1, WebConns: 1, Rate: rate}, work: subject.Work{Traffic: subject.Mixed, RSA: true},
			generators: []string{ownGenerator}, backend: grpcGoBackend, targets: toBestPeer(report.P99, 1),
		}
	}
	beside := func(name, title string, secure bool, neighbour load.Plan) shape {
		s := mixed("beside-"+name, "2,000 a second beside "+title, 2000, 6)
		s.neighbour, s.work.TLS, s.targets, s.headline = &neighbour, secure, toBestPeer(report.P99, 0.7), true
		return s
	}
	quiet := mixed("mixed-200", "200 calls and pages a second", 200, 10)
	quiet.peers = []subject.Kind{subject.HAProxy, subject.Nginx} // each takes 50 seconds
	busy := mixed("mixed-2000", "2,000 calls and pages a second", 2000, 8)
	onePool := subject.Route{OnePool: true}
	busy.headline, busy.asides = true, []aside{{subject.Splitproxy, "one pool", onePool, subject.Mixed}}
	users := mixed("users-10000", "2,000 a second from 10,000 users", 2000, 6)
	users.plan.Users = 10_000
	argo := mixed("argocd", "Argo CD's defaults, 500 pages and handshakes a second", 500, 10)
	argo.plan.Conns, argo.work.Traffic, argo.work.TLS, argo.route, argo.headline = 0, subject.Closing, true, onePool, true
	argo.asides = []aside{
		{subject.Splitproxy, "no resumption", subject.Route{OnePool: true, NoResumption: true}, subject.Closing},
		{subject.Splitproxy, "web port", subject.Route{}, subject.Web},
		{subject.HAProxy, "connections kept", onePool, subject.Web},
	}
	burst := beside("handshakes", "500 handshakes", true, load.Plan{Handshakes: 500})
	burst.rounds, burst.duration = 4, 1500*time.Millisecond // which outlasts it
	return []shape{
		quiet, busy,
		beside("download", "a TLS download", true, load.Plan{Lasting: 1, Exchange: load.Download}),
		burst,
		beside("event", "an event to 5,000 watches", false, load.Plan{IdleConns: 5000, Watches: 5000, Publish: true}),
		argo, users,
	}
}

func costShapes() []shape {
	cost := func(name, title, tool string, traffic subject.Traffic, plan load.Plan, limit float64) shape {
		return shape{
			name: name, title: title, family: report.Cost, plan: plan, work: subject.Work{Traffic: traffic},
			rounds: 4, duration: 300 * time.Millisecond, generators: []string{tool, ownGenerator}, backend: lightBackend,
			targets: toBestPeer(report.CPU, limit),
		}
	}
	secured := func(s shape, limit float64) shape {
		s.targets = toBestPeer(report.CPU, limit)
		return s.overTLS()
	}
	grpc := cost("grpc", "gRPC", "h2load", subject.Small, load.Plan{Conns: 50, InFlight: 1}, 0.5)
	http1 := cost("web-http1", "Web", "wrk", subject.Web, load.Plan{WebConns: 50}, 0.9)
	http2 := cost("web-http2", "Web over HTTP/2", "h2load", subject.Web, load.Plan{Kind: load.Page, Conns: 1, InFlight: 50}, 0.65)
	oneShot := cost("web-close", "Web, a connection for each request", "wrk", subject.OneShot, load.Plan{WebConns: 50, Exchange: load.OneShot}, 1)
	ghz := cost("ghz", "gRPC on one connection", "ghz", subject.Small, load.Plan{Conns: 1, InFlight: 50}, 0)
	ghz.generators, ghz.backend, ghz.rounds, ghz.duration = ghz.generators[:1], grpcGoBackend, 3, time.Second
	grpc.headline, http1.headline, oneShot.headline = true, true, true
	return []shape{grpc, secured(grpc, 0.5), http1, secured(http1, 0.85), http2, secured(http2, 0.6), oneShot, ghz}
}

func transferShapes() []shape {
	near := func(name string, exchange load.Exchange) shape {
		return shape{
			name: name, title: "One " + name + " over HTTP/1.1", family: report.Transfer,
			plan: load.Plan{Lasting: 1, Exchange: exchange}, work: subject.Work{Traffic: subject.Transfer},
			rounds: 5, duration: 300 * time.Millisecond, generators: []string{ownGenerator}, backend: plainBackend,
			targets: []report.Target{{Metric: report.Flow, Limit: 0.9, Against: []subject.Kind{subject.HAProxy}}},
		}
	}
	far := func(s shape) shape {
		s.name, s.title = s.name+"-far", s.title+", with a round trip of 50 ms"
		s.roundTrip, s.rounds, s.duration = 50*time.Millisecond, 3, 1500*time.Millisecond
		s.targets = []report.Target{{Metric: report.Flow, Limit: 0.9, Against: []subject.Kind{subject.Direct}}}
		return s
	}
	download, upload := near("download", load.Download), near("upload", load.Upload)
	return []shape{download, upload, far(download), far(upload)}
}

func memoryShapes() []shape {
	holding := func(name, title string, plan load.Plan, targets ...report.Target) shape {
		s := shape{
			name: name, title: title, family: report.Memory, plan: plan, work: subject.Work{Traffic: subject.Web}, targets: targets,
			rounds: 1, duration: 300 * time.Millisecond, generators: []string{ownGenerator}, backend: plainBackend,
		}
		if plan.Lasting == 0 {
			s.title += ", with 50 calls in flight on one"
			s.backend, s.work.Traffic, s.plan.Conns, s.plan.InFlight = lightBackend, subject.Small, 1, 50
		}
		return s
	}
	under := func(m report.Metric, limit float64) report.Target { return report.Target{Metric: m, Limit: limit} }
	connections := holding("connections-5000", "5,000 HTTP/2 connections", load.Plan{IdleConns: 4999}, under(report.Held, 50))
	secured := connections.overTLS()
	secured.targets = []report.Target{{Metric: report.Held}}
	stalled := holding("stalled-downloads", "500 downloads that are not read", load.Plan{Lasting: 500, Exchange: load.Stalled}, under(report.Each, 256))
	stalled.backend, stalled.duration = grpcGoBackend, 1500*time.Millisecond
	return []shape{
		holding("watches-10000", "10,000 watches on 100 connections", load.Plan{IdleConns: 99, Watches: 10_000}, under(report.Peak, 64), under(report.Idle, 16)),
		connections, secured,
		holding("websockets-2000", "2,000 silent WebSockets", load.Plan{Lasting: 2000, Exchange: load.WebSocket}, under(report.Each, 16)),
		holding("event-streams-2000", "2,000 silent event streams", load.Plan{Lasting: 2000, Exchange: load.EventStream}, under(report.Each, 16)),
		stalled, stalled.overTLS(),
	}
}

func toBestPeer(m report.Metric, limit float64) []report.Target {
	return []report.Target{{Metric: m, Limit: limit, Against: subject.Peers}}
}

func (s shape) overTLS() shape {
	s.name, s.title, s.work.TLS, s.headline = s.name+"-tls", s.title+", TLS on both hops", true, false
	return s
}

func (s shape) open() int {
	return cmp.Or(s.plan.Lasting, s.plan.Watches, s.plan.Conns+s.plan.IdleConns)
}

// usual reports whether a subject takes part when none is asked for.
func (s shape) usual(candidate subject.Subject) bool {
	switch candidate.Kind {
	case subject.Splitproxy, subject.TCPCopy:
		return true
	case subject.MessageMode:
		return s.name == "grpc"
	case subject.Direct:
		return s.family != report.Cost
	}
	if s.peers != nil && !slices.Contains(s.peers, candidate.Kind) {
		return false
	}
	// An older build can be the cheaper one.
	return s.roundTrip == 0 && (!candidate.Superseded || s.family == report.Cost)
}

// suits leaves out the pairs that would say nothing.
func (s shape) suits(kind subject.Kind) bool {
	switch kind {
	case subject.Direct:
		return s.family != report.Memory && s.work.Traffic != subject.OneShot // the light backend closes no connection
	case subject.TCPCopy:
		return s.family == report.Cost
	}
	return true
}

// warmUp comes before each round. It grows the windows of the new connections,
// and lets the last subject finish closing its own.
func (s shape) warmUp() time.Duration {
	if s.roundTrip > 0 {
		return s.duration * 2 / 3
	}
	return min(s.duration, time.Second) / 10
}

// rehearsal comes once, before the first round.
func (s shape) rehearsal() time.Duration { return min(s.duration, time.Second) / 2 }

func (s shape) table() *report.Shape {
	return &report.Shape{
		Name: s.name, Title: s.title, Family: s.family, Targets: s.targets, Headline: s.headline,
		Method: fmt.Sprintf("Backend: %s. Rounds: %d of %v.", s.backend, s.rounds, s.duration),
	}
}
