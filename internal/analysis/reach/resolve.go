package reach

import (
	"cmp"
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"strings"

	"github.com/ambit-mesh/ambit/internal/analysis/access"
	"github.com/ambit-mesh/ambit/internal/base/spell"
	"github.com/ambit-mesh/ambit/watcher/fact"
)

// A sort is a kind of thing that a name can stand for.
type sort string

const (
	aPod       sort = "pod"
	aWorkload  sort = "workload"
	aService   sort = "Service"
	anEntry    sort = "ServiceEntry"
	aNamespace sort = "namespace"
	anAccount  sort = "service account"
	aGateway   sort = "Gateway"
)

// sorts has the words for each sort: those of kubectl, in the singular.
var sorts = map[string]sort{
	"pod": aPod, "po": aPod,
	"workload": aWorkload, "deployment": aWorkload, "deploy": aWorkload, "statefulset": aWorkload, "sts": aWorkload, "daemonset": aWorkload, "ds": aWorkload,
	"job": aWorkload, "cronjob": aWorkload, "cj": aWorkload, "rollout": aWorkload, "replicaset": aWorkload, "rs": aWorkload,
	"workloadentry": aWorkload, "workloadentries": aWorkload, "we": aWorkload,
	"service": aService, "svc": aService, "serviceentry": anEntry, "serviceentries": anEntry, "se": anEntry,
	"namespace": aNamespace, "ns": aNamespace, "serviceaccount": anAccount, "sa": anAccount,
	"gateway": aGateway, "gtw": aGateway, "waypoint": aGateway,
}

func sortNamed(word string) sort {
	word, _, _ = strings.Cut(strings.ToLower(word), ".") // as in deployment.apps
	return cmp.Or(sorts[word], sorts[strings.TrimSuffix(word, "s")])
}

// A part is some pods of a group.
type part struct {
	*Group
	pods []Member
}

// A subject is what a name stands for. With neither parts nor services it is an identity, an address
// that the mesh does not know, or any plaintext caller.
type subject struct {
	sort     sort
	title    string
	key      fact.Key
	parts    []part
	services []*Service
	ip       netip.Addr
	identity access.Identity
	// alias is the hostname for which an ExternalName Service stands.
	alias string
}

func (s *subject) found() bool { return len(s.parts)+len(s.services) > 0 }

// Plaintext is the name of any caller outside the mesh.
const Plaintext = "plaintext"

// MaxName bounds a name, so that errors can quote it.
const MaxName = 1024

// resolve finds what a name stands for. A name of no kind is tried as each of some sorts in turn.
func (m *Mesh) resolve(text, namespace string, order ...sort) (*subject, error) {
	parts := strings.Split(strings.TrimPrefix(text, "spiffe://"), "/")
	switch ip, err := netip.ParseAddr(text); {
	case len(text) > MaxName:
		return nil, fmt.Errorf("a name is longer than %d bytes", MaxName)
	case text == Plaintext:
		return &subject{title: "a plaintext caller"}, nil
	case err == nil:
		return m.resolveIP(ip.Unmap().WithZone(""), namespace), nil
	case slices.Contains(parts, ""):
	case len(parts) == 5 && parts[1] == "ns" && parts[3] == "sa":
		return m.resolveIdentity(access.Identity{TrustDomain: parts[0], Namespace: parts[2], ServiceAccount: parts[4]}), nil
	case len(parts) == 3 && sortNamed(parts[0]) != "" && sortNamed(parts[0]) != aNamespace:
		return m.lookUp(parts[1], parts[2], sortNamed(parts[0]))
	case len(parts) == 3:
		return nil, fmt.Errorf("%q is not a kind that takes NAMESPACE/NAME here: give pod, deployment, service, serviceentry, gateway or serviceaccount", parts[0])
	case len(parts) == 2 && sortNamed(parts[0]) != "":
		s, err := m.lookUp(namespace, parts[1], sortNamed(parts[0]))
		if err != nil { // the word may be a namespace's name too
			if other, otherErr := m.lookUp(parts[0], parts[1], order...); otherErr == nil {
				return other, nil
			}
		}
		return s, err
	case len(parts) == 2:
		return m.lookUp(parts[0], parts[1], order...)
	case len(parts) == 1:
		if s := m.resolveHost(text, namespace); s != nil {
			return s, nil
		}
		return m.lookUp(namespace, text, order...)
	}
	return nil, fmt.Errorf("%q is none of NAMESPACE/NAME, KIND/NAMESPACE/NAME, a hostname, an IP, or an identity such as cluster.local/ns/shop/sa/web", text)
}

func (m *Mesh) resolveIP(ip netip.Addr, namespace string) *subject {
	s := &subject{title: ip.String(), ip: ip}
	// Of several workloads with one address, ztunnel prefers a pod, and then one that is in the mesh.
	bestRank := -1
	for _, g := range m.Groups {
		member := g.memberAt(ip)
		if member == nil || g.hostNetwork() || g.served != nil && g.served.GetNetwork() != m.network {
			continue
		}
		rank := 0
		for _, holds := range []bool{g.Kind == fact.KindPod, g.tunnel, g.healthy()} {
			if rank *= 2; holds {
				rank++
			}
		}
		if rank > bestRank {
			bestRank, s.sort, s.title, s.parts = rank, aPod, memberTitle(g, *member), []part{{g, []Member{*member}}}
		}
	}
	if service := m.serviceAt(ip, namespace); service != nil && !s.found() {
		s.sort, s.title, s.key, s.services = aService, service.Title(), service.Key, []*Service{service}
	}
	return s
}

func memberTitle(g *Group, member Member) string {
	if g.Kind != fact.KindPod || g.Cluster != "" {
		return g.title()
	}
	return "pod " + g.Namespace + "/" + member.Name
}

func (m *Mesh) resolveIdentity(id access.Identity) *subject {
	s := &subject{sort: anAccount, title: id.Principal(), identity: id}
	for _, g := range m.Groups {
		if g.Identity == id && g.Proxy != NoProxy && g.Cluster == "" {
			s.parts = append(s.parts, part{g, g.Pods})
		}
	}
	return s
}

// resolveHost takes a hostname in full, or a Service's as a pod's resolver completes it.
func (m *Mesh) resolveHost(host, namespace string) *subject {
	host = strings.ToLower(strings.TrimSuffix(host, "."))
	if !strings.Contains(host, ".") {
		return nil
	} else if s := m.aliasAt(host); s != nil {
		return s
	}
	var best *Service
	bestRank := 0
	for _, s := range m.Services {
		rank := 0
		if rest, begins := strings.CutPrefix(s.Hostname, host); begins && (rest == "" || rest == "."+m.opts.ClusterDomain || rest == ".svc."+m.opts.ClusterDomain) {
			rank = 1 << 20
		} else if suffix, wild := strings.CutPrefix(s.Hostname, "*"); wild && strings.HasSuffix(host, suffix) {
			rank = 4 * len(s.Hostname)
		} else {
			continue
		}
		if s.Key.Namespace == namespace {
			rank += 2
		} else if s.served.GetCanonical() {
			rank++
		}
		if rank > bestRank {
			best, bestRank = s, rank
		}
	}
	if best == nil {
		return nil
	}
	return &subject{sort: aService, title: best.Title(), key: best.Key, services: []*Service{best}}
}

// lookUp finds a name in a namespace or, with none, in the only one that has it.
func (m *Mesh) lookUp(namespace, name string, order ...sort) (*subject, error) {
	for _, sort := range order {
		found := map[string]*subject{}
		m.each(sort, func(key fact.Key, add func(*subject)) {
			if key.Name != name || namespace != "" && key.Namespace != namespace && sort != aNamespace {
				return
			}
			if found[key.Namespace] == nil {
				found[key.Namespace] = &subject{sort: sort, key: key, title: string(sort) + " " + pathOf(key)}
			}
			add(found[key.Namespace])
		})
		var paths []string
		for _, s := range found {
			if paths = append(paths, pathOf(s.key)); len(found) == 1 {
				if sort == aWorkload {
					s.title = s.parts[0].title()
				}
				return s, nil
			}
		}
		if slices.Sort(paths); len(paths) > 1 {
			return nil, fmt.Errorf("several namespaces have a %s %s: name one of %s", sort, name, some(paths, mostValues))
		}
	}
	return nil, m.notFound(namespace, name, order)
}

func pathOf(key fact.Key) string { return strings.TrimPrefix(key.Namespace+"/"+key.Name, "/") }

// each visits the names of one sort, some more than once, with a function that adds what has the name to a subject.
func (m *Mesh) each(of sort, visit func(fact.Key, func(*subject))) {
	var g *Group
	var pods []Member
	var service *Service
	addPods := func(s *subject) { s.parts = append(s.parts, part{g, pods}) }
	addService := func(s *subject) { s.services = append(s.services, service) }
	for _, g = range m.Groups {
		pods = g.Pods
		switch gateway := g.Labels.Get(fact.LabelGatewayName); {
		case of == aPod && g.Kind == fact.KindPod && g.Cluster == "":
			for i := range g.Pods {
				pods = g.Pods[i : i+1]
				visit(fact.Key{Kind: fact.KindPod, Namespace: g.Namespace, Name: pods[0].Name}, addPods)
			}
		case of == aWorkload && g.Cluster == "":
			visit(fact.Key{Kind: g.Kind, Namespace: g.Namespace, Name: g.Name}, addPods)
		case of == anAccount && g.Cluster == "":
			visit(fact.Key{Namespace: g.Namespace, Name: g.Identity.ServiceAccount}, addPods)
		case of == aGateway && gateway != "":
			visit(fact.Key{Kind: fact.KindGateway, Namespace: g.Namespace, Name: gateway}, addPods)
		case of == aNamespace && g.Cluster == "":
			visit(fact.Key{Kind: fact.KindNamespace, Name: g.Namespace}, addPods)
		}
	}
	for _, service = range m.Services {
		if of == aNamespace {
			visit(fact.Key{Kind: fact.KindNamespace, Name: service.Key.Namespace}, addService)
		} else if of == sort(service.Key.Kind) {
			visit(service.Key, addService)
		}
	}
	if of == aService {
		for key, host := range m.Aliases {
			visit(key, func(s *subject) { s.alias = host })
		}
	}
	if of == aNamespace {
		for name := range m.namespaces {
			visit(fact.Key{Kind: fact.KindNamespace, Name: name}, func(*subject) {})
		}
	}
}

// notFound returns the error for a name that nothing has, with the names that are near it.
func (m *Mesh) notFound(namespace, name string, order []sort) error {
	var words, near []string
	for _, sort := range order {
		words = append(words, string(sort))
		m.each(sort, func(key fact.Key, _ func(*subject)) {
			here := namespace == "" || key.Namespace == "" || key.Namespace == namespace
			if len(near) < 4*mostValues && (key.Name == name || here && isNear(name, key.Name)) && !slices.Contains(near, pathOf(key)) {
				near = append(near, pathOf(key))
			}
		})
	}
	if order[0] == aNamespace {
		namespace = ""
	}
	text := words[len(words)-1]
	if len(words) > 1 {
		text = strings.Join(words[:len(words)-1], ", ") + " or " + text
	}
	hint := suggestion(near)
	if hint == "" && order[0] == aService && m.Aliases == nil {
		hint = "; for a Service of the type ExternalName, give the name that it stands for"
	}
	return errors.New("there is no " + text + " " + pathOf(fact.Key{Namespace: namespace, Name: name}) + hint)
}

func isNear(word, name string) bool {
	return strings.HasPrefix(name, word) || max(len(word)-len(name), len(name)-len(word)) <= 2 && spell.Distance(word, name) <= min(1+len(word)/4, 2)
}

func suggestion(near []string) string {
	if len(near) == 0 {
		return ""
	}
	slices.SortFunc(near, func(a, b string) int { return cmp.Or(cmp.Compare(len(a), len(b)), cmp.Compare(a, b)) })
	return "; did you mean " + strings.Join(near[:min(len(near), mostValues)], " or ") + "?"
}
