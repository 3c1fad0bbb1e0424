// Package wire reads delta xDS requests and writes responses without building
// protobuf messages, for the two cases in which that would cost too much: a
// reconnect that lists every resource, and a response that many streams share.
package wire

import (
	"errors"
	"fmt"
	"iter"
	"sync"
	"unicode/utf8"

	"google.golang.org/grpc/mem"
	"google.golang.org/protobuf/encoding/protowire"
)

// MaxNameLen bounds a type URL and a resource name in a request.
const MaxNameLen = 2048

// Field numbers of DeltaDiscoveryRequest, of a map entry, and of google.rpc.Status.
const (
	requestNode        = 1
	requestTypeURL     = 2
	requestSubscribe   = 3
	requestUnsubscribe = 4
	requestVersions    = 5
	requestNonce       = 6
	requestError       = 7

	entryKey   = 1
	entryValue = 2

	statusMessage = 2
)

// A Request is a DeltaDiscoveryRequest. Its byte slices are valid until Release.
type Request struct {
	// Node is the encoded Node, or nil if there is none.
	Node                   []byte
	TypeURL                []byte
	Subscribe, Unsubscribe []string
	Nonce                  []byte
	// Rejected says that error_detail is set, and Reason is its message.
	Rejected bool
	Reason   []byte
	// Listed counts the entries of initial_resource_versions.
	Listed int

	raw    []byte
	pooled *[]byte
	// small holds a request as short as an ACK.
	small [192]byte
}

var buffers = sync.Pool{New: func() any { return new([]byte) }}

// minPooled keeps a small request, which may wait for long, from holding a large buffer.
const minPooled = 16 << 10

func (r *Request) read(data mem.BufferSlice) error {
	raw, size := r.small[:], data.Len()
	var pooled *[]byte
	if size >= minPooled {
		if pooled = buffers.Get().(*[]byte); cap(*pooled) < size || cap(*pooled) > 4*size {
			*pooled = make([]byte, size+size/8) // the next may be a little longer
		}
		raw = (*pooled)[:size]
	} else if size > len(raw) {
		raw = make([]byte, size)
	}
	*r = Request{pooled: pooled}
	return r.Parse(raw[:data.CopyTo(raw)])
}

// Release gives up the request's bytes. It can then be received into again.
func (r *Request) Release() {
	if r.pooled != nil {
		buffers.Put(r.pooled)
	}
	*r = Request{}
}

// Size returns the length of the encoded request.
func (r *Request) Size() int { return len(r.raw) }

// Footprint returns about how much memory the request holds.
func (r *Request) Footprint() int {
	const stringHeader = 16
	n := cap(r.raw) + len(r.Node)
	for _, names := range [][]string{r.Subscribe, r.Unsubscribe} {
		for _, name := range names {
			n += stringHeader + len(name)
		}
	}
	return n
}

// Parse fills an empty Request from its encoding, which it keeps.
func (r *Request) Parse(raw []byte) error {
	r.raw = raw
	for len(raw) > 0 {
		if _, _, end := shortEntry(raw); end > 0 && r.Listed < maxListed {
			raw = raw[end:]
			r.Listed++
			continue
		}
		field, value, rest, err := nextField(raw)
		if err != nil {
			return err
		}
		switch raw = rest; field {
		case requestNode:
			r.Node = append(r.Node, value...) // a repeated message merges
			if r.Node == nil {
				r.Node = []byte{}
			}
		case requestTypeURL:
			r.TypeURL, err = value, checkName(value)
		case requestSubscribe:
			r.Subscribe, err = append(r.Subscribe, string(value)), checkName(value)
		case requestUnsubscribe:
			r.Unsubscribe, err = append(r.Unsubscribe, string(value)), checkName(value)
		case requestVersions:
			if r.Listed++; r.Listed > maxListed {
				return fmt.Errorf("it lists more than %d versions", maxListed)
			}
			_, _, err = twoFields(value, entryKey, entryValue)
		case requestNonce:
			r.Nonce = value
		case requestError:
			var reason []byte
			if _, reason, err = twoFields(value, 0, statusMessage); reason != nil {
				r.Reason = reason
			}
			r.Rejected = true
		}
		if err != nil {
			return err
		}
		if len(r.Subscribe)+len(r.Unsubscribe) > maxNames {
			return fmt.Errorf("it has more than %d resource names", maxNames)
		}
	}
	return nil
}

// maxNames bounds the names that one request subscribes to and unsubscribes from.
const maxNames = 1 << 19

// maxListed bounds initial_resource_versions, which is read under the cache's lock.
// It is twice what the largest response can hold.
const maxListed = 1 << 20

// Versions yields the entries of initial_resource_versions, in their order on the wire.
func (r *Request) Versions() iter.Seq2[[]byte, []byte] {
	return func(yield func(name, version []byte) bool) {
		for raw := r.raw; len(raw) > 0; {
			if name, version, end := shortEntry(raw); end > 0 {
				if raw = raw[end:]; !yield(name, version) {
					return
				}
				continue
			}
			field, value, rest, _ := nextField(raw) // Parse has checked all of it
			if raw = rest; field == requestVersions {
				if name, version, _ := twoFields(value, entryKey, entryValue); !yield(name, version) {
					return
				}
			}
		}
	}
}

// shortEntry reads an entry of initial_resource_versions as ztunnel writes nearly all of them:
// in under 128 bytes, a name and then a version, if any. end is 0 if b begins otherwise.
func shortEntry(b []byte) (name, version []byte, end int) {
	const bytesType = byte(protowire.BytesType)
	if len(b) < 4 || b[0] != requestVersions<<3|bytesType || b[1] >= 0x80 || b[2] != entryKey<<3|bytesType {
		return nil, nil, 0
	}
	end, nameEnd := 2+int(b[1]), 4+int(b[3])
	switch {
	case end > len(b):
	case nameEnd == end:
		return b[4:end], nil, end
	case nameEnd+2 <= end && b[nameEnd] == entryValue<<3|bytesType && nameEnd+2+int(b[nameEnd+1]) == end:
		return b[4:nameEnd], b[nameEnd+2 : end], end
	}
	return nil, nil, 0
}

func checkName(name []byte) error {
	if len(name) > MaxNameLen {
		return fmt.Errorf("it has a name of %d bytes; the limit is %d", len(name), MaxNameLen)
	}
	if !utf8.Valid(name) {
		return errors.New("it has a name that is not UTF-8")
	}
	return nil
}

// nextField splits off one field. All that matter are length-delimited, so the
// number is 0 for one of any other type.
func nextField(b []byte) (field protowire.Number, value, rest []byte, err error) {
	// Nearly every field has a tag and a length of one byte each.
	if len(b) >= 2 && b[0]&0x87 == byte(protowire.BytesType) && b[0] >= 8 && b[1] < 0x80 && int(b[1]) <= len(b)-2 {
		end := 2 + int(b[1])
		return protowire.Number(b[0] >> 3), b[2:end], b[end:], nil
	}
	field, typ, n := protowire.ConsumeTag(b)
	if n < 0 {
		return 0, nil, nil, protowire.ParseError(n)
	}
	b = b[n:]
	if typ == protowire.BytesType {
		value, n = protowire.ConsumeBytes(b)
	} else {
		field, n = 0, protowire.ConsumeFieldValue(field, typ, b)
	}
	if n < 0 {
		return 0, nil, nil, protowire.ParseError(n)
	}
	return field, value, b[n:], nil
}

// twoFields returns the last values of two fields of a message.
func twoFields(b []byte, first, second protowire.Number) (a, z []byte, err error) {
	for len(b) > 0 {
		var field protowire.Number
		var value []byte
		if field, value, b, err = nextField(b); err != nil {
			return nil, nil, err
		}
		switch field {
		case first:
			a = value
		case second:
			z = value
		}
	}
	return a, z, nil
}
