package settings

import (
	"strings"
	"testing"
)

func TestProxyProtocol(t *testing.T) {
	for value, want := range map[string][2]bool{"": {}, "Off": {}, " TRUE\r\n": {false, true}, "1": {false, true}, "Optional ": {true, false}} {
		got, err := read("PROXY_PROTOCOL=" + value)
		if config := got.ProxyConfig(); err != nil || [2]bool{config.AcceptProxyHeader, config.RequireProxyHeader} != want {
			t.Errorf("%q: got %v and %v", value, got.ProxyProtocol, err)
		}
	}
	for _, environ := range [][]string{{"PROXY_PROTOCOL=v2"}, {"PROXY_PROTOCOL=optional", "TRUSTED_PROXIES=none"}} {
		if _, err := read(environ...); err == nil || !strings.HasPrefix(err.Error(), prefix+"PROXY_PROTOCOL:") {
			t.Errorf("%v: got %v", environ, err)
		}
	}
}
