package poll

import (
	"net"
	"slices"
	"testing"

	"github.com/splitproxy/splitproxy/internal/testkit"
)

// onTurn is a task that does all its work in Take.
type onTurn func(Event)

func (f onTurn) Take(event Event) int { f(event); return 0 }
func (onTurn) Settle() (again bool)   { return false }

func connected(t *testing.T) (*descriptor, net.Conn) {
	inner := listenOn(t, "127.0.0.1:0")
	peer := dial(t, inner)
	accepted, err := inner.Accept()
	testkit.Check(t, err)
	conn := Adopt(accepted, 0).(*descriptor)
	t.Cleanup(func() { conn.Shut(false) })
	return conn, peer
}

func (s *watch) inEpoll() bool {
	s.worker.mu.Lock()
	defer s.worker.mu.Unlock()
	return s.subscribed
}

func TestARelaxedConnectionThatEndsSoonNeverJoinsTheEpoll(t *testing.T) {
	// A busy machine may take longer between two turns than a connection stays relaxed.
	for range 20 {
		conn, _ := connected(t)
		joined, turns := make(chan bool, 1), 0
		conn.Drive(onTurn(func(Event) {
			if turns++; turns == 1 {
				conn.Relax()
				conn.Wake()
			} else if turns == 2 {
				joined <- conn.inEpoll()
			}
		}))
		if !testkit.Receive(t, "a second turn", joined) {
			return
		}
	}
	t.Error("each joined after its first turn")
}

func TestARelaxedConnectionStillNoticesItsPeersClose(t *testing.T) {
	conn, peer := connected(t)
	closed := make(chan struct{}, 1)
	conn.Drive(onTurn(func(event Event) {
		conn.Relax()
		if _ = peer.Close(); event.Unusual {
			Signal(closed)
		}
	}))
	testkit.Receive(t, "the close", closed)
}

func TestARelaxedConnectionThatFillsJoinsAtOnce(t *testing.T) {
	conn, _ := connected(t)
	joined := make(chan bool, 1)
	conn.Drive(onTurn(func(Event) {
		conn.Relax()
		conn.relaxed.Stop()
		for part, n := make([]byte, 1<<20), 1; n > 0; {
			n, _ = conn.Send(part, false)
		}
		conn.Drive(nil)
		joined <- conn.inEpoll()
	}))
	if !testkit.Receive(t, "the socket to fill", joined) {
		t.Error("it would learn late that there is room again")
	}
}

func TestATurnOvertakesThoseThatWerePutOff(t *testing.T) {
	const putOff, request = 5 * minLater, -1
	var order []int // belongs to the worker
	armed, done := false, make(chan []int, 1)
	drive := func(id int) *descriptor {
		conn, _ := connected(t)
		conn.Drive(onTurn(func(event Event) {
			if armed && event.Woken {
				if order = append(order, id); len(order) == putOff+1 {
					done <- order
				}
			}
		}))
		return conn
	}
	var watches []*descriptor
	for id := range putOff {
		watches = append(watches, drive(id))
	}
	caller := drive(request)
	source, _ := connected(t)
	source.Drive(onTurn(func(Event) {
		source.Drive(nil)
		armed = true
		for _, conn := range watches {
			conn.WakeLater()
			conn.WakeLater()
		}
		if caller.Wake(); len(source.worker.later) != putOff {
			t.Errorf("%d turns wait, for %d connections", len(source.worker.later), putOff)
		}
	}))
	got := testkit.Receive(t, "every turn", done)
	if at := slices.Index(got, request); at > minLater {
		t.Errorf("the request came after %d of %d", at, putOff)
	}
}
