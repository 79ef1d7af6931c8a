package proxy_test

import (
	"bufio"
	"io"
	"maps"
	"net/http"
	"net/netip"
	"slices"
	"strings"
	"testing"

	"github.com/splitproxy/splitproxy/internal/testkit"
)

func targetIsUnchanged(t *testing.T, top topology) {
	r := top.start(t)
	peer := r.peer()
	for _, target := range []string{
		"/repos/https%3A%2F%2Fgit.test%2Fa.git", "/a//b", "//a/b", "/a/../b", "/a/./b/", "/a%2fb", "/%41", "/a|b/{c}%2F",
		"/a?", "/a?b=1;c=2&d=%zz", "/a?z=1&a=2+3%20",
	} {
		wantEqual(t, "target over HTTP/1.1", decodeSeen(t, exchange(t, r.dial(r.web), rawGet(target)).body).Target, target)
		wantEqual(t, "target over HTTP/2", decodeSeen(t, string(peer.Do(testkit.WebFields("GET", target), nil).Body)).Target, target)
	}
}

func headersAreUnchanged(t *testing.T, top topology) {
	r := top.start(t)
	r.backend.HandleWeb("/bare", func(w http.ResponseWriter, _ *http.Request) {
		w.Header()["Set-Cookie"] = []string{"b=2", "a=1"}
		w.Header()["Content-Type"] = nil
		w.Header().Set("Connection", "X-Hop")
		w.Header().Set("X-Hop", "1")
		_, _ = io.WriteString(w, "<html>")
	})
	r.eachWebClient(func(t *testing.T, client webClient) {
		seen := decodeSeen(t, client.do("PATCH", "/", "body", "X-Z", "2", "X-Z", "1", "Cookie", "a=1; b=2", "User-Agent", "").body)
		wantList(t, "repeated header", seen.Header["X-Z"], "2", "1")
		wantList(t, "cookie", seen.Header["Cookie"], "a=1; b=2")
		names := slices.DeleteFunc(slices.Sorted(maps.Keys(seen.Header)), func(name string) bool {
			return strings.HasPrefix(name, "X-Forwarded-") || name == "X-Real-Ip"
		})
		wantList(t, "headers", names, "Content-Length", "Cookie", "X-Z")

		got := client.do("GET", "/bare", "")
		wantList(t, "cookies", got.Header["Set-Cookie"], "b=2", "a=1")
		wantList(t, "headers of the reply", slices.Sorted(maps.Keys(got.Header)), "Content-Length", "Date", "Set-Cookie")
		wantEqual(t, "length in the reply to HEAD", client.do("HEAD", "/bare", "").ContentLength, 6)
	})
	seen := decodeSeen(t, exchange(t, r.dial(r.web), rawGet("/", "Connection: X-Hop", "X-Hop: 1", "Keep-Alive: timeout=5")).body)
	wantList(t, "hop-by-hop headers", slices.Concat(seen.Header["X-Hop"], seen.Header["Keep-Alive"]))
}

func largeHeadersAreIntact(t *testing.T, top topology) {
	r := top.start(t)
	r.backend.HandleWeb("/mirror", func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Set-Cookie", r.Header.Get("Cookie"))
	})
	r.backend.HandleWeb("/oversized", func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Set-Cookie", padding(300*kib))
	})
	cookie := "a=" + padding(100*kib)
	r.eachWebClient(func(t *testing.T, client webClient) {
		wantEqual(t, "status of an oversized reply", client.do("GET", "/oversized", "").StatusCode, http.StatusBadGateway)
		wantEqual(t, "cookie", client.do("GET", "/mirror", "", "Cookie", cookie).Header.Get("Set-Cookie"), cookie)
	})
	peer := r.peer()
	wantEqual(t, "status over HTTP/2", peer.Do(testkit.WebFields("GET", "/", "cookie", padding(300*kib)), nil).Headers.Get(":status"), "431")
	wantEcho(t, peer)
	wantEqual(t, "status over HTTP/1.1", exchange(t, r.dial(r.main), rawGet("/", "Cookie: "+padding(300*kib))).StatusCode, 431)
}

func webSocketWorksBothWays(t *testing.T, top topology) {
	r := top.start(t)
	r.backend.HandleWeb("/eager", func(w http.ResponseWriter, _ *http.Request) {
		conn, buffered, err := http.NewResponseController(w).Hijack()
		if err != nil {
			t.Error(err)
			return
		}
		defer func() { _ = conn.Close() }()
		_, _ = io.WriteString(conn, "HTTP/1.1 101 Switching Protocols\r\nConnection: Upgrade\r\nUpgrade: websocket\r\n\r\nfirst")
		_, _ = io.Copy(conn, buffered)
	})
	for _, port := range []string{r.main, r.web} {
		conn := r.dial(port)
		write(t, conn, rawGet("/eager", "Connection: Upgrade", "Upgrade: websocket"))
		reader := bufio.NewReader(conn)
		response, err := http.ReadResponse(reader, nil)
		testkit.Check(t, err)
		wantEqual(t, "status", response.StatusCode, http.StatusSwitchingProtocols)
		wantList(t, "Connection", response.Header["Connection"], "Upgrade")
		wantNext(t, reader, "first")
		write(t, conn, "second")
		wantNext(t, reader, "second")
		testkit.Check(t, conn.Close())
		r.waitOpen(0)

		wantSocketEcho(t, r.openSocket(port))
		r.backend.Kill()
		r.backend.Restart()
		r.waitMetric(0, "open_streams")
	}
}

var forwardingFields = []string{
	"x-forwarded-for", "203.0.113.7", "x-forwarded-for", "198.51.100.1", "x-forwarded-proto", "wss", "x-forwarded-host", "public.test",
	"x-forwarded-port", "8443", "forwarded", "for=203.0.113.7;proto=https", "x-real-ip", "203.0.113.7",
}

// eachForwarded sends forwardingFields by every path, and gives check each
// header as the backend saw it.
func (r *rig) eachForwarded(check func(t testing.TB, header func(name string) string)) {
	r.eachWebClient(func(t *testing.T, client webClient) {
		request := client.request("GET", "/", nil, forwardingFields...)
		request.Host = "app.test:8443"
		got, err := readAll(client.RoundTrip(request))
		testkit.Check(t, err)
		seen := decodeSeen(t, got.body)
		wantEqual(t, "host", seen.Host, "app.test:8443")
		check(t, func(name string) string { return strings.Join(seen.Header.Values(name), ", ") })
	})
	r.peer().Open(testkit.CallFields("/test/Call", forwardingFields...).With(":authority", "app.test:8443"), true)
	seen := acceptCall(r.backendPeer()).Headers
	wantEqual(r.t, "authority", seen.Get(":authority"), "app.test:8443")
	check(r.t, func(name string) string { return strings.Join(seen.Values(name), ", ") })
}

func trustedForwardingIsKept(t *testing.T, top topology) {
	top.start(t, scriptedBackend).eachForwarded(func(t testing.TB, header func(string) string) {
		want := "203.0.113.7, 198.51.100.1, 127.0.0.1"
		if top.chained {
			want += ", 127.0.0.1"
		}
		wantEqual(t, "x-forwarded-for", header("x-forwarded-for"), want)
		for field := range slices.Chunk(forwardingFields[4:], 2) {
			wantEqual(t, field[0], header(field[0]), field[1])
		}
	})
}

func untrustedForwardingIsReplaced(t *testing.T, top topology) {
	r := top.start(t, scriptedBackend, func(r *rig) { r.config.TrustedProxies = []netip.Prefix{netip.MustParsePrefix("10.0.0.0/8")} })
	r.eachForwarded(func(t testing.TB, header func(string) string) {
		scheme := "http"
		if top.clientTLS {
			scheme = "https"
		}
		wantEqual(t, "x-forwarded-for", header("x-forwarded-for"), "127.0.0.1")
		wantEqual(t, "x-forwarded-proto", header("x-forwarded-proto"), scheme)
		wantEqual(t, "x-forwarded-host", header("x-forwarded-host"), "app.test:8443")
		wantEqual(t, "x-forwarded-port", header("x-forwarded-port"), "")
		for _, name := range []string{"forwarded", "x-real-ip"} {
			wantEqual(t, name+" has the client's claim", strings.Contains(header(name), "203.0.113.7"), false)
		}
	})
}
