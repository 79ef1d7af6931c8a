package h2

import (
	"time"

	"golang.org/x/net/http2"

	"github.com/splitproxy/splitproxy/proxy/internal/stream"
)

// NoticePeriod is how long a stopping backend is given calls that have nowhere else to go.
const NoticePeriod = 50 * time.Millisecond

// notice is the time after a GOAWAY that names the highest id. Its sender serves on
// until its next PING is answered, for the sake of requests that are on their way.
// Ours are on their way until the ingress has heard too, so that answer waits.
type notice struct {
	running bool
	ping    *[8]byte
}

func (c *Conn) onGoAway(f *http2.GoAwayFrame) {
	k := c.client
	if !c.goingAway && f.LastStreamID == maxStreamID && f.ErrCode == http2.ErrCodeNo {
		k.notice.running = true
		time.AfterFunc(NoticePeriod, func() { c.link.Act(c.endNotice) })
	} else {
		c.endNotice(c.link.Batch)
	}
	c.goingAway = true
	c.settle(nil)
	k.Leaving()
	for id, s := range c.streams {
		if id > f.LastStreamID {
			s.close(c.link.Batch, s.refusal())
		}
	}
	c.closeIfRetired()
}

// holdsPing reports whether the answer to this PING is kept for the end of the notice.
func (c *Conn) holdsPing(data [8]byte) bool {
	if c.client == nil || !c.client.notice.running || c.client.notice.ping != nil {
		return false
	}
	c.client.notice.ping = new(data)
	return true
}

func (c *Conn) endNotice(b *stream.Batch) {
	if ping := c.client.notice.ping; ping != nil {
		_ = c.framer.WritePing(true, *ping)
		c.link.Wrote(b)
	}
	c.client.notice = notice{}
	c.closeIfRetired()
}

// refusal is the error for a stream that the backend says it never processed.
// An answer that has already begun proves that wrong.
func (s *Stream) refusal() error {
	if s.in != inNothing {
		return resetError(http2.ErrCodeInternal)
	}
	return stream.ErrRefused
}

func (c *Conn) closeIfRetired() {
	if c.client != nil && c.goingAway && !c.client.notice.running && len(c.streams) == 0 {
		c.link.Stop(stream.ErrClosed)
	}
}
