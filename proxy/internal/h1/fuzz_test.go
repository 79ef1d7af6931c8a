package h1

import (
	"fmt"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/splitproxy/splitproxy/proxy/internal/budget"
	"github.com/splitproxy/splitproxy/proxy/internal/socket"
	"github.com/splitproxy/splitproxy/proxy/internal/stream"
)

// readRequests answers each request once it has ended, and takes up any upgrade.
func readRequests(t *testing.T, peer *script) (requests []*message) {
	accept := func(b *stream.Batch, s stream.Accepted, r stream.Request) {
		m := newMessage(func(b *stream.Batch, s stream.Stream) {
			s.WriteHead(b, &stream.Head{Status: http.StatusOK, Length: 2}, false)
			s.WriteData(b, []byte("ok"), true)
		})
		m.err, requests = r.Err, append(requests, m)
		if s.Handle(m); r.Err != nil {
			m.onEnd(b, s)
			return
		}
		if r.Head.Upgrade != "" {
			s.WriteHead(b, &stream.Head{Status: http.StatusSwitchingProtocols, Upgrade: r.Head.Upgrade}, false)
		}
		m.OnHead(b, s, r.Head, r.End)
	}
	play(t, peer, func(sock *socket.Conn, funds *budget.Budget) starter {
		return NewServer(clientLink(sock, funds), &Server{Accept: accept, HeaderTimeout: time.Hour, KeepAlive: true})
	})
	for _, m := range requests {
		<-m.closed
	}
	return requests
}

// asked are the requests that change how a response is read.
var asked = []*stream.Head{
	{Method: http.MethodGet, Target: "/"},
	{Method: http.MethodHead, Target: "/"},
	{Method: http.MethodGet, Target: "/", Upgrade: "websocket"},
	{Method: http.MethodConnect, Target: "/", Upgrade: "websocket", Version: stream.HTTP2},
	{Method: http.MethodPost, Target: "/", Length: stream.UnknownLength},
}

func readResponse(t *testing.T, peer *script, request *stream.Head) *message {
	m := newMessage(func(b *stream.Batch, s stream.Stream) { s.WriteData(b, nil, true) })
	play(t, peer, func(sock *socket.Conn, funds *budget.Budget) starter {
		var b stream.Batch
		conn := NewClient(sock, funds)
		if conn.Open(&b, request, request.Length == 0 && request.Upgrade == "", m, m) == nil {
			t.Fatal("the connection has ended")
		}
		b.Flush()
		return conn
	})
	<-m.returned
	if m.err = <-m.closed; m.ended != (m.err == nil) {
		t.Fatalf("the close disagrees with what was delivered: %v", m)
	}
	return m
}

func FuzzServer(f *testing.F) {
	for i, seed := range requestSeeds {
		f.Add([]byte(seed), uint16(0), uint8(0))
		f.Add([]byte(seed+requestSeeds[0]), uint16(7*i), uint8(i))
	}
	f.Fuzz(func(t *testing.T, input []byte, at uint16, piece uint8) {
		want := readRequests(t, whole(input))
		if got := readRequests(t, split(input, at, piece)); fmt.Sprint(got) != fmt.Sprint(want) {
			t.Fatalf("in pieces:\n%v\nwhole:\n%v", got, want)
		}
		for i, m := range want {
			if i < len(want)-1 && (m.err != nil || m.head.Length < 0 || m.head.Version == stream.HTTP10 || m.head.Upgrade != "") {
				t.Fatalf("a request was read after %v", m)
			}
			if m.ended && m.head.Method != http.MethodConnect {
				checkRequest(t, m)
			}
		}
	})
}

func FuzzClient(f *testing.F) {
	for i, seed := range responseSeeds {
		for kind := range asked {
			f.Add([]byte(seed), uint8(kind), uint16(kind*i), uint8(kind))
		}
	}
	f.Fuzz(func(t *testing.T, input []byte, kind uint8, at uint16, piece uint8) {
		request := asked[int(kind)%len(asked)]
		want := readResponse(t, whole(input), request)
		if got := readResponse(t, split(input, at, piece), request); got.String() != want.String() {
			t.Fatalf("in pieces:\n%v\nwhole:\n%v", got, want)
		}
		if want.ended {
			checkResponse(t, want, request, "HTTP/1.1")
		}
		if want.ended && request.Upgrade == "" {
			checkResponse(t, want, request, "HTTP/1.0")
		}
	})
}

var requestSeeds = lines(
	"GET /a?b HTTP/1.1|Host: a.test|Cookie: a=1|cookie: b=2||",
	"||HEAD  http://u:p@a.test?q HTTP/1.1 \nHost: b.test\nConnection: x-a, close\nX-A: 1\nTE: trailers, gzip\n\n",
	"POST /%id% HTTP/1.0|Content-Length: 05|Content-Length: 5||hello",
	"POST / HTTP/1.1|Host: a|Expect: 100-continue|Content-Length: 2||hi|",
	"PUT / HTTP/1.1|Host: a|Transfer-Encoding: Chunked|Trailer: X-T||2 ;a=\"b\"|hi|0A|0123456789|0|X-T: 1|Host: b||",
	"PUT / HTTP/1.1|Host: a|Transfer-Encoding: chunked||1|a|fffffffffffffffff|",
	"POST / HTTP/1.1|Host: a|Connection: Upgrade|Upgrade: tcp|Upgrade: udp|Content-Length: 2||hitunnel",
	"POST / HTTP/1.1|Host: a|Connection: Upgrade|Upgrade: tcp|Transfer-Encoding: chunked||2|hi|0||tunnel",
	"OPTIONS * HTTP/1.1|Host: a|Connection: upgrade|Upgrade: h2c||",
	"POST / HTTP/1.1|Host: a|Content-Length: 1|Transfer-Encoding: chunked||0||",
	"CONNECT a.test:443 HTTP/1.1|A : 1| b||",
)

var responseSeeds = lines(
	"HTTP/1.1 200 OK|Content-Length: 2|Set-Cookie: a|set-cookie: b||hi",
	"|HTTP/1.1 100 Continue||HTTP/1.1 103|Link: </a>||HTTP/1.1 404 Not Here\nContent-Length: 0\n\nmore",
	"HTTP/1.1 200 OK|Transfer-Encoding: chunked|Trailer: X-T||1 ;a|h|02|ij|0|X-T: 1|Content-Length: 9||",
	"HTTP/1.1 200 OK|Transfer-Encoding: chunked||1|ab|",
	"HTTP/1.0 200 OK|Connection: x-a|X-A: 1||until the end",
	"HTTP/1.1 204 No Content|Content-Length: 2||hi",
	"HTTP/1.1 304 Not Modified|Content-Length: 2||",
	"HTTP/1.1 101 Switching Protocols|Upgrade: WebSocket|Connection: upgrade|Sec-WebSocket-Accept: a||tunnel",
	"HTTP/1.1 426 Upgrade Required|Upgrade: TLS/1.2|Content-Length: 9||short",
)

func lines(seeds ...string) []string {
	for i, seed := range seeds {
		seeds[i] = strings.ReplaceAll(seed, "|", crlf)
	}
	return seeds
}
