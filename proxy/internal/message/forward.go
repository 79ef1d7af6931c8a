package message

import (
	"bytes"
	"compress/gzip"
	"context"
	"errors"
	"io"
	"slices"

	grpcproxy "github.com/mwitkow/grpc-proxy/proxy"
	"google.golang.org/grpc"
	"google.golang.org/grpc/metadata"
	"google.golang.org/protobuf/types/known/emptypb"

	"github.com/splitproxy/splitproxy/proxy/internal/fault"
	"github.com/splitproxy/splitproxy/proxy/internal/grpcwire"
	"github.com/splitproxy/splitproxy/proxy/internal/stream"
)

// A client's message gets this much room at first, and then twice what it has sent.
// If it got what it announces, five bytes would reserve megabytes.
const firstRoom = 4 << 10

// forward returns when the response has ended, or the call has failed.
func (c *call) forward() error {
	client := &peer{call: c, from: &c.requests, to: &c.responses}
	client.write = func(b *stream.Batch, p []byte) { c.Handler.OnData(b, c, p, false) }
	client.credit = func(b *stream.Batch, n int) { c.Handler.OnSent(b, c, n) }
	backend := &peer{call: c, from: &c.responses, to: &c.requests, credit: c.Stream.Release, trusted: true}
	backend.write = func(b *stream.Batch, p []byte) { c.Stream.WriteData(b, p, false) }
	return grpcproxy.TransparentHandler(func(ctx context.Context, _ string) (context.Context, grpc.ClientConnInterface, error) {
		return ctx, backend, nil
	})(nil, client)
}

// peer is the client as a grpc.ServerStream, or the backend as a grpc.ClientStream and
// as its connection. A message travels with its prefix, as the unknown fields of an emptypb.Empty.
type peer struct {
	grpc.ClientConnInterface
	call     *call
	from, to *direction
	write    func(*stream.Batch, []byte)
	credit   func(*stream.Batch, int)
	trusted  bool // to send what it announces
}

func (p *peer) RecvMsg(m any) error {
	return p.call.guard(func() error {
		message, err := p.receive()
		m.(*emptypb.Empty).ProtoReflect().SetUnknown(message)
		return err
	})
}

func (p *peer) receive() ([]byte, error) {
	d, path := p.from, p.call.path
	message, err := d.fill(make([]byte, 0, grpcwire.PrefixSize), p.credit)
	var prefix grpcwire.Scanner
	prefix.Skip(message)
	size := prefix.Length()
	if err == nil && size > path.maxSize {
		return nil, fault.MessageSize
	}
	for room := 0; err == nil && room < size; {
		if room = min(max(2*room, firstRoom), size); p.trusted {
			room = size
		}
		if !d.hold(room, size) {
			return nil, fault.MessageBudget
		}
		message, err = d.fill(append(make([]byte, 0, grpcwire.PrefixSize+room), message...), p.credit)
	}
	switch {
	case errors.Is(err, io.EOF) && len(message) > 0 && d.err == nil: // its reader will say that it is cut short
		return message, nil
	case err == nil && prefix.Compressed() && !d.gzip:
		err = fault.NotGzip
	case err == nil && prefix.Compressed():
		err = path.measure(p.call.ctx, message[grpcwire.PrefixSize:])
	}
	if err != nil {
		return nil, err
	}
	d.forwarded.Inc()
	return message, nil
}

// measure inflates a message only to learn its size. It goes on as it came.
func (p *Path) measure(ctx context.Context, compressed []byte) error {
	var inflater *gzip.Reader
	select {
	case inflater = <-p.inflater:
	case <-ctx.Done(): // and so nothing is charged for the message any more
		return ctx.Err()
	}
	defer func() {
		_ = inflater.Reset(new(bytes.Reader)) // or it would keep the message
		p.inflater <- inflater
	}()
	if inflater.Reset(bytes.NewReader(compressed)) != nil {
		return fault.NotGzip
	}
	switch size, err := io.Copy(io.Discard, io.LimitReader(inflater, int64(p.maxSize)+1)); {
	case size > int64(p.maxSize):
		return fault.MessageSize
	case err != nil:
		return fault.NotGzip
	}
	return nil
}

func (p *peer) SendMsg(m any) error {
	return p.call.guard(func() error { return p.send(m.(*emptypb.Empty)) })
}

// send writes a part at a time, because what cannot leave is copied. It empties the
// envelope, or a quiet stream would keep its last message for ever.
func (p *peer) send(envelope *emptypb.Empty) error {
	d := p.to
	drained := func() bool { return d.unsent <= 0 }
	for part := range slices.Chunk(envelope.ProtoReflect().GetUnknown(), smallMessage) {
		if err := d.await(drained); err != nil {
			return err
		}
		d.left(-len(part))
		p.call.act(func(b *stream.Batch) { p.write(b, part) })
	}
	envelope.Reset()
	d.letGo()
	return d.await(drained)
}

func (p *peer) CloseSend() error {
	p.call.act(func(b *stream.Batch) { p.call.Stream.WriteData(b, nil, true) })
	return nil
}

func (p *peer) NewStream(context.Context, *grpc.StreamDesc, string, ...grpc.CallOption) (grpc.ClientStream, error) {
	return p, nil
}

// Metadata and the method go around grpc-proxy, which only needs to be able to ask for them.

func (p *peer) Context() context.Context {
	return grpc.NewContextWithServerTransportStream(p.call.ctx, unnamed{})
}

func (*peer) Header() (metadata.MD, error) { return nil, nil }
func (*peer) Trailer() metadata.MD         { return nil }
func (*peer) SetHeader(metadata.MD) error  { return nil }
func (*peer) SendHeader(metadata.MD) error { return nil }
func (*peer) SetTrailer(metadata.MD)       {}

type unnamed struct{ grpc.ServerTransportStream }

func (unnamed) Method() string { return "" }
