// Package tap counts TLS 1.3 handshakes on the wire, so that no subject has to be
// believed about how many it resumed.
package tap

import (
	"encoding/binary"
	"io"
	"net"
	"net/netip"
	"sync/atomic"
)

type Tap struct {
	*net.TCPListener
	Handshakes, Resumed atomic.Int64
}

func Start(server netip.AddrPort) (*Tap, error) {
	listener, err := net.ListenTCP("tcp", &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1)})
	if err != nil {
		return nil, err
	}
	t := &Tap{TCPListener: listener}
	go func() {
		for client, err := t.Accept(); err == nil; client, err = t.Accept() {
			go t.relay(client, server)
		}
	}()
	return t, nil
}

func (t *Tap) Address() netip.AddrPort { return netip.MustParseAddrPort(t.Addr().String()) }

func (t *Tap) relay(client net.Conn, address netip.AddrPort) {
	defer func() { _ = client.Close() }()
	server, err := net.Dial("tcp", address.String())
	if err != nil {
		return
	}
	go func() {
		_, _ = io.Copy(server, client)
		_ = server.Close()
	}()
	if resumed, err := readServerHello(io.TeeReader(server, client)); err == nil {
		if t.Handshakes.Add(1); resumed {
			t.Resumed.Add(1)
		}
		_, _ = io.Copy(client, server)
	}
}

// readServerHello looks for the extension pre_shared_key: RFC 8446, section 4.1.3.
func readServerHello(r io.Reader) (resumed bool, err error) {
	const preSharedKey = 41
	// The record's header, the message's, the version, the random, and the length of the id.
	var start [5 + 4 + 2 + 32 + 1]byte
	if _, err := io.ReadFull(r, start[:]); err != nil {
		return false, err
	}
	rest := make([]byte, max(0, 5+int(binary.BigEndian.Uint16(start[3:]))-len(start)))
	if _, err := io.ReadFull(r, rest); err != nil {
		return false, err
	}
	// The extensions follow the id, the cipher, the compression and their own length.
	for at := int(start[len(start)-1]) + 2 + 1 + 2; at+4 <= len(rest); at += 4 + int(binary.BigEndian.Uint16(rest[at+2:])) {
		resumed = resumed || binary.BigEndian.Uint16(rest[at:]) == preSharedKey
	}
	return resumed, nil
}
