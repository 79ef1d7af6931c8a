package backend_test

import (
	"context"
	"crypto/tls"
	"errors"
	"net/netip"
	"runtime"
	"slices"
	"syscall"
	"testing"
	"time"

	"github.com/splitproxy/splitproxy/internal/testkit"
	"github.com/splitproxy/splitproxy/pool"
	"github.com/splitproxy/splitproxy/proxy/internal/backend"
)

// inEachPool runs test with a function that sends a request to that pool.
func inEachPool(t *testing.T, test func(t *testing.T, f *fixture, sendBy func(backend.Route) *request)) {
	for _, name := range []string{"h2c", "http1"} {
		t.Run(name, func(t *testing.T) {
			run(t, func(t *testing.T, f *fixture) {
				test(t, f, func(route backend.Route) *request {
					_, grpc, web := f.client(route)
					if name == "h2c" {
						return send(grpc, call("/a", native))
					}
					return send(web, get("/"))
				})
			})
		})
	}
}

func TestRefusedDialFailsItsRequest(t *testing.T) {
	inEachPool(t, func(t *testing.T, f *fixture, sendBy func(backend.Route) *request) {
		testkit.Check(t, f.listener.Close())
		sendBy(backend.Route{}).wantEnd(t, syscall.ECONNREFUSED)
	})
}

func TestDialIsGivenUpAfterAMinute(t *testing.T) {
	inEachPool(t, func(t *testing.T, f *fixture, sendBy func(backend.Route) *request) {
		f.beforeDial = func(ctx context.Context) error {
			<-ctx.Done()
			return ctx.Err()
		}
		sent := sendBy(backend.Route{})
		time.Sleep(time.Minute - time.Millisecond)
		if ended, err := sent.settled(); ended {
			t.Fatalf("gave up too soon: %v", err)
		}
		time.Sleep(time.Millisecond)
		sent.wantEnd(t, context.DeadlineExceeded)
	})
}

func TestPanicInADialCostsOneRequest(t *testing.T) {
	inEachPool(t, func(t *testing.T, f *fixture, sendBy func(backend.Route) *request) {
		f.beforeDial = func(context.Context) error { panic("in a dial") }
		sendBy(backend.Route{}).wantFailure(t)
		if len(f.unproven) != 1 {
			t.Errorf("the panic was reported %d times", len(f.unproven))
		}
		f.beforeDial = nil
		sendBy(backend.Route{})
		f.wantDials(1)
	})
}

func TestCloseEndsWhatIsOpenAndRefusesEvenNewRoutes(t *testing.T) {
	inEachPool(t, func(t *testing.T, f *fixture, sendBy func(backend.Route) *request) {
		sent := sendBy(backend.Route{})
		f.Close()
		sent.wantFailure(t)
		sendBy(backend.Route{}).wantEnd(t, pool.ErrClosed)
		sendBy(backend.Route{Version: tls.VersionTLS13}).wantEnd(t, pool.ErrClosed)
	})
}

func TestOnlyEqualRoutesShareAConnection(t *testing.T) {
	run(t, func(t *testing.T, f *fixture) {
		routes := []backend.Route{{}, {Version: tls.VersionTLS13}, {Source: netip.MustParseAddr("127.0.0.6")}}
		var servers []webServer
		for _, route := range routes {
			_, _, web := f.client(route)
			servers = append(servers, f.leaveIdle(web))
		}
		for i, route := range routes {
			_, _, web := f.client(route)
			send(web, get("/again"))
			servers[i].answer("/again")
		}
		if !slices.Equal(f.dialled, routes) {
			t.Errorf("dialled for %v, want %v", f.dialled, routes)
		}
	})
}

func TestRoutesPastTheLimitGiveUpTheirSource(t *testing.T) {
	run(t, func(t *testing.T, f *fixture) {
		source := netip.MustParseAddr("127.0.1.0")
		for range 64 * runtime.GOMAXPROCS(0) {
			f.client(backend.Route{Source: source})
			source = source.Next()
		}
		_, _, web := f.client(backend.Route{Source: source, Version: tls.VersionTLS13})
		f.leaveIdle(web)
		if want := (backend.Route{Source: backend.Stranger, Version: tls.VersionTLS13}); f.dialled[0] != want {
			t.Errorf("dialled for %v, want %v", f.dialled[0], want)
		}
	})
}

func TestAConnectStreamThatCannotWaitHasNothingToLeave(t *testing.T) {
	run(t, func(t *testing.T, f *fixture) {
		session, _, _ := f.client(backend.Route{})
		f.Close()
		leave, err := session.Connect(get("/")).Wait(new(request))
		if leave != nil || !errors.Is(err, pool.ErrClosed) {
			t.Errorf("got %v, and a way to leave: %t", err, leave != nil)
		}
	})
}
