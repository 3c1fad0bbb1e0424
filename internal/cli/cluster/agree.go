package cluster

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/ambit-mesh/ambit/internal/analysis/clusters"
	"github.com/ambit-mesh/ambit/watcher/fact"
)

// lines are sentences for the user, each said once.
type lines []string

func (l *lines) add(format string, args ...any) {
	if line := fmt.Sprintf(format, args...); !slices.Contains(*l, line) {
		*l = append(*l, line)
	}
}

// refusal is nil for no obstacles.
func refusal(obstacles lines) error {
	if len(obstacles) == 0 {
		return nil
	}
	return errors.New("these clusters cannot be joined yet, and nothing was changed:\n  " + strings.Join(obstacles, "\n  "))
}

// obstacles says why the members cannot be joined, each with its remedy.
func (j *joiner) obstacles() (found lines) {
	add := found.add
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
				if f.Code != clusters.CodeOwnRoot { // it may be an old root that nothing is signed under
					add("%s, as seen from %s: %s %s", b.context, a.context, f.Effect, f.Fix)
				}
			}
			if ofA, ofB, overlap := firstOverlap(a.podRanges, b.podRanges); overlap && a.network == b.network {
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
			switch uid, peer := types.UID(s.Annotations[annotationUID]), s.Labels[labelPeer]; {
			case uid == "" || peer == "":
			case s.Name == l.secretName() && uid != l.remote.uid:
				add("%s already reads another cluster with the ID %s. If %s replaces that one, first run: %s", l.reader.context, l.remote.id, l.remote.context, j.leave(l.reader, peer))
			case s.Name != l.secretName() && uid == l.remote.uid:
				add("%s already reads %s under another ID, with the Secret %s, and would serve its pods twice. First run: %s", l.reader.context, l.remote.context, s.Name, j.leave(l.reader, peer))
			}
		}
		switch {
		case !l.needed():
		case !strings.HasPrefix(strings.ToLower(l.address()), "https://"):
			add("The API server of %s is not reached over TLS. Give --api-server %s=URL.", l.remote.context, quote(l.remote.context))
		case l.reader.install != nil && l.outOfReach():
			add("%s", l.reachHint())
		}
	}
	return found
}

// outOfReach reports whether the reader would get the context's address, which no pod of another cluster can use.
func (l link) outOfReach() bool {
	return l.apiServer == "" && l.earlierCluster() == nil && isLocal(l.address())
}

func (l link) reachHint() string {
	hint := fmt.Sprintf("Pods cannot reach the API server of %s at %s. Give --api-server %s=URL.", l.remote.context, l.address(), quote(l.remote.context))
	if l.remote.ownAddress != "" {
		hint += " Its own pods reach it at " + l.remote.ownAddress + "."
	}
	return hint
}

// doubts are what may keep traffic from crossing, and does no harm.
func (j *joiner) doubts() (notes lines) {
	for _, m := range j.members {
		if len(m.settings.Roots) == 0 {
			notes.add("%s has no ConfigMap %s/%s yet, so its root was not compared.", m.context, m.namespace, m.rootConfig)
		}
		if len(m.settings.Mesh.GlobalScopes) == 0 {
			notes.add("The mesh ConfigMap of %s has no serviceScopeConfigs, so no Service of another cluster is served there.", m.context)
		}
		for _, f := range clusters.CheckProxies(m.context, m.id, m.network, m.proxies) {
			notes.add("%s: %s %s", f.Object, f.Effect, f.Fix)
		}
	}
	for _, l := range j.links() {
		if l.needed() && l.outOfReach() && j.servers[l.reader.context] == "" {
			notes.add("%s", l.reachHint())
		}
		if network := l.remote.network; network != l.reader.network && !l.reader.hasGateway(fact.ClassRemote, network) &&
			!slices.ContainsFunc(j.members, func(m *member) bool { return m != l.reader && m.hasGateway(fact.ClassEastWest, network) }) {
			notes.add("No east-west Gateway with an address leads into the network %s yet, so calls from other networks do not reach its pods. See docs/multicluster-setup.md.", network)
		}
		if other := l.othersSecret(); other != nil {
			notes.add("%s also reads %s with the Secret %s, which is left as it is, and is yours to delete.", l.reader.context, l.remote.id, other.Name)
		}
		if l.reader.istiod && l.readersSecret(func(s corev1.Secret) bool { return s.Labels[fact.LabelRemote] == "true" }) == nil {
			notes.add("istiod in %s does not read %s, so its waypoints and other Envoys send no calls there. If they should, at the price of a token that can read every Secret of %[2]s, run: %s -n %s --name %s --server %s | %s apply -f -",
				l.reader.context, l.remote.context, j.command("istioctl create-remote-secret", l.remote), l.remote.namespace, l.remote.id, quote(l.address()), j.command("kubectl", l.reader))
		}
	}
	return notes
}
