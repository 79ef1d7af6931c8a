package load

import (
	"crypto/tls"
	"net"
	"time"
)

// shakeHands makes so many full handshakes at once, and closes each when it is done.
func shakeHands(count int, target Target) Tally {
	tally, begin, outcomes := newTally(), time.Now(), make(chan error)
	for range count {
		go func() {
			conn, err := tls.DialWithDialer(&net.Dialer{Timeout: patience}, "tcp", target.Web.String(), http1TLS)
			if err == nil {
				err = conn.NetConn().Close()
			}
			outcomes <- err
		}()
	}
	for range count {
		if err := <-outcomes; err != nil {
			tally.failed("handshake: " + err.Error())
		}
	}
	tally.Elapsed = time.Since(begin)
	return tally
}
