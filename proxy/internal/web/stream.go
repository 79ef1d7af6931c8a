package web

import (
	"cmp"
	"context"
	"errors"
	"io"
	"net/http"
	"net/url"
	"strconv"
	"strings"
	"sync"

	"golang.org/x/net/http2"

	"github.com/splitproxy/splitproxy/proxy/internal/budget"
	"github.com/splitproxy/splitproxy/proxy/internal/fault"
	"github.com/splitproxy/splitproxy/proxy/internal/h2"
	"github.com/splitproxy/splitproxy/proxy/internal/observe"
	"github.com/splitproxy/splitproxy/proxy/internal/origin"
)

// ServeStream answers a web request that has arrived over HTTP/2. It does not wait.
func (s *Server) ServeStream(b *h2.Batch, hs *h2.Stream, request h2.Request, client *origin.Client) {
	if refusal := s.admit(client, request.Over); refusal != nil {
		s.refuseStream(b, hs, request.Fields, client, refusal)
		return
	}
	ctx, cancel := context.WithCancel(s.ctx)
	st := &stream{server: s, h2: hs, ctx: ctx, cancel: cancel, gotEnd: request.End}
	st.changed.L = &st.mu
	st.request = newRequest(request).WithContext(ctx)
	st.request.Body = st
	st.headCost = max(0, request.Fields.Size()+headerLineCost*len(request.Fields)-freeHeadCost)
	st.held.Open(s.Budget, hs)
	st.held.Set(st.headCost)
	hs.Handle(st)
	go st.serve(client)
}

// refuseStream answers without a goroutine, since a limit has just denied one.
func (s *Server) refuseStream(b *h2.Batch, hs *h2.Stream, request h2.Fields, client *origin.Client, f *fault.Fault) {
	contentType, method := request.Get("content-type"), request.Get(":method")
	protocol := protocolOf(contentType, request.Get(":protocol") != "")
	status, header, body := f.Web(contentType, request.Get("accept"))
	if method == http.MethodHead {
		body = nil
	}
	hs.WriteHeaders(b, append(h2.Fields{{Name: ":status", Value: strconv.Itoa(status)}}, header...), len(body) == 0)
	hs.WriteData(b, body, true)
	result := observe.Result(status)
	if protocol == observe.GRPCWeb {
		result = observe.Result(f.Code)
	}
	s.Observer.Begin(client, protocol, method, request.Get(":path")).End(result)
}

// newRequest leaves the URL empty: the target is forwarded, never interpreted.
func newRequest(request h2.Request) *http.Request {
	fields := request.Fields
	r := &http.Request{
		Method: fields.Get(":method"), RequestURI: fields.Get(":path"), URL: &url.URL{},
		Proto: "HTTP/2.0", ProtoMajor: 2,
		Host:   cmp.Or(fields.Get(":authority"), fields.Get("host")),
		Header: make(http.Header, len(fields)),
	}
	for _, f := range fields {
		if f.Name[0] != ':' || f.Name == ":protocol" {
			r.Header.Add(f.Name, f.Value)
		}
	}
	if cookies := r.Header["Cookie"]; len(cookies) > 1 {
		r.Header.Set("Cookie", strings.Join(cookies, "; "))
	}
	if !request.End && r.Method != http.MethodConnect {
		length, err := strconv.ParseInt(fields.Get("content-length"), 10, 64)
		if r.ContentLength = length; err != nil {
			r.ContentLength = -1
		}
	}
	return r
}

// stream makes an h2.Stream, which never waits, into a body and a writer that do.
type stream struct {
	server   *Server
	h2       *h2.Stream
	request  *http.Request
	ctx      context.Context
	cancel   context.CancelFunc
	headCost int

	mu       sync.Mutex
	changed  sync.Cond
	body     budget.Queue
	held     budget.Account
	trailers http.Header
	gotEnd   bool
	stopped  bool // the body is no longer wanted
	unsent   int
	closed   bool
}

func (st *stream) serve(client *origin.Client) {
	w := &streamWriter{stream: st, header: make(http.Header), remaining: -1}
	if st.server.newExchange(w, st.request, client).serve(nil) {
		w.finish()
	} else {
		st.h2.Reset(&w.batch, http2.ErrCodeInternal)
		w.batch.Flush()
	}
	_ = st.Close()
	st.cancel()
}

// update changes the stream's state, and wakes whoever waits on it.
func (st *stream) update(change func()) {
	st.mu.Lock()
	defer st.mu.Unlock()
	change()
	st.charge()
	st.changed.Broadcast()
}

func (st *stream) charge() {
	if st.stopped {
		st.body.Clear()
		st.held.Set(0)
	} else {
		st.held.Set(st.headCost + st.body.Size())
	}
}

func (st *stream) OnHeaders(_ *h2.Batch, _ *h2.Stream, fields h2.Fields, _ bool) {
	st.update(func() {
		st.gotEnd, st.trailers = true, make(http.Header)
		st.headCost += fields.Size()
		for _, f := range fields {
			st.trailers.Add(f.Name, f.Value)
		}
	})
}

func (st *stream) OnData(_ *h2.Batch, _ *h2.Stream, p []byte, end bool) {
	st.update(func() {
		st.body.Append(p)
		st.gotEnd = end
	})
}

func (st *stream) OnSent(_ *h2.Batch, _ *h2.Stream, n int) {
	st.update(func() { st.unsent -= n })
}

func (st *stream) OnClose(_ *h2.Batch, _ *h2.Stream, err error) {
	if errors.Is(err, h2.LimitBudget) {
		st.server.Observer.Refused(fault.BufferBudget.Limit)
	}
	if err != nil {
		st.cancel()
	}
	st.update(func() { st.closed, st.stopped = true, st.stopped || err != nil })
}

// Read reads the request's body.
func (st *stream) Read(p []byte) (int, error) {
	n, err := st.take(p)
	var b h2.Batch
	st.h2.Release(&b, n)
	b.Flush()
	return n, err
}

func (st *stream) take(p []byte) (n int, err error) {
	st.mu.Lock()
	defer st.mu.Unlock()
	for st.body.Len() == 0 && !st.gotEnd && !st.stopped {
		st.changed.Wait()
	}
	if st.stopped {
		return 0, http.ErrBodyReadAfterClose
	}
	for n < len(p) && st.body.Len() > 0 {
		copied := copy(p[n:], st.body.Front())
		st.body.Discard(copied)
		n += copied
	}
	st.charge()
	if st.gotEnd && st.body.Len() == 0 {
		st.request.Trailer = st.trailers
		err = io.EOF
	}
	return n, err
}

// Close discards the rest of the request's body.
func (st *stream) Close() error {
	st.update(func() { st.stopped = true })
	return nil
}
