package proxy_test

import (
	"net/http"
	"testing"
	"time"

	"github.com/splitproxy/splitproxy/internal/testkit"
)

// readNothing is the rest of a handler. If it returned with a body unread,
// net/http would linger past the end of the test.
func readNothing(t *testing.T) {
	<-t.Context().Done()
	panic(http.ErrAbortHandler)
}

func TestResetHTTP2ClientFreesItsSlotsThoughTheBackendReadsNothing(t *testing.T) {
	over(t, ruleTopologies, func(t *testing.T, top topology) {
		r := top.start(t)
		r.backend.HandleWeb("/deaf", func(http.ResponseWriter, *http.Request) { readNothing(t) })
		peer := r.peer()
		for _, fields := range []testkit.Fields{testkit.WebFields("POST", "/deaf"), testkit.CallFields(testkit.WatchMethod)} {
			upload, message := peer.Open(fields, false), testkit.Message(make([]byte, 8*kib))
			for heldBack := 0; heldBack < 2; peer.Sync() {
				if upload.Window() < len(message) {
					heldBack++
					time.Sleep(moment)
				}
				for upload.Window() >= len(message) && !upload.Reset {
					upload.Send(message, false)
					heldBack = 0
				}
				if upload.Reset {
					t.Fatalf("the upload was reset with %v", upload.Code)
				}
			}
		}
		r.waitMetric(2, "open_streams")
		testkit.Check(t, tcpUnder(peer.Conn).SetLinger(0))
		testkit.Check(t, tcpUnder(peer.Conn).Close())
		r.waitMetric(0, "open_streams")
		r.waitMetric(0, "buffered_bytes")
	})
}
