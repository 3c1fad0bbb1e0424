package kube

import (
	"bufio"
	"encoding/json"
	"errors"
	"fmt"
	"io"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/runtime/serializer/protobuf"
	"k8s.io/apimachinery/pkg/runtime/serializer/streaming"
	utiljson "k8s.io/apimachinery/pkg/util/json"

	"github.com/ambit-mesh/ambit/watcher/internal/slim"
	"github.com/ambit-mesh/ambit/watcher/internal/store"
	"github.com/ambit-mesh/ambit/watcher/kinds"
)

// decoderFor returns nil for a custom kind, which has no protobuf encoding.
func decoderFor(k *kinds.Kind) *slim.Decoder {
	switch {
	case k.IsCRD():
		return nil
	case k.Decoder != nil:
		return k.Decoder()
	default:
		return slim.Whole(k.New)
	}
}

// decode reads one object. From protobuf, a pod or a node keeps only the fields that package
// slim lists. JSON that does not fit the Go type, which a lax or newer CRD allows, is returned
// as an *entry that holds the error.
func (inf *informer) decode(data []byte) (runtime.Object, error) {
	if inf.protobuf != nil && slim.IsProtobuf(data) {
		return inf.protobuf.Object(data)
	}
	obj, item, err := store.Decode(inf.opts.Reader, inf.kind, data)
	if item != nil {
		return inf.newEntry(obj, *item), nil
	}
	return obj, err
}

// decodePage calls visit with each object of one page of a list.
func (inf *informer) decodePage(data []byte, visit func(runtime.Object)) (metav1.ListInterface, error) {
	if inf.protobuf != nil && slim.IsProtobuf(data) {
		return inf.protobuf.List(data, visit)
	}
	var page metav1.List
	if err := utiljson.Unmarshal(data, &page); err != nil {
		return nil, err
	}
	if page.ResourceVersion == "" {
		return nil, errors.New("the response is not a list")
	}
	for _, raw := range page.Items {
		obj, err := inf.decode(raw.Raw)
		if err != nil {
			return nil, err
		}
		visit(obj)
	}
	return &page, nil
}

// eventReader returns a function that reads the next event of a watch, in
// protobuf or JSON, and leaves its object encoded.
func eventReader(body io.Reader) func(*metav1.WatchEvent) error {
	buffered := bufio.NewReaderSize(body, bulkRead) // HTTP/2 writes a window update for each read
	// A protobuf frame starts with the high byte of its length, which is never '{'.
	first, err := buffered.Peek(1)
	if err != nil {
		return func(*metav1.WatchEvent) error { return err }
	}
	if first[0] == '{' {
		decoder := json.NewDecoder(buffered)
		return func(event *metav1.WatchEvent) error { return decoder.Decode(event) }
	}
	frames := streaming.NewDecoder(protobuf.LengthDelimitedFramer.NewFrameReader(io.NopCloser(buffered)), eventDecoder{})
	return func(event *metav1.WatchEvent) error {
		_, _, err := frames.Decode(nil, event)
		return err
	}
}

type eventDecoder struct{}

func (eventDecoder) Decode(data []byte, _ *schema.GroupVersionKind, into runtime.Object) (runtime.Object, *schema.GroupVersionKind, error) {
	event, ok := into.(*metav1.WatchEvent)
	if !ok {
		return nil, nil, fmt.Errorf("cannot decode an event into a %T", into)
	}
	return event, nil, event.Unmarshal(data)
}
