// Package demo is a small server that shares one port between gRPC and web as
// Argo CD does, and a tour that calls it through a running proxy.
package demo

import (
	"context"
	"fmt"
	"net"
	"net/http"
	"strings"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/health"
	"google.golang.org/grpc/health/grpc_health_v1"
	"google.golang.org/grpc/reflection"

	"github.com/splitproxy/splitproxy/internal/oneport"
)

// sawHeader carries, in every reply, the server's account of the request.
const sawHeader = "x-server-saw"

// Start serves the demo on listener until the returned server is stopped.
func Start(listener net.Listener) *oneport.Server {
	registerEchoDescriptor()
	grpcServer := grpc.NewServer()
	grpcServer.RegisterService(&echoService, nil)
	grpc_health_v1.RegisterHealthServer(grpcServer, health.NewServer())
	reflection.Register(grpcServer)

	// Event streams never end by themselves, and would hold up a shutdown.
	running, endStreams := context.WithCancel(context.Background())
	web := &http.Server{
		Handler:           webHandler(),
		ReadHeaderTimeout: 10 * time.Second,
		BaseContext:       func(net.Listener) context.Context { return running },
	}
	web.RegisterOnShutdown(endStreams)
	return oneport.Start(listener, grpcServer, web)
}

func describe(protocol, request string, forwardedFor []string) string {
	if len(forwardedFor) == 0 {
		return fmt.Sprintf("%s %s, direct", protocol, request)
	}
	return fmt.Sprintf("%s %s, for %s", protocol, request, strings.Join(forwardedFor, ", "))
}
