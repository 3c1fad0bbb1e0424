package manifest

import (
	"fmt"
	"regexp"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"
	securityv1 "istio.io/client-go/pkg/apis/security/v1"

	"github.com/ambit-mesh/ambit/internal/base/spell"
	"github.com/ambit-mesh/ambit/watcher/fact"
	"github.com/ambit-mesh/ambit/watcher/kinds"
)

// shortGroups are Kubernetes' own groups that have no dot, and what people write for the core group.
var shortGroups = []string{"", "core", "api", "apps", "batch", "extensions", "policy"}

// mayMean reports whether a group can be a typo for the kind's own, rather
// than the group of another project that has a kind of the same name.
func mayMean(k *kinds.Kind, group string) bool {
	short, _, _ := strings.Cut(k.Group, ".")
	return slices.Contains(shortGroups, group) || short != "" && spell.Distance(group, short) <= 2 ||
		!strings.Contains(group, ".") && isPolicyKind(k.Name) ||
		k.IsIstio() && strings.Contains(group, "istio") ||
		k.Group != "" && spell.Distance(group, k.Group) <= 3 && !strings.HasSuffix(group, ".x-k8s.io")
}

var typeSyntax = regexp.MustCompile(`^[\w./-]+ [\w-]+$`)

type typeMeta struct{ apiVersion, kind string }

var kubeconfig = typeMeta{"v1", "Config"}

func typeOf(n *yaml.Node) typeMeta { return typeMeta{textAt(n, "apiVersion"), textAt(n, "kind")} }

// itemType returns what a List implies for items that state no type.
func (t typeMeta) itemType() (typeMeta, bool) {
	name, isList := strings.CutSuffix(t.kind, "List")
	if name == "" {
		return typeMeta{}, isList
	}
	return typeMeta{t.apiVersion, name}, isList
}

// row returns the kind of this name that ambit reads, whatever the group, or nil.
func (t typeMeta) row() *kinds.Kind { return kinds.Named(fact.Kind(t.kind)) }

// find returns nil for a kind that ambit does not use, and an error for what
// looks like a typo for one that it does.
func (t typeMeta) find() (*kinds.Kind, error) {
	group, version, ok := strings.Cut(t.apiVersion, "/")
	if !ok {
		group, version = "", t.apiVersion
	}
	if k := t.row(); k != nil && k.Group == group && slices.Contains(k.FileVersions, version) {
		return k, nil
	}
	for _, k := range kinds.All {
		name := string(k.Name)
		if !mayMean(k, group) {
			continue
		}
		if name == t.kind {
			return nil, fmt.Errorf("%s has no apiVersion %q; use %s", name, t.apiVersion, k.APIVersion())
		}
		if t != kubeconfig && spell.Distance(name, t.kind) <= min(len(name)/3, 3) {
			return nil, fmt.Errorf("there is no kind %q in %s; did you mean %s?", t.kind, t.apiVersion, name)
		}
	}
	if !typeSyntax.MatchString(t.apiVersion + " " + t.kind) {
		return nil, fmt.Errorf("apiVersion %+.100q or kind %+.100q has a character that none may have", t.apiVersion, t.kind)
	}
	if group == securityv1.GroupName && t.kind != "RequestAuthentication" {
		return nil, fmt.Errorf("there is no kind %q in %s; use AuthorizationPolicy or PeerAuthentication", t.kind, group)
	}
	return nil, nil
}
