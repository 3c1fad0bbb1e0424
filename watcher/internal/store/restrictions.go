package store

import (
	"cmp"
	"math"
	"slices"

	"github.com/ambit-mesh/ambit/watcher/fact"
)

// guards are the policies that surely count and that another could weaken: an
// ALLOW, by a second ALLOW beside it, and a STRICT, by a narrower exception.
type guards struct {
	store *Store
	// selectors are by kind and namespace, once they are needed.
	selectors map[fact.Key][]fact.Labels
}

// withoutOpenings returns as much of an object that may or may not count as lets
// in nobody who would be refused in either case.
func (g *guards) withoutOpenings(key fact.Key, written fact.Fact) fact.Fact {
	switch p := written.(type) {
	case *fact.AuthorizationPolicy:
		if !restricts(p) || !g.overlap(key, p.Selector.Labels) {
			return p
		}
		nothing := *p
		nothing.Rules = nil
		return &nothing
	case *fact.PeerAuthentication:
		if !restricts(p) {
			return nil
		} else if !g.overlap(key, p.Selector.Labels) {
			return p
		}
		strict := *p
		strict.Ports = slices.DeleteFunc(slices.Clone(p.Ports), opensPort)
		if p.Mode != fact.Strict {
			strict.Mode, strict.Age = fact.Unset, math.MaxInt64 // the oldest wins, and this one must hide no other
		}
		if len(strict.Ports) == 0 {
			strict.Ports = nil
		}
		return &strict
	default:
		return nil
	}
}

func opensPort(p fact.PortMode) bool { return p.Mode == fact.Permissive || p.Mode == fact.Disable }

// restricts reports whether a fact is an ALLOW that ztunnel enforces, or is STRICT for some port.
func restricts(f fact.Fact) bool {
	switch p := f.(type) {
	case *fact.AuthorizationPolicy:
		return p.Action == fact.Allow && !p.DryRun && len(p.Targets) == 0
	case *fact.PeerAuthentication:
		return p.Mode == fact.Strict || slices.ContainsFunc(p.Ports, func(p fact.PortMode) bool { return p.Mode == fact.Strict })
	default:
		return false
	}
}

// overlap reports whether some workload, now or later, could have both a policy and a guard of its kind.
func (g *guards) overlap(key fact.Key, selector fact.Labels) bool {
	if g.selectors == nil {
		g.collect()
	}
	mesh, _ := g.store.facts[fact.KindMesh][nameOf(g.store.meshKey)].(*fact.Mesh)
	root := cmp.Or(mesh, fact.DefaultMesh()).RootNamespace
	namespaces := []string{key.Namespace, root}
	if key.Namespace == root {
		namespaces = []string{anyNamespace}
	}
	return slices.ContainsFunc(namespaces, func(namespace string) bool {
		return slices.ContainsFunc(g.selectors[fact.Key{Kind: key.Kind, Namespace: namespace}], func(other fact.Labels) bool {
			for label, value := range selector.All() {
				if otherValue, set := other.Lookup(label); set && otherValue != value {
					return false
				}
			}
			return true
		})
	})
}

const anyNamespace = "*"

func (g *guards) collect() {
	g.selectors = map[fact.Key][]fact.Labels{}
	for _, kind := range []fact.Kind{fact.KindAuthorizationPolicy, fact.KindPeerAuthentication} {
		for n, f := range g.store.facts[kind] {
			if !restricts(f) || g.store.labelled[n.key(kind)].standing == Unknown {
				continue
			}
			var selector fact.Selector
			switch p := f.(type) {
			case *fact.AuthorizationPolicy:
				selector = p.Selector
			case *fact.PeerAuthentication:
				selector = p.Selector
			}
			for _, key := range []fact.Key{{Kind: kind, Namespace: n.namespace}, {Kind: kind, Namespace: anyNamespace}} {
				g.selectors[key] = append(g.selectors[key], selector.Labels)
			}
		}
	}
}
