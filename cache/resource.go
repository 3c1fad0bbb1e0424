package cache

import (
	"encoding/binary"
	"encoding/hex"
	"strings"

	"github.com/cespare/xxhash/v2"
)

// A Type is an xDS resource type.
type Type uint8

// The types that can be subscribed to.
const (
	Address Type = iota
	Authorization
	Enrollment
	// Workload is a view of Address: those that wrap a workload, unwrapped.
	// Nothing is committed under it.
	Workload
	numTypes
)

var typeURLs = [numTypes]string{
	Address:       "type.googleapis.com/istio.workload.Address",
	Authorization: "type.googleapis.com/istio.security.Authorization",
	Enrollment:    "type.googleapis.com/ambit.v1.Enrollment",
	Workload:      "type.googleapis.com/istio.workload.Workload",
}

// URL returns the type URL.
func (t Type) URL() string { return typeURLs[t] }

// String returns the name of the message, without its package.
func (t Type) String() string { return t.URL()[strings.LastIndexByte(t.URL(), '.')+1:] }

// TypeOf returns the type that has the given URL.
func TypeOf(url string) (Type, bool) {
	for t, known := range typeURLs {
		if url == known {
			return Type(t), true
		}
	}
	return 0, false
}

// Traits say who is given a resource, and in what order. They are all that the
// cache knows of it.
type Traits struct {
	// Node is the home of an Address or an Enrollment. The body must name it too.
	Node string
	// Scope, on an Address, brings that scope's policies to its Node. On an
	// Authorization it is the scope that it belongs to, or "" for the whole mesh.
	Scope string
	// Needs are the Authorizations that an Address brings to its Node by name.
	Needs []string
	// Aliases are further keys by which an Address can be looked up.
	Aliases []string
	// Parents are the Addresses that this one is a member of. Whoever holds a
	// parent is given its members.
	Parents []string
	// Links are the keys of Addresses without which this one is of no use.
	Links []string
	// Broad marks an Authorization that applies to all of its Scope unasked.
	Broad bool
	// HomeOnly marks an Address that only its Node is given.
	HomeOnly bool
	// Wrapper marks an Address whose only field is served as a Workload.
	Wrapper bool
	// Exclusive marks an Address whose Aliases are slots in the client, shared by
	// all names with the same text before the first slash. The client fills a slot
	// when such a resource arrives, and empties it when any that named it changes.
	Exclusive bool
	// Contested marks an Exclusive Address that shares a slot with another.
	Contested bool
}

// Content is what a resource's version is derived from.
type Content struct {
	// Body is the encoded message.
	Body []byte
	// RemoteBody, if not nil, replaces Body in the node views of other nodes.
	RemoteBody []byte
	// Salt alters the version but is not sent. A change to it has the same body
	// sent again, to connected and resuming clients alike.
	Salt string
}

// A Resource is an encoded resource, ready to be copied into responses. It may
// be committed once, to one cache.
type Resource struct {
	name   string
	traits Traits
	// full and remote are the same slice unless there is a RemoteBody.
	full, remote element

	// The cache sets these on commit, and uses them only under its lock.
	id  int32 // small, and unique in its table
	pos int32 // in its bucket
}

// A Change sets or removes one resource.
type Change struct {
	Type Type
	Name string
	// Resource is nil for a removal.
	Resource *Resource
}

// Encode returns the Change that sets a resource. It copies the bodies and keeps
// the slices of traits.
func Encode(t Type, name string, c Content, traits Traits) Change {
	encode := func(body []byte) element {
		version := versionOf(body, c.Salt, traits.Broad)
		return appendElement(nil, t, name, body, version[:], nil)
	}
	r := &Resource{name: name, traits: traits, full: encode(c.Body)}
	r.remote = r.full
	if c.RemoteBody != nil {
		r.remote = encode(c.RemoteBody)
	}
	return Change{t, name, r}
}

// Body returns the encoded message of the full view. The caller must not change it.
func (r *Resource) Body() []byte { return r.full.body() }

// Version returns the version of the full view.
func (r *Resource) Version() string { return string(r.full.version()) }

const (
	versionLen = 16
	// broadMark begins the version of a Broad policy, so that any replica can tell
	// from a resuming client's versions that a policy has narrowed since.
	broadMark = 'w'
	// provisional is the version of a resource that is about to be sent again.
	provisional = "provisional-----"
)

func versionOf(body []byte, salt string, broad bool) (version [versionLen]byte) {
	sum := xxhash.Sum64(body)
	if salt != "" {
		sum ^= xxhash.Sum64String(salt)
	}
	var raw [8]byte
	binary.BigEndian.PutUint64(raw[:], sum)
	hex.Encode(version[:], raw[:])
	if broad {
		version[0] = broadMark
	}
	return version
}

// These stand for something that a resuming client holds and that is not the
// current resource of that name.
var (
	stale      = staleResource(false)
	staleBroad = staleResource(true)
)

func staleResource(broad bool) *Resource {
	matchesNothing := make(element, versionLen)
	return &Resource{traits: Traits{Broad: broad, Wrapper: true}, full: matchesNothing, remote: matchesNothing}
}

func staleFor(version []byte) *Resource {
	if len(version) == versionLen && version[0] == broadMark {
		return staleBroad
	}
	return stale
}

// same reports whether replacing r with o would change nothing for anyone.
func (r *Resource) same(o *Resource) bool {
	if r == nil || o == nil {
		return r == o
	}
	return r.full.sameVersion(o.full) && r.traits.Scope == o.traits.Scope && r.traits.HomeOnly == o.traits.HomeOnly
}

// A form is one of the ways in which a table's resources are put on the wire.
type form uint8

const (
	stripped form = 1 << iota // other nodes' resources have their RemoteBody
	bare                      // only Wrappers, unwrapped
	numForms = 4
)

// seenBy returns what a client is given of r, which is nil for nothing. The
// client is on r's own node if home is set. r may be nil.
func (r *Resource) seenBy(f form, home bool) element {
	switch {
	case r == nil, f&bare != 0 && !r.traits.Wrapper, r.traits.HomeOnly && !home:
		return nil
	case f&stripped != 0 && !home:
		return r.remote
	default:
		return r.full
	}
}

// isOn reports whether r, which may be nil, is at home on a node.
func (r *Resource) isOn(node string) bool {
	return r != nil && node != "" && r.traits.Node == node
}

// slotScope returns the part of a name that Exclusive resources compete within.
func slotScope(name string) string {
	scope, _, _ := strings.Cut(name, "/")
	return scope
}
