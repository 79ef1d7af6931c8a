package proxy_test

import (
	"bufio"
	"fmt"
	"io"
	"math/rand/v2"
	"net/http"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/coder/websocket"

	"github.com/splitproxy/splitproxy/internal/testkit"
)

// wantNext reads as many bytes as want has, and no more.
func wantNext(t *testing.T, reader io.Reader, want string) {
	t.Helper()
	got := make([]byte, len(want))
	_, err := io.ReadFull(reader, got)
	testkit.Check(t, err)
	wantEqual(t, "next bytes", string(got), want)
}

func flush(w http.ResponseWriter, text string) {
	_, _ = io.WriteString(w, text)
	_ = http.NewResponseController(w).Flush()
}

func (r *rig) openSocket(port string) *websocket.Conn {
	r.t.Helper()
	client := r.webClient(r.t, port, nil)
	socket, _, err := websocket.Dial(testkit.Context(client.t), client.url+testkit.SocketPath, &websocket.DialOptions{HTTPClient: &http.Client{Transport: client}})
	testkit.Check(r.t, err)
	r.t.Cleanup(func() { _ = socket.CloseNow() })
	return socket
}

func wantSocketEcho(t *testing.T, socket *websocket.Conn) {
	t.Helper()
	ctx := testkit.Context(t)
	testkit.Check(t, socket.Write(ctx, websocket.MessageText, []byte("hello")))
	_, got, err := socket.Read(ctx)
	testkit.Check(t, err)
	wantEqual(t, "echo", string(got), "hello")
}

// feed serves path with headers at once, then each chunk sent to it.
func (r *rig) feed(path, contentType string) chan<- string {
	chunks := make(chan string, 1)
	r.backend.HandleWeb(path, func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Content-Type", contentType)
		for flush(w, ""); ; {
			select {
			case chunk, more := <-chunks:
				if !more {
					return
				}
				flush(w, chunk)
			case <-r.Context().Done():
				return
			}
		}
	})
	return chunks
}

func chunksPassAtOnce(t *testing.T, top topology) {
	r := top.start(t)
	r.eachWebClient(func(t *testing.T, client webClient) {
		for _, contentType := range []string{"text/event-stream", "application/json", "application/grpc-web+proto"} {
			chunks := r.feed("/feed", contentType)
			response := client.open("GET", "/feed", nil)
			for _, chunk := range []string{"1", "two"} {
				chunks <- chunk
				wantNext(t, response.Body, chunk)
			}
			testkit.Check(t, response.Body.Close())
			r.waitOpen(0)
		}
	})
}

func silenceEndsNothing(t *testing.T, top topology) {
	const timeout = time.Second
	r := top.start(t, func(r *rig) { r.config.HeaderTimeout = timeout })
	r.backend.HandleWeb("/slow", func(w http.ResponseWriter, _ *http.Request) {
		time.Sleep(timeout * 5 / 4)
		flush(w, "late")
	})
	idlePeer, idleConn, socket, peer := r.peer(), r.dial(r.web), r.openSocket(r.main), r.peer()
	exchange(t, idleConn, rawGet("/"))
	chunks := r.feed("/feed", "text/event-stream")
	events := r.webClient(t, r.main, nil).open("GET", "/feed", nil)
	call := peer.Open(testkit.CallFields(testkit.EchoMethod), false)
	upload := r.dial(r.web)
	write(t, upload, "POST /echo HTTP/1.1\r\nHost: app.test\r\nContent-Length: 4\r\n\r\nla")
	slow := peer.Open(testkit.WebFields("GET", "/slow"), true)

	wantEqual(t, "late headers over HTTP/1.1", exchange(t, r.dial(r.main), rawGet("/slow")).body, "late")
	wantEqual(t, "late headers over HTTP/2", string(slow.Wait().Body), "late")
	wantEqual(t, "late upload", exchange(t, upload, "te").body, "late")
	chunks <- "late"
	wantNext(t, events.Body, "late")
	wantStatus(t, call.Send(hello, true), "0")
	wantSocketEcho(t, socket)
	wantEcho(t, idlePeer)
	wantEqual(t, "status on an idle connection", exchange(t, idleConn, rawGet("/")).StatusCode, http.StatusOK)
}

// A gRPC-Web server answers once it has its message, which can be before the
// proxy has read the end of the request's body.
func grpcWebBodiesAreWhole(t *testing.T, top topology) {
	r := top.start(t)
	part := padding(4 * kib)
	r.backend.HandleWeb("/test/Call", func(w http.ResponseWriter, r *http.Request) {
		_, _ = io.ReadFull(r.Body, make([]byte, len(hello)))
		w.Header().Set("Content-Type", "application/grpc-web+proto")
		for range 3 {
			flush(w, part)
		}
	})
	clients := []webClient{r.webClient(t, r.web, nil), r.webClient(t, r.main, nil)}
	together(t, 8, top.repeats(1500), func(i int) error {
		got, err := clients[i%2].try("POST", "/test/Call", string(hello), "Content-Type", "application/grpc-web+proto")
		wantEqual(t, "body", got.body, strings.Repeat(part, 3))
		return err
	})
}

func deathInABodyBreaksTheTransfer(t *testing.T, top topology) {
	r := top.start(t)
	die := make(chan struct{}, 1)
	r.backend.HandleWeb("/dies", func(w http.ResponseWriter, r *http.Request) {
		w.Header()["Content-Length"] = r.URL.Query()["length"]
		flush(w, padding(64*kib))
		select {
		case <-die:
		case <-r.Context().Done():
		}
		panic(http.ErrAbortHandler)
	})
	wantBroken := func(t *testing.T, response *http.Response) {
		wantNext(t, response.Body, padding(kib))
		die <- struct{}{}
		if got, err := readAll(response, nil); err == nil {
			t.Errorf("a cut body over %s looks whole", got.Proto)
		}
	}
	r.eachWebClient(func(t *testing.T, client webClient) {
		wantBroken(t, client.open("GET", "/dies", nil))
		wantBroken(t, client.open("GET", "/dies?length=100000", nil))
	})
	// HTTP/1.0, which nginx speaks by default, has only a reset to show it.
	for _, port := range []string{r.main, r.web} {
		conn := r.dial(port)
		write(t, conn, "GET /dies HTTP/1.0\r\nHost: app.test\r\n\r\n")
		response, err := http.ReadResponse(bufio.NewReader(conn), nil)
		testkit.Check(t, err)
		wantBroken(t, response)
	}
}

func refuseUpload(w http.ResponseWriter, _ *http.Request) {
	w.Header().Set("Connection", "close") // or net/http would first wait for more of the body
	http.Error(w, "too large", http.StatusRequestEntityTooLarge)
}

func earlyRefusalArrives(t *testing.T, top topology) {
	r := top.start(t)
	r.backend.HandleWeb("/upload", refuseUpload)
	r.eachWebClient(func(t *testing.T, client webClient) {
		for _, length := range []int{bulk(100 * mib), -1} {
			request := client.request("POST", "/upload", noise(bulk(100*mib)))
			request.ContentLength = int64(length)
			got, err := readAll(client.RoundTrip(request))
			testkit.Check(t, err)
			wantEqual(t, "reply", fmt.Sprint(got.StatusCode, " ", got.body), "413 too large\n")
		}
	})
	r.waitMetric(0, "open_streams")
}

func idleCloseFailsNoGet(t *testing.T, top topology) {
	const idle = 2 * time.Millisecond
	r := top.start(t, func(r *rig) { r.backendOptions.IdleTimeout = idle })
	client := r.webClient(t, r.web, nil)
	together(t, 3, 300, func(i int) error {
		time.Sleep(idle/2 + rand.N(idle))
		if i%2 == 0 {
			// It may fail, but the backend reports it if it runs twice.
			_, err := client.try("POST", "/", "", testkit.RunID, fmt.Sprint(i))
			return err
		}
		got, err := client.try("GET", "/", "")
		if err == nil && got.StatusCode != http.StatusOK {
			err = fmt.Errorf("%s: %s", got.Status, got.body)
		}
		return err
	})
}

// net/http's Transport takes these headers as leave to send a POST again.
func postIsNeverReplayed(t *testing.T, top topology) {
	r := top.start(t)
	r.backend.HandleWeb("/dies", func(http.ResponseWriter, *http.Request) { panic(http.ErrAbortHandler) })
	r.eachWebClient(func(t *testing.T, client webClient) {
		for _, key := range []string{"Idempotency-Key", "X-Idempotency-Key"} {
			// This also leaves a used connection, the only kind that Transport retries on.
			seen := decodeSeen(t, client.do("POST", "/", "", key, "k").body)
			wantList(t, key, seen.Header[key], "k")
			wantList(t, "Content-Length", seen.Header["Content-Length"], "0")
			wantEqual(t, "status", client.do("POST", "/dies", "", key, "k", testkit.RunID, t.Name()+key).StatusCode, http.StatusBadGateway)
		}
	})
}

func getIsRetriedOnce(t *testing.T, top topology) {
	const idle = 10
	r := top.start(t)
	var gathered sync.WaitGroup
	gathered.Add(idle)
	r.backend.HandleWeb("/gather", func(http.ResponseWriter, *http.Request) {
		gathered.Done()
		gathered.Wait()
	})
	var runs atomic.Int32
	r.backend.HandleWeb("/dies", func(http.ResponseWriter, *http.Request) {
		runs.Add(1)
		panic(http.ErrAbortHandler)
	})
	client := r.webClient(t, r.web, nil)
	together(t, idle, idle, func(int) error {
		_, err := client.try("GET", "/gather", "")
		return err
	})
	wantEqual(t, "status", client.do("GET", "/dies", "").StatusCode, http.StatusBadGateway)
	wantAtMost(t, "runs of a request that makes the backend hang up", int(runs.Load()), 2)
}

func backendConnectionsAreReused(t *testing.T, top topology) {
	r := top.start(t)
	client := r.webClient(t, r.web, nil)
	together(t, 100, top.repeats(20_000), func(int) error {
		got, err := client.try("GET", testkit.EchoPath, "")
		if err == nil && got.StatusCode != http.StatusOK {
			err = fmt.Errorf("%s: %s", got.Status, got.body)
		}
		return err
	})
	wantAtMost(t, "backend connections", r.backend.Counts().Connections, 200)
}
