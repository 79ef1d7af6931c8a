// Package origin describes where a request came from, and tells the backend.
package origin

import (
	"encoding/base64"
	"net/netip"
	"slices"

	"github.com/splitproxy/splitproxy/proxy/internal/fault"
)

// Port is one of the two traffic ports.
type Port int

// The main port is safe in a shared pool; the web port keeps HTTP/1.1 alive.
const (
	Main Port = iota
	Web
)

func (p Port) String() string { return [...]string{Main: "main", Web: "web"}[p] }

// Client is what we know of the other end of an accepted connection.
type Client struct {
	Port Port
	// Addr is invalid, and IP empty, for a peer on a Unix socket.
	Addr netip.Addr
	IP   string
	TLS  bool
	// TLSInFront tells that a load balancer ended the client's TLS, by its PROXY header.
	TLSInFront bool
	// Refusal, if set, is the answer to every request on the connection.
	Refusal *fault.Fault

	trusted     bool
	proxies     []netip.Prefix
	certificate string // as RFC 9440 writes it

	browser    bool
	serverName string // in its hello
}

// New judges a peer, once, by the address of its socket.
func New(port Port, remote netip.Addr, trusted []netip.Prefix) *Client {
	c := &Client{Port: port, Addr: remote.Unmap(), proxies: trusted}
	if remote.IsValid() {
		c.IP, c.trusted = c.Addr.String(), c.isProxy(c.Addr)
	}
	return c
}

// UsedTLS reports whether the client began with TLS, wherever that ended.
func (c *Client) UsedTLS() bool { return c.TLS || c.TLSInFront }

// Identify records the certificate that the peer proved to be its own.
func (c *Client) Identify(der []byte) {
	c.certificate = ":" + base64.StdEncoding.EncodeToString(der) + ":"
}

func (c *Client) isProxy(ip netip.Addr) bool {
	return slices.ContainsFunc(c.proxies, func(p netip.Prefix) bool { return p.Contains(ip) })
}

// Trusted reports whether the peer is one of the trusted proxies.
func (c *Client) Trusted() bool { return c.trusted }
