// Package wire is as much HTTP/2 as the generator and the light backend need,
// with no allocation to parse a frame. It shares no code with
// the proxy, so that a fault in one does not hide in the other. It trusts its
// peer, takes no padding, and is not for use outside the benchmark.
package wire

import (
	"bytes"
	"encoding/binary"
	"fmt"

	"golang.org/x/net/http2"
	"golang.org/x/net/http2/hpack"

	"github.com/splitproxy/splitproxy/bench/internal/loop"
)

const (
	frameHeaderSize = 9
	defaultWindow   = 65535
	tableSize       = 4096
	streamWindow    = 1 << 20
	connWindow      = 1 << 30
)

type Conn struct {
	socket  *loop.Socket
	accept  func(*Stream) Handler // nil on a client
	closed  func()                // nil on a server
	streams map[uint32]*Stream
	lastID  uint32

	decoder   *hpack.Decoder
	decoding  *Stream // nil if the block is for a stream that has closed
	blockEnds bool    // the block ends its stream
	received  int     // bytes for which the peer has no new credit yet

	encoder *hpack.Encoder
	block   bytes.Buffer
	window  int
	waiting []frame // for the window
}

// Client speaks as a client on socket, and calls closed when it has ended. As
// nginx does, it makes the peer spell out its headers.
func Client(socket *loop.Socket, closed func()) *Conn {
	socket.Send([]byte(http2.ClientPreface))
	c := newConn(socket)
	c.closed = closed
	c.frame(http2.FrameSettings, 0, 0, []byte{0, byte(http2.SettingHeaderTableSize), 0, 0, 0, 0})
	return c
}

// Server speaks as a server on socket, whose preface has been read.
func Server(socket *loop.Socket, accept func(*Stream) Handler) *Conn {
	c := newConn(socket)
	c.accept = accept
	return c
}

func newConn(socket *loop.Socket) *Conn {
	c := &Conn{socket: socket, streams: map[uint32]*Stream{}, window: defaultWindow}
	c.encoder = hpack.NewEncoder(&c.block)
	c.decoder = hpack.NewDecoder(tableSize, func(field hpack.HeaderField) {
		if c.decoding != nil {
			c.decoding.handler.Field(field.Name, field.Value)
		}
		// A server needs no more, and decoding a token would cost it more than
		// all the rest of the call.
		if field.Name == ":path" {
			c.decoder.SetEmitEnabled(false)
		}
	})
	socket.Handler = c
	setting := []byte{0, byte(http2.SettingInitialWindowSize)}
	c.frame(http2.FrameSettings, 0, 0, binary.BigEndian.AppendUint32(setting, streamWindow))
	c.grant(connWindow - defaultWindow)
	return c
}

func (c *Conn) Received(data []byte) int {
	rest := data
	for len(rest) >= frameHeaderSize && c.socket.IsOpen() {
		end := frameHeaderSize + int(binary.BigEndian.Uint32(rest)>>8)
		if end > len(rest) {
			break
		}
		id := binary.BigEndian.Uint32(rest[5:])
		if err := c.handle(http2.FrameType(rest[3]), http2.Flags(rest[4]), id, rest[frameHeaderSize:end]); err != nil {
			c.socket.Close(err)
		}
		rest = rest[end:]
	}
	for len(c.waiting) > 0 && c.trySend(c.waiting[0]) {
		c.waiting = c.waiting[1:]
	}
	return len(data) - len(rest)
}

func (c *Conn) Closed(err error) {
	for _, s := range c.streams {
		s.close(err)
	}
	if c.closed != nil {
		c.closed()
	}
}

func (c *Conn) handle(kind http2.FrameType, flags http2.Flags, id uint32, payload []byte) error {
	s := c.streams[id]
	switch kind {
	case http2.FrameData:
		c.handleData(s, flags, payload)
	case http2.FrameHeaders:
		if c.accept != nil && id > c.lastID {
			c.lastID = id
			s = &Stream{conn: c, id: id}
			s.handler, c.streams[id] = c.accept(s), s
		}
		if flags.Has(http2.FlagHeadersPriority) {
			payload = payload[5:]
		}
		c.decoder.SetEmitEnabled(true)
		c.decoding, c.blockEnds = s, flags.Has(http2.FlagHeadersEndStream)
		return c.handleBlock(flags, payload)
	case http2.FrameContinuation:
		return c.handleBlock(flags, payload)
	case http2.FrameRSTStream:
		if s != nil {
			s.close(fmt.Errorf("RST_STREAM %v", http2.ErrCode(binary.BigEndian.Uint32(payload))))
		}
	case http2.FrameWindowUpdate:
		if id == 0 {
			c.window += int(binary.BigEndian.Uint32(payload))
		}
	case http2.FrameSettings:
		if !flags.Has(http2.FlagSettingsAck) {
			c.handleSettings(payload)
		}
	case http2.FramePing:
		if !flags.Has(http2.FlagPingAck) {
			c.frame(http2.FramePing, http2.FlagPingAck, 0, payload)
		}
	case http2.FrameGoAway:
		if c.accept == nil {
			return fmt.Errorf("GOAWAY %v", http2.ErrCode(binary.BigEndian.Uint32(payload[4:])))
		}
	}
	return nil
}

// handleData returns credit a quarter of a window at a time, as grpc-go does.
// No stream carries enough to need any of its own.
func (c *Conn) handleData(s *Stream, flags http2.Flags, payload []byte) {
	if c.received += len(payload); c.received >= connWindow/4 {
		c.grant(c.received)
		c.received = 0
	}
	if s == nil {
		return
	}
	if len(payload) > 0 {
		s.handler.Data(payload)
	}
	if flags.Has(http2.FlagDataEndStream) {
		s.close(nil)
	}
}

func (c *Conn) handleBlock(flags http2.Flags, fragment []byte) error {
	if _, err := c.decoder.Write(fragment); err != nil || !flags.Has(http2.FlagHeadersEndHeaders) {
		return err
	}
	if c.decoding != nil && c.blockEnds {
		c.decoding.close(nil)
	}
	return c.decoder.Close()
}

func (c *Conn) handleSettings(payload []byte) {
	for ; len(payload) >= 6; payload = payload[6:] {
		if http2.SettingID(binary.BigEndian.Uint16(payload)) == http2.SettingHeaderTableSize {
			c.encoder.SetMaxDynamicTableSizeLimit(binary.BigEndian.Uint32(payload[2:]))
		}
	}
	c.frame(http2.FrameSettings, http2.FlagSettingsAck, 0, nil)
}

type frame struct {
	kind    http2.FrameType
	flags   http2.Flags
	id      uint32
	payload []byte
}

// sendInTurn keeps the frames of streams in order while the window is shut.
func (c *Conn) sendInTurn(f frame) {
	if len(c.waiting) > 0 || !c.trySend(f) {
		f.payload = bytes.Clone(f.payload)
		c.waiting = append(c.waiting, f)
	}
}

func (c *Conn) trySend(f frame) bool {
	if f.kind == http2.FrameData {
		if len(f.payload) > c.window {
			return false
		}
		c.window -= len(f.payload)
	}
	c.frame(f.kind, f.flags, f.id, f.payload)
	return true
}

func (c *Conn) frame(kind http2.FrameType, flags http2.Flags, id uint32, payload []byte) {
	var header [frameHeaderSize]byte
	binary.BigEndian.PutUint32(header[:], uint32(len(payload))<<8|uint32(kind))
	header[4] = byte(flags)
	binary.BigEndian.PutUint32(header[5:], id)
	c.socket.Send(header[:])
	c.socket.Send(payload)
}

func (c *Conn) grant(credit int) {
	c.frame(http2.FrameWindowUpdate, 0, 0, binary.BigEndian.AppendUint32(nil, uint32(credit)))
}
