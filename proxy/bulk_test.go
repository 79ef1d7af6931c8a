package proxy_test

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"io"
	"net/http"
	"sync"
	"sync/atomic"
	"testing"

	"golang.org/x/net/http2"
	"google.golang.org/grpc"

	"github.com/splitproxy/splitproxy/internal/testkit"
)

func largeMessageIsIntact(t *testing.T, top topology) {
	size := bulk(200 * mib)
	r := top.start(t, func(r *rig) { r.config.MaxMessageSize, r.config.MessageBudget = size, 4*size })
	sent := noiseBytes(size)
	var got []byte
	testkit.Check(t, r.grpcClient().Invoke(testkit.Context(t), testkit.EchoMethod, sent, &got))
	wantEqual(t, "identical", bytes.Equal(got, sent), true)
}

// heapGauge is a reader that notes how far the heap has grown when its first
// byte and its middle byte are read. Whoever held the transfer would show there.
type heapGauge struct {
	io.Reader
	size, read, before int
	grown              *atomic.Int64
}

func (g *heapGauge) Read(p []byte) (int, error) {
	n, err := g.Reader.Read(p)
	if g.read == 0 || g.read < g.size/2 && g.read+n >= g.size/2 {
		g.grown.Store(max(g.grown.Load(), int64(liveHeap()-g.before)))
	}
	g.read += n
	return n, err
}

// transfer moves size bytes of content each way, and measures the heap meanwhile.
type transfer struct {
	size    int
	content func() io.Reader
	before  int
	grown   atomic.Int64
}

func (tr *transfer) receive(body io.Reader) (uint32, error) {
	return checksum(&heapGauge{Reader: body, size: tr.size, before: tr.before, grown: &tr.grown})
}

func (tr *transfer) serve(w http.ResponseWriter, r *http.Request) {
	sum, _ := tr.receive(r.Body)
	w.Header().Set("X-Checksum", fmt.Sprint(sum))
	w.Header().Set("Content-Type", r.Header.Get("Content-Type"))
	w.Header().Set("Trailer", "Grpc-Status")
	_, _ = io.Copy(w, tr.content())
	w.Header().Set("Grpc-Status", "0")
}

func (tr *transfer) run(t *testing.T, client webClient, contentType string) {
	want, _ := checksum(tr.content())
	tr.before = liveHeap()
	response := client.open("POST", "/test/Bulk", tr.content(), "Content-Type", contentType, "Te", "trailers")
	got, err := tr.receive(response.Body)
	testkit.Check(t, err)
	wantEqual(t, "upload's checksum", response.Header.Get("X-Checksum"), fmt.Sprint(want))
	wantEqual(t, "download's checksum", got, want)
	wantEqual(t, "trailer", response.Trailer.Get("Grpc-Status"), "0")
	wantAtMost(t, "growth of the heap", int(tr.grown.Load()), min(tr.size*7/8, 48*mib))
}

// streamMessages sends count messages of size bytes each way in one call.
func streamMessages(t *testing.T, top topology, count, size int) {
	tr := &transfer{size: count * size, content: func() io.Reader {
		var parts []io.Reader
		payloads := noise(count * size)
		for range count {
			parts = append(parts, bytes.NewReader(binary.BigEndian.AppendUint32([]byte{0}, uint32(size))), io.LimitReader(payloads, int64(size)))
		}
		return io.MultiReader(parts...)
	}}
	r := top.start(t, streamingBackend(tr.serve))
	tr.run(t, r.webClient(t, r.main, onlyHTTP2()), "application/grpc")
}

func largeMessageIsNotHeld(t *testing.T, top topology) {
	streamMessages(t, top, 1, bulk(200*mib))
}

func longStreamIsNotHeld(t *testing.T, top topology) {
	streamMessages(t, top, bulk(1024*mib)/(64*kib), 64*kib)
}

func bulkIsStreamed(t *testing.T, top topology) {
	r := top.start(t)
	size := bulk(1024 * mib)
	r.eachWebClient(func(t *testing.T, client webClient) {
		tr := &transfer{size: size, content: func() io.Reader { return noise(size) }}
		r.backend.HandleWeb("/test/Bulk", tr.serve)
		tr.run(t, client, "application/octet-stream")
	})
}

// sendForever sends until the stream fails, and counts the bytes it was rid of.
func sendForever(stream interface{ SendMsg(any) error }, sent *atomic.Int64) error {
	for message := make([]byte, 16*kib); ; sent.Add(int64(len(message))) {
		if err := stream.SendMsg(message); err != nil {
			return err
		}
	}
}

// stalledBound is what 50 stalled streams may take from their sender: the
// default budget, which covers windows and socket buffers many times over.
const stalledBound = 64 * mib

// openEndless starts n endless replies and returns the count of their bytes.
func (r *rig) openEndless(peer *testkit.Peer, n int) (calls []*testkit.Stream, sent *atomic.Int64) {
	sent = new(atomic.Int64)
	r.backend.HandleGRPC("/test/Endless", func(stream grpc.ServerStream) error { return sendForever(stream, sent) })
	peer.Hoard = true
	testkit.Check(r.t, peer.WriteWindowUpdate(0, 1<<30))
	for range n {
		calls = append(calls, peer.Open(testkit.CallFields("/test/Endless"), true))
	}
	return calls, sent
}

func stalledRepliesHurtNobody(t *testing.T, top topology) {
	r := top.start(t)
	peer := r.peer()
	calls, sent := r.openEndless(peer, 50)
	for _, call := range calls {
		call.WaitBody(65535)
	}
	wantAtMost(t, "bytes taken from the backend", settled(t, sent.Load), stalledBound)
	wantEcho(t, peer)
	r.wantServing()

	testkit.Check(t, peer.WriteWindowUpdate(calls[0].ID, mib))
	wantEqual(t, "a resumed reply's length", len(calls[0].WaitBody(65535+mib).Body), 65535+mib)
}

func stalledSocketHurtsNobody(t *testing.T, top topology) {
	r := top.start(t)
	_, sent := r.openEndless(r.peer(http2.Setting{ID: http2.SettingInitialWindowSize, Val: 1 << 30}), 50)
	wantAtMost(t, "bytes taken from the backend", settled(t, sent.Load), stalledBound)
	r.wantServing()
}

func stalledUploadsHurtNobody(t *testing.T, top topology) {
	var senders sync.WaitGroup
	t.Cleanup(senders.Wait)
	r := top.start(t, func(r *rig) {
		// Left to itself, grpc-go would widen its windows and take the uploads in.
		r.backendOptions.GRPC = []grpc.ServerOption{grpc.StaticStreamWindowSize(64 * kib)}
	})
	client, ctx := r.grpcClient(), testkit.Context(t)
	var sent atomic.Int64
	for range 50 {
		call := openCall(ctx, t, client, testkit.WatchMethod)
		senders.Go(func() { _ = sendForever(call, &sent) })
	}
	wantAtMost(t, "bytes taken from the client", settled(t, sent.Load), stalledBound)
	testkit.Check(t, client.Invoke(ctx, testkit.EchoMethod, noiseBytes(mib), new([]byte)))
	r.wantServing()
	r.waitOpen(50)
}
