package store

import (
	"iter"
	"maps"

	"github.com/ambit-mesh/ambit/watcher/fact"
)

// A table holds facts by kind, namespace and name. Nested maps take half the memory of one with
// whole keys, and list a namespace's objects together, which the consumer then handles faster.
type table map[fact.Kind]map[string]map[string]fact.Fact

func (t table) get(key fact.Key) fact.Fact { return t[key.Kind][key.Namespace][key.Name] }

// set deletes the key if f is nil.
func (t table) set(key fact.Key, f fact.Fact) {
	namespaces := t[key.Kind]
	switch names := namespaces[key.Namespace]; {
	case f == nil:
		if delete(names, key.Name); len(names) == 0 {
			delete(namespaces, key.Namespace)
		}
	case names != nil:
		names[key.Name] = f
	case namespaces != nil:
		namespaces[key.Namespace] = map[string]fact.Fact{key.Name: f}
	default:
		t[key.Kind] = map[string]map[string]fact.Fact{key.Namespace: {key.Name: f}}
	}
}

// of yields the facts of a kind.
func (t table) of(kind fact.Kind) iter.Seq2[fact.Key, fact.Fact] {
	return func(yield func(fact.Key, fact.Fact) bool) {
		for namespace, names := range t[kind] {
			for name, f := range names {
				if !yield(fact.Key{Kind: kind, Namespace: namespace, Name: name}, f) {
					return
				}
			}
		}
	}
}

// list returns the facts of some kinds.
func (t table) list(kinds iter.Seq[fact.Kind]) []fact.Change {
	n := 0
	for kind := range kinds {
		for _, names := range t[kind] {
			n += len(names)
		}
	}
	all := make([]fact.Change, 0, n)
	for kind := range kinds {
		for key, f := range t.of(kind) {
			all = append(all, fact.Change{Key: key, Fact: f})
		}
	}
	return all
}

func (t table) clone() table {
	c := make(table, len(t))
	for kind, namespaces := range t {
		c[kind] = make(map[string]map[string]fact.Fact, len(namespaces))
		for namespace, names := range namespaces {
			c[kind][namespace] = maps.Clone(names)
		}
	}
	return c
}
