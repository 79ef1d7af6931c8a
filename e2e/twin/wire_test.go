package twin

import (
	"crypto/tls"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"regexp"
	"strings"
	"testing"
	"time"

	"golang.org/x/net/http2"
	"golang.org/x/net/http2/hpack"
	"google.golang.org/grpc/status"

	"github.com/splitproxy/splitproxy/internal/testkit"
)

func TestAClientCannotEraseForwardedHeaders(t *testing.T) {
	compare(t, func(w *world) {
		in := w.before(w.startPod(cmuxServer))
		in.PassesConnection = true
		seen := in.start().webDoor().send(request("GET /forwarded", "Connection: X-Forwarded-For, X-Forwarded-Proto")).body
		w.expect("the forwarded headers", withoutPeer(seen), "203.0.113.7|https")
	})
}

// withoutPeer takes from /forwarded the hop that the sidecar is allowed to add.
func withoutPeer(seen string) string {
	return regexp.MustCompile(`, [^,|]+\|`).ReplaceAllString(seen, "|")
}

func TestTheServersPingsKeepAQuietCallAlive(t *testing.T) {
	compare(t, func(w *world) {
		s := cmuxServer
		s.Pings = true
		in := w.before(w.startPod(s))
		in.ReadTimeout = "3s"
		_, echo := in.start().grpcDoor().openEcho(testkit.Context(w))
		time.Sleep(4500 * time.Millisecond) // the silence is the input
		w.expect("the call", echo(), nil)
	})
}

func TestALongStatusMessageFitsTheIngresssBuffer(t *testing.T) {
	compare(t, func(w *world) {
		client := w.before(w.startPod(cmuxServer)).start().grpcDoor().grpcClient()
		result := status.Convert(client.Invoke(testkit.Context(w), failMethod, []byte{}, new([]byte)))
		w.expect("the status", fmt.Sprint(result.Code(), " ", result.Message() == longMessage), "NotFound true")
	})
}

// Traefik and Caddy are built on this client, which takes HTTP/2 wherever it is offered.
func TestNotModifiedWithALength(t *testing.T) {
	compare(t, func(w *world) {
		transport := &http.Transport{ForceAttemptHTTP2: true, TLSClientConfig: clientTLS()}
		w.Cleanup(transport.CloseIdleConnections)
		target := "/raw?reply=" + url.QueryEscape("HTTP/1.1 304 Not Modified\r\nContent-Length: 5\r\nConnection: close\r\n\r\n")
		response, err := (&http.Client{Transport: transport}).Get("https://" + w.startPod(cmuxServer.withTLS()).addr + target)
		testkit.Check(w, err)
		var got reply
		got.read(response)
		w.expect("the reply", got.outcome(), 304)
	})
}

func TestASpaceBeforeAColonInAReply(t *testing.T) {
	compare(t, func(w *world) {
		got := w.startPod(cmuxServer).door().send(answeredWith("GET", ok+"X-Frame-Options : DENY\r\n"+hello))
		w.expect("the reply", []any{got.outcome(), got.body, strings.Contains(got.fields, "=DENY")}, "[200 hello true]")
	})
}

// A slow link holds up a call's END_STREAM. nginx has pooled the connection
// meanwhile, and gives a web client whatever comes on it next.
func TestAPageBehindALateEndOfStream(t *testing.T) {
	compare(t, func(w *world) {
		d := w.startPod(cmuxServer).door()
		peer := d.peer()
		call := peer.Open(testkit.CallFields(hastyMethod), false).Wait()
		w.expect("the call", call.Final().Get("grpc-status"), 0)
		time.Sleep(2 * time.Second) // the delay is the input
		testkit.Check(w, peer.WriteData(call.ID, true, nil))
		conn := peer.Conn
		if !w.hasSidecar { // it stands behind separate pools
			conn = d.mustDial()
		}
		w.expect("the page", exchange(conn, request("GET /")).outcome(), 200)
	})
}

// arrival is a call as it was on the wire.
type arrival struct {
	scheme string
	body   []byte
}

// startRecorder starts a pod whose server only reports the calls that reach it.
func (w *world) startRecorder(s server, settings ...string) (*pod, <-chan arrival) {
	p := w.newPod(s, settings...).fixScheme()
	listener := testkit.Listen(w, p.config.Addr)
	if s.TLS {
		listener = tls.NewListener(listener, &tls.Config{Certificates: []tls.Certificate{p.certificate}, NextProtos: []string{"h2", "http/1.1"}})
	}
	arrivals := make(chan arrival, 1)
	go func() {
		for conn, err := listener.Accept(); err == nil; conn, err = listener.Accept() {
			go record(conn, arrivals)
		}
	}()
	p.startSidecar()
	return p, arrivals
}

func record(conn net.Conn, arrivals chan<- arrival) {
	defer func() { _ = conn.Close() }()
	preface := make([]byte, len(http2.ClientPreface))
	if _, _ = io.ReadFull(conn, preface); string(preface) != http2.ClientPreface {
		return
	}
	framer := http2.NewFramer(conn, conn)
	framer.ReadMetaHeaders = hpack.NewDecoder(4096, nil)
	_ = framer.WriteSettings()
	var call arrival
	for frame, err := framer.ReadFrame(); err == nil; frame, err = framer.ReadFrame() {
		switch frame := frame.(type) {
		case *http2.MetaHeadersFrame:
			call.scheme = frame.PseudoValue("scheme")
		case *http2.DataFrame:
			if call.body = append(call.body, frame.Data()...); frame.StreamEnded() {
				arrivals <- call
				return
			}
		}
	}
}

var message = testkit.Message([]byte("hello"))

func TestAnUncompressedMessageStaysSo(t *testing.T) {
	compare(t, func(w *world) {
		p, arrivals := w.startRecorder(cmuxServer, "GRPC_MODE=message")
		p.door().peer().Open(testkit.CallFields(echoMethod, "grpc-encoding", "gzip"), false).Send(message, true)
		w.expect("the message", testkit.Receive(w, "the call", arrivals).body, message)
	})
}

// Kestrel resets a call whose scheme is not that of its own connection.
func TestTheSchemeIsThatOfTheServersConnection(t *testing.T) {
	scheme := map[bool]string{false: "http", true: "https"}
	compareEach(t, []server{httpServer, httpServer.withTLS()}, func(w *world, s server) {
		p, arrivals := w.startRecorder(s)
		d := p.door()
		d.tls = d.tls != w.hasSidecar // only a sidecar takes the other scheme
		d.peer().Open(testkit.CallFields(echoMethod).With(":scheme", scheme[d.tls]), false).Send(message, true)
		w.expect("the scheme", testkit.Receive(w, "the call", arrivals).scheme, scheme[s.TLS])
	})
}

// The sidecar refuses CONNECT, and this server takes it. A content type changes neither.
func TestTheTypeOfACallOpensNoTunnel(t *testing.T) {
	compare(t, func(w *world) {
		d := w.startPod(httpServer).door()
		answerTo := func(contentType string) string {
			fields := testkit.Fields{":method", "CONNECT", ":authority", host + ":443", "content-type", contentType}
			return d.peer().Do(fields, nil).Headers.Get(":status")
		}
		w.expect("answered as any other", answerTo("application/grpc+proto") == answerTo("text/plain"), true)
	})
}
