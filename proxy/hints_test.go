package proxy_test

import (
	"net/netip"
	"strings"
	"testing"

	"golang.org/x/net/http2"

	"github.com/splitproxy/splitproxy/internal/testkit"
)

func TestDroppedHeadersFromAPodRangeAreExplainedOnce(t *testing.T) {
	t.Parallel()
	const claim = "X-Forwarded-Proto: https"
	trustPods := func(r *rig) {
		r.config.TrustedProxies = []netip.Prefix{netip.MustParsePrefix("127.0.0.0/8"), netip.MustParsePrefix("100.64.0.0/16")}
	}
	for name, test := range map[string]struct {
		peer, line string
		setup      func(*rig)
		hints      int
	}{
		"first address":    {"100.64.0.0", claim, acceptProxyHeader, 1},
		"last address":     {"100.127.255.255", claim, acceptProxyHeader, 1},
		"past the range":   {"100.128.0.0", claim, acceptProxyHeader, 0},
		"nothing dropped":  {"100.64.0.9", "Accept: */*", acceptProxyHeader, 0},
		"range is trusted": {"100.64.0.9", claim, trustPods, 0},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			r := frameMode.start(t, acceptProxyHeader, test.setup)
			for range 3 {
				exchange(t, r.dial(r.main), "PROXY TCP4 "+test.peer+" 10.0.0.1 12345 443\r\n"+rawGet("/", test.line))
			}
			lines := r.logLines("100.64.0.0/10")
			if wantEqual(t, "hints", len(lines), test.hints); test.hints > 0 {
				wantText(t, strings.Join(lines, ""), "cure", "SPLITPROXY_TRUSTED_PROXIES")
			}
		})
	}
}

func TestConnectionHeaderIsCountedAndExplainedOnce(t *testing.T) {
	t.Parallel()
	r := frameMode.start(t)
	peer := r.peer()
	for range 3 {
		wantEqual(t, "reset", peer.Open(testkit.CallFields(testkit.EchoMethod, "connection", "close"), true).Wait().Code, http2.ErrCodeProtocol)
	}
	r.waitMetric(3, "refusals_total", "limit=connection_header")
	wantEqual(t, "hints", len(r.logLines("upstream-keepalive-connections")), 1)
	wantEqual(t, "calls at the backend", r.backend.Counts().Calls, 0)
}
