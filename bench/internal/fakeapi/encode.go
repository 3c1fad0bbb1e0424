package fakeapi

import (
	"encoding/binary"
	"encoding/json"
	"fmt"
	"io"
	"reflect"
	"strconv"

	"google.golang.org/protobuf/encoding/protowire"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/watch"

	"github.com/ambit-mesh/ambit/watcher/fact"
	"github.com/ambit-mesh/ambit/watcher/kinds"
)

// A kind is served at version v1: in JSON if it is a custom resource, and otherwise in protobuf.
type kind struct{ *kinds.Kind }

func (k kind) contentType() string {
	if k.IsCRD() {
		return runtime.ContentTypeJSON
	}
	return runtime.ContentTypeProtobuf
}

// An object is one version of an object, encoded.
type object struct {
	cluster string // "" for the local one
	kind    kind
	key     fact.Key
	version int
	deleted bool
	// node and phase are a pod's, for field selectors.
	node, phase string
	// data is JSON for a custom kind and for one that an API server is to hold.
	data []byte
}

func encode(obj metav1.Object, version int, asJSON func(kind) bool) (*object, error) {
	o := &object{kind: kind{kinds.Of(obj)}, key: kinds.KeyOf(obj), version: version}
	if _, ok := obj.(*corev1.Secret); ok {
		o.kind = secrets
	} else if o.kind.Kind == nil {
		return nil, fmt.Errorf("the script has a %T, which ambit does not read", obj)
	}
	if pod, ok := obj.(*corev1.Pod); ok {
		o.node, o.phase = pod.Spec.NodeName, string(pod.Status.Phase)
	}
	// A shallow copy is enough to set the version on.
	clone := reflect.New(reflect.TypeOf(obj).Elem())
	clone.Elem().Set(reflect.ValueOf(obj).Elem())
	clone.Interface().(metav1.Object).SetResourceVersion(strconv.Itoa(version))
	var err error
	if asJSON(o.kind) {
		clone.Interface().(runtime.Object).GetObjectKind().SetGroupVersionKind(o.kind.GroupVersionKind())
		o.data, err = json.Marshal(clone.Interface())
	} else {
		o.data, err = clone.Interface().(interface{ Marshal() ([]byte, error) }).Marshal()
	}
	if err != nil {
		return nil, fmt.Errorf("encode %s: %w", o.key, err)
	}
	return o, nil
}

// bookmark returns the object of the event that ends a streamed list.
func (k kind) bookmark(version int) []byte {
	meta := metav1.ObjectMeta{ResourceVersion: strconv.Itoa(version), Annotations: map[string]string{metav1.InitialEventsAnnotationKey: "true"}}
	if k.IsCRD() {
		data, _ := json.Marshal(metav1.PartialObjectMetadata{TypeMeta: k.typeMeta(""), ObjectMeta: meta}) // it has only text
		return data
	}
	data, _ := meta.Marshal()
	return appendBytes(nil, 1, data)
}

func (k kind) typeMeta(suffix string) metav1.TypeMeta {
	return metav1.TypeMeta{APIVersion: k.APIVersion(), Kind: string(k.Name) + suffix}
}

func appendHeader(b []byte, field protowire.Number, size int) []byte {
	return protowire.AppendVarint(protowire.AppendTag(b, field, protowire.BytesType), uint64(size))
}

func appendBytes[T ~string | []byte](b []byte, field protowire.Number, value T) []byte {
	return append(appendHeader(b, field, len(value)), value...)
}

func fieldSize(n int) int { return 1 + protowire.SizeBytes(n) }

// envelope returns the start of a runtime.Unknown, up to its raw field.
func (k kind) envelope(suffix string) []byte {
	t := k.typeMeta(suffix)
	return appendBytes([]byte("k8s\x00"), 1, appendBytes(appendBytes(nil, 1, t.APIVersion), 2, t.Kind))
}

// eventWriter returns a function that writes watch events. Errors are left for
// the caller to find when it flushes.
func (k kind) eventWriter(w io.Writer) func(watch.EventType, []byte) {
	if k.IsCRD() {
		return func(t watch.EventType, data []byte) { fmt.Fprintf(w, "{\"type\":%q,\"object\":%s}\n", t, data) }
	}
	envelope := k.envelope("")
	var head []byte
	return func(t watch.EventType, data []byte) {
		unknown := len(envelope) + fieldSize(len(data))
		head = binary.BigEndian.AppendUint32(head[:0], uint32(fieldSize(len(t))+fieldSize(fieldSize(unknown))))
		head = appendHeader(appendHeader(appendBytes(head, 1, t), 2, fieldSize(unknown)), 1, unknown)
		head = appendHeader(append(head, envelope...), 2, len(data))
		_, _ = w.Write(head)
		_, _ = w.Write(data)
	}
}

// writeList writes one page of a list, leaving errors as eventWriter does.
func (k kind) writeList(w io.Writer, meta metav1.ListMeta, items []*object) {
	if k.IsCRD() {
		page := metav1.List{TypeMeta: k.typeMeta("List"), ListMeta: meta, Items: []runtime.RawExtension{}}
		for _, o := range items {
			page.Items = append(page.Items, runtime.RawExtension{Raw: o.data})
		}
		_ = json.NewEncoder(w).Encode(page)
		return
	}
	listMeta, _ := meta.Marshal() // it has only text
	size := fieldSize(len(listMeta))
	for _, o := range items {
		size += fieldSize(len(o.data))
	}
	head := appendBytes(appendHeader(k.envelope("List"), 2, size), 1, listMeta)
	_, _ = w.Write(head)
	for _, o := range items {
		head = appendHeader(head[:0], 2, len(o.data))
		_, _ = w.Write(head)
		_, _ = w.Write(o.data)
	}
}
