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
	Addr         netip.Addr
	IP           string
	TLS, Trusted bool
	// TLSInFront tells that a load balancer ended the client's TLS, by its PROXY header.
	TLSInFront bool
	// Refusal, if set, is the answer to every request on the connection.
	Refusal *fault.Fault

	proxies     []netip.Prefix
	certificate string // as RFC 9440 writes it

	browser    bool
	serverName string // in its hello
}

// New judges a peer, once, by the address of its socket.
func New(port Port, remote netip.Addr, trusted []netip.Prefix) *Client {
	c := &Client{Port: port, Addr: remote.Unmap(), proxies: trusted}
	if remote.IsValid() {
		c.IP, c.Trusted = c.Addr.String(), c.isProxy(c.Addr)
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

const forwardedFor = "x-forwarded-for"

// begins takes an underscore for a hyphen, as some servers do.
func begins(name, prefix string) bool {
	for i := range len(prefix) {
		if i == len(name) || stream.Lower(name[i]) != prefix[i] && (name[i] != '_' || prefix[i] != '-') {
			return false
		}
	}
	return true
}

func spells(name, word string) bool { return len(name) == len(word) && begins(name, word) }

// isClaim reports whether a header says who the client is or how it connected.
func isClaim(f stream.Field) bool {
	return f.Is("forwarded") || spells(f.Name, "x-real-ip") || begins(f.Name, "x-forwarded-") || isCertificate(f)
}

func isCertificate(f stream.Field) bool {
	return spells(f.Name, "client-cert") || spells(f.Name, "client-cert-chain")
}

// Vet removes, in place, the fields that the peer has no right to send. Beside a
// certificate that we verified, not even a trusted peer may name one: most
// proxies pass on their clients' Client-Cert unread.
func (c *Client) Vet(fields stream.Fields) stream.Fields {
	switch {
	case !c.Trusted:
		return slices.DeleteFunc(fields, isClaim)
	case c.certificate != "":
		return slices.DeleteFunc(fields, isCertificate)
	}
	return fields
}

// Forward adds what we know of the client to a head whose fields have been through Vet.
func (c *Client) Forward(head *stream.Head) {
	if c.certificate != "" {
		head.Add("Client-Cert", c.certificate)
	}
	c.extendChain(head)
	// A trusted peer that names no scheme gets none of ours, short of TLS, which
	// the backend has no other way to learn of.
	switch {
	case c.UsedTLS() && head.Fields.Get("x-forwarded-proto") == "":
		head.Fields = head.Fields.Without("x-forwarded-proto")
		head.Add("X-Forwarded-Proto", "https")
	case !c.Trusted:
		head.Add("X-Forwarded-Proto", "http")
	}
	if !c.Trusted && head.Authority != "" {
		head.Add("X-Forwarded-Host", head.Authority)
	}
	if !c.Trusted && c.IP != "" {
		head.Add("X-Real-Ip", c.IP)
	}
}

// extendChain leaves one X-Forwarded-For, where the first stood, with the peer at its end.
func (c *Client) extendChain(head *stream.Head) {
	if c.IP == "" {
		return
	}
	first, repeated, chain := -1, false, make([]string, 0, 4)
	for i := range head.Fields {
		if f := &head.Fields[i]; f.Is(forwardedFor) {
			if first < 0 {
				first = i
			}
			if f.Value != "" {
				chain = append(chain, f.Value, ", ")
			}
			repeated = first != i
		}
	}
	if first < 0 {
		head.Add("X-Forwarded-For", c.IP)
		return
	}
	if head.Fields[first].Value = head.Join(append(chain, c.IP)...); repeated {
		head.Fields = head.Fields[:first+1+len(head.Fields[first+1:].Without(forwardedFor))]
	}
}

// Address returns the client's address as trusted proxies report it: the last
// in the chain that is not itself a trusted proxy's. Text before that is the
// client's own, and may be false.
func (c *Client) Address(head *stream.Head) string {
	if !c.Trusted {
		return c.IP
	}
	var found netip.Addr
	for _, f := range slices.Backward(head.Fields) {
		for chain := f.Value; f.Is(forwardedFor) && chain != ""; {
			comma := strings.LastIndexByte(chain, ',')
			hop := parseHop(chain[comma+1:])
			if chain = chain[:max(comma, 0)]; hop.IsValid() {
				found = hop
			}
			if !hop.IsValid() || !c.isProxy(hop) {
				return c.orPeer(found)
			}
		}
	}
	if !found.IsValid() {
		found = parseHop(head.Fields.Get("x-real-ip"))
	}
	return c.orPeer(found)
}

func (c *Client) orPeer(ip netip.Addr) string {
	if ip.IsValid() {
		return ip.String()
	}
	return c.IP
}

// parseHop also takes a port, which some load balancers add.
func parseHop(text string) netip.Addr {
	text = strings.TrimSpace(text)
	ip, err := netip.ParseAddr(text)
	if err != nil {
		withPort, _ := netip.ParseAddrPort(text)
		ip = withPort.Addr()
	}
	return ip.Unmap().WithZone("")
}
