package proxy_test

import (
	"crypto/tls"
	"encoding/binary"
	"errors"
	"io"
	"net"
	"net/http"
	"net/netip"
	"os"
	"strings"
	"testing"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/metadata"

	"github.com/splitproxy/splitproxy/internal/testkit"
)

const (
	proxySignature = "\r\n\r\n\x00\r\nQUIT\n"
	proxyLine      = "PROXY TCP4 203.0.113.7 10.0.0.1 12345 443\r\n"
)

// proxyBlock is proxyLine in version 2, with an extension of this size.
func proxyBlock(padding int) string {
	size := func(n int) string { return string(binary.BigEndian.AppendUint16(nil, uint16(n))) }
	body := "\xcb\x00\x71\x07\x0a\x00\x00\x01\x30\x39\x01\xbb" + "\x04" + size(padding) + strings.Repeat("\x00", padding)
	return proxySignature + "\x21\x11" + size(len(body)) + body
}

func requireProxyHeader(r *rig) { r.config.RequireProxyHeader = true }
func acceptProxyHeader(r *rig)  { r.config.AcceptProxyHeader = true }

// headed sends its header in one write with the first bytes, as HAProxy may.
type headed struct {
	net.Conn
	header string
}

func (h *headed) Write(p []byte) (int, error) {
	_, err := io.WriteString(h.Conn, h.header+string(p))
	h.header = ""
	return len(p), err
}

func wantHangUp(t *testing.T, conn net.Conn) {
	t.Helper()
	if got, err := io.ReadAll(conn); len(got) > 0 || errors.Is(err, os.ErrDeadlineExceeded) {
		t.Errorf("got %.100q and %v, want the connection closed", got, err)
	}
}

func TestProxyHeaderNamesThePeer(t *testing.T) {
	t.Parallel()
	const claim = "198.51.100.9"
	for _, option := range []func(*rig){requireProxyHeader, acceptProxyHeader} {
		r := frameMode.start(t, option)
		r.backend.HandleGRPC("/test.Peer/Who", func(stream grpc.ServerStream) error {
			stream.SetTrailer(metadata.MD{"who": metadata.ValueFromIncomingContext(stream.Context(), "x-forwarded-for")})
			return nil
		})
		for header, want := range map[string]string{
			proxyLine:          "203.0.113.7",
			proxyBlock(0):      "203.0.113.7",
			proxyBlock(65_520): "203.0.113.7",
			"PROXY TCP6 2001:db8::7 ::1 12345 443\r\n":     "2001:db8::7",
			"PROXY TCP4 10.1.2.3 10.0.0.1 12345 443\r\n":   claim + ", 10.1.2.3",
			"PROXY TCP6 ::ffff:10.1.2.3 ::1 12345 443\r\n": claim + ", 10.1.2.3",
			"PROXY UNKNOWN\r\n":                            claim + ", 127.0.0.1",
			proxySignature + "\x20\x00\x00\x00":            claim + ", 127.0.0.1",
		} {
			for _, secure := range []bool{false, true} {
				dial := func(port string) net.Conn {
					if secure {
						return tls.Client(&headed{dialTCP(t, port), header}, &tls.Config{InsecureSkipVerify: true})
					}
					return &headed{dialTCP(t, port), header}
				}
				peer := testkit.ClientPeer(t, dial(r.main))
				call := peer.Do(testkit.CallFields("/test.Peer/Who").With("x-forwarded-for", claim), hello)
				wantEqual(t, "the call's chain", call.Final().Get("who"), want)
				peer.Sync()
				for _, conn := range []net.Conn{peer.Conn, dial(r.main), dial(r.web)} {
					seen := decodeSeen(t, exchange(t, conn, rawGet("/", "X-Forwarded-For: "+claim)).body)
					wantEqual(t, "the web request's chain", seen.Header.Get("X-Forwarded-For"), want)
				}
			}
		}
	}
}

func TestProxyHeaderMayArriveByteByByte(t *testing.T) {
	t.Parallel()
	r := frameMode.start(t, acceptProxyHeader)
	for _, header := range []string{proxyLine, proxyBlock(5)} {
		conn := dialTCP(t, r.main)
		for i := range len(header) {
			write(t, conn, header[i:i+1])
			time.Sleep(time.Millisecond)
		}
		wantEqual(t, "peer", decodeSeen(t, exchange(t, conn, rawGet("/")).body).Header.Get("X-Forwarded-For"), "203.0.113.7")
	}
}

func TestProxyHeaderRefusals(t *testing.T) {
	t.Parallel()
	trustOthers := func(r *rig) { r.config.TrustedProxies = []netip.Prefix{netip.MustParsePrefix("203.0.113.0/24")} }
	for name, test := range map[string]struct {
		options        []func(*rig)
		header, logged string
	}{
		"missing":             {[]func(*rig){requireProxyHeader}, "", "without a PROXY header"},
		"malformed":           {[]func(*rig){acceptProxyHeader}, "PROXY TCP4 a b c d\r\n", "malformed"},
		"untrusted, required": {[]func(*rig){requireProxyHeader, trustOthers}, proxyLine, "untrusted"},
		"untrusted, optional": {[]func(*rig){acceptProxyHeader, trustOthers}, proxyBlock(0), "untrusted"},
	} {
		t.Run(name, func(t *testing.T) {
			r := frameMode.start(t, test.options...)
			for _, port := range []string{r.main, r.web} {
				conn := dialTCP(t, port)
				write(t, conn, test.header+rawGet("/"))
				wantHangUp(t, conn)
			}
			wantEqual(t, "logged", len(r.logLines(test.logged)) > 0, true)
			wantEqual(t, "requests at the backend", r.backend.Counts().Requests, 0)
		})
	}
}

func TestOptionalProxyHeaderMayBeLeftOutByAnyone(t *testing.T) {
	t.Parallel()
	r := frameMode.start(t, acceptProxyHeader, func(r *rig) { r.config.TrustedProxies = []netip.Prefix{} })
	r.wantServing()
	decodeSeen(t, exchange(t, tls.Client(dialTCP(t, r.web), &tls.Config{InsecureSkipVerify: true}), rawGet("/")).body)
	decodeSeen(t, exchange(t, dialTCP(t, r.web), "PROPFIND / HTTP/1.1\r\nHost: app.test\r\n\r\n").body)
}

// Whatever follows the load balancer's header is its client's to write.
func TestOnlyAConnectionsFirstBytesAreAProxyHeader(t *testing.T) {
	t.Parallel()
	r := frameMode.start(t, acceptProxyHeader)
	const trusted = "PROXY TCP4 10.1.2.3 10.0.0.1 12345 443\r\n"
	handedOver := r.peer()
	wantEcho(t, handedOver)
	handedOver.Sync()
	for _, conn := range []net.Conn{
		&headed{dialTCP(t, r.main), trusted}, handedOver.Conn, tls.Client(dialTCP(t, r.main), &tls.Config{InsecureSkipVerify: true}),
	} {
		wantEqual(t, "status", exchange(t, conn, proxyLine+rawGet("/")).StatusCode, http.StatusBadRequest)
	}
}

func TestUnexpectedProxyHeaderIsExplained(t *testing.T) {
	t.Parallel()
	r := frameMode.start(t)
	wantEqual(t, "status", exchange(t, dialTCP(t, r.main), proxyLine+rawGet("/")).StatusCode, http.StatusBadRequest)
	wantEqual(t, "warnings", len(r.logLines("PROXY header")), 1)
}

func TestUnfinishedProxyHeaderTimesOut(t *testing.T) {
	t.Parallel()
	r := frameMode.start(t, requireProxyHeader, func(r *rig) { r.config.HeaderTimeout = 500 * time.Millisecond })
	var conns []net.Conn
	for _, sent := range []string{"", proxyLine[:20], proxyBlock(100)[:50]} {
		conn := dialTCP(t, r.main)
		write(t, conn, sent)
		conns = append(conns, conn)
	}
	for _, conn := range conns {
		wantHangUp(t, conn)
	}
	r.waitMetric(2, "refusals_total")
}

func TestProxyHeaderDoesNotLiftTheLimitOnConnections(t *testing.T) {
	t.Parallel()
	r := frameMode.start(t, requireProxyHeader, func(r *rig) { r.config.MaxConnections = 1 })
	wantEcho(t, testkit.ClientPeer(t, &headed{dialTCP(t, r.main), proxyLine}))
	wantText(t, exchange(t, dialTCP(t, r.main), proxyLine+rawGet("/")).body, "MAX_CONNECTIONS")
}
