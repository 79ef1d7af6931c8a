// Package load makes the traffic: with a light generator of its own, which
// checks every byte of every reply, or with ghz, h2load or wrk.
package load

import (
	"cmp"
	"crypto/tls"
	"errors"
	"net/netip"
	"time"

	"github.com/splitproxy/splitproxy/bench/internal/loop"
	"github.com/splitproxy/splitproxy/bench/internal/service"
)

const (
	// patience is how long the last replies of a run may take.
	patience = 10 * time.Second
	// setupBatch bounds the calls in flight while a plan is set up, so that
	// memory shows what is held open and not a stampede.
	setupBatch = 50
)

var (
	errNoReply = errors.New("no reply in time")

	http1TLS, http2TLS = service.TLS("http/1.1"), service.TLS("h2")
)

type Kind int

const (
	Unary   Kind = iota // a gRPC call
	Page                // a web request
	watch               // a stream that stays open after its echo
	publish             // has every watch echo again
)

type Plan struct {
	Kind Kind
	// Users have a token each. The default is 64.
	Users int
	// Each of Conns HTTP/2 connections keeps InFlight calls going.
	Conns, InFlight int
	// Rate starts this many requests a second instead, however many are still in
	// flight: pages, and calls in turn with them if there is an HTTP/2 connection.
	Rate int
	// WebConns HTTP/1.1 connections keep a request going each.
	WebConns int
	// Lasting HTTP/1.1 connections hold one Exchange open each. A transfer has one.
	Lasting  int
	Exchange Exchange
	// IdleConns HTTP/2 connections make one call and then stay open.
	IdleConns int
	// Watches are streams that get one message and then stay open. They are
	// spread over all HTTP/2 connections.
	Watches int
	// Publish begins each run with one event for every watch.
	Publish bool
	// Handshakes begins each run with this many at once, none of them resumed.
	Handshakes int
}

func (p Plan) Transfers() bool { return p.Exchange == Download || p.Exchange == Upload }

type Target struct {
	// Main takes HTTP/2, and Web takes HTTP/1.1. They may be the same.
	Main, Web netip.AddrPort
	TLS       bool
}

type Generator struct {
	plan     Plan
	target   Target
	loop     *loop.Loop
	clients  []*h2Client
	web      []*webClient
	lasting  []*lasting
	idleWeb  []*webClient // at a fixed rate
	watches  map[*call]bool
	tally    Tally
	epoch    time.Time
	deadline time.Duration // no call starts after it
	due      time.Duration // of the next paced call
	paced    int           // requests so far
	inFlight int

	ingress      *ingress
	requestStart string
}

func Open(plan Plan, target Target) (*Generator, error) {
	l, err := loop.New()
	if err != nil {
		return nil, err
	}
	g := &Generator{plan: plan, target: target, loop: l, tally: newTally(), epoch: time.Now(), watches: map[*call]bool{}}
	g.ingress, g.requestStart = newIngress(target.TLS, cmp.Or(plan.Users, usualUsers)), plan.requestStart()
	if err := g.beginLasting(); err != nil {
		g.fail(err)
		return g, nil
	}
	for i := range plan.WebConns {
		// A first request keeps the handshakes of both hops out of the measurement.
		g.web = append(g.web, &webClient{generator: g})
		g.web[i].send(g.now())
	}
	for i := range plan.Conns + plan.IdleConns {
		g.clients = append(g.clients, &h2Client{generator: g, busy: i < plan.Conns})
		if !g.clients[i].start(plan.Kind, g.now()) || !g.await(setupBatch) {
			return g, nil
		}
	}
	for i := range plan.Watches {
		if !g.clients[i%len(g.clients)].start(watch, g.now()) || !g.await(setupBatch) {
			return g, nil
		}
	}
	g.await(0)
	return g, nil
}

func (g *Generator) Close() {
	g.loop.Close()
	g.fail(nil)
}

// fail ends the lasting exchanges, and counts the cause if there is one.
func (g *Generator) fail(cause error) {
	for _, l := range g.lasting {
		_ = l.Close()
	}
	if g.lasting = nil; cause != nil {
		g.tally.failed("web: " + cause.Error())
	}
}

// Run applies the load for duration, and waits for the last reply. A second
// Run makes the first a warm-up.
func (g *Generator) Run(duration time.Duration) (Tally, error) {
	g.tally.Calls = 0
	g.tally.Latency.Reset()
	begin := g.now()
	g.deadline = begin + duration
	finished := func() bool { return !g.running() }
	if g.plan.Rate > 0 {
		g.due = begin + g.interval()
		finished = func() bool { return g.due > g.deadline }
		stop, err := g.loop.Every(g.epoch.Add(g.due), g.interval(), g.startDue)
		if err != nil {
			return Tally{}, err
		}
		defer stop()
	}
	for _, client := range g.clients {
		client.fill()
	}
	for _, client := range g.web {
		client.start()
	}
	g.shakeHands()
	g.publish()
	if g.plan.Transfers() && g.lasting != nil {
		if err := g.transfer(g.lasting[0]); err != nil {
			g.fail(err)
		}
	}
	for !finished() {
		g.loop.Poll()
	}
	g.await(0)
	g.tally.Elapsed = g.now() - begin
	return g.tally, nil
}

// startDue is the open loop. A call's latency counts from when it was due, so
// a stall is charged to every call that it delayed.
func (g *Generator) startDue() {
	for now := min(g.now(), g.deadline); g.due <= now; g.due += g.interval() {
		if g.paced++; len(g.clients) > 0 && g.paced%2 == 0 {
			g.clients[0].start(g.plan.Kind, g.due)
			continue
		}
		if len(g.idleWeb) == 0 {
			g.idleWeb = append(g.idleWeb, &webClient{generator: g})
		}
		w := g.idleWeb[len(g.idleWeb)-1]
		g.idleWeb = g.idleWeb[:len(g.idleWeb)-1]
		w.send(g.due)
	}
}

func (g *Generator) interval() time.Duration { return time.Second / time.Duration(g.plan.Rate) }

// await polls until at most limit calls are in flight. If patience runs out
// first, it fails them all and reports false.
func (g *Generator) await(limit int) bool {
	giveUp := g.now() + patience
	for ; g.inFlight > limit; g.loop.Poll() {
		if g.now() > giveUp {
			g.loop.Fail(errNoReply)
			return false
		}
	}
	return true
}

func (g *Generator) now() time.Duration { return time.Since(g.epoch) }

func (g *Generator) running() bool { return g.now() < g.deadline }

// dial counts a failure and returns nil, or returns a socket that lacks its Handler.
func (g *Generator) dial(address netip.AddrPort, secure *tls.Config) *loop.Socket {
	socket, err := g.loop.Dial(address)
	if err != nil {
		g.tally.failed(err.Error())
		return nil
	}
	if g.target.TLS {
		socket.StartTLS(tls.Client, secure)
	}
	return socket
}
