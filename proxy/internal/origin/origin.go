// Package origin describes where a request came from, and tells the backend.
package origin

import (
	"crypto/tls"
	"encoding/base64"
	"net/netip"
	"net/url"
	"slices"
	"strings"

	"github.com/splitproxy/splitproxy/proxy/internal/fault"
	"github.com/splitproxy/splitproxy/proxy/internal/stream"
)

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

func (c *Client) Trusted() bool { return c.trusted }

// Extensions that Firefox sends, and that gateways have no use for.
const delegatedCredentials, encryptedHello = 34, 0xfe0d

// NoteHello learns whether the peer is itself a browser. A request cannot tell,
// since a gateway passes on a browser's headers, but no gateway passes on its hello.
func (c *Client) NoteHello(hello *tls.ClientHelloInfo) {
	c.serverName = hello.ServerName
	c.browser = slices.Contains(hello.SupportedProtos, "http/1.1") && slices.ContainsFunc(hello.Extensions, func(id uint16) bool {
		return isGREASE(id) || id == delegatedCredentials || id == encryptedHello
	})
}

// isGREASE reports whether id is one of RFC 8701's, which Chromium and Safari send.
func isGREASE(id uint16) bool { return id&0x0f0f == 0x0a0a && id>>8 == id&0xff }

// Misdirected reports whether a browser has sent a request on a connection that it
// made for another host. It does so over HTTP/2 if the certificate and the address
// fit both, although behind TLS passthrough that host may be another server.
func (c *Client) Misdirected(head *stream.Head) bool {
	if !c.browser || head.Version != stream.HTTP2 {
		return false
	}
	host := strings.TrimSuffix((&url.URL{Host: head.Authority}).Hostname(), ".")
	if strings.EqualFold(host, c.serverName) {
		return false
	}
	if _, err := netip.ParseAddr(host); err == nil && c.serverName == "" { // a hello never names an address
		return false
	}
	// A gateway whose hello is like a browser's still says that it is one.
	return !slices.ContainsFunc(head.Fields, func(f stream.Field) bool { return isClaim(f) || f.Is("via") })
}
