package load

import (
	"io"
	"net"
	"net/http"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/splitproxy/splitproxy/bench/internal/service"
)

// apply runs plan against net/http, which shares no code with the generator.
func apply(t *testing.T, plan Plan, duration time.Duration, handler http.HandlerFunc) Tally {
	t.Helper()
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	server := http.Server{Handler: handler, Protocols: new(http.Protocols)}
	server.Protocols.SetHTTP1(true)
	server.Protocols.SetUnencryptedHTTP2(true)
	go func() { _ = server.Serve(listener) }()
	t.Cleanup(func() { _ = server.Close() })
	address := listener.Addr().(*net.TCPAddr).AddrPort()
	generator, err := Open(plan, Target{Main: address, Web: address})
	if err != nil {
		t.Fatal(err)
	}
	defer generator.Close()
	tally, err := generator.Run(duration)
	if err != nil {
		t.Fatal(err)
	}
	return tally
}

func echo(status string, change func([]byte) []byte) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		if r.Method == http.MethodGet {
			body = change(append(body, service.Page...))
			w.Header().Set("Content-Length", strconv.Itoa(len(body)))
		} else {
			body = change(body)
			w.Header().Set(http.TrailerPrefix+"Grpc-Status", status)
		}
		_, _ = w.Write(body)
	}
}

func file(change func([]byte) []byte) http.HandlerFunc {
	return func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Content-Length", strconv.Itoa(service.FileSize))
		_, _ = w.Write(change(slices.Clone(service.File)))
	}
}

func TestIngressRequestsHaveNewIDsAndSeveralTokens(t *testing.T) {
	for name, plan := range map[string]Plan{
		"gRPC": {Conns: 20}, "HTTP/2": {Kind: Page, Conns: 20}, "HTTP/1.1": {WebConns: 20},
	} {
		var mu sync.Mutex
		ids, tokens := map[string]bool{}, map[string]bool{}
		tally := apply(t, plan, 0, func(w http.ResponseWriter, r *http.Request) {
			mu.Lock()
			defer mu.Unlock()
			token := r.Header.Get("Authorization") + r.Header.Get("Cookie")
			ids[r.Header.Get(idName)], tokens[token] = true, true
			if len(token) < 1500 || len(r.Header) < 10 {
				t.Errorf("%s: got %v", name, r.Header)
			}
			echo("0", slices.Clone)(w, r)
		})
		mu.Lock()
		if tally.Attempts != 20 || len(tally.Errors) > 0 || len(ids) != 20 || len(tokens) < 5 {
			t.Errorf("%s: %d requests had %d ids, %d tokens and errors %v", name, tally.Attempts, len(ids), len(tokens), tally.Errors)
		}
		mu.Unlock()
	}
}

func TestEveryUserHasItsOwnToken(t *testing.T) {
	tokens := map[string]bool{}
	for user := range 10_000 {
		tokens[token(user)] = true
	}
	if len(tokens) != 10_000 {
		t.Errorf("got %d tokens", len(tokens))
	}
}

func TestEveryBadReplyIsCounted(t *testing.T) {
	same := func(body []byte) []byte { return body }
	flip := func(body []byte) []byte { body[20] ^= 1; return body }
	abort := func(http.ResponseWriter, *http.Request) { panic(http.ErrAbortHandler) }
	grpc, web := Plan{Conns: 1, InFlight: 2}, Plan{WebConns: 2}
	for name, test := range map[string]struct {
		plan    Plan
		handler http.HandlerFunc
		cause   string
	}{
		"changed":        {grpc, echo("0", flip), "gRPC: wrong body"},
		"short":          {grpc, echo("0", func(b []byte) []byte { return b[:50] }), "gRPC: wrong body"},
		"long":           {grpc, echo("0", func(b []byte) []byte { return append(b, 0) }), "gRPC: wrong body"},
		"another's":      {grpc, echo("0", func([]byte) []byte { return service.Message() }), "gRPC: wrong body"},
		"gRPC status":    {grpc, echo("14", same), `gRPC: status "14"`},
		"HTTP status":    {grpc, http.NotFound, "gRPC: HTTP 404"},
		"reset":          {grpc, abort, "gRPC: RST_STREAM INTERNAL_ERROR"},
		"changed page":   {web, echo("", flip), "web: wrong body"},
		"missing page":   {web, http.NotFound, "web: HTTP 404"},
		"closed":         {web, abort, "web: EOF"},
		"changed file":   {Plan{Lasting: 1, Exchange: Download}, file(flip), "web: wrong body"},
		"wrong file":     {Plan{Lasting: 1, Exchange: Download}, echo("", same), "web: wrong body"},
		"no download":    {Plan{Lasting: 2, Exchange: Stalled}, http.NotFound, "web: HTTP 404"},
		"no upgrade":     {Plan{Lasting: 2, Exchange: WebSocket}, file(same), "web: HTTP 200"},
		"no events":      {Plan{Lasting: 2, Exchange: EventStream}, http.NotFound, "web: HTTP 404"},
		"page, on HTTP2": {Plan{Kind: Page, Conns: 1, InFlight: 2}, echo("", flip), "web: wrong body"},
	} {
		t.Run(name, func(t *testing.T) {
			tally := apply(t, test.plan, 20*time.Millisecond, test.handler)
			if tally.Attempts == 0 || tally.Errors[test.cause] != tally.Attempts {
				t.Errorf("%d attempts gave %v, want all %q", tally.Attempts, tally.Errors, test.cause)
			}
		})
	}
}

func TestPacedCallsAreChargedForAStall(t *testing.T) {
	const duration, rate = 200 * time.Millisecond, 500
	var calls atomic.Int32
	stall := sync.OnceFunc(func() { time.Sleep(duration) })
	tally := apply(t, Plan{Conns: 1, WebConns: 1, Rate: rate}, duration, echo("0", func(body []byte) []byte {
		if calls.Add(1) > 2 { // the first two are the setup's
			stall()
		}
		return body
	}))
	// A closed loop would make one slow call and few others.
	if tally.Calls != 100 || len(tally.Errors) > 0 {
		t.Errorf("got %d calls and errors %v, want 100 and none", tally.Calls, tally.Errors)
	}
	if median := time.Duration(tally.Latency.ValueAtPercentile(50)); median < duration/4 {
		t.Errorf("the median is %v, although the server stood still for %v", median, duration)
	}
}
