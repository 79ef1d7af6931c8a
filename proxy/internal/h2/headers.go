package h2

import (
	"encoding/binary"

	"golang.org/x/net/http2"

	"github.com/splitproxy/splitproxy/proxy/internal/stream"
)

func (c *Conn) onHeaderFragment(header http2.FrameHeader, fragment []byte) error {
	block := &c.block
	if header.Type == http2.FrameHeaders {
		var err error
		if fragment, err = block.begin(header, fragment); err != nil {
			return err
		}
	}
	last := header.Flags.Has(http2.FlagHeadersEndHeaders)
	if block.frames++; block.frames > 1 || !last {
		if block.frames > maxHeaderFrames || len(block.fragments)+len(fragment) > maxHeaderBlock {
			return stream.LimitHeaderSize
		}
		block.fragments = append(block.fragments, fragment...)
		fragment = block.fragments
	}
	if !last {
		return nil
	}
	block.head = stream.NewHead(stream.HTTP2)
	if !c.decoder.decode(fragment, block) {
		return protocolError{http2.ErrCodeCompression, "invalid header block"}
	}
	err := c.onHeaders(block)
	block.head.Free()
	*block = headerBlock{}
	return err
}

func (h *headerBlock) begin(header http2.FrameHeader, payload []byte) ([]byte, error) {
	fragment, err := unpad(header, payload)
	if err != nil {
		return nil, err
	}
	h.streamID, h.end = header.StreamID, header.Flags.Has(http2.FlagHeadersEndStream)
	if !header.Flags.Has(http2.FlagHeadersPriority) {
		return fragment, nil
	}
	const prioritySize = 5
	if len(fragment) < prioritySize {
		return nil, protocolError{http2.ErrCodeFrameSize, "HEADERS too short for its priority"}
	}
	h.malformed = binary.BigEndian.Uint32(fragment)&maxStreamID == header.StreamID
	return fragment[prioritySize:], nil
}

func (c *Conn) onHeaders(block *headerBlock) error {
	// In the server role, only the reader changes lastID.
	if id := block.streamID; c.server != nil && id%2 == 1 && id > c.lastID {
		return c.accept(block)
	}
	var s *Stream
	var err error
	c.link.Locked(func() { s, err = c.admitHeaders(block) })
	switch {
	case s == nil || s.handler == nil:
	case block.pseudo == 0:
		s.handler.OnTrailers(c.link.Batch, s, block.head.Fields)
	default:
		s.handler.OnHead(c.link.Batch, s, block.head, block.end)
	}
	return err
}

// admitHeaders returns the stream if a response or trailers are to be delivered.
func (c *Conn) admitHeaders(block *headerBlock) (*Stream, error) {
	id, end, valid := block.streamID, block.end, !block.malformed
	c.settle(nil)
	s := c.streams[id]
	switch {
	case s == nil && c.unopened(id):
		return nil, violation("HEADERS on a stream that this peer may not open")
	case s == nil && c.abandoned(id):
		return nil, nil
	case s == nil && id == c.lastID:
		return nil, protocolError{http2.ErrCodeStreamClosed, "HEADERS on a closed stream"}
	case s == nil:
		return nil, violation("stream ids must increase")
	case s.in == inEnded:
		return nil, c.rejectStream(id, http2.ErrCodeStreamClosed)
	case block.oversized() && c.server != nil && end:
		c.link.Batch.Fault(s.handler, s, stream.LimitHeaderSize)
		s.onEndReceived(c.link.Batch)
		return nil, nil
	case block.oversized():
		s.reset(c.link.Batch, http2.ErrCodeEnhanceYourCalm, stream.LimitHeaderSize)
		return nil, nil
	case s.in == inBody:
		valid = valid && block.pseudo == 0 && end && (s.done || s.expect(0, true))
	default:
		valid = valid && block.validResponse()
		if valid && !block.head.Interim() {
			s.in = inBody
		}
		valid = valid && (s.in == inBody || !end)
	}
	if !valid {
		return nil, c.rejectStream(id, http2.ErrCodeProtocol)
	}
	deliver := !s.done
	if end {
		s.onEndReceived(c.link.Batch)
	}
	if !deliver {
		return nil, nil
	}
	return s, nil
}
