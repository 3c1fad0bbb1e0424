package plan

import (
	"cmp"
	"fmt"
	"maps"
	"net/url"
	"slices"
	"strings"

	"github.com/cespare/xxhash/v2"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"

	"sort"

	"github.com/ambit-mesh/ambit/cache"
	ambitv1 "github.com/ambit-mesh/ambit/proto/ambit/v1"
	"github.com/ambit-mesh/ambit/proto/istio/security"
	"github.com/ambit-mesh/ambit/proto/istio/workload"
)

// A Content stands for what a resource says, however it was encoded.
type Content uint64

// Absent is the Content of a resource that does not exist.
const Absent Content = 0

func contentOf(body []byte) Content { return Content(xxhash.Sum64(body) | 1) }

const noNode = -1

// A state is what a resource is from one event on.
type state struct {
	since Event
	node  int32
	// remote is the content in the node view of another node.
	full, remote Content
	// selectsAll marks a policy that applies to all of its scope, and nodeLocal a pod with no IP.
	selectsAll, nodeLocal, service bool
	// scope is the namespace of a workload or policy, and "" for a policy of the root namespace.
	scope              string
	policies, services []string
	body               []byte
}

var absent = state{since: Initial, node: noNode}

// at returns the state after an event.
func (r *Resource) at(e Event) *state {
	later := sort.Search(len(r.states), func(i int) bool { return r.states[i].since > e })
	if later == 0 {
		return &absent
	}
	return &r.states[later-1]
}

var deterministic = proto.MarshalOptions{Deterministic: true}

func decode(t cache.Type, body []byte) (proto.Message, error) {
	var m proto.Message
	switch t {
	case cache.Address:
		m = new(workload.Address)
	case cache.Authorization:
		m = new(security.Authorization)
	default:
		m = new(ambitv1.Enrollment)
	}
	return m, proto.Unmarshal(body, m)
}

func (b *builder) describe(t cache.Type, body []byte) (state, error) {
	m, err := decode(t, body)
	if err != nil {
		return state{}, fmt.Errorf("pushgen built an unreadable %s: %w", t, err)
	}
	s := state{node: noNode, full: contentOf(body), remote: contentOf(body), body: body}
	var home string
	switch m := m.(type) {
	case *workload.Address:
		w := m.GetWorkload()
		home, s.scope, s.service = w.GetNode(), w.GetNamespace(), w == nil
		s.policies, s.services = w.GetAuthorizationPolicies(), slices.Collect(maps.Keys(w.GetServices()))
		s.nodeLocal = IsNodeLocal(w)
		if len(s.policies) > 0 {
			w.AuthorizationPolicies = nil
			body, err = deterministic.Marshal(m)
			s.remote = contentOf(body)
		}
	case *security.Authorization:
		s.selectsAll = m.GetScope() != security.Scope_WORKLOAD_SELECTOR
		if m.GetNamespace() != b.root {
			s.scope = m.GetNamespace()
		}
	case *ambitv1.Enrollment:
		home = m.GetNode()
	}
	if i, ok := b.nodeIndex[home]; ok {
		s.node = i
	}
	return s, err
}

// Identities returns those of the pods that a node, by its index in Nodes, has after an event.
func (p *Plan) Identities(node int, e Event) (identities []*url.URL) {
	seen := map[url.URL]bool{}
	for _, id := range p.nodes[node].addresses {
		var address workload.Address
		if s := p.Resources[id].at(e); int(s.node) != node || s.nodeLocal || proto.Unmarshal(s.body, &address) != nil {
			continue
		}
		w := address.GetWorkload()
		identity := url.URL{
			Scheme: "spiffe", Host: cmp.Or(w.GetTrustDomain(), "cluster.local"), Path: "/ns/" + w.GetNamespace() + "/sa/" + cmp.Or(w.GetServiceAccount(), "default"),
		}
		if !seen[identity] {
			seen[identity], identities = true, append(identities, &identity)
		}
	}
	return identities
}

// IsNodeLocal reports whether a workload, which may be nil, is a pod with no IP
// yet. ambit gives those to their own node, and istiod to nobody.
func IsNodeLocal(w *workload.Workload) bool {
	return len(w.GetAddresses()) == 0 && strings.Contains(w.GetUid(), "//Pod/")
}

// Identify returns the Content of a body that a server sent, and whether the
// resource has that content at any time, in any view. An ID beyond the plan's
// never has.
func (p *Plan) Identify(id ID, body []byte) (c Content, known bool) {
	c = contentOf(body)
	if int(id) >= len(p.Resources) {
		return c, false
	}
	r := &p.Resources[id]
	for i := range r.states {
		if r.states[i].full == c || r.states[i].remote == c {
			return c, true
		}
	}
	got, err := decode(r.Type, body)
	if err != nil {
		return c, false
	}
	sortLists(got.ProtoReflect())
	for _, s := range r.states {
		if s.full == Absent {
			continue
		}
		want, _ := decode(r.Type, s.body) // describe has read it
		sortLists(want.ProtoReflect())
		if proto.Equal(got, want) {
			return s.full, true
		}
		if s.remote != s.full {
			want.(*workload.Address).GetWorkload().AuthorizationPolicies = nil
			if proto.Equal(got, want) {
				return s.remote, true
			}
		}
	}
	return c, false
}

// sortLists sorts every list of a message whose order means nothing.
func sortLists(m protoreflect.Message) {
	m.Range(func(field protoreflect.FieldDescriptor, v protoreflect.Value) bool {
		switch {
		case field.IsMap():
			if field.MapValue().Message() != nil {
				v.Map().Range(func(_ protoreflect.MapKey, item protoreflect.Value) bool {
					sortLists(item.Message())
					return true
				})
			}
		case field.IsList():
			if name := field.Name(); name != "addresses" && name != "routing_preference" {
				sortList(field, v.List())
			}
		case field.Message() != nil:
			sortLists(v.Message())
		}
		return true
	})
}

func sortList(field protoreflect.FieldDescriptor, list protoreflect.List) {
	type keyed struct {
		key   string
		value protoreflect.Value
	}
	items := make([]keyed, list.Len())
	for i := range items {
		v := list.Get(i)
		if field.Message() == nil {
			items[i] = keyed{v.String(), v}
			continue
		}
		sortLists(v.Message())
		encoded, _ := deterministic.Marshal(v.Message().Interface()) // it was decoded, so it encodes
		items[i] = keyed{string(encoded), v}
	}
	slices.SortFunc(items, func(a, b keyed) int { return cmp.Compare(a.key, b.key) })
	for i, item := range items {
		list.Set(i, item.value)
	}
}
