package main

import (
	"fmt"

	"github.com/dustin/go-humanize"

	"github.com/splitproxy/splitproxy/bench/internal/load"
	"github.com/splitproxy/splitproxy/bench/internal/report"
	"github.com/splitproxy/splitproxy/bench/internal/subject"
)

// shape is one kind of load.
type shape struct {
	name, summary string
	plan          load.Plan
	traffic       subject.Traffic
	// quick lists the subjects of a run without -full. With none, such a run
	// leaves the shape out.
	quick []subject.Kind
	ghz   bool
	// ingressPorts puts nginx in front, with a pool to one port or to each of two.
	ingressPorts int
}

const smallSize = 100

var (
	ghzSubjects  = []subject.Kind{subject.Direct, subject.TCPCopy, subject.Splitproxy, subject.HAProxy, subject.Nghttpx}
	grpcSubjects = []subject.Kind{subject.Direct, subject.TCPCopy, subject.Splitproxy, subject.HAProxy, subject.Nghttpx, subject.Nginx}
	webSubjects  = []subject.Kind{subject.Direct, subject.TCPCopy, subject.Splitproxy, subject.HAProxy, subject.Caddy, subject.Traefik}

	multiplexed = load.Plan{Size: smallSize, Conns: 1, InFlight: 50}
	mixed       = load.Plan{Size: smallSize, Conns: 1, InFlight: 25, WebConns: 25}
)

var shapes = []shape{
	{
		name: "serial", summary: "One call at a time.",
		plan: load.Plan{Size: smallSize, Conns: 1, InFlight: 1}, traffic: subject.Small,
	}, {
		name: report.Multiplexed, summary: "50 calls in flight on one connection.",
		plan: multiplexed, traffic: subject.Small, quick: grpcSubjects,
	}, {
		name: report.MultiplexedGhz, summary: "50 calls in flight on one connection.",
		plan: multiplexed, traffic: subject.Small, quick: ghzSubjects, ghz: true,
	}, {
		name: report.FanIn, summary: "50 connections with one call in flight on each, as nginx makes.",
		plan: load.Plan{Size: smallSize, Conns: 50, InFlight: 1}, traffic: subject.Small, quick: grpcSubjects,
	}, {
		name: report.Paced, summary: "2,000 calls a second on one connection, in an open loop.",
		plan: load.Plan{Size: smallSize, Conns: 1, Rate: 2000}, traffic: subject.Small, quick: grpcSubjects,
	}, {
		name: report.BesideBulk, summary: "2,000 calls a second, in an open loop, on a connection that also carries a download at full speed.",
		plan: load.Plan{Size: smallSize, Conns: 1, Rate: 2000, Bulk: true}, traffic: subject.BesideBulk, quick: grpcSubjects,
	}, {
		name: report.Large, summary: "4 calls in flight on one connection, with 1 MiB each way.",
		plan: load.Plan{Size: 1 << 20, Conns: 1, InFlight: 4}, traffic: subject.Large, quick: grpcSubjects,
	}, {
		name: "streaming", summary: "50 open streams on one connection. A call is one message and its echo.",
		plan: load.Plan{Kind: load.Chat, Size: smallSize, Conns: 1, InFlight: 50}, traffic: subject.Small,
	}, {
		name: report.WebHTTP1, summary: "A 1 KiB page over 50 HTTP/1.1 connections, on splitproxy's web port.",
		plan: load.Plan{WebConns: 50}, traffic: subject.Web, quick: webSubjects,
	}, {
		name: report.WebHTTP2, summary: "A 1 KiB page, 50 in flight on one HTTP/2 connection. Each proxy translates to HTTP/1.1; the TCP copy does not.",
		plan: load.Plan{Kind: load.Page, Conns: 1, InFlight: 50}, traffic: subject.Web, quick: webSubjects,
	}, {
		name: "chain-one-port", summary: "25 calls and 25 web requests in flight behind nginx, which has one pool to one port.",
		plan: mixed, traffic: subject.Mixed, ingressPorts: 1,
	}, {
		name: "chain-two-ports", summary: "25 calls and 25 web requests in flight behind nginx, which has a pool for each protocol.",
		plan: mixed, traffic: subject.Mixed, ingressPorts: 2,
	},
	holding(report.FewWatches, 100, 1000),
	holding(report.ManyWatches, 100, 10_000),
	holding(report.FewConnections, 500, 0),
	holding(report.ManyConnections, 5000, 0),
}

func holding(name string, conns, watches int) shape {
	plan := multiplexed
	plan.IdleConns, plan.Watches = conns-plan.Conns, watches
	summary := humanize.Comma(int64(conns)) + " open connections, with 50 calls in flight on one of them."
	if watches > 0 {
		summary = humanize.Comma(int64(watches)) + " open watches over " + summary
	}
	return shape{name: name, summary: summary, plan: plan, traffic: subject.Small, quick: []subject.Kind{subject.Splitproxy}}
}

// holds reports whether the shape is about memory, and so needs a fresh
// process for each round.
func (s shape) holds() bool { return s.plan.IdleConns > 0 }

// suits leaves out the pairs that would say nothing.
func (s shape) suits(kind subject.Kind) bool {
	switch kind {
	case subject.Direct:
		return !s.holds()
	case subject.MessageMode:
		// Both modes share the web path, and this one's default limits refuse
		// the larger shapes about memory.
		return s.traffic != subject.Web && s.name != report.ManyWatches && s.name != report.ManyConnections
	case subject.Nginx:
		return s.ingressPorts != 1 // before 1.25.1, one plaintext port takes one protocol
	}
	return true
}

// backend overrides the choice where the point is a real server.
func (s shape) backend(chosen string) string {
	if s.ghz || s.ingressPorts > 0 {
		return grpcGoBackend
	}
	return chosen
}

func (s shape) describe(backend string) string {
	generator := "light"
	if s.ghz {
		generator = "ghz"
	}
	return fmt.Sprintf("%s Generator: %s. Backend: %s.", s.summary, generator, s.backend(backend))
}
