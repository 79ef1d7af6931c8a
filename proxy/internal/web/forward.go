package web

import (
	"context"
	"errors"
	"maps"
	"net/http"
	"strings"

	"github.com/splitproxy/splitproxy/proxy/internal/fault"
)

// errStale marks a failure before any byte of a response.
var errStale = errors.New("the connection closed without a response")

// forward sends the request on a pooled connection and relays the response. It
// runs on the request's own goroutine, where http.Transport would involve two
// more, and it alone decides what is sent twice.
func (x *exchange) forward() (whole bool) {
	s, ctx := x.server, x.request.Context()
	backend, reused, err := s.Pool.Get(ctx)
	if err != nil {
		return x.fail(fault.Unreachable)
	}
	for {
		err := x.use(backend)
		switch f, _ := errors.AsType[*fault.Fault](err); {
		case err == nil:
			return true
		case f != nil:
			return x.fail(f)
		case x.body != nil && x.body.broken.Load():
			return x.fail(fault.BrokenBody)
		case errors.Is(err, errLargeReply):
			s.Observer.Refused(fault.LargeReply.Limit)
			return x.fail(fault.LargeReply)
		case !errors.Is(err, errStale) || ctx.Err() != nil:
			return x.fail(fault.Lost)
		case !reused:
			s.SuspectTLS()
			return x.fail(fault.Lost)
		case !x.repeatable():
			return x.fail(fault.Lost)
		}
		// Once, on a new connection: a request that makes the backend hang up
		// would otherwise use up every idle one.
		s.Retries.Inc()
		if backend, err = s.Pool.Dial(ctx); err != nil {
			return x.fail(fault.Lost) // it may have run, so 503 is no longer true
		}
		reused = false
	}
}

// use makes one attempt, and gives the connection back to the pool.
func (x *exchange) use(backend *Backend) error {
	keepOpen := context.AfterFunc(x.request.Context(), func() { _ = backend.Close() })
	reusable, err := x.attempt(backend)
	if keepOpen() && reusable {
		backend.client = nil
		x.server.Pool.Put(backend)
	} else {
		x.server.Pool.Discard(backend)
	}
	return err
}

// repeatable reports whether the request may be sent again when a reused
// connection closes under it. An Idempotency-Key does not make it so.
func (x *exchange) repeatable() bool {
	switch x.request.Method {
	case http.MethodGet, http.MethodHead, http.MethodOptions, http.MethodTrace:
		return x.body == nil
	}
	return x.request.Method == http.MethodConnect // a WebSocket's GET
}

func (x *exchange) attempt(backend *Backend) (reusable bool, err error) {
	upload := x.send(backend)
	defer upload.abandon()
	response, err := x.awaitResponse(backend, upload)
	switch {
	case err != nil:
		return false, err
	case response.StatusCode == http.StatusSwitchingProtocols:
		return false, x.tunnel(backend, response)
	case x.request.Method == http.MethodConnect && response.StatusCode < http.StatusMultipleChoices:
		return false, fault.NotUpgraded // over HTTP/2, a 2xx would say that it had been
	case x.asksForTLS(response):
		x.server.SuspectTLS()
	}
	backend.client = x
	if err := x.relay(response); err != nil {
		return false, err
	}
	return !response.Close && upload.succeeded(), nil
}

// awaitResponse passes on informational responses, and returns the one after them.
func (x *exchange) awaitResponse(backend *Backend, upload *upload) (*http.Response, error) {
	for first := true; ; first = false {
		response, begun, err := backend.readResponse(x.request)
		switch {
		case err != nil && first && !begun:
			return nil, errStale
		case err != nil:
			return nil, err
		case response.StatusCode < http.StatusContinue:
			return nil, fault.Lost
		case response.StatusCode >= http.StatusOK || response.StatusCode == http.StatusSwitchingProtocols:
			return response, nil
		}
		if x.request.ProtoAtLeast(1, 1) {
			x.copyHeader(response)
			x.WriteHeader(response.StatusCode)
			clear(x.Header())
		}
		if response.StatusCode == http.StatusContinue {
			upload.proceed()
		}
	}
}

// asksForTLS recognises how Go's TLS servers, and Argo CD, answer plaintext.
func (x *exchange) asksForTLS(response *http.Response) bool {
	switch response.StatusCode {
	case http.StatusBadRequest:
		return !response.ProtoAtLeast(1, 1)
	case http.StatusTemporaryRedirect:
		location := response.Header.Get("Location")
		return strings.HasPrefix(location, "https://") && strings.HasSuffix(location, x.request.RequestURI)
	}
	return false
}

func (x *exchange) copyHeader(response *http.Response) {
	removeHopByHop(response.Header)
	maps.Copy(x.Header(), response.Header)
}

func (x *exchange) relay(response *http.Response) error {
	header := x.Header()
	header["Content-Type"], header["Date"] = nil, nil // or net/http invents them
	x.copyHeader(response)
	for name := range response.Trailer {
		header.Add("Trailer", name)
	}
	x.WriteHeader(response.StatusCode)

	err := copyBody(response.Body, func(p []byte, last bool) (err error) {
		if last {
			x.lastBytes()
		}
		if len(p) > 0 {
			_, err = x.Write(p)
		}
		return err
	})
	if err == nil && len(response.Trailer) > 0 {
		x.Flush() // or net/http gives a short body a length, and drops its trailers
		delete(header, "Trailer")
		for name, values := range response.Trailer {
			delete(header, name)
			header[http.TrailerPrefix+name] = values
		}
	}
	return err
}

var hopByHop = [...]string{"Connection", "Keep-Alive", "Proxy-Connection", "Te", "Transfer-Encoding", "Upgrade"}

func removeHopByHop(header http.Header) {
	wantsTrailers := len(header["Te"]) > 0 && strings.Contains(strings.ToLower(header["Te"][0]), "trailers")
	for _, value := range header["Connection"] {
		for name := range strings.SplitSeq(value, ",") {
			header.Del(strings.TrimSpace(name))
		}
	}
	for _, name := range hopByHop {
		delete(header, name)
	}
	if wantsTrailers {
		header["Te"] = []string{"trailers"}
	}
}
