package demo

import (
	"context"
	"errors"
	"io"
	"sync"

	"google.golang.org/grpc"
	"google.golang.org/grpc/metadata"
	"google.golang.org/protobuf/encoding/prototext"
	"google.golang.org/protobuf/reflect/protodesc"
	"google.golang.org/protobuf/reflect/protoregistry"
	"google.golang.org/protobuf/types/descriptorpb"
	"google.golang.org/protobuf/types/known/wrapperspb"
)

const (
	sayMethod  = "/splitproxy.demo.Echo/Say"
	chatMethod = "/splitproxy.demo.Echo/Chat"
)

// echoDescriptor is what reflection serves. Written out here, it needs no protoc.
const echoDescriptor = `
	name: "splitproxy/demo/echo.proto"  package: "splitproxy.demo"  syntax: "proto3"
	message_type {
		name: "Message"
		field { name: "text"  json_name: "text"  number: 1  label: LABEL_OPTIONAL  type: TYPE_STRING }
	}
	service {
		name: "Echo"
		method { name: "Say"  input_type: ".splitproxy.demo.Message"  output_type: ".splitproxy.demo.Message" }
		method {
			name: "Chat"  input_type: ".splitproxy.demo.Message"  output_type: ".splitproxy.demo.Message"
			client_streaming: true  server_streaming: true
		}
	}`

// message has the same encoding as splitproxy.demo.Message: one string, field 1.
type message = wrapperspb.StringValue

var echoService = grpc.ServiceDesc{
	ServiceName: "splitproxy.demo.Echo",
	Methods:     []grpc.MethodDesc{{MethodName: "Say", Handler: say}},
	Streams:     []grpc.StreamDesc{{StreamName: "Chat", Handler: chat, ClientStreams: true, ServerStreams: true}},
	Metadata:    "splitproxy/demo/echo.proto",
}

var registerEchoDescriptor = sync.OnceFunc(func() {
	if err := registerDescriptor(echoDescriptor); err != nil {
		panic("demo: the Echo descriptor is invalid: " + err.Error())
	}
})

func registerDescriptor(text string) error {
	var source descriptorpb.FileDescriptorProto
	if err := prototext.Unmarshal([]byte(text), &source); err != nil {
		return err
	}
	file, err := protodesc.NewFile(&source, nil)
	if err != nil {
		return err
	}
	return protoregistry.GlobalFiles.RegisterFile(file)
}

func say(_ any, ctx context.Context, decode func(any) error, _ grpc.UnaryServerInterceptor) (any, error) { //nolint:revive // grpc-go fixes the order
	var text message
	if err := decode(&text); err != nil {
		return nil, err
	}
	return &text, grpc.SetHeader(ctx, describeCall(ctx))
}

func chat(_ any, stream grpc.ServerStream) error {
	if err := stream.SendHeader(describeCall(stream.Context())); err != nil {
		return err
	}
	for {
		var text message
		if err := stream.RecvMsg(&text); errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return err
		}
		if err := stream.SendMsg(&text); err != nil {
			return err
		}
	}
}

func describeCall(ctx context.Context) metadata.MD {
	method, _ := grpc.Method(ctx)
	return metadata.Pairs(sawHeader, describe("HTTP/2", "gRPC "+method, metadata.ValueFromIncomingContext(ctx, "x-forwarded-for")))
}
