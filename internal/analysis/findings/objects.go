package findings

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/utils/ptr"

	"github.com/ambit-mesh/ambit/internal/analysis/declared"
	"github.com/ambit-mesh/ambit/internal/analysis/reach"
	"github.com/ambit-mesh/ambit/watcher/fact"
)

// proxyUID is the user whose traffic a sidecar's capture leaves alone.
const proxyUID = 1337

// checkObjects judges the Namespaces, Gateways and ServiceEntries.
func (j *judge) checkObjects() {
	var entries []fact.Change
	for _, c := range j.Facts {
		if c.Key.Cluster != "" {
			continue
		}
		switch f := c.Fact.(type) {
		case *fact.Namespace:
			j.checkMode(c.Key, f.Labels)
		case *fact.Gateway:
			j.checkWaypoint(c.Key, f)
		case *fact.ServiceEntry:
			j.checkEntry(c.Key, f)
			entries = append(entries, c)
		}
	}
	slices.SortFunc(entries, func(a, b fact.Change) int { return a.Key.Compare(b.Key) })
	j.checkEntryProtocols(entries)
}

// checkMode reports a namespace that asks for several data planes, or for none.
func (j *judge) checkMode(key fact.Key, labels fact.Labels) {
	r := report{code: codeModeConflict, severity: Warning, field: "metadata.labels", fix: "Keep one of the labels."}
	injection, set := labels.Lookup(declared.LabelInjection)
	switch {
	case !j.Defines(key.Name) || key.Name == j.systemNamespace():
		return
	case isAmbient(labels) && declared.Injects(labels):
		r.effect = "It is labelled both as ambient and for sidecars. New pods get a sidecar, and ztunnel leaves them alone."
	case injection == "enabled" && labels.Has(fact.LabelRevision):
		r.effect = "It has both " + declared.LabelInjection + " and " + fact.LabelRevision + ". The first wins, so pods get the default revision's sidecar."
	case !set && !labels.Has(fact.LabelRevision) && !labels.Has(fact.LabelDataplaneMode) && !j.isRoot(key.Name) &&
		!strings.HasPrefix(key.Name, "kube-") && !slices.Contains(j.opts.Pushgen.Enrollment.ExcludeNamespaces, key.Name):
		r.code, r.severity, r.effect = codeNotEnrolled, Info, "It is not in the mesh."
		r.fix = "Label it " + fact.LabelDataplaneMode + "=ambient, or =none if that is meant."
	default:
		return
	}
	j.report(j.subject(key), r)
}

func (j *judge) checkWorkload(g *reach.Group) {
	if j.checkOwnWaypoint(g); !isPods(g) {
		return
	}
	s, pod := j.subjectOf(g), g.Pods[0]
	spec := cmp.Or(podSpecOf(s), &corev1.PodSpec{})
	if g.Proxy == reach.Sidecar {
		j.checkSharedPorts(g)
	}
	guess := "" // why it is not known whether it has a sidecar
	if pod.Node == declared.Node && !j.Defines(g.Namespace) && !pod.Labels.Has(fact.SidecarInject) && !pod.Labels.Has(fact.LabelRevision) {
		guess = "the manifests do not define the namespace " + g.Namespace
	}
	if g.Proxy == reach.Sidecar || guess != "" {
		j.checkUser(s, spec, guess)
	}
	r := report{code: codeSidecarMissing, severity: Warning, doubt: j.doubtAbout(s.key)}
	switch {
	case (!pod.Injected || guess != "") && slices.ContainsFunc(spec.Containers, func(c corev1.Container) bool { return c.Name == "istio-proxy" && c.Image == "auto" }):
		r.effect, r.fix = `Its image "auto" is replaced only by the injector, which does not take this pod, so it cannot start.`, "Give the pod the label "+fact.SidecarInject+"=true."
		r.value, r.doubt = "auto", cmp.Or(guess, r.doubt)
	case pod.Node != declared.Node && isOutside(g) && j.Defines(g.Namespace) && j.WouldInject(pod.PodTemplate):
		r.effect, r.fix = "It should have a sidecar, and has none, so no policy is enforced for it.", "Restart it, once the injector is running."
	default:
		return
	}
	j.report(s, r)
}

func (j *judge) checkUser(s subject, spec *corev1.PodSpec, doubt string) {
	for _, c := range spec.Containers {
		user := cmp.Or(ptr.Deref(c.SecurityContext, corev1.SecurityContext{}).RunAsUser, ptr.Deref(spec.SecurityContext, corev1.PodSecurityContext{}).RunAsUser)
		if c.Name != "istio-proxy" && ptr.Deref(user, 0) == proxyUID {
			j.report(s, report{
				code: codeProxyUID, severity: Warning, value: fmt.Sprint(proxyUID), fix: "Give it another runAsUser.", doubt: doubt,
				effect: fmt.Sprintf("Its container %.63q runs as user %d, which is the sidecar's, so its calls go round the sidecar and have no identity.", c.Name, proxyUID),
			})
			return
		}
	}
}

func (j *judge) checkEntry(key fact.Key, e *fact.ServiceEntry) {
	r := report{code: codeEntry, severity: Warning, field: "spec.workloadSelector"}
	isTCP := func(p fact.ServicePort) bool { return entryProtocol(p) == "TCP" }
	switch {
	case e.Selector.Present && e.Selector.Labels.Empty():
		r.effect, r.fix = "Its workloadSelector has no labels, so ztunnel finds no endpoint, while an Envoy may take every workload of the namespace.", "Give it labels, or remove it."
	case e.Selector.Present && e.Resolution == fact.ResolutionNone:
		r.effect, r.fix = "Its workloadSelector has no effect, since under resolution NONE a call goes to the address that the caller chose.", "Use resolution STATIC."
	case len(e.Addresses)+len(e.Allocated) == 0 && e.BadAddress == "" && slices.ContainsFunc(e.Ports, isTCP) && !slices.ContainsFunc(e.Hosts, e.WantsAddress):
		r.field = "spec.ports"
		r.effect = "It has a TCP port and no address, and is allocated none. ztunnel matches no call with it, and a sidecar matches every call to that port."
		r.fix = "Give it addresses, or have them allocated: that takes a resolution other than NONE, and a host with no wildcard."
	default:
		return
	}
	j.report(j.subject(key), r)
}

func entryProtocol(p fact.ServicePort) string {
	return cmp.Or(strings.ToUpper(ptr.Deref(p.AppProtocol, "")), "TCP")
}

// checkEntryProtocols reports the entries that give a host's port another protocol than an earlier one does.
func (j *judge) checkEntryProtocols(entries []fact.Change) {
	type hostPort struct {
		host string
		port uint32
	}
	type claim struct {
		key      fact.Key
		entry    *fact.ServiceEntry
		protocol string
	}
	byHost := map[string][]claim{}
	for _, c := range entries {
		e := c.Fact.(*fact.ServiceEntry)
		var clash *claim
		var at hostPort
		for _, host := range e.Hosts {
			for _, other := range byHost[host] {
				for i := 0; clash == nil && i < len(e.Ports) && seenTogether(c.Key, e, other.key, other.entry); i++ {
					port := e.Ports[i]
					k := slices.IndexFunc(other.entry.Ports, func(p fact.ServicePort) bool { return p.Number == port.Number })
					if k >= 0 && entryProtocol(other.entry.Ports[k]) != entryProtocol(port) {
						clash, at = &claim{key: other.key, protocol: entryProtocol(other.entry.Ports[k])}, hostPort{host, port.Number}
					}
				}
			}
			if len(byHost[host]) < maxAlike && len(e.Ports) <= maxCallers {
				byHost[host] = append(byHost[host], claim{key: c.Key, entry: e})
			}
		}
		if clash != nil {
			j.report(j.subject(c.Key), report{
				code: codeProtocolConflict, severity: Warning, field: "spec.ports", fix: "Give them the same protocol, or merge them.",
				effect: fmt.Sprintf("%s gives port %d of %.253s another protocol, %.64s. A proxy that sees both can use only one.", clash.key, at.port, at.host, clash.protocol),
			})
		}
	}
}

// seenTogether reports whether some namespace is exported both entries.
func seenTogether(aKey fact.Key, a *fact.ServiceEntry, bKey fact.Key, b *fact.ServiceEntry) bool {
	exports := func(key fact.Key, e *fact.ServiceEntry, namespace string) bool {
		return len(e.ExportTo) == 0 || namespace == "*" || slices.ContainsFunc(e.ExportTo, func(to string) bool {
			return to == "*" || to == namespace || to == "." && key.Namespace == namespace
		})
	}
	return len(a.ExportTo) == 0 || slices.ContainsFunc(a.ExportTo, func(to string) bool {
		if to == "." {
			to = aKey.Namespace
		}
		return to != "~" && exports(bKey, b, to)
	})
}

// checkDeniesTCP notes a DENY rule that an Envoy applies to every connection which is not HTTP.
func (j *judge) checkDeniesTCP(p *policy) {
	if p.access.Action != fact.Deny || !p.hasTargets() && !slices.ContainsFunc(p.covered, func(g *reach.Group) bool { return g.Proxy == reach.Sidecar || g.Proxy == reach.Gateway }) {
		return
	}
	for i, rule := range p.access.Rules {
		if len(declared.Conditions(rule, "hosts", "methods", "paths", "requestPrincipals")) > 0 &&
			len(declared.Conditions(rule, append(slices.Clip(identityAttributes), fact.DestinationPort, fact.SourceIP, "remoteIpBlocks")...)) == 0 {
			j.report(p.subject, report{
				code: codeDeniesTCP, severity: Info, field: fmt.Sprintf("spec.rules[%d]", i), fix: "Name the HTTP ports in the rule.",
				effect: fmt.Sprintf("rules[%d] has only HTTP conditions, so on a port that is not HTTP an Envoy denies every connection.", i),
			})
			return
		}
	}
}
