// Package oneport serves gRPC and web on one listener the way Argo CD does:
// the protocol is chosen once for each connection, from its first request.
// It is the kind of server that splitproxy exists for, and stands behind the
// demo, the tests and the benchmark.
package oneport

import (
	"context"
	"net"
	"net/http"
	"sync"

	"github.com/soheilhy/cmux"
	"google.golang.org/grpc"
)

// Server is a gRPC server and a web server that share a listener.
type Server struct {
	listener net.Listener
	mux      cmux.CMux
	grpc     *grpc.Server
	web      *http.Server
}

// Start serves on listener until Close or Shutdown.
func Start(listener net.Listener, grpcServer *grpc.Server, web *http.Server) *Server {
	mux := cmux.New(listener)
	webConns := mux.Match(cmux.HTTP1Fast("PATCH"))
	grpcConns := mux.MatchWithWriters(cmux.HTTP2MatchHeaderFieldSendSettings("content-type", "application/grpc"))
	// Each Serve ends with the error of the closed listener, which says nothing new.
	go func() { _ = web.Serve(webConns) }()
	go func() { _ = grpcServer.Serve(grpcConns) }()
	go func() { _ = mux.Serve() }()
	return &Server{listener: listener, mux: mux, grpc: grpcServer, web: web}
}

// Shutdown stops accepting, lets open requests finish until ctx ends, and then
// closes what remains.
func (s *Server) Shutdown(ctx context.Context) {
	stop := context.AfterFunc(ctx, s.Close)
	defer stop()
	s.mux.Close()
	var stopping sync.WaitGroup
	stopping.Go(s.grpc.GracefulStop)
	stopping.Go(func() { _ = s.web.Shutdown(ctx) })
	stopping.Wait()
}

// Close drops the listener and every connection at once, as a crash would.
func (s *Server) Close() {
	_ = s.listener.Close()
	s.mux.Close()
	_ = s.web.Close()
	s.grpc.Stop()
}
