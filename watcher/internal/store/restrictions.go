package store

import (
	"maps"
	"math"
	"slices"

	"github.com/ambit-mesh/ambit/watcher/fact"
)

// restrictions are the policies in force that another could weaken: an
// ALLOW, by a second ALLOW beside it, and a STRICT, by a narrower exception.
type restrictions struct {
	store *Store
	// selectors are by kind and namespace, once they are needed.
	selectors map[fact.Key][]fact.Labels
	// byLabel splits those of a kind and namespace by their value for a label, which the key's Name holds.
	byLabel map[fact.Key]split
	splits  map[fact.Key]int
}

// maxSplits bounds the splits of one kind and namespace, since each is a copy of its selectors.
const maxSplits = 8

// A split has the selectors that require each value of a label, and those that require none.
type split struct {
	byValue map[string][]fact.Labels
	rest    []fact.Labels
}

// candidates returns lists with all the selectors of a scope that may overlap one.
func (r *restrictions) candidates(scope fact.Key, selector fact.Labels) [2][]fact.Labels {
	if _, known := r.selectors[scope]; !known {
		r.selectors[scope] = r.collect(scope)
	}
	best := [2][]fact.Labels{r.selectors[scope]}
	for label, value := range selector.All() {
		key := fact.Key{Kind: scope.Kind, Namespace: scope.Namespace, Name: label}
		s, known := r.byLabel[key]
		if !known {
			if r.splits[scope]++; r.splits[scope] > maxSplits {
				continue
			}
			s.byValue = map[string][]fact.Labels{}
			for _, other := range r.selectors[scope] {
				if required, set := other.Lookup(label); set {
					s.byValue[required] = append(s.byValue[required], other)
				} else {
					s.rest = append(s.rest, other)
				}
			}
			r.byLabel[key] = s
		}
		if len(s.byValue[value])+len(s.rest) < len(best[0])+len(best[1]) {
			best = [2][]fact.Labels{s.byValue[value], s.rest}
		}
	}
	return best
}

// restrictivePart takes an object that may or may not be meant for this revision. It
// returns the part of it that admits nobody whom the other policies would refuse.
func (r *restrictions) restrictivePart(key fact.Key, written fact.Fact) fact.Fact {
	switch p := written.(type) {
	case *fact.AuthorizationPolicy:
		if !restricts(p) || !r.overlap(key, p.Selector.Labels) {
			return p
		}
		nothing := *p
		nothing.Rules = nil
		return &nothing
	case *fact.PeerAuthentication:
		if !restricts(p) {
			return nil
		} else if !r.overlap(key, p.Selector.Labels) {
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

// overlap reports whether some workload, now or later, could have both a policy and a restriction of its kind.
func (r *restrictions) overlap(key fact.Key, selector fact.Labels) bool {
	if r.selectors == nil {
		r.selectors, r.byLabel, r.splits = map[fact.Key][]fact.Labels{}, map[fact.Key]split{}, map[fact.Key]int{}
	}
	root := r.store.rootNamespace()
	namespaces := []string{key.Namespace, root}
	if key.Namespace == root {
		namespaces = []string{anyNamespace}
	}
	wanted := maps.Collect(selector.All())
	compatible := func(other fact.Labels) bool {
		for label, value := range other.All() {
			if want, set := wanted[label]; set && want != value {
				return false
			}
		}
		return true
	}
	return slices.ContainsFunc(namespaces, func(namespace string) bool {
		lists := r.candidates(fact.Key{Kind: key.Kind, Namespace: namespace}, selector)
		return slices.ContainsFunc(lists[0], compatible) || slices.ContainsFunc(lists[1], compatible)
	})
}

const anyNamespace = "*"

// collect returns the selectors of a kind in a namespace, or in all.
func (r *restrictions) collect(scope fact.Key) (selectors []fact.Labels) {
	namespaces := slices.Values([]string{scope.Namespace})
	if scope.Namespace == anyNamespace {
		namespaces = maps.Keys(r.store.facts[scope.Kind])
	}
	for namespace := range namespaces {
		for name, f := range r.store.facts[scope.Kind][namespace] {
			if !restricts(f) || r.store.labelled[fact.Key{Kind: scope.Kind, Namespace: namespace, Name: name}].target == unknown {
				continue
			}
			switch p := f.(type) {
			case *fact.AuthorizationPolicy:
				selectors = append(selectors, p.Selector.Labels)
			case *fact.PeerAuthentication:
				selectors = append(selectors, p.Selector.Labels)
			}
		}
	}
	return selectors
}
