package cache

import (
	"bytes"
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
	numStored = Workload // the types before it have a table each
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
func TypeOf[T string | []byte](url T) (Type, bool) {
	for t, known := range typeURLs {
		if string(url) == known {
			return Type(t), true
		}
	}
	return 0, false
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
	traits *traits
	full   encoding
	// reduced points to full unless there is a ReducedBody.
	reduced *encoding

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

// Encode returns the Change that sets a resource. It keeps the slices it is given, but for ReducedBody.
func Encode(t Type, name string, c Content, given Traits) Change {
	return Encoder(nil).Encode(t, name, c, given)
}

// An Encoder has the resources of a large batch share equal Traits at once, where they would
// otherwise keep a copy each until they are committed. A nil one shares nothing.
type Encoder map[uint64]*Traits

// Encode is as the function Encode.
func (e Encoder) Encode(t Type, name string, c Content, given Traits) Change {
	salt := xxhash.Sum64String(c.Salt)
	r := &Resource{name: name, traits: e.traits(given), full: encoding{body: c.Body, hash: xxhash.Sum64(c.Body) ^ salt}}
	if r.reduced = &r.full; c.ReducedBody != nil {
		r.reduced = &encoding{body: c.ReducedBody, hash: xxhash.Sum64(c.ReducedBody) ^ salt}
		if r.reduced.shareWith(c.Body); r.reduced.cutEnd == 0 {
			r.reduced.body = bytes.Clone(c.ReducedBody)
		}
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

const (
	versionLen = 16
	// scopeWideMark begins the version of a scope-wide policy, so that any replica can tell
	// from a resuming client's versions that a policy has narrowed since.
	scopeWideMark = 'w'
	// provisional is the version of a resource that is about to be sent again.
	provisional = "provisional-----"
)

// version returns the version of one of r's encodings.
func (r *Resource) version(e *encoding) (version [versionLen]byte) {
	var raw [8]byte
	binary.BigEndian.PutUint64(raw[:], e.hash)
	hex.Encode(version[:], raw[:])
	if r.traits.ScopeWide {
		version[0] = scopeWideMark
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
	stale          = staleResource(Traits{IsWorkload: true})
	staleScopeWide = staleResource(Traits{IsWorkload: true, ScopeWide: true})
	// ztunnel up to 1.30 gives no versions, so any policy of its may have been scope-wide.
	unversioned = staleResource(Traits{IsWorkload: true, ScopeWide: true, unversioned: true})
)

func staleResource(t Traits) *Resource { return &Resource{traits: newTraits(t), reduced: &encoding{}} }

func staleFor(version []byte) *Resource {
	switch {
	case len(version) == 0:
		return unversioned
	case len(version) != versionLen || version[0] == scopeWideMark:
		return staleScopeWide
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
	return r.full.same(&o.full) && r.traits.Scope == o.traits.Scope && r.traits.NodeOnly == o.traits.NodeOnly &&
		r.traits.IsGlobal == o.traits.IsGlobal && r.traits.Origin == o.traits.Origin
}

// isOn reports whether r, which may be nil, is on a node.
func (r *Resource) isOn(node string) bool {
	return r != nil && node != "" && r.traits.Node == node
}

// mayBeService reports whether a service could have this name.
func mayBeService(name string) bool { return strings.Count(name, "/") == 1 }
