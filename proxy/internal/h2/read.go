package h2

import (
	"bytes"
	"encoding/binary"
	"io"

	"golang.org/x/net/http2"

	"github.com/splitproxy/splitproxy/proxy/internal/socket"
	"github.com/splitproxy/splitproxy/proxy/internal/stream"
)

// Consume implements socket.Consumer.
func (c *Conn) Consume() error {
	progress, err := c.readFrames()
	if err == nil {
		c.sock.Shelve()
		c.inputHeld.Set(c.sock.Pinned(), cap(c.block.fragments), progress)
	}
	return err
}

// Dispatch implements socket.Consumer.
func (c *Conn) Dispatch() (socket.Next, error) {
	c.batch.Flush()
	switch {
	case c.stopped.Load():
		return socket.More, stream.ErrClosed
	case c.sock.Overdue():
		return socket.More, stream.LimitHeaderTimeout
	case c.awaitsHeaders():
		c.sock.SetAlarm(c.server.HeaderTimeout)
	}
	return socket.More, nil
}

// OnEOF implements socket.Consumer.
func (*Conn) OnEOF() error { return io.EOF }

// readFrames handles the whole frames that are buffered, and reports whether any
// of them left no header block open.
func (c *Conn) readFrames() (progress bool, err error) {
	for {
		in := c.sock.Buffered()
		if len(in) > 0 && in[0] != 0 && c.mayHandOver() {
			return progress, stream.ErrHandover
		}
		if len(in) < frameHeaderSize {
			return progress, nil
		}
		size := frameHeaderSize + (int(in[0])<<16 | int(in[1])<<8 | int(in[2]))
		if size > frameHeaderSize+maxFrameSize {
			return progress, c.explainLength(in)
		}
		if size > len(in) {
			return progress, nil
		}
		if err := c.onFrame(in[:size]); err != nil {
			return progress, err
		}
		if c.block.streamID == 0 {
			progress = true
			c.sock.ClearAlarm()
		}
		c.sock.Discard(size)
		c.batch.Deliver()
	}
}

func (c *Conn) explainLength(in []byte) error {
	if c.server == nil && !c.gotSettings && bytes.HasPrefix(in, []byte("HTTP/1")) {
		return ErrHTTP1
	}
	return protocolError{http2.ErrCodeFrameSize, "frame too large"}
}

func (c *Conn) awaitsHeaders() bool {
	if c.server == nil || c.server.HeaderTimeout == 0 {
		return false
	}
	const typeOffset = 3
	in := c.sock.Buffered()
	inHeaders := len(in) > 0 && (len(in) <= typeOffset || http2.FrameType(in[typeOffset]) == http2.FrameHeaders)
	return inHeaders || c.block.streamID != 0 || !c.gotSettings
}

// onFrame leaves DATA and header blocks where they were read, and has the
// Framer parse the rest.
func (c *Conn) onFrame(frame []byte) error {
	header := http2.FrameHeader{
		Length: uint32(len(frame) - frameHeaderSize), Type: http2.FrameType(frame[3]), Flags: http2.Flags(frame[4]),
		StreamID: binary.BigEndian.Uint32(frame[5:]) & maxStreamID,
	}
	if open := c.block.streamID; (header.Type == http2.FrameContinuation) != (open != 0) || open != 0 && header.StreamID != open {
		return violation("header block interrupted, or CONTINUATION without one")
	}
	if !c.gotSettings && (header.Type != http2.FrameSettings || header.Flags.Has(http2.FlagSettingsAck)) {
		return violation("the first frame is not SETTINGS")
	}
	switch payload := frame[frameHeaderSize:]; header.Type {
	case http2.FrameData:
		return c.onData(header, payload)
	case http2.FrameHeaders, http2.FrameContinuation:
		return c.onHeaderFragment(header, payload)
	}
	c.frame.Reset(frame)
	defer c.frame.Reset(nil)
	header, _ = c.framer.ReadFrameHeader() // the Framer parses only under a header of its own
	return c.onControl(header)
}

// unpad strips the padding of a DATA or HEADERS frame.
func unpad(header http2.FrameHeader, payload []byte) ([]byte, error) {
	switch {
	case header.StreamID == 0:
		return nil, violation(header.Type.String() + " on stream 0")
	case !header.Flags.Has(http2.FlagDataPadded):
		return payload, nil
	case len(payload) == 0 || int(payload[0]) >= len(payload):
		return nil, violation("padding longer than its frame")
	}
	return payload[1 : len(payload)-int(payload[0])], nil
}

func (c *Conn) onData(header http2.FrameHeader, payload []byte) error {
	data, err := unpad(header, payload)
	if err != nil {
		return err
	}
	end := header.Flags.Has(http2.FlagDataEndStream)
	c.mu.Lock()
	s, err := c.admitData(header.StreamID, len(payload), len(data), end)
	c.mu.Unlock()
	if s != nil && s.handler != nil {
		s.handler.OnData(&c.batch, s, data, end)
	}
	return err
}

// admitData returns the stream if the frame is to be delivered.
func (c *Conn) admitData(id uint32, padded, length int, end bool) (*Stream, error) {
	// The connection's credit returns on receipt, whatever becomes of the
	// bytes, so that one stalled stream cannot stall the others.
	if !c.recvWindow.take(padded) {
		return nil, protocolError{http2.ErrCodeFlowControl, "connection window exceeded"}
	}
	c.recvWindow.release(padded)
	c.updateConnWindow(&c.batch)

	empty := length == 0 && !end
	if empty && c.flood.add() {
		return nil, stream.LimitIdleFrames
	}
	s := c.streams[id]
	switch {
	case s == nil && c.unopened(id):
		return nil, violation("DATA on a stream that was never opened")
	case s == nil && c.abandoned(id):
		return nil, nil
	case s == nil || s.gotEnd:
		return nil, c.rejectStream(id, http2.ErrCodeStreamClosed)
	case s.done: // we ended first, and discard the rest in silence (rule 5)
		if end {
			s.onEndReceived(&c.batch)
		}
		return nil, nil
	case !s.recvWindow.take(padded):
		return nil, c.rejectStream(id, http2.ErrCodeFlowControl)
	case !s.gotHeaders || !s.expect(length, end):
		return nil, c.rejectStream(id, http2.ErrCodeProtocol)
	case end:
		s.onEndReceived(&c.batch)
	case padded > length:
		s.release(&c.batch, padded-length)
	}
	if empty {
		return nil, nil
	}
	return s, nil
}

// expect holds a request body to its content-length.
func (s *Stream) expect(n int, end bool) bool {
	if s.expected < 0 {
		return true
	}
	s.expected -= int64(n)
	return s.expected == 0 || s.expected > 0 && !end
}

func (c *Conn) unopened(id uint32) bool { return id%2 == 0 || id > c.lastID }

// abandoned reports whether frames for a closed stream may have crossed our
// reset. Remembering only the highest id errs towards silence (rule 5).
func (c *Conn) abandoned(id uint32) bool { return id <= c.lastReset || c.server == nil }

// rejectStream answers a peer's fault that concerns only one stream.
func (c *Conn) rejectStream(id uint32, code http2.ErrCode) error {
	c.sendReset(&c.batch, id, code)
	if s := c.streams[id]; s != nil {
		s.close(&c.batch, resetError(code))
	}
	if c.shared() {
		return nil
	}
	return c.idleFrame()
}

// idleFrame counts a frame that carries no work.
func (c *Conn) idleFrame() error {
	if c.flood.add() {
		return stream.LimitIdleFrames
	}
	return nil
}
