package loop

import (
	"bytes"
	"net/netip"

	"golang.org/x/sys/unix"
)

// Copy is the least that a proxy can do: one wait, one read and one write for
// each burst of bytes. It has no back pressure of its own, because the
// benchmark's protocols bound what is in flight.
func Copy(listen, backend netip.AddrPort) error {
	return Serve(listen, func(l *Loop, client *Socket) {
		server, err := l.Dial(backend)
		if err != nil {
			client.Close(err)
			return
		}
		client.Handler, server.Handler = copier{to: server}, copier{to: client}
	})
}

type copier struct{ to *Socket }

func (c copier) Received(data []byte) int {
	c.to.Send(data)
	return len(data)
}

func (c copier) Closed(err error) { c.to.Close(err) }

// CopyOnce is the least for clients that make one small request each: an accept, a
// read, a write and a close, with no wait on the client. Like a proxy, it keeps its
// connections to the backend.
func CopyOnce(listen, backend netip.AddrPort) error {
	var idle []*oneShot
	return serve(listen, 10, func(l *Loop, client int) {
		if len(idle) == 0 {
			server, err := l.Dial(backend)
			if err != nil {
				_ = unix.Close(client)
				return
			}
			fresh := &oneShot{server: server, idle: &idle}
			server.Handler, idle = fresh, append(idle, fresh)
		}
		n, errno := transfer(unix.SYS_RECVFROM, client, l.input)
		if errno != 0 || n == 0 {
			_ = unix.Close(client)
			return
		}
		o := idle[len(idle)-1]
		o.client, idle = client, idle[:len(idle)-1]
		o.server.Send(l.input[:n])
	})
}

type oneShot struct {
	server *Socket
	client int
	reply  []byte
	idle   *[]*oneShot
}

func (o *oneShot) Received(data []byte) int {
	line := bytes.IndexByte(data, '\n') + 1
	o.reply = append(append(append(o.reply[:0], data[:line]...), "Connection: close\r\n"...), data[line:]...)
	// The reply and the close leave in one packet. The client counts any failure.
	_ = unix.Send(o.client, o.reply, unix.MSG_MORE)
	_ = unix.Close(o.client)
	*o.idle = append(*o.idle, o)
	return len(data)
}

func (o *oneShot) Closed(error) {}
