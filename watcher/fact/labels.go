package fact

import (
	"cmp"
	"encoding/binary"
	"iter"
	"maps"
	"slices"
	"unique"
)

// Labels is an immutable set of labels or annotations. Equal sets share one
// copy in memory and compare with ==. The zero value is the empty set.
//
// It satisfies the Labels interface of k8s.io/apimachinery/pkg/labels.
type Labels struct {
	// The pairs in key order, each string preceded by its length as a varint.
	packed unique.Handle[string]
}

// NewLabels returns the set of all pairs in m.
func NewLabels(m map[string]string) Labels {
	var buf [16]string
	return pack(m, slices.AppendSeq(buf[:0], maps.Keys(m)))
}

// pick returns the pairs of m that have one of the given keys.
func pick(m map[string]string, keys ...string) Labels {
	var buf [16]string
	found := buf[:0]
	for _, k := range keys {
		if _, ok := m[k]; ok {
			found = append(found, k)
		}
	}
	return pack(m, found)
}

func pack(m map[string]string, keys []string) Labels {
	if len(keys) == 0 {
		return Labels{}
	}
	slices.Sort(keys)
	b := make([]byte, 0, 512)
	for _, k := range keys {
		b = append(binary.AppendUvarint(b, uint64(len(k))), k...)
		b = append(binary.AppendUvarint(b, uint64(len(m[k]))), m[k]...)
	}
	return Labels{unique.Make(string(b))}
}

// Empty reports whether the set has no pair.
func (l Labels) Empty() bool { return l == Labels{} }

// All yields the pairs in key order.
func (l Labels) All() iter.Seq2[string, string] {
	return func(yield func(string, string) bool) {
		for rest := l.packing(); rest != ""; {
			var k, v string
			k, rest = unpack(rest)
			v, rest = unpack(rest)
			if !yield(k, v) {
				return
			}
		}
	}
}

func unpack(s string) (item, rest string) {
	n := 0
	for shift := 0; ; shift += 7 {
		b := s[0]
		s = s[1:]
		n |= int(b&0x7f) << shift
		if b < 0x80 {
			return s[:n], s[n:]
		}
	}
}

// Lookup returns the value of a key and whether the key is set.
func (l Labels) Lookup(key string) (string, bool) {
	for k, v := range l.All() {
		if k == key {
			return v, true
		}
	}
	return "", false
}

// Get returns the value of a key, or "" if it is not set.
func (l Labels) Get(key string) string {
	v, _ := l.Lookup(key)
	return v
}

// Has reports whether a key is set, even to an empty value.
func (l Labels) Has(key string) bool {
	_, ok := l.Lookup(key)
	return ok
}

// packing returns the pairs as they are stored.
func (l Labels) packing() string {
	if l.Empty() {
		return ""
	}
	return l.packed.Value()
}

// Size returns the bytes that the pairs take.
func (l Labels) Size() int { return len(l.packing()) }

// Contains reports whether every pair of sub is in l. It reads each set once.
func (l Labels) Contains(sub Labels) bool {
	rest := l.packing()
	for key, want := range sub.All() {
		var k, v string
		for found := false; !found; found = k == key {
			if rest == "" {
				return false
			}
			k, rest = unpack(rest)
			v, rest = unpack(rest)
		}
		if v != want {
			return false
		}
	}
	return true
}

// With returns the pairs of both sets. Where both have a key, over wins.
func (l Labels) With(over Labels) Labels {
	if l.Empty() || over.Empty() {
		return cmp.Or(l, over)
	}
	merged, a, b := make([]byte, 0, l.Size()+over.Size()), l.packing(), over.packing()
	for a != "" && b != "" {
		aKey, aRest := firstPair(a)
		bKey, bRest := firstPair(b)
		if aKey < bKey {
			merged = append(merged, a[:len(a)-len(aRest)]...)
		} else {
			merged, b = append(merged, b[:len(b)-len(bRest)]...), bRest
		}
		if aKey <= bKey {
			a = aRest
		}
	}
	return Labels{unique.Make(string(merged) + a + b)}
}

// firstPair returns the first key of some packed pairs, and the other pairs.
func firstPair(packed string) (key, rest string) {
	key, rest = unpack(packed)
	_, rest = unpack(rest)
	return key, rest
}

// Only returns the pairs of l that have one of the given keys.
func (l Labels) Only(keys ...string) Labels {
	return pick(maps.Collect(l.All()), keys...)
}
