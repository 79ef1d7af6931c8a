package proxy_test

import (
	"cmp"
	"net/http"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/splitproxy/splitproxy/internal/testkit"
)

// In the tables of HTTP/1, a row's name begins with the section that it follows:
// of RFC 9112, or of RFC 9110 if it says so.

// passage is a message, and its canonical form on the other side if that differs.
type passage struct{ name, sent, want string }

var goodRequests = []passage{
	{"2.2 an empty line first", "\r\n" + getHead + "\r\n", getHead + "\r\n"},
	{"2.2 several empty lines first", "\r\n\n\r\n" + getHead + "\r\n", getHead + "\r\n"},
	{"2.2 bare LF", "POST / HTTP/1.1\nHost: app.test\nContent-Length: 5\n\nhello", postHead + helloBody},
	{"2.2 bare LF and CRLF mixed", "GET / HTTP/1.1\r\nHost: app.test\nX-A: 1\r\n\n", getHead + "X-A: 1\r\n\r\n"},
	{"2.3 HTTP 1.0", "POST / HTTP/1.0\r\nHost: app.test\r\n" + helloBody, postHead + helloBody},
	{"2.3 a higher minor version", "GET / HTTP/1.2\r\nHost: app.test\r\n\r\n", getHead + "\r\n"},

	{"3 several spaces", "GET  /  HTTP/1.1\r\nHost: app.test\r\n\r\n", getHead + "\r\n"},
	{"3 a long target", rawGet("/?" + padding(60*kib)), ""},
	{"3.1 a method that begins like the preface", "PRINT / HTTP/1.1\r\nHost: app.test\r\n\r\n", ""},
	{"3.1 a method with a hyphen", "VERSION-CONTROL / HTTP/1.1\r\nHost: app.test\r\n\r\n", ""},
	{"3.1 a method in lower case", "get / HTTP/1.1\r\nHost: app.test\r\n\r\n", ""},
	{"3.1 TRACE", "TRACE / HTTP/1.1\r\nHost: app.test\r\nMax-Forwards: 3\r\n\r\n", ""},
	{"3.2 a host with a port", "GET / HTTP/1.1\r\nHost: App_1.Test.:8443\r\n\r\n", ""},
	{"3.2 an IPv6 host", "GET / HTTP/1.1\r\nHost: [::1]:80\r\n\r\n", ""},
	{"3.2.1 unescaped punctuation", rawGet(`/a"<b>\^[c]?{"d":|}`), ""},
	{"3.2.1 unescaped UTF-8", rawGet("/Zürich?q=é"), ""},
	{"3.2.1 escaped controls", rawGet("/a%00%0d%0a"), ""},
	{"3.2.1 a URL as the path", rawGet("/http://other.test/@a;b"), ""},
	{"3.2.2 absolute form", "GET http://app.test/a?b HTTP/1.1\r\nHost: other.test\r\n\r\n", rawGet("/a?b")},
	{"3.2.2 absolute form in upper case", rawGet("HTTPS://app.test/A"), rawGet("/A")},
	{"3.2.2 absolute form with no path", rawGet("http://app.test"), rawGet("/")},
	{"3.2.2 absolute form with only a query", rawGet("http://app.test?a=/b"), rawGet("/?a=/b")},
	{"3.2.2 absolute form with a port", rawGet("http://[::1]:81/"), "GET / HTTP/1.1\r\nHost: [::1]:81\r\n\r\n"},
	{"3.2.2 absolute form in HTTP 1.0", "GET http://app.test/ HTTP/1.0\r\n\r\n", rawGet("/")},
	{"3.2.2 absolute form keeps its bytes", rawGet("http://app.test//a|b/../%2f%id"), rawGet("//a|b/../%2f%id")},
	{"3.2.4 asterisk form", "OPTIONS * HTTP/1.1\r\nHost: app.test\r\n\r\n", ""},

	{"5.1 optional whitespace", getHead + "X-A:1\r\nX-B: \t 2 \t\r\n\r\n", getHead + "X-A: 1\r\nX-B: 2\r\n\r\n"},
	{"5.1 empty values", getHead + "X-A:\r\nX-B:  \r\nAccept-Encoding:\r\n\r\n", ""},
	{"9110 5.1 every character of a name", getHead + "X_a.b!#$%&'*+^`|~9: 1\r\n\r\n", ""},
	{"9110 5.3 repeated fields", getHead + "X-A: 2\r\nCookie: b=2\r\nX-A: 1\r\nCookie: a=1\r\nX-A: 2\r\n\r\n", ""},
	{"9110 5.4 many fields", getHead + strings.Repeat("X-A: 1\r\n", 1000) + "\r\n", ""},
	{"9110 5.5 obs-text", getHead + "X-City: Z\xfcrich\r\nCookie: city=Zürich\xc2\xa0\r\n\r\n", ""},
	{"9110 5.5 whitespace and colons in a value", getHead + "X-A: a\t b:  \"c\r\n\r\n", ""},

	{"6.1 chunked in any case", postHead + "transfer-encoding:\tChunked \r\n\r\n" + helloChunks, postHead + helloBody},
	{"6.2 a length with leading zeros", postHead + "Content-Length: 005\r\n\r\nhello", postHead + helloBody},
	{"6.3 the same length twice", postHead + "Content-Length: 5\r\n" + helloBody, postHead + helloBody},
	{"6.3 a POST with no length", postHead + "\r\n", ""},
	{"6.3 a GET with a body", getHead + helloBody, ""},
	{"6.3 a GET with chunks", getHead + inChunks + helloChunks, ""},
	{"6.3 a request as the body", postHead + "Content-Length: 40\r\n\r\n" + hidden, ""},
	{"7.1 no chunks", postHead + inChunks + "0\r\n\r\n", ""},
	{"7.1 sizes in either case and with zeros", postHead + inChunks + "A\r\n0123456789\r\n00b\r\n0\r\n\r\n0\r\n\r\n.\r\n000\r\n\r\n", ""},
	{"7.1 a size of twenty digits", postHead + inChunks + strings.Repeat("0", 19) + helloChunks, postHead + helloBody},
	{"7.1 whitespace after a size", postHead + inChunks + "5 \r\nhello\r\n0\t\r\n\r\n", postHead + helloBody},
	{"7.1.1 extensions", postHead + inChunks + "2;a\r\nhe\r\n3;a=b;c=\"d;\\\" e\"\r\nllo\r\n0;f\r\n\r\n", postHead + helloBody},
	{"7.1.1 whitespace in extensions", postHead + inChunks + "5 ; a = b\r\nhello\r\n0\r\n\r\n", postHead + helloBody},
	{"7.1.2 trailers", postHead + "Trailer: X-Sum\r\n" + inChunks + "5\r\nhello\r\n0\r\nX-Sum: 2\r\nX-Sum: 1\r\n\r\n", ""},
	{"7.1.2 unannounced trailers", postHead + inChunks + "5\r\nhello\r\n0\r\nX-Sum: 1\r\n\r\n", ""},
	{"7.1.2 trailers and no chunks", postHead + inChunks + "0\r\nX-Sum: 1\r\n\r\n", ""},
	{"7.4 TE with trailers", getHead + "Connection: TE\r\nTE: gzip;q=0.5, Trailers\r\n\r\n", getHead + "TE: trailers\r\n\r\n"},
	{"7.4 TE with trailers on a second line", getHead + "TE: gzip\r\nTE: trailers\r\n\r\n", getHead + "TE: trailers\r\n\r\n"},
	{"7.4 TE without trailers", getHead + "TE: gzip\r\n\r\n", getHead + "\r\n"},

	{"9110 7.6.1 fields that Connection names", getHead + "X-A: 1\r\nConnection: ,x-a ,\tX-B\r\nConnection: X-C\r\nx-b: 2\r\nX-C: 3\r\nX-AB: 4\r\n\r\n", getHead + "X-AB: 4\r\n\r\n"},
	{"9110 7.6.1 fields of one hop", getHead + "Keep-Alive: 300\r\nProxy-Connection: keep-alive\r\n\r\n", getHead + "\r\n"},
	{"9110 7.6.3 Via and proxy credentials", getHead + "Via: 1.1 edge\r\nProxy-Authorization: Basic YQ==\r\n\r\n", ""},
	{"9110 7.8 Upgrade that Connection does not name", getHead + "Upgrade: websocket\r\n\r\n", getHead + "\r\n"},
	{"9110 7.8 Upgrade to h2c", getHead + "Connection: Upgrade, HTTP2-Settings\r\nUpgrade: h2c\r\nHTTP2-Settings: AAMAAABk\r\n\r\n", getHead + "\r\n"},
	{"9110 7.8 Upgrade in HTTP 1.0", "GET / HTTP/1.0\r\nHost: app.test\r\nConnection: Upgrade\r\nUpgrade: websocket\r\n\r\n", getHead + "\r\n"},
	{"9110 8.4 a content coding", postHead + "Content-Encoding: gzip\r\n" + helloBody, ""},
	{"9110 10.1.1 an unknown expectation", getHead + "Expect: other\r\n\r\n", ""},
	{"9110 13 and 14 conditions and ranges", getHead + "If-None-Match: W/\"a\", *\r\nRange: bytes=0-0,-1\r\n\r\n", ""},
}

func TestHTTP1RequestsPass(t *testing.T) {
	over(t, webTopologies, func(t *testing.T, top topology) {
		r, _ := top.startWire(t)
		for _, row := range goodRequests {
			t.Run(row.name, func(t *testing.T) {
				want := cmp.Or(row.want, row.sent)
				wantMessage(t, mirrored(t, r.wire(r.main).send(row.sent).next(t)), want)
				top.eachDelivery(func(send func(wire, string) wire) {
					wantMessage(t, mirrored(t, send(r.wire(r.web), row.sent).next(t)), want)
				})
			})
		}
	})
}

// doubtfulRequests may be refused. If they pass, they have only one reading.
var doubtfulRequests = []passage{
	{"3 a space after the version", "GET / HTTP/1.1 \r\nHost: app.test\r\n\r\n", getHead + "\r\n"},
	{"3.2 a user in Host", "GET / HTTP/1.1\r\nHost: a@app.test\r\n\r\n", "GET / HTTP/1.1\r\nHost: a@app.test\r\n\r\n"},
	{"3.2.2 a user in the target", rawGet("http://other.test:pw@app.test/"), getHead + "\r\n"},
	{"6.3 the same length twice in a list", postHead + "Content-Length: 5, 5\r\n\r\nhello", postHead + helloBody},
	{"9110 6.5.1 framing and routing in trailers", postHead + inChunks + "5\r\nhello\r\n0\r\nContent-Length: 1\r\nTransfer-Encoding: chunked\r\nHost: other.test\r\n\r\n", postHead + helloBody},
	{"9110 7.6.1 Connection names Host", getHead + "Connection: Host\r\n\r\n", getHead + "\r\n"},
	{"9110 7.6.1 Connection names the length", postHead + "Connection: Content-Length\r\n" + helloBody, postHead + helloBody},
	{"9110 7.6.1 Connection names the coding", postHead + "Connection: Transfer-Encoding\r\n" + inChunks + helloChunks, postHead + helloBody},
}

func TestDoubtfulHTTP1RequestsHaveOneReading(t *testing.T) {
	t.Parallel()
	r, _ := frameMode.startWire(t)
	for _, row := range doubtfulRequests {
		t.Run(row.name, func(t *testing.T) {
			w := r.wire(r.web)
			if got := w.send(row.sent).next(t); got.Status() == http.StatusBadRequest {
				w.wantEnd(t)
			} else {
				wantMessage(t, mirrored(t, got), row.want)
			}
		})
	}
}

var badRequests = []struct {
	name, sent string
	cause      string // a pattern for the reply's text
	or         int    // a status that is as right as 400
}{
	{"2.2 bare CR in a value", getHead + "X-A: 1\rX-B: 2\r\n\r\n", "CR|carriage|header|field|line", 0},
	{"2.2 bare CR before the end of a line", getHead + "X-A: 1\r\r\n\r\n", "CR|carriage|header|field|line", 0},
	{"2.2 bare CR in the request line", "GET /\r HTTP/1.1\r\nHost: app.test\r\n\r\n", "CR|carriage|target|line", 0},
	{"2.2 whitespace before the first field", "GET / HTTP/1.1\r\n X-A: 1\r\nHost: app.test\r\n\r\n", "fold|space|header|field", 0},
	{"2.3 a version in lower case", "GET / http/1.1\r\nHost: app.test\r\n\r\n", "version|line", 505},
	{"2.3 a version of three digits", "GET / HTTP/1.10\r\nHost: app.test\r\n\r\n", "version|line", 505},
	{"2.3 another major version", "GET / HTTP/3.0\r\nHost: app.test\r\n\r\n", "version|line", 505},
	{"3 no version", "GET /\r\n\r\n", "version|line", 505},
	{"3 a space in the target", rawGet("/a b"), "target|version|line", 0},
	{"3 a tab in the target", rawGet("/a\tb"), "target|line", 0},
	{"3 NUL in the target", rawGet("/a\x00b"), "target|line", 0},
	{"3.1 a method that is no token", "GE(T / HTTP/1.1\r\nHost: app.test\r\n\r\n", "method|line", 0},
	{"3.2 no Host", "GET / HTTP/1.1\r\n\r\n", "host", 0},
	{"3.2 two Hosts", getHead + "Host: other.test\r\n\r\n", "host", 0},
	{"3.2 a space in Host", "GET / HTTP/1.1\r\nHost: app.test other.test\r\n\r\n", "host", 0},
	{"3.2 a path in Host", "GET / HTTP/1.1\r\nHost: app.test/admin\r\n\r\n", "host", 0},
	{"3.2.1 a relative target", rawGet("admin"), "target", 0},
	{"3.2.1 only a query", rawGet("?a"), "target", 0},
	{"3.2.2 absolute form with no host", rawGet("http:///admin"), "target|host", 0},
	{"3.2.3 authority form in a GET", rawGet("other.test:80"), "target", 0},
	{"3.2.4 asterisk form in a GET", rawGet("*"), "target", 0},

	{"5 no colon", getHead + "X-A\r\n\r\n", "colon|header|field", 0},
	{"5 no name", getHead + ": 1\r\n\r\n", "name|header|field", 0},
	{"5.1 a space before the colon", postHead + "Content-Length : 40\r\n\r\n", "space|name|header|field", 0},
	{"5.1 a tab before the colon", postHead + "Transfer-Encoding\t: chunked\r\n\r\n0\r\n\r\n", "space|name|header|field", 0},
	{"5.2 a folded line", getHead + "X-A: 1\r\n 2\r\n\r\n", "fold|space|header|field", 0},
	{"5.2 a folded coding", postHead + "Transfer-Encoding:\r\n\tchunked\r\n\r\n0\r\n\r\n", "fold|space|header|field|coding", 0},
	{"5.2 a line of whitespace", getHead + " \r\n\r\n", "fold|space|header|field", 0},
	{"9110 5.1 obs-text in a name", getHead + "X-\xfc: 1\r\n\r\n", "name|header|field", 0},
	{"9110 5.5 NUL in a value", getHead + "X-A: 1\x002\r\n\r\n", "value|header|field", 0},

	{"6.1 a length, then chunked", postHead + "Content-Length: 3\r\n" + inChunks + helloChunks, "length|coding", 0},
	{"6.1 chunked, then a length", postHead + "Transfer-Encoding: chunked\r\nContent-Length: 0\r\n\r\n" + helloChunks, "length|coding", 0},
	{"6.1 chunked in HTTP 1.0", "POST / HTTP/1.0\r\nHost: app.test\r\nConnection: keep-alive\r\n" + inChunks + helloChunks, `coding|chunk|1\.0`, 501},
	{"6.1 chunked twice", postHead + "Transfer-Encoding: chunked\r\n" + inChunks + helloChunks, "coding|chunk", 501},
	{"6.1 an unknown coding", postHead + "Transfer-Encoding: xchunked\r\n\r\n" + helloChunks, "coding|chunk", 501},
	{"6.1 a coding under chunked", postHead + "Transfer-Encoding: gzip, chunked\r\n\r\n" + helloChunks, "coding|chunk", 501},
	{"6.1 an empty coding", postHead + "Transfer-Encoding:\r\n\r\n", "coding|chunk", 501},
	{"6.1 chunked with a Kelvin sign", postHead + "Transfer-Encoding: chun\u212aed\r\n\r\n" + helloChunks, "coding|chunk", 501},
	{"6.1 chunked after a no-break space", postHead + "Transfer-Encoding: \u00a0chunked\r\n\r\n" + helloChunks, "coding|chunk", 501},
	{"6.3 chunked is not last", postHead + "Transfer-Encoding: chunked, identity\r\n\r\n" + helloChunks, "coding|chunk", 501},
	{"6.3 two lengths", postHead + "Content-Length: 0\r\nContent-Length: 40\r\n\r\n", "length", 0},
	{"6.3 two lengths in a list", postHead + "Content-Length: 0, 40\r\n\r\n", "length", 0},
	{"6.3 an empty length", postHead + "Content-Length:\r\n\r\n", "length", 0},
	{"6.3 a length with a plus", postHead + "Content-Length: +40\r\n\r\n", "length", 0},
	{"6.3 a length with a minus", postHead + "Content-Length: -0\r\n\r\n", "length", 0},
	{"6.3 a length in hexadecimal", postHead + "Content-Length: 0x28\r\n\r\n", "length", 0},
	{"6.3 a length with a space", postHead + "Content-Length: 4 0\r\n\r\n", "length", 0},
	{"6.3 a length that overflows", postHead + "Content-Length: 18446744073709551616\r\n\r\n", "length", 413},

	{"7.1 a size that overflows", postHead + inChunks + "10000000000000000\r\n\r\n", "chunk", 0},
	{"7.1 a size that turns negative", postHead + inChunks + "ffffffffffffffff\r\n\r\n", "chunk", 0},
	{"7.1 no size", postHead + inChunks + "\r\n\r\n", "chunk", 0},
	{"7.1 only an extension", postHead + inChunks + ";a\r\n\r\n", "chunk", 0},
	{"7.1 a size with a prefix", postHead + inChunks + "0x" + helloChunks, "chunk", 0},
	{"7.1 a size with a sign", postHead + inChunks + "+" + helloChunks, "chunk", 0},
	{"7.1 a space before a size", postHead + inChunks + " " + helloChunks, "chunk", 0},
	{"7.1 a space in a size", postHead + inChunks + "0 5\r\n\r\n", "chunk", 0},
	{"7.1 bare LF after a size", postHead + inChunks + "5\nhello\r\n0\r\n\r\n", "chunk|LF", 0},
	{"7.1 bare LF after a chunk", postHead + inChunks + "5\r\nhello\n0\r\n\r\n", "chunk|LF", 0},
	{"7.1 a chunk longer than its size", postHead + inChunks + "3\r\nhello0\r\n\r\n", "chunk", 0},
	{"7.1.1 bare LF in an extension", postHead + inChunks + "5;a=\"\n\"\r\nhello\r\n0\r\n\r\n", "chunk|LF", 0},
	{"7.1.1 bare CR in an extension", postHead + inChunks + "5;a\rb\r\nhello\r\n0\r\n\r\n", "chunk|CR", 0},
	{"7.1.1 an endless extension", postHead + inChunks + "5;" + padding(300*kib) + "\r\nhello\r\n0\r\n\r\n", "chunk|limit", 431},
	{"7.1.2 a request in place of trailers", postHead + inChunks + "0\r\n", "trailer|header|field", 0},
	{"7.1.2 a folded trailer", postHead + inChunks + "0\r\nX-A: 1\r\n 2\r\n\r\n", "fold|trailer|header|field", 0},
}

// wantRefusal checks that what was sent is refused, that none of it arrives as a
// whole request, and that the connection ends.
func wantRefusal(t *testing.T, backend *wireBackend, w wire, statuses ...int) {
	t.Helper()
	got := w.next(t)
	wantList(t, "whole requests at the backend", backend.answered())
	if !slices.Contains(statuses, got.Status()) {
		t.Fatalf("got %q and %.200q, want one of %v", got.Start, got.Body, statuses)
	}
	wantEqual(t, "close announced", got.Closes(), true)
	w.wantEnd(t)
}

func TestBadHTTP1RequestsAreRefused(t *testing.T) {
	over(t, webTopologies, func(t *testing.T, top topology) {
		r, backend := top.startWire(t)
		for _, row := range badRequests {
			t.Run(row.name, func(t *testing.T) {
				wantRefusal(t, backend, r.wire(r.main).send(row.sent+hidden), http.StatusBadRequest, row.or)
				top.eachDelivery(func(send func(wire, string) wire) {
					w := r.wire(r.web)
					mirrored(t, w.send(rawGet("/first")).next(t))
					backend.answered()
					wantRefusal(t, backend, send(w, row.sent+hidden), http.StatusBadRequest, row.or)
				})
			})
		}
	})
}

func TestHTTP1RefusalsNameTheirCause(t *testing.T) {
	t.Parallel()
	r, _ := frameMode.startWire(t)
	for _, row := range badRequests {
		got := r.wire(r.web).send(row.sent + hidden).next(t)
		if !regexp.MustCompile("^splitproxy: .*(?i:" + row.cause + ")").MatchString(got.Body) {
			t.Errorf("%s: %.100q does not name the cause, %s", row.name, got.Body, row.cause)
		}
	}
}

func TestHTTP1SizeRefusalsNameTheirLimit(t *testing.T) {
	t.Parallel()
	large := padding(257 * kib)
	for name, sent := range map[string]string{
		"one field":      rawGet("/", "Cookie: "+large),
		"many fields":    getHead + strings.Repeat("X-A: 1\r\n", 40*kib) + "\r\n",
		"an endless one": getHead + "Cookie: " + large,
		"the target":     rawGet("/" + large),
		"trailers":       postHead + inChunks + "0\r\nX-A: " + large + "\r\n\r\n",
	} {
		t.Run(name, func(t *testing.T) {
			r, backend := frameMode.startWire(t)
			w := r.wire(r.web).send(sent)
			got := w.next(t)
			if name != "the target" || got.Status() != http.StatusRequestURITooLong {
				wantEqual(t, "status", got.Status(), http.StatusRequestHeaderFieldsTooLarge)
			}
			wantText(t, got.Body, "splitproxy: ", "256 KiB")
			w.wantEnd(t)
			wantList(t, "whole requests at the backend", backend.answered())
			r.waitMetric(1, "refusals_total", "limit=header_size")
		})
	}
}

func TestHTTP1HeadJustUnderTheLimitPasses(t *testing.T) {
	t.Parallel()
	r, _ := frameMode.startWire(t)
	sent := rawGet("/", "Cookie: "+padding(255*kib))
	w := r.wire(r.web)
	for range 2 { // the count starts afresh for each request
		wantMessage(t, mirrored(t, w.send(sent).next(t)), sent)
	}
}

func TestCutHTTP1RequestNeverLooksWhole(t *testing.T) {
	t.Parallel()
	r, backend := frameMode.startWire(t)
	for _, whole := range []string{postHead + helloBody, postHead + inChunks + "5\r\nhello\r\n0\r\nX-Sum: 1\r\n\r\n"} {
		for cut := len(postHead); cut < len(whole); cut++ {
			w := r.wire(r.web).send(whole[:cut])
			w.closeWrite()
			if got, err := testkit.ReadHead(w.reader); err == nil && got.Status() < http.StatusBadRequest {
				t.Errorf("%q got %q", whole[:cut], got.Start)
			}
		}
	}
	r.waitMetric(0, "open_streams")
	wantList(t, "whole requests at the backend", backend.answered())
}

func TestHTTP1MayBeSplitAtAnyByte(t *testing.T) {
	t.Parallel()
	r, backend := frameMode.startWire(t)
	const (
		sent = "X-A: 1\r\n" + inChunks + "2;a=\"b\"\r\nhe\r\n3\r\nllo\r\n0\r\nX-Sum: 1\r\n\r\n"
		want = "X-A: 1\r\n" + inChunks + "5\r\nhello\r\n0\r\nX-Sum: 1\r\n\r\n"
	)
	requests := postHead + helloBody + postHead + sent
	for cut := range len(requests) {
		w := r.wire(r.web).sendApart(requests[:cut], requests[cut:])
		wantMessage(t, mirrored(t, w.next(t)), postHead+helloBody)
		wantMessage(t, mirrored(t, w.next(t)), postHead+want)
	}
	replies := "HTTP/1.1 103 Early Hints\r\n\r\n" + okHead + sent
	w := r.wire(r.web)
	for cut := range len(replies) {
		w.send(rawGet(backend.script(func(w wire, _ testkit.HTTP1) { w.sendApart(replies[:cut], replies[cut:]) })))
		wantMessage(t, w.next(t), "HTTP/1.1 103 Early Hints\r\n\r\n")
		wantMessage(t, w.next(t), okHead+want)
	}
}
