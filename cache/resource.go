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
	// Exclusive marks an Address whose Aliases are slots in the client, one for each
	// in the whole mesh. The client fills a slot when such a resource arrives, and
	// empties it when any that named it changes. Its name has exactly one slash.
	Exclusive bool
	// Contested marks an Exclusive Address that shares a slot with another.
	Contested bool
	// Uses are the Features without which a client cannot take an Exclusive Address.
	// Such a client is given its ReducedBody, or nothing if there is none.
	Uses Features
}

// Content is what a resource's version is derived from.
type Content struct {
	// Body is the encoded message.
	Body []byte
	// ReducedBody, if not nil, replaces Body for a client that lacks a feature in
	// Traits.Uses. If the resource uses none, it does so in the node views of other nodes.
	ReducedBody []byte
	// Salt alters the version but is not sent. A change to it has the same body
	// sent again, to connected and resuming clients alike.
	Salt string
}

// A Resource is an encoded resource. It may be committed once, to one cache.
type Resource struct {
	name   string
	traits *Traits
	full   encoding
	// reduced points to full unless there is a ReducedBody.
	reduced *encoding
	// unversioned marks a stale resource for which the client gave no version.
	unversioned bool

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

// Encode returns the Change that sets a resource. It keeps the slices it is given.
func Encode(t Type, name string, c Content, traits Traits) Change {
	encode := func(body []byte) encoding { return encoding{body, xxhash.Sum64(body) ^ xxhash.Sum64String(c.Salt)} }
	r := &Resource{name: name, traits: &traits, full: encode(c.Body)}
	if r.reduced = &r.full; c.ReducedBody != nil {
		r.reduced = new(encode(c.ReducedBody))
	}
	return Change{t, name, r}
}

// Body returns the encoded message of the full view. The caller must not change it.
func (r *Resource) Body() []byte { return r.full.body }

// Version returns the version of the full view.
func (r *Resource) Version() string {
	version := r.version(&r.full)
	return string(version[:])
}

// An encoding is a resource's message as some view has it.
type encoding struct {
	body []byte
	hash uint64
}

func (e *encoding) same(o *encoding) bool { return e != nil && o != nil && e.hash == o.hash }

const (
	versionLen = 16
	// broadMark begins the version of a Broad policy, so that any replica can tell
	// from a resuming client's versions that a policy has narrowed since.
	broadMark = 'w'
	// provisional is the version of a resource that is about to be sent again.
	provisional = "provisional-----"
)

// version returns the version of one of r's encodings.
func (r *Resource) version(e *encoding) (version [versionLen]byte) {
	var raw [8]byte
	binary.BigEndian.PutUint64(raw[:], e.hash)
	hex.Encode(version[:], raw[:])
	if r.traits.Broad {
		version[0] = broadMark
	}
	return version
}

// hasVersion reports whether an encoding of r, which may be nil, has a client's version.
func (r *Resource) hasVersion(e *encoding, version []byte) bool {
	return e != nil && len(version) == versionLen && r.version(e) == [versionLen]byte(version)
}

// These stand for something that a resuming client holds and that is not known
// to be the current resource of that name.
var (
	stale      = staleResource(false, false)
	staleBroad = staleResource(true, false)
	// ztunnel up to 1.30 gives no versions, so any policy of its may have been Broad.
	unversioned = staleResource(true, true)
)

func staleResource(broad, unversioned bool) *Resource {
	return &Resource{traits: &Traits{Broad: broad, Wrapper: true}, reduced: &encoding{}, unversioned: unversioned}
}

func staleFor(version []byte) *Resource {
	switch {
	case len(version) == 0:
		return unversioned
	case len(version) != versionLen || version[0] == broadMark:
		return staleBroad
	default:
		return stale
	}
}

// isStale reports whether r, which may be nil, only stands for what a resuming client holds.
func (r *Resource) isStale() bool { return r != nil && r.name == "" }

// same reports whether replacing r with o would change nothing for anyone.
func (r *Resource) same(o *Resource) bool {
	if r == nil || o == nil {
		return r == o
	}
	return r.full.same(&o.full) && r.traits.Scope == o.traits.Scope && r.traits.HomeOnly == o.traits.HomeOnly
}

// isOn reports whether r, which may be nil, is at home on a node.
func (r *Resource) isOn(node string) bool {
	return r != nil && node != "" && r.traits.Node == node
}

// mayBeExclusive reports whether an Exclusive resource could have this name.
func mayBeExclusive(name string) bool { return strings.Count(name, "/") == 1 }
