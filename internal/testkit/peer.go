package testkit

import (
	"bytes"
	"errors"
	"io"
	"net"
	"os"
	"testing"
	"time"

	"golang.org/x/net/http2"
	"golang.org/x/net/http2/hpack"
)

const (
	initialWindow = 65535
	maxFrameSize  = 16 << 10
)

// Peer is one end of an HTTP/2 connection, driven frame by frame from a test's
// goroutine. It reads only when asked and never past a frame, so a test can
// leave the socket unread, or go on in another protocol. Its Framer writes
// illegal frames too.
type Peer struct {
	*http2.Framer
	Conn net.Conn
	// Hoard withholds the window updates that otherwise answer each DATA frame.
	Hoard bool
	// Mute withholds the acks of SETTINGS and PING.
	Mute bool

	// Log holds the header of every frame read, in order.
	Log []http2.FrameHeader
	// Settings holds the other end's settings; it is nil until they arrive.
	Settings map[http2.SettingID]uint32
	// GoAway is the last GOAWAY read.
	GoAway *GoAway
	// Pings counts the PINGs read, acks aside.
	Pings int

	t        testing.TB
	encoder  *hpack.Encoder
	block    bytes.Buffer
	streams  map[uint32]*Stream
	incoming []*Stream
	nextID   uint32
	credit   int // window updates received for the connection, less DATA sent
	pingAcks int
}

// GoAway is the content of a GOAWAY frame.
type GoAway struct {
	LastStream uint32
	Code       http2.ErrCode
	Debug      string
}

// NewPeer wraps conn, which it closes when the test ends. It sends nothing.
func NewPeer(t testing.TB, conn net.Conn) *Peer {
	t.Cleanup(func() { _ = conn.Close() })
	p := &Peer{Framer: http2.NewFramer(conn, conn), Conn: conn, t: t, streams: map[uint32]*Stream{}, nextID: 1}
	p.AllowIllegalWrites = true
	p.ReadMetaHeaders = hpack.NewDecoder(4096, nil)
	p.encoder = hpack.NewEncoder(&p.block)
	return p
}

// ClientPeer opens HTTP/2 on conn and reads all that the server says at first.
func ClientPeer(t testing.TB, conn net.Conn, settings ...http2.Setting) *Peer {
	t.Helper()
	p := NewPeer(t, conn)
	for _, setting := range settings {
		if setting.ID == http2.SettingHeaderTableSize {
			p.ReadMetaHeaders = hpack.NewDecoder(setting.Val, nil)
		}
	}
	_, err := io.WriteString(conn, http2.ClientPreface)
	Check(t, err)
	Check(t, p.WriteSettings(settings...))
	p.Sync()
	return p
}

// BackendPeer accepts a connection and reads the client's preface. It leaves
// SETTINGS to the test, and acks none of the client's before the first read.
func BackendPeer(t testing.TB, listener net.Listener) *Peer {
	t.Helper()
	giveUp := time.AfterFunc(Patience, func() { _ = listener.Close() })
	defer giveUp.Stop()
	conn, err := listener.Accept()
	Check(t, err)
	p := NewPeer(t, conn)
	Check(t, conn.SetDeadline(time.Now().Add(Patience)))
	preface := make([]byte, len(http2.ClientPreface))
	if _, err := io.ReadFull(conn, preface); err != nil || string(preface) != http2.ClientPreface {
		t.Fatalf("the backend read %q (%v), want the HTTP/2 preface", preface, err)
	}
	return p
}

// Until reads frames until done reports true.
func (p *Peer) Until(what string, done func() bool) {
	p.t.Helper()
	_ = p.Conn.SetDeadline(time.Now().Add(Patience))
	for !done() {
		if err := p.read(); err != nil {
			p.t.Fatalf("waiting for %s: %v (GOAWAY: %+v)", what, err, p.GoAway)
		}
	}
}

// UntilClosed reads frames until the other end closes, and returns the error
// that showed it: io.EOF for a FIN between frames.
func (p *Peer) UntilClosed() error {
	p.t.Helper()
	_ = p.Conn.SetDeadline(time.Now().Add(Patience))
	for {
		if err := p.read(); errors.Is(err, os.ErrDeadlineExceeded) {
			p.t.Fatal("the connection stayed open")
		} else if err != nil {
			return err
		}
	}
}

// Sync returns once the other end has dealt with all that was written so far.
func (p *Peer) Sync() {
	p.t.Helper()
	before := p.pingAcks
	Check(p.t, p.WritePing(false, [8]byte{}))
	p.Until("the ack of a PING", func() bool { return p.pingAcks > before })
}

// Quiet fails the test if a byte arrives, or the connection ends, within d.
func (p *Peer) Quiet(d time.Duration) {
	p.t.Helper()
	_ = p.Conn.SetReadDeadline(time.Now().Add(d))
	if frame, err := p.ReadFrame(); !errors.Is(err, os.ErrDeadlineExceeded) {
		p.t.Fatalf("read %v (%v) from a connection that should be silent", frame, err)
	}
	_ = p.Conn.SetDeadline(time.Now().Add(Patience))
}

// Encode returns fields as a header block, and updates the HPACK table.
func (p *Peer) Encode(fields Fields) []byte {
	p.block.Reset()
	for i := 0; i < len(fields); i += 2 {
		Check(p.t, p.encoder.WriteField(hpack.HeaderField{Name: fields[i], Value: fields[i+1]}))
	}
	return bytes.Clone(p.block.Bytes())
}

// read takes one frame. It ignores the errors of the acks and updates that it
// writes, so that what a closed connection had still to say can be read.
func (p *Peer) read() error {
	frame, err := p.ReadFrame()
	if err != nil {
		return err
	}
	p.Log = append(p.Log, frame.Header())
	switch frame := frame.(type) {
	case *http2.SettingsFrame:
		if !frame.IsAck() {
			p.applySettings(frame)
		}
	case *http2.PingFrame:
		if frame.IsAck() {
			p.pingAcks++
		} else if p.Pings++; !p.Mute {
			_ = p.WritePing(true, frame.Data)
		}
	case *http2.GoAwayFrame:
		p.GoAway = &GoAway{frame.LastStreamID, frame.ErrCode, string(frame.DebugData())}
	case *http2.WindowUpdateFrame:
		if frame.StreamID == 0 {
			p.credit += int(frame.Increment)
		} else {
			p.stream(frame.StreamID).credit += int(frame.Increment)
		}
	default:
		p.stream(frame.Header().StreamID).receive(frame)
	}
	return nil
}

func (p *Peer) applySettings(frame *http2.SettingsFrame) {
	if p.Settings == nil {
		p.Settings = map[http2.SettingID]uint32{}
	}
	for i := range frame.NumSettings() {
		setting := frame.Setting(i)
		p.Settings[setting.ID] = setting.Val
		if setting.ID == http2.SettingHeaderTableSize {
			p.encoder.SetMaxDynamicTableSize(setting.Val)
		}
	}
	if !p.Mute {
		_ = p.WriteSettingsAck()
	}
}

// ConnWindow returns how many bytes the connection's window allows now.
func (p *Peer) ConnWindow() int {
	return initialWindow + p.credit
}
