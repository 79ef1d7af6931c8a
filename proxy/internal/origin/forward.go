package origin

import (
	"net/netip"
	"slices"
	"strings"

	"github.com/splitproxy/splitproxy/proxy/internal/stream"
)

const forwardedFor = "x-forwarded-for"

// isClaim reports whether a header says who the client is or how it connected.
// Some servers read an underscore as a hyphen.
func isClaim(f stream.Field) bool {
	begins := func(prefix string) bool {
		for i := range len(prefix) {
			if i == len(f.Name) || stream.Lower(f.Name[i]) != prefix[i] && (f.Name[i] != '_' || prefix[i] != '-') {
				return false
			}
		}
		return true
	}
	return f.Is("forwarded") || len(f.Name) == len("x-real-ip") && begins("x-real-ip") || begins("x-forwarded-")
}

// Vet removes, in place, the fields that the peer has no right to send.
func (c *Client) Vet(fields stream.Fields) stream.Fields {
	if c.trusted {
		return fields
	}
	return slices.DeleteFunc(fields, isClaim)
}

// Forward rewrites a request's head for the backend, and reports whether it
// dropped any claim of the peer's.
func (c *Client) Forward(head *stream.Head) (dropped bool) {
	count := len(head.Fields)
	head.Fields = c.Vet(head.Fields)
	dropped = len(head.Fields) < count
	c.extendChain(head)
	// A trusted peer that names no scheme gets none of ours, short of TLS, which
	// the backend has no other way to learn of.
	switch {
	case c.TLS && head.Fields.Get("x-forwarded-proto") == "":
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
	return dropped
}

// extendChain leaves one X-Forwarded-For, where the first stood, with the peer at its end.
func (c *Client) extendChain(head *stream.Head) {
	if c.IP == "" {
		return
	}
	if head.Fields.Find(forwardedFor) == nil {
		head.Add("X-Forwarded-For", c.IP)
		return
	}
	first, chain := -1, make([]string, 0, 4)
	kept := head.Fields[:0]
	for i := range head.Fields {
		f := &head.Fields[i]
		if f.Is(forwardedFor) {
			if f.Value != "" {
				chain = append(chain, f.Value, ", ")
			}
			if first >= 0 {
				continue
			}
			first = len(kept)
		}
		kept = append(kept, *f)
	}
	clear(head.Fields[len(kept):])
	head.Fields, kept[first].Value = kept, head.Join(append(chain, c.IP)...)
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
