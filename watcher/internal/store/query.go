package store

import (
	"slices"

	"github.com/ambit-mesh/ambit/watcher/fact"
)

// Facts returns the facts of some kinds, or of all, in no order.
func (s *Store) Facts(kinds ...fact.Kind) (all []fact.Change) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for kind, facts := range s.facts {
		if len(kinds) > 0 && !slices.Contains(kinds, kind) {
			continue
		}
		all = slices.Grow(all, len(facts))
		for n, f := range facts {
			all = append(all, fact.Change{Key: fact.Key{Kind: kind, Namespace: n.namespace, Name: n.name}, Fact: f})
		}
	}
	return all
}

// Fact returns a key's fact, or nil, and the number of a batch after which the
// consumer has been given that fact or a later one.
func (s *Store) Fact(key fact.Key) (f fact.Fact, batch uint64) {
	s.mu.Lock()
	defer s.mu.Unlock()
	batch = s.taken
	if _, pending := s.pending[key]; pending {
		batch++
	}
	return s.facts[key.Kind][name{key.Namespace, key.Name}], batch
}

// Done says that the consumer has dealt with all that it has taken.
func (s *Store) Done() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.done = s.taken
}

// IsDone reports whether the consumer has dealt with a batch.
func (s *Store) IsDone(batch uint64) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.done >= batch
}

// An Injector is an object that shows an Istio revision or tag to exist.
// watcher.Injector explains the fields.
type Injector struct {
	Revision, Tag string
	AllNamespaces bool
}

// ReadInjector reads a MutatingWebhookConfiguration, given the names of its
// webhooks, or a Service. Gateways' Services have the label too, and do not count.
func ReadInjector(kind, name string, label func(string) string, webhooks []string) (Injector, bool) {
	in := Injector{label(fact.LabelRevision), label("istio.io/tag"), slices.Contains(webhooks, "auto.sidecar-injector.istio.io")}
	isIstiod := label("app") == "istiod" || name == "istiod" || name == "istiod-"+in.Revision
	return in, in.Revision != "" && (kind != "Service" || in.Tag != "" || isIstiod)
}
