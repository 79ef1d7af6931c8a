package h2

import (
	"bytes"
	"encoding/binary"
	"io"

	"golang.org/x/net/http2"

	"github.com/splitproxy/splitproxy/proxy/internal/link"
	"github.com/splitproxy/splitproxy/proxy/internal/stream"
)

func (c *Conn) Consume() error {
	progress, err := c.readFrames()
	if err == nil {
		c.link.HoldInput(cap(c.block.fragments), progress)
	}
	return err
}

// Plan has a flush send what was put off, or has just been given window. To spend each
// sliver of credit as it comes would make frames ever smaller.
func (c *Conn) Plan() (link.Plan, error) {
	if len(c.ready) > 0 && c.sendable() > 0 {
		c.link.Wrote(c.link.Batch)
	}
	switch {
	case c.client != nil:
		c.passPings()
	case c.link.Overdue():
		return link.Read, stream.LimitHeaderTimeout
	case c.awaitsHeaders():
		c.link.SetAlarm(c.server.HeaderTimeout)
	}
	return link.Read, nil
}

func (*Conn) OnEOF() error { return io.EOF }

// readFrames handles the whole frames that are buffered, and reports whether any
// of them left no header block open.
func (c *Conn) readFrames() (progress bool, err error) {
	for {
		in := c.link.Sock.Buffered()
		if len(in) > 0 && in[0] != 0 && c.handOver() {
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
			c.link.ClearAlarm()
		}
		c.link.Sock.Discard(size)
		c.link.Batch.Deliver()
	}
}

func (c *Conn) explainLength(in []byte) error {
	if c.server == nil && !c.gotSettings && bytes.HasPrefix(in, []byte("HTTP/1")) {
		return ErrHTTP1
	}
	return protocolError{http2.ErrCodeFrameSize, "frame too large"}
}

func (c *Conn) awaitsHeaders() bool {
	const typeOffset = 3
	in := c.link.Sock.Buffered()
	inHeaders := len(in) > 0 && (len(in) <= typeOffset || http2.FrameType(in[typeOffset]) == http2.FrameHeaders)
	return inHeaders || c.block.streamID != 0 || !c.gotSettings
}

// onFrame leaves DATA and header blocks where they were read, and has the
// Framer parse the rest.
func (c *Conn) onFrame(frame []byte) (err error) {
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
	c.link.Locked(func() { err = c.onControl(header) })
	return err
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
	var s *Stream
	c.link.Locked(func() { s, err = c.admitData(header.StreamID, len(payload), len(data), end) })
	if s != nil && s.handler != nil {
		s.handler.OnData(c.link.Batch, s, data, end)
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
	c.fitWindows(c.link.Batch)
	c.updateConnWindow(c.link.Batch)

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
	case s == nil || s.in == inEnded:
		return nil, c.rejectStream(id, http2.ErrCodeStreamClosed)
	case s.done: // we ended first, and discard the rest in silence (rule 5)
		s.onLateData(c.link.Batch, padded, end)
		return nil, nil
	case !s.recvWindow.take(padded):
		return nil, c.rejectStream(id, http2.ErrCodeFlowControl)
	case s.in == inNothing || !s.expect(length, end):
		return nil, c.rejectStream(id, http2.ErrCodeProtocol)
	case end:
		s.onEndReceived(c.link.Batch)
	case padded > length:
		s.release(c.link.Batch, padded-length)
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
	c.sendReset(c.link.Batch, id, code)
	if s := c.streams[id]; s != nil {
		s.close(c.link.Batch, resetError(code))
	}
	if c.client != nil { // which carries the streams of many clients, and must outlive any one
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
