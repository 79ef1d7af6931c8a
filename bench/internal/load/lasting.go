package load

import (
	"bufio"
	"crypto/tls"
	"fmt"
	"io"
	"net"
	"net/http"
	"time"

	"github.com/splitproxy/splitproxy/bench/internal/service"
)

// lasting is an exchange that outlasts the round. It makes few system calls for
// its time, so it has no need of the loop.
type lasting struct {
	net.Conn
	body    io.Reader
	checker service.FileChecker
	sender  service.FileSender
}

// beginLasting takes each exchange as far as its first bytes. It waits for many at
// once, because a peer may hold back each reply for 200 ms.
func (g *Generator) beginLasting() error {
	for left := g.plan.Lasting; left > 0; left -= setupBatch {
		begun := len(g.lasting)
		for range min(left, setupBatch) {
			if err := g.request(); err != nil {
				return err
			}
		}
		for _, l := range g.lasting[begun:] {
			if err := g.awaitFirstBytes(l); err != nil {
				return err
			}
		}
	}
	return nil
}

func (g *Generator) request() error {
	conn, err := net.DialTimeout("tcp", g.target.Web.String(), patience)
	if err != nil {
		return err
	}
	if g.target.TLS {
		conn = tls.Client(conn, http1TLS)
	}
	l := &lasting{Conn: conn}
	g.lasting = append(g.lasting, l)
	_ = l.SetDeadline(time.Now().Add(patience))
	_, err = l.Write(g.ingress.head(g.requestStart))
	return err
}

func (g *Generator) awaitFirstBytes(l *lasting) error {
	if g.plan.Exchange == Upload {
		return nil
	}
	reader := bufio.NewReader(l)
	response, err := http.ReadResponse(reader, nil)
	if err != nil {
		return err
	}
	switch l.body = response.Body; {
	case g.plan.Exchange == WebSocket && response.StatusCode == http.StatusSwitchingProtocols:
		_, _ = io.WriteString(l, service.ClientFrame)
		return expect(reader, service.ServerFrame)
	case g.plan.Exchange == WebSocket || response.StatusCode != http.StatusOK:
		return fmt.Errorf("HTTP %d", response.StatusCode)
	case g.plan.Exchange == EventStream:
		return expect(l.body, service.Event)
	case response.ContentLength != service.FileSize:
		return service.ErrWrongBody
	}
	return nil
}

func expect(r io.Reader, want string) error {
	got := make([]byte, len(want))
	if _, err := io.ReadFull(r, got); err != nil || string(got) == want {
		return err
	}
	return service.ErrWrongBody
}

// transfer moves a MiB at a time until the deadline, and counts each as a call.
func (g *Generator) transfer(l *lasting) (err error) {
	_ = l.SetDeadline(g.epoch.Add(g.deadline + patience))
	for buffer := make([]byte, 256<<10); g.running() || g.tally.Calls == 0; g.tally.Calls++ {
		if g.plan.Exchange == Upload {
			_, err = l.sender.Send(l.Conn)
		} else {
			_, err = io.CopyBuffer(&l.checker, io.LimitReader(l.body, 1<<20), buffer)
		}
		if err != nil {
			return err
		}
	}
	return nil
}
