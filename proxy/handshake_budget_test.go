package proxy_test

import (
	"strings"
	"testing"
	"time"

	"github.com/splitproxy/splitproxy/internal/testkit"
)

// crypto/tls collects up to 64 KiB of a hello before it looks at any.
func TestUnfinishedHellosShareTheBufferBudget(t *testing.T) {
	t.Parallel()
	const budget, hellos = 256 * kib, 20
	r := clientTLS.start(t, withBudget(budget), func(r *rig) { r.config.HeaderTimeout = time.Hour })
	const recordHeader = "\x16\x03\x01\x40\x00"
	record := recordHeader + strings.Repeat("\x00", 16*kib)
	hello := recordHeader + "\x01\x00\xff\xff" + record[9:] + record + record
	for range hellos {
		write(t, dialTCP(t, r.main), hello)
	}
	testkit.Eventually(t, "the oldest hellos to give way", func() bool {
		left := r.metric("open_connections")
		return left <= budget/(32*kib) && left+r.metric("refusals_total", "limit=buffer_budget") == hellos
	})
	r.wantServing()
}
