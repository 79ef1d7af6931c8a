package main

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/dustin/go-humanize"

	"github.com/splitproxy/splitproxy/bench/internal/load"
	"github.com/splitproxy/splitproxy/bench/internal/report"
	"github.com/splitproxy/splitproxy/bench/internal/subject"
)

// shape is one kind of load.
type shape struct {
	name, summary string
	family        report.Family
	plan          load.Plan
	traffic       subject.Traffic
	tls           bool
	// quick shapes make up a run without -full.
	quick bool
	// Shapes that are compared with each other name the same group, so that
	// their rounds are interleaved. They have only splitproxy unless asked.
	group string
	// maxRounds, if set, spares a slow shape whose figures are steady.
	maxRounds int
	// tool names the generator, if it is not our own.
	tool string
	// ingressPorts puts nginx in front, with a pool to one port or to each of two.
	ingressPorts int
}

const smallSize = 100

var tools = map[string]load.Tool{"ghz": load.Ghz, "h2load": load.H2load, "wrk": load.Wrk}

var (
	multiplexed = load.Plan{Size: smallSize, Conns: 1, InFlight: 50}

	grpc = shape{
		name: report.GRPC, summary: "gRPC, 50 connections", traffic: subject.Small,
		plan: load.Plan{Size: smallSize, Conns: 50, InFlight: 1, Ingress: true},
	}
	webHTTP1 = shape{name: report.WebHTTP1, summary: "Web, HTTP/1.1", traffic: subject.Web, plan: load.Plan{WebConns: 50}}
	webHTTP2 = shape{
		name: report.WebHTTP2, summary: "Web, HTTP/2 to HTTP/1.1", traffic: subject.Web,
		plan: load.Plan{Kind: load.Page, Conns: 1, InFlight: 50},
	}
	webClose = shape{
		name: report.WebClose, summary: "Web, a connection for each request", traffic: subject.OneShot,
		plan: load.Plan{WebConns: 50, Exchange: load.OneShot},
	}

	onePort  = chain(report.OnePort, 1, "one pool to one port")
	twoPorts = chain(report.TwoPorts, 2, "a pool for each protocol")
)

var shapes = slices.Concat(
	family(report.Ingress, grpc, grpc.overTLS(), webHTTP1, webHTTP2, webClose, webHTTP1.overTLS(), webHTTP2.overTLS()),
	family(report.Bare, []shape{{
		name: "serial", summary: "One call at a time",
		plan: load.Plan{Size: smallSize, Conns: 1, InFlight: 1}, traffic: subject.Small,
	}, {
		name: report.Multiplexed, summary: "50 calls in flight on one connection",
		plan: multiplexed, traffic: subject.Small, quick: true,
	}, {
		name: report.MultiplexedGhz, summary: "50 calls in flight on one connection",
		plan: multiplexed, traffic: subject.Small, tool: "ghz",
	}, {
		name: report.FanIn, summary: "50 connections with one call in flight on each",
		plan: load.Plan{Size: smallSize, Conns: 50, InFlight: 1}, traffic: subject.Small, quick: true,
	}, {
		name: report.Paced, summary: "2,000 calls a second on one connection, in an open loop",
		plan: load.Plan{Size: smallSize, Conns: 1, Rate: 2000}, traffic: subject.Small, quick: true,
	}, {
		name: report.BesideBulk, summary: "2,000 calls a second, in an open loop, on a connection that also carries a download at full speed",
		plan: load.Plan{Size: smallSize, Conns: 1, Rate: 2000, Bulk: true}, traffic: subject.BesideBulk, quick: true,
	}, {
		name: report.Large, summary: "4 calls in flight on one connection, with 1 MiB each way",
		plan: load.Plan{Size: 1 << 20, Conns: 1, InFlight: 4}, traffic: subject.Large, quick: true,
	}, {
		name: "streaming", summary: "50 open streams on one connection, where a call is one message and its echo",
		plan: load.Plan{Kind: load.Chat, Size: smallSize, Conns: 1, InFlight: 50}, traffic: subject.Small,
	}}...),
	family(report.Chain, onePort, twoPorts, onePort.overTLS(), twoPorts.overTLS()),
	family(report.Transfer, transfer(report.Download, load.Download), transfer(report.Upload, load.Upload)),
	family(report.Memory,
		holding(report.FewWatches, "watches", 100, 1000), holding(report.ManyWatches, "watches", 100, 10_000),
		holding(report.FewConnections, "connections", 500, 0), holding(report.ManyConnections, "connections", 5000, 0),
		holding(report.ManyConnections, "", 5000, 0).overTLS(),
		quiet(report.WebSockets, "WebSockets", load.WebSocket), quiet(report.EventStreams, "event streams", load.EventStream)),
)

func family(name report.Family, members ...shape) []shape {
	for i := range members {
		s := &members[i]
		s.family, s.quick = name, s.quick || name == report.Ingress
	}
	return members
}

func (s shape) overTLS() shape {
	s.name, s.summary, s.tls = s.name+report.TLS, s.summary+", TLS on both hops", true
	if s.group != "" {
		s.group += report.TLS
	}
	return s
}

// crossCheck returns the same load from h2load or wrk.
func (s shape) crossCheck() shape {
	if s.tool = "h2load"; s.plan.WebConns > 0 {
		s.tool = "wrk"
	}
	s.name, s.family = s.name+"-"+s.tool, report.CrossCheck
	return s
}

func chain(name string, ports int, pools string) shape {
	return shape{
		name: name, summary: "25 calls and 25 web requests in flight behind nginx, which has " + pools,
		plan:    load.Plan{Size: smallSize, Conns: 1, InFlight: 25, WebConns: 25, Ingress: true},
		traffic: subject.Mixed, quick: true, group: "chain", ingressPorts: ports,
	}
}

func transfer(name string, exchange load.Exchange) shape {
	return shape{
		name: name, summary: "One " + name + " of 1 GiB over HTTP/1.1",
		plan: load.Plan{Size: 1 << 30, WebConns: 1, Exchange: exchange}, traffic: subject.Transfer, maxRounds: 5,
	}
}

func holding(name, group string, conns, watches int) shape {
	s := shape{name: name, plan: multiplexed, traffic: subject.Small, group: group}
	s.plan.IdleConns, s.plan.Watches = conns-s.plan.Conns, watches
	s.summary = humanize.Comma(int64(conns)) + " open connections, with 50 calls in flight on one of them"
	if watches > 0 {
		s.summary = humanize.Comma(int64(watches)) + " open watches over " + s.summary
	}
	if group == "" {
		s.maxRounds = 3
	}
	return s
}

func quiet(name, what string, exchange load.Exchange) shape {
	return shape{
		name: name, summary: "2,000 " + what + " that are silent after their first message",
		plan: load.Plan{Quiet: 2000, Exchange: exchange}, traffic: subject.Web, maxRounds: 3,
	}
}

// holds reports whether the shape is about memory, and so needs a fresh
// process for each round.
func (s shape) holds() bool { return s.family == report.Memory }

// open counts the things that the shape holds open.
func (s shape) open() int { return cmp.Or(s.plan.Quiet, s.plan.Watches, s.plan.Conns+s.plan.IdleConns) }

func (s shape) work() subject.Work {
	return subject.Work{Traffic: s.traffic, TLS: s.tls, Forwarded: s.plan.Ingress || s.traffic.IsWeb()}
}

// usual reports whether a kind is a subject when none is asked for.
func (s shape) usual(kind subject.Kind) bool {
	return kind == subject.Splitproxy || s.group == "" && slices.Contains(subject.Peers, kind)
}

// suits leaves out the pairs that would say nothing.
func (s shape) suits(kind subject.Kind) bool {
	switch kind {
	case subject.Direct:
		return !s.holds() && s.traffic != subject.OneShot // the light backend closes no connection
	case subject.TCPCopy:
		// It would pass TLS through unopened, and hold a whole file.
		return !s.tls && s.traffic != subject.OneShot && s.traffic != subject.Transfer
	case subject.MessageMode:
		// Both modes share the web path, and this one's default limits refuse
		// the larger shapes about memory.
		return !s.traffic.IsWeb() && s.open() <= 2000
	case subject.Nginx:
		return s.ingressPorts != 1 // before 1.25.1, one plaintext port takes one protocol
	}
	return true
}

// backend overrides the choice where the point is a real server, or where only
// the light one has the path.
func (s shape) backend(chosen string) string {
	switch {
	case s.tool == "ghz" || s.ingressPorts > 0:
		return grpcGoBackend
	case s.plan.Transfers() || s.plan.Quiet > 0:
		return lightBackend
	}
	return chosen
}

func (s shape) table(backend string) *report.Shape {
	return &report.Shape{
		Name: s.name, Title: s.summary, Family: s.family,
		Description: fmt.Sprintf("%s. Generator: %s. Backend: %s.", s.summary, cmp.Or(s.tool, "light"), s.backend(backend)),
	}
}
