package proxy_test

import (
	"net/http"
	"slices"
	"testing"

	"github.com/splitproxy/splitproxy/internal/testkit"
)

// translatedRequests arrive over HTTP/2. The sections are those of RFC 9113.
var translatedRequests = []struct {
	name     string
	fields   testkit.Fields
	body     []string // one DATA frame each
	trailers testkit.Fields
	want     string
}{
	{"8.1 a body with a length", testkit.WebFields("POST", "/", "content-length", "5"), []string{"he", "llo"}, nil, postHead + helloBody},
	{"8.1 empty frames in a body with no length", testkit.WebFields("POST", "/"), []string{"", "he", "", "llo", ""}, nil, postHead + helloBody},
	{"8.1 an empty frame after the length is met", testkit.WebFields("POST", "/", "content-length", "5"), []string{"hello", ""}, nil, postHead + helloBody},
	{"8.1 only an empty frame", testkit.WebFields("GET", "/"), []string{""}, nil, getHead + "\r\n"},
	{"8.1 trailers", testkit.WebFields("POST", "/", "trailer", "X-Sum"), []string{"hello"}, testkit.Fields{"x-sum", "2", "x-sum", "1"}, postHead + "Trailer: X-Sum\r\n" + inChunks + "5\r\nhello\r\n0\r\nx-sum: 2\r\nx-sum: 1\r\n\r\n"},
	{"8.1 unannounced trailers and no body", testkit.WebFields("POST", "/"), nil, testkit.Fields{"x-sum", "1"}, postHead + inChunks + "0\r\nx-sum: 1\r\n\r\n"},
	{"8.2.1 obs-text and empty values", testkit.WebFields("GET", "/", "x-city", "Z\xfcrich é", "x-a", ""), nil, nil, rawGet("/", "x-city: Z\xfcrich é", "x-a:")},
	{"8.2.2 TE", testkit.WebFields("GET", "/", "te", "trailers"), nil, nil, rawGet("/", "TE: trailers")},
	{"8.2.3 a cookie in crumbs", testkit.WebFields("GET", "/", "cookie", "b=2", "x-a", "1", "cookie", "a=1; c=3", "cookie", "d=é"), nil, nil, rawGet("/", "Cookie: b=2; a=1; c=3; d=é", "x-a: 1")},
	{"8.3.1 Host beside the authority", testkit.WebFields("GET", "/", "host", "app.test"), nil, nil, rawGet("/")},
	{"8.3.1 Host and no authority", testkit.Fields{":method", "GET", ":scheme", "http", ":path", "/", "host", "app.test"}, nil, nil, rawGet("/")},
	{"8.3.1 pseudo-headers in any order", testkit.Fields{":authority", "app.test", ":path", "/", ":scheme", "https", ":method", "GET"}, nil, nil, rawGet("/")},
	{"8.3.1 the asterisk", testkit.WebFields("OPTIONS", "*"), nil, nil, "OPTIONS * HTTP/1.1\r\nHost: app.test\r\n\r\n"},
	{"8.3.1 unescaped UTF-8", testkit.WebFields("GET", "/Zürich?q=é"), nil, nil, rawGet("/Zürich?q=é")},
}

func TestHTTP2RequestsBecomeHTTP1(t *testing.T) {
	over(t, webTopologies, func(t *testing.T, top topology) {
		r, _ := top.startWire(t)
		for _, row := range translatedRequests {
			t.Run(row.name, func(t *testing.T) {
				s := testkit.ClientPeer(t, r.dial(r.main, "h2")).Open(row.fields, row.body == nil && row.trailers == nil)
				for i, data := range row.body {
					s.Send([]byte(data), i == len(row.body)-1 && row.trailers == nil)
				}
				if row.trailers != nil {
					s.SendHeaders(row.trailers, true)
				}
				wantMessage(t, mirrored(t, asHTTP1(t, s)), row.want)
			})
		}
	})
}

// Some servers take no chunked request, and clients show progress by a length.
func TestKnownLengthStaysALength(t *testing.T) {
	over(t, webTopologies, func(t *testing.T, top topology) {
		r, backend := top.startWire(t)
		body, peer := padding(100_000), r.peer()
		target := backend.replying(okHead + "Content-Length: 100000\r\n\r\n" + body)
		for _, got := range []testkit.HTTP1{
			mirrored(t, r.wire(r.web).send(postHead+"Content-Length: 100000\r\n\r\n"+body).next(t)),
			mirrored(t, asHTTP1(t, peer.Do(testkit.WebFields("POST", "/", "content-length", "100000"), []byte(body)))),
			r.wire(r.web).send(rawGet(target)).next(t),
			asHTTP1(t, peer.Do(testkit.WebFields("GET", target), nil)),
		} {
			wantList(t, "length of "+got.Start, got.Values("Content-Length"), "100000")
			wantEqual(t, "body of "+got.Start, got.Body, body)
		}
	})
}

// With a length, HTTP/1 has no place for trailers. They must not spill into the
// connection's next request.
func TestHTTP2TrailersAfterALengthSpoilNothing(t *testing.T) {
	t.Parallel()
	r, _ := frameMode.startWire(t)
	peer := r.peer()
	for range 3 {
		s := peer.Open(testkit.WebFields("POST", "/", "content-length", "5"), false).Send([]byte("hello"), false)
		wantEqual(t, "body", mirrored(t, asHTTP1(t, s.SendHeaders(testkit.Fields{"x-sum", "1"}, true))).Body, "hello")
	}
}

func TestHTTP2RequestNamesOneHost(t *testing.T) {
	t.Parallel()
	r, _ := frameMode.startWire(t)
	peer := r.peer()
	get := testkit.WebFields("GET", "/")
	for name, fields := range map[string]testkit.Fields{
		"Host differs from the authority": get.With("host", "other.test"),
		"two Hosts":                       slices.Concat(get, testkit.Fields{"host", "app.test", "host", "other.test"}),
		"a URL as the path":               get.With(":path", "http://other.test/"),
		"an opaque URL as the path":       get.With(":path", "x:http://other.test/"),
		"a relative path":                 get.With(":path", "@other.test/"),
		"a user in the authority":         get.With(":authority", "other.test@app.test"),
		"a path in the authority":         get.With(":authority", "app.test/admin"),
	} {
		if s := peer.Do(fields, nil); !s.Reset && s.Headers.Get(":status") != "400" {
			wantEqual(t, name, meaning(mirrored(t, asHTTP1(t, s))), meaning(parseWire(t, rawGet("/"))))
		}
	}
}

func TestResetHTTP2UploadNeverLooksWhole(t *testing.T) {
	t.Parallel()
	r, backend := frameMode.startWire(t)
	begun, ended := make(chan bool, 1), make(chan error, 1)
	target := backend.script(func(w wire, request testkit.HTTP1) {
		begun <- true
		ended <- request.ReadBody(w.reader)
	})
	fields := testkit.WebFields("POST", target)
	for _, fields := range []testkit.Fields{fields, fields.With("content-length", "6")} {
		s := r.peer().Open(fields, false).Send([]byte("hello"), false)
		testkit.Receive(t, "the request", begun)
		s.Cancel()
		if testkit.Receive(t, "the body to end", ended) == nil {
			t.Errorf("the body of %q looks whole", fields)
		}
	}
}

// RFC 9113, 8.1: a server may end its reply first, and the request goes on.
func TestReplyOverHTTP2MayEndBeforeItsRequest(t *testing.T) {
	t.Parallel()
	r, backend := frameMode.startWire(t)
	target := backend.script(func(w wire, request testkit.HTTP1) {
		_ = request.ReadBody(w.send("HTTP/1.1 413 Too Large\r\n" + helloBody).reader)
	})
	peer := r.peer()
	s := peer.Open(testkit.WebFields("POST", target), false).Send([]byte("."), false)
	got := asHTTP1(t, s)
	wantEqual(t, "status", got.Status(), http.StatusRequestEntityTooLarge)
	s.Send([]byte(hidden), false).Cancel()
	wantMessage(t, mirrored(t, asHTTP1(t, peer.Do(testkit.WebFields("GET", "/next"), nil))), rawGet("/next"))
}
