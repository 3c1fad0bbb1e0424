package reach

import (
	"cmp"
	"slices"

	"github.com/ambit-mesh/ambit/proto/istio/security"
	"github.com/ambit-mesh/ambit/pushgen"
	"github.com/ambit-mesh/ambit/watcher/fact"
)

// writtenPolicies are the policies as their objects have them.
type writtenPolicies struct {
	byKey map[fact.Key]fact.Fact
	// byNamespace has those with no targetRefs, and byTarget the others. Each list is sorted.
	byNamespace map[string][]fact.Key
	byTarget    map[fact.Key][]fact.Key
	// covering has the answers of Mesh.covering, and rules those of pushgen.RuleGroups.
	covering map[*Group][]fact.Key
	rules    map[fact.Key][][]*security.Group
}

func (w *writtenPolicies) add(c fact.Change) {
	if w.byKey == nil {
		*w = writtenPolicies{map[fact.Key]fact.Fact{}, map[string][]fact.Key{}, map[fact.Key][]fact.Key{}, map[*Group][]fact.Key{}, map[fact.Key][][]*security.Group{}}
	}
	w.byKey[c.Key] = c.Fact
	if p, ok := c.Fact.(*fact.AuthorizationPolicy); ok && len(p.Targets) > 0 {
		for _, target := range p.Targets {
			w.byTarget[target] = append(w.byTarget[target], c.Key)
		}
		return
	}
	w.byNamespace[c.Key.Namespace] = append(w.byNamespace[c.Key.Namespace], c.Key)
}

func (w *writtenPolicies) sort() {
	for _, keys := range w.byNamespace {
		slices.SortFunc(keys, fact.Key.Compare)
	}
}

// Written returns the fact of a policy, or nil.
func (m *Mesh) Written(key fact.Key) fact.Fact { return m.written.byKey[key] }

func selectorOf(f fact.Fact) fact.Labels {
	switch f := f.(type) {
	case *fact.AuthorizationPolicy:
		return f.Selector.Labels
	case *fact.PeerAuthentication:
		return f.Selector.Labels
	default:
		return fact.Labels{}
	}
}

// inReach returns the policies with no targetRefs that could cover a workload of a namespace.
func (m *Mesh) inReach(namespace string) []fact.Key {
	if namespace == m.Config.RootNamespace {
		return m.written.byNamespace[namespace]
	}
	return slices.Concat(m.written.byNamespace[namespace], m.written.byNamespace[m.Config.RootNamespace])
}

// covers reports whether a policy with no targetRefs selects a group.
func (m *Mesh) covers(key fact.Key, g *Group) bool {
	f, inRoot := m.Written(key), key.Namespace == m.Config.RootNamespace
	selector := selectorOf(f)
	return (inRoot || key.Namespace == g.Namespace) && g.Cluster == "" && !hasTargets(f) && g.Labels.Contains(selector) &&
		(key.Kind != fact.KindPeerAuthentication || !inRoot || selector.Empty())
}

// covering returns the policies with no targetRefs that select a group.
func (m *Mesh) covering(g *Group) []fact.Key {
	keys, known := m.written.covering[g]
	if known || m.written.covering == nil {
		return keys
	}
	for _, key := range m.inReach(g.Namespace) {
		if m.covers(key, g) {
			keys = append(keys, key)
		}
	}
	m.written.covering[g] = keys
	return keys
}

// peerAuthentications returns those that count for a group: the oldest of each level, from the
// workload's up to the first that sets a mode.
func (m *Mesh) peerAuthentications(g *Group) (keys []fact.Key) {
	var levels [3][]fact.Key
	for _, key := range m.covering(g) {
		switch p, ok := m.Written(key).(*fact.PeerAuthentication); {
		case !ok:
		case !p.Selector.Labels.Empty():
			levels[0] = append(levels[0], key)
		case key.Namespace == g.Namespace:
			levels[1] = append(levels[1], key)
		default:
			levels[2] = append(levels[2], key)
		}
	}
	for _, level := range levels {
		if len(level) == 0 {
			continue
		}
		oldest := slices.MinFunc(level, func(a, b fact.Key) int { return cmp.Compare(fact.AgeOf(m.Written(a)), fact.AgeOf(m.Written(b))) })
		if keys = append(keys, oldest); m.Written(oldest).(*fact.PeerAuthentication).Mode != fact.Unset {
			break
		}
	}
	return keys
}

// sourceOf returns the object behind a policy that is served for a group. The key has no name
// if that is a policy which is over a budget.
func (m *Mesh) sourceOf(p *security.Authorization, g *Group) fact.Key {
	key := pushgen.SourceOf(p)
	if key.Kind == fact.KindPeerAuthentication && key.Name == "" {
		if keys := m.peerAuthentications(g); len(keys) > 0 {
			return keys[len(keys)-1]
		}
	}
	return key
}

// envoyPolicies returns the policies by which an Envoy may refuse a connection to itself: a
// sidecar's or a gateway's. A waypoint goes by targetRefs alone.
func (m *Mesh) envoyPolicies(g *Group, mtls bool) (keys []fact.Key) {
	if name := g.Labels.Get(fact.LabelGatewayName); name != "" {
		keys = m.targeting(fact.Key{Kind: fact.KindGateway, Namespace: g.Namespace, Name: name})
	}
	if g.Proxy != Waypoint {
		keys = append(keys, m.deciding(m.covering(g))...)
	}
	if g.Proxy == Sidecar && !mtls {
		for _, p := range m.Policies(g) {
			if pushgen.SourceOf(p).Kind == fact.KindPeerAuthentication {
				keys = append(keys, m.sourceOf(p, g))
			}
		}
	}
	return keys
}

// waypointPolicies returns those that a waypoint enforces for a service, or with nil for a workload.
func (m *Mesh) waypointPolicies(via *Via, s *Service) []fact.Key {
	targets := []fact.Key{via.Gateway, {Kind: fact.KindGatewayClass, Namespace: m.Config.RootNamespace, Name: "istio-waypoint"}}
	if s != nil {
		targets = append(targets, s.Key)
	}
	return m.targeting(targets...)
}

func (m *Mesh) targeting(targets ...fact.Key) (keys []fact.Key) {
	for _, target := range targets {
		keys = append(keys, m.deciding(m.written.byTarget[target])...)
	}
	slices.SortFunc(keys, fact.Key.Compare)
	return slices.Compact(keys)
}

// deciding returns those of some policies that are AuthorizationPolicies which can refuse a request.
func (m *Mesh) deciding(all []fact.Key) (keys []fact.Key) {
	for _, key := range all {
		if p, ok := m.Written(key).(*fact.AuthorizationPolicy); ok && !p.DryRun && p.Action != fact.Audit {
			keys = append(keys, key)
		}
	}
	return keys
}
