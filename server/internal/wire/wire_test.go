package wire

import (
	"fmt"
	"maps"
	"slices"
	"testing"

	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
	discoveryv3 "github.com/envoyproxy/go-control-plane/envoy/service/discovery/v3"
	"google.golang.org/genproto/googleapis/rpc/status"
	"google.golang.org/grpc/mem"
	"google.golang.org/protobuf/proto"
)

func marshal(t testing.TB, m proto.Message) []byte {
	t.Helper()
	raw, err := proto.Marshal(m)
	if err != nil {
		t.Fatal(err)
	}
	return raw
}

// FuzzParse holds Parse to the protobuf library, on whatever that accepts.
func FuzzParse(f *testing.F) {
	first := marshal(f, &discoveryv3.DeltaDiscoveryRequest{
		Node: &corev3.Node{Id: "ztunnel~"}, TypeUrl: "type", ResourceNamesSubscribe: []string{"*", ""}, ResourceNamesUnsubscribe: []string{"*"},
		InitialResourceVersions: map[string]string{"a": "1", "": "2", "c": "", fmt.Sprintf("%0200d", 1): "long"},
	})
	nack := marshal(f, &discoveryv3.DeltaDiscoveryRequest{TypeUrl: "type", ResponseNonce: "1.1", ErrorDetail: &status.Status{Code: 3, Message: "bad"}})
	for _, seed := range [][]byte{first, nack, slices.Concat(first, nack, first), first[:len(first)-1], {0x0a, 0x00, 0x3a, 0x00}, {0x10, 0x01}, nil} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, raw []byte) {
		var in Incoming
		if err := NewCodec().Unmarshal(mem.BufferSlice{mem.SliceBuffer(raw[:len(raw)/2]), mem.SliceBuffer(raw[len(raw)/2:])}, &in); err != nil {
			t.Fatal(err)
		}
		defer in.Release()
		versions := map[string]string{}
		if in.Err == nil {
			for name, version := range in.Versions() {
				versions[string(name)] = string(version)
			}
		}
		var want discoveryv3.DeltaDiscoveryRequest
		if proto.Unmarshal(raw, &want) != nil || len(raw) > MaxNameLen {
			return
		}
		var node corev3.Node
		if in.Err != nil || proto.Unmarshal(in.Node, &node) != nil {
			t.Fatalf("refused a valid request: %v", in.Err)
		}
		if (in.Node != nil) != (want.GetNode() != nil) || node.GetId() != want.GetNode().GetId() ||
			string(in.TypeURL) != want.GetTypeUrl() || string(in.Nonce) != want.GetResponseNonce() ||
			!slices.Equal(in.Subscribe, want.GetResourceNamesSubscribe()) || !slices.Equal(in.Unsubscribe, want.GetResourceNamesUnsubscribe()) ||
			in.Rejected != (want.GetErrorDetail() != nil) || string(in.Reason) != want.GetErrorDetail().GetMessage() ||
			!maps.Equal(versions, want.GetInitialResourceVersions()) {
			t.Errorf("got %+v with %v, want %v", in.Request, versions, &want)
		}
	})
}

func BenchmarkParseReconnect(b *testing.B) {
	request := &discoveryv3.DeltaDiscoveryRequest{InitialResourceVersions: map[string]string{}}
	for i := range 22_000 {
		request.InitialResourceVersions[fmt.Sprintf("Kubernetes//Pod/namespace/app-%020d", i)] = "0123456789abcdef"
	}
	data, codec := mem.BufferSlice{mem.SliceBuffer(marshal(b, request))}, NewCodec()
	b.ReportAllocs()
	for b.Loop() {
		var in Incoming
		_ = codec.Unmarshal(data, &in) // its error is in.Err
		n := 0
		for range in.Versions() {
			n++
		}
		if in.Err != nil || n != 22_000 {
			b.Fatal(n, in.Err)
		}
		in.Release()
	}
}
