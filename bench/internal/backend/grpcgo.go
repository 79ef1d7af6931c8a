package backend

import (
	"crypto/tls"
	"errors"
	"io"
	"net"
	"net/http"
	"net/netip"

	"google.golang.org/grpc"
	"google.golang.org/protobuf/types/known/wrapperspb"

	"github.com/splitproxy/splitproxy/bench/internal/service"
	"github.com/splitproxy/splitproxy/internal/oneport"
)

// GRPCGo serves for ever with grpc-go and net/http on one port, as Argo CD does.
func GRPCGo(address netip.AddrPort, secure *tls.Config) error {
	listener, err := net.Listen("tcp", address.String())
	if err != nil {
		return err
	}
	if secure != nil {
		listener = tls.NewListener(listener, secure)
	}
	// Workers keep their grown stacks from call to call.
	server := grpc.NewServer(grpc.NumStreamWorkers(64))
	server.RegisterService(&grpc.ServiceDesc{
		ServiceName: service.Name,
		Streams: []grpc.StreamDesc{
			{StreamName: "Say", Handler: echo, ClientStreams: true, ServerStreams: true},
			{StreamName: "Chat", Handler: echo, ClientStreams: true, ServerStreams: true},
			{StreamName: "Download", Handler: download, ServerStreams: true},
		},
	}, nil)
	oneport.Start(listener, server, &http.Server{Handler: http.HandlerFunc(page)})
	select {}
}

func echo(_ any, stream grpc.ServerStream) error {
	for {
		var message wrapperspb.BytesValue
		if err := stream.RecvMsg(&message); errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return err
		}
		if err := stream.SendMsg(&message); err != nil {
			return err
		}
	}
}

func download(_ any, stream grpc.ServerStream) error {
	for {
		if err := stream.SendMsg(wrapperspb.Bytes(service.Chunk)); err != nil {
			return err
		}
	}
}

func page(w http.ResponseWriter, _ *http.Request) {
	w.Header().Set("Content-Type", pageType)
	_, _ = w.Write(service.Page)
}
