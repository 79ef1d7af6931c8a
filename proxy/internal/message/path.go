// Package message forwards gRPC calls as whole messages, with grpc-proxy on
// grpc-go. To the relay it is one more pool, and then one more client:
//
//	client ─ relay ─ grpc.Server ─ grpc-proxy ─ grpc.ClientConn ─ relay ─ h2c pool
//
// grpc-go owns no socket, because its resets and PINGs would break the main
// port's rules, and one ClientConn lacks the pool's growth, retries and priming.
// It sits on in-memory connections, and a passage watches each call at both:
// there a message's length is seen before grpc-go buffers it.
package message

import (
	"context"
	"io"
	"math"
	"net"
	"sync"

	grpcproxy "github.com/mwitkow/grpc-proxy/proxy"
	"golang.org/x/net/http2"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/test/bufconn"

	"github.com/splitproxy/splitproxy/proxy/internal/backend"
	"github.com/splitproxy/splitproxy/proxy/internal/budget"
	"github.com/splitproxy/splitproxy/proxy/internal/h2"
	"github.com/splitproxy/splitproxy/proxy/internal/link"
	"github.com/splitproxy/splitproxy/proxy/internal/observe"
	"github.com/splitproxy/splitproxy/proxy/internal/poll"
	"github.com/splitproxy/splitproxy/proxy/internal/socket"
	"github.com/splitproxy/splitproxy/proxy/internal/stream"
)

const (
	// Static windows turn off grpc-go's bandwidth estimation and its PINGs. It
	// widens a stream's window by itself for the message that it is reading.
	streamWindow = 64 << 10
	connWindow   = 16 << 20
	pipeSize     = 256 << 10
)

type Config struct {
	MaxSize  int
	Messages *budget.Reserve
	Buffers  *budget.Budget
	Observer *observe.Observer
	// Onward takes each call from grpc-go to the backend.
	Onward func(*stream.Batch, stream.Accepted, stream.Request, stream.Pool)
}

type Path struct {
	Config
	entrance *backend.H2C
	server   *grpc.Server
	client   *grpc.ClientConn
	ctx      context.Context
	cancel   context.CancelFunc
	workers  sync.WaitGroup

	mu       sync.Mutex
	passages map[string]*passage // those that have yet to reach the exit
	lastID   uint64
}

func New(config Config) (*Path, error) {
	p := &Path{Config: config, passages: make(map[string]*passage)}
	gunzip := &inflater{maxSize: config.MaxSize, budget: config.Messages}
	var err error
	p.client, err = grpc.NewClient("passthrough:///backend",
		grpc.WithContextDialer(func(context.Context, string) (net.Conn, error) { return p.dialExit(), nil }),
		grpc.WithTransportCredentials(insecure.NewCredentials()),
		grpc.WithStaticStreamWindowSize(streamWindow),
		grpc.WithStaticConnWindowSize(connWindow),
		grpc.WithIdleTimeout(0),
		grpc.WithDecompressor(gunzip), //nolint:staticcheck // its successor is one registry for the whole process
		grpc.WithDefaultCallOptions(
			grpc.ForceCodecV2(opaque{}),
			grpc.MaxCallRecvMsgSize(math.MaxInt), // the limit is ours, so that the refusal is too
			grpc.MaxRetryRPCBufferSize(0),        // the relay retries, within the budget
		),
	)
	if err != nil {
		return nil, err
	}
	p.ctx, p.cancel = context.WithCancel(context.Background())
	p.server = grpc.NewServer(
		grpc.UnknownServiceHandler(grpcproxy.TransparentHandler(direct)),
		grpc.StreamInterceptor(p.intercept),
		grpc.ForceServerCodecV2(opaque{}),
		grpc.RPCDecompressor(gunzip), //nolint:staticcheck // as above
		grpc.MaxRecvMsgSize(math.MaxInt),
		grpc.StaticStreamWindowSize(streamWindow),
		grpc.StaticConnWindowSize(connWindow),
	)
	listener := bufconn.Listen(pipeSize)
	p.workers.Go(func() { _ = p.server.Serve(listener) }) // until Close
	p.entrance = backend.NewH2C(backend.Config{Budget: config.Buffers, Dial: func(ctx context.Context) (*socket.Conn, error) {
		conn, err := listener.DialContext(ctx)
		if err != nil {
			return nil, err
		}
		return internal(conn), nil
	}})
	return p, nil
}

func internal(conn net.Conn) *socket.Conn {
	sock := socket.New(poll.Portable(conn))
	sock.Internal = true
	return sock
}

// dialExit returns an in-memory HTTP/2 connection whose streams leave the path.
func (p *Path) dialExit() net.Conn {
	near, far := net.Pipe()
	go func() {
		defer context.AfterFunc(p.ctx, func() { _ = far.Close() })()
		_, _ = io.CopyN(io.Discard, far, int64(len(http2.ClientPreface)))
		var l link.Link
		l.Init(internal(far), p.Buffers, link.Client)
		p.Observer.Ended("", link.Await(h2.NewServer(&l, &h2.Server{Accept: p.leave, MaxStreams: math.MaxInt32}).Start))
	}()
	return near
}

// Toward returns the path as a pool, whose calls go on to another.
func (p *Path) Toward(onward stream.Pool) stream.Pool { return door{p, p.entrance, onward} }

func (d door) Wait(w stream.Waiter) (leave func(), err error) {
	return d.path.entrance.Wait(waiter{w, d})
}

type waiter struct {
	stream.Waiter
	door door
}

func (w waiter) Offer(conn stream.Opener) bool {
	return w.Waiter.Offer(door{w.door.path, conn, w.door.onward})
}

func (p *Path) Close() {
	p.entrance.Close()
	p.cancel()
	p.server.Stop()
	_ = p.client.Close()
	p.workers.Wait()
}
