package cache

import "google.golang.org/protobuf/encoding/protowire"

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

func fieldSize(n int) int { return 1 + protowire.SizeBytes(n) }

func appendHeader(b []byte, field protowire.Number, size int) []byte {
	return protowire.AppendVarint(protowire.AppendTag(b, field, protowire.BytesType), uint64(size))
}

func appendField[T string | []byte](b []byte, field protowire.Number, value T) []byte {
	return append(appendHeader(b, field, len(value)), value...)
}

// sizes returns the lengths of a Resource and of its Any.
func sizes(t Type, name string, body int, aliases []string) (resource, packed int) {
	packed = fieldSize(len(t.URL())) + fieldSize(body)
	for _, alias := range aliases {
		resource += fieldSize(len(alias))
	}
	return resource + fieldSize(versionLen) + fieldSize(packed) + fieldSize(len(name)), packed
}

// appendResource appends one item of a response's resources field. Any run of
// such items and of removals is a valid part of a response.
func appendResource(b []byte, t Type, name string, body *encoding, f form, version [versionLen]byte, aliases []string) []byte {
	bodySize := body.size(f)
	size, packedSize := sizes(t, name, bodySize, aliases)
	b = appendHeader(b, responseResources, size)
	b = appendField(b, resourceVersion, version[:])
	b = appendHeader(b, resourceBody, packedSize)
	b = appendField(b, anyTypeURL, t.URL())
	b = body.appendTo(appendHeader(b, anyValue, bodySize), f)
	b = appendField(b, resourceName, name)
	for _, alias := range aliases {
		b = appendField(b, resourceAliases, alias)
	}
	return b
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
func (p *part) add(e edit, t Type, f form, local bool) {
	if !e.visible(f, local) {
		return
	}
	p.items++
	after := e.next.seenBy(f, local)
	if after == nil {
		p.data = appendField(p.data, responseRemoved, e.name)
		return
	}
	version := e.next.version(after)
	if e.provisional {
		copy(version[:], provisional)
	}
	p.data = appendResource(p.data, t, e.name, after, f, version, e.aliases())
}

func (e edit) aliases() []string {
	if e.aliased {
		return e.next.traits.Aliases
	}
	return nil
}

// size returns about how many bytes add appends, to spare a part from growing.
func (e edit) size(t Type, f form, local bool) int {
	if after := e.next.seenBy(f, local); after != nil {
		size, _ := sizes(t, e.name, after.size(f), e.aliases())
		return fieldSize(size)
	}
	return fieldSize(len(e.name))
}

// visible reports whether the edit means anything to one client.
func (e edit) visible(f form, local bool) bool {
	before, after := e.prev.seenBy(f, local), e.next.seenBy(f, local)
	return e.force || (before != nil || after != nil) && !after.same(before)
}

// node returns the node of the resource as it is now, or as it last was.
func (e edit) node() string {
	if e.next != nil {
		return e.next.traits.Node
	}
	if e.prev != nil {
		return e.prev.traits.Node
	}
	return ""
}
