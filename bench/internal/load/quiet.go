package load

import (
	"bytes"
	"fmt"

	"github.com/splitproxy/splitproxy/bench/internal/service"
	"github.com/splitproxy/splitproxy/bench/internal/wire"
)

// quietClient opens a WebSocket, an event stream or a download, and holds it after
// its first bytes. Its end is a failure whenever it comes.
type quietClient struct {
	generator         *Generator
	socket            redialer
	answered, greeted bool
}

func (q *quietClient) start() bool {
	g := q.generator
	if !q.socket.dial(g, g.target.Web, http1TLS) {
		return false
	}
	q.socket.Handler = q
	q.socket.Send(g.ingress.head(g.requestStart))
	g.inFlight++
	return true
}

func (q *quietClient) Received(data []byte) int {
	g := q.generator
	if q.greeted {
		return len(data)
	}
	head, body, complete := bytes.Cut(data, []byte(wire.EndOfHead))
	if !complete {
		return 0
	}
	if !q.answered {
		q.answered = true
		switch status := string(statusOf(head)); {
		case g.plan.Exchange == WebSocket && status == "101":
			q.socket.Send([]byte(service.ClientFrame))
		case g.plan.Exchange == WebSocket || status != "200":
			q.socket.Close(fmt.Errorf("HTTP %s", status))
			return len(data)
		}
	}
	stalls := g.plan.Exchange == Stalled
	if q.greeted = stalls || bytes.Contains(body, []byte(service.Greeting)); !q.greeted {
		return 0
	}
	if stalls {
		q.socket.StopReading()
	}
	g.inFlight--
	g.tally.Attempts++
	return len(data)
}

func (q *quietClient) Closed(err error) {
	if !q.greeted {
		q.generator.inFlight--
	}
	q.generator.tally.failed("web: " + err.Error())
}
