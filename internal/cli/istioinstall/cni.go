package istioinstall

import (
	"maps"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/yaml"

	"github.com/ambit-mesh/ambit/watcher/fact"
)

const (
	keepCNI        = "Keep istio-cni while you need that."
	usesTheDefault = "ambit's agent uses Istio's default."
)

var cniSettings = []setting{
	{"HOST_PROBE_SNAT_IP", "169.254.7.127", usesTheDefault, "Let your network policies admit probes from 169.254.7.127."},
	{"HOST_PROBE_SNAT_IPV6", "fd16:9254:7127:1337:ffff:ffff:ffff:ffff", usesTheDefault, "Let your network policies admit probes from that address."},
	{"ISTIO_OUTBOUND_OWNER_GROUPS", "*", usesTheDefault, keepCNI},
	{"ISTIO_OUTBOUND_OWNER_GROUPS_EXCLUDE", "", usesTheDefault, keepCNI},
	{"ISTIO_OUTBOUND_IPV4_LOOPBACK_CIDR", "127.0.0.1/32", usesTheDefault, keepCNI},
}

func (r *reader) readCNI(all []*program, sawAll bool) {
	const setByHand = "Before you enable the agent, set agent.cniConfDir and agent.cniBinDir to your container runtime's folders."
	if len(all) > 1 {
		for _, p := range all {
			r.report(codeNotCarried, p.object, "It is one of several istio-cni DaemonSets, and ambit has one agent, so the values take the settings of none.", setByHand)
		}
	} else if len(all) == 0 && sawAll {
		r.report(codeIncomplete, "istio-cni", "No DaemonSet is labelled k8s-app=istio-cni-node, so the nodes' CNI folders were not read.", setByHand)
	}
	if len(all) != 1 {
		return
	}
	p, agent := all[0], &r.Values.Agent
	r.Istio.CNI = new(r.component(p))
	agent.CNIConfDir, agent.CNIBinDir, agent.CNINetnsDir = p.hostPath("/host/etc/cni/net.d"), p.hostPath("/host/opt/cni/bin"), p.hostPath("/host/var/run/netns")
	if agent.CNIConfDir == "" || agent.CNIBinDir == "" {
		r.report(codeNotCarried, p.object, "It does not mount the CNI folders where Istio's chart does, so they were not read.", setByHand)
	}
	agent.NodeSelector, agent.Affinity = maps.Clone(p.pod.NodeSelector), p.pod.Affinity
	delete(agent.NodeSelector, corev1.LabelOSStable) // the chart adds it
	if !toleratesAll(p.pod.Tolerations, corev1.TaintEffectNoSchedule) || !toleratesAll(p.pod.Tolerations, corev1.TaintEffectNoExecute) {
		agent.Tolerations = p.pod.Tolerations
	}
	if c := p.container.SecurityContext; c != nil {
		agent.SELinuxOptions = c.SELinuxOptions
	}
	if !p.partial {
		r.readCapture(p)
	}
}

func toleratesAll(tolerations []corev1.Toleration, effect corev1.TaintEffect) bool {
	return slices.ContainsFunc(tolerations, func(t corev1.Toleration) bool { return t.Key == "" && (t.Effect == "" || t.Effect == effect) })
}

// readCapture reads istio-cni's variables. The defaults are those of its program.
func (r *reader) readCapture(p *program) {
	mesh, agent := &r.Values.Mesh, &r.Values.Agent
	mesh.DNSCapture, mesh.IPv6 = new(r.enabled(p, "AMBIENT_DNS_CAPTURE", false)), new(r.enabled(p, "AMBIENT_IPV6", false))
	mesh.ExcludeNamespaces = list(r.variable(p, "EXCLUDE_NAMESPACES"))
	switch agent.Repair = "off"; {
	case !r.enabled(p, "REPAIR_ENABLED", true):
	case r.enabled(p, "REPAIR_REPAIR_PODS", false):
		agent.Repair = "in-place"
	case r.enabled(p, "REPAIR_DELETE_PODS", false):
		agent.Repair = "delete"
	case r.enabled(p, "REPAIR_LABEL_PODS", false):
		agent.Repair = "label"
	}
	if !r.enabled(p, "AMBIENT_ENABLED", false) {
		mesh.DNSCapture, mesh.IPv6 = nil, nil
		r.report(codeIncomplete, p.object, "It captures only sidecars, and ambit's agent would capture every pod that is labelled for ambient mode too.",
			"Turn on Istio's ambient profile first.")
	}
	r.reportSettings(p, cniSettings)
	if agent.Chained = new(r.enabled(p, "CHAINED_CNI_PLUGIN", true)); !*agent.Chained {
		r.report(codeNotCarried, p.object, "It is a Multus network, and ambit's plugin is one of another name. Pods that name istio-cni, as sidecars do, cannot start once it is gone.",
			"Set agent.network to istio-cni when you have uninstalled istio-cni.")
	} else if r.variable(p, "CNI_CONF_NAME") != "" {
		r.report(codeNotCarried, p.object, "It sets CNI_CONF_NAME. ambit's agent joins the first configuration in the folder, as the runtime reads it.",
			"Keep istio-cni unless that file sorts first.")
	}
	if r.variable(p, "FORCE_IPTABLES_BINARY") == "legacy" && !r.enabled(p, "NATIVE_NFTABLES", false) {
		r.report(codeNotCarried, p.object, "It writes iptables-legacy rules. ambit's agent needs nftables, and cannot remove those rules from running pods.",
			"Check that the nodes' kernels have nftables, and restart the pods after the takeover.")
	}
	if !choosesAsAmbit(r.variable(p, "AMBIENT_ENABLEMENT_SELECTOR")) {
		r.report(codeNotCarried, p.object, "It has ambient.enablementSelectors of its own, and ambit goes only by the label "+fact.LabelDataplaneMode+
			". With ambit's agent, pods that those selectors alone choose would leave the mesh, and labelled pods that they pass over would join it.",
			"Label the pods or their namespaces first. ambit check lists those that would leave, as captured-not-enrolled.")
	}
}

// choosesAsAmbit reports whether istio-cni's enablement selectors are its default ones,
// in any order. Before 1.27 it has none, and chooses in that way.
func choosesAsAmbit(text string) bool {
	var selectors []struct{ PodSelector, NamespaceSelector metav1.LabelSelector }
	if yaml.Unmarshal([]byte(text), &selectors) != nil {
		return false
	}
	var terms []string
	for _, s := range selectors {
		terms = append(terms, metav1.FormatLabelSelector(&s.PodSelector)+" in "+metav1.FormatLabelSelector(&s.NamespaceSelector))
	}
	slices.Sort(terms)
	const label = fact.LabelDataplaneMode
	return strings.TrimSpace(text) == "" ||
		slices.Equal(slices.Compact(terms), []string{label + " notin (none) in " + label + "=ambient", label + "=ambient in <none>"})
}
