//go:build !race

// These weigh the heap after large requests, which the race detector only makes slow.

package limits_test

import (
	"fmt"
	"net/http"
	"sync"
	"testing"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/metadata"

	"github.com/splitproxy/splitproxy/internal/testkit"
	"github.com/splitproxy/splitproxy/internal/testkit/rig"
)

// idleCost is far above what both ends of an idle connection need, and far below
// the 200 kB that these tests send on each.
const idleCost = 40 * rig.KiB

// wantHeapWithin waits, because a reply may arrive before its memory is let go.
func wantHeapWithin(t *testing.T, before, connections int) {
	t.Helper()
	each := func() int { return (rig.LiveHeap() - before) / connections }
	for deadline := time.Now().Add(testkit.Patience); each() > idleCost && time.Now().Before(deadline); {
		time.Sleep(rig.Moment)
	}
	rig.WantAtMost(t, "heap for each idle connection", each(), idleCost)
}

func TestIdleConnectionHoldsNothingOfItsLastRequest(t *testing.T) {
	const connections = 20
	large := rig.Incompressible(200_000)
	var many []string
	for i := range 3000 {
		many = append(many, fmt.Sprint("x-field-", i), rig.Incompressible(30))
	}
	// The scripted peer is garbage once it has been used; only its socket stays.
	call := func(fields testkit.Fields, body []byte, status string) func(*rig.Rig) {
		return func(r *rig.Rig) { rig.WantStatus(r.T, r.Peer().Do(fields, body), status) }
	}
	stream := func(fields testkit.Fields) func(*rig.Rig) {
		return func(r *rig.Rig) { rig.WantEqual(r.T, "status", r.Peer().Do(fields, nil).Headers.Get(":status"), "200") }
	}
	http1 := func(request string) func(*rig.Rig) {
		return func(r *rig.Rig) {
			rig.WantEqual(r.T, "status", rig.Exchange(r.T, r.Dial(r.Web), request).StatusCode, 200)
		}
	}
	for name, use := range map[string]func(*rig.Rig){
		"call/headers":          call(testkit.CallFields(testkit.EchoMethod, "x-large", large), rig.Hello, "0"),
		"call/many headers":     call(testkit.CallFields(testkit.EchoMethod, many...), rig.Hello, "0"),
		"call/refused headers":  call(testkit.CallFields(testkit.EchoMethod, "x-large", large, "x-more", large), nil, "8"),
		"call/messages":         call(testkit.CallFields(testkit.EchoMethod), testkit.Message([]byte(large)), "0"),
		"call/response headers": call(testkit.CallFields("/test/Headers"), nil, "0"),
		"call/trailers":         call(testkit.CallFields("/test/Trailers"), nil, "0"),
		"call/request trailers": func(r *rig.Rig) {
			call := r.Peer().Open(testkit.CallFields(testkit.EchoMethod), false).Send(rig.Hello, false)
			rig.WantStatus(r.T, call.SendHeaders(testkit.Fields{"x-large", large}, true), "0")
		},
		"call/burst": func(r *rig.Rig) {
			peer, calls := r.Peer(), make([]*testkit.Stream, 2000)
			for i := range calls {
				calls[i] = peer.Open(testkit.CallFields(testkit.EchoMethod), false)
			}
			for _, call := range calls {
				call.Send(nil, true)
			}
			for _, call := range calls {
				rig.WantStatus(r.T, call, "0")
			}
		},
		"http2/headers":          stream(testkit.WebFields("GET", testkit.EchoPath, "cookie", large)),
		"http2/target":           stream(testkit.WebFields("GET", testkit.EchoPath+"?"+large)),
		"http2/response headers": stream(testkit.WebFields("GET", "/headers")),
		"http1/headers":          http1(rig.RawGet(testkit.EchoPath, "Cookie: "+large)),
		"http1/target":           http1(rig.RawGet(testkit.EchoPath + "?" + large)),
		"http1/response headers": http1(rig.RawGet("/headers")),
		"http1/body":             http1(fmt.Sprintf("POST /echo HTTP/1.1\r\nHost: app.test\r\nContent-Length: %d\r\n\r\n%s", len(large), large)),
	} {
		t.Run(name, func(t *testing.T) {
			r := rig.FrameMode.Start(t)
			r.Backend.HandleGRPC("/test/Headers", func(stream grpc.ServerStream) error { return stream.SendHeader(metadata.Pairs("x-large", large)) })
			r.Backend.HandleGRPC("/test/Trailers", func(stream grpc.ServerStream) error {
				stream.SetTrailer(metadata.Pairs("x-large", large))
				return stream.SendMsg([]byte("hello"))
			})
			r.Backend.HandleWeb("/headers", func(w http.ResponseWriter, _ *http.Request) {
				// An HPACK table keeps the small one, which must not keep the large one.
				w.Header().Set("X-Small", "kept")
				w.Header().Set("X-Large", large)
			})
			use(r) // the backend's buffers grow once
			before := rig.LiveHeap()
			for range connections {
				use(r)
			}
			r.WaitMetric(connections+1, "open_connections")
			wantHeapWithin(t, before, connections)
		})
	}
}

func TestIdleBackendConnectionHoldsNothingOfItsLastResponse(t *testing.T) {
	const connections = 20
	large := rig.Incompressible(200_000)
	r := rig.FrameMode.Start(t)
	var gathered sync.WaitGroup
	gathered.Add(connections)
	r.Backend.HandleWeb("/gather", func(w http.ResponseWriter, _ *http.Request) {
		gathered.Done()
		gathered.Wait()
		w.Header().Set("X-Large", large)
	})
	before := rig.LiveHeap()
	var peers []*testkit.Peer
	var streams []*testkit.Stream
	for range connections {
		peer := r.Peer()
		peers, streams = append(peers, peer), append(streams, peer.Open(testkit.WebFields("GET", "/gather"), true))
	}
	for i, stream := range streams {
		rig.WantEqual(t, "header's length", len(stream.Wait().Headers.Get("x-large")), len(large))
		testkit.Check(t, peers[i].Conn.Close())
	}
	r.WaitMetric(0, "open_connections")
	r.WaitMetric(connections, "pool_connections", "pool=http1")
	wantHeapWithin(t, before, connections)
}
