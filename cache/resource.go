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

// Traits say who is given a resource, and in what order. The cache never decodes a resource.
type Traits struct {
	// Node is that of a workload or an Enrollment. The body must name it too.
	Node string
	// Scope is the namespace of a workload or a policy, and "" for a policy of the root
	// namespace. A node is given the ScopeWide policies of "" and of its workloads' scopes.
	Scope string
	// Policies are the Authorizations that a workload names. Its node is given them.
	Policies []string
	// Aliases are further keys by which an Address can be looked up.
	Aliases []string
	// Services are those of which a workload is an endpoint. A client that holds a service is
	// given its endpoints.
	Services []string
	// Waypoints are the keys of the Addresses through which this one is reached. A client that
	// holds it is given those too.
	Waypoints []string
	// ScopeWide marks an Authorization with no selector.
	ScopeWide bool
	// NodeOnly marks an Address that only its Node is given.
	NodeOnly bool
	// IsWorkload marks an Address that holds a workload.
	IsWorkload bool
	// IsService marks an Address that holds a service. Its Aliases are its VIPs, and its name
	// has exactly one slash.
	IsService bool
	// SharesVIP marks a service that has a VIP in common with another.
	SharesVIP bool
	// Uses are the Features without which a client cannot take a service. Such a client is
	// given its ReducedBody, or nothing if there is none.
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
	stale          = staleResource(false, false)
	staleScopeWide = staleResource(true, false)
	// ztunnel up to 1.30 gives no versions, so any policy of its may have been scope-wide.
	unversioned = staleResource(true, true)
)

func staleResource(scopeWide, unversioned bool) *Resource {
	return &Resource{traits: &Traits{ScopeWide: scopeWide, IsWorkload: true}, reduced: &encoding{}, unversioned: unversioned}
}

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
	return r.full.same(&o.full) && r.traits.Scope == o.traits.Scope && r.traits.NodeOnly == o.traits.NodeOnly
}

// isOn reports whether r, which may be nil, is on a node.
func (r *Resource) isOn(node string) bool {
	return r != nil && node != "" && r.traits.Node == node
}

// mayBeService reports whether a service could have this name.
func mayBeService(name string) bool { return strings.Count(name, "/") == 1 }
