package store

import (
	"cmp"
	"fmt"
	"iter"
	"maps"
	"slices"

	"github.com/ambit-mesh/ambit/watcher/fact"
	"github.com/ambit-mesh/ambit/watcher/kinds"
)

// KindWebhooks is the kind of the objects, besides Services, that may be injectors.
const KindWebhooks fact.Kind = "MutatingWebhookConfiguration"

// InjectorItem reads a MutatingWebhookConfiguration, given the names of its
// webhooks, or a Service. Gateways' Services have the label too, and do not count.
func InjectorItem(key fact.Key, labels map[string]string, webhooks []string) Item {
	revision, tag := labels[fact.LabelRevision], labels[fact.LabelTag]
	if revision == "" || key.Kind == fact.KindService && tag == "" &&
		labels["app"] != "istiod" && key.Name != "istiod" && key.Name != "istiod-"+revision {
		return Item{Key: key}
	}
	in := fact.Injector{Revision: revision, Tag: tag, Namespace: key.Namespace, AllNamespaces: slices.Contains(webhooks, "auto.sidecar-injector.istio.io")}
	return Item{Key: key, Notes: &Notes{Injector: &in}}
}

// Injectors returns those that the store holds, in no order.
func (s *Store) Injectors() []fact.Injector {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.Collect(maps.Values(s.injectors))
}

// NeedsInjectors reports whether what is in force depends on the injectors.
func (s *Store) NeedsInjectors() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return len(s.labelled) > 0 && !s.opts.Reader.MatchIstiod
}

// ReplaceWebhooks makes items the only webhook configurations. unread says that
// there may be others.
func (s *Store) ReplaceWebhooks(items []Item, unread bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	before := maps.Clone(s.injectors)
	maps.DeleteFunc(s.injectors, func(key fact.Key, _ fact.Injector) bool { return key.Kind == KindWebhooks })
	for _, item := range items {
		if in := item.Noted().Injector; in != nil {
			s.injectors[item.Key] = *in
		}
	}
	s.resolveAll = unread != s.webhooksUnread || !maps.Equal(before, s.injectors)
	s.webhooksUnread = unread
	s.finish()
}

// A Target is what an object's label istio.io/rev names, if not the Reader's revision itself.
type Target int

// What a label may name.
const (
	ownTag        Target = iota + 1 // a tag that points at the Reader's revision
	otherRevision                   // another revision that is installed, or a tag of one
	unknown                         // nothing that is known to be either
)

// counts reports whether an injector is heeded. As for istiod, only the Services of the system
// namespace are: whoever may write another must not switch policies on and off.
func counts(r fact.Reader, in fact.Injector) bool {
	return in.Namespace == "" || in.Namespace == r.MeshKey().Namespace
}

// ResolveLabel says what a label names.
func ResolveLabel(r fact.Reader, label string, injectors []fact.Injector, webhooksUnread bool) Target {
	own, installed, tags := r.RevisionName(), map[string]bool{}, map[string][]string{}
	for _, in := range injectors {
		switch {
		case !counts(r, in):
		case in.Tag == "":
			installed[in.Revision] = true
		default:
			tags[in.Tag] = append(tags[in.Tag], in.Revision)
		}
	}
	// If the Reader's revision is only a tag, the revision that it points at is not another.
	isOther := func(name string) bool {
		return installed[name] && (installed[own] || !slices.Contains(tags[own], name))
	}
	switch targets := tags[label]; {
	case slices.Contains(targets, own):
		return ownTag
	case slices.ContainsFunc(targets, isOther):
		return otherRevision
	case label == fact.DefaultRevision && webhooksUnread: // the one name that may be a revision and a tag at once
		return unknown
	case isOther(label):
		return otherRevision
	default:
		return unknown
	}
}

// A labelled is an object whose label istio.io/rev is not the Reader's revision.
type labelled struct {
	revision string
	written  fact.Fact
	// target is zero until it has been resolved.
	target Target
}

// noteRevision takes in what an item says of revisions, and reports whether its
// fact is left for resolve to set.
func (s *Store) noteRevision(item Item) (deferred bool) {
	notes := item.Noted()
	switch kind := item.Key.Kind; kind {
	case fact.KindService, KindWebhooks:
		old, had := s.injectors[item.Key]
		if in := notes.Injector; in != nil && *in != old {
			s.injectors[item.Key], s.resolveAll = *in, s.resolveAll || counts(s.opts.Reader, *in)
		} else if in == nil && had {
			delete(s.injectors, item.Key)
			s.resolveAll = s.resolveAll || counts(s.opts.Reader, old)
		}
	case fact.KindPod: // spares the most frequent kind the lookup below
	default:
		if k := kinds.Named(kind); k == nil || !k.IsIstio() {
			break
		}
		if kind == fact.KindAuthorizationPolicy || kind == fact.KindPeerAuthentication {
			s.policiesChanged[item.Key.Namespace] = true
		}
		s.unknown.Remove(item.Key.Namespace, item.Key)
		if notes.Labelled && item.Fact != nil {
			s.labelled[item.Key] = labelled{revision: notes.Revision, written: item.Fact}
			s.unresolved = append(s.unresolved, item.Key)
			return true
		} else if _, was := s.labelled[item.Key]; was {
			delete(s.labelled, item.Key)
			s.set(revisionReport(item.Key))
		}
	}
	return false
}

func revisionReport(key fact.Key, findings ...fact.Finding) Item {
	return ReportItem("revision of "+key.String(), findings...)
}

// resolve sets the facts of the labelled objects that the latest changes may bear on.
func (s *Store) resolve() {
	if !s.resolveAll && len(s.unresolved)+len(s.policiesChanged) == 0 {
		return
	}
	var affected []fact.Key
	var injectors []fact.Injector
	targets := map[string]Target{}
	for key := range s.affected() {
		o, is := s.labelled[key]
		if !is {
			continue
		}
		if s.resolveAll || o.target == 0 {
			if len(targets) == 0 {
				injectors = slices.DeleteFunc(slices.Collect(maps.Values(s.injectors)), func(in fact.Injector) bool { return !counts(s.opts.Reader, in) })
			}
			if targets[o.revision] == 0 {
				targets[o.revision] = ResolveLabel(s.opts.Reader, o.revision, injectors, s.webhooksUnread)
			}
			o.target = targets[o.revision]
			s.labelled[key] = o
			if s.unknown.Remove(key.Namespace, key); o.target == unknown {
				s.unknown.Add(key.Namespace, key)
			}
		}
		affected = append(affected, key)
	}
	// Those whose label is unknown come last, since they depend on the others.
	slices.SortFunc(affected, func(a, b fact.Key) int { return int(s.labelled[a].target - s.labelled[b].target) })
	restrictions := restrictions{store: s}
	for _, key := range affected {
		inForce, findings := s.inForceOf(key, s.labelled[key], &restrictions)
		s.set(Item{Key: key, Fact: inForce})
		s.set(revisionReport(key, findings...))
	}
	s.resolveAll, s.unresolved, s.policiesChanged = false, nil, map[string]bool{}
}

// affected returns the labelled objects that have changed, and those that depend on a policy
// which has. Only one whose label is unknown does.
func (s *Store) affected() map[fact.Key]bool {
	keys, root := map[fact.Key]bool{}, s.rootNamespace()
	add := func(some iter.Seq[fact.Key]) {
		for key := range some {
			keys[key] = true
		}
	}
	if add(slices.Values(s.unresolved)); s.resolveAll {
		add(maps.Keys(s.labelled))
	}
	if len(s.policiesChanged) > 0 {
		add(s.unknown.All(root))
	}
	namespaces := maps.Keys(s.policiesChanged)
	if s.policiesChanged[root] {
		namespaces = s.unknown.AllKeys()
	}
	for namespace := range namespaces {
		add(s.unknown.All(namespace))
	}
	return keys
}

func (s *Store) rootNamespace() string {
	mesh, _ := s.facts.get(s.meshKey).(*fact.Mesh)
	return cmp.Or(mesh, fact.DefaultMesh()).RootNamespace
}

// inForceOf returns what is in force of a labelled object.
func (s *Store) inForceOf(key fact.Key, o labelled, restrictions *restrictions) (fact.Fact, []fact.Finding) {
	if o.target == otherRevision {
		return nil, nil
	}
	r, inForce := s.opts.Reader, o.written
	finding := fact.Finding{Code: fact.CodeRevisionTag, Object: key.String(), Fix: fmt.Sprintf("Remove the label, or set it to %q.", r.RevisionName())}
	cause, effect := "a tag of this revision", "It is in force, though istiod ignores it"
	if o.target == unknown {
		finding.Code, cause = fact.CodeUnknownRevision, "which names no other revision that is installed"
		if s.webhooksUnread {
			cause += ", as far as Services show: ambit cannot list mutatingwebhookconfigurations"
		}
		if inForce = restrictions.restrictivePart(key, o.written); !fact.Equal(inForce, o.written) {
			effect = "What it refuses is in force, though istiod ignores it, and what it admits is not"
		}
	}
	if r.MatchIstiod || inForce == nil {
		inForce, effect = nil, "It is ignored, as it is by istiod"
	}
	finding.Effect = fmt.Sprintf("Its label istio.io/rev is %q, %s. %s.", o.revision, cause, effect)
	finding.Departs, finding.Closed = inForce != nil, inForce != nil && o.target == unknown
	return inForce, []fact.Finding{finding}
}
