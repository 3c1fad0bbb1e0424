package cache

import (
	"hash/maphash"
	"slices"
)

// Traits say who is given a resource, and in what order. The cache never decodes a resource.
type Traits struct {
	// Node is that of a workload or an Enrollment. The body must name it too.
	Node string
	// Scope is the namespace of a workload or a policy, and "" for a policy of the root
	// namespace. A node is given the ScopeWide policies of "" and of its workloads' scopes.
	Scope string
	// Origin is the remote cluster whose copy of a global service is served, if the local one has none.
	Origin string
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
	// IsGlobal marks an Address that several clusters may have a part in.
	IsGlobal bool
	// KeepsUnhealthy marks a service whose unhealthy endpoints take calls too.
	KeepsUnhealthy bool
	// SharesVIP marks a service that has a VIP in common with another.
	SharesVIP bool
	// Uses are the Features without which a client cannot take a service. Such a client is
	// given its ReducedBody, or nothing if there is none.
	Uses Features

	// unversioned marks a stale resource for which the client gave no version.
	unversioned bool
}

// traits are Traits as a resource keeps them. Node and Aliases are its own. The rest are the same
// for all pods of an app, which share them once committed.
type traits struct {
	Node    string
	Aliases []string
	*Traits
}

func newTraits(t Traits) *traits {
	own := &traits{t.Node, t.Aliases, &t}
	t.Node, t.Aliases = "", nil
	return own
}

func (e Encoder) traits(t Traits) *traits {
	if e == nil {
		return newTraits(t)
	}
	key := t.hash()
	if shared := e[key]; shared != nil && shared.equal(&t) {
		return &traits{t.Node, t.Aliases, shared}
	}
	own := newTraits(t)
	e[key] = own.Traits
	return own
}

// sharedTraits has the Traits of a table's resources, by a hash of their content.
type sharedTraits map[uint64]counted

type counted struct {
	*Traits
	users int
}

// add has a resource use the Traits of earlier ones, if they are equal.
func (s sharedTraits) add(own *traits) {
	key := own.hash()
	shared, ok := s[key]
	if !ok {
		shared.Traits = own.Traits
	}
	if shared.equal(own.Traits) {
		own.Traits = shared.Traits
		s[key] = counted{shared.Traits, shared.users + 1}
	}
}

func (s sharedTraits) remove(own *traits) {
	key := own.hash()
	switch shared := s[key]; {
	case shared.Traits != own.Traits:
	case shared.users == 1:
		delete(s, key)
	default:
		s[key] = counted{shared.Traits, shared.users - 1}
	}
}

// scalars are the fields of shared Traits that are not lists.
type scalars struct {
	scope, origin                                                                   string
	scopeWide, nodeOnly, isWorkload, isService, isGlobal, keepsUnhealthy, sharesVIP bool
	uses                                                                            Features
}

func (t *Traits) scalars() scalars {
	return scalars{t.Scope, t.Origin, t.ScopeWide, t.NodeOnly, t.IsWorkload, t.IsService, t.IsGlobal, t.KeepsUnhealthy, t.SharesVIP, t.Uses}
}

func (t *Traits) lists() [3][]string { return [3][]string{t.Policies, t.Services, t.Waypoints} }

func (t *Traits) hash() uint64 {
	sum := maphash.Comparable(seed, t.scalars())
	for _, list := range t.lists() {
		for _, item := range list {
			sum = 31*sum + maphash.String(seed, item)
		}
	}
	return sum
}

func (t *Traits) equal(o *Traits) bool {
	a, b := t.lists(), o.lists()
	return t.scalars() == o.scalars() && slices.EqualFunc(a[:], b[:], slices.Equal)
}
