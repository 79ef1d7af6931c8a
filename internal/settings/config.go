package settings

import (
	"crypto/tls"
	"time"

	"github.com/splitproxy/splitproxy/proxy"
)

// ProxyConfig returns the part of the proxy's configuration that is plain values.
func (s *Settings) ProxyConfig() proxy.Config {
	return proxy.Config{
		Backend:            string(s.Backend),
		GRPCBackend:        string(s.GRPCBackend),
		BackendTLS:         &tls.Config{ServerName: s.BackendServerName, InsecureSkipVerify: bool(s.BackendSkipVerify)},
		RequireTLS:         bool(s.TLSRequired),
		RedirectToTLS:      bool(s.TLSRedirect),
		RefuseTLS:          !bool(s.TLSAccept),
		TLSMinVersion:      uint16(s.TLSMinVersion),
		TLSCiphers:         s.TLSCiphers,
		TrustedProxies:     s.TrustedProxies,
		AcceptProxyHeader:  s.ProxyProtocol == optional,
		RequireProxyHeader: s.ProxyProtocol == required,
		MessageMode:        s.GRPCMode == messageMode,
		GRPCWeb:            bool(s.GRPCWeb),
		GRPCWebOrigins:     s.GRPCWebOrigins,
		MaxConnections:     int(s.MaxConnections),
		MaxCalls:           int(s.MaxCalls),
		MaxWebRequests:     int(s.MaxWebRequests),
		BufferBudget:       int(s.BufferBudget),
		MaxMessageSize:     int(s.MaxMessageSize),
		MessageBudget:      int(s.MessageBudget),
		HeaderTimeout:      time.Duration(s.HeaderTimeout),
		CloseAfterResponse: bool(s.CloseAfterResponse),
		MethodMetrics:      bool(s.MethodMetrics),
		AccessLog:          bool(s.AccessLog),
	}
}
