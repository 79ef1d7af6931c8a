package h2

import (
	"encoding/binary"

	"golang.org/x/net/http2"
)

// headerBlock is the header block being read.
type headerBlock struct {
	streamID  uint32 // zero between blocks
	end       bool
	malformed bool
	frames    int
	fragments []byte // used only for a block of several frames

	fields Fields
	size   int
}

func (h *headerBlock) oversized() bool { return h.size > MaxHeaderListSize }

// add receives a decoded field. Past the limit it keeps only the type, which
// decides the form of the refusal.
func (h *headerBlock) add(f Field) {
	h.size += int(f.Size())
	if !h.oversized() {
		h.fields = append(h.fields, f)
	} else if f.Name == "content-type" {
		h.fields = append(h.fields[:0], f)
	}
}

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
			return LimitHeaderSize
		}
		block.fragments = append(block.fragments, fragment...)
		fragment = block.fragments
	}
	if !last {
		return nil
	}
	// The block is decoded whole, because the decoder would keep the buffer in
	// which it joins a split field, out of the budget's sight.
	if _, err := c.decoder.Write(fragment); err != nil || c.decoder.Close() != nil {
		return protocolError{http2.ErrCodeCompression, "invalid header block"}
	}
	err := c.onHeaders(block.streamID, block.fields, block.end)
	*block = headerBlock{fields: recycle(block.fields)}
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

func (c *Conn) onHeaders(id uint32, fields Fields, end bool) error {
	// In the server role, only the reader changes lastID.
	if c.server != nil && id%2 == 1 && id > c.lastID {
		return c.accept(id, fields, end)
	}
	var h head
	valid := h.parse(fields) && !c.block.malformed
	c.mu.Lock()
	s, err := c.admitHeaders(id, &h, valid, end)
	c.mu.Unlock()
	if s != nil && s.handler != nil {
		s.handler.OnHeaders(&c.batch, s, fields, end)
	}
	return err
}

// admitHeaders returns the stream if a response or trailers are to be delivered.
func (c *Conn) admitHeaders(id uint32, h *head, valid, end bool) (*Stream, error) {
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
	case s.gotEnd:
		return nil, c.rejectStream(id, http2.ErrCodeStreamClosed)
	case c.block.oversized():
		s.reset(&c.batch, http2.ErrCodeEnhanceYourCalm, LimitHeaderSize)
		return nil, nil
	case s.gotHeaders:
		valid = valid && h.pseudo == 0 && end && (s.done || s.expect(0, true))
	default:
		valid = valid && h.validResponse()
		s.gotHeaders = valid && h.status[0] != '1'
		valid = valid && (s.gotHeaders || !end)
	}
	if !valid {
		return nil, c.rejectStream(id, http2.ErrCodeProtocol)
	}
	deliver := !s.done && s.gotHeaders
	if end {
		s.onEndReceived(&c.batch)
	}
	if !deliver {
		return nil, nil
	}
	return s, nil
}
