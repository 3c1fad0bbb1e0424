// Package revisions works out which Istio revision owns each namespace and pod.
//
// A revision is one installation of istiod, and a tag is a movable name for one.
// Ownership is about sidecar injection: it has no bearing on ambient capture.
package revisions

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/ambit-mesh/ambit/internal/analysis/status"
	ambitv1 "github.com/ambit-mesh/ambit/proto/ambit/v1"
	"github.com/ambit-mesh/ambit/watcher/fact"
)

const (
	defaultName = "default"
	// unrecorded stands for the revision of an injected pod that does not name one.
	unrecorded = "(unknown)"
	// maxNames bounds each list of an answer.
	maxNames = 1000
)

// neverInjected are the namespaces that every injector declines.
var neverInjected = []string{"kube-system", "kube-public", "kube-node-lease", "local-path-storage"}

type revision struct {
	installed        bool
	tags             []string
	namespaces, pods []string
	stale            map[string][]string // by the revision that would inject them now
}

type survey struct {
	revisions map[string]*revision
	tags      map[string][]string
	// everywhere are the revisions that inject pods with no label.
	everywhere []string
}

// Survey takes the facts of the namespaces and pods.
func Survey(injectors []fact.Injector, facts []fact.Change) *ambitv1.RevisionsResponse {
	s := survey{revisions: map[string]*revision{}, tags: map[string][]string{}}
	for _, in := range injectors {
		if r := s.revision(in.Revision); in.Tag == "" {
			r.installed = true
		} else if !slices.Contains(r.tags, in.Tag) {
			r.tags, s.tags[in.Tag] = append(r.tags, in.Tag), append(s.tags[in.Tag], in.Revision)
		}
		if in.AllNamespaces {
			s.everywhere = append(s.everywhere, in.Revision)
		}
	}

	namespaces := map[string]fact.Labels{}
	for _, c := range facts {
		if ns, ok := c.Fact.(*fact.Namespace); ok {
			namespaces[c.Key.Name] = ns.Labels
			name, _ := namespaceChoice(ns.Labels)
			for _, owner := range s.resolve(name) {
				s.revision(owner).namespaces = append(s.revision(owner).namespaces, c.Key.Name)
			}
		}
	}
	for _, c := range facts {
		if pod, ok := c.Fact.(*fact.Pod); ok && pod.Injected {
			s.addPod(pod, namespaces[pod.Namespace])
		}
	}
	return s.response()
}

func (s *survey) revision(name string) *revision {
	if s.revisions[name] == nil {
		s.revisions[name] = &revision{stale: map[string][]string{}}
	}
	return s.revisions[name]
}

// resolve returns the revisions that answer to a name. There are no chains of tags.
func (s *survey) resolve(name string) []string {
	targets := s.tags[name]
	switch r := s.revisions[name]; {
	case name == "":
		return nil
	case len(targets) == 0, name != defaultName && r != nil && r.installed && !slices.Contains(targets, name):
		return append([]string{name}, targets...)
	default:
		return targets
	}
}

// namespaceChoice returns the revision or tag that a namespace names, and whether
// its labels settle the matter for its pods.
func namespaceChoice(labels fact.Labels) (name string, decides bool) {
	if value, set := labels.Lookup("istio-injection"); value == "enabled" {
		return defaultName, true
	} else if set {
		return "", true
	}
	return labels.Lookup(fact.LabelRevision)
}

// owners returns the revisions that would inject a pod if it were created now.
func (s *survey) owners(pod *fact.Pod, namespace fact.Labels) []string {
	inject, labelled := pod.Labels.Lookup(fact.SidecarInject)
	if inject == "false" || !labelled && pod.Annotations.Get(fact.SidecarInject) == "false" ||
		pod.HostNetwork || slices.Contains(neverInjected, pod.Namespace) {
		return nil
	}
	name, decided := namespaceChoice(namespace)
	if !decided {
		name, decided = pod.Labels.Lookup(fact.LabelRevision)
	}
	switch {
	case decided:
		return s.resolve(name)
	case inject == "true":
		return s.resolve(defaultName)
	case !labelled:
		return s.everywhere
	default:
		return nil
	}
}

func (s *survey) addPod(pod *fact.Pod, namespace fact.Labels) {
	name, path := cmp.Or(pod.Annotations.Get(fact.LabelRevision), unrecorded), pod.Namespace+"/"+pod.Name
	r := s.revision(name)
	r.pods = append(r.pods, path)
	if owners := s.owners(pod, namespace); name != unrecorded && !slices.Contains(owners, name) {
		// A name that nothing answers to injects nothing.
		owners = slices.DeleteFunc(slices.Clone(owners), func(owner string) bool { return !s.answers(owner) })
		slices.Sort(owners)
		owner := strings.Join(slices.Compact(owners), " and ")
		r.stale[owner] = append(r.stale[owner], path)
	}
}

func (s *survey) answers(name string) bool {
	r := s.revisions[name]
	return r != nil && (r.installed || len(r.tags) > 0)
}

func (s *survey) response() *ambitv1.RevisionsResponse {
	out := &ambitv1.RevisionsResponse{}
	warn := func(format string, args ...any) { out.Warnings = append(out.Warnings, fmt.Sprintf(format, args...)) }
	for _, name := range slices.Sorted(maps.Keys(s.revisions)) {
		r := s.revisions[name]
		slices.Sort(r.tags)
		revision := &ambitv1.Revision{Name: name, Installed: r.installed, Tags: r.tags, Namespaces: status.FirstNames(r.namespaces, maxNames), Pods: status.FirstNames(r.pods, maxNames)}
		for _, owner := range slices.Sorted(maps.Keys(r.stale)) {
			revision.Stale = append(revision.Stale, &ambitv1.StalePods{Owner: owner, Pods: status.FirstNames(r.stale[owner], maxNames)})
		}
		out.Revisions = append(out.Revisions, revision)
		if !r.installed && len(r.namespaces) > 0 {
			warn("no revision %q is installed, so the new pods of its namespaces get no sidecar", name)
		}
	}
	for _, tag := range slices.Sorted(maps.Keys(s.tags)) {
		if claimants := slices.Sorted(slices.Values(s.resolve(tag))); len(claimants) > 1 {
			warn("the revisions %s all answer to the tag %q", strings.Join(claimants, " and "), tag)
		}
	}
	return out
}
