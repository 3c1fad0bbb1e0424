package server

import (
	"errors"
	"fmt"
	"io"

	"google.golang.org/grpc/encoding"
	"google.golang.org/grpc/mem"
	"google.golang.org/protobuf/proto"

	ambitv1 "github.com/ambit-mesh/ambit/proto/ambit/v1"
)

// The bounds of a request other than xDS. Those of a preview and of a certificate request are
// lower, and are checked once it is decoded.
const (
	maxOtherRequest   = 64 << 10
	maxPreviewRequest = 5 << 20
)

// An answer is a message other than xDS, which counts against the server's budget until its
// client has read it.
type answer struct {
	message any
	conn    *conn
}

// A boundedCodec adds the bounds of messages other than xDS to a codec.
type boundedCodec struct{ encoding.CodecV2 }

func (c boundedCodec) Marshal(v any) (mem.BufferSlice, error) {
	a, ok := v.(answer)
	if !ok {
		return c.CodecV2.Marshal(v)
	}
	encoded, err := proto.Marshal(a.message.(proto.Message))
	if err != nil {
		return nil, err
	}
	return mem.BufferSlice{a.conn.buffered.Answer(encoded)}, nil
}

func (c boundedCodec) Unmarshal(data mem.BufferSlice, v any) error {
	if _, other := v.(proto.Message); other {
		limit := maxOtherRequest
		if _, ok := v.(*ambitv1.PreviewRequest); ok {
			limit = maxPreviewRequest
		}
		if data.Len() > limit {
			return fmt.Errorf("the request is %d bytes; the limit is %d", data.Len(), limit)
		}
	}
	return c.CodecV2.Unmarshal(data, v)
}

// noGzip refuses compressed requests, which could hold a thousand times what they are charged.
type noGzip struct{}

func (noGzip) Type() string { return "gzip" }

func (noGzip) Do(io.Reader) ([]byte, error) {
	return nil, errors.New("ambit takes no compressed requests")
}
