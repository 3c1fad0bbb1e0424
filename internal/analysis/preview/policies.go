package preview

import (
	"encoding/binary"
	"maps"
	"slices"
	"strings"
	"sync"

	"github.com/cespare/xxhash/v2"
	"google.golang.org/protobuf/proto"

	"github.com/ambit-mesh/ambit/proto/istio/security"
)

// A policy stays encoded unless some access may change under it.
type policy struct {
	body      []byte
	hash      uint64
	scope     security.Scope
	namespace string
	decoded   func() *security.Authorization
}

func newPolicy(body []byte) *policy {
	decode := func() *security.Authorization {
		p := &security.Authorization{}
		_ = proto.Unmarshal(body, p) // pushgen has just encoded it
		return p
	}
	p := decode()
	return &policy{body, xxhash.Sum64(body), p.GetScope(), p.GetNamespace(), sync.OnceValue(decode)}
}

// A policyList is some policies. Equal lists are one value, in both meshes, and nil is the empty one.
type policyList struct {
	// decoded returns the policies, and destinations their lists of destination ranges.
	decoded      func() []*security.Authorization
	destinations func() [][]*security.Address
}

// policyLists has each list by the hashes of its policies.
type policyLists map[string]*policyList

func (lists policyLists) of(policies []*policy) *policyList {
	if len(policies) == 0 {
		return nil
	}
	var key []byte
	for _, p := range policies {
		key = binary.BigEndian.AppendUint64(key, p.hash)
	}
	if l := lists[string(key)]; l != nil {
		return l
	}
	l := &policyList{}
	l.decoded = sync.OnceValue(func() (all []*security.Authorization) {
		for _, p := range policies {
			all = append(all, p.decoded())
		}
		return all
	})
	l.destinations = sync.OnceValue(func() (ranges [][]*security.Address) {
		for m := range matchesOf(l.decoded()) {
			ranges = append(ranges, m.GetDestinationIps(), m.GetNotDestinationIps())
		}
		return slices.DeleteFunc(ranges, func(list []*security.Address) bool { return len(list) == 0 })
	})
	lists[string(key)] = l
	return l
}

// A policySet is the policies of a workload: the mesh's, its namespace's and those that it lists.
// Comparing two costs nothing, however many policies they have.
type policySet [3]*policyList

func (s policySet) decoded() (all []*security.Authorization) {
	for _, l := range s {
		if l != nil {
			all = append(all, l.decoded()...)
		}
	}
	return all
}

// A policyIndex works out each distinct list of one mesh's policies once.
type policyIndex struct {
	*mesh
	lists    policyLists
	meshWide *policyList
	// byNamespace has the policies that workloads do not list, and byListed those that they do.
	byNamespace, byListed map[string]*policyList
}

func newPolicyIndex(m *mesh, lists policyLists) *policyIndex {
	var meshWide []*policy
	byNamespace := map[string][]*policy{}
	for _, name := range slices.Sorted(maps.Keys(m.policies)) {
		if p := m.policies[name]; p.scope == security.Scope_GLOBAL {
			meshWide = append(meshWide, p)
		} else if p.scope == security.Scope_NAMESPACE {
			byNamespace[p.namespace] = append(byNamespace[p.namespace], p)
		}
	}
	x := &policyIndex{m, lists, lists.of(meshWide), map[string]*policyList{}, map[string]*policyList{}}
	for namespace, policies := range byNamespace {
		x.byNamespace[namespace] = lists.of(policies)
	}
	return x
}

// applying returns the policies for which access.Applies holds.
func (x *policyIndex) applying(w workloadInfo) policySet {
	if !w.exists() {
		return policySet{}
	}
	t := w.traits()
	listed, known := x.byListed[t.listed]
	if !known {
		var policies []*policy
		for name := range strings.FieldsSeq(t.listed) {
			if p := x.policies[name]; p != nil {
				policies = append(policies, p)
			}
		}
		listed = x.lists.of(policies)
		x.byListed[t.listed] = listed
	}
	return policySet{x.meshWide, x.byNamespace[t.namespace], listed}
}

// An enforcement is the policies that a ztunnel enforces for a workload.
type enforcement struct {
	policies policySet
	// bypassed says that plaintext callers do not pass through the ztunnel.
	bypassed bool
}

func (x *policyIndex) enforced(w workloadInfo) enforcement {
	if set := x.applying(w); x.captured(w) && set != (policySet{}) {
		return enforcement{set, x.podOf(w).traits().bypassInbound}
	}
	return enforcement{}
}
