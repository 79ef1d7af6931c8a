package testkit

import (
	"encoding/binary"
	"slices"

	"golang.org/x/net/http2"
)

// Fields is a header list: names and values in turn, in their order on the wire.
type Fields []string

// CallFields returns the headers of a gRPC call, followed by extra.
func CallFields(method string, extra ...string) Fields {
	return WebFields("POST", method, append([]string{"content-type", "application/grpc", "te", "trailers"}, extra...)...)
}

// WebFields returns the headers of a web request, followed by extra.
func WebFields(method, path string, extra ...string) Fields {
	return append(Fields{":method", method, ":scheme", "http", ":path", path, ":authority", "app.test"}, extra...)
}

// Values returns the values of name, in order.
func (f Fields) Values(name string) (values []string) {
	for i := 0; i < len(f); i += 2 {
		if f[i] == name {
			values = append(values, f[i+1])
		}
	}
	return values
}

// Get returns the first value of name, or "".
func (f Fields) Get(name string) string {
	return append(f.Values(name), "")[0]
}

// With returns a copy in which the first field called name has value.
func (f Fields) With(name, value string) Fields {
	f = slices.Clone(f)
	for i := 0; i < len(f); i += 2 {
		if f[i] == name {
			f[i+1] = value
			return f
		}
	}
	return append(f, name, value)
}

// Message returns payload with the prefix of an uncompressed gRPC message.
func Message(payload []byte) []byte {
	return append(binary.BigEndian.AppendUint32([]byte{0}, uint32(len(payload))), payload...)
}

// Stream is one stream of a Peer, and what has been read on it.
type Stream struct {
	ID       uint32
	Interim  []Fields // 1xx responses
	Headers  Fields   // the first header list that is not a 1xx response
	Trailers Fields
	Body     []byte
	Frames   []http2.FrameType // window updates aside
	Ended    bool              // END_STREAM was read
	Reset    bool              // RST_STREAM was read
	Code     http2.ErrCode     // of that reset

	peer   *Peer
	credit int // window updates received, less DATA sent
}

// NextStream takes a client's next stream id, and sends nothing.
func (p *Peer) NextStream() *Stream {
	p.nextID += 2
	return p.stream(p.nextID - 2)
}

// Open starts a request, and ends it too if end is set.
func (p *Peer) Open(fields Fields, end bool) *Stream {
	p.t.Helper()
	return p.NextStream().SendHeaders(fields, end)
}

// Do sends a whole request and waits for the end of its reply.
func (p *Peer) Do(fields Fields, body []byte) *Stream {
	p.t.Helper()
	if body == nil {
		return p.Open(fields, true).Wait()
	}
	return p.Open(fields, false).Send(body, true).Wait()
}

// Accept waits for the next request that a backend's Peer receives.
func (p *Peer) Accept() *Stream {
	p.t.Helper()
	p.Until("a request", func() bool { return len(p.incoming) > 0 })
	stream := p.incoming[0]
	p.incoming = p.incoming[1:]
	return stream
}

func (p *Peer) stream(id uint32) *Stream {
	if p.streams[id] == nil {
		p.streams[id] = &Stream{ID: id, peer: p}
	}
	return p.streams[id]
}

// SendHeaders writes a header list, in as many frames as it needs.
func (s *Stream) SendHeaders(fields Fields, end bool) *Stream {
	s.peer.t.Helper()
	return s.SendBlock(s.peer.Encode(fields), end)
}

// SendBlock writes an encoded header list, in as many frames as it needs.
func (s *Stream) SendBlock(block []byte, end bool) *Stream {
	p := s.peer
	p.t.Helper()
	n := min(len(block), maxFrameSize)
	Check(p.t, p.WriteHeaders(http2.HeadersFrameParam{StreamID: s.ID, BlockFragment: block[:n], EndStream: end, EndHeaders: n == len(block)}))
	for block = block[n:]; len(block) > 0; block = block[n:] {
		n = min(len(block), maxFrameSize)
		Check(p.t, p.WriteContinuation(s.ID, n == len(block), block[:n]))
	}
	return s
}

// Window returns how many bytes flow control allows the stream to send now.
func (s *Stream) Window() int {
	initial, set := s.peer.Settings[http2.SettingInitialWindowSize]
	if !set {
		initial = initialWindow
	}
	return max(0, min(int(initial)+s.credit, s.peer.ConnWindow()))
}

// Send writes data within flow control. It gives up if it finds the stream reset.
func (s *Stream) Send(data []byte, end bool) *Stream {
	p := s.peer
	p.t.Helper()
	for first := true; first || len(data) > 0; first = false {
		p.Until("a window update", func() bool { return len(data) == 0 || s.Window() > 0 || s.Reset })
		if s.Reset {
			break
		}
		n := min(len(data), s.Window(), maxFrameSize)
		Check(p.t, p.WriteData(s.ID, end && n == len(data), data[:n]))
		s.credit -= n
		p.credit -= n
		data = data[n:]
	}
	return s
}

// Cancel resets the stream with CANCEL.
func (s *Stream) Cancel() {
	s.peer.t.Helper()
	Check(s.peer.t, s.peer.WriteRSTStream(s.ID, http2.ErrCodeCancel))
}

// WaitHeaders reads until the stream has headers or is reset.
func (s *Stream) WaitHeaders() *Stream {
	s.peer.t.Helper()
	s.peer.Until("headers", func() bool { return s.Headers != nil || s.Reset })
	return s
}

// WaitBody reads until the body has n bytes.
func (s *Stream) WaitBody(n int) *Stream {
	s.peer.t.Helper()
	s.peer.Until("DATA", func() bool { return len(s.Body) >= n || s.Ended || s.Reset })
	if len(s.Body) < n {
		s.peer.t.Fatalf("the stream ended after %d of %d bytes: %q %q %v", len(s.Body), n, s.Headers, s.Trailers, s.Frames)
	}
	return s
}

// Wait reads until the other end ends or resets the stream.
func (s *Stream) Wait() *Stream {
	s.peer.t.Helper()
	s.peer.Until("the end of a stream", func() bool { return s.Ended || s.Reset })
	return s
}

// Final returns the trailers, or the headers of a reply that has none.
func (s *Stream) Final() Fields {
	if s.Trailers != nil {
		return s.Trailers
	}
	return s.Headers
}

func (s *Stream) receive(frame http2.Frame) {
	s.Frames = append(s.Frames, frame.Header().Type)
	switch frame := frame.(type) {
	case *http2.MetaHeadersFrame:
		fields := Fields{}
		for _, field := range frame.Fields {
			fields = append(fields, field.Name, field.Value)
		}
		if status := fields.Get(":status"); s.Headers != nil {
			s.Trailers = fields
		} else if status == "" {
			s.Headers = fields
			s.peer.incoming = append(s.peer.incoming, s)
		} else if status[0] != '1' {
			s.Headers = fields
		} else {
			s.Interim = append(s.Interim, fields)
		}
		s.Ended = frame.StreamEnded()
	case *http2.DataFrame:
		s.Body = append(s.Body, frame.Data()...)
		s.Ended = frame.StreamEnded()
		if frame.Length > 0 && !s.peer.Hoard {
			_ = s.peer.WriteWindowUpdate(0, frame.Length)
			if !s.Ended {
				_ = s.peer.WriteWindowUpdate(s.ID, frame.Length)
			}
		}
	case *http2.RSTStreamFrame:
		s.Reset, s.Code = true, frame.ErrCode
	}
}
