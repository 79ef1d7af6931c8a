package backend

import (
	"crypto/tls"
	"net"
	"net/http"
	"net/netip"
	"runtime"
	"slices"
	"strconv"
	"sync/atomic"

	"golang.org/x/sys/unix"
	"google.golang.org/grpc"
	"google.golang.org/protobuf/types/known/wrapperspb"

	"github.com/splitproxy/splitproxy/bench/internal/service"
	"github.com/splitproxy/splitproxy/internal/oneport"
)

// GRPCGo serves for ever with grpc-go and net/http on one port, as Argo CD does.
// If crowded, it shares a core with the ingress and the generator.
func GRPCGo(address netip.AddrPort, secure *tls.Config, crowded bool) error {
	listener, err := net.Listen("tcp", address.String())
	if err != nil {
		return err
	}
	if secure != nil {
		listener = tls.NewListener(listener, secure)
	}
	// Workers keep their grown stacks from call to call.
	server := grpc.NewServer(grpc.NumStreamWorkers(64))
	events := new(topic)
	events.next.Store(new(make(chan struct{})))
	server.RegisterService(&grpc.ServiceDesc{
		ServiceName: service.Name,
		Streams: []grpc.StreamDesc{
			{StreamName: "Say", Handler: say},
			{StreamName: "Watch", Handler: events.watch, ClientStreams: true, ServerStreams: true},
			{StreamName: "Publish", Handler: events.publish},
		},
	}, nil)
	web := http.NewServeMux()
	web.HandleFunc(service.PagePath, page)
	web.HandleFunc(service.FilePath, func(w http.ResponseWriter, _ *http.Request) { file(w, crowded) })
	oneport.Start(listener, server, &http.Server{Handler: web})
	select {}
}

func say(_ any, stream grpc.ServerStream) error {
	var message wrapperspb.BytesValue
	if err := stream.RecvMsg(&message); err != nil {
		return err
	}
	return stream.SendMsg(&message)
}

// topic wakes every watch by closing next.
type topic struct{ next atomic.Pointer[chan struct{}] }

func (t *topic) watch(_ any, stream grpc.ServerStream) error {
	var message wrapperspb.BytesValue
	if err := stream.RecvMsg(&message); err != nil {
		return err
	}
	for {
		event := *t.next.Load()
		if err := stream.SendMsg(&message); err != nil {
			return err
		}
		select {
		case <-event:
		case <-stream.Context().Done():
			return nil
		}
	}
}

func (t *topic) publish(_ any, stream grpc.ServerStream) error {
	close(*t.next.Swap(new(make(chan struct{}))))
	return say(nil, stream)
}

func page(w http.ResponseWriter, _ *http.Request) {
	w.Header().Set("Content-Type", pageType)
	_, _ = w.Write(service.Page)
}

// file gives way to all else on a crowded core. A real server has other cores for
// its other requests, and their wait here would hide their wait in the subject.
func file(w http.ResponseWriter, crowded bool) {
	if crowded {
		runtime.GOMAXPROCS(2)
		runtime.LockOSThread() // the thread ends with the connection
		if err := unix.SchedSetAttr(0, &unix.SchedAttr{Policy: unix.SCHED_IDLE}, 0); err != nil {
			http.Error(w, err.Error(), http.StatusInternalServerError)
			return
		}
	}
	w.Header().Set("Content-Type", pageType)
	w.Header().Set("Content-Length", strconv.Itoa(service.FileSize))
	for {
		for part := range slices.Chunk(service.File, 64<<10) {
			if _, err := w.Write(part); err != nil {
				return
			}
			// Behind a fast reader this never blocks, and for 10 ms no thread would look for
			// other requests. To yield wakes one that does.
			runtime.Gosched()
		}
	}
}
