// Package scrub reduces Kubernetes objects to the fields that ambit reads, and
// can replace the names in them.
//
// Every kind has a list of what is kept, so a field that Kubernetes or Istio adds
// later is dropped. Objects are decoded JSON, and are never changed in place.
package scrub

import (
	"crypto/rand"
	"slices"
	"sync"

	"maps"

	"github.com/ambit-mesh/ambit/watcher/fact"
)

// A Scrubber is safe for concurrent use. One that anonymizes remembers every
// word that it has replaced, so it grows with the recording.
type Scrubber struct {
	key []byte // nil unless it anonymizes

	mu       sync.Mutex
	replaced map[string]string
	taken    map[string]bool
}

// New returns a Scrubber. One that anonymizes has a random key of its own.
func New(anonymize bool) *Scrubber {
	if !anonymize {
		return &Scrubber{}
	}
	return &Scrubber{key: []byte(rand.Text()), replaced: map[string]string{}, taken: map[string]bool{}}
}

// A value is decoded JSON.
type value = any

// Object returns what a recording keeps of an object.
func (s *Scrubber) Object(kind fact.Kind, object map[string]any) map[string]any {
	kept, _ := allowed[kind].apply(s, object).(map[string]value)
	return kept
}

// A rule returns what is kept of a value, or nil for nothing. It keeps nothing
// of a value whose type it does not expect.
type rule interface {
	apply(*Scrubber, value) value
}

// fields keeps the named fields of an object, or of each object in a list.
type fields map[string]rule

func (f fields) apply(s *Scrubber, v value) value {
	return choose(func(map[string]value) fields { return f }).apply(s, v)
}

// choose is fields for an object whose content decides which.
type choose func(map[string]value) fields

func (c choose) apply(s *Scrubber, v value) value {
	switch v := v.(type) {
	case []value:
		return each(c, s, v)
	case map[string]value:
		rules := c(v)
		if rules == nil {
			return nil
		}
		kept := map[string]value{}
		for name, r := range rules {
			if field := r.apply(s, v[name]); field != nil {
				kept[name] = field
			}
		}
		return kept
	}
	return nil
}

// text rewrites a string, or each in a list. Numbers and Booleans pass.
type text func(*Scrubber, string) string

func (t text) apply(s *Scrubber, v value) value {
	switch v := v.(type) {
	case []value:
		return each(t, s, v)
	case string:
		return t(s, v)
	case bool, int64, float64:
		return v
	}
	return nil
}

func each(r rule, s *Scrubber, list []value) value {
	kept := make([]value, len(list))
	for i, item := range list {
		kept[i] = r.apply(s, item)
	}
	return slices.DeleteFunc(kept, func(v value) bool { return v == nil })
}

// pairs keeps all of a map whose keys are the user's.
type pairs struct {
	key   text
	value rule
}

func (p pairs) apply(s *Scrubber, v value) value {
	m, ok := v.(map[string]value)
	if !ok {
		return nil
	}
	kept := make(map[string]value, len(m))
	for key, item := range m {
		kept[p.key(s, key)] = p.value.apply(s, item)
	}
	return kept
}

// whole rewrites a list as one.
type whole func(*Scrubber, []value) value

func (w whole) apply(s *Scrubber, v value) value {
	if list, ok := v.([]value); ok {
		return w(s, list)
	}
	return nil
}

func always(replacement string) text { return func(*Scrubber, string) string { return replacement } }

// all applies one rule to several fields.
func all(r rule, names ...string) fields {
	f := fields{}
	for _, name := range names {
		f[name] = r
	}
	return f
}

func (f fields) and(more fields) fields {
	sum := maps.Clone(f)
	maps.Copy(sum, more)
	return sum
}
