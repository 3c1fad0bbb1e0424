package chart_test

import (
	"slices"
	"strings"
	"testing"

	rbacv1 "k8s.io/api/rbac/v1"
	"sigs.k8s.io/yaml"

	"github.com/ambit-mesh/ambit/watcher/fact"
	"github.com/ambit-mesh/ambit/watcher/kinds"
)

func TestTheServerMayReadEveryKind(t *testing.T) {
	rendered, err := offlineHelm(t, "template", "ambit", chart, "-n", "istio-system", "--show-only", "templates/server-rbac.yaml")
	if err != nil {
		t.Fatal(err)
	}
	rules := map[string][]rbacv1.PolicyRule{} // by namespace, and "" for the cluster
	for doc := range strings.SplitSeq(rendered, "\n---\n") {
		var role rbacv1.Role
		if err := yaml.Unmarshal([]byte(doc), &role); err != nil {
			t.Fatal(err)
		}
		rules[role.Namespace] = append(rules[role.Namespace], role.Rules...)
	}
	expect := func(verb, group, resource, namespace, name string) {
		if !slices.ContainsFunc(rules[namespace], func(r rbacv1.PolicyRule) bool {
			return slices.Contains(r.Verbs, verb) && slices.Contains(r.APIGroups, group) && slices.Contains(r.Resources, resource) &&
				(len(r.ResourceNames) == 0 || slices.Contains(r.ResourceNames, name))
		}) {
			t.Errorf("templates/server-rbac.yaml does not grant %s on %s %s in the group %q", verb, resource, name, group)
		}
	}
	for _, k := range kinds.All {
		var only fact.Key
		if k.Name == fact.KindMesh {
			only = fact.Reader{}.MeshKey()
		}
		expect("list", k.Group, k.Resource, only.Namespace, only.Name)
		expect("watch", k.Group, k.Resource, only.Namespace, only.Name)
		if k.IsCRD() {
			expect("get", "apiextensions.k8s.io", "customresourcedefinitions", "", k.String())
		}
	}
}
