package settings

import (
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"os"
	"time"

	"github.com/splitproxy/splitproxy/proxy"
)

// ProxyConfig returns the part of the proxy's configuration that is plain values.
func (s *Settings) ProxyConfig() (proxy.Config, error) {
	roots, err := s.backendRoots()
	return proxy.Config{
		Backend:        string(s.Backend),
		GRPCBackend:    string(s.GRPCBackend),
		BackendTLS:     &tls.Config{RootCAs: roots, ServerName: s.BackendServerName, InsecureSkipVerify: bool(s.BackendSkipVerify)},
		RequireTLS:     bool(s.TLSRequired),
		TrustedProxies: s.TrustedProxies,
		MessageMode:    s.GRPCMode == messageMode,
		GRPCWeb:        bool(s.GRPCWeb),
		GRPCWebOrigins: s.GRPCWebOrigins,
		MaxConnections: int(s.MaxConnections),
		MaxCalls:       int(s.MaxCalls),
		MaxWebRequests: int(s.MaxWebRequests),
		BufferBudget:   int(s.BufferBudget),
		MaxMessageSize: int(s.MaxMessageSize),
		MessageBudget:  int(s.MessageBudget),
		HeaderTimeout:  time.Duration(s.HeaderTimeout),
		AccessLog:      bool(s.AccessLog),
	}, err
}

// backendRoots returns nil for the system's roots.
func (s *Settings) backendRoots() (*x509.CertPool, error) {
	if s.BackendCAFile == "" {
		return nil, nil
	}
	pem, err := os.ReadFile(s.BackendCAFile)
	if err != nil {
		return nil, fmt.Errorf("want a file of PEM certificates: %w", err)
	}
	roots := x509.NewCertPool()
	if !roots.AppendCertsFromPEM(pem) {
		return nil, fmt.Errorf("want a file of PEM certificates: %s holds none", s.BackendCAFile)
	}
	return roots, nil
}
