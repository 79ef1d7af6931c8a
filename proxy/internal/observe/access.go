package observe

import (
	"strings"
	"time"

	"go.uber.org/zap"

	"github.com/splitproxy/splitproxy/proxy/internal/origin"
	"github.com/splitproxy/splitproxy/proxy/internal/stream"
)

// These bound the text that a client can put into the log.
const (
	maxLoggedPath = 512
	maxLoggedHost = 256
	maxLoggedWord = 128
)

type accessLine struct{ peer, client, method, host, path, requestID, traceID string }

func (l *accessLine) fill(client *origin.Client, head *stream.Head) {
	host, path := withoutSecrets(head)
	*l = accessLine{
		peer: client.IP, client: client.Address(head),
		method: clip(head.Method, maxLoggedWord), host: clip(host, maxLoggedHost), path: clip(path, maxLoggedPath),
		requestID: clip(head.Fields.Get("x-request-id"), maxLoggedWord), traceID: traceID(head.Fields.Get("traceparent")),
	}
}

// withoutSecrets leaves out the parts of a URL that carry tokens and passwords.
// The head of a refused request may have a whole URL as its target.
func withoutSecrets(head *stream.Head) (host, path string) {
	afterUser := func(s string) string { return s[strings.LastIndexByte(s, '@')+1:] }
	path = head.Target
	if end := strings.IndexAny(path, "?#"); end >= 0 {
		path = path[:end]
	}
	if !strings.HasPrefix(path, "/") {
		path = afterUser(path)
	}
	return afterUser(head.Authority), path
}

func clip(s string, limit int) string { return strings.Clone(s[:min(len(s), limit)]) }

// traceID returns the second part of a W3C traceparent, if that is well formed.
func traceID(parent string) string {
	const size = len("00-0af7651916cd43dd8448eb211c80319c-b7ad6b7169203331-01")
	if len(parent) < size || parent[2] != '-' || parent[35] != '-' {
		return ""
	}
	id := parent[3:35]
	if strings.Trim(id, "0123456789abcdef") != "" || strings.Trim(id, "0") == "" {
		return ""
	}
	return strings.Clone(id)
}

func (l *accessLine) write(m *Meter, e Ending, elapsed time.Duration) {
	m.observer.access.Info("request",
		zap.String("port", m.port), zap.Stringer("protocol", m.protocol), zap.String("peer", l.peer), zap.String("client", l.client),
		zap.String("method", l.method), zap.String("host", l.host), zap.String("path", l.path),
		zap.Stringer("result", e.Result), zap.Duration("duration", elapsed),
		zap.Int64("bytes_in", e.BytesIn), zap.Int64("bytes_out", e.BytesOut),
		optional("request_id", l.requestID), optional("trace_id", l.traceID))
}

func optional(key, value string) zap.Field {
	if value == "" {
		return zap.Skip()
	}
	return zap.String(key, value)
}
