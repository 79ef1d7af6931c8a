package loop

import "net/netip"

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

func (c copier) Drained() {}

func (c copier) Closed(err error) { c.to.Close(err) }
