package h2

import (
	"errors"

	"golang.org/x/net/http2"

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
