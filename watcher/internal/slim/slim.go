package slim

import (
	"bytes"
	"errors"
	"reflect"
	"sync"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/ambit-mesh/ambit/watcher/fact"
)

// A Decoder decodes one kind. It is safe for concurrent use.
type Decoder struct {
	mask  *mask // nil keeps everything
	empty func() message
}

type message interface {
	runtime.Object
	Unmarshal([]byte) error
}

// Whole returns a decoder that keeps every field. empty must return a built-in API type.
func Whole[T runtime.Object](empty func() T) *Decoder {
	return &Decoder{empty: func() message { return runtime.Object(empty()).(message) }}
}

// withMeta returns a mask of the given fields and of what every kind needs.
func withMeta(t reflect.Type, paths ...string) *mask {
	m := maskOf(t, append(paths, "metadata.name", "metadata.namespace", "metadata.resourceVersion", "metadata.labels")...)
	m.at(t, "metadata.annotations").keepWholeIf("istio.io/", corev1.MirrorPodAnnotationKey, corev1.LastAppliedConfigAnnotation,
		metav1.InitialEventsAnnotationKey).orNothing = true
	return m
}

// Nodes returns the decoder for nodes.
var Nodes = sync.OnceValue(func() *Decoder {
	return &Decoder{withMeta(reflect.TypeFor[corev1.Node]()), func() message { return &corev1.Node{} }}
})

// Pods returns the decoder for pods.
var Pods = sync.OnceValue(func() *Decoder {
	t := reflect.TypeFor[corev1.Pod]()
	m := withMeta(t, "metadata.uid", "metadata.generateName", "metadata.deletionTimestamp",
		"metadata.ownerReferences.kind", "metadata.ownerReferences.name", "metadata.ownerReferences.controller",
		"spec.nodeName", "spec.serviceAccountName", "spec.hostNetwork", "spec.runtimeClassName",
		"status.phase", "status.podIP", "status.podIPs")
	m.at(t, "status.conditions").keepWholeIf(string(corev1.PodReady)).orNothing = true
	authors := m.at(t, "metadata.managedFields").keepWholeIf(fact.PodLabels)
	authors.unless, authors.orNothing = []byte(fact.PodOwner), true
	for _, list := range []string{"spec.containers", "spec.initContainers"} {
		m.at(t, list).keepWholeIf("istio-proxy")
		for _, name := range []string{".name", ".ports", ".restartPolicy"} {
			m.at(t, list+name)
		}
	}
	return &Decoder{m, func() message { return sparePods.Get().(*corev1.Pod) }}
})

var sparePods = sync.Pool{New: func() any { return new(corev1.Pod) }}

// Release lets a decoder use an object's memory again. Only its strings stay valid. Pods would
// otherwise be half of all garbage.
func Release(obj runtime.Object) {
	p, ok := obj.(*corev1.Pod)
	if !ok {
		return
	}
	clear(p.Labels)
	*p = corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{Labels: p.Labels, OwnerReferences: p.OwnerReferences[:0]},
		Spec:       corev1.PodSpec{Containers: p.Spec.Containers[:0]},
		Status:     corev1.PodStatus{Conditions: p.Status.Conditions[:0], PodIPs: p.Status.PodIPs[:0]},
	}
	sparePods.Put(p)
}

// magic begins an object in Kubernetes' protobuf encoding. A runtime.Unknown follows.
var magic = []byte("k8s\x00")

// Field numbers of runtime.Unknown and of a list.
const (
	unknownRaw   = 2
	listMetadata = 1
	listItems    = 2
)

// IsProtobuf reports whether a Decoder can read a response.
func IsProtobuf(data []byte) bool { return bytes.HasPrefix(data, magic) }

func unwrap(data []byte) ([]byte, error) {
	for rest := bytes.TrimPrefix(data, magic); len(rest) > 0; {
		f, after, err := nextField(rest)
		if err != nil || f.number == unknownRaw {
			return f.value, err
		}
		rest = after
	}
	return nil, errors.New("the response holds no object")
}

// Object decodes an object. It keeps no reference to data.
func (d *Decoder) Object(data []byte) (runtime.Object, error) {
	raw, err := unwrap(data)
	if err != nil {
		return nil, err
	}
	return d.decode(raw)
}

var scratch = sync.Pool{New: func() any { return new([]byte) }}

func (d *Decoder) decode(raw []byte) (runtime.Object, error) {
	obj := d.empty()
	if d.mask == nil {
		return obj, obj.Unmarshal(raw)
	}
	buffer := scratch.Get().(*[]byte)
	defer scratch.Put(buffer)
	pruned, err := d.mask.prune((*buffer)[:0], raw)
	if err != nil {
		return nil, err
	}
	*buffer = pruned
	return obj, obj.Unmarshal(pruned)
}

// List decodes a list, one item at a time.
func (d *Decoder) List(data []byte, visit func(runtime.Object)) (*metav1.ListMeta, error) {
	meta := &metav1.ListMeta{}
	rest, err := unwrap(data)
	for err == nil && len(rest) > 0 {
		var f field
		switch f, rest, err = nextField(rest); {
		case err != nil:
		case f.number == listMetadata:
			err = meta.Unmarshal(f.value)
		case f.number == listItems:
			var obj runtime.Object
			if obj, err = d.decode(f.value); err == nil {
				visit(obj)
			}
		}
	}
	return meta, err
}
