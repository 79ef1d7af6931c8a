package h2

import (
	"encoding/binary"
	"slices"

	"golang.org/x/net/http2"

	"github.com/splitproxy/splitproxy/proxy/internal/poll"
	"github.com/splitproxy/splitproxy/proxy/internal/socket"
	"github.com/splitproxy/splitproxy/proxy/internal/stream"
)

// Everything in this file runs under the link's lock.

// OnWrite lets the ready streams take turns, a frame at a time.
func (c *Conn) OnWrite(b *stream.Batch) {
	if len(c.ready) > 0 && c.sendable() > 0 {
		c.link.Advance()
	}
	for len(c.ready) > 0 && c.sendable() > 0 {
		s := c.ready[0]
		c.ready[0], c.ready = nil, c.ready[1:]
		s.scheduled = false
		s.takeTurn(b)
		s.schedule()
	}
	c.mayHaveRoom() // if its backlog has left, or SETTINGS have come
}

// OnProgress implements link.Codec. A stream that waits for its turn learns of it
// only when it is asked, by Moving.
func (*Conn) OnProgress(*stream.Batch) {}

// sendable returns the size of the largest DATA frame that may go now.
func (s *Stream) sendable() int {
	return int(max(0, min(s.sendWindow, s.conn.sendable())))
}

// sendable is zero while the socket is behind, so that data waits in its own
// stream's queue, where it holds back its sender and no other.
func (c *Conn) sendable() int64 {
	if c.link.Sock.Blocked() || len(c.link.Out.Bytes) >= socket.FullOutput {
		return 0
	}
	return min(c.sendWindow, maxFrameSize)
}

// schedule gives a stream turns, if it has both data and window.
func (s *Stream) schedule() {
	if !s.scheduled && s.queued() && s.sendWindow > 0 {
		s.scheduled = true
		s.conn.ready = append(s.conn.ready, s)
	}
}

func (s *Stream) takeTurn(b *stream.Batch) {
	front := s.queue.Front()
	n := min(len(front), s.sendable())
	if n == 0 {
		return
	}
	last := n == s.queue.Len()
	end := last && s.out == outEnding && s.trailers == nil
	s.frameData(b, front[:n], end)
	s.queue.Discard(n)
	s.held.Advance(s.footprint())
	switch {
	case end:
		s.onEndSent(b)
	case last && s.trailers != nil:
		s.sendHeaders(b, s.trailers, true)
	}
}

func (s *Stream) frameData(b *stream.Batch, p []byte, end bool) {
	c := s.conn
	c.writeFrame(http2.FrameData, endStreamFlag(end), s.id, p)
	c.sendWindow -= int64(len(p))
	s.sendWindow -= int64(len(p))
	c.noteWork()
	c.link.Wrote(b)
	if len(p) > 0 && !end {
		b.Sent(s.handler, s, len(p))
	}
}

func (s *Stream) sendHeaders(b *stream.Batch, head *stream.Head, end bool) {
	c := s.conn
	start := len(c.link.Out.Bytes)
	c.writeFrame(http2.FrameHeaders, 0, s.id, nil)
	c.encoder.writeBlock(&c.link.Out, head)
	c.frameBlock(start, s.id, endStreamFlag(end))
	c.noteWork()
	c.link.Wrote(b)
	if end {
		s.onEndSent(b)
	}
}

// frameBlock completes the HEADERS frame at start, whose block runs to the end
// of the buffer, and splits it if it is too long.
func (c *Conn) frameBlock(start int, id uint32, flags http2.Flags) {
	block := c.link.Out.Bytes[start+frameHeaderSize:]
	if len(block) <= maxFrameSize {
		putFrameHeader(c.link.Out.Bytes[start:], http2.FrameHeaders, flags|http2.FlagHeadersEndHeaders, id, len(block))
		return
	}
	block = slices.Clone(block)
	c.link.Out.Bytes = c.link.Out.Bytes[:start]
	for kind := http2.FrameHeaders; len(block) > 0; kind, flags = http2.FrameContinuation, 0 {
		n := min(len(block), maxFrameSize)
		if n == len(block) {
			flags |= http2.FlagHeadersEndHeaders
		}
		c.writeFrame(kind, flags, id, block[:n])
		block = block[n:]
	}
}

// writeFrame is Framer.WriteRawFrame without its second copy of the payload, and
// without the buffer that it would keep for the life of the connection.
func (c *Conn) writeFrame(kind http2.FrameType, flags http2.Flags, id uint32, payload []byte) {
	var header [frameHeaderSize]byte
	putFrameHeader(header[:], kind, flags, id, len(payload))
	c.link.Out.Grow(frameHeaderSize + len(payload))
	c.link.Out.Bytes = append(append(c.link.Out.Bytes, header[:]...), payload...)
}

func putFrameHeader(dst []byte, kind http2.FrameType, flags http2.Flags, id uint32, length int) {
	binary.BigEndian.PutUint32(dst, uint32(length)<<8|uint32(kind))
	dst[4] = byte(flags)
	binary.BigEndian.PutUint32(dst[5:], id)
}

func endStreamFlag(end bool) http2.Flags {
	if end {
		return http2.FlagDataEndStream
	}
	return 0
}

func (c *Conn) sendReset(b *stream.Batch, id uint32, code http2.ErrCode) {
	c.lastReset = max(c.lastReset, id)
	_ = c.framer.WriteRSTStream(id, code)
	c.link.Wrote(b)
}

// updateConnWindow holds the update while no stream is open: nginx may have
// given the connection to a web client, who would get it as a reply (rule 3).
func (c *Conn) updateConnWindow(b *stream.Batch) {
	if c.open > 0 && c.recvWindow.due() {
		_ = c.framer.WriteWindowUpdate(0, c.recvWindow.settle())
		c.link.Wrote(b)
	}
}

// noteWork follows each frame of ours that carries a message.
func (c *Conn) noteWork() {
	if c.flood.frames = 0; c.client != nil && c.client.pings.requested == 0 {
		c.client.pings.requested = poll.Now()
	}
}
