package findings

import (
	"cmp"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/ambit-mesh/ambit/internal/analysis/declared"
	"github.com/ambit-mesh/ambit/internal/analysis/reach"
	"github.com/ambit-mesh/ambit/pushgen"
	"github.com/ambit-mesh/ambit/watcher/fact"
)

// ztunnelCodes are about what ztunnel is given of a policy, and so mean nothing to an Envoy.
var ztunnelCodes = []string{
	"unsupported-attribute", "custom-action", "deny-has-no-effect", "enforced-as-written", "trust-domain-dropped", "trust-domain-alias",
	"policy-too-large", "empty-selector", "mtls-not-enforced", "port-opened", "port-stays-closed", "setting-ignored", "needs-newer-proxy",
}

var (
	ruleAtStart  = regexp.MustCompile(`^rules\[\d+\]`)
	placeAtStart = regexp.MustCompile(`^(.+?):(\d+): (".*)`)
	lostWaypoint = regexp.MustCompile(`^Its waypoint ([^/ ]+)/(\S+) does not (exist|admit)`)
)

// addTranslated takes in the findings of the translation and of the reader.
func (j *judge) addTranslated(gen *pushgen.Generator) {
	list, touched := gen.Findings(), gen.Touched(maxTouched)
	if j.opts.Proxies != nil {
		list = append(list, gen.FindingsFor(*j.opts.Proxies)...)
	}
	for _, f := range list {
		s := j.subjectNamed(f.Object)
		j.grade(s, j.policy[s.key], f, touched[f])
	}
	for _, p := range j.policies {
		if p.replaced {
			facts := []fact.Change{{Key: fact.Key{Kind: fact.KindMesh}, Fact: j.Config}, {Key: p.key, Fact: p.document.Fact}}
			for _, f := range pushgen.New(j.opts.Pushgen).Apply(facts).Findings {
				if f.Object == p.key.String() {
					j.grade(p.subject, p, f, pushgen.Touched{})
				}
			}
		}
	}
}

// keyNamed reads a finding's Object.
func keyNamed(object string) fact.Key {
	object, cluster, _ := strings.Cut(object, " in cluster ")
	i := strings.LastIndex(object, " ")
	key := fact.Key{Kind: fact.Kind(object[:max(i, 0)]), Name: object[i+1:], Cluster: cluster}
	if namespace, name, ok := strings.Cut(key.Name, "/"); ok {
		key.Namespace, key.Name = namespace, name
	}
	return key
}

func (j *judge) subjectNamed(object string) subject {
	key := keyNamed(object)
	if key.Kind == podsOf && key.Cluster == "" {
		for _, g := range j.in(key.Namespace).groups {
			if isPods(g) && g.Pods[0].WorkloadName == key.Name {
				return j.subjectOf(g)
			}
		}
	}
	return j.subject(key)
}

// grade places one such finding, unless it is beside the point. p is nil unless it is about a policy.
func (j *judge) grade(s subject, p *policy, raw fact.Finding, touched pushgen.Touched) {
	f := Finding{Finding: raw, Severity: SeverityOf(raw), Touched: j.byOwner(touched)}
	if s.document != nil {
		f.Object = s.key.String()
	}
	var field, doubt string
	if m := placeAtStart.FindStringSubmatch(f.Effect); m != nil {
		f.File, f.Effect = m[1], m[3]
		f.Line, _ = strconv.Atoi(m[2])
	} else if rule := ruleAtStart.FindString(f.Effect); rule != "" {
		field = "spec." + rule
	}
	switch m := lostWaypoint.FindStringSubmatch(f.Effect); {
	case p != nil && !p.hasTargets() && (slices.Contains(ztunnelCodes, f.Code) || f.Code == "policy-not-enforced" && p.access != nil):
		var matters bool
		if matters, doubt = j.reachesZtunnel(p); !matters {
			return
		}
	case m != nil:
		field, doubt = "metadata.labels."+fact.LabelUseWaypoint, j.doubtAboutWaypoint(s, fact.Key{Kind: fact.KindGateway, Namespace: m[1], Name: m[2]}, m[3] == "exist")
	case f.Code == "unlabelled-workload" && isExternal(j.Fact(s.key)):
		f.Severity = Info // no ztunnel stands before its hosts
	case f.Code == "setting-ignored" && !j.Ambient:
		doubt = "no namespace or pod here is labelled as ambient"
	}
	j.add(s, f, field, "", doubt)
}

func isExternal(f fact.Fact) bool {
	e, ok := f.(*fact.ServiceEntry)
	return ok && e.Redirection == ""
}

// byOwner names the pods that were made from a template by their workload.
func (j *judge) byOwner(t pushgen.Touched) pushgen.Touched {
	names := make([]string, len(t.Workloads))
	for i, name := range t.Workloads {
		key := keyNamed(name)
		if pod, ok := j.Fact(key).(*fact.Pod); ok && pod.Node == declared.Node {
			name = j.Owner(key).String()
		}
		names[i] = name
	}
	slices.Sort(names)
	names = slices.Compact(names)
	return pushgen.Touched{Workloads: names, Count: t.Count - len(t.Workloads) + len(names)}
}

// reachesZtunnel reports whether a ztunnel may enforce a policy, and if so why that is in doubt.
func (j *judge) reachesZtunnel(p *policy) (may bool, doubt string) {
	var envoys, sidecars, others int
	for _, g := range p.covered {
		switch {
		case g.Proxy == reach.Ztunnel, isAnnotated(g):
			return true, ""
		case g.Proxy == reach.Sidecar, g.Proxy == reach.NoProxy && showsEnvoy(g):
			envoys, sidecars = envoys+1, sidecars+1
		case g.Proxy == reach.Gateway:
			envoys++
		case g.Proxy == reach.NoProxy && !isPods(g) && !isPlainAddress(g):
			others++
		}
	}
	labels, wide := j.NamespaceLabels(p.key.Namespace), p.selector.Empty()
	switch {
	case p.unenforced:
		return false, ""
	case wide && j.isRoot(p.key.Namespace) && j.Ambient, wide && sidecars == 0 && isAmbient(labels) && j.Defines(p.key.Namespace):
		return true, "" // it will, with the next pod
	case envoys > 0, others == 0 && (declared.Injects(labels) && !j.isRoot(p.key.Namespace) || selectsGateway(p.selector)):
		return false, ""
	case j.Sidecars && !j.Ambient:
		return true, "the manifests show sidecars, and nothing that is ambient"
	default:
		return true, ""
	}
}

func isAmbient(labels fact.Labels) bool { return labels.Get(fact.LabelDataplaneMode) == "ambient" }

var gatewayLabel = regexp.MustCompile(`^(istio\.io/gateway-name|gateway\.networking\.k8s\.io/gateway-name|istio)=|^(app|app\.kubernetes\.io/name)=.*(ingress|egress|eastwest)-?gateway`)

// selectsGateway knows the labels of Istio's gateways, which a chart installs apart from their policies.
func selectsGateway(selector fact.Labels) bool {
	for key, value := range selector.All() {
		if gatewayLabel.MatchString(key + "=" + value) {
			return true
		}
	}
	return false
}

// doubtAboutWaypoint says why a waypoint that is missing, or that refuses a namespace, may be neither.
func (j *judge) doubtAboutWaypoint(user subject, key fact.Key, missing bool) string {
	own := namespaceOf(user.key)
	gateway, exists := j.Fact(key).(*fact.Gateway)
	switch {
	case j.Live:
		return ""
	case !missing && exists && !j.Defines(own) && slices.ContainsFunc(gateway.Listeners, func(l fact.Listener) bool { return l.Namespaces != nil }):
		return "the labels of the namespace " + own + " are not known"
	case exists || meant(key.Name, j.in(key.Namespace).names[fact.KindGateway]) != "":
		return ""
	case key.Namespace != own && !j.isInhabited(key.Namespace) && meant(key.Namespace, j.inhabited) == "":
		return "the manifests do not define the namespace " + key.Namespace
	default:
		return cmp.Or(j.doubtAbout(user.key), j.in(key.Namespace).altered[fact.KindGateway], j.lacking[fact.KindGateway])
	}
}

func (j *judge) isInhabited(namespace string) bool {
	_, found := slices.BinarySearch(j.inhabited, namespace)
	return found
}

// addUnread has a finding for each input that was not judged.
func (j *judge) addUnread() {
	for _, u := range j.Manifests.Unread {
		f := Finding{
			Finding:  fact.Finding{Code: fact.CodeUnreadableFile, Object: u.Place(), Effect: "It was not checked: " + strings.TrimSuffix(u.Cause, ".") + ".", Fix: u.Fix},
			Severity: Error, File: u.Name, Line: u.Line, Unreadable: true,
		}
		if u.Template {
			f.Code = codeTemplate
		}
		if u.Minor {
			f.Severity = Info
		}
		j.found = append(j.found, f)
	}
}
