// Package origin describes where a request came from, and tells the backend.
package origin

import (
	"net"
	"net/http"
	"net/netip"
	"slices"
	"strings"

	"github.com/splitproxy/splitproxy/proxy/internal/fault"
	"github.com/splitproxy/splitproxy/proxy/internal/h2"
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
	// IP is empty for a peer on a Unix socket.
	IP  string
	TLS bool
	// Refusal, if set, is the answer to every request on the connection.
	Refusal *fault.Fault

	trusted bool
}

// New judges a peer, once, by the address of its socket.
func New(port Port, remote net.Addr, trusted []netip.Prefix) Client {
	tcp, ok := remote.(*net.TCPAddr)
	if !ok {
		return Client{Port: port}
	}
	ip := tcp.AddrPort().Addr().Unmap().WithZone("")
	return Client{
		Port:    port,
		IP:      ip.String(),
		trusted: slices.ContainsFunc(trusted, func(p netip.Prefix) bool { return p.Contains(ip) }),
	}
}

// Trusted reports whether the peer is one of the trusted proxies.
func (c *Client) Trusted() bool { return c.trusted }

const (
	forwardedFor   = "X-Forwarded-For"
	forwardedProto = "X-Forwarded-Proto"
)

// isClaim reports whether a header says who the client is or how it connected.
// Some servers read an underscore as a hyphen.
func isClaim(name string) bool {
	name = strings.ReplaceAll(strings.ToLower(name), "_", "-")
	return name == "forwarded" || name == "x-real-ip" || strings.HasPrefix(name, "x-forwarded-")
}

// claims passes set what we add to a request. chain and proto are the request's
// own X-Forwarded-For and -Proto, if it was allowed to keep them.
func (c *Client) claims(chain, proto, host string, set func(name, lowerName, value string)) {
	if chain = join(chain, c.IP); chain != "" {
		set(forwardedFor, "x-forwarded-for", chain)
	}
	// A trusted peer that names no scheme gets none of ours, short of TLS, which
	// the backend has no other way to learn of.
	switch {
	case proto == "" && c.TLS:
		set(forwardedProto, "x-forwarded-proto", "https")
	case !c.trusted:
		set(forwardedProto, "x-forwarded-proto", "http")
	}
	if !c.trusted && host != "" {
		set("X-Forwarded-Host", "x-forwarded-host", host)
	}
	if !c.trusted && c.IP != "" {
		set("X-Real-Ip", "x-real-ip", c.IP)
	}
}

func join(chain, hop string) string {
	if chain == "" || hop == "" {
		return chain + hop
	}
	return chain + ", " + hop
}

// Forward rewrites the headers of a web request for the backend.
func (c *Client) Forward(header http.Header, host string) {
	if !c.trusted {
		for name := range header {
			if isClaim(name) {
				delete(header, name)
			}
		}
	}
	c.claims(strings.Join(header[forwardedFor], ", "), header.Get(forwardedProto), host,
		func(name, _, value string) { header[name] = []string{value} })
}

// AppendForwarded appends the headers of a gRPC call, rewritten for the backend, to dst.
func (c *Client) AppendForwarded(dst, fields h2.Fields) h2.Fields {
	var proto string
	chain := make([]string, 0, 4)
	for _, f := range fields {
		switch {
		case !c.trusted && isClaim(f.Name):
			continue
		case f.Name == "x-forwarded-for":
			chain = append(chain, f.Value)
			continue
		case f.Name == "x-forwarded-proto":
			proto = f.Value
		}
		dst = append(dst, f)
	}
	c.claims(strings.Join(chain, ", "), proto, fields.Get(":authority"),
		func(_, name, value string) { dst = append(dst, h2.Field{Name: name, Value: value}) })
	return dst
}
