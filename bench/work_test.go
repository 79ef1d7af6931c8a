package main

import (
	"bytes"
	"context"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"golang.org/x/net/http2"
	"golang.org/x/net/http2/hpack"

	"github.com/splitproxy/splitproxy/bench/internal/load"
	"github.com/splitproxy/splitproxy/bench/internal/service"
	"github.com/splitproxy/splitproxy/bench/internal/subject"
	"github.com/splitproxy/splitproxy/bench/internal/wire"
	"github.com/splitproxy/splitproxy/internal/testkit"
)

func named(name string) shape {
	return shapes[slices.IndexFunc(shapes, func(s shape) bool { return s.name == name })]
}

// sendThrough sends a shape's first requests through a peer, and ignores the replies.
func sendThrough(t *testing.T, kind subject.Kind, s shape, backend netip.AddrPort) {
	t.Helper()
	launcher := subject.Launcher{Dir: t.TempDir()}
	found, err := subject.Parse(string(kind), "")
	testkit.Check(t, err)
	peer, err := launcher.Start(t.Context(), found[0], backend, s.work)
	testkit.Check(t, err)
	defer peer.Stop()
	s.plan.Conns, s.plan.WebConns = min(s.plan.Conns, 1), min(s.plan.WebConns, 1)
	generator, err := load.Open(s.plan, peer.Target)
	testkit.Check(t, err)
	generator.Close()
}

func TestHeadersAreEncodedAsNginxEncodesThem(t *testing.T) {
	testkit.Program(t, "nginx", "nginx-light")
	listener, err := net.ListenTCP("tcp", &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1)})
	testkit.Check(t, err)
	defer func() { _ = listener.Close() }()
	testkit.Check(t, listener.SetDeadline(time.Now().Add(time.Minute)))
	sent := make(chan []byte, 1)
	go func() { sent <- firstHeaderBlock(listener) }()
	sendThrough(t, subject.Nginx, named("grpc"), listener.Addr().(*net.TCPAddr).AddrPort())

	theirs := <-sent
	fields, err := hpack.NewDecoder(4096, nil).DecodeFull(theirs)
	testkit.Check(t, err)
	var ours []byte
	for _, field := range fields {
		ours = wire.AppendLiteral(ours, field.Name, field.Value)
	}
	if len(fields) < 16 || !bytes.Equal(ours, theirs) {
		t.Errorf("for %d fields nginx sent\n%x\nand we would send\n%x", len(fields), theirs, ours)
	}
}

// firstHeaderBlock returns nil if none comes.
func firstHeaderBlock(listener net.Listener) []byte {
	conn, err := listener.Accept()
	if err != nil {
		return nil
	}
	defer func() { _ = conn.Close() }()
	_, err = io.CopyN(io.Discard, conn, int64(len(http2.ClientPreface)))
	for framer := http2.NewFramer(nil, conn); err == nil; {
		var frame http2.Frame
		frame, err = framer.ReadFrame()
		if headers, ok := frame.(*http2.HeadersFrame); ok {
			return headers.HeaderBlockFragment()
		}
	}
	return nil
}

func TestPeersThatCloseKeepTheirBackendConnections(t *testing.T) {
	needPeers(t)
	var connections atomic.Int32
	server := httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { _, _ = w.Write(service.Page) }))
	server.Config.ConnContext = func(ctx context.Context, _ net.Conn) context.Context {
		connections.Add(1)
		return ctx
	}
	server.StartTLS()
	defer server.Close()
	for _, kind := range subject.Peers {
		connections.Store(0)
		found, err := subject.Parse(string(kind), "")
		testkit.Check(t, err)
		peer, err := subject.Launcher{Dir: t.TempDir()}.Start(t.Context(), found[0], server.Listener.Addr().(*net.TCPAddr).AddrPort(), named("argocd").work)
		testkit.Check(t, err)
		defer peer.Stop()
		for range 10 {
			generator, err := load.Open(load.Plan{WebConns: 1}, peer.Target)
			testkit.Check(t, err)
			generator.Close()
		}
		if n := connections.Load(); n != 1 {
			t.Errorf("%s made %d connections for 10 pages", kind, n)
		}
	}
}

func TestEveryPeerForwardsTheSameHeaders(t *testing.T) {
	needPeers(t)
	requests := make(chan *http.Request, 1)
	server := httptest.NewUnstartedServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) { requests <- r }))
	server.Config.Protocols = new(http.Protocols)
	server.Config.Protocols.SetHTTP1(true)
	server.Config.Protocols.SetUnencryptedHTTP2(true)
	server.Start()
	defer server.Close()
	for _, kind := range subject.Peers {
		for major, s := range map[int]shape{1: named("web-http2"), 2: named("grpc")} {
			sendThrough(t, kind, s, server.Listener.Addr().(*net.TCPAddr).AddrPort())
			if len(requests) == 0 {
				t.Fatalf("%s, %s: no request arrived", kind, s.name)
			}
			r := <-requests
			h, hops := r.Header, strings.Join(r.Header.Values("X-Forwarded-For"), ", ")
			if r.ProtoMajor != major || hops != h.Get("X-Real-IP")+", 127.0.0.1" || h.Get("X-Forwarded-Proto") != "https" ||
				h.Get("X-Request-ID") == "" || len(h.Get("Cookie")+h.Get("Authorization")) < 1500 {
				t.Errorf("%s, %s: got %s with %v", kind, s.name, r.Proto, h)
			}
		}
	}
}
