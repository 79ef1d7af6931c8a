package proxy_test

import (
	"bufio"
	"context"
	"crypto/tls"
	"encoding/json"
	"io"
	"net"
	"net/http"
	"strings"
	"testing"
	"time"

	"golang.org/x/net/http2"
	"google.golang.org/grpc"

	"github.com/splitproxy/splitproxy/internal/testkit"
)

const primeMethod = "/splitproxy.Pool/Prime"

var (
	hello       = testkit.Message([]byte("hello"))
	replyFields = testkit.Fields{":status", "200", "content-type", "application/grpc"}
	okTrailers  = testkit.Fields{"grpc-status", "0"}
)

// tlsConfig is what a client of this topology uses: nil means plaintext.
func (r *rig) tlsConfig(protocols ...string) *tls.Config {
	if !r.clientTLS {
		return nil
	}
	return &tls.Config{RootCAs: r.ca.Pool, ServerName: "localhost", NextProtos: protocols}
}

func dialTCP(t testing.TB, addr string) *net.TCPConn {
	t.Helper()
	conn, err := net.Dial("tcp", addr)
	testkit.Check(t, err)
	t.Cleanup(func() { _ = conn.Close() })
	testkit.Check(t, conn.SetDeadline(time.Now().Add(testkit.Patience)))
	return conn.(*net.TCPConn)
}

func (r *rig) dial(addr string, protocols ...string) net.Conn {
	r.t.Helper()
	if r.clientTLS {
		return tls.Client(dialTCP(r.t, addr), r.tlsConfig(protocols...))
	}
	return dialTCP(r.t, addr)
}

// peer is a scripted client of the main port.
func (r *rig) peer(settings ...http2.Setting) *testkit.Peer {
	r.t.Helper()
	return testkit.ClientPeer(r.t, r.dial(r.main, "h2"), settings...)
}

// backendPeer accepts the proxy's next connection to a scriptedBackend.
func (r *rig) backendPeer(settings ...http2.Setting) *testkit.Peer {
	r.t.Helper()
	backend := testkit.BackendPeer(r.t, r.scripted)
	testkit.Check(r.t, backend.WriteSettings(settings...))
	return backend
}

// acceptCall returns the next call of a client, past any of the proxy's own.
func acceptCall(backend *testkit.Peer) *testkit.Stream {
	for {
		call := backend.Accept()
		if call.Headers.Get(":path") != primeMethod {
			return call
		}
		call.SendHeaders(replyFields.With("grpc-status", "12"), true)
	}
}

func answer(call *testkit.Stream, body []byte) {
	call.SendHeaders(replyFields, false).Send(body, false).SendHeaders(okTrailers, true)
}

func (r *rig) grpcClient(options ...grpc.DialOption) *grpc.ClientConn {
	return testkit.DialGRPC(r.t, r.main, r.tlsConfig(), options...)
}

func openCall(ctx context.Context, t *testing.T, client *grpc.ClientConn, method string, options ...grpc.CallOption) grpc.ClientStream {
	t.Helper()
	call, err := client.NewStream(ctx, &grpc.StreamDesc{ClientStreams: true, ServerStreams: true}, method, options...)
	testkit.Check(t, err)
	return call
}

// wantEcho checks that a call works on the peer's connection.
func wantEcho(t testing.TB, peer *testkit.Peer) {
	t.Helper()
	call := peer.Do(testkit.CallFields(testkit.EchoMethod), hello)
	wantStatus(t, call, "0")
	wantEqual(t, "echo", string(call.Body), string(hello))
}

// wantServing checks that a new client gets both protocols served.
func (r *rig) wantServing() {
	r.t.Helper()
	peer := r.peer()
	defer func() { _ = peer.Conn.Close() }()
	wantEcho(r.t, peer)
	wantEqual(r.t, "status", peer.Do(testkit.WebFields("GET", "/"), nil).Headers.Get(":status"), "200")
}

func write(t testing.TB, conn net.Conn, text string) {
	t.Helper()
	_, err := io.WriteString(conn, text)
	testkit.Check(t, err)
}

// rawGet returns an HTTP/1.1 request with the given header lines.
func rawGet(path string, lines ...string) string {
	return strings.Join(append([]string{"GET " + path + " HTTP/1.1", "Host: app.test"}, lines...), "\r\n") + "\r\n\r\n"
}

// reply is a response that has been read to its end.
type reply struct {
	*http.Response
	body string
}

func readAll(response *http.Response, err error) (reply, error) {
	if err != nil {
		return reply{}, err
	}
	defer func() { _ = response.Body.Close() }()
	body, err := io.ReadAll(response.Body)
	return reply{response, string(body)}, err
}

// exchange writes an HTTP/1 request as it is, and reads the final response.
func exchange(t testing.TB, conn net.Conn, request string) reply {
	t.Helper()
	write(t, conn, request)
	for reader := bufio.NewReader(conn); ; {
		got, err := readAll(http.ReadResponse(reader, nil))
		testkit.Check(t, err)
		if got.StatusCode >= http.StatusOK {
			return got
		}
	}
}

func decodeSeen(t testing.TB, body string) (seen testkit.Seen) {
	t.Helper()
	if err := json.Unmarshal([]byte(body), &seen); err != nil || seen.Proto == "" {
		t.Fatalf("got %.300q, want the backend's description of the request", body)
	}
	return seen
}

// webClient is net/http's client for one port and one version of HTTP.
type webClient struct {
	*http.Transport
	t   testing.TB
	url string
}

func onlyHTTP2() *http.Protocols {
	protocols := new(http.Protocols)
	protocols.SetHTTP2(true)
	protocols.SetUnencryptedHTTP2(true)
	return protocols
}

// webClient speaks HTTP/1.1 if protocols is nil.
func (r *rig) webClient(t testing.TB, addr string, protocols *http.Protocols) webClient {
	transport := &http.Transport{TLSClientConfig: r.tlsConfig(), Protocols: protocols, DisableCompression: true, MaxIdleConnsPerHost: 100}
	t.Cleanup(transport.CloseIdleConnections)
	client := webClient{transport, t, "http://" + addr}
	if r.clientTLS {
		client.url = "https://" + addr
	}
	return client
}

// eachWebClient runs test for each way that a web request can take.
func (r *rig) eachWebClient(test func(*testing.T, webClient)) {
	parent := r.t.(*testing.T)
	parent.Run("http1-main", func(t *testing.T) { test(t, r.webClient(t, r.main, nil)) })
	parent.Run("http1-web", func(t *testing.T) { test(t, r.webClient(t, r.web, nil)) })
	parent.Run("http2", func(t *testing.T) { test(t, r.webClient(t, r.main, onlyHTTP2())) })
}

// request takes headers as names and values in turn. Each request has its own
// deadline, so that a long series does not fail for being slow.
func (c webClient) request(method, path string, body io.Reader, headers ...string) *http.Request {
	request, err := http.NewRequestWithContext(testkit.Context(c.t), method, c.url+path, body)
	if err != nil {
		panic(err)
	}
	for i := 0; i < len(headers); i += 2 {
		request.Header.Add(headers[i], headers[i+1])
	}
	return request
}

// try is do for goroutines, and for requests that may fail.
func (c webClient) try(method, path, body string, headers ...string) (reply, error) {
	return readAll(c.RoundTrip(c.request(method, path, strings.NewReader(body), headers...)))
}

func (c webClient) do(method, path, body string, headers ...string) reply {
	c.t.Helper()
	got, err := c.try(method, path, body, headers...)
	testkit.Check(c.t, err)
	return got
}

// open returns once the response's headers have arrived.
func (c webClient) open(method, path string, body io.Reader, headers ...string) *http.Response {
	c.t.Helper()
	response, err := c.RoundTrip(c.request(method, path, body, headers...))
	testkit.Check(c.t, err)
	c.t.Cleanup(func() { _ = response.Body.Close() })
	return response
}
