package h1

import (
	"net/textproto"
	"slices"
	"strconv"
	"strings"

	"github.com/splitproxy/splitproxy/proxy/internal/stream"
)

// maxUpgrade bounds the offer that a stream keeps until it is answered.
const maxUpgrade = 256

// hop is what a head says about its own connection. None of it is passed on.
type hop struct {
	chunked, close, expectsContinue bool

	upgrades        bool
	upgrade, coding string
	codings, hosts  int
	named           map[string]bool // by Connection, in lower case
}

// parseFields reads on after a defect, for the fields that shape the refusal.
func (h *hop) parseFields(text string, head *stream.Head) (first error) {
	for text != "" {
		var line string
		line, text = cutLine(text)
		f, err := parseField(line, head.Status != 0)
		keep := false
		if err == nil {
			keep, err = h.note(&f, head)
		}
		if keep {
			head.Fields = append(head.Fields, f)
		}
		if first == nil {
			first = err
		}
	}
	if h.named != nil {
		head.Fields = slices.DeleteFunc(head.Fields, func(f stream.Field) bool { return h.named[strings.ToLower(f.Name)] })
	}
	return first
}

// note reports whether a field goes on to the next hop.
func (h *hop) note(f *stream.Field, head *stream.Head) (keep bool, err error) {
	switch {
	case f.Is("host"):
		h.hosts++
	case f.Is("content-length"):
		n, err := strconv.ParseUint(f.Value, 10, 63)
		if err != nil || head.Length >= 0 && head.Length != int64(n) {
			return false, errLength
		}
		keep, head.Length = head.Length < 0, int64(n)
		return keep, nil
	case f.Is("transfer-encoding"):
		h.coding = f.Value
		h.codings++
		return false, nil
	case f.Is("connection"):
		h.noteOptions(f.Value)
		return false, nil
	case f.Is("upgrade"):
		h.noteUpgrade(f.Value, head)
		return false, nil
	case f.Is("te"):
		keep, f.Value = hasToken(f.Value, "trailers"), "trailers"
		return keep, nil
	case f.Is("keep-alive"), f.Is("proxy-connection"):
		return false, nil
	case f.Is("expect"):
		h.expectsContinue = strings.EqualFold(f.Value, "100-continue")
	}
	return true, nil
}

func (h *hop) noteUpgrade(offer string, head *stream.Head) {
	if h.upgrade == "" {
		h.upgrade = offer
	} else if len(h.upgrade) <= maxUpgrade {
		h.upgrade = head.Join(h.upgrade, ", ", offer)
	}
}

// noteOptions lets no option remove a field that frames or routes the message,
// or that a proxy has added: some pass on their client's Connection.
func (h *hop) noteOptions(list string) {
	for option := range strings.SplitSeq(list, ",") {
		switch name := (stream.Field{Name: textproto.TrimString(option)}); {
		case name.Is("close"):
			h.close = true
		case name.Is("upgrade"):
			h.upgrades = true
		case name.Is(""), name.Is("keep-alive"), name.Is("te"), name.Is("host"), name.Is("content-length"), fromProxy(name.Name):
		default:
			if h.named == nil {
				h.named = make(map[string]bool)
			}
			h.named[strings.ToLower(name.Name)] = true
		}
	}
}

// proxyFields begin the names with which ingresses say who a client is.
var proxyFields = []string{"forwarded", "x-forwarded-", "x-real-ip", "x-original-", "x-scheme", "x-request-id", "x-auth-request-", "x-consumer-", "x-envoy-", "client-cert", "ssl-client-"}

func fromProxy(name string) bool {
	name = strings.ToLower(name)
	return slices.ContainsFunc(proxyFields, func(prefix string) bool { return strings.HasPrefix(name, prefix) })
}

// frame decides between chunks and a length, by sections 6.1 and 6.3.
func (h *hop) frame(head *stream.Head) error {
	h.close = h.close || head.Version == stream.HTTP10
	last := stream.Field{Name: textproto.TrimString(h.coding[strings.LastIndexByte(h.coding, ',')+1:])}
	switch {
	case h.codings == 0:
	case head.Length >= 0:
		return errTwoFramings
	case head.Version == stream.HTTP10 || !last.Is("chunked"):
		return errNotChunked
	case h.codings > 1 || len(last.Name) != len(h.coding):
		return errCoding
	default:
		h.chunked = true
	}
	return nil
}
