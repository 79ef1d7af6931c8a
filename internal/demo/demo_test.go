package demo

import (
	"bufio"
	"context"
	"io"
	"net"
	"net/http"
	"strings"
	"testing"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
	reflectionpb "google.golang.org/grpc/reflection/grpc_reflection_v1"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/descriptorpb"

	"github.com/splitproxy/splitproxy/internal/oneport"
)

func start(t *testing.T) (*oneport.Server, string) {
	t.Helper()
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	server := Start(listener)
	t.Cleanup(server.Close)
	return server, listener.Addr().String()
}

func TestReflectionDescribesEcho(t *testing.T) {
	_, addr := start(t)
	conn, err := grpc.NewClient(addr, grpc.WithTransportCredentials(insecure.NewCredentials()))
	if err != nil {
		t.Fatal(err)
	}
	defer func() { _ = conn.Close() }()
	stream, err := reflectionpb.NewServerReflectionClient(conn).ServerReflectionInfo(t.Context())
	if err != nil {
		t.Fatal(err)
	}
	_ = stream.Send(&reflectionpb.ServerReflectionRequest{
		MessageRequest: &reflectionpb.ServerReflectionRequest_FileContainingSymbol{FileContainingSymbol: echoService.ServiceName},
	})
	reply, err := stream.Recv()
	files := reply.GetFileDescriptorResponse().GetFileDescriptorProto()
	if len(files) != 1 {
		t.Fatalf("reflection answered %v, %v", reply, err)
	}
	var file descriptorpb.FileDescriptorProto
	if err := proto.Unmarshal(files[0], &file); err != nil {
		t.Fatal(err)
	}
	for _, method := range file.GetService()[0].GetMethod() {
		if _, err := talk(t.Context(), conn, "/"+echoService.ServiceName+"/"+method.GetName(), 1); err != nil {
			t.Errorf("%s is described but fails: %v", method.GetName(), err)
		}
	}
}

// The server alone drops a web request that arrives as HTTP/2, as Argo CD does.
func TestTourFailsWithoutAProxy(t *testing.T) {
	_, addr := start(t)
	err := Tour(t.Context(), io.Discard, addr, addr, addr)
	if err == nil || !strings.HasPrefix(err.Error(), "web over HTTP/2 through the main port") {
		t.Fatalf("the tour ended with %v", err)
	}
}

func TestShutdownEndsEventStreams(t *testing.T) {
	server, addr := start(t)
	response, err := http.Get("http://" + addr + "/events")
	if err != nil {
		t.Fatal(err)
	}
	defer func() { _ = response.Body.Close() }()
	events := bufio.NewReader(response.Body)
	if line, err := events.ReadString('\n'); line != "data: tick 1\n" {
		t.Fatalf("first event: %q, %v", line, err)
	}
	ctx, cancel := context.WithTimeout(t.Context(), 20*time.Second)
	defer cancel()
	server.Shutdown(ctx)
	if _, err := io.ReadAll(events); err != nil {
		t.Fatalf("the stream was cut, not ended: %v", err)
	}
}
