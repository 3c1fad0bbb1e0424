package cluster

import (
	"fmt"
	"net/url"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/ambit-mesh/ambit/internal/analysis/clusters"
	"github.com/ambit-mesh/ambit/internal/base/loopback"
	"github.com/ambit-mesh/ambit/watcher/fact"
)

// obstacles says why the members cannot be joined, each with its remedy.
func (j *joiner) obstacles() (lines []string) {
	add := func(format string, args ...any) {
		if line := fmt.Sprintf(format, args...); !slices.Contains(lines, line) {
			lines = append(lines, line)
		}
	}
	for i, a := range j.members {
		if len(validation.IsConfigMapKey(a.id)) > 0 {
			add("The ID %q of %s cannot be the key of a Secret. Use letters, digits, '-', '_' and '.'.", a.id, a.context)
		}
		if a.install != nil && !isOn(flagOf(a.install, "multicluster")) {
			add("The server of %s reads no other cluster. Upgrade it with --set multicluster.enabled=true.", a.context)
		}
		for _, b := range j.members[i+1:] {
			if a.uid == b.uid {
				add("%s and %s are the same cluster.", a.context, b.context)
				continue
			}
			if a.id == b.id {
				add("%s and %s both have the ID %s. Give each its own, in ambit's mesh.clusterID and ztunnel's multiCluster.clusterName.", a.context, b.context, a.id)
			}
			for _, f := range clusters.Compare([]clusters.Settings{a.settings, b.settings}, nil, a.namespace) {
				add("%s, as seen from %s: %s %s", b.context, a.context, f.Effect, f.Fix)
			}
			if ofA, ofB, found := firstOverlap(a.podRanges, b.podRanges); found && a.network == b.network {
				add("%s and %s are on one network, but their pods' addresses overlap: %[1]s has %[3]s, and %[2]s has %[4]s. Calls would go to the wrong pod. "+
					"Give them pod ranges that do not overlap, or different networks in the label %[5]s on %[6]s, with an east-west gateway in each.",
					a.context, b.context, ofA, ofB, fact.LabelNetwork, a.namespace)
			}
			if (a.network == "") != (b.network == "") {
				add("Only one of %s and %s has the label %s on %s. Label both, with the same network if their pods reach each other directly.",
					a.context, b.context, fact.LabelNetwork, a.namespace)
			}
		}
	}
	for _, l := range j.links() {
		for _, s := range l.reader.secrets {
			if uid := s.Annotations[annotationUID]; s.Name == l.secretName() && uid != "" && uid != string(l.remote.uid) {
				add("%s already reads another cluster with the ID %s. If %s replaces that one, first run: %s", l.reader.context, l.remote.id, l.remote.context, l.leave(j.kubeconfig))
			}
		}
		switch address, _ := url.Parse(l.address()); {
		case l.reader.othersSecret(l.remote) != "":
		case l.reader.istiod:
			add("istiod runs in %s, and would read the same Secret, but needs far more rights. Make that Secret with 'istioctl create-remote-secret --context %s --name %s', which ambit reads too.",
				l.reader.context, l.remote.context, l.remote.id)
		case address == nil || address.Scheme != "https":
			add("The API server of %s is not reached over TLS. Give --api-server %[1]s=URL.", l.remote.context)
		case l.apiServer == "" && l.earlierCluster() == nil && l.reader.install != nil && loopback.Host(address.Host):
			add("Pods cannot reach the API server of %s at %s. Give --api-server %[1]s=URL.", l.remote.context, address)
		}
	}
	return lines
}

// doubts are what may keep traffic from crossing, and does no harm.
func (j *joiner) doubts() (lines []string) {
	var networks []string
	for _, m := range j.members {
		if len(m.settings.Roots) == 0 {
			lines = append(lines, fmt.Sprintf("%s has no ConfigMap %s/%s yet, so its root was not compared.", m.context, m.namespace, m.rootConfig))
		}
		if len(m.settings.Mesh.GlobalScopes) == 0 {
			lines = append(lines, fmt.Sprintf("The mesh ConfigMap of %s has no serviceScopeConfigs, so no Service of another cluster is served there.", m.context))
		}
		networks = append(networks, m.network)
	}
	if networks = slices.Compact(slices.Sorted(slices.Values(networks))); len(networks) > 1 {
		lines = append(lines, "Traffic between the networks "+strings.Join(networks, ", ")+" needs an east-west gateway in each, which is an Envoy that istiod serves.")
	}
	return lines
}
