package findings

import (
	"cmp"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"

	"github.com/ambit-mesh/ambit/internal/analysis/declared"
	"github.com/ambit-mesh/ambit/internal/analysis/reach"
	"github.com/ambit-mesh/ambit/watcher"
	"github.com/ambit-mesh/ambit/watcher/fact"
)

// A judge holds the indexes of one mesh, and collects its findings.
type judge struct {
	*declared.Mesh
	paths *reach.Mesh
	opts  Options

	namespaces map[string]*namespace
	// inhabited has, sorted, the namespaces that are defined or have a workload.
	inhabited []string
	policies  []*policy
	policy    map[fact.Key]*policy
	byLabel   map[[2]string][]*reach.Group
	services  map[fact.Key][]*reach.Service
	// servicesOf has the ports by which services lead to each group.
	servicesOf map[*reach.Group][]route
	// targeting has the policies that decide at a waypoint, by target, and waypointsUsed the Gateways that get traffic.
	targeting     map[fact.Key][]*policy
	waypointsUsed map[fact.Key]bool
	// lacking says, by kind, why the manifests may make objects of it that they do not show. Under anyKind it is of all kinds.
	lacking map[fact.Kind]string
	// uncertain says why an object may differ from what was read.
	uncertain map[fact.Key]string
	// elsewhere, if set, says why a caller that the mesh lacks may exist all the same.
	elsewhere string
	// groups are those of this cluster. Another's are judged there.
	groups []*reach.Group

	found []Finding
}

const anyKind fact.Kind = ""

// A namespace has what is known to be in one.
type namespace struct {
	groups []*reach.Group
	// workloads counts the groups that are not the pods of a Gateway.
	workloads int
	accounts  map[string][]*reach.Group
	// names are by kind, and sorted. They include the kinds that ambit does not read.
	names map[fact.Kind][]string
	// altered says, by kind, why one of its objects may differ from what was read. Workloads count as pods.
	altered map[fact.Kind]string
	// lacking says why it may have more objects.
	lacking string
}

// A route is one port of a service, as it leads to one group.
type route struct {
	service *reach.Service
	port    reach.Port
	target  uint32
}

// A policy is an AuthorizationPolicy or a PeerAuthentication.
type policy struct {
	subject
	// One of these two is set.
	access *fact.AuthorizationPolicy
	mtls   *fact.PeerAuthentication

	selector fact.Labels
	// covered are the groups that its selector matches. It has none with targets.
	covered []*reach.Group
	// replaced says that a later definition is in force instead.
	replaced bool
	// unenforced says that a finding has shown that no proxy enforces it.
	unenforced bool
}

// A subject is an object that a finding can be about. document is nil for one of a cluster.
type subject struct {
	key      fact.Key
	document *watcher.Document
}

func (j *judge) subject(key fact.Key) subject {
	key = j.Owner(key)
	return subject{key, j.Document(key)}
}

func newJudge(m *declared.Mesh, paths *reach.Mesh, opts Options) *judge {
	j := &judge{
		Mesh: m, paths: paths, opts: opts,
		namespaces: map[string]*namespace{}, policy: map[fact.Key]*policy{}, byLabel: map[[2]string][]*reach.Group{},
		services: map[fact.Key][]*reach.Service{}, servicesOf: map[*reach.Group][]route{},
		targeting: map[fact.Key][]*policy{}, waypointsUsed: map[fact.Key]bool{}, lacking: map[fact.Kind]string{}, uncertain: map[fact.Key]string{},
	}
	j.indexWorkloads()
	j.indexServices()
	j.indexDocuments()
	for _, c := range m.Facts {
		if c.Key.Cluster != "" {
			continue
		}
		if g, ok := c.Fact.(*fact.Gateway); ok && g.Class != "istio" && !m.IsWaypoint(g) && !isSlip(g.Class, declared.WaypointClass) {
			j.in(c.Key.Namespace).lacking = "a Gateway's controller may make more"
		}
		switch c.Key.Kind {
		case fact.KindNamespace:
			j.in(c.Key.Name)
		case fact.KindService, fact.KindServiceEntry, fact.KindGateway:
			j.noteName(c.Key)
		case fact.KindAuthorizationPolicy, fact.KindPeerAuthentication:
			j.policy[c.Key] = j.addPolicy(j.subject(c.Key), c.Fact, false)
		}
	}
	for i := range m.Manifests.Replaced {
		d := &m.Manifests.Replaced[i]
		j.addPolicy(subject{d.Key, d}, d.Fact, true)
	}
	slices.SortStableFunc(j.policies, func(a, b *policy) int { return a.key.Compare(b.key) })
	for _, p := range j.policies {
		for i := 0; p.decides() && !p.replaced && i < len(p.access.Targets); i++ {
			j.targeting[p.access.Targets[i]] = append(j.targeting[p.access.Targets[i]], p)
		}
	}
	for _, name := range slices.Sorted(maps.Keys(j.namespaces)) {
		ns := j.namespaces[name]
		if m.Defines(name) || len(ns.groups) > 0 {
			j.inhabited = append(j.inhabited, name)
			j.noteName(fact.Key{Kind: kindAccount, Namespace: name, Name: defaultAccount})
		}
		for kind, names := range ns.names {
			slices.Sort(names)
			ns.names[kind] = slices.Compact(names)
		}
	}
	return j
}

// in returns a namespace, which is empty if nothing is known of it.
func (j *judge) in(name string) *namespace {
	if j.namespaces[name] == nil {
		j.namespaces[name] = &namespace{accounts: map[string][]*reach.Group{}, names: map[fact.Kind][]string{}, altered: map[fact.Kind]string{}}
	}
	return j.namespaces[name]
}

func (j *judge) noteName(key fact.Key) {
	names := j.in(key.Namespace).names
	names[key.Kind] = append(names[key.Kind], key.Name)
}

func (ns *namespace) has(kind fact.Kind, name string) bool {
	_, found := slices.BinarySearch(ns.names[kind], name)
	return found
}

const kindAccount fact.Kind = "ServiceAccount"

// defaultAccount is the one that Kubernetes makes in every namespace.
const defaultAccount = "default"

// written returns, sorted, the names of a kind in a namespace, less those that were made for a Gateway.
func (j *judge) written(namespace string, kind fact.Kind) []string {
	return slices.DeleteFunc(slices.Clone(j.in(namespace).names[kind]), func(name string) bool {
		return j.isGenerated(fact.Key{Kind: kind, Namespace: namespace, Name: name})
	})
}

func (j *judge) isGenerated(key fact.Key) bool { return j.Owner(key) != key }

// isShown reports whether a namespace is defined, or has more in it than the pods of Gateways.
func (j *judge) isShown(namespace string) bool {
	return j.Defines(namespace) || slices.ContainsFunc(j.in(namespace).groups, func(g *reach.Group) bool { return !g.Labels.Has(fact.LabelGatewayName) })
}

// workloadsAreElsewhere reports whether a namespace's workloads, if it has any, are in other manifests.
func (j *judge) workloadsAreElsewhere(namespace string) bool {
	return !j.Live && j.in(namespace).workloads == 0
}

const noWorkloads = "the manifests have no workload in that namespace"

func (j *judge) indexWorkloads() {
	for _, g := range j.paths.Groups {
		if g.Cluster != "" {
			continue
		}
		j.groups = append(j.groups, g)
		ns, account := j.in(g.Namespace), accountOf(g)
		ns.groups, ns.accounts[account] = append(ns.groups, g), append(ns.accounts[account], g)
		if j.noteName(fact.Key{Kind: kindAccount, Namespace: g.Namespace, Name: account}); !g.Labels.Has(fact.LabelGatewayName) && !isPlainAddress(g) {
			ns.workloads++
		}
		for key, value := range g.Labels.All() {
			j.byLabel[[2]string{key, value}] = append(j.byLabel[[2]string{key, value}], g)
		}
		if via := j.paths.WaypointOfGroup(g); via != nil {
			j.waypointsUsed[via.Gateway] = true
		}
	}
}

func accountOf(g *reach.Group) string { return g.Identity.ServiceAccount }

// isPods reports whether a group is of this cluster's pods, whose facts are known.
func isPods(g *reach.Group) bool { return g.Kind == fact.KindPod && g.Cluster == "" }

func (j *judge) indexServices() {
	for _, s := range j.paths.Services {
		j.services[s.Key] = append(j.services[s.Key], s)
		if via := j.paths.WaypointOf(s); via != nil {
			j.waypointsUsed[via.Gateway] = true
		}
		for _, e := range s.Endpoints {
			for port, target := range s.Targets(e) {
				if target != 0 {
					j.servicesOf[e.Group] = append(j.servicesOf[e.Group], route{s, port, target})
				}
			}
		}
	}
}

var (
	// inertKinds make no pods. Any other kind may be an operator's.
	inertKinds = regexp.MustCompile(`^(ConfigMap|ServiceAccount|Ingress|Endpoints|Event|Lease|Gateway|VirtualService|Sidecar|Telemetry|EnvoyFilter|WasmPlugin|ProxyConfig|` +
		`Certificate|ScaledObject|LimitRange|CustomResourceDefinition|APIService|Cluster[A-Z]\w+|Deployment|StatefulSet|DaemonSet|Job|CronJob|ReplicaSet)$|` +
		`(Secret|SecretStore|Role|Binding|Policy|Route|Rule|Monitor|Autoscaler|Budget|Volume|Claim|Quota|Class|Issuer|Grant|Authentication|Configuration|Config|Repository)$`)
	// installers may make any object in any namespace.
	installers = []fact.Kind{"Application", "ApplicationSet", "Kustomization", "HelmChart", "IstioOperator"}
)

func (j *judge) indexDocuments() {
	for _, u := range j.Manifests.Unread {
		for _, kind := range u.Kinds {
			j.lacking[kind] = cmp.Or(j.lacking[kind], u.Name+" was not read")
		}
		if u.AnyKind {
			j.lacking[anyKind] = cmp.Or(j.lacking[anyKind], u.Name+" was not rendered")
		}
	}
	for i := range j.Manifests.Documents {
		d := &j.Manifests.Documents[i]
		ns := j.in(namespaceOf(d.Key))
		if d.Patched {
			j.noteUncertain(d, "a kustomization may change "+d.Key.String())
		}
		switch kind := d.Key.Kind; {
		case kind == kindAccount, kind == fact.KindService && !d.Unread:
			j.noteName(d.Key)
		case d.Unread && slices.Contains(installers, kind):
			j.lacking[anyKind] = cmp.Or(j.lacking[anyKind], d.Key.String()+" may install more")
		case d.Unread && d.Workload == nil && !inertKinds.MatchString(string(kind)):
			ns.lacking = cmp.Or(ns.lacking, d.Key.String()+" may make more")
		}
	}
	// Where definitions are applied together, it is certain that the last wins.
	clashing := map[string]bool{}
	for _, r := range j.Manifests.Reports {
		if report, ok := r.Fact.(*fact.Report); ok {
			for _, f := range report.Findings {
				clashing[f.Object] = clashing[f.Object] || f.Code == fact.CodeDuplicateObject
			}
		}
	}
	for i := range j.Manifests.Replaced {
		if d := &j.Manifests.Replaced[i]; !clashing[d.Key.String()] && d.Key.Kind != fact.KindAuthorizationPolicy && d.Key.Kind != fact.KindPeerAuthentication {
			j.noteUncertain(d, d.Key.String()+" has another definition")
		}
	}
}

func (j *judge) noteUncertain(d *watcher.Document, why string) {
	kind, ns := d.Key.Kind, j.in(namespaceOf(d.Key))
	if d.Workload != nil {
		kind = fact.KindPod
	}
	j.uncertain[d.Key], ns.altered[kind] = why, cmp.Or(ns.altered[kind], why)
}

// doubtAbout says why one of some objects, or its Namespace, may differ from what was read, or is "".
func (j *judge) doubtAbout(keys ...fact.Key) (why string) {
	for _, key := range keys {
		why = cmp.Or(why, j.uncertain[key], j.uncertain[fact.Key{Kind: fact.KindNamespace, Name: key.Namespace}])
	}
	return why
}

// namespaceOf returns a Namespace's own name.
func namespaceOf(key fact.Key) string {
	if key.Kind == fact.KindNamespace {
		return key.Name
	}
	return key.Namespace
}

// workloadKinds are those whose presence in a template may explain a pod that is missing.
var workloadKinds = []fact.Kind{"Pod", "Deployment", "StatefulSet", "DaemonSet", "Job", "CronJob", "ReplicaSet", "Rollout", "WorkloadEntry"}

// mayLack says why a namespace may have objects of some kinds that are not known, or is "".
func (j *judge) mayLack(s subject, namespace string, kinds ...fact.Kind) string {
	ns := j.in(namespace)
	why := j.uncertain[s.key]
	for _, kind := range kinds {
		why = cmp.Or(why, ns.altered[kind])
	}
	if j.Live {
		return why
	}
	for _, kind := range kinds {
		why = cmp.Or(why, j.lacking[kind])
	}
	if s.document != nil && !s.document.Placed {
		why = cmp.Or(why, j.in("").lacking)
	}
	return cmp.Or(why, ns.lacking, j.lacking[anyKind])
}

// addPolicy returns nil for a fact that is no policy.
func (j *judge) addPolicy(s subject, f fact.Fact, replaced bool) *policy {
	p := &policy{subject: s, replaced: replaced}
	switch f := f.(type) {
	case *fact.AuthorizationPolicy:
		p.access, p.selector = f, f.Selector.Labels
	case *fact.PeerAuthentication:
		p.mtls, p.selector = f, f.Selector.Labels
	default:
		return nil
	}
	if !p.hasTargets() {
		p.covered = j.selected(s.key.Namespace, p.selector)
	}
	j.policies = append(j.policies, p)
	return p
}

func (p *policy) hasTargets() bool { return p.access != nil && len(p.access.Targets) > 0 }

// decides reports whether it is an AuthorizationPolicy that can refuse a request.
func (p *policy) decides() bool {
	return p.access != nil && !p.access.DryRun && p.access.Action != fact.Audit
}

func (j *judge) isRoot(namespace string) bool { return namespace == j.Config.RootNamespace }

// selected returns the groups that a selector in a namespace matches. It must not be changed.
func (j *judge) selected(namespace string, selector fact.Labels) (matched []*reach.Group) {
	candidates := j.in(namespace).groups
	if j.isRoot(namespace) {
		candidates = j.groups
	}
	if selector.Empty() {
		return candidates
	}
	for key, value := range selector.All() {
		if having := j.byLabel[[2]string{key, value}]; len(having) < len(candidates) {
			candidates = having
		}
	}
	for _, g := range candidates {
		if (g.Namespace == namespace || j.isRoot(namespace)) && g.Labels.Contains(selector) {
			matched = append(matched, g)
		}
	}
	return matched
}

// subjectOf returns the Deployment or the like of a group, or else its first pod.
func (j *judge) subjectOf(g *reach.Group) subject {
	if !isPods(g) {
		return j.subject(fact.Key{Kind: g.Kind, Namespace: g.Namespace, Name: g.Name})
	}
	s := j.subject(fact.Key{Kind: fact.KindPod, Namespace: g.Namespace, Name: g.Pods[0].Name})
	if s.key.Kind == fact.KindPod && g.Pods[0].WorkloadName != g.Pods[0].Name {
		s.key = fact.Key{Kind: podsOf, Namespace: g.Namespace, Name: g.Pods[0].WorkloadName}
	}
	return s
}

// podsOf stands for the kind of a workload that is known only by its pods, as in the translation's findings.
const podsOf fact.Kind = "Pods of"

// nameOf names the first few of some groups.
func (j *judge) nameOf(groups []*reach.Group) string {
	const most = 3
	var names []string
	for _, g := range groups {
		if name := j.subjectOf(g).key.String(); !slices.Contains(names, name) {
			if len(names) == most {
				return strings.Join(names, ", ") + " and others"
			}
			names = append(names, name)
		}
	}
	return strings.Join(names, ", ")
}

// A report is a finding that is yet to be placed.
type report struct {
	code     string
	severity Severity
	// field and value find its line.
	field, value string
	effect, fix  string
	// doubt, if set, says why it cannot be confirmed, and makes it Info.
	doubt string
}

func (j *judge) report(s subject, r report) {
	j.add(s, Finding{Finding: fact.Finding{Code: r.code, Effect: r.effect, Fix: r.fix}, Severity: r.severity}, r.field, r.value, r.doubt)
}

func (j *judge) add(s subject, f Finding, field, value, doubt string) {
	if f.Object = cmp.Or(f.Object, s.key.String()); doubt != "" && f.Severity > Info {
		f.Severity, f.Effect = Info, fmt.Sprintf("%s This is not certain: %s.", f.Effect, doubt)
	}
	if d := s.document; d != nil && d.File != "" && f.File == "" {
		f.File, f.Line = d.File, d.LineOf(field, value)
	}
	f.Accepted = accepts(s.document, f.Code)
	j.found = append(j.found, f)
}
