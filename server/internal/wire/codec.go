package wire

import (
	"slices"

	"google.golang.org/grpc/encoding"
	"google.golang.org/grpc/encoding/proto"
	"google.golang.org/grpc/mem"
	"google.golang.org/protobuf/encoding/protowire"
)

// Field numbers of DeltaDiscoveryResponse.
const (
	responseTypeURL = 4
	responseNonce   = 5
)

// A Response is a DeltaDiscoveryResponse.
type Response struct {
	TypeURL string
	Nonce   []byte
	// Parts are its other fields, encoded. They go to the socket without a copy of
	// their own, so they must never change.
	Parts [][]byte
}

// An Incoming is what a stream receives into. A request that cannot be parsed
// sets Err instead of failing the call, which grpc-go would report as INTERNAL.
type Incoming struct {
	Request
	Err error
}

// Codec is a gRPC codec for *Incoming and *Response. It leaves everything else
// to the usual protobuf codec.
type Codec struct{ encoding.CodecV2 }

// NewCodec returns the codec.
func NewCodec() Codec { return Codec{encoding.GetCodecV2(proto.Name)} }

// outgoing has room for a response of one part, so that a push makes one allocation here.
type outgoing struct {
	parts   [2]mem.SliceBuffer
	buffers [2]mem.Buffer
	head    [64]byte
}

// Marshal implements encoding.CodecV2.
func (c Codec) Marshal(v any) (mem.BufferSlice, error) {
	r, ok := v.(*Response)
	if !ok {
		return c.CodecV2.Marshal(v)
	}
	m := new(outgoing)
	head := protowire.AppendString(protowire.AppendTag(m.head[:0], responseTypeURL, protowire.BytesType), r.TypeURL)
	head = protowire.AppendBytes(protowire.AppendTag(head, responseNonce, protowire.BytesType), r.Nonce)
	parts := append(slices.Grow(m.parts[:0], 1+len(r.Parts)), head)
	for _, part := range r.Parts {
		parts = append(parts, part)
	}
	out := slices.Grow(m.buffers[:0], len(parts))
	for i := range parts {
		out = append(out, &parts[i])
	}
	return out, nil
}

// Unmarshal implements encoding.CodecV2.
func (c Codec) Unmarshal(data mem.BufferSlice, v any) error {
	in, ok := v.(*Incoming)
	if !ok {
		return c.CodecV2.Unmarshal(data, v)
	}
	in.Err = in.read(data)
	return nil
}
