package message

import (
	"bytes"
	"context"
	"errors"
	"io"
	"sync/atomic"

	"github.com/prometheus/client_golang/prometheus"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/encoding"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"

	"github.com/splitproxy/splitproxy/proxy/internal/fault"
	"github.com/splitproxy/splitproxy/proxy/internal/panics"
)

// call wraps the two streams that grpc-proxy copies between, to mend what it
// gets wrong: it holds the response's headers until the first message, reports
// every failure in the request's direction as Internal, and reads the trailers
// of a stream that may still be open.
type call struct {
	grpc.ServerStream
	grpc.ClientConnInterface
	path         *Path
	ctx          context.Context
	requestError atomic.Pointer[error]
}

type callKey struct{}

func (p *Path) intercept(srv any, client grpc.ServerStream, _ *grpc.StreamServerInfo, forward grpc.StreamHandler) error {
	return p.guard(func() error { return p.serve(srv, client, forward) })
}

// guard makes a panic the end of one call. grpc-go recovers from none, and nor
// do grpc-proxy's two goroutines, which run nothing but RecvMsg and SendMsg.
func (p *Path) guard(step func() error) (err error) {
	defer panics.Catch(func(crash error) {
		p.Observer.Ended("grpc-go", crash)
		err = status.Error(codes.Internal, "splitproxy: a fault in the proxy ended this call")
	})
	return step()
}

func (p *Path) serve(srv any, client grpc.ServerStream, forward grpc.StreamHandler) error {
	if err := grpc.SetSendCompressor(client.Context(), encoding.Identity); err != nil {
		return err
	}
	c := &call{ServerStream: client, ClientConnInterface: p.client, path: p}
	c.ctx = context.WithValue(client.Context(), callKey{}, c)
	err := forward(srv, c)
	if cause := c.requestError.Load(); cause != nil && status.Code(err) != codes.OK {
		return *cause
	}
	return err
}

// direct is grpc-proxy's director.
func direct(ctx context.Context, _ string) (context.Context, grpc.ClientConnInterface, error) {
	md := metadata.MD{passageField: metadata.ValueFromIncomingContext(ctx, passageField)}
	return metadata.NewOutgoingContext(ctx, md), ctx.Value(callKey{}).(*call), nil
}

func (c *call) Context() context.Context { return c.ctx }

// SendHeader has been done already, by backendStream.RecvMsg.
func (c *call) SendHeader(metadata.MD) error { return nil }

func (c *call) RecvMsg(m any) error {
	return c.noteRequestError(c.path.guard(func() error { return c.ServerStream.RecvMsg(m) }))
}

func (c *call) SendMsg(m any) error {
	p := c.path
	return p.guard(func() error { return p.send(c.ServerStream.SendMsg, m, p.Observer.ResponseMessages) })
}

func (c *call) noteRequestError(err error) error {
	if err != nil && !errors.Is(err, io.EOF) {
		c.requestError.CompareAndSwap(nil, &err)
	}
	return err
}

func (c *call) NewStream(ctx context.Context, desc *grpc.StreamDesc, method string, options ...grpc.CallOption) (grpc.ClientStream, error) {
	stream, err := c.ClientConnInterface.NewStream(ctx, desc, method, options...)
	if err != nil {
		return nil, err
	}
	return &backendStream{ClientStream: stream, call: c}, nil
}

type backendStream struct {
	grpc.ClientStream
	call     *call
	answered bool
}

func (s *backendStream) RecvMsg(m any) error {
	return s.call.path.guard(func() error { return s.receive(m) })
}

func (s *backendStream) receive(m any) error {
	if !s.answered {
		s.answered = true
		// A Trailers-Only response has no headers, and must stay so.
		if header, _ := s.ClientStream.Header(); header != nil {
			if err := s.call.ServerStream.SendHeader(header); err != nil {
				return err
			}
		}
	}
	return s.ClientStream.RecvMsg(m)
}

// Header has been read already, by RecvMsg.
func (*backendStream) Header() (metadata.MD, error) { return nil, nil }

// Trailer is empty, because trailers go around grpc-go.
func (*backendStream) Trailer() metadata.MD { return nil }

func (s *backendStream) SendMsg(m any) error {
	p := s.call.path
	err := p.guard(func() error { return p.send(s.ClientStream.SendMsg, m, p.Observer.RequestMessages) })
	return s.call.noteRequestError(err)
}

func (p *Path) send(send func(any) error, m any, sent prometheus.Counter) error {
	if len(payload(m)) > p.MaxSize || bytes.Equal(payload(m), oversized) {
		return p.refuse(fault.MessageSize)
	}
	err := send(m)
	if err == nil {
		sent.Inc()
	}
	return err
}

func (p *Path) refuse(f *fault.Fault) error {
	p.Observer.Refused(f.Limit)
	return status.Error(f.Code, f.Error())
}
