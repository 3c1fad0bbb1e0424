package churn

import (
	"encoding/json"
	"errors"
	"fmt"
	"reflect"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	utiljson "k8s.io/apimachinery/pkg/util/json"

	"github.com/ambit-mesh/ambit/watcher/fact"
	"github.com/ambit-mesh/ambit/watcher/kinds"
)

// A recording is lines of JSON in gzip: a header, entries that build the initial
// state, a start mark, timed entries, and an end mark. Each flush ends a gzip
// member, so all that was flushed has a checksum even if the rest is lost.
const (
	formatName    = "ambit-recording"
	formatVersion = 1

	// maxLine is above the largest object that etcd takes by default.
	maxLine = 2 << 20
	// maxWeight bounds the text of a recording plus the memory of its objects.
	maxWeight = 2 << 30
)

type header struct {
	Format     string `json:"format"`
	Version    int    `json:"version"`
	Anonymized bool   `json:"anonymized,omitempty"`
}

type op string

const (
	opPut    op = "put"
	opDelete op = "delete"
	opStart  op = "start"
	opEnd    op = "end"
	// opGap marks where the recorder lost track of a kind and had to list it again.
	opGap op = "gap"
)

type entry struct {
	Op op `json:"op"`
	// At is in nanoseconds from the start mark.
	At     time.Duration   `json:"at,omitempty"`
	Kind   fact.Kind       `json:"kind,omitempty"`
	Object json.RawMessage `json:"object,omitempty"`
}

// decode returns an entry's object, and what it counts towards maxWeight.
func (e entry) decode() (obj metav1.Object, weight int64, err error) {
	k := kinds.Named(e.Kind)
	if k == nil {
		return nil, 0, fmt.Errorf("unknown kind %.64q", e.Kind)
	}
	obj = k.New()
	if err := utiljson.Unmarshal(e.Object, obj); err != nil {
		return nil, 0, fmt.Errorf("bad %s: %w", e.Kind, err)
	}
	if obj.GetName() == "" {
		return nil, 0, errors.New("an object has no name")
	}
	return obj, footprint(reflect.ValueOf(obj)), nil
}

// footprint estimates the bytes that a value points to, apart from its strings.
// Three bytes of JSON can decode to hundreds, so counting text is no bound.
func footprint(v reflect.Value) (n int64) {
	switch v.Kind() {
	case reflect.Pointer:
		if !v.IsNil() {
			n = int64(v.Type().Elem().Size()) + footprint(v.Elem())
		}
	case reflect.Slice:
		n = int64(v.Cap()) * int64(v.Type().Elem().Size())
		for i := range v.Len() {
			n += footprint(v.Index(i))
		}
	case reflect.Map:
		if !v.IsNil() {
			n = 2 * int64(max(4, v.Len())) * int64(v.Type().Key().Size()+v.Type().Elem().Size())
		}
	case reflect.Struct:
		for i := range v.NumField() {
			if field := v.Field(i); field.CanInterface() {
				n += footprint(field)
			}
		}
	}
	return n
}
