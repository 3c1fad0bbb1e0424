package cache

import (
	"bytes"

	"google.golang.org/protobuf/encoding/protowire"
)

// An encoding is a resource's message as some view has it.
type encoding struct {
	body []byte
	hash uint64
	// If cutEnd is not 0, body is that of another encoding. It has one field, the wrapped
	// message, and this encoding lacks body[cut:cutEnd] of that.
	cut, cutEnd int32
}

func (e *encoding) same(o *encoding) bool { return e != nil && o != nil && e.hash == o.hash }

// shareWith gives up the encoding's own body, if that is another less one run of bytes. So a
// workload is kept once, with and without its policies.
func (e *encoding) shareWith(full []byte) {
	own, other := unwrap(e.body), unwrap(full)
	if own == nil || len(own) >= len(other) || e.body[0] != full[0] {
		return
	}
	n := 0
	for n < len(own) && own[n] == other[n] {
		n++
	}
	if rest := own[n:]; bytes.HasSuffix(other, rest) {
		e.body, e.cut, e.cutEnd = full, int32(len(full)-len(other)+n), int32(len(full)-len(rest))
	}
}

// unwrap returns the value of a message's only field, which has a tag of one byte, or else nil.
func unwrap(wrapper []byte) []byte {
	if len(wrapper) > 0 {
		if value, n := protowire.ConsumeBytes(wrapper[1:]); n == len(wrapper)-1 {
			return value
		}
	}
	return nil
}

// wrapped returns the wrapped message, in two pieces.
func (e *encoding) wrapped() (head, tail []byte) {
	whole := unwrap(e.body)
	if e.cutEnd == 0 {
		return whole, nil
	}
	return e.body[len(e.body)-len(whole) : e.cut], e.body[e.cutEnd:]
}

// size returns how many bytes appendTo appends.
func (e *encoding) size(f form) int {
	if e.cutEnd == 0 && f&unwrapped == 0 {
		return len(e.body)
	}
	head, tail := e.wrapped()
	if f&unwrapped == 0 {
		return fieldSize(len(head) + len(tail))
	}
	return len(head) + len(tail)
}

func (e *encoding) appendTo(b []byte, f form) []byte {
	if e.cutEnd == 0 && f&unwrapped == 0 {
		return append(b, e.body...)
	}
	head, tail := e.wrapped()
	if f&unwrapped == 0 {
		b = protowire.AppendVarint(append(b, e.body[0]), uint64(len(head)+len(tail)))
	}
	return append(append(b, head...), tail...)
}
