package plan

import (
	"iter"
	"math/rand/v2"
	"slices"

	"github.com/ambit-mesh/ambit/cache"
)

// A Style is a server's rule for who is given what.
type Style uint8

// The styles of the servers that can be measured.
const (
	// NodeScope is ambit's default: policies go only to the nodes that enforce them.
	NodeScope Style = iota
	// MeshScope is ambit's with --policy-scope=mesh.
	MeshScope
	// Uniform gives every proxy the same, as istiod does.
	Uniform
)

// A Role is a kind of client.
type Role uint8

// The roles of a fleet.
const (
	Wildcard Role = iota
	OnDemand
	Agent
)

// lookups is how many services an on-demand proxy asks for.
const lookups = 5

// A View says what one client should hold.
type View struct {
	Role Role
	Node string
	// Lookups are what an on-demand proxy asks for by name.
	Lookups []ID

	plan  *Plan
	style Style
	node  int32
}

// View returns the view of the i-th client of a role. Clients take the nodes in
// turn. An on-demand proxy looks up a few services, the same in every run, and also.
func (p *Plan) View(style Style, role Role, i int, also ...ID) *View {
	v := &View{Role: role, plan: p, style: style, node: int32(i % len(p.Nodes))}
	v.Node = p.Nodes[v.node]
	if role == OnDemand {
		random := rand.New(rand.NewPCG(uint64(i), 0))
		for range min(lookups, len(p.services)) {
			v.Lookups = append(v.Lookups, p.services[random.IntN(len(p.services))])
		}
		v.Lookups = append(v.Lookups, also...)
		slices.Sort(v.Lookups)
		v.Lookups = slices.Compact(v.Lookups)
	}
	return v
}

// NodeIndex returns the index of Node in Plan.Nodes.
func (v *View) NodeIndex() int { return int(v.node) }

// A Want is what a client should hold under one name.
type Want struct {
	Content Content
	// Optional says that the client may hold nothing instead, as with a policy
	// that it is given only if it has needed it before.
	Optional bool
	// Home says that the resource is on the client's node, or is a policy that it enforces.
	Home bool
}

// Accepts reports whether a client may hold c.
func (w Want) Accepts(c Content) bool { return c == w.Content || w.Optional && c == Absent }

// Want returns what the client should hold after an event.
func (v *View) Want(id ID, e Event) Want {
	if int(id) >= len(v.plan.Resources) {
		return Want{}
	}
	r := &v.plan.Resources[id]
	if (r.Type == cache.Enrollment) != (v.Role == Agent) {
		return Want{}
	}
	s := r.at(e)
	switch home := s.node == v.node; {
	case s.full == Absent:
		return Want{}
	case r.Type == cache.Authorization:
		return v.wantPolicy(r, s, e)
	case s.nodeLocal && v.style == Uniform:
		return Want{}
	case home:
		return Want{Content: s.full, Home: true}
	case s.nodeLocal, r.Type == cache.Enrollment:
		return Want{}
	}
	w := Want{Content: s.full, Optional: v.Role == OnDemand && !v.asksFor(id, s)}
	if v.style == NodeScope {
		w.Content = s.remote
	}
	return w
}

func (v *View) asksFor(id ID, s *state) bool {
	return slices.ContainsFunc(v.Lookups, func(key ID) bool {
		return key == id || slices.Contains(s.services, v.plan.Resources[key].Name)
	})
}

func (v *View) wantPolicy(r *Resource, s *state, e Event) Want {
	inScope := s.scope == "" || v.needs(need{s.scope, true}, e)
	switch {
	case s.selectsAll && inScope, v.needs(need{name: r.Name}, e):
		return Want{Content: s.full, Home: true}
	case v.style != NodeScope:
		return Want{Content: s.full}
	case inScope:
		return Want{Content: s.full, Optional: true}
	default:
		return Want{}
	}
}

func (v *View) needs(key need, e Event) bool {
	toggled, _ := slices.BinarySearch(v.plan.nodes[v.node].toggles[key], e+1)
	return toggled%2 == 1
}

// All yields, perhaps more than once, every resource that the client must hold at some time.
func (v *View) All() iter.Seq[ID] {
	p, n := v.plan, &v.plan.nodes[v.node]
	var lists [][]ID
	switch v.Role {
	case Wildcard:
		lists = [][]ID{p.ofType[cache.Address], p.ofType[cache.Authorization]}
	case OnDemand:
		lists = [][]ID{n.addresses, v.Lookups, p.ofType[cache.Authorization]}
		for _, service := range v.Lookups {
			lists = append(lists, p.members[service])
		}
	case Agent:
		lists = [][]ID{n.enrollments}
	}
	return func(yield func(ID) bool) {
		for _, list := range lists {
			for _, id := range list {
				if !yield(id) {
					return
				}
			}
		}
	}
}

// Touched yields, in order of event and perhaps more than once, what the events
// from first to last may change for the client.
func (v *View) Touched(first, last Event) iter.Seq2[Event, ID] {
	return func(yield func(Event, ID) bool) {
		for e := first; e <= last; e++ {
			for _, list := range [...][]ID{v.plan.Changed[e], v.plan.nodes[v.node].touched[e]} {
				for _, id := range list {
					if !yield(e, id) {
						return
					}
				}
			}
		}
	}
}
