package proxy_test

import (
	"net/http"
	"testing"

	"github.com/coder/websocket"
	"golang.org/x/net/http2"

	"github.com/splitproxy/splitproxy/internal/testkit"
)

// WebSocket frames. The client's have a mask of zeros, which changes no byte.
const (
	clientHello = "\x81\x85\x00\x00\x00\x00hello"
	serverHello = "\x81\x05hello"
)

// connectFields opens a WebSocket over HTTP/2, as RFC 8441 describes.
func connectFields(path string, extra ...string) testkit.Fields {
	return testkit.WebFields("CONNECT", path, append([]string{":protocol", "websocket", "sec-websocket-version", "13"}, extra...)...)
}

func TestWebSocketOverHTTP2(t *testing.T) {
	over(t, topologies, func(t *testing.T, top topology) {
		r := top.start(t)
		for _, port := range []string{r.main, r.web} {
			peer := testkit.ClientPeer(t, r.dial(port, "h2"))
			wantEqual(t, "ENABLE_CONNECT_PROTOCOL", peer.Settings[http2.SettingEnableConnectProtocol], 1)
			for _, leave := range []func(*testkit.Stream){
				func(socket *testkit.Stream) { socket.Send(nil, true).Wait() },
				(*testkit.Stream).Cancel,
			} {
				socket := peer.Open(connectFields(testkit.SocketPath), false).WaitHeaders()
				wantEqual(t, "status", socket.Headers.Get(":status"), "200")
				for _, name := range []string{"connection", "upgrade", "sec-websocket-accept"} {
					wantList(t, name, socket.Headers.Values(name))
				}
				for i := 1; i <= 2; i++ {
					socket.Send([]byte(clientHello), false).WaitBody(i * len(serverHello))
					wantEcho(t, peer)
				}
				wantEqual(t, "echoes", string(socket.Body), serverHello+serverHello)
				leave(socket)
				r.waitOpen(0)
			}
		}
		r.waitMetric(4, "requests_total", "protocol=websocket")
	})
}

func TestWebSocketOverHTTP2CarriesTheHandshake(t *testing.T) {
	t.Parallel()
	r := frameMode.start(t)
	r.backend.HandleWeb("/terminal", func(w http.ResponseWriter, r *http.Request) {
		wantEqual(t, "request", r.Method+" "+r.Host+r.RequestURI+" "+r.Header.Get("Cookie"), "GET app.test/terminal?pod=a a=1; b=2")
		socket, err := websocket.Accept(w, r, &websocket.AcceptOptions{Subprotocols: []string{"shell"}})
		if err != nil {
			t.Error(err)
			return
		}
		_ = socket.Write(r.Context(), websocket.MessageText, []byte("hello"))
		_ = socket.CloseNow()
	})
	fields := connectFields("/terminal?pod=a", "sec-websocket-protocol", "other, shell", "origin", "http://app.test", "cookie", "a=1", "cookie", "b=2")
	socket := r.peer().Open(fields, false).Wait()
	wantEqual(t, "subprotocol", socket.Headers.Get("sec-websocket-protocol"), "shell")
	wantEqual(t, "bytes before the backend's close", string(socket.Body), serverHello)
	wantEqual(t, "ended in order", socket.Ended, true)
}

func TestWebSocketOverHTTP2OpensOnlyOnAnUpgrade(t *testing.T) {
	t.Parallel()
	r := frameMode.start(t)
	r.backend.HandleWeb("/private", func(w http.ResponseWriter, _ *http.Request) { http.Error(w, "log in", http.StatusUnauthorized) })
	peer := r.peer()
	denied := peer.Open(connectFields("/private"), false).Wait()
	wantEqual(t, "the backend's refusal", denied.Headers.Get(":status")+" "+string(denied.Body), "401 log in\n")

	// To a CONNECT, any 2xx says that the tunnel is open.
	for name, fields := range map[string]testkit.Fields{
		"an ordinary page": connectFields("/"),
		"another protocol": connectFields(testkit.SocketPath).With(":protocol", "other"),
		"a plain CONNECT":  {":method", "CONNECT", ":authority", r.backend.Addr},
	} {
		if stream := peer.Open(fields, false).WaitHeaders(); !stream.Reset && stream.Headers.Get(":status") < "400" {
			t.Errorf("%s got status %s", name, stream.Headers.Get(":status"))
		}
	}
}
