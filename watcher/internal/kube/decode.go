package kube

import (
	"bufio"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"slices"

	securityv1 "istio.io/client-go/pkg/apis/security/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/runtime/serializer/protobuf"
	"k8s.io/apimachinery/pkg/runtime/serializer/streaming"
	utiljson "k8s.io/apimachinery/pkg/util/json"

	"github.com/ambit-mesh/ambit/watcher/internal/slim"
	"github.com/ambit-mesh/ambit/watcher/internal/store"
)

// decode reads one object.
func (f *feed) decode(data []byte) (runtime.Object, error) {
	if f.kind.Decoder != nil && slim.IsProtobuf(data) {
		return f.kind.Decoder().Object(data)
	}
	if !f.kind.IsCRD() {
		obj, _, err := f.api.decoder.Decode(data, nil, f.kind.New())
		return obj, err
	}
	return f.decodeCustom(data)
}

// decodeCustom reads a custom resource. One that does not fit its Go type, which
// a lax or newer CRD allows, becomes an entry that holds the error.
func (f *feed) decodeCustom(data []byte) (runtime.Object, error) {
	obj, reader := f.kind.New(), f.opts.Reader
	cause := utiljson.Unmarshal(data, obj)
	if cause != nil && f.kind.Group == securityv1.GroupName { // no fact comes from a policy's status
		obj = f.kind.New()
		cause = utiljson.Unmarshal(only(data, "metadata", "spec"), obj)
	}
	ignored := store.CheckPolicy(obj, data)
	var item store.Item
	switch {
	case cause == nil && ignored == nil:
		return obj, nil
	case cause == nil && reader.MatchIstiod:
		item = store.ReadKind(reader, f.kind, obj)
		notes := item.Noted()
		notes.Ignored, item.Notes = ignored, &notes
	default:
		obj = f.kind.New()
		if err := utiljson.Unmarshal(only(data, "metadata"), obj); err != nil {
			return nil, err
		}
		item = store.Unreadable(reader, obj, data, cmp.Or(cause, ignored))
	}
	return &entry{ObjectMeta: metav1.ObjectMeta{Namespace: obj.GetNamespace(), Name: obj.GetName(), ResourceVersion: obj.GetResourceVersion()}, item: item}, nil
}

// only returns a JSON object with just some of its fields, and anything else as it is.
func only(data []byte, names ...string) []byte {
	var fields map[string]json.RawMessage
	if json.Unmarshal(data, &fields) != nil {
		return data
	}
	maps.DeleteFunc(fields, func(name string, _ json.RawMessage) bool { return !slices.Contains(names, name) })
	data, _ = json.Marshal(fields) // they have just been decoded
	return data
}

// decodePage calls visit with each object of one page of a list.
func (f *feed) decodePage(data []byte, visit func(runtime.Object) error) (metav1.ListInterface, error) {
	if f.kind.Decoder != nil && slim.IsProtobuf(data) {
		return f.kind.Decoder().List(data, visit)
	}
	if !f.kind.IsCRD() {
		page, _, err := f.api.decoder.Decode(data, nil, nil)
		if err != nil {
			return nil, err
		}
		listMeta, err := meta.ListAccessor(page)
		if err != nil {
			return nil, err
		}
		// Copies, so that a fact which points into its object cannot pin the page.
		return listMeta, meta.EachListItemWithAlloc(page, visit)
	}
	var page metav1.List
	if err := utiljson.Unmarshal(data, &page); err != nil {
		return nil, err
	}
	if page.ResourceVersion == "" {
		return nil, errors.New("the response is not a list")
	}
	for _, raw := range page.Items {
		obj, err := f.decode(raw.Raw)
		if err == nil {
			err = visit(obj)
		}
		if err != nil {
			return nil, err
		}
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
