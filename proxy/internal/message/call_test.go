package message

import (
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"go.uber.org/zap"
	"go.uber.org/zap/zaptest/observer"
	"google.golang.org/grpc/codes"

	"github.com/splitproxy/splitproxy/internal/testkit"
	"github.com/splitproxy/splitproxy/proxy/internal/budget"
	"github.com/splitproxy/splitproxy/proxy/internal/fault"
	"github.com/splitproxy/splitproxy/proxy/internal/grpcwire"
	"github.com/splitproxy/splitproxy/proxy/internal/observe"
	"github.com/splitproxy/splitproxy/proxy/internal/stream"
)

var hello = testkit.Message([]byte("hello"))

// ends is the relay and the backend on the two sides of one call.
type ends struct {
	stream.Pool
	stream.Stream
	stream.Handler
	call  *call
	armed atomic.Value // the place at which to panic, once
	stall bool         // nothing that is written leaves

	timeout            string
	requests, replies  []byte
	credited           int
	finished, wasReset bool
	trailers           string
	closed             bool
	err                error
}

func (e *ends) pass(place string) {
	if e.armed.CompareAndSwap(place, "") {
		panic("a fault in " + place)
	}
}

func (e *ends) Open(_ *stream.Batch, head *stream.Head, _ bool, handler stream.Handler) (stream.Stream, error) {
	e.call, e.timeout = handler.(*call), head.Fields.Get("grpc-timeout")
	return e, nil
}

func (e *ends) WriteData(b *stream.Batch, p []byte, end bool) {
	e.pass("sending a request")
	if e.requests, e.finished = append(e.requests, p...), end; !e.stall && !end {
		b.Sent(e.call, e, len(p))
	}
}

func (e *ends) OnData(b *stream.Batch, s stream.Stream, p []byte, _ bool) {
	e.pass("sending a reply")
	if e.replies = append(e.replies, p...); !e.stall {
		s.Release(b, len(p))
	}
}

func (e *ends) OnSent(_ *stream.Batch, _ stream.Stream, n int) {
	e.pass("receiving a request")
	e.credited += n
}

func (e *ends) OnTrailers(_ *stream.Batch, _ stream.Stream, trailers stream.Fields) {
	e.pass("the handler")
	e.trailers = strings.Clone(trailers.Get("grpc-status"))
}

func (e *ends) Release(*stream.Batch, int)                            { e.pass("receiving a reply") }
func (e *ends) Reset(*stream.Batch, stream.Reason)                    { e.wasReset = true }
func (*ends) OnHead(*stream.Batch, stream.Stream, *stream.Head, bool) {}
func (e *ends) OnClose(_ *stream.Batch, _ stream.Stream, err error)   { e.closed, e.err = true, err }

func newPath(log *zap.Logger) *Path {
	const size = 1 << 20
	return New(size, budget.New(size), budget.New(size), observe.New(log, false, false))
}

// open waits so long for a connection, and has the backend begin its response.
func open(t *testing.T, p *Path, wait time.Duration, fields ...stream.Field) *ends {
	e, head := new(ends), &stream.Head{Fields: fields}
	pool, _ := p.Toward(e, head)
	time.Sleep(wait)
	_, err := pool.Open(nil, head, false, e)
	testkit.Check(t, err)
	e.call.OnHead(nil, e, &stream.Head{Status: 200, Fields: stream.Fields{{Name: "content-type", Value: grpcwire.Native}}}, false)
	t.Cleanup(func() {
		e.call.cancel(nil)
		synctest.Wait()
	})
	return e
}

func (e *ends) request(p []byte, end bool) {
	e.call.WriteData(nil, p, end)
	synctest.Wait()
}

func (e *ends) reply(p []byte) {
	e.call.OnData(nil, e, p, false)
	synctest.Wait()
}

func (e *ends) finish() {
	e.call.OnTrailers(nil, e, stream.Fields{{Name: "grpc-status", Value: "0"}})
	e.call.OnClose(nil, e, nil)
	synctest.Wait()
}

func TestAPanicEndsOneCallAndIsLogged(t *testing.T) {
	for _, place := range []string{"the handler", "receiving a request", "sending a request", "receiving a reply", "sending a reply"} {
		t.Run(place, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				core, logs := observer.New(zap.ErrorLevel)
				p := newPath(zap.New(core))
				neighbour, victim := open(t, p, 0), open(t, p, 0)
				victim.armed.Store(place)
				for _, e := range []*ends{victim, neighbour} {
					e.request(hello, false)
					e.reply(hello)
					e.finish()
				}
				if !victim.closed || fault.OfBackend(victim.err).Code != codes.Internal {
					t.Errorf("the call ended with %v, want Internal", victim.err)
				}
				if string(neighbour.replies) != string(hello) || neighbour.trailers != "0" || neighbour.err != nil {
					t.Errorf("its neighbour got %q and %v", neighbour.replies, neighbour.err)
				}
				lines := logs.All()
				if len(lines) != 1 {
					t.Fatalf("the log has %v, want one line", lines)
				}
				if fields := lines[0].ContextMap(); fields["error"] != "panic: a fault in "+place || !strings.Contains(fields["stack"].(string), "call_test.go") {
					t.Errorf("the log has %v, want the panic and its stack", fields)
				}
			})
		})
	}
}

func TestAMessageGoesOnlyWholeAndHoldsBackTheNext(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		e := open(t, newPath(zap.NewNop()), 0)
		e.stall = true
		want := func(sent, credited int) {
			t.Helper()
			if synctest.Wait(); len(e.requests) != sent || e.credited != credited {
				t.Fatalf("%d bytes are sent and %d credited, want %d and %d", len(e.requests), e.credited, sent, credited)
			}
		}
		e.request(hello[:7], false)
		want(0, 7)
		e.request(hello[7:], false)
		e.request(hello, false)
		want(len(hello), len(hello))
		e.call.OnSent(nil, e, len(hello))
		want(2*len(hello), 2*len(hello))
	})
}

func TestAFailureFollowsTheWholeMessagesBeforeIt(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := newPath(zap.NewNop())
		e := open(t, p, 0)
		e.stall = true
		e.reply([]byte(strings.Repeat(string(hello), 3))[:2*len(hello)+7])
		e.call.OnClose(nil, e, stream.ErrClosed)
		for range 2 {
			if synctest.Wait(); e.closed {
				t.Fatalf("the failure came after %d bytes", len(e.replies))
			}
			e.call.Release(nil, len(hello))
		}
		if synctest.Wait(); len(e.replies) != 2*len(hello) || fault.OfBackend(e.err) != fault.Lost || p.buffers.Held() != 0 {
			t.Errorf("got %d bytes and %v, with %d still charged", len(e.replies), e.err, p.buffers.Held())
		}
	})
}

func TestABodyThatEndsInsideAMessageIsPassedOnAsItCame(t *testing.T) {
	for _, cut := range []int{3, 7} {
		synctest.Test(t, func(t *testing.T) {
			e := open(t, newPath(zap.NewNop()), 0)
			e.request(hello[:cut], true)
			e.reply(hello[:cut])
			if e.finish(); len(e.requests) != cut || !e.finished || len(e.replies) != cut || e.trailers != "0" {
				t.Errorf("of %d bytes each, the backend got %q and the client %q", cut, e.requests, e.replies)
			}
		})
	}
}

func TestACompressedMessageThatCannotBeMeasuredIsRefused(t *testing.T) {
	for _, encoding := range []string{"identity", "gzip"} {
		synctest.Test(t, func(t *testing.T) {
			e := open(t, newPath(zap.NewNop()), 0, stream.Field{Name: "grpc-encoding", Value: encoding})
			if e.request(append([]byte{1}, hello[1:]...), false); len(e.requests) > 0 || !e.wasReset || fault.OfBackend(e.err) != fault.NotGzip {
				t.Errorf("under %s, the backend got %q and the client %v", encoding, e.requests, e.err)
			}
		})
	}
}

func TestTheDeadlineCountsTheWaitForAConnection(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		e := open(t, newPath(zap.NewNop()), time.Second, stream.Field{Name: "grpc-timeout", Value: "3S"})
		time.Sleep(2*time.Second - time.Millisecond)
		if synctest.Wait(); e.timeout != "2000000u" || e.call.ctx.Err() != nil {
			t.Errorf("the backend was given %q, and the call has ended with %v", e.timeout, e.call.ctx.Err())
		}
		time.Sleep(time.Millisecond)
		if synctest.Wait(); fault.OfBackend(e.err) != fault.Expired || !e.wasReset {
			t.Errorf("at its deadline the call has ended with %v", e.err)
		}
	})
}

// stream.Handler lets OnClose overtake data that was already being delivered.
func TestDataBehindTheCloseDoesNotUndoIt(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		e := open(t, newPath(zap.NewNop()), 0)
		e.stall = true
		e.reply(hello)
		e.call.OnClose(nil, e, stream.LimitBudget)
		e.reply(hello[:7])
		e.call.Release(nil, len(hello))
		if synctest.Wait(); !e.closed {
			t.Error("the relay is never told that the backend's stream has closed")
		}
	})
}

// lateEnds holds the request's goroutine inside a message until the call is ending.
type lateEnds struct {
	*ends
	ending chan struct{}
}

func (l lateEnds) OnSent(*stream.Batch, stream.Stream, int) { <-l.ending }

func (l lateEnds) Reset(*stream.Batch, stream.Reason) {
	close(l.ending)
	time.Sleep(time.Millisecond)
}

func (l lateEnds) Open(b *stream.Batch, head *stream.Head, end bool, handler stream.Handler) (stream.Stream, error) {
	_, err := l.ends.Open(b, head, end, handler)
	return l, err
}

func TestAStatusSurvivesARequestThatIsStillArriving(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		l, head := lateEnds{new(ends), make(chan struct{})}, new(stream.Head)
		pool, _ := newPath(zap.NewNop()).Toward(l, head)
		_, err := pool.Open(nil, head, false, l)
		testkit.Check(t, err)
		l.request(hello, false)
		l.finish()
		time.Sleep(time.Second)
		if synctest.Wait(); l.trailers != "0" || l.err != nil {
			t.Errorf("the client got status %q and error %v", l.trailers, l.err)
		}
	})
}

// The bubble fails if a goroutine is left waiting, with its message.
func TestACancelledCallDoesNotWaitForTheInflater(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := newPath(zap.NewNop())
		<-p.inflater
		e := open(t, p, 0, stream.Field{Name: "grpc-encoding", Value: "gzip"})
		e.request(append([]byte{1}, hello[1:]...), false)
		e.call.Reset(nil, stream.Cancelled)
		if synctest.Wait(); !e.closed || p.buffers.Held() != 0 {
			t.Errorf("the call has ended with %v, and holds %d bytes", e.err, p.buffers.Held())
		}
	})
}
