package pushgen

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/ambit-mesh/ambit/watcher/fact"
)

// ignored holds the findings about settings that a sidecar or kube-proxy honours
// and ztunnel does not. They are raised only while the mesh has an ambient pod.
type ignored struct {
	by map[fact.Key][]fact.Finding
	// pods counts the pods behind a ztunnel, and raised says that there were some after the last batch.
	pods   int
	raised bool
	// changed has the keys whose findings are new in the batch at hand.
	changed []fact.Key
}

func (g *Generator) noteIgnored(key fact.Key, list []fact.Finding) {
	x := &g.ignored
	switch {
	case key.Cluster != "", slices.Equal(x.by[key], list):
		return
	case len(list) == 0:
		delete(x.by, key)
	case x.by == nil:
		x.by = map[fact.Key][]fact.Finding{key: list}
	default:
		x.by[key] = list
	}
	x.changed = append(x.changed, key)
}

func (g *Generator) setCapture(pod *object, c capture) {
	if pod.ns.cluster.remote() {
		pod.capture = c
		return
	}
	if pod.capture != uncaptured {
		g.ignored.pods--
	}
	if pod.capture = c; c != uncaptured {
		g.ignored.pods++
	}
}

// settleIgnored raises or clears the findings at the end of a batch.
func (g *Generator) settleIgnored() {
	x := &g.ignored
	if raise := x.pods > 0; raise != x.raised {
		x.raised, x.changed = raise, slices.AppendSeq(x.changed, maps.Keys(x.by))
	}
	for _, key := range x.changed {
		var list []fact.Finding
		if x.raised {
			list = x.by[key]
		}
		g.findings.set(subject{key, unhonoured}, list)
	}
	x.changed = nil
}

// An ignoredList collects the findings of one object.
type ignoredList struct {
	key      fact.Key
	findings []fact.Finding
}

func (l *ignoredList) add(applies bool, setting, effect, fix string) {
	if applies {
		l.findings = append(l.findings, ignoredSetting(l.key.String(), setting, effect, fix))
	}
}

func ignoredSetting(object, setting, effect, fix string) fact.Finding {
	return fact.Finding{Code: "setting-ignored", Object: object, Effect: fmt.Sprintf("ztunnel ignores its %s, so %s.", setting, effect), Fix: fix}
}

// hides reports whether an exportTo list keeps a service from some namespace.
func hides(exportTo []string) bool { return len(exportTo) > 0 && !slices.Contains(exportTo, "*") }

const limitByPolicy = "Limit its callers with an AuthorizationPolicy."

func ignoredInMesh(key fact.Key, mesh *fact.Mesh) []fact.Finding {
	l := ignoredList{key: key}
	l.add(mesh.RegistryOnly, "outboundTrafficPolicy REGISTRY_ONLY", "ambient pods can reach any outside address",
		"Limit their egress with a NetworkPolicy.")
	l.add(hides(mesh.DefaultServiceExportTo), "defaultServiceExportTo", "ambient pods of every namespace can use every service",
		"Limit callers with AuthorizationPolicies.")
	l.add(mesh.CACertificates, "caCertificates", "ambient pods trust only the roots that come with their own certificates",
		"Add those roots to the CA's own bundle.")
	return l.findings
}

// ignoredInService takes nil for an object that is not served.
func ignoredInService(r *run, o *offer) []fact.Finding {
	const everyNamespace = "ambient pods of every namespace can use it"
	l := ignoredList{key: r.key}
	switch {
	case o == nil:
	case o.service != nil:
		s := o.service
		l.add(hides(s.ExportTo), "annotation "+fact.AnnotationExportTo, everyNamespace, limitByPolicy)
		l.add(s.SessionAffinity && !s.Headless, "sessionAffinity ClientIP", "each connection of an ambient caller can go to another pod",
			"Use a waypoint, and a DestinationRule with consistentHash.")
		l.add(s.TopologyAware && !s.Headless && len(o.balancing.GetRoutingPreference()) == 0, "topology-aware routing annotation",
			"ambient callers do not prefer their own zone", "Set spec.trafficDistribution.")
	default:
		e := o.entry
		l.add(hides(e.ExportTo) && !o.confined, "exportTo", everyNamespace,
			"Use the mesh's serviceEntryVisibility, or a waypoint with an AuthorizationPolicy.")
		l.add(e.Resolution == fact.ResolutionDynamicDNS && o.waypoints.primary == nil, "resolution DYNAMIC_DNS",
			"calls to a wildcard host fail", "Give it a waypoint, which resolves the name that each call asks for.")
		l.addSocket(slices.ContainsFunc(e.Endpoints, isSocket))
	}
	return l.findings
}

func isSocket(spec fact.WorkloadSpec) bool { return strings.HasPrefix(spec.Address, "unix://") }

func (l *ignoredList) addSocket(applies bool) {
	l.add(applies, "Unix socket address", "ambient callers cannot connect", "Give an IP or a hostname.")
}

func ignoredInWorkloadEntry(r *run) []fact.Finding {
	l := ignoredList{key: r.key}
	if e := as[fact.WorkloadEntry](r.inMesh()); e != nil {
		l.add(e.HealthChecked, "health checks", "ambient callers are sent to it while it is unhealthy", "Delete the entry while its workload is down.")
		l.addSocket(isSocket(e.Spec))
	}
	return l.findings
}

func ignoredInPeerAuthentication(key fact.Key, p *fact.PeerAuthentication) []fact.Finding {
	l := ignoredList{key: key}
	l.add(p.Mode == fact.Disable, "mode DISABLE", "ambient pods still use mTLS with one another, and accept plaintext as under PERMISSIVE",
		"Make it PERMISSIVE, or take the pods out of the mesh.")
	return l.findings
}

// captureAnnotations keep traffic away from a sidecar.
var captureAnnotations = []string{
	fact.AnnotationIncludeInboundPorts, fact.AnnotationExcludeInboundPorts, fact.AnnotationIncludeOutboundIPs,
	fact.AnnotationExcludeOutboundIPs, fact.AnnotationExcludeOutboundPorts, fact.AnnotationExcludeInterfaces,
}

// checkAmbientPod reports the settings of a pod that only a sidecar honours.
func checkAmbientPod(r *run, pod *fact.Pod) {
	for key, value := range pod.Annotations.All() {
		if !strings.HasPrefix(key, "traffic.") {
			continue
		}
		// An empty list of exclusions, and a list of inclusions that is "*", change nothing.
		harmless := value == "" && strings.Contains(key, "/exclude") || value == "*" && strings.Contains(key, "/include")
		if slices.Contains(captureAnnotations, key) && !harmless {
			r.findings = append(r.findings, ignoredSetting(r.title(), "annotation "+key, "all of its TCP traffic is captured",
				"Remove the annotation. To let plaintext into a port, make that port PERMISSIVE."))
		}
	}
	if pod.Labels.Get("istio-locality") != "" {
		r.findings = append(r.findings, ignoredSetting(r.title(), "label istio-locality", "it has the locality of its node",
			"Remove the label, and give the node topology labels."))
	}
}
