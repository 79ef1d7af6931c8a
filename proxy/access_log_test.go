package proxy_test

import (
	"fmt"
	"net/netip"
	"strings"
	"testing"

	"go.uber.org/zap/zapcore"
	"go.uber.org/zap/zaptest/observer"

	"github.com/splitproxy/splitproxy/internal/testkit"
)

const traceID = "0af7651916cd43dd8448eb211c80319c"

func withAccessLog(r *rig) { r.config.AccessLog = true }

// accessEntry waits for the line about the request whose path begins so.
func (r *rig) accessEntry(path string) (found observer.LoggedEntry) {
	r.t.Helper()
	testkit.Eventually(r.t, "a line about "+path, func() bool {
		for _, found = range r.logs.FilterMessage("request").All() {
			if strings.HasPrefix(fmt.Sprint(found.ContextMap()["path"]), path) {
				return true
			}
		}
		return false
	})
	return found
}

// wantAccess takes names and values in turn. An absent field reads as <nil>.
func (r *rig) wantAccess(path string, fields ...string) {
	r.t.Helper()
	got := r.accessEntry(path).ContextMap()
	for i := 0; i < len(fields); i += 2 {
		wantEqual(r.t, path+": "+fields[i], fmt.Sprint(got[fields[i]]), fields[i+1])
	}
}

func TestAccessLogDescribesTheRequest(t *testing.T) {
	over(t, bothModes, func(t *testing.T, top topology) {
		r := top.start(t, withAccessLog)
		marks := []string{"x-forwarded-for", "203.0.113.7", "x-request-id", "id-1", "traceparent", "00-" + traceID + "-b7ad6b7169203331-01"}
		described := []string{"peer", "127.0.0.1", "client", "203.0.113.7", "request_id", "id-1", "trace_id", traceID}

		r.peer().Do(testkit.CallFields(testkit.EchoMethod, marks...), append(hello[:len(hello):len(hello)], hello...))
		r.wantAccess(testkit.EchoMethod, append(described, "host", "app.test", "bytes_in", "20", "bytes_out", "20")...)

		got := r.webClient(t, r.web, nil).do("PUT", "/described", "abc", marks...)
		r.wantAccess("/described", append(described, "host", r.web, "bytes_in", "3", "bytes_out", fmt.Sprint(len(got.body)))...)

		exchange(t, r.dial(r.main), rawGet("/bare"))
		r.wantAccess("/bare", "client", "127.0.0.1", "bytes_in", "0", "request_id", "<nil>", "trace_id", "<nil>")
	})
}

func TestAccessLogBelievesOnlyTrustedProxies(t *testing.T) {
	t.Parallel()
	r := frameMode.start(t, withAccessLog)
	for i, test := range []struct{ lines, client string }{
		{"X-Forwarded-For: 198.51.100.1, 203.0.113.7, 10.0.0.2", "203.0.113.7"},
		{"X-Forwarded-For: 198.51.100.1\r\nX-Forwarded-For: 203.0.113.7:4711", "203.0.113.7"},
		{"X-Forwarded-For: [2001:db8::7]:4711", "2001:db8::7"},
		{"X-Forwarded-For: 10.0.0.3, 10.0.0.2", "10.0.0.3"},
		{"X-Forwarded-For: 203.0.113.7, <b>", "127.0.0.1"},
		{"X-Real-IP: 203.0.113.7", "203.0.113.7"},
		{"X-Real-IP: fe80::1%<b>", "fe80::1"},
	} {
		path := fmt.Sprint("/", i)
		exchange(t, r.dial(r.main), rawGet(path, test.lines))
		r.wantAccess(path, "client", test.client)
	}

	r = frameMode.start(t, withAccessLog, func(r *rig) { r.config.TrustedProxies = []netip.Prefix{} })
	exchange(t, r.dial(r.main), rawGet("/", "X-Forwarded-For: 203.0.113.7", "X-Real-IP: 203.0.113.7"))
	r.wantAccess("/", "client", "127.0.0.1")
}

func TestAccessLogTakesOnlyAWellFormedTraceID(t *testing.T) {
	t.Parallel()
	r := frameMode.start(t, withAccessLog)
	for i, id := range []string{traceID[1:], strings.Repeat("0", 32), traceID[:9] + `"` + traceID[10:], traceID + "0"} {
		path := fmt.Sprint("/", i)
		exchange(t, r.dial(r.main), rawGet(path, "Traceparent: 00-"+id+"-b7ad6b7169203331-01"))
		r.wantAccess(path, "trace_id", "<nil>")
	}
}

func TestAccessLogBoundsAndQuotesAClientsText(t *testing.T) {
	t.Parallel()
	r := frameMode.start(t, withAccessLog)
	const forged = "\",\"result\":\"forged\t\xff"
	long := strings.Repeat("x", 20*kib)
	r.peer().Do(testkit.WebFields("M"+long, "/"+long, "x-request-id", forged+long).With(":authority", long), nil)
	entry := r.accessEntry("/x")
	r.wantAccess("/x", "method", "M"+long[:127], "path", "/"+long[:511], "host", long[:256], "request_id", (forged + long)[:128])
	for _, encoder := range []func(zapcore.EncoderConfig) zapcore.Encoder{zapcore.NewJSONEncoder, zapcore.NewConsoleEncoder} {
		line, err := encoder(zapcore.EncoderConfig{MessageKey: "msg"}).EncodeEntry(entry.Entry, entry.Context)
		testkit.Check(t, err)
		wantText(t, line.String(), `\",\"result\":\"forged\t\ufffd`)
	}
}

// A refused request is logged with as much as could be read of it.
func TestAccessLogHasNoCredentialsFromAnyPartOfAURL(t *testing.T) {
	t.Parallel()
	r := frameMode.start(t, withAccessLog)
	requests := []string{
		rawGet("/page#access_token=s3cret"),
		rawGet("ftp://user:s3cret@app.test/"),
		rawGet("http://user:s3cret@app.test/", "Bad Name: 1"),
		"GET / HTTP/1.1\r\nHost: user:s3cret@app.test\r\n\r\n",
		"CONNECT user:s3cret@app.test:443 HTTP/1.1\r\nHost: app.test\r\n\r\n",
	}
	for _, request := range requests {
		exchange(t, r.dial(r.main), request)
	}
	r.waitMetric(len(requests), "requests_total")
	peer := r.peer()
	peer.Do(testkit.WebFields("GET", "/").With(":authority", "user:s3cret@app.test"), nil)
	peer.Do(testkit.WebFields("GET", "http://user:s3cret@app.test/", "x-large", padding(257*kib)), nil)
	r.waitMetric(0, "open_streams")
	wantList(t, "lines with a secret", r.logLines("s3cret"))
}
