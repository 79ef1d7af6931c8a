package origin

import (
	"net/netip"
	"slices"
	"strings"

	"github.com/splitproxy/splitproxy/proxy/internal/stream"
)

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
	case !c.trusted:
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
	case !c.trusted:
		head.Add("X-Forwarded-Proto", "http")
	}
	if !c.trusted && head.Authority != "" {
		head.Add("X-Forwarded-Host", head.Authority)
	}
	if !c.trusted && c.IP != "" {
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
	if !c.trusted {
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
