package message

import (
	"google.golang.org/grpc/mem"
	"google.golang.org/protobuf/types/known/emptypb"
)

// opaque is a codec that never parses. grpc-proxy moves each message in an
// emptypb.Empty, and relies on protobuf to keep what it cannot place, which
// fails for any other payload. We put the bytes there ourselves.
type opaque struct{}

// Name is empty, so that grpc-go adds no subtype to the content type.
func (opaque) Name() string { return "" }

func (opaque) Unmarshal(data mem.BufferSlice, v any) error {
	v.(*emptypb.Empty).ProtoReflect().SetUnknown(data.Materialize())
	return nil
}

// Marshal empties v, or a quiet stream would keep its last message for ever.
func (opaque) Marshal(v any) (mem.BufferSlice, error) {
	data := payload(v)
	v.(*emptypb.Empty).Reset()
	return mem.BufferSlice{mem.SliceBuffer(data)}, nil
}

func payload(v any) []byte { return v.(*emptypb.Empty).ProtoReflect().GetUnknown() }
