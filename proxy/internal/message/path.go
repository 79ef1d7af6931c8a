// Package message forwards gRPC calls as whole messages, with grpc-proxy on
// grpc-go, and translates gRPC-Web onto the same path.
//
// grpc-go owns no socket. It sits between two relays, on in-memory connections:
//
//	client ─ relay ─ grpc.Server ─ grpc-proxy ─ grpc.ClientConn ─ relay ─ h2c pool
//
// The first keeps the main port's rules, which grpc-go's resets and PINGs would
// break. The second brings the pool's growth, retries and priming, which one
// ClientConn lacks. Both see a message's length before grpc-go buffers it.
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

	"github.com/splitproxy/splitproxy/pool"
	"github.com/splitproxy/splitproxy/proxy/internal/h2"
	"github.com/splitproxy/splitproxy/proxy/internal/observe"
	"github.com/splitproxy/splitproxy/proxy/internal/relay"
	"github.com/splitproxy/splitproxy/proxy/internal/socket"
)

const (
	// Static windows turn off grpc-go's bandwidth estimation and its PINGs. It
	// widens a stream's window by itself for the message that it is reading.
	streamWindow = 64 << 10
	connWindow   = 16 << 20
	pipeSize     = 256 << 10
)

// Path is the message path.
type Path struct {
	// Entrance is the relay that takes calls onto the path.
	Entrance *relay.Relay

	exit     *relay.Relay
	limits   *relay.MessageLimits
	observer *observe.Observer
	server   *grpc.Server
	backend  *grpc.ClientConn
	ctx      context.Context
	cancel   context.CancelFunc
	workers  sync.WaitGroup
}

// New builds the path in front of direct's pool.
func New(direct *relay.Relay, limits *relay.MessageLimits) (*Path, error) {
	p := &Path{limits: limits, observer: direct.Observer, exit: direct.Beside(relay.Exit, direct.Pool, limits)}
	gunzip := &inflater{limits: limits}
	var err error
	p.backend, err = grpc.NewClient("passthrough:///backend",
		grpc.WithContextDialer(func(context.Context, string) (net.Conn, error) { return p.dial(p.leave), nil }),
		grpc.WithTransportCredentials(insecure.NewCredentials()),
		grpc.WithStaticStreamWindowSize(streamWindow),
		grpc.WithStaticConnWindowSize(connWindow),
		grpc.WithMaxHeaderListSize(h2.MaxHeaderListSize),
		grpc.WithIdleTimeout(0),
		grpc.WithDecompressor(gunzip), //nolint:staticcheck // its successor is one registry for the whole process
		grpc.WithDefaultCallOptions(
			grpc.ForceCodecV2(opaque{}),
			grpc.MaxCallRecvMsgSize(limits.MaxSize),
			grpc.MaxRetryRPCBufferSize(0), // the relay retries, within the budget
		),
	)
	if err != nil {
		return nil, err
	}
	p.ctx, p.cancel = context.WithCancel(context.Background())
	p.server = grpc.NewServer(
		grpc.UnknownServiceHandler(grpcproxy.TransparentHandler(p.direct)),
		grpc.StreamInterceptor(p.intercept),
		grpc.ForceServerCodecV2(opaque{}),
		grpc.RPCDecompressor(gunzip), //nolint:staticcheck // as above
		grpc.MaxRecvMsgSize(limits.MaxSize),
		grpc.MaxHeaderListSize(h2.MaxHeaderListSize),
		grpc.StaticStreamWindowSize(streamWindow),
		grpc.StaticConnWindowSize(connWindow),
	)
	listener := bufconn.Listen(pipeSize)
	p.workers.Go(func() { _ = p.server.Serve(listener) }) // until Close
	p.Entrance = direct.Beside(relay.Entrance, pool.NewH2C(func(ctx context.Context) (*h2.Conn, error) {
		conn, err := listener.DialContext(ctx)
		if err != nil {
			return nil, err
		}
		return h2.NewClient(socket.New(conn), direct.Budget), nil
	}), limits)
	return p, nil
}

// dial returns an in-memory HTTP/2 connection whose streams go to accept.
func (p *Path) dial(accept func(*h2.Batch, *h2.Stream, h2.Request)) net.Conn {
	near, far := net.Pipe()
	go func() {
		defer context.AfterFunc(p.ctx, func() { _ = far.Close() })()
		_, _ = io.CopyN(io.Discard, far, int64(len(http2.ClientPreface)))
		server := &h2.Server{Accept: accept, MaxStreams: math.MaxInt32, Shared: true}
		_ = h2.NewServer(socket.New(far), p.exit.Budget, server).Run()
	}()
	return near
}

// leave takes a call from grpc-go to the backend.
func (p *Path) leave(b *h2.Batch, s *h2.Stream, request h2.Request) {
	request.Fields = restore(request.Fields)
	p.exit.Continue(b, s, request)
}

// Close ends the path and its calls.
func (p *Path) Close() {
	p.Entrance.Close()
	p.cancel()
	p.server.Stop()
	_ = p.backend.Close()
	p.workers.Wait()
}
