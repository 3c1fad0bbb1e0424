package reach

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	ambitv1 "github.com/ambit-mesh/ambit/proto/ambit/v1"
	"github.com/ambit-mesh/ambit/pushgen"
	"github.com/ambit-mesh/ambit/watcher/fact"
)

// An Explanation describes one subject.
type Explanation struct {
	*ambitv1.Explanation
	// Pod is the pod that has an IP, or one pod of a workload. It is the zero key for other subjects.
	Pod fact.Key
	// Objects are those whose findings bear on the subject. The first is the subject, if that is an object.
	Objects   []fact.Key
	IsService bool

	m *Mesh
}

// Explain describes what a name stands for: a workload, a service, an IP, a namespace or a policy.
func (m *Mesh) Explain(name, namespace string) (*Explanation, error) {
	x := &Explanation{Explanation: &ambitv1.Explanation{}, m: m}
	word, path, _ := strings.Cut(name, "/")
	if kinds := policyKinds(word); kinds != nil && len(name) <= MaxName {
		key, err := m.findPolicy(kinds, path, namespace)
		if err == nil {
			x.policy(key)
		}
		return x, err
	}
	s, err := m.resolve(name, namespace, targetSorts...)
	switch {
	case err != nil:
		return nil, err
	case s.sort == aNamespace:
		x.namespace(s)
	case len(s.services) > 0:
		x.services(s)
	case len(s.parts) > 0:
		x.workload(s)
	case s.ip.IsValid():
		if s.parts = m.hostsAt(s); len(s.parts) == 0 {
			return nil, fmt.Errorf("no workload or service has the address %s", s.ip)
		}
		x.Object, x.Summary = s.ip.String(), "is a node's address, which these workloads share"
		for _, p := range s.parts {
			x.addWorkload(p, "")
		}
	default:
		return nil, fmt.Errorf("no workload is %s", s.title)
	}
	return x, nil
}

// hostsAt returns the host-network pods that have a subject's address.
func (m *Mesh) hostsAt(s *subject) (parts []part) {
	for _, g := range m.Groups {
		if member := g.memberAt(s.ip); member != nil {
			parts = append(parts, part{g, []Member{*member}})
		}
	}
	return parts
}

func (x *Explanation) detail(name, format string, args ...any) {
	x.Details = append(x.Details, &ambitv1.ExplainedDetail{Name: name, Value: fmt.Sprintf(format, args...)})
}

// hasRoom counts the row as omitted if a list is full.
func (x *Explanation) hasRoom(rows int) bool {
	if rows >= maxRows {
		x.Omitted++
	}
	return rows < maxRows
}

// addWorkload adds to the last row if that differs only in its pods.
func (x *Explanation) addWorkload(p part, note string) {
	row := &ambitv1.ExplainedWorkload{Name: p.Path(), Proxy: p.Proxy.String(), Note: note}
	if p.Cluster != "" {
		row.Name += " in " + p.Cluster
	}
	if p.Kind == fact.KindService {
		row.Name = p.title()
	} else if p.Proxy != NoProxy {
		row.Identity = p.Identity.Principal()
	}
	if n := len(x.Workloads); n > 0 && x.Workloads[n-1].Name == row.Name && x.Workloads[n-1].Proxy == row.Proxy &&
		x.Workloads[n-1].Identity == row.Identity && x.Workloads[n-1].Note == note {
		row = x.Workloads[n-1]
	} else if x.hasRoom(n) {
		x.Workloads = append(x.Workloads, row)
	}
	if row.Pods += uint32(len(p.pods)); p.healthy() {
		row.Ready += uint32(len(p.pods))
	}
}

func (x *Explanation) addService(s *Service, note string) {
	if !x.hasRoom(len(x.Services)) {
		return
	}
	row := &ambitv1.ExplainedService{Object: s.Key.String(), Hostname: s.Hostname, Waypoint: x.m.WaypointOf(s).Path(), Note: note}
	for _, p := range s.Ports[:min(len(s.Ports), maxRows)] {
		row.Ports = append(row.Ports, p.Number)
	}
	x.Services = append(x.Services, row)
}

func (x *Explanation) addPolicy(key fact.Key, note string) {
	if key.Name == "" || slices.ContainsFunc(x.Policies, func(p *ambitv1.ExplainedPolicy) bool { return p.Object == key.String() && p.Note == note }) {
		return
	} else if x.hasRoom(len(x.Policies)) {
		x.Policies = append(x.Policies, &ambitv1.ExplainedPolicy{Object: key.String(), Effect: x.m.effectOf(key), Note: note})
		x.Objects = append(x.Objects, key)
	}
}

// effectOf is pushgen.EffectOf, which also knows of an ALLOW whose rules are all left out.
func (m *Mesh) effectOf(key fact.Key) string {
	if p := m.policies.byName[pathOf(key)]; p != nil && key.Kind == fact.KindAuthorizationPolicy && len(p.decoded().GetGroups()) == 0 {
		if f, ok := m.Written(key).(*fact.AuthorizationPolicy); ok && f.Action == fact.Allow && !slices.ContainsFunc(m.Groups, func(g *Group) bool {
			return g.Proxy.IsEnvoy() && m.covers(key, g)
		}) {
			return pushgen.AllowsNothing
		}
	}
	return pushgen.EffectOf(m.Written(key))
}

func (x *Explanation) workload(s *subject) {
	x.Object = strings.ToUpper(s.title[:1]) + s.title[1:]
	pods, meshed := 0, 0
	for _, p := range s.parts {
		if pods += len(p.pods); p.Proxy != NoProxy {
			meshed += len(p.pods)
		}
		if x.addWorkload(p, ""); p.Kind != fact.KindPod {
			x.Objects = append(x.Objects, fact.Key{Kind: p.Kind, Namespace: p.Namespace, Name: p.Name})
		} else if p.Cluster == "" && (x.Pod.Name == "" || p.Proxy == NoProxy) { // one that is left out says most
			x.Pod = fact.Key{Kind: fact.KindPod, Namespace: p.Namespace, Name: p.pods[0].Name}
		}
	}
	switch {
	case s.ip.IsValid():
		x.Object, x.Summary = s.ip.String(), "is the address of "+s.title
	case s.sort == anAccount:
		x.Object, x.Summary = s.title, "is the account of "+counted(pods, "pod")
	case meshed == pods:
		x.Summary = "is in the mesh, with " + counted(pods, "pod")
	case meshed == 0:
		x.Summary = "is not in the mesh, and has " + counted(pods, "pod")
	default:
		x.Summary = fmt.Sprintf("has only %d of its %d pods in the mesh", meshed, pods)
	}
	if x.Pod.Name != "" {
		return // the pod's own explanation has the rest
	}
	for _, p := range s.parts {
		for _, service := range x.m.Services {
			if _, member := p.served.GetServices()[service.Name()]; member {
				x.addService(service, "")
			}
		}
		x.addPoliciesOf(p.Group, "")
	}
}

// addPoliciesOf adds the policies that cover a group, with who enforces them there.
func (x *Explanation) addPoliciesOf(g *Group, where string) {
	for _, key := range slices.Concat(x.m.deciding(x.m.covering(g)), x.m.peerAuthentications(g)) {
		x.addPolicy(key, x.m.enforcer(key, g)+where)
	}
}

func counted(n int, noun string) string {
	if n == 1 {
		return "1 " + noun
	}
	return fmt.Sprintf("%d %ss", n, noun)
}

// services describes a Service, or the hosts of a ServiceEntry, which have one spec.
func (x *Explanation) services(subject *subject) {
	s := subject.services[0]
	x.Object, x.Objects, x.IsService = s.Key.String(), []fact.Key{s.Key}, true
	var hosts, addresses, ports, networks []string
	pods, ready := 0, 0
	for _, service := range subject.services {
		hosts = append(hosts, service.Hostname)
		for _, a := range service.served.GetAddresses() {
			if r := prefixOf(a); r.IsSingleIP() {
				addresses = append(addresses, r.Addr().String())
			} else {
				addresses = append(addresses, r.String())
			}
		}
		for _, e := range service.Endpoints {
			if e.Group.Kind == fact.KindService { // it stands for any number
				networks = append(networks, "network "+e.Group.served.GetNetwork())
			} else if pods += len(e.Group.Pods); service.TakesCalls(e) {
				ready += len(e.Group.Pods)
			}
			var targets []string
			for _, p := range service.Ports[:min(len(service.Ports), mostFields)] {
				if target := service.TargetPort(e, p.Number); target == 0 {
					targets = append(targets, fmt.Sprintf("%d:missing", p.Number))
				} else {
					targets = append(targets, fmt.Sprintf("%d:%d", p.Number, target))
				}
			}
			x.addWorkload(part{e.Group, e.Group.Pods}, strings.Join(targets, ","))
		}
	}
	for _, p := range s.Ports {
		ports = append(ports, strings.TrimSuffix(fmt.Sprintf("%d (%s)", p.Number, p.Name), " ()"))
	}
	switch {
	case s.passesThrough():
		x.Summary = "passes calls on to the address that was called"
	case pods == 0 && networks != nil:
		x.Summary = "has endpoints only behind the gateway of " + some(networks, mostFields)
	case pods == 0:
		x.Summary = "has no endpoint"
	case networks != nil:
		x.Summary = fmt.Sprintf("has %s on this network, of which %d ready, and more behind the gateway of %s", counted(pods, "endpoint"), ready, some(networks, mostFields))
	default:
		x.Summary = fmt.Sprintf("has %s, of which %d ready", counted(pods, "endpoint"), ready)
	}
	if subject.ip.IsValid() {
		x.Object, x.Summary = subject.ip.String(), "is an address of "+s.Key.String()+", which "+x.Summary
	}
	if s.headless {
		addresses = []string{"none: it is headless, so callers connect to its pods' own"}
	}
	x.detail("Hostname", "%s", some(hosts, mostFields))
	x.detail("Addresses", "%s", some(slices.Compact(addresses), mostFields))
	x.detail("Ports", "%s", some(ports, mostFields))

	if via := x.m.WaypointOf(s); via != nil {
		for _, key := range x.m.waypointPolicies(via, s) {
			x.addPolicy(key, "the waypoint "+via.Path())
		}
		if via.Missing != "" {
			x.Summary += ", but its waypoint " + via.Missing
		} else {
			x.detail("Arrives as", "%s, from callers that have a ztunnel", via.Groups[0].Identity.Principal())
		}
	} else {
		for _, key := range x.m.targeting(s.Key) {
			x.addPolicy(key, "nothing: the service uses no waypoint")
		}
	}
	for _, e := range s.Endpoints[:min(len(s.Endpoints), maxRows)] {
		x.addPoliciesOf(e.Group, ", at "+e.Group.Path())
	}
}

func (x *Explanation) namespace(s *subject) {
	name := s.key.Name
	x.Object, x.Objects = s.key.String(), []fact.Key{s.key}
	var byProxy [NumProxies]int
	pods := 0
	for _, p := range s.parts {
		if p.Kind == fact.KindPod {
			pods, byProxy[p.Proxy] = pods+len(p.pods), byProxy[p.Proxy]+len(p.pods)
		}
		if p.Kind == fact.KindPod || p.Kind == fact.KindWorkloadEntry {
			note := ""
			if p.Proxy == NoProxy && p.Enrollment.GetMode() == ambitv1.Enrollment_AMBIENT {
				note = "should be in the mesh, but is not captured"
			} else if p.Proxy == NoProxy {
				note = p.Enrollment.GetReason()
			}
			x.addWorkload(p, cmp.Or(p.stuck, note))
		}
	}
	x.Summary = fmt.Sprintf("has %s, of which %d in the mesh", counted(pods, "pod"), pods-byProxy[NoProxy])
	labels := cmp.Or(x.m.namespaces[name], &fact.Namespace{}).Labels
	if !x.m.Config.Discovers(labels) {
		x.Summary = "is outside the mesh's discoverySelectors, so proxies are told nothing of it"
	}
	var istio []string
	for key, value := range labels.All() {
		if strings.Contains(key, "istio") || key == fact.LabelGuard {
			istio = append(istio, key+"="+value)
		}
	}
	x.detail("Labels", "%s", some(istio, mostFields))
	mode := "PERMISSIVE, the default"
	if keys := x.m.peerAuthentications(&Group{Namespace: name}); len(keys) > 0 {
		if last := keys[len(keys)-1]; x.m.Written(last).(*fact.PeerAuthentication).Mode != fact.Unset {
			mode = x.m.Written(last).(*fact.PeerAuthentication).Mode.String() + ", by " + last.String()
		}
	}
	x.detail("mTLS", "%s", mode)
	for _, service := range s.services {
		x.addService(service, "")
		x.Objects = append(x.Objects, service.Key)
	}
	var keys []fact.Key
	for key, f := range x.m.written.byKey {
		if key.Namespace == name || key.Namespace == x.m.Config.RootNamespace && !hasTargets(f) {
			keys = append(keys, key)
		}
	}
	slices.SortFunc(keys, fact.Key.Compare)
	for _, key := range keys {
		if len(x.Policies) == maxRows {
			x.Omitted++
			continue
		}
		covered := 0
		for _, p := range s.parts {
			if x.m.covers(key, p.Group) {
				covered += len(p.pods)
			}
		}
		if p, ok := x.m.Written(key).(*fact.AuthorizationPolicy); ok && hasTargets(p) {
			x.addPolicy(key, "targets "+targetsText(p))
		} else if covered > 0 || key.Namespace == name {
			x.addPolicy(key, "covers "+counted(covered, "pod")+" here")
		}
	}
}
