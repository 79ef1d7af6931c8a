package message

import (
	"bytes"
	"context"
	"errors"
	"io"
	"maps"
	"net"
	"net/http"
	"net/url"
	"strings"

	"github.com/splitproxy/splitproxy/proxy/internal/fault"
	"github.com/splitproxy/splitproxy/proxy/internal/grpcwire"
)

// Translator turns gRPC-Web calls into native ones on the message path.
type Translator struct {
	cors      cors
	transport *http.Transport
}

// NewTranslator returns a translator that pages from these origins may call.
func (p *Path) NewTranslator(origins []string) *Translator {
	transport := &http.Transport{
		DialContext: func(context.Context, string, string) (net.Conn, error) {
			return p.dial(p.Entrance.Continue), nil
		},
		Protocols:          new(http.Protocols),
		DisableCompression: true,
		// The default would let each call buffer 4 MiB outside every budget.
		HTTP2: &http.HTTP2Config{MaxReceiveBufferPerStream: streamWindow},
	}
	transport.Protocols.SetUnencryptedHTTP2(true)
	return &Translator{cors: origins, transport: transport}
}

// Claims reports whether r is a gRPC-Web call, or a browser's question about one.
func (t *Translator) Claims(r *http.Request) bool {
	return isPreflight(r) || r.Method == http.MethodPost && grpcwire.IsWeb(r.Header.Get("Content-Type"))
}

// Translate answers r, and reports whether the response is whole.
func (t *Translator) Translate(w http.ResponseWriter, r *http.Request) bool {
	if isPreflight(r) {
		t.cors.answerPreflight(w, r)
		return true
	}
	kind := grpcwire.Web
	if grpcwire.Is(r.Header.Get("Content-Type"), grpcwire.WebText) {
		kind = grpcwire.WebText
	}
	response, err := t.transport.RoundTrip(nativeRequest(r, kind))
	if err != nil {
		if errors.Is(r.Context().Err(), context.Canceled) {
			return false
		}
		t.cors.allow(w.Header(), r)
		faultOf(err).ServeHTTP(w, r)
		return true
	}
	defer func() { _ = response.Body.Close() }()

	header := w.Header()
	maps.Copy(header, response.Header)
	subtype, _ := grpcwire.Cut(r.Header.Get("Content-Type"), kind)
	header.Set("Content-Type", kind+subtype)
	header.Del("Content-Length")
	t.cors.allow(header, r)
	w.WriteHeader(response.StatusCode)
	if header.Get("Grpc-Status") != "" {
		return true // Trailers-Only
	}
	return relayBody(&webBody{w: w, text: kind == grpcwire.WebText}, response)
}

func faultOf(err error) *fault.Fault {
	if errors.Is(err, grpcwire.ErrText) {
		return fault.BrokenBody
	}
	return fault.Lost
}

func nativeRequest(r *http.Request, kind string) *http.Request {
	header := r.Header.Clone()
	subtype, _ := grpcwire.Cut(header.Get("Content-Type"), kind)
	header.Set("Content-Type", grpcwire.Native+subtype)
	header.Set("Te", "trailers")
	header.Set("User-Agent", header.Get("User-Agent")) // an empty one suppresses Go's
	for _, name := range [...]string{"Content-Length", "Expect", "X-Grpc-Web"} {
		header.Del(name)
	}
	path, _, _ := strings.Cut(r.RequestURI, "?")
	native := &http.Request{
		Method: http.MethodPost, URL: &url.URL{Scheme: "http", Host: "backend", Path: path},
		Host: r.Host, Header: header, Body: io.NopCloser(r.Body), ContentLength: -1,
	}
	if kind == grpcwire.WebText {
		native.Body = io.NopCloser(grpcwire.NewTextReader(r.Body))
	}
	return native.WithContext(r.Context())
}

func relayBody(body *webBody, response *http.Response) (whole bool) {
	body.flush()
	_, err := io.CopyBuffer(body, response.Body, make([]byte, 8<<10))
	if !body.scanner.Between() {
		return false
	}
	trailers := response.Trailer
	if err != nil {
		trailers = make(http.Header)
		for _, f := range faultOf(err).Trailers() {
			trailers.Set(f.Name, f.Value)
		}
	}
	var lines bytes.Buffer
	for name, values := range trailers {
		for _, value := range values {
			lines.WriteString(strings.ToLower(name) + ": " + value + "\r\n")
		}
	}
	_, err = body.Write(grpcwire.TrailerMessage(lines.Bytes()))
	return err == nil
}
