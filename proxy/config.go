package proxy

import (
	"cmp"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"net/netip"
	"reflect"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"go.uber.org/zap"

	"github.com/splitproxy/splitproxy/internal/defaults"
)

// Config describes a Proxy. The zero value of each field selects the default
// that docs/configuration.md and docs/limits.md give.
type Config struct {
	// Backend is the server: host:port, http://host:port, https://host:port
	// or unix:///path.
	Backend string
	// GRPCBackend is where gRPC goes, if not to Backend.
	GRPCBackend string
	// FollowBackend learns from the server what it takes. A client then reaches it
	// in the scheme in which the client came, and only with the server's TLS versions
	// and ciphers. A scheme in Backend, AcceptTLS, RefuseTLS, TLSMinVersion and
	// TLSCiphers each win over what is learned. A server on loopback or a Unix socket
	// is verified only if BackendTLS has RootCAs.
	FollowBackend bool
	// BackendTLS configures connections to an https backend. Its NextProtos
	// is ignored, because each pool offers only its own protocol.
	BackendTLS *tls.Config
	// GetBackendTLS, if set, replaces BackendTLS and is called for each new
	// connection. Sessions are resumed for as long as it returns the same pointer.
	GetBackendTLS func() *tls.Config

	// GetCertificate supplies the certificate for clients that speak TLS.
	// Without it, the proxy makes a self-signed one.
	GetCertificate func(*tls.ClientHelloInfo) (*tls.Certificate, error)
	// AcceptTLS takes TLS even in front of a followed server that does not.
	// RequireTLS and RedirectToTLS imply it.
	AcceptTLS bool
	// RequireTLS refuses requests that arrive in plaintext.
	RequireTLS bool
	// RedirectToTLS answers web requests that arrive in plaintext with a
	// redirect to https, and refuses calls that do.
	RedirectToTLS bool
	// RefuseTLS serves plaintext only.
	RefuseTLS bool
	// TLSMinVersion is tls.VersionTLS12 or tls.VersionTLS13.
	TLSMinVersion uint16
	// TLSCiphers are the cipher suites that clients may use with TLS 1.2, in place
	// of the AEAD ones.
	TLSCiphers []uint16
	// GetClientCAs, if set, is called for each handshake, and admits only clients
	// with a certificate from one of these authorities. It implies RequireTLS.
	GetClientCAs func() *x509.CertPool
	// TrustedProxies are the peers whose forwarded headers are kept. Nil
	// trusts loopback and private ranges; an empty slice trusts nobody.
	TrustedProxies []netip.Prefix
	// AcceptProxyHeader lets a trusted proxy begin a connection with a header
	// of the PROXY protocol, whose source then counts as the peer.
	AcceptProxyHeader bool
	// RequireProxyHeader accepts that header, and closes connections without it.
	RequireProxyHeader bool

	// CloseAfterResponse makes every HTTP/1 response on the main port close its
	// connection, even one that began as HTTP/2 and could take calls again.
	CloseAfterResponse bool

	// MessageMode forwards gRPC as whole messages, through grpc-proxy, instead
	// of relaying frames.
	MessageMode bool
	// GRPCWeb translates gRPC-Web calls to native gRPC.
	GRPCWeb bool
	// GRPCWebOrigins are the origins, such as https://app.example.com, whose
	// pages may make translated calls. "*" allows any, without credentials.
	GRPCWebOrigins []string

	// MemoryLimit is the memory, in bytes, that the default limits must fit in, with
	// the kernel's socket buffers. Zero means 512 MiB.
	MemoryLimit int
	// DescriptorLimit, if set, is the number of open files that they must fit in.
	DescriptorLimit int
	// OnSocketMemory, if set, is told the most that the kernel may hold for our
	// sockets, whenever that has changed by much. It must not wait.
	OnSocketMemory func(bytes int)
	// MaxConnections limits open client connections.
	MaxConnections int
	// MaxCalls limits open gRPC calls.
	MaxCalls int
	// MaxWebRequests limits open web requests, WebSockets included.
	MaxWebRequests int
	// BufferBudget limits the bytes held for peers that are slow to take them, here
	// and in the kernel.
	BufferBudget int
	// MaxMessageSize limits one message, in bytes after decompression, in
	// message mode and in translated gRPC-Web.
	MaxMessageSize int
	// MessageBudget limits the bytes of all messages in flight in message mode.
	MessageBudget int
	// HeaderTimeout limits the time for a handshake and for a request's
	// headers, counted from their first byte.
	HeaderTimeout time.Duration

	// Logger receives the proxy's log. Nil discards it. Lines reach it from a
	// bounded queue, on another goroutine, and Shutdown waits a second for the last.
	Logger *zap.Logger
	// AccessLog adds one line for each request.
	AccessLog bool
	// MethodMetrics adds metrics by gRPC method.
	MethodMetrics bool
	// Metrics is where the proxy registers its metrics, if not nil.
	Metrics prometheus.Registerer
}

func (c Config) withDefaults() Config {
	c.Backend = cmp.Or(c.Backend, defaults.Backend)
	c.GRPCBackend = cmp.Or(c.GRPCBackend, c.Backend)
	c.HeaderTimeout = cmp.Or(c.HeaderTimeout, defaults.HeaderTimeout)
	c.RequireTLS = c.RequireTLS || c.GetClientCAs != nil
	c.AcceptTLS = c.AcceptTLS || c.RequireTLS || c.RedirectToTLS
	c.AcceptProxyHeader = c.AcceptProxyHeader || c.RequireProxyHeader
	if len(c.TLSCiphers) == 0 {
		c.TLSCiphers = nil
	}
	c.Logger = cmp.Or(c.Logger, zap.NewNop())
	c.Metrics = cmp.Or[prometheus.Registerer](c.Metrics, prometheus.NewRegistry())
	if c.TrustedProxies == nil {
		c.TrustedProxies = defaults.TrustedProxies()
	}
	return c
}

func (c *Config) check() error {
	switch {
	case c.RefuseTLS && c.AcceptTLS:
		return errors.New("RefuseTLS contradicts AcceptTLS, RequireTLS, RedirectToTLS and GetClientCAs")
	case c.TLSMinVersion != 0 && c.TLSMinVersion != tls.VersionTLS12 && c.TLSMinVersion != tls.VersionTLS13:
		return fmt.Errorf("TLSMinVersion is %s; want TLS 1.2 or TLS 1.3", tls.VersionName(c.TLSMinVersion))
	}
	var problems []error
	for field, value := range reflect.ValueOf(*c).Fields() {
		if value.CanInt() && value.Int() < 0 {
			problems = append(problems, fmt.Errorf("%s is %v, which is negative; zero selects the default", field.Name, value))
		}
	}
	return errors.Join(problems...)
}

// fitting returns the default limits for the memory, and for the descriptors too.
func (c *Config) fitting() (memory, both defaults.Limits) {
	memory = defaults.ForMemory(cmp.Or(c.MemoryLimit, defaults.ReferenceMemory), c.MessageMode)
	if c.DescriptorLimit == 0 {
		return memory, memory
	}
	return memory, memory.Within(c.DescriptorLimit)
}

// limits lays the explicit limits over the defaults.
func (c *Config) limits() defaults.Limits {
	_, l := c.fitting()
	l.MaxConnections = cmp.Or(c.MaxConnections, l.MaxConnections)
	l.MaxCalls = cmp.Or(c.MaxCalls, l.MaxCalls)
	l.MaxWebRequests = cmp.Or(c.MaxWebRequests, l.MaxWebRequests)
	l.BufferBudget = cmp.Or(c.BufferBudget, l.BufferBudget)
	l.MaxMessageSize = cmp.Or(c.MaxMessageSize, l.MaxMessageSize)
	l.MessageBudget = cmp.Or(c.MessageBudget, max(l.MessageBudget, l.MaxMessageSize))
	return l
}

// lendSpareMemory lets a default buffer budget use what is set aside for
// connections, and calls of message mode, that are not open.
func (p *Proxy) lendSpareMemory() {
	if planned, _ := p.config.fitting(); p.config.BufferBudget == 0 {
		p.budget.Spare = func() int {
			spare := max(planned.MaxConnections-p.front.Len(), 0) * defaults.ConnectionCost
			if p.config.MessageMode {
				open := p.limits.MaxCalls - p.paths.grpc.Slots.Left()
				spare += max(planned.MaxCalls-open, 0) * defaults.MessageCallCost
			}
			return spare * 4 / 5 // the rest is for the garbage of queues that are in the heap
		}
	}
}

func (p *Proxy) warnOfLimits() {
	c, l := &p.config, p.limits
	if need := l.Memory(c.MessageMode); c.MemoryLimit > 0 && need > c.MemoryLimit {
		c.Logger.Warn("the limits do not fit in the memory", zap.Int("need_mib", need>>20), zap.Int("limit_mib", c.MemoryLimit>>20),
			zap.String("cure", "raise the container's memory limit, or unset the SPLITPROXY_MAX_… and …_BUDGET settings"))
	}
	const cure = "raise the limit on open files (ulimit -n)"
	switch memory, both := c.fitting(); {
	case c.DescriptorLimit > 0 && l.Descriptors() > c.DescriptorLimit:
		c.Logger.Warn("the limits do not fit in the descriptors", zap.Int("need", l.Descriptors()), zap.Int("limit", c.DescriptorLimit),
			zap.String("cure", cure+", or unset SPLITPROXY_MAX_CONNECTIONS and SPLITPROXY_MAX_WEB_REQUESTS"))
	case both.MaxConnections < memory.MaxConnections && c.MaxConnections == 0:
		c.Logger.Warn("the limits are lowered to fit in the descriptors", zap.Int("limit", c.DescriptorLimit),
			zap.Int("max_connections", l.MaxConnections), zap.Int("max_web_requests", l.MaxWebRequests), zap.String("cure", cure))
	}
}
