// Package front is the way in: it accepts connections, learns who each client is
// and what it speaks, and gives its link the right codec. [client.Advance] is a
// connection's life. Rules named in comments are the main port's, from
// docs/architecture.md.
package front

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"slices"
	"sync"
	"time"

	"go.uber.org/zap"

	"github.com/splitproxy/splitproxy/proxy/internal/backend"
	"github.com/splitproxy/splitproxy/proxy/internal/budget"
	"github.com/splitproxy/splitproxy/proxy/internal/h2"
	"github.com/splitproxy/splitproxy/proxy/internal/observe"
	"github.com/splitproxy/splitproxy/proxy/internal/origin"
	"github.com/splitproxy/splitproxy/proxy/internal/poll"
	"github.com/splitproxy/splitproxy/proxy/internal/socket"
	"github.com/splitproxy/splitproxy/proxy/internal/stream"
)

// QuietTime is how long a stop leaves an idle connection alone, because a request may
// be on its way (rule 7).
const QuietTime = 200 * time.Millisecond

// acceptPause follows an error that would otherwise repeat at once.
const acceptPause = 50 * time.Millisecond

// Config is what a Front needs. Fields with no comment are as in proxy.Config.
type Config struct {
	Budget   *budget.Budget
	Observer *observe.Observer

	// Identify completes what is known of a client, and returns its way to the backend.
	Identify func(*origin.Client, *socket.Conn) *backend.Session
	// Route starts a request, and reports whether it is one for the web pool.
	Route func(*stream.Batch, stream.Accepted, stream.Request, *origin.Client, *backend.Session) (web bool)
	// MakeRoom frees descriptors if err is a lack of them, and reports whether it was.
	MakeRoom func(err error) bool

	// TLS returns the config for one handshake, which may or may not offer HTTP/2.
	TLS func(hello *tls.ClientHelloInfo, http2 bool) (*tls.Config, error)
	// HTTP2Ciphers are those of TLS 1.2 that may carry HTTP/2.
	HTTP2Ciphers []uint16
	// WantsCertificates is set if clients must show one, and TLSToBackend if even plaintext goes on in TLS.
	WantsCertificates, TLSToBackend bool
	// SpareConnections are accepted past the limit, so that they can be told of it.
	SpareConnections int

	MaxConnections                        int
	HeaderTimeout                         time.Duration
	TrustedProxies                        []netip.Prefix
	AcceptProxyHeader, RequireProxyHeader bool
	RequireTLS, RefuseTLS                 bool
	CloseAfterResponse                    bool
}

// Front is the traffic ports of one proxy, and their connections.
type Front struct {
	config  Config
	clients clients
	stalled stalledClients

	mu    sync.Mutex // held while clients.refusing changes
	ports []poll.Port
}

func New(config Config) *Front {
	return &Front{config: config, clients: clients{limit: config.MaxConnections, maxSpares: config.SpareConnections}}
}

// Len returns the number of connections that have a place, if only a spare one.
func (f *Front) Len() int { return f.clients.len() }

// Serve accepts until just after ctx ends, or until someone else closes the listener, and closes it.
func (f *Front) Serve(ctx context.Context, listener net.Listener, name origin.Port) error {
	if tcp, ok := listener.(*net.TCPListener); ok {
		poll.ControlOf(tcp, socket.StartSmall)
	}
	port := poll.Listen(listener)
	f.register(port)
	defer f.forget(port)
	defer context.AfterFunc(ctx, func() { port.CloseAfter(QuietTime) })()
	for {
		switch err := port.Accept(func(conn poll.Conn) { f.admit(conn, name) }); {
		case ctx.Err() != nil && errors.Is(err, net.ErrClosed):
			return nil
		case errors.Is(err, net.ErrClosed):
			return fmt.Errorf("%v port: %w", name, err)
		default:
			f.config.Observer.Log.Error("cannot accept a connection", zap.Stringer("port", name), zap.Error(err))
			if !f.config.MakeRoom(err) {
				time.Sleep(acceptPause)
			}
		}
	}
}

func (f *Front) register(port poll.Port) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.ports = append(f.ports, port); f.clients.refusing.Load() {
		_ = port.Refuse(true)
	}
}

func (f *Front) forget(port poll.Port) {
	f.mu.Lock()
	defer f.mu.Unlock()
	_ = port.Close()
	f.ports = slices.DeleteFunc(f.ports, func(open poll.Port) bool { return open == port })
}

// Refuse makes the ports refuse connections, as a server that has gone does. Idle
// connections close at once, and the others when their streams have finished.
// Where a listener cannot refuse, its connections are accepted and reset. The
// caller must hold no lock that a stream's handler takes.
func (f *Front) Refuse(servesCalls func() bool) {
	f.setRefusing(true)
	var callers []*client
	for _, c := range f.clients.all() {
		if c.requested.Load() && !c.servedWeb.Load() {
			c.link.Retire()
			callers = append(callers, c)
		} else {
			c.link.CloseWhenIdle()
		}
	}
	// A call may cross our FIN, so one that can still be served is given time to come.
	go func() {
		for end := time.Now().Add(h2.NoticePeriod / 2); servesCalls() && time.Now().Before(end); {
			time.Sleep(time.Millisecond)
		}
		for _, c := range callers {
			c.link.CloseWhenIdle()
		}
	}()
}

// Resume undoes Refuse, for new connections. Calls of the two must alternate.
func (f *Front) Resume() { f.setRefusing(false) }

func (f *Front) setRefusing(refusing bool) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.clients.refusing.Store(refusing)
	for _, port := range f.ports {
		// To close it makes Serve fail, so that it does not stay shut in silence.
		if err := port.Refuse(refusing); err != nil && !refusing && !errors.Is(err, net.ErrClosed) {
			f.config.Observer.Log.Error("cannot listen again", zap.Error(err))
			_ = port.Close()
		}
	}
}

const drainTick = 25 * time.Millisecond

// Drain asks clients to leave, and closes connections that have been idle for
// longer than quiet, until none is left or ctx ends. It reports whether any was
// still at work.
func (f *Front) Drain(ctx context.Context, quiet time.Duration) (busy bool) {
	idleFor := make(map[*client]time.Duration)
	for {
		ports, open := f.openPorts(), f.clients.all()
		busy = false
		for _, c := range open {
			c.link.Retire()
			if idleFor[c] += drainTick; !c.link.Idle() {
				busy, idleFor[c] = true, 0
			} else if idleFor[c] > quiet {
				c.link.CloseWhenIdle()
			}
		}
		if len(open) == 0 && len(ports) == 0 {
			return false
		}
		select {
		case <-ctx.Done():
			for _, port := range ports {
				_ = port.Close()
			}
			return busy
		case <-time.After(drainTick):
		}
	}
}

func (f *Front) openPorts() []poll.Port {
	f.mu.Lock()
	defer f.mu.Unlock()
	return slices.Clone(f.ports)
}

// Close resets every connection, and admits no more.
func (f *Front) Close() {
	f.clients.closed.Store(true)
	for _, c := range f.clients.all() {
		c.link.Abort(stream.ErrClosed)
	}
}
