// Package slim decodes only the fields of a Kubernetes object that facts are made of.
//
// Decoding a whole Pod is most of what a pod event costs, and nearly all of the
// result is thrown away. So the encoding is first copied through a mask, and the
// generated code then decodes what is left.
package slim

import (
	"bytes"
	"errors"
	"fmt"
	"reflect"
	"slices"
	"strconv"
	"strings"

	"google.golang.org/protobuf/encoding/protowire"
)

// A mask says what to keep of one field of a message.
type mask struct {
	// fields has the fields to keep, by number. If it is nil the whole value is kept.
	fields []*mask
	// wholeIf keeps the whole of a value that contains any of these.
	wholeIf [][]byte
	// unless, if set, must be absent from such a value.
	unless []byte
	// orNothing drops a value that contains none of them.
	orNothing bool
}

// maskOf returns the mask of a generated API type that keeps the given fields,
// which are named as in JSON: "spec.nodeName". It panics if one does not exist.
func maskOf(t reflect.Type, paths ...string) *mask {
	root := &mask{}
	for _, path := range paths {
		root.at(t, path)
	}
	return root
}

// at returns the mask of a path, adding it if need be.
func (m *mask) at(t reflect.Type, path string) *mask {
	for name := range strings.SplitSeq(path, ".") {
		var number int
		number, t = fieldOf(t, name)
		if number >= len(m.fields) {
			m.fields = append(m.fields, make([]*mask, number+1-len(m.fields))...)
		}
		if m.fields[number] == nil {
			m.fields[number] = &mask{}
		}
		m = m.fields[number]
	}
	return m
}

func fieldOf(t reflect.Type, name string) (int, reflect.Type) {
	for t.Kind() != reflect.Struct {
		t = t.Elem()
	}
	for field := range t.Fields() {
		if jsonName, _, _ := strings.Cut(field.Tag.Get("json"), ","); jsonName == name {
			number, _ := strconv.Atoi(strings.Split(field.Tag.Get("protobuf"), ",")[1])
			return number, field.Type
		}
	}
	panic(fmt.Sprintf("%v has no field %q", t, name))
}

func (m *mask) keepWholeIf(texts ...string) *mask {
	for _, text := range texts {
		m.wholeIf = append(m.wholeIf, []byte(text))
	}
	return m
}

func (m *mask) keepsWhole(value []byte) bool {
	return slices.ContainsFunc(m.wholeIf, func(text []byte) bool { return bytes.Contains(value, text) }) &&
		(m.unless == nil || !bytes.Contains(value, m.unless))
}

// lengthSize is the room left for the length of a message that is being pruned.
// Decoders take a varint that is longer than it need be.
const lengthSize = 4

// prune appends to dst the fields of a message that the mask keeps.
func (m *mask) prune(dst, message []byte) ([]byte, error) {
	if len(message) >= 1<<(7*lengthSize) {
		return nil, errors.New("the object is too large")
	}
	for len(message) > 0 {
		f, rest, err := nextField(message)
		if err != nil {
			return nil, err
		}
		message = rest
		if int(f.number) >= len(m.fields) || m.fields[f.number] == nil {
			continue
		}
		switch sub := m.fields[f.number]; {
		case f.value == nil, sub.keepsWhole(f.value):
			dst = append(dst, f.encoded...)
		case sub.orNothing:
		case sub.fields == nil:
			dst = append(dst, f.encoded...)
		default:
			dst = append(protowire.AppendTag(dst, f.number, protowire.BytesType), 0, 0, 0, 0)
			start := len(dst)
			if dst, err = sub.prune(dst, f.value); err != nil {
				return nil, err
			}
			n := len(dst) - start
			copy(dst[start-lengthSize:], []byte{byte(n) | 0x80, byte(n>>7) | 0x80, byte(n>>14) | 0x80, byte(n >> 21)})
		}
	}
	return dst, nil
}

type field struct {
	number  protowire.Number
	encoded []byte // with its tag
	value   []byte // nil unless it is length-delimited
}

func nextField(b []byte) (f field, rest []byte, err error) {
	number, typ, tagSize := protowire.ConsumeTag(b)
	if tagSize < 0 {
		return f, nil, protowire.ParseError(tagSize)
	}
	var n int
	if f.number = number; typ == protowire.BytesType {
		f.value, n = protowire.ConsumeBytes(b[tagSize:])
	} else {
		n = protowire.ConsumeFieldValue(number, typ, b[tagSize:])
	}
	if n < 0 {
		return f, nil, protowire.ParseError(n)
	}
	f.encoded = b[:tagSize+n]
	return f, b[tagSize+n:], nil
}
