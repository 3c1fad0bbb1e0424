package findings

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/ambit-mesh/ambit/internal/analysis/declared"
	"github.com/ambit-mesh/ambit/internal/analysis/reach"
	"github.com/ambit-mesh/ambit/watcher/fact"
)

// A namedPort is a port as a policy has it.
type namedPort struct{ field, value string }

func portsNamed(p *policy) map[uint32]namedPort {
	named := map[uint32]namedPort{}
	if p.mtls != nil {
		for _, port := range p.mtls.Ports {
			named[port.Port] = namedPort{field: fmt.Sprint("spec.portLevelMtls.", port.Port)}
		}
		return named
	}
	for i, rule := range slices.Backward(p.access.Rules) {
		for _, c := range declared.Conditions(rule, fact.DestinationPort) {
			for _, value := range slices.Concat(c.Values, c.NotValues) {
				if port, err := strconv.ParseUint(value, 10, 16); err == nil {
					named[uint32(port)] = namedPort{fmt.Sprintf("spec.rules[%d]", i), value}
				}
			}
		}
	}
	return named
}

// podSpecOf returns the spec that a group was made from, or nil if only its facts are known.
func podSpecOf(s subject) *corev1.PodSpec {
	if s.document == nil {
		return nil
	} else if s.document.Workload != nil {
		return &s.document.Workload.Template.Spec
	} else if pod, ok := s.document.Object.(*corev1.Pod); ok {
		return &pod.Spec
	}
	return nil
}

// portsOf adds the ports that a group is known to listen on.
func (j *judge) portsOf(g *reach.Group, into map[uint32]bool) {
	for _, r := range j.servicesOf[g] {
		into[r.target] = true
	}
	if !isPods(g) {
		return
	}
	for _, port := range g.Pods[0].Ports {
		into[port.Number] = true
	}
	if spec := podSpecOf(j.subjectOf(g)); spec != nil {
		for _, c := range slices.Concat(spec.Containers, spec.InitContainers) {
			for _, port := range c.Ports {
				into[uint32(port.ContainerPort)] = true
			}
		}
	}
}

// checkPorts reports a Service's port where the proxy sees the pod's, and the reverse.
func (j *judge) checkPorts(p *policy) {
	named := portsNamed(p)
	if len(named) == 0 || p.unenforced || p.mtls != nil && p.selector.Empty() {
		return
	} else if p.hasTargets() {
		j.checkPortsAtWaypoint(p, named)
		return
	}
	listening, leading := map[uint32]bool{}, map[uint32]route{}
	for _, g := range p.covered {
		if g.Proxy == reach.Waypoint {
			continue
		}
		j.portsOf(g, listening)
		for _, r := range j.servicesOf[g] {
			_, isNamed := named[r.port.Number]
			if _, both := named[r.target]; isNamed && !both && leading[r.port.Number].service == nil {
				leading[r.port.Number] = r
			}
		}
	}
	var reports []report
	for _, port := range slices.Sorted(maps.Keys(leading)) {
		to := leading[port]
		r := report{
			code: codeWrongPort, severity: Error, field: named[port].field, value: named[port].value, doubt: cmp.Or(j.uncertain[to.service.Key], j.uncertain[p.key]),
			effect: fmt.Sprintf("It names port %d, which is that of %s. The proxy sees the pod's port, %d, so that matches no call.", port, to.service.Key, to.target),
			fix:    fmt.Sprintf("Name port %d.", to.target),
		}
		if p.selector.Empty() && j.isRoot(p.key.Namespace) {
			r.doubt = "it covers the whole mesh, where other pods may have that port"
		}
		if !listening[port] {
			reports = append(reports, r)
		}
	}
	j.reportFirst(p.subject, reports)
}

func (j *judge) checkPortsAtWaypoint(p *policy, named map[uint32]namedPort) {
	offered, behind := map[uint32]bool{}, map[uint32]reach.Port{}
	for _, target := range p.access.Targets {
		for _, s := range j.services[target] {
			for _, port := range s.Ports {
				if offered[port.Number] = true; j.paths.WaypointOf(s) != nil {
					behind[port.Target] = port
				}
			}
		}
	}
	var reports []report
	for _, port := range slices.Sorted(maps.Keys(named)) {
		to, isTarget := behind[port]
		if _, both := named[to.Number]; isTarget && !offered[port] && !both {
			reports = append(reports, report{
				code: codeWrongPort, severity: Info, field: named[port].field, value: named[port].value, fix: fmt.Sprintf("Name port %d.", to.Number),
				effect: fmt.Sprintf("It names port %d, which is the pods'. Calls reach the waypoint for the service's port, %d.", port, to.Number),
			})
		}
	}
	j.reportFirst(p.subject, reports)
}

// checkSharedPorts reports Services that give a sidecar two meanings for one port.
func (j *judge) checkSharedPorts(g *reach.Group) {
	type use struct {
		service fact.Key
		port    fact.ServicePort
	}
	byNumber, byTarget, seen := map[uint32]use{}, map[string]use{}, map[fact.Key]bool{}
	var reports []report
	for _, r := range j.servicesOf[g] {
		service, ok := j.Fact(r.service.Key).(*fact.Service)
		if !ok || seen[r.service.Key] {
			continue
		}
		seen[r.service.Key] = true
		for _, port := range service.Ports {
			now, target := use{r.service.Key, port}, cmp.Or(port.TargetName, strconv.Itoa(int(port.Target)))
			found := report{code: codePortConflict, severity: Warning, doubt: j.in(g.Namespace).altered[fact.KindService]}
			if was, ok := byNumber[port.Number]; ok && was.service != now.service && was.port.Transport != port.Transport {
				found.effect = fmt.Sprintf("Its port %d is %s in %s and %s in %s, and its sidecar can have only one.", port.Number, was.port.Transport, was.service, port.Transport, now.service)
				found.fix = "Give the Services the same protocol, or different ports."
			} else if was, ok := byTarget[target]; ok && was.port.Number != port.Number && was.port.Transport == port.Transport {
				found.effect = fmt.Sprintf("Its port %s is reached as port %d of %s and as port %d of %s, and its sidecar is configured for only one.", target, was.port.Number, was.service, port.Number, now.service)
				found.fix = "Give them the same port, or different targets."
				if protocolOf(was.port) == protocolOf(port) {
					found.severity = Info
				}
			}
			if byNumber[port.Number], byTarget[target] = now, now; found.effect != "" {
				reports = append(reports, found)
			}
		}
	}
	j.reportFirst(j.subjectOf(g), reports)
}

var protocols = []string{"http", "http2", "https", "http_proxy", "grpc", "tcp", "tls", "udp", "mongo", "mysql", "redis", "hbone", "kubernetes.io/h2c", "kubernetes.io/ws", "kubernetes.io/wss"}

// protocolOf returns what an Envoy is told that a port speaks, or "" if it must find out.
func protocolOf(port fact.ServicePort) string {
	name := port.Name
	if port.AppProtocol != nil {
		name = *port.AppProtocol
	}
	switch name, _, _ = strings.Cut(strings.ToLower(name), "-"); {
	case port.Transport == corev1.ProtocolUDP:
		return "udp"
	case slices.Contains(protocols, name):
		return name
	case slices.Contains([]uint32{25, 53, 3306, 27017}, port.Number): // the server speaks first
		return "tcp"
	default:
		return ""
	}
}

func (j *judge) mayHaveSidecars(namespace string) bool {
	return !j.Defines(namespace) || declared.Injects(j.NamespaceLabels(namespace))
}

// checkProtocols notes the first port of a Service whose protocol an Envoy must guess.
func (j *judge) checkProtocols(s *reach.Service) {
	service, ok := j.Fact(s.Key).(*fact.Service)
	if !ok || service.Meta.Labels.Has(fact.LabelGatewayManaged) || s.Key.Namespace == j.systemNamespace() ||
		j.paths.WaypointOf(s) == nil && !j.mayHaveSidecars(s.Key.Namespace) && !slices.ContainsFunc(s.Endpoints, func(e reach.Endpoint) bool { return e.Group.Proxy == reach.Sidecar }) {
		return
	}
	if i := slices.IndexFunc(service.Ports, func(p fact.ServicePort) bool { return protocolOf(p) == "" }); i >= 0 {
		j.report(j.subject(s.Key), report{
			code: codePortProtocol, severity: Info, field: fmt.Sprintf("spec.ports[%d]", i), fix: "Give it an appProtocol, or a name such as http-api or tcp-db.",
			effect: fmt.Sprintf("Its port %d names no protocol, so its waypoint or sidecar must detect one.", service.Ports[i].Number),
		})
	}
}
