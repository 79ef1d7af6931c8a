//go:build !linux

package poll

import (
	"net"
	"time"
)

// Only Linux has workers.

func Listen(inner net.Listener) Port     { return &portablePort{inner} }
func Adopt(conn net.Conn, _ Worker) Conn { return Portable(conn) }
func Stuck() time.Duration               { return 0 }
func peerState(uintptr) PeerState        { return PeerOpen }
