package load

import (
	"fmt"

	"github.com/splitproxy/splitproxy/bench/internal/service"
)

type Exchange int

const (
	KeepAlive   Exchange = iota // the page
	OneShot                     // the page, on a connection of its own
	Download                    // a file that outlasts the round
	Upload                      // the same
	Stalled                     // a download that is not read
	WebSocket                   // one message each way, and then silence
	EventStream                 // one event, and then silence
)

// requestStart returns the request line and the headers that never vary.
func (p Plan) requestStart() string {
	target, extra := "GET "+service.PagePath, ""
	switch p.Exchange {
	case OneShot:
		extra = "Connection: close\r\n"
	case Download, Stalled:
		target = "GET " + service.FilePath
	case Upload:
		target, extra = "PUT "+service.FilePath, fmt.Sprintf("Content-Length: %d\r\n", service.FileSize)
	case WebSocket:
		target = "GET " + service.SocketPath
		extra = "Connection: Upgrade\r\nUpgrade: websocket\r\nSec-WebSocket-Version: 13\r\nSec-WebSocket-Key: " + service.SocketKey + "\r\n"
	case EventStream:
		target = "GET " + service.EventsPath
	}
	return target + " HTTP/1.1\r\nHost: " + host + "\r\n" + extra
}
