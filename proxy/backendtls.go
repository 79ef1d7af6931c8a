package proxy

import (
	"cmp"
	"crypto/tls"
	"net"
	"sync"

	"github.com/splitproxy/splitproxy/internal/address"
)

// backendTLS makes the config for each connection to one backend.
type backendTLS struct {
	source func() *tls.Config
	host   string
	// A followed server in the pod is known by its address, as it is in plaintext.
	trusted bool

	mu       sync.Mutex
	last     *tls.Config
	sessions tls.ClientSessionCache // made under last, whose roots and certificate they embody
}

func newBackendTLS(config Config, at address.Backend) *backendTLS {
	b := &backendTLS{source: config.GetBackendTLS, trusted: config.FollowBackend && at.InPod()}
	if b.source == nil {
		fixed := config.BackendTLS.Clone()
		b.source = func() *tls.Config { return fixed }
	}
	b.host, _, _ = net.SplitHostPort(at.Address)
	return b
}

// offering returns a config with one protocol only: given the choice, Argo CD
// takes HTTP/1.1 for gRPC too.
func (b *backendTLS) offering(protocol string) *tls.Config {
	b.mu.Lock()
	defer b.mu.Unlock()
	if source := b.source(); source != b.last || b.sessions == nil {
		b.last, b.sessions = source, tls.NewLRUClientSessionCache(1) // it keeps one for each server name
	}
	config := cmp.Or(b.last.Clone(), &tls.Config{})
	config.DynamicRecordSizingDisabled = true
	config.ServerName = cmp.Or(config.ServerName, b.host)
	config.InsecureSkipVerify = config.InsecureSkipVerify || b.trusted && config.RootCAs == nil
	config.NextProtos = []string{protocol}
	config.ClientSessionCache = cmp.Or(config.ClientSessionCache, b.sessions)
	if protocol == "h2" {
		config.CipherSuites = fitForHTTP2(config.CipherSuites)
	}
	return config
}
