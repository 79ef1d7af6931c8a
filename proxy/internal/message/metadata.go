package message

import (
	"slices"

	"google.golang.org/grpc/metadata"

	"github.com/splitproxy/splitproxy/proxy/internal/h2"
)

// grpc-go replaces these headers with its own. The client's values cross it
// under other names, and the relay behind it puts them back.
var replaced = [...]struct{ name, carrier string }{
	{":authority", "splitproxy-authority"},
	{"content-type", "splitproxy-content-type"},
	{"user-agent", "splitproxy-user-agent"},
}

// contentLength is dropped both ways, because compressing again may change it.
const contentLength = "content-length"

// outgoing turns a call's metadata, which it may change, into the backend's.
func outgoing(md metadata.MD) metadata.MD {
	for _, h := range replaced {
		md[h.carrier] = md[h.name]
		delete(md, h.name)
	}
	// The backend's messages are decompressed here, so only we can say in what.
	delete(md, "grpc-accept-encoding")
	delete(md, contentLength)
	return md
}

func restore(fields h2.Fields) h2.Fields {
	for _, h := range replaced {
		value := fields.Get(h.carrier)
		fields = slices.DeleteFunc(fields, func(f h2.Field) bool {
			return f.Name == h.carrier || f.Name == h.name && value == ""
		})
		for i := range fields {
			if fields[i].Name == h.name {
				fields[i].Value = value
			}
		}
	}
	return fields
}
