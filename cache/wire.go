package cache

import (
	"bytes"
	"slices"

	"google.golang.org/protobuf/encoding/protowire"
)

// Field numbers of DeltaDiscoveryResponse, of its Resource, and of Any.
const (
	responseResources = 2
	responseRemoved   = 6

	resourceVersion = 1
	resourceBody    = 2
	resourceName    = 3
	resourceAliases = 4

	anyTypeURL = 1
	anyValue   = 2
)

// An element is one item of a response's resources field, tag and length
// included, so that any run of elements is a valid part of a response. Its
// fields are name, body, aliases and version, in that order.
type element []byte

func (e element) version() []byte { return e[len(e)-versionLen:] }

func (e element) sameVersion(o element) bool {
	return e != nil && o != nil && bytes.Equal(e.version(), o.version())
}

func (e element) body() []byte {
	fields, _ := firstField(e)
	_, fields = firstField(fields) // the name
	packed, _ := firstField(fields)
	_, packed = firstField(packed) // the type URL
	body, _ := firstField(packed)
	return body
}

// firstField splits off a length-delimited field that this package or pushgen
// wrote, and whose tag is therefore one byte.
func firstField(b []byte) (value, rest []byte) {
	value, n := protowire.ConsumeBytes(b[1:])
	return value, b[1+n:]
}

func fieldSize(n int) int { return 1 + protowire.SizeBytes(n) }

func appendHeader(b []byte, field protowire.Number, size int) []byte {
	return protowire.AppendVarint(protowire.AppendTag(b, field, protowire.BytesType), uint64(size))
}

func appendField[T string | []byte](b []byte, field protowire.Number, value T) []byte {
	return append(appendHeader(b, field, len(value)), value...)
}

func appendElement(b []byte, t Type, name string, body, version []byte, aliases []string) []byte {
	packedSize := fieldSize(len(t.URL())) + fieldSize(len(body))
	size := fieldSize(len(name)) + fieldSize(packedSize) + fieldSize(len(version))
	for _, alias := range aliases {
		size += fieldSize(len(alias))
	}
	b = appendHeader(slices.Grow(b, fieldSize(size)), responseResources, size)
	b = appendField(b, resourceName, name)
	b = appendHeader(b, resourceBody, packedSize)
	b = appendField(b, anyTypeURL, t.URL())
	b = appendField(b, anyValue, body)
	for _, alias := range aliases {
		b = appendField(b, resourceAliases, alias)
	}
	return appendField(b, resourceVersion, version)
}

// A part is a run of resources and removals, encoded as in a response.
type part struct {
	data  []byte
	items int
}

// An edit is the difference, for one name, between what a client holds and
// what it should hold. Either side may be nil.
type edit struct {
	name       string
	prev, next *Resource
	// force sends next, or else a removal, whatever prev is.
	force bool
	// provisional sends next under a version that no resume will accept.
	provisional bool
	// aliased sends the aliases of next along.
	aliased bool
}

// add appends what the edit means to one client, if anything.
func (p *part) add(e edit, t Type, f form, home bool) {
	if !e.visible(f, home) {
		return
	}
	switch after := e.next.seenBy(f, home); {
	case after == nil:
		p.data = appendField(p.data, responseRemoved, e.name)
	case f&bare == 0 && !e.provisional && !e.aliased:
		p.data = append(p.data, after...)
	default:
		body, version := after.body(), after.version()
		if f&bare != 0 {
			body, _ = firstField(body)
		}
		if e.provisional {
			version = []byte(provisional)
		}
		var aliases []string
		if e.aliased {
			aliases = e.next.traits.Aliases
		}
		p.data = appendElement(p.data, t, e.name, body, version, aliases)
	}
	p.items++
}

// visible reports whether the edit means anything to one client.
func (e edit) visible(f form, home bool) bool {
	before, after := e.prev.seenBy(f, home), e.next.seenBy(f, home)
	return e.force || (before != nil || after != nil) && !after.sameVersion(before)
}

// node returns the home of the resource as it is now, or as it last was.
func (e edit) node() string {
	if e.next != nil {
		return e.next.traits.Node
	}
	if e.prev != nil {
		return e.prev.traits.Node
	}
	return ""
}
