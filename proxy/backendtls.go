package proxy

import (
	"cmp"
	"crypto/tls"
	"net"
	"sync"
)

// backendTLS makes the config for each connection to one backend.
type backendTLS struct {
	source func() *tls.Config
	host   string

	mu       sync.Mutex
	last     *tls.Config
	sessions tls.ClientSessionCache // made under last, whose roots and certificate they embody
}

func newBackendTLS(config Config, address string) *backendTLS {
	b := &backendTLS{source: config.GetBackendTLS}
	if b.source == nil {
		fixed := config.BackendTLS.Clone()
		b.source = func() *tls.Config { return fixed }
	}
	b.host, _, _ = net.SplitHostPort(address)
	return b
}

// offering returns a config with one protocol only: given the choice, Argo CD
// takes HTTP/1.1 for gRPC too.
func (b *backendTLS) offering(protocol string) *tls.Config {
	source, sessions := b.current()
	config := cmp.Or(source.Clone(), &tls.Config{})
	config.DynamicRecordSizingDisabled = true
	config.ServerName = cmp.Or(config.ServerName, b.host)
	config.NextProtos = []string{protocol}
	if config.ClientSessionCache == nil {
		config.ClientSessionCache = sessions
	}
	if protocol == "h2" {
		config.CipherSuites = fitForHTTP2(config.CipherSuites)
	}
	return config
}

func (b *backendTLS) current() (*tls.Config, tls.ClientSessionCache) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if source := b.source(); source != b.last || b.sessions == nil {
		b.last, b.sessions = source, tls.NewLRUClientSessionCache(1) // it keeps one for each server name
	}
	return b.last, b.sessions
}
