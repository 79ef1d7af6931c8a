package grpcweb

import (
	"math/bits"
	"net/http"
	"sync"

	"github.com/prometheus/client_golang/prometheus"
	"google.golang.org/grpc/codes"

	"github.com/splitproxy/splitproxy/proxy/internal/fault"
	"github.com/splitproxy/splitproxy/proxy/internal/grpcwire"
	"github.com/splitproxy/splitproxy/proxy/internal/socket"
	"github.com/splitproxy/splitproxy/proxy/internal/stream"
)

// call stands between a client's stream and its handler.
type call struct {
	stream.Accepted
	stream.Handler
	translator  *Translator
	origin      string
	contentType string

	// These belong to the client's reader.
	request direction
	decoder grpcwire.TextDecoder
	refused bool

	// These belong to whoever writes the response.
	response direction
	encoder  grpcwire.TextEncoder
	status   int
	inside   bool // the client has part of a message
	oversize bool
}

func (c *call) Handle(handler stream.Handler) { c.Handler = handler }

func (c *call) OnData(b *stream.Batch, s stream.Stream, p []byte, end bool) {
	if c.refused {
		s.Release(b, len(p))
		return
	}
	var decoded, native socket.Buffer
	defer decoded.Free()
	defer native.Free()
	var refusal *fault.Fault
	messages := p
	if c.request.text {
		var err error
		decoded.Grow(len(p))
		if messages, err = c.decoder.Append(decoded.Bytes, p); err != nil || end && !c.decoder.Between() {
			refusal = fault.NotText
		}
	}
	native.Grow(len(messages))
	out, fits := c.request.pass(native.Bytes, messages, appendPlain)
	if !fits {
		refusal = fault.MessageSize
	} else if refusal == nil && end && !c.request.scanner.Between() {
		refusal = fault.CutMessage
	}
	s.Release(b, c.request.credit.made(len(p), len(out)))
	if c.refused = refusal != nil; c.refused {
		c.OnFault(b, c, refusal)
	} else if len(out) > 0 || end {
		c.Handler.OnData(b, c, out, end)
	}
}

func (c *call) OnTrailers(b *stream.Batch, s stream.Stream, _ stream.Fields) {
	c.OnData(b, s, nil, true)
}

func (c *call) Release(b *stream.Batch, n int) { c.Accepted.Release(b, c.request.credit.left(n)) }

func (c *call) WriteHead(b *stream.Batch, head *stream.Head, end bool) {
	c.status, c.response.gzip = head.Status, usesGzip(head)
	native := head.Status == http.StatusOK && grpcwire.Is(head.Fields.Get("content-type"), grpcwire.Native)
	// In either case, something that is no gRPC server has answered.
	switch stated := head.Fields.Find("grpc-status"); {
	case stated == nil && (end || !native):
		f := &fault.Fault{Code: grpcwire.CodeOfHTTP(head.Status), Cause: "the backend answered in HTTP, with no gRPC status"}
		head, end = f.TrailersOnly(""), true
		b.Fault(c.Handler, c, f)
	case !end && !native:
		end = true
		b.Fault(c.Handler, c, &fault.Fault{Code: grpcwire.ParseStatus(stated.Value), Cause: "the backend's body is not gRPC"})
	}
	head.Status, head.Length = http.StatusOK, stream.UnknownLength
	head.Fields = head.Fields.Without("content-type", "content-length", "trailer")
	head.Add("content-type", c.contentType)
	c.translator.allow(head, c.origin)
	c.Accepted.WriteHead(b, head, end)
}

func (c *call) WriteData(b *stream.Batch, p []byte, end bool) {
	if c.oversize {
		return
	}
	var buffer socket.Buffer
	defer buffer.Free()
	buffer.Grow(2 * len(p))
	wasInside := c.inside
	out, fits := c.response.pass(buffer.Bytes, p, c.encode)
	if !fits {
		c.oversize, c.inside = true, wasInside && len(out) == 0
		c.encoder = grpcwire.TextEncoder{}
		b.Fault(c.Handler, c, fault.MessageSize)
	}
	if n := c.response.credit.made(len(p), len(out)); n > 0 {
		b.Sent(c.Handler, c, n)
	}
	c.Accepted.WriteData(b, out, false)
	if end {
		c.WriteTrailers(b, (&fault.Fault{Code: codes.Unknown, Cause: "the backend's response ended with no status"}).Trailers())
	}
}

func (c *call) encode(dst, part []byte, ends bool) []byte {
	if c.inside = !ends; c.response.text {
		return c.encoder.Append(dst, part, ends)
	}
	return append(dst, part...)
}

func (c *call) OnSent(b *stream.Batch, _ stream.Stream, n int) {
	if due := c.response.credit.left(n); due > 0 || n == 0 {
		c.Handler.OnSent(b, c, due)
	}
}

// WriteTrailers sends them as the last message, which cannot begin inside another.
func (c *call) WriteTrailers(b *stream.Batch, trailers stream.Fields) {
	if c.oversize {
		trailers = fault.MessageSize.Trailers()
	}
	// The client cannot see that a prefix was cut, since it has had none of it.
	if c.inside || !c.response.scanner.Between() && grpcwire.ParseStatus(trailers.Get("grpc-status")) == codes.OK {
		c.Accepted.Reset(b, stream.Broken)
		return
	}
	var lines []byte
	for _, f := range trailers {
		lines = append(lines, f.Name+": "+f.Value+"\r\n"...)
	}
	c.Accepted.WriteData(b, c.encode(nil, grpcwire.TrailerMessage(lines), true), true)
}

// Reset gives a status where it can, since a page learns nothing from a reset.
func (c *call) Reset(b *stream.Batch, why stream.Reason) {
	if c.status == 0 && why != stream.Vanished {
		c.WriteHead(b, fault.Unreachable.TrailersOnly(""), true)
	} else {
		c.Accepted.Reset(b, why)
	}
}

// direction follows the messages that go one way.
type direction struct {
	limit      int
	count      prometheus.Counter
	text, gzip bool

	scanner grpcwire.Scanner
	tail    uint32 // the message's last four bytes so far
	credit  credit
}

// pass appends the messages in p to dst, by way of add. It stops at one that is
// too large, and takes that back whole if it began in p. A prefix goes on only
// once it is complete, and so judged.
func (d *direction) pass(dst, p []byte, add func(dst, part []byte, ends bool) []byte) (_ []byte, fits bool) {
	start := len(dst)
	for len(p) > 0 {
		part := d.scanner.Next(p)
		bytes := p[:part.Len]
		p = p[part.Len:]
		switch {
		case part.Begins:
			bytes, d.tail = d.scanner.Prefix(), 0
		case !part.Payload:
			continue
		default:
			for _, c := range bytes[max(0, len(bytes)-4):] {
				d.tail = d.tail<<8 | uint32(c)
			}
		}
		if d.size(part) > d.limit {
			return dst[:start], false
		}
		if dst = add(dst, bytes, part.Ends); part.Ends {
			d.count.Inc()
			start = len(dst)
		}
	}
	return dst, true
}

// size takes a gzip message's word for its size after decompression. Whoever
// decompresses it refuses one that lies.
func (d *direction) size(part grpcwire.Part) int {
	if part.Ends && d.gzip && d.scanner.Compressed() {
		return max(d.scanner.Length(), int(bits.ReverseBytes32(d.tail)))
	}
	return d.scanner.Length()
}

func appendPlain(dst, part []byte, _ bool) []byte { return append(dst, part...) }

// credit maps bytes that have left onto the bytes that they were made from, which
// base64 makes more or fewer. A sender is owed no more than still waits.
type credit struct {
	mu            sync.Mutex
	owed, waiting int
}

func (c *credit) left(n int) (release int) { return c.made(0, -n) }

func (c *credit) made(from, to int) (release int) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.owed, c.waiting = c.owed+from, c.waiting+to
	release = max(0, c.owed-max(c.waiting, 0))
	c.owed -= release
	return release
}
