package socket

import (
	"io"
	"runtime"
	"testing"

	"github.com/splitproxy/splitproxy/internal/testkit"
)

// pipeTaker reports the pipes that it is given, and reads at most limit bytes of each.
type pipeTaker struct {
	consumerFunc
	conn  *Conn
	limit int64
	got   chan string
}

func (p *pipeTaker) Consume() error {
	text := "no pipe"
	if pipe := p.conn.Piped(); pipe != nil {
		read, _ := io.ReadAll(io.LimitReader(pipe, p.limit))
		text = string(read)
	}
	p.conn.AllowPipe(100)
	p.got <- text
	return nil
}

// There are more connections than workers, so some share a pipe.
func TestWhatIsLeftInAPipeReachesNobodyElse(t *testing.T) {
	for range runtime.GOMAXPROCS(0) + 1 {
		ours, peer := pair(t)
		c := New(Adopt(ours))
		t.Cleanup(func() { _ = c.Close() })
		taker := &pipeTaker{func() (Next, error) { return More, nil }, c, 4, make(chan string, 8)}
		c.Pump(taker, func(error) {})
		testkit.Receive(t, "the first turn", taker.got)
		_, _ = io.WriteString(peer, "mine, and a secret")
		if got := testkit.Receive(t, "a pipe", taker.got); got != "mine" {
			t.Errorf("got %q", got)
		}
	}
}
