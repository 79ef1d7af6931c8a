package check

import (
	"bytes"
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"strconv"
	"strings"

	"google.golang.org/grpc/codes"
)

const (
	userAgent = "splitproxy-check"
	maxBody   = 1 << 20
	maxText   = 160
)

// kind is what an outcome says about the path, whatever its wording.
type kind int

const (
	answered     kind = iota
	unreachable       // no connection to the ingress
	untrusted         // its certificate did not verify
	broken            // connected, but no whole reply in the protocol asked for
	timedOut          // no reply in time
	badGateway        // 502: what nginx makes of a crossing
	unavailable       // the ingress or sidecar says that it has no server
	refused           // by the sidecar itself
	notGRPCReply      // a web reply to a gRPC call
)

type outcome struct {
	kind kind
	text string
}

// prober makes gRPC calls with net/http. A gRPC library would turn an
// ingress's HTTP errors into statuses that look like the server's own.
type prober struct {
	options
	http1, http2 http.Protocols
}

func newProber(opts options) prober {
	p := prober{options: opts}
	p.http1.SetHTTP1(true)
	p.http2.SetHTTP2(true)
	p.http2.SetUnencryptedHTTP2(true)
	return p
}

func (p prober) web(ctx context.Context) outcome {
	response, err := p.exchange(ctx, p.http1, &http.Request{Method: http.MethodGet, URL: p.webURL, Header: http.Header{}})
	if err != nil {
		return transportOutcome(err)
	}
	return httpOutcome(response, answered)
}

func (p prober) grpc(ctx context.Context) outcome {
	emptyMessage := make([]byte, 5)
	response, err := p.exchange(ctx, p.http2, &http.Request{
		Method: http.MethodPost,
		URL:    p.grpcURL,
		Header: http.Header{"Content-Type": {"application/grpc"}, "Te": {"trailers"}},
		Body:   io.NopCloser(bytes.NewReader(emptyMessage)),
	})
	if err != nil {
		return transportOutcome(err)
	}
	if response.ProtoMajor != 2 {
		return outcome{broken, "the ingress answered in " + response.Proto}
	}
	field := func(name string) string { return cmp.Or(response.Trailer.Get(name), response.Header.Get(name)) }
	number, err := strconv.ParseUint(field("Grpc-Status"), 10, 32)
	if response.StatusCode != http.StatusOK || err != nil {
		result := httpOutcome(response, notGRPCReply)
		result.text += fmt.Sprintf(", content-type %q", response.Header.Get("Content-Type"))
		return result
	}
	code := codes.Code(number)
	message, err := url.PathUnescape(field("Grpc-Message"))
	if err != nil {
		message = field("Grpc-Message")
	}
	text := strings.TrimSuffix(code.String()+": "+message, ": ")
	switch {
	case code == codes.Unavailable:
		return outcome{unavailable, text}
	case code == codes.DeadlineExceeded:
		return outcome{timedOut, text}
	case strings.HasPrefix(message, "splitproxy: "):
		return outcome{refused, text}
	default:
		return outcome{answered, code.String()}
	}
}

// exchange reads the body too: nginx pools a connection only after a whole reply.
func (p prober) exchange(ctx context.Context, protocols http.Protocols, request *http.Request) (*http.Response, error) {
	ctx, cancel := context.WithTimeout(ctx, p.timeout)
	defer cancel()
	request.Header.Set("User-Agent", userAgent)
	// A transport for each request: net/http retries only on a reused connection,
	// and requests that shared one would race for each other's. New connections
	// also reach more of the ingress's workers, each of which has its own pool.
	transport := &http.Transport{
		Protocols:         &protocols,
		DisableKeepAlives: true,
		TLSClientConfig:   &tls.Config{InsecureSkipVerify: p.insecure},
	}
	response, err := transport.RoundTrip(request.WithContext(ctx))
	if err != nil {
		return nil, err
	}
	defer func() { _ = response.Body.Close() }()
	_, err = io.Copy(io.Discard, io.LimitReader(response.Body, maxBody))
	return response, err
}

func httpOutcome(response *http.Response, otherwise kind) outcome {
	text := strings.TrimSpace(fmt.Sprintf("HTTP %d %s", response.StatusCode, http.StatusText(response.StatusCode)))
	switch response.StatusCode {
	case http.StatusBadGateway:
		return outcome{badGateway, text}
	case http.StatusServiceUnavailable, http.StatusGatewayTimeout:
		return outcome{unavailable, text}
	default:
		return outcome{otherwise, text}
	}
}

func transportOutcome(err error) outcome {
	if errors.Is(err, context.DeadlineExceeded) {
		return outcome{timedOut, "no whole reply in time"}
	}
	if _, ok := errors.AsType[*tls.CertificateVerificationError](err); ok {
		return outcome{untrusted, err.Error()}
	}
	// These errors' own texts have a local port, so no two would be counted together.
	if lookup, ok := errors.AsType[*net.DNSError](err); ok {
		return outcome{unreachable, "lookup " + lookup.Name + " failed"}
	}
	if op, ok := errors.AsType[*net.OpError](err); ok {
		if op.Op == "dial" {
			return outcome{unreachable, op.Err.Error()}
		}
		return outcome{broken, op.Err.Error()}
	}
	return outcome{broken, err.Error()}
}

// printable keeps a peer's words from steering the terminal or filling it.
func printable(text string) string {
	return fmt.Sprintf("%.*s", maxText, strings.Map(func(r rune) rune {
		if !strconv.IsPrint(r) {
			return '?'
		}
		return r
	}, text))
}
