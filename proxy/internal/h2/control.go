package h2

import (
	"errors"
	"time"

	"golang.org/x/net/http2"

	"github.com/splitproxy/splitproxy/proxy/internal/poll"
	"github.com/splitproxy/splitproxy/proxy/internal/stream"
)

const settingSize = 6

// onControl handles every frame but those that carry a message. It runs under the lock.
func (c *Conn) onControl(header http2.FrameHeader) error {
	// The Framer keeps a buffer as large as the largest frame that it parses.
	switch {
	case header.Type > http2.FrameContinuation,
		header.Type == http2.FrameGoAway && header.StreamID == 0 && c.server != nil:
		return c.idleFrame()
	case header.Type == http2.FrameSettings && header.Length > maxSettings*settingSize:
		return stream.LimitIdleFrames
	}
	frame, err := c.framer.ReadFrameForHeader(header)
	if err != nil {
		if fault, ok := errors.AsType[http2.StreamError](err); ok && !c.unopened(fault.StreamID) {
			return c.rejectStream(fault.StreamID, fault.Code)
		}
		code := http2.ErrCodeProtocol
		if fault, ok := errors.AsType[http2.ConnectionError](err); ok {
			code = http2.ErrCode(fault)
		}
		return protocolError{code, "invalid " + header.Type.String()}
	}

	switch f := frame.(type) {
	case *http2.WindowUpdateFrame:
		return c.onWindowUpdate(f)
	case *http2.RSTStreamFrame:
		return c.onReset(f)
	case *http2.SettingsFrame:
		return c.onSettings(f)
	case *http2.PingFrame:
		if !f.IsAck() && !c.holdsPing(f.Data) {
			_ = c.framer.WritePing(true, f.Data)
			c.link.Wrote(c.link.Batch)
			c.notePing()
		}
	case *http2.GoAwayFrame:
		c.onGoAway(f)
	case *http2.PriorityFrame:
		if f.StreamDep == f.StreamID {
			return violation("a stream depends on itself")
		}
	case *http2.PushPromiseFrame:
		return violation("push is disabled")
	}
	return c.idleFrame()
}

func (c *Conn) onWindowUpdate(f *http2.WindowUpdateFrame) error {
	increment := int64(f.Increment)
	switch s := c.streams[f.StreamID]; {
	case f.StreamID == 0:
		if c.sendWindow += increment; c.sendWindow > maxWindow {
			return protocolError{http2.ErrCodeFlowControl, "connection window too large"}
		}
		c.mayHaveRoom()
	case s != nil:
		if s.sendWindow += increment; s.sendWindow > maxWindow {
			return c.rejectStream(s.id, http2.ErrCodeFlowControl)
		}
		s.schedule()
	case c.unopened(f.StreamID):
		return violation("WINDOW_UPDATE on a stream that was never opened")
	}
	return nil
}

func (c *Conn) onReset(f *http2.RSTStreamFrame) error {
	c.settle(nil)
	switch s := c.streams[f.StreamID]; {
	case c.unopened(f.StreamID):
		return violation("RST_STREAM on a stream that was never opened")
	case s == nil:
	case f.ErrCode == http2.ErrCodeRefusedStream && c.server == nil:
		s.close(c.link.Batch, s.refusal())
	default:
		s.close(c.link.Batch, resetError(f.ErrCode))
	}
	return nil
}

func (c *Conn) onSettings(f *http2.SettingsFrame) error {
	if f.IsAck() {
		c.settle(nil)
		return c.idleFrame()
	}
	c.gotSettings = true
	window := c.peer.initialWindow
	for i := range f.NumSettings() {
		setting := f.Setting(i)
		if fault, ok := errors.AsType[http2.ConnectionError](setting.Valid()); ok {
			return protocolError{http2.ErrCode(fault), "invalid " + setting.ID.String()}
		}
		switch value := int64(setting.Val); setting.ID {
		case http2.SettingHeaderTableSize:
			c.encoder.setTableSize(setting.Val)
		case http2.SettingInitialWindowSize:
			window = value
		case http2.SettingMaxConcurrentStreams:
			// With a limit of zero we would dial without end. A refusal ends sooner.
			c.peer.maxStreams = max(value, 1)
		case http2.SettingMaxHeaderListSize:
			c.peer.maxHeaderBytes = value
		}
	}
	if change := window - c.peer.initialWindow; change != 0 {
		c.peer.initialWindow = window
		for _, s := range c.streams {
			if s.sendWindow += change; s.sendWindow > maxWindow {
				return protocolError{http2.ErrCodeFlowControl, "stream window too large"}
			}
			s.schedule()
		}
	}
	_ = c.framer.WriteSettingsAck()
	c.link.Wrote(c.link.Batch)
	return c.idleFrame()
}

// A backend that pings on a quiet connection keeps its streams from an ingress's
// read timeout. Through us the connection is shared, and seldom quiet. So we learn
// the backend's period, and ping its streams' clients as often, while it is alive.
// All of this runs under the link's lock.

// minPingPeriod is the least silence before a ping that is meant as a keepalive.
// One that comes sooner measures the bandwidth.
const minPingPeriod = 500 * time.Millisecond

// pings is the client role's record of that. Its times are by poll.Now.
type pings struct {
	period, passed time.Duration
	requested      time.Duration // when we first wrote after the last read, or zero
}

func (c *Conn) notePing() {
	if c.client == nil {
		return
	}
	p := &c.client.pings
	if quiet := poll.Now() - max(c.link.LastInput(), p.requested); quiet >= minPingPeriod && (p.period == 0 || quiet < p.period) {
		p.period = quiet
	}
}

// passPings follows each read.
func (c *Conn) passPings() {
	p, heard := &c.client.pings, c.link.LastInput()
	if heard > p.requested {
		p.requested = 0
	}
	if p.period == 0 || heard-p.passed < p.period*3/4 {
		return
	}
	p.passed = heard
	for _, s := range c.streams {
		c.link.Batch.Sent(s.handler, s, 0)
	}
}

// KeepAlive pings a client, inside this stream (rule 3).
func (s *Stream) KeepAlive(b *stream.Batch) {
	c := s.conn
	c.link.Locked(func() {
		if c.client != nil || s.done || !c.link.Drained() {
			return
		}
		if now := poll.Now(); c.pinged == 0 || now-c.pinged >= minPingPeriod/2 {
			c.pinged = now
			_ = c.framer.WritePing(false, [8]byte{})
			c.link.Wrote(b)
		}
	})
}
