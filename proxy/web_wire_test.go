package proxy_test

import (
	"io"
	"net/http"
	"net/netip"
	"slices"
	"strings"
	"testing"

	"github.com/splitproxy/splitproxy/internal/testkit"
)

// eachGET makes a GET by each way that it can take, and returns the replies.
func (r *rig) eachGET(t *testing.T, target string, fields ...string) []testkit.HTTP1 {
	t.Helper()
	request := "GET " + target + " HTTP/1.1\r\nHost: app.test\r\n" + fieldLines(fields) + "\r\n"
	return []testkit.HTTP1{
		r.wire(r.main).send(request).next(t),
		r.wire(r.web).send(request).next(t),
		asHTTP1(t, r.peer().Do(testkit.WebFields("GET", target, fields...), nil)),
	}
}

func barePercentIsForwarded(t *testing.T, top topology) {
	r, _ := top.startWire(t)
	for _, target := range []string{"/pay/%id%/1", "/100%", "/%", "/%a", "/%u00e9", "/%%32%66?%"} {
		for _, got := range r.eachGET(t, target) {
			wantMessage(t, mirrored(t, got), rawGet(target))
		}
	}
}

func opaqueTargetIsRefused(t *testing.T, top topology) {
	r, backend := top.startWire(t)
	for _, target := range []string{"x:http://other.test/admin", "http:http://other.test/admin", "x:@other.test/admin", "http:admin"} {
		for _, port := range []string{r.main, r.web} {
			wantRefusal(t, backend, r.wire(port).send(rawGet(target)+hidden), http.StatusBadRequest)
		}
	}
}

// HTTP/1.1 needs a Host, and nginx refuses an empty one.
func missingHostIsSupplied(t *testing.T, top topology) {
	r, _ := top.startWire(t)
	for _, port := range []string{r.main, r.web} {
		seen := mirrored(t, r.wire(port).send("GET / HTTP/1.0\r\n\r\n").next(t))
		if hosts := seen.Values("Host"); seen.Start != "GET / HTTP/1.0" && (len(hosts) != 1 || hosts[0] == "") {
			t.Errorf("the backend got %q with the hosts %q", seen.Start, hosts)
		}
	}
}

const switchToTCP = "HTTP/1.1 101 UPGRADED\r\nConnection: Upgrade\r\nUpgrade: tcp\r\n\r\n"

// This is how Docker attaches to a container.
func upgradeMayHaveABody(t *testing.T, top topology) {
	r, backend := top.startWire(t)
	target := backend.script(func(w wire, request testkit.HTTP1) {
		if request.ReadBody(w.reader) == nil {
			_, _ = io.Copy(w.send(switchToTCP+request.Body).Conn, w)
		}
	})
	head := "POST " + target + " HTTP/1.1\r\nHost: app.test\r\nConnection: Upgrade\r\nUpgrade: tcp\r\n"
	for _, port := range []string{r.main, r.web} {
		for _, body := range []string{helloBody, inChunks + helloChunks} {
			w := r.wire(port).send(head + body)
			wantMessage(t, w.next(t), switchToTCP)
			wantNext(t, w, "hello")
			wantNext(t, w.send("\x00raw\r\n"), "\x00raw\r\n")
		}
	}
}

func tunnelCarriesEarlyBytesAndHalfClose(t *testing.T, top topology) {
	r, backend := top.startWire(t)
	target := backend.script(func(w wire, _ testkit.HTTP1) {
		input, _ := io.ReadAll(w.send(switchToTCP))
		_ = w.send(strings.ToUpper(string(input))).Close()
	})
	for _, port := range []string{r.main, r.web} {
		w := r.wire(port).send(rawGet(target, "Connection: keep-alive, Upgrade", "Upgrade: tcp") + "early ")
		wantMessage(t, w.next(t), switchToTCP)
		w.send("late").closeWrite()
		wantNext(t, w, "EARLY LATE")
		w.wantEnd(t)
	}
}

func namesKeepTheirCaseAndOrder(t *testing.T, top topology) {
	r, backend := top.startWire(t)
	fields := testkit.Fields{"x-z", "1", "SOAPAction", "2", "ETag", "3", "X-Z", "4", "WWW-Authenticate", "5", "x_a", "6"}
	rest := fieldLines(fields) + inChunks + "0\r\nx-SUM: 1\r\nA-b: 2\r\n\r\n"
	for _, port := range []string{r.main, r.web} {
		seen := mirrored(t, r.wire(port).send("POST / HTTP/1.1\r\nDNT: 1\r\nhost: app.test\r\n"+rest).next(t))
		got := r.wire(port).send(rawGet(backend.replying(okHead + rest))).next(t)
		wantList(t, "the request's fields", endToEnd(seen.Fields), slices.Concat(testkit.Fields{"DNT", "1", "host", "app.test"}, fields)...)
		wantList(t, "the reply's fields", endToEnd(got.Fields), fields...)
		for _, trailers := range []testkit.Fields{seen.Trailers, got.Trailers} {
			wantList(t, "trailers", trailers, "x-SUM", "1", "A-b", "2")
		}
	}
}

func webSocketNamesKeepTheirCase(t *testing.T, top topology) {
	r, backend := top.startWire(t)
	target := backend.script(func(w wire, request testkit.HTTP1) {
		w.send("HTTP/1.1 101 Switching Protocols\r\nUpgrade: WebSocket\r\nConnection: Upgrade\r\n" +
			"Sec-WebSocket-Accept: for " + request.Fields.Get("Sec-WebSocket-Key") + "\r\n\r\n")
	})
	for _, port := range []string{r.main, r.web} {
		got := r.wire(port).send(rawGet(target, "Upgrade: websocket", "Connection: Upgrade", "Sec-WebSocket-Key: a2V5")).next(t)
		wantEqual(t, "Sec-WebSocket-Accept", got.Fields.Get("Sec-WebSocket-Accept"), "for a2V5")
		wantList(t, "Upgrade", got.Values("Upgrade"), "WebSocket")
	}
}

func pragmaAddsNothing(t *testing.T, top topology) {
	r, backend := top.startWire(t)
	for _, got := range r.eachGET(t, "/", "pragma", "no-cache") {
		wantMessage(t, mirrored(t, got), rawGet("/", "Pragma: no-cache"))
	}
	const reply = okHead + "Pragma: no-cache\r\n" + helloBody
	for _, got := range r.eachGET(t, backend.replying(reply)) {
		wantMessage(t, got, reply)
	}
}

func largeTrailersAreIntact(t *testing.T, top topology) {
	r, backend := top.startWire(t)
	for _, size := range []int{5000, 100 * kib} {
		rest := inChunks + "5\r\nhello\r\n0\r\nx-sum: " + padding(size) + "\r\n\r\n"
		for _, got := range r.eachGET(t, backend.replying(okHead+rest)) {
			wantMessage(t, got, okHead+rest)
		}
		s := r.peer().Open(testkit.WebFields("POST", "/"), false).Send([]byte("hello"), false).SendHeaders(testkit.Fields{"x-sum", padding(size)}, true)
		for _, got := range []testkit.HTTP1{asHTTP1(t, s), r.wire(r.main).send(postHead + rest).next(t), r.wire(r.web).send(postHead + rest).next(t)} {
			wantMessage(t, mirrored(t, got), postHead+rest)
		}
	}
}

func spaceBeforeAChunkExtensionPasses(t *testing.T, top topology) {
	r, backend := top.startWire(t)
	for _, got := range r.eachGET(t, backend.replying(okHead+inChunks+"1 ;a\r\nh\r\n4\t; b = c\r\nello\r\n0 ;d\r\n\r\n")) {
		wantMessage(t, got, okHead+helloBody)
	}
}

func trustingOthers(r *rig) {
	r.config.TrustedProxies = []netip.Prefix{netip.MustParsePrefix("10.0.0.0/8")}
}

// Some servers merge trailers into the headers.
func untrustedTrailersClaimNothing(t *testing.T, top topology) {
	r, _ := top.startWire(t, trustingOthers)
	trailers := slices.Concat(forwardingFields, []string{"x_forwarded_for", "203.0.113.7", "x-sum", "1"})
	request := postHead + inChunks + "5\r\nhello\r\n0\r\nX-Forwarded-For: 203.0.113.7\r\n" + fieldLines(trailers) + "\r\n"
	s := r.peer().Open(testkit.WebFields("POST", "/"), false).Send([]byte("hello"), false).SendHeaders(trailers, true)
	for _, got := range []testkit.HTTP1{asHTTP1(t, s), r.wire(r.main).send(request).next(t), r.wire(r.web).send(request).next(t)} {
		wantEqual(t, "trailers", strings.ToLower(fieldLines(mirrored(t, got).Trailers)), "x-sum: 1\r\n")
	}
}

func untrustedClaimsAreDroppedInAnySpelling(t *testing.T, top topology) {
	r, _ := top.startWire(t, trustingOthers)
	got := r.wire(r.web).send(rawGet("/", "X-FORWARDED-FOR: 203.0.113.7", "x-Real-IP: 203.0.113.7", "X_Forwarded_For: 203.0.113.7",
		"FORWARDED: for=203.0.113.7", "Connection: X-Forwarded-For, X-Forwarded-Proto, X-Real-IP")).next(t)
	seen := mirrored(t, got)
	wantEqual(t, "a claim arrived", strings.Contains(got.Body, "203.0.113.7"), false)
	// What Connection names is the client's own field, never the one that we add.
	wantList(t, "X-Forwarded-For", seen.Values("X-Forwarded-For"), "127.0.0.1")
	wantEqual(t, "X-Forwarded-Proto lines", len(seen.Values("X-Forwarded-Proto")), 1)
}

func emptyPostHasALength(t *testing.T, top topology) {
	r, _ := top.startWire(t)
	peer := r.peer()
	for method, want := range map[string][]string{"POST": {"0"}, "PUT": {"0"}, "PATCH": {"0"}, "GET": nil} {
		seen := mirrored(t, asHTTP1(t, peer.Do(testkit.WebFields(method, "/"), nil)))
		wantList(t, "length of a "+method, seen.Values("Content-Length"), want...)
		wantList(t, "coding of a "+method, seen.Values("Transfer-Encoding"))
	}
}

func backendDecidesAfterFIN(t *testing.T, top topology) {
	r, backend := top.startWire(t)
	afterFIN := backend.script(func(w wire, _ testkit.HTTP1) {
		if _, err := io.ReadAll(w); err == nil {
			w.send(okHead + helloBody)
		}
	})
	for _, port := range []string{r.main, r.web} {
		for _, request := range []string{rawGet(afterFIN), "POST " + afterFIN + " HTTP/1.0\r\nHost: app.test\r\n" + helloBody} {
			w := r.wire(port).send(request)
			w.closeWrite()
			wantMessage(t, w.next(t), okHead+helloBody)
			w.wantEnd(t)
		}
		// A backend that answers at once must not leave a half-closed connection in the pool.
		for range 10 {
			w := r.wire(port).send(postHead + helloBody)
			w.closeWrite()
			wantMessage(t, mirrored(t, w.next(t)), postHead+helloBody)
		}
	}
}

func silenceAfterFINFreesTheSlot(t *testing.T, top topology) {
	if top != frameMode && !testkit.Full() {
		t.Skip("waits out a fixed timeout, so it runs in this topology only at full size")
	}
	r, backend := top.startWire(t)
	begun := make(chan bool, 1)
	w := r.wire(r.web).send(rawGet(backend.script(func(wire, testkit.HTTP1) {
		begun <- true
		<-t.Context().Done()
	})))
	testkit.Receive(t, "the request", begun)
	w.closeWrite()
	r.waitMetric(0, "open_streams")
	if got, err := testkit.ReadHead(w.reader); err == nil && got.Status() < http.StatusBadRequest {
		t.Errorf("got %q, which the backend never said", got.Start)
	}
}
