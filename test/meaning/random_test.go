package meaning

import (
	"fmt"
	"maps"
	"math/rand/v2"
	"strings"

	networkingapi "istio.io/api/networking/v1alpha3"
	securityapi "istio.io/api/security/v1beta1"
	typeapi "istio.io/api/type/v1beta1"
	networkingv1 "istio.io/client-go/pkg/apis/networking/v1"
	securityv1 "istio.io/client-go/pkg/apis/security/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/ambit-mesh/ambit/internal/testkit/fixture"
)

// A vocabulary has the values of an attribute that ztunnel can express, and the
// slips and odd values.
type vocabulary struct{ good, odd []string }

var (
	blocks = vocabulary{
		[]string{"10.0.0.0/28", "10.0.0.17/28", "10.0.0.1", "10.128.0.0/16", "fd00::/64", "0.0.0.0/0"},
		[]string{"10.0.0.0/28 ", " 10.0.0.20", "10.0.0.1, 10.0.0.20", "10.0.0.0/33", "10.0.0.300", "*", ""},
	}
	vocabularies = map[string]vocabulary{
		"source.ip":      blocks,
		"destination.ip": blocks,
		"destination.port": {
			[]string{"80", "81", "8080", "0"},
			[]string{"80 ", "80-81", "81-9000", "80,8080", "8*", "*", "http", "70000", "65616", "90-80", ""},
		},
		"source.namespace": {
			[]string{"shop", "guest", "sh*", "*est", "*"},
			[]string{"guest ", "Guest", "shop,guest", "g*t", "s*t", "*ue*", "**", "ns/guest", ""},
		},
		"source.principal": {
			[]string{
				"cluster.local/ns/shop/sa/web", "cluster.local/ns/guest/sa/*", "cluster.local/ns/guest/*", "acme.example/ns/guest/sa/x",
				"old.example/ns/shop/sa/x", "other.org/ns/shop/sa/web", "*/ns/shop/sa/web", "*/sa/x", "acme.*", "*",
			},
			[]string{
				"spiffe://cluster.local/ns/guest/sa/x", "SPIFFE://acme.example/ns/shop/*", " other.org/ns/guest/sa/x", "cluster.local/ns/*/sa/x",
				"other.org/ns/*/sa/web", "*/ns/guest/*", "*/ns/shop/sa/w*", "cluster.local/ns/*/sa/*", "cluster.local/ns/Guest/sa/x", "*shop*", "guest/x", "",
			},
		},
		"source.serviceAccount": {
			[]string{"web", "x", "shop/web", "guest/x"},
			[]string{"guest/*", "*/x", "*", "w*", "g*t/x", "guest/x ", "guest:x", ""},
		},
		"source.trustDomain": {
			[]string{"cluster.local", "acme.example", "old.example", "other.org", "cluster.*", "*"},
			[]string{"*.org", "*.example", "*.local", "a*e", "other.org ", "other.org/ns/shop", ""},
		},
	}
	namespaces = []string{"shop", "shop", "bank", "istio-system"}
)

// A world is a random mesh, as objects and as the evaluator sees it.
type world struct {
	mesh
	rand    *rand.Rand
	objects []metav1.Object
	// targets are by the name of their resource, and titles has how findings name them.
	targets map[string]target
	titles  map[string]string
	// slips is the percentage of values that are odd, and inexact has the policies
	// with something that ztunnel cannot express.
	slips   int
	inexact map[*securityv1.AuthorizationPolicy]bool
	current *securityv1.AuthorizationPolicy
}

func pick[T any](w *world, items ...T) T { return items[w.rand.IntN(len(items))] }

func (w *world) chance(percent int) bool { return w.rand.IntN(100) < percent }

// odd is chance for something that ztunnel cannot express.
func (w *world) odd(percent int) bool {
	happens := w.chance(percent)
	w.inexact[w.current] = w.inexact[w.current] || happens
	return happens
}

func newWorld(seed uint64) *world {
	w := &world{
		rand: rand.New(rand.NewPCG(seed, 0)), targets: map[string]target{}, titles: map[string]string{},
		inexact: map[*securityv1.AuthorizationPolicy]bool{},
	}
	w.slips, w.root = pick(w, 0, 0, 10, 40), pick(w, "istio-system", "istio-system", "bank")
	w.domains = pick(w, []string{"cluster.local"}, []string{"cluster.local"}, []string{"acme.example"},
		[]string{"acme.example", "old.example"}, []string{"acme.example", "cluster.local"})
	config := fmt.Sprintf("{rootNamespace: %s, trustDomain: %s, trustDomainAliases: [%s]", w.root, w.domains[0], strings.Join(w.domains[1:], ","))
	if w.chance(10) {
		config += ", discoverySelectors: [{matchExpressions: [{key: kubernetes.io/metadata.name, operator: NotIn, values: [" + w.root + "]}]}]"
	}
	w.objects = []metav1.Object{&corev1.ConfigMap{
		ObjectMeta: metav1.ObjectMeta{Namespace: "istio-system", Name: "istio"}, Data: map[string]string{"mesh": config + "}"},
	}}
	for _, name := range namespaces[1:] {
		w.objects = append(w.objects, fixture.Namespace(name, "istio.io/dataplane-mode=ambient"))
	}
	for n := range 5 {
		w.addWorkload(n)
	}
	for n := range pick(w, 0, 1, 1, 1, 2, 3) {
		w.addAuthorization(n)
	}
	for n := range pick(w, 0, 0, 1, 2, 3, 5) {
		w.addPeerAuthentication(n)
	}
	return w
}

func (w *world) meta(prefix string, n int) metav1.ObjectMeta {
	return metav1.ObjectMeta{Namespace: pick(w, namespaces...), Name: fmt.Sprint(prefix, n), CreationTimestamp: metav1.Unix(int64(1+n), 0)}
}

func (w *world) labels() map[string]string {
	return pick(w, nil, map[string]string{"app": "db"}, map[string]string{"app": "db", "tier": "back"}, map[string]string{"app": "web"})
}

func (w *world) selector() *typeapi.WorkloadSelector {
	return pick(w, nil, nil, &typeapi.WorkloadSelector{MatchLabels: w.labels()}, &typeapi.WorkloadSelector{MatchLabels: w.labels()},
		&typeapi.WorkloadSelector{MatchLabels: map[string]string{pick(w, "app", "tier"): pick(w, "db", "back")}}, &typeapi.WorkloadSelector{MatchLabels: map[string]string{}})
}

func (w *world) addWorkload(n int) {
	meta, labels, ip := w.meta("w", n), w.labels(), fixture.IP(n)
	path := meta.Namespace + "/" + meta.Name
	var kind, uid string
	switch kind = pick(w, "Pod", "Pod", "Pod", "WorkloadEntry", "ServiceEntry"); kind {
	case "Pod":
		pod := fixture.Pod(path, "node", ip, "")
		pod.Labels, uid = labels, fixture.UID(path)
		w.objects = append(w.objects, pod)
	case "WorkloadEntry":
		e := &networkingv1.WorkloadEntry{ObjectMeta: meta}
		e.Spec.Address, e.Spec.Labels, uid = ip, labels, "Kubernetes/networking.istio.io/WorkloadEntry/"+path
		w.objects = append(w.objects, e)
	default:
		e := &networkingv1.ServiceEntry{ObjectMeta: meta}
		e.Spec.Hosts, e.Spec.Resolution = []string{meta.Name + ".example"}, networkingapi.ServiceEntry_STATIC
		e.Spec.Endpoints, uid = []*networkingapi.WorkloadEntry{{Address: ip}}, "Kubernetes/networking.istio.io/ServiceEntry/"+path+"/"+ip
		*pick(w, &e.Labels, &e.Spec.Endpoints[0].Labels) = maps.Clone(labels)
		w.objects = append(w.objects, e)
	}
	w.targets[uid], w.titles[uid] = target{meta.Namespace, labels}, kind+" "+path
}

// values returns a list for an attribute, percent times in a hundred.
func (w *world) values(key string, percent int) (values []string) {
	if !w.chance(percent) {
		return nil
	}
	for range pick(w, 1, 1, 2, 3) {
		if w.odd(w.slips) {
			values = append(values, pick(w, vocabularies[key].odd...))
		} else {
			values = append(values, pick(w, vocabularies[key].good...))
		}
	}
	return values
}

// layer7 seldom returns a list, for a field that a connection does not show.
func (w *world) layer7(value string) []string {
	if w.odd(w.slips / 8) {
		return []string{value}
	}
	return nil
}

func (w *world) addAuthorization(n int) {
	p := &securityv1.AuthorizationPolicy{ObjectMeta: w.meta("authz", n)}
	w.current = p
	p.Spec.Selector = w.selector()
	p.Spec.Action = pick[securityapi.AuthorizationPolicy_Action](w, 0, 0, 0, 0, 1, 1, 1, 1, 2, 3)
	if w.chance(5) {
		p.Spec.Selector, p.Spec.TargetRefs = nil, []*typeapi.PolicyTargetReference{{Kind: "Service", Name: "db"}}
	}
	if w.chance(10) {
		p.Annotations = map[string]string{"istio.io/dry-run": pick(w, "true", "True", "false", "yes")}
	}
	for range pick(w, 0, 1, 1, 1, 1, 2) {
		p.Spec.Rules = append(p.Spec.Rules, w.rule())
	}
	w.authz, w.objects = append(w.authz, p), append(w.objects, p)
}

func (w *world) rule() *securityapi.Rule {
	rule := &securityapi.Rule{}
	// Istio's validation refuses an item with no condition, so that counts as a slip.
	for want := pick(w, 0, 1, 1, 1, 2); len(rule.From) < want; {
		if s := w.source(); s.String() != "" || w.odd(w.slips/4) {
			rule.From = append(rule.From, &securityapi.Rule_From{Source: s})
		}
	}
	for want := pick(w, 0, 0, 0, 1, 2); len(rule.To) < want; {
		o := &securityapi.Operation{
			Ports: w.values("destination.port", 70), NotPorts: w.values("destination.port", 30), Hosts: w.layer7("a"), NotHosts: w.layer7("a"),
			Methods: w.layer7("GET"), NotMethods: w.layer7("GET"), Paths: w.layer7("/"), NotPaths: w.layer7("/"),
		}
		if o.String() != "" || w.odd(w.slips/4) {
			rule.To = append(rule.To, &securityapi.Rule_To{Operation: o})
		}
	}
	for want := pick(w, 0, 0, 0, 1, 2); len(rule.When) < want; {
		key := pick(w, "source.ip", "destination.ip", "destination.port", "source.namespace", "source.principal", "source.serviceAccount", "source.trustDomain")
		c := &securityapi.Condition{Key: key, Values: w.values(key, 60), NotValues: w.values(key, 40)}
		if w.odd(w.slips / 4) {
			c.Key = pick(w, "request.headers[a]", "connection.sni", "source.namespaces")
		}
		if len(c.Values)+len(c.NotValues) > 0 || w.odd(w.slips/4) {
			rule.When = append(rule.When, c)
		}
	}
	return rule
}

func (w *world) source() *securityapi.Source {
	return &securityapi.Source{
		Principals: w.values("source.principal", 25), NotPrincipals: w.values("source.principal", 15),
		Namespaces: w.values("source.namespace", 20), NotNamespaces: w.values("source.namespace", 10),
		ServiceAccounts: w.values("source.serviceAccount", 10), NotServiceAccounts: w.values("source.serviceAccount", 7),
		TrustDomains: w.values("source.trustDomain", 10), NotTrustDomains: w.values("source.trustDomain", 7),
		IpBlocks: w.values("source.ip", 15), NotIpBlocks: w.values("source.ip", 10),
		RemoteIpBlocks: w.layer7("10.0.0.1"), NotRemoteIpBlocks: w.layer7("10.0.0.1"),
		RequestPrincipals: w.layer7("*"), NotRequestPrincipals: w.layer7("*"),
	}
}

func (w *world) addPeerAuthentication(n int) {
	mtls := func() *securityapi.PeerAuthentication_MutualTLS {
		return &securityapi.PeerAuthentication_MutualTLS{Mode: pick[securityapi.PeerAuthentication_MutualTLS_Mode](w, 0, 0, 1, 2, 3, 3)}
	}
	p := &securityv1.PeerAuthentication{ObjectMeta: w.meta("peer", n)}
	p.Spec.Selector, p.Spec.Mtls = w.selector(), pick(w, nil, mtls(), mtls(), mtls())
	p.Spec.PortLevelMtls = map[uint32]*securityapi.PeerAuthentication_MutualTLS{}
	for range pick(w, 0, 1, 2) {
		p.Spec.PortLevelMtls[pick[uint32](w, 80, 81)] = mtls()
	}
	w.peer, w.objects = append(w.peer, p), append(w.objects, p)
}
