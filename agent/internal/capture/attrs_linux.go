package capture

import (
	"bytes"
	"encoding/binary"
	"strings"

	"golang.org/x/sys/unix"
)

// attrs are encoded netlink attributes, or the value of one. They are read in
// place, because Check goes through hundreds for each pod. A missing or malformed
// attribute reads as empty.
type attrs []byte

// all yields each attribute's type, with its flags, and its value.
func (a attrs) all(yield func(uint16, attrs) bool) {
	for len(a) >= unix.NLA_HDRLEN {
		size := int(binary.NativeEndian.Uint16(a))
		if size < unix.NLA_HDRLEN || size > len(a) || !yield(binary.NativeEndian.Uint16(a[2:]), a[unix.NLA_HDRLEN:size]) {
			return
		}
		a = a[min(len(a), (size+unix.NLA_ALIGNTO-1)&^(unix.NLA_ALIGNTO-1)):]
	}
}

func (a attrs) get(kind uint16) attrs {
	for k, value := range a.all {
		if k&^unix.NLA_F_NESTED == kind {
			return value
		}
	}
	return nil
}

func (a attrs) text(kind uint16) string { return strings.TrimSuffix(string(a.get(kind)), "\x00") }

func (a attrs) number(kind uint16) uint32 {
	if value := a.get(kind); len(value) == 4 {
		return binary.BigEndian.Uint32(value)
	}
	return 0
}

// covers reports whether a has every attribute of want. It may have more: the
// kernel adds defaults, and which ones depends on its version.
func (a attrs) covers(want attrs) bool {
	for kind, value := range want.all {
		got := a.get(kind &^ unix.NLA_F_NESTED)
		if nested := kind&unix.NLA_F_NESTED != 0; nested && !got.covers(value) || !nested && !bytes.Equal(got, value) {
			return false
		}
	}
	return true
}
