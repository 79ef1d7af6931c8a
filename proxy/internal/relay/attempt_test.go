package relay_test

import (
	"io"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/splitproxy/splitproxy/proxy/internal/budget"
	"github.com/splitproxy/splitproxy/proxy/internal/fault"
	"github.com/splitproxy/splitproxy/proxy/internal/stream"
)

func TestWaitingRequestIsKeptWhole(t *testing.T) {
	run(t, func(_ *testing.T, f *fixture) {
		f.pool.err = stream.ErrNoRoom
		client := f.start(f.web, "POST /upload")
		client.sends("body", false)
		client.sendsTrailer("x-sum", "1")
		client.hangsUp()
		client.want()
		f.pool.makeRoom()
		f.pool.attempt().want("POST /upload", "<body>", "trailers x-sum 1", "hang-up")
	})
}

func TestOfferWithNoRoomLeavesARequestWaiting(t *testing.T) {
	run(t, func(t *testing.T, f *fixture) {
		f.pool.err = stream.ErrNoRoom
		f.start(f.web, "GET /")
		if f.pool.waiting[0].Offer(f.pool) {
			t.Error("the request stopped waiting")
		}
		f.pool.makeRoom()
		f.pool.attempt().want("GET / end")
	})
}

func TestRequestThatLeftTheLineIsNeverSent(t *testing.T) {
	run(t, func(t *testing.T, f *fixture) {
		f.pool.err = stream.ErrNoRoom
		client := f.start(f.web, "GET /")
		waiter := f.pool.waiting[0]
		client.closes(io.EOF)

		// A pool may call a waiter just after it has left.
		f.pool.err = nil
		if !waiter.Offer(f.pool) {
			t.Error("the request still waits")
		}
		waiter.Fail(io.EOF)
		client.want()
	})
}

func TestABackendThatHasGoneLeavesNoReply(t *testing.T) {
	run(t, func(_ *testing.T, f *fixture) {
		page, backend := f.open(f.web, "POST /")
		backend.closes(errGone)
		page.want("reset vanished")

		f.pool.err = stream.ErrNoRoom
		page = f.start(f.web, "POST /")
		f.pool.waiting[0].Fail(errGone)
		page.want("reset vanished")

		call := f.start(f.grpc, "POST /")
		f.pool.waiting[0].Fail(errGone)
		call.want("reset refused")
	})
}

// 503 promises that the backend has not seen the request.
func TestFailedDialIs503OnlyForARequestThatWasNeverSent(t *testing.T) {
	run(t, func(_ *testing.T, f *fixture) {
		client, backend := f.open(f.web, "GET /")
		backend.closes(stream.ErrStale)
		f.pool.waiting[0].Fail(io.EOF)
		client.wantPage("502", fault.Unreachable)

		f.pool.err = stream.ErrNoRoom
		client = f.start(f.web, "GET /")
		f.pool.waiting[0].Fail(io.EOF)
		client.wantPage("503", fault.Unreachable)
	})
}

func TestWaitingUploadGivesWayWhenTheBudgetIsOverdrawn(t *testing.T) {
	run(t, func(_ *testing.T, f *fixture) {
		f.pool.err = stream.ErrNoRoom
		client := f.start(f.web, "POST /")
		client.sends(strings.Repeat("x", budgetSize+1), false)
		time.Sleep(budget.Stall)
		synctest.Wait()
		client.wantPage("503", fault.BufferBudget)
	})
}

func TestRetriedBytesAreCreditedOnce(t *testing.T) {
	run(t, func(_ *testing.T, f *fixture) {
		client, first := f.open(f.grpc, "POST /call")
		client.sends("0123456789", true)
		first.takes(6)
		client.want("credit 6")
		first.closes(stream.ErrRefused)

		second := f.pool.attempt()
		second.want("POST /call", "<0123456789> end")
		first.takes(4)
		second.takes(5)
		client.want()
		second.takes(5)
		client.want("credit 4")
		f.wantMetric(1, "pool_retries_total")
	})
}

func TestRefusedCallIsHandedBackAfterFiveAttempts(t *testing.T) {
	run(t, func(_ *testing.T, f *fixture) {
		client := f.start(f.grpc, "POST /call")
		for range 5 {
			client.want()
			f.pool.attempt().closes(stream.ErrRefused)
		}
		client.want("reset refused")
	})
}

func TestCallIsKeptForARetryUpTo64KiB(t *testing.T) {
	run(t, func(_ *testing.T, f *fixture) {
		client, backend := f.open(f.grpc, "POST /call")
		client.sends(strings.Repeat("x", 64<<10), false)
		backend.closes(stream.ErrRefused)
		backend = f.pool.attempt()

		client.sends("x", false)
		backend.closes(stream.ErrRefused)
		client.want("reset refused")
	})
}

func TestGETOnAStaleConnectionGoesOnceMoreOnANewOne(t *testing.T) {
	run(t, func(t *testing.T, f *fixture) {
		client, backend := f.open(f.web, "GET /page")
		backend.closes(stream.ErrStale)
		if len(f.pool.opened) > 0 {
			t.Fatal("the retry took another idle connection")
		}
		f.pool.makeRoom()
		backend = f.pool.attempt()
		backend.want("GET /page end")
		backend.closes(stream.ErrStale)
		client.wantPage("502", fault.Lost)
	})
}

func TestWhatMayHaveRunIsNotSentAgain(t *testing.T) {
	run(t, func(_ *testing.T, f *fixture) {
		client, backend := f.open(f.web, "POST /")
		backend.closes(stream.ErrStale)
		client.wantPage("502", fault.Lost)

		client, backend = f.open(f.web, "GET /")
		backend.closes(stream.ErrUnanswered)
		client.wantPage("502", fault.Lost)

		client, backend = f.open(f.grpc, "POST /call")
		backend.closes(stream.ErrStale)
		client.want("200 grpc-status 14 end")
	})
}

type faultyPool struct{ stream.Pool }

func (faultyPool) Open(*stream.Batch, *stream.Head, bool, stream.Handler) (stream.Stream, error) {
	panic("on a dial's goroutine")
}

func TestAPanicInAnOfferBreaksOneRequest(t *testing.T) {
	run(t, func(t *testing.T, f *fixture) {
		f.pool.err = stream.ErrNoRoom
		client := f.start(f.web, "POST /")
		if !f.pool.waiting[0].Offer(faultyPool{}) {
			t.Error("the request would be offered another connection")
		}
		client.want("reset broken")
	})
}
