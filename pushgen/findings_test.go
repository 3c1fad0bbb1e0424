package pushgen_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	gocmp "github.com/google/go-cmp/cmp"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/ambit-mesh/ambit/internal/testkit/clustergen"
	"github.com/ambit-mesh/ambit/internal/testkit/fixture"
	"github.com/ambit-mesh/ambit/pushgen"
	"github.com/ambit-mesh/ambit/watcher/fact"
	"github.com/ambit-mesh/ambit/watcher/kinds"
)

var apiVersions = map[string]string{
	"Namespace": "v1", "Pod": "v1", "Service": "v1", "ConfigMap": "v1", "EndpointSlice": "discovery.k8s.io/v1",
	"AuthorizationPolicy": "security.istio.io/v1", "PeerAuthentication": "security.istio.io/v1",
	"ServiceEntry": "networking.istio.io/v1", "WorkloadEntry": "networking.istio.io/v1", "Gateway": "gateway.networking.k8s.io/v1",
}

// doc returns a manifest of "Kind namespace/name", with more metadata and a body in YAML's flow style.
func doc(object, metadata, body string) string {
	kind, path, _ := strings.Cut(object, " ")
	identity := "name: " + path
	if namespace, name, ok := strings.Cut(path, "/"); ok {
		identity = "name: " + name + ", namespace: " + namespace
	}
	return fmt.Sprintf("---\napiVersion: %s\nkind: %s\nmetadata: {%s, %s}\n%s\n", apiVersions[kind], kind, identity, metadata, body)
}

func podDoc(metadata string) string {
	return doc("Pod shop/web", metadata, "spec: {nodeName: n1, containers: [{name: app}]}\nstatus: {podIP: 10.0.0.1}")
}

func authzDoc(spec string) string { return doc("AuthorizationPolicy shop/p", "", "spec: {"+spec+"}") }

func peerDoc(path, spec string) string {
	return doc("PeerAuthentication "+path, "", "spec: {"+spec+"}")
}

func serviceDoc(metadata, ports string) string {
	return doc("Service shop/web", metadata, "spec: {clusterIP: 10.96.0.9, selector: {app: web}, ports: ["+ports+"]}")
}

func waypointDoc(path, traffic, addresses string) string {
	return doc("Gateway "+path, "labels: {istio.io/waypoint-for: "+traffic+"}",
		"spec: {gatewayClassName: istio-waypoint, listeners: [{name: mesh, port: 15008, protocol: HBONE}]}\nstatus: {addresses: ["+addresses+"]}")
}

func entryDoc(name string, year int, spec string) string {
	return doc("ServiceEntry shop/"+name, fmt.Sprintf(`labels: {app: ext}, creationTimestamp: "%d-01-01T00:00:00Z"`, year), "spec: {"+spec+"}")
}

const (
	selectWeb   = "selector: {matchLabels: {app: web}}, "
	strictMode  = "mtls: {mode: STRICT}"
	waypointIP  = "{value: 10.96.0.2}"
	useWaypoint = "labels: {istio.io/use-waypoint: wp}"
)

var (
	webPod     = podDoc("labels: {app: web}")
	ambientPod = podDoc("labels: {app: web, istio.io/dataplane-mode: ambient}")
	strictMesh = peerDoc("istio-system/mesh", strictMode)
)

// A findingCase is a cluster, rest, with an object that is broken and then corrected.
type findingCase struct {
	name, code, object, says string
	rest, broken, corrected  string
}

func authzCase(name, code, says, broken, corrected string) findingCase {
	return findingCase{name, code, "AuthorizationPolicy shop/p", says, webPod, authzDoc(broken), authzDoc(corrected)}
}

func peerCase(name, code, says, rest, path, broken, corrected string) findingCase {
	return findingCase{name, code, "PeerAuthentication " + path, says, webPod + rest, peerDoc(path, broken), peerDoc(path, corrected)}
}

func findingCases() []findingCase {
	const port80 = `rules: [{to: [{operation: {ports: ["80"]}}]}]`
	const deny = "action: DENY, "
	const static = "hosts: [a.example.com], resolution: STATIC, "
	bound := serviceDoc(useWaypoint, "{port: 80}")
	waypoint := waypointDoc("shop/wp", "service", waypointIP)
	canary := func(weight string) string {
		return serviceDoc("labels: {istio.io/use-waypoint: wp, istio.io/use-waypoint-canary: next}, "+
			`annotations: {istio.io/use-waypoint-canary-weight: "`+weight+`"}`, "{port: 80}")
	}
	gateway := func(class string) string {
		return doc("Gateway shop/far", "", "spec: {gatewayClassName: "+class+", listeners: [{name: mesh, port: 15008, protocol: HBONE}]}")
	}
	slice := func(ip string) string {
		return doc("EndpointSlice shop/s", "labels: {kubernetes.io/service-name: web}", "addressType: IPv4\nendpoints: [{addresses: ["+ip+"]}]")
	}
	return []findingCase{
		{"pod", "unlabelled-workload", "Pod shop/web", "applies to it: shop/p.", authzDoc("selector: {matchLabels: {app: db}}"), podDoc(""), webPod},
		{"inline", "unlabelled-workload", "ServiceEntry shop/a", "no labels", authzDoc(selectWeb),
			doc("ServiceEntry shop/a", "", "spec: {hosts: [a.example.com], resolution: DNS}"), entryDoc("a", 2020, "hosts: [a.example.com], resolution: DNS")},
		authzCase("selector", "empty-selector", "not enforced", "selector: {}", ""),
		authzCase("wildcard in a selector", "invalid-value", "covers no pod", `selector: {matchLabels: {app: "w*"}}`, selectWeb),
		{"misspelt root", "no-root-namespace", "ConfigMap istio-system/istio", `"shpo" does not exist`, webPod,
			doc("ConfigMap istio-system/istio", "", "data: {mesh: 'rootNamespace: shpo'}"), doc("ConfigMap istio-system/istio", "", "data: {mesh: 'rootNamespace: shop'}")},
		authzCase("matchLabels", "empty-selector", "every workload", "selector: {matchLabels: {}}", selectWeb),
		authzCase("trust domain", "trust-domain-dropped", "every trust domain", "rules: [{from: [{source: {namespaces: [a], trustDomains: [example.org]}}]}]", port80),
		authzCase("port", "invalid-value", `"80-90"`, `rules: [{to: [{operation: {ports: ["80-90"]}}]}]`, port80),
		authzCase("IP", "invalid-value", "other values still apply", "rules: [{from: [{source: {ipBlocks: [10.0.0.300, 10.0.0.1]}}]}]", port80),
		authzCase("principal with a scheme", "invalid-value", "matches no caller", deny+"rules: [{from: [{source: {principals: ['spiffe://td/ns/a/sa/b']}}]}]", port80),
		authzCase("star as a segment", "invalid-value", "td/ns/*/sa/b", "rules: [{when: [{key: source.principal, notValues: [td/ns/*/sa/b]}]}]", port80),
		authzCase("star as an account", "invalid-value", `"a/*"`, deny+"rules: [{from: [{source: {serviceAccounts: [a/*]}}]}]", port80),
		authzCase("account", "unsupported-attribute", "source.serviceAccount", "rules: [{when: [{key: source.serviceAccount, values: [a]}]}]", port80),
		peerCase("strict port", "mtls-not-enforced", "[80] accept plaintext", strictMesh, "shop/p",
			selectWeb+`mtls: {mode: PERMISSIVE}, portLevelMtls: {"80": {mode: STRICT}}`, selectWeb+strictMode),
		{"permissive port", "mtls-not-enforced", "PeerAuthentication shop/p", "inherit STRICT accept plaintext",
			webPod + strictMesh + peerDoc("shop/p", selectWeb+`portLevelMtls: {"80": {mode: PERMISSIVE}}`), peerDoc("shop/ns", ""), peerDoc("shop/ns", strictMode)},
		peerCase("disabled port", "port-stays-closed", "[80]", strictMesh, "shop/p",
			selectWeb+`portLevelMtls: {"80": {mode: DISABLE}}`, selectWeb+`portLevelMtls: {"80": {mode: PERMISSIVE}}`),
		peerCase("root", "empty-selector", "rest of the mesh", "", "istio-system/p", "selector: {}, "+strictMode, strictMode),
		peerCase("namespace", "empty-selector", "port-level", "", "shop/p", "selector: {matchLabels: {}}, "+strictMode, strictMode),
		{"network", "network-carried-over", "ServiceEntry shop/a", `"far"`, "",
			entryDoc("a", 2020, static+"endpoints: [{address: 10.0.0.7, network: far}, {address: 10.0.0.8}]"),
			entryDoc("a", 2020, static+"endpoints: [{address: 10.0.0.8}, {address: 10.0.0.7, network: far}]")},
		{"TCP and UDP", "shared-port-number", "Service shop/web", "53", webPod,
			serviceDoc("", "{name: tcp, port: 53, targetPort: a}, {name: udp, port: 53, protocol: UDP, targetPort: b}"), serviceDoc("", "{port: 53}")},
		authzCase("L7 DENY", "deny-has-no-effect", "no effect", deny+"rules: [{to: [{operation: {methods: [GET]}}]}]", deny+port80),
		authzCase("empty source", "empty-item", "allows nothing", "rules: [{from: [{source: {}}]}]", "rules: [{}]"),
		authzCase("mixed DENY", "unsupported-attribute", "denies more", deny+`rules: [{to: [{operation: {ports: ["80"], paths: [/a]}}]}]`, deny+port80),
		authzCase("L7 ALLOW", "unsupported-attribute", "no effect", "rules: [{to: [{operation: {methods: [GET]}}]}]", port80),
		authzCase("mixed ALLOW", "unsupported-attribute", "allows nothing", `rules: [{to: [{operation: {ports: ["80"], paths: [/a]}}]}]`, port80),
		{"missing", "waypoint-bypassed", "Service shop/web", "does not exist", "", bound, serviceDoc("", "{port: 80}")},
		{"unready", "waypoint-bypassed", "Service shop/web", "no address", bound, waypointDoc("shop/wp", "service", ""), waypoint},
		{"traffic", "waypoint-bypassed", "Service shop/web", "does not serve service", bound, waypointDoc("shop/wp", "workload", waypointIP), waypoint},
		{"refusing", "waypoint-bypassed", "Service shop/web", "does not admit", waypoint + waypointDoc("infra/wp", "all", waypointIP),
			serviceDoc("labels: {istio.io/use-waypoint: wp, istio.io/use-waypoint-namespace: infra}", "{port: 80}"), bound},
		{"namespace", "waypoint-bypassed", "Namespace shop", "shop/wp", webPod + serviceDoc("", "{port: 80}") + doc("Namespace shop", useWaypoint, ""),
			waypointDoc("shop/wp", "all", ""), waypoint},
		{"canary", "canary-ignored", "Service shop/web", `"110"`, waypoint + waypointDoc("shop/next", "service", waypointIP), canary("110"), canary("10")},
		authzCase("audit", "policy-not-enforced", "AUDIT", "action: AUDIT", deny),
		{"dry run", "policy-not-enforced", "AuthorizationPolicy shop/p", "dry run", "",
			doc("AuthorizationPolicy shop/p", `annotations: {istio.io/dry-run: "true"}`, "spec: {}"), authzDoc("")},
		peerCase("selector in root", "policy-not-enforced", "root namespace", "", "istio-system/p", selectWeb+strictMode, strictMode),
		peerCase("two defaults", "conflict", "shop/a", peerDoc("shop/a", strictMode), "shop/b", "", selectWeb),
		peerCase("two selectors", "conflict", "shop/a", peerDoc("shop/a", selectWeb), "shop/b", selectWeb, "selector: {matchLabels: {app: db}}"),
		{"entries", "conflict", "ServiceEntry shop/a", "ServiceEntry shop/b wins", entryDoc("b", 2020, static),
			entryDoc("a", 2021, static), entryDoc("a", 2021, "hosts: [b.example.com]")},
		{"Service", "conflict", "ServiceEntry shop/a", "Service shop/web wins", serviceDoc("", "{port: 80}"),
			entryDoc("a", 2001, "hosts: [web.shop.svc.cluster.local]"), entryDoc("a", 2001, static)},
		{"endpoint twice", "conflict", "ServiceEntry shop/a", "10.0.0.7", "",
			entryDoc("a", 2020, static+"endpoints: [{address: 10.0.0.7}, {address: 10.0.0.7}]"), entryDoc("a", 2020, static)},
		{"empty root", "no-root-namespace", "ConfigMap istio-system/istio", "whole mesh", webPod + strictMesh,
			doc("ConfigMap istio-system/istio", "", `data: {mesh: 'rootNamespace: ""'}`), doc("ConfigMap istio-system/istio", "", "")},
		{"remote gateway", "network-gateway", "Gateway shop/far", "declares no way", "", gateway("istio-remote"), gateway("istio")},
		{"east-west gateway", "network-gateway", "Gateway shop/far", "only this cluster", "", gateway("istio-east-west"), gateway("istio")},
		{"entry address", "invalid-object", "ServiceEntry shop/a", "nowhere", "", entryDoc("a", 2020, static+"addresses: [nowhere]"), entryDoc("a", 2020, static)},
		{"pod IP", "invalid-object", "Pod shop/web", "10.0.0.300", "", strings.Replace(webPod, "10.0.0.1", "10.0.0.300", 1), webPod},
		{"dry run slip", "invalid-value", "AuthorizationPolicy shop/p", `"yes"`, "",
			doc("AuthorizationPolicy shop/p", `annotations: {istio.io/dry-run: "yes"}`, "spec: {}"), authzDoc("")},
		{"slice IP", "invalid-object", "EndpointSlice shop/s", "10.0.0.300", serviceDoc("", "{port: 80}"), slice("10.0.0.300"), slice("10.0.0.3")},
	}
}

// ambientCases are the same in both modes.
func ambientCases() []findingCase {
	const bound = "labels: {istio.io/use-waypoint: wp}"
	waypoint := waypointDoc("shop/wp", "all", waypointIP)
	entry := func(metadata, spec string) string { return doc("ServiceEntry shop/a", metadata, "spec: {"+spec+"}") }
	service := func(metadata, spec string) string {
		return doc("Service shop/web", metadata, "spec: {ports: [{port: 80}], "+spec+"}")
	}
	unreached := func(name, says, broken, corrected string) findingCase {
		return findingCase{name, "waypoint-bypassed", "ServiceEntry shop/a", says, waypoint, broken, corrected}
	}
	pod := doc("Pod shop/web", "uid: u1", "status: {podIP: 10.0.0.1, conditions: [{type: Ready, status: 'True'}]}")
	slice := func(labels string, port int, endpoint string) string {
		return doc("EndpointSlice shop/s", "labels: {kubernetes.io/service-name: web, "+labels+"}",
			fmt.Sprintf("addressType: IPv4\nports: [{port: %d}]\nendpoints: [{%s}]", port, endpoint))
	}
	const toPod = "addresses: [10.0.0.1], targetRef: {kind: Pod, namespace: shop, name: web, uid: u1}"
	noUID, stale, good := strings.Replace(toPod, ", uid: u1", "", 1), strings.Replace(toPod, "u1", "u0", 1), slice("", 80, toPod)
	written := func(name, says, broken, corrected string) findingCase {
		return findingCase{name, "endpoint-ignored", "EndpointSlice shop/s", says, pod + service("", "clusterIP: 10.96.0.9"), broken, corrected}
	}
	const controller, mirror = "endpointslice.kubernetes.io/managed-by: endpointslice-controller.k8s.io", "endpointslice.kubernetes.io/managed-by: endpointslicemirroring-controller.k8s.io"
	ignored := func(object, says, broken, corrected string) findingCase {
		return findingCase{says, "setting-ignored", object, says, ambientPod, broken, corrected}
	}
	const mesh, dns = "ConfigMap istio-system/istio", "hosts: [a.example], resolution: DNS"
	annotated := func(annotation string) string {
		return podDoc("labels: {istio.io/dataplane-mode: ambient}, annotations: {" + annotation + "}")
	}
	vm := func(metadata, address string) string {
		return doc("WorkloadEntry shop/vm", metadata, "spec: {address: '"+address+"'}")
	}
	return []findingCase{
		unreached("a wildcard", "*.a.example", entry(bound, "hosts: ['*.a.example'], resolution: NONE"), entry(bound, "hosts: ['*.a.example'], resolution: DYNAMIC_DNS")),
		unreached("resolution NONE", "a.example", entry(bound, "hosts: [a.example]"), entry(bound, "hosts: [a.example], addresses: [192.0.2.1]")),
		unreached("no allocation", "a.example", entry("labels: {istio.io/use-waypoint: wp, networking.istio.io/enable-autoallocate-ip: 'false'}", dns), entry(bound, dns)),
		{"headless", "waypoint-bypassed", "Service shop/web", "headless", waypoint, service(bound, "clusterIP: None"), service(bound, "")},
		{"an entry with a hostname", "waypoint-bypassed", "WorkloadEntry shop/vm", "no IP", waypoint, vm(bound, "vm.example"), vm(bound, "10.0.0.7")},

		written("no uid", "without its uid", slice("", 80, noUID), good),
		written("no uid in Endpoints", "without its uid", slice(mirror, 80, noUID), slice(mirror, 80, stale)),
		written("a stale uid", "no running pod", slice("", 80, stale), slice(controller, 80, stale)),
		written("another port", "port 8080", slice("", 8080, toPod), good),
		written("another address", "own address", slice("", 80, strings.Replace(toPod, "10.0.0.1", "10.0.0.2", 1)), good),
		written("not ready", "not ready", slice("", 80, toPod+", conditions: {ready: false}"), good),
		{"a pod that is replaced", "endpoint-ignored", "EndpointSlice shop/s", "no running pod", good + service("", ""), strings.Replace(pod, "u1", "u2", 1), pod},

		ignored(mesh, "REGISTRY_ONLY", meshDoc("outboundTrafficPolicy: {mode: REGISTRY_ONLY}"), meshDoc("outboundTrafficPolicy: {mode: ALLOW_ANY}")),
		ignored(mesh, "defaultServiceExportTo", meshDoc("defaultServiceExportTo: [.]"), meshDoc(`defaultServiceExportTo: ["*"]`)),
		ignored(mesh, "caCertificates", meshDoc("caCertificates: [{pem: x}]"), meshDoc("")),
		ignored("ServiceEntry shop/a", "its exportTo", entry("", dns+", exportTo: [.]"), entry("", dns+", exportTo: ['*']")),
		ignored("ServiceEntry shop/a", "DYNAMIC_DNS", entry("", "hosts: ['*.a.example'], resolution: DYNAMIC_DNS"), entry("", dns)),
		ignored("Service shop/web", "istio.io/exportTo", service("annotations: {networking.istio.io/exportTo: '.,istio-system'}", ""),
			service("annotations: {networking.istio.io/exportTo: '*'}", "")),
		ignored("Service shop/web", "sessionAffinity", service("", "sessionAffinity: ClientIP"), service("", "sessionAffinity: None")),
		ignored("Service shop/web", "topology-aware", service("annotations: {service.kubernetes.io/topology-mode: Auto}", ""),
			service("annotations: {service.kubernetes.io/topology-mode: Auto}", "trafficDistribution: PreferClose")),
		ignored("WorkloadEntry shop/vm", "health checks", vm("annotations: {proxy.istio.io/health-checks-enabled: 'true'}", "10.0.0.7"), vm("", "10.0.0.7")),
		ignored("WorkloadEntry shop/vm", "Unix socket", vm("", "unix:///run/a"), vm("", "10.0.0.7")),
		ignored("PeerAuthentication shop/p", "DISABLE", peerDoc("shop/p", "mtls: {mode: DISABLE}"), peerDoc("shop/p", "mtls: {mode: PERMISSIVE}")),
		{"exclusions", "setting-ignored", "Pod shop/web", "excludeOutboundPorts", "", annotated("traffic.sidecar.istio.io/excludeOutboundPorts: '5432'"),
			annotated("traffic.sidecar.istio.io/includeInboundPorts: '*', traffic.sidecar.istio.io/excludeOutboundPorts: ''")},
		{"locality", "setting-ignored", "Pod shop/web", "istio-locality", "", podDoc("labels: {istio.io/dataplane-mode: ambient, istio-locality: a.b}"),
			podDoc("labels: {istio-locality: a.b}")},
		{"the first ambient pod", "setting-ignored", "Service shop/web", "sessionAffinity", service("", "sessionAffinity: ClientIP"), ambientPod, webPod},

		{"an ALLOW of another name", "trust-domain-alias", "AuthorizationPolicy shop/p", "let in", allowFrom(principal("cluster.local/ns/a/sa/b")),
			meshDoc("trustDomain: acme.example"), meshDoc("trustDomainAliases: [acme.example]")},
		{"a prefix of another name", "trust-domain-alias", "AuthorizationPolicy shop/p", "no caller of this mesh", meshDoc("trustDomain: acme.example"),
			denyFrom(principal("cluster.local/ns/a/*")), denyFrom(principal("acme.example/ns/a/*"))},
	}
}

func TestAFindingIsRaisedOnceAndClears(t *testing.T) {
	for _, c := range append(findingCases(), ambientCases()...) {
		t.Run("as istiod/"+c.name, func(t *testing.T) { c.check(t, pushgen.Options{MatchIstiod: true}) })
	}
	for _, c := range ambientCases() {
		t.Run(c.name, func(t *testing.T) { c.check(t, pushgen.Options{}) })
	}
}

func (c findingCase) check(t *testing.T, opts pushgen.Options) {
	g, broken := pushgen.New(opts), fixture.YAML(t, c.rest+c.broken)
	raise := func(changes []fact.Change) {
		t.Helper()
		raised := g.Apply(changes).Findings
		i := slices.IndexFunc(raised, func(f fact.Finding) bool { return f.Code == c.code })
		if i < 0 || raised[i].Object != c.object || !strings.Contains(raised[i].Effect, c.says) || raised[i].Fix == "" || len(raised) > 1 {
			t.Fatalf("got %+v, want one %s about %s that says %q", raised, c.code, c.object, c.says)
		}
		if again := g.Apply(broken).Findings; len(again) > 0 || !slices.Equal(g.Findings(), raised) {
			t.Fatalf("the same objects again raised %+v and left %+v", again, g.Findings())
		}
	}
	raise(broken)
	if g.Apply(fixture.YAML(t, c.corrected)); len(g.Findings()) > 0 {
		t.Fatalf("mending it left %+v", g.Findings())
	}
	raise(fixture.YAML(t, c.broken))
	if g.Apply(withoutFacts(broken)); len(g.Findings()) > 0 {
		t.Fatalf("deleting everything left %+v", g.Findings())
	}
}

// read returns the facts of some objects. One that cannot be read has none.
func read(objects ...metav1.Object) (changes []fact.Change) {
	for _, obj := range objects {
		f, _ := kinds.Read(fact.Reader{}, obj)
		changes = append(changes, fact.Change{Key: kinds.KeyOf(obj), Fact: f})
	}
	return changes
}

func TestAnyHistoryLeavesWhatARebuildDoes(t *testing.T) {
	for seed := range uint64(12) {
		cluster, m := clustergen.New(seed), newMesh(t, seed%4 > 0, "")
		for step := range 60 {
			for _, c := range cluster.Step() {
				if changes := read(c.Object); c.Deleted {
					m.apply(withoutFacts(changes))
				} else {
					m.apply(changes)
				}
			}
			fresh := newMesh(t, seed%4 > 0, "")
			fresh.apply(read(cluster.Objects()...))
			if diff := gocmp.Diff(fresh.gen.Findings(), m.gen.Findings()); diff != "" {
				t.Fatalf("seed %d, step %d: findings (-rebuilt +kept):\n%s", seed, step, diff)
			}
			if err := m.Differences(fresh.State); err != nil {
				t.Fatalf("seed %d, step %d: %v", seed, step, err)
			}
		}
	}
}

func withoutFacts(changes []fact.Change) (deletions []fact.Change) {
	for _, c := range changes {
		deletions = append(deletions, fact.Change{Key: c.Key})
	}
	return deletions
}

func TestOrdinaryConfigurationRaisesNothing(t *testing.T) {
	const dns = "{name: dns, port: 53, protocol: UDP}, {name: dns-tcp, port: 53}, {name: metrics, port: 9153}"
	for name, manifest := range map[string]string{
		"kube-dns":               webPod + serviceDoc("", dns),
		"DNS with its TCP first": webPod + serviceDoc("", "{name: dns-tcp, port: 53}, {name: dns, port: 53, protocol: UDP}"),
		"a waypoint for services": doc("Namespace shop", useWaypoint, "") + waypointDoc("shop/wp", "service", waypointIP) + webPod +
			serviceDoc("", "{port: 80}") + doc("Pod shop/wp", "labels: {gateway.networking.k8s.io/gateway-name: wp}", "status: {podIP: 10.0.0.2}"),
		"opting out of a waypoint": serviceDoc("labels: {istio.io/use-waypoint: none}", "{port: 80}"),
		"L7 policy on a waypoint":  authzDoc(`targetRefs: [{kind: Service, name: web}], rules: [{to: [{operation: {methods: [GET]}}]}]`),
		"deny all":                 webPod + authzDoc(""),
		"allow all":                webPod + authzDoc("rules: [{}]"),
		"an unlabelled pod":        podDoc("") + authzDoc(""),
		"an open port":             webPod + strictMesh + peerDoc("shop/p", selectWeb+`portLevelMtls: {"80": {mode: PERMISSIVE}}`),
		"a closed port":            webPod + peerDoc("shop/p", selectWeb+`mtls: {mode: PERMISSIVE}, portLevelMtls: {"80": {mode: STRICT}}`),
		"one host in two namespaces": entryDoc("a", 2020, "hosts: [a.example.com], resolution: DNS") +
			doc("ServiceEntry other/a", "", "spec: {hosts: [a.example.com], resolution: DNS}"),
	} {
		for _, strict := range []bool{false, true} {
			if got := pushgen.New(pushgen.Options{MatchIstiod: !strict}).Apply(fixture.YAML(t, manifest)).Findings; len(got) > 0 {
				t.Errorf("%s (strict %v): got %+v", name, strict, got)
			}
		}
	}
}

func TestThePodsOfADeploymentShareAFinding(t *testing.T) {
	replica := func(name string) []fact.Change {
		return fixture.YAML(t, doc("Pod shop/"+name, "generateName: web-, ownerReferences: [{kind: ReplicaSet, name: web-1, controller: true}], "+
			`labels: {pod-template-hash: "1", istio.io/use-waypoint: wp}`, "status: {podIP: 10.0.0.1}"))
	}
	g := pushgen.New(pushgen.Options{})
	if got := g.Apply(replica("web-a")).Findings; len(got) != 1 || got[0].Object != "Pods of shop/web" {
		t.Fatalf("got %+v, want one finding about the Deployment's pods", got)
	}
	if got := g.Apply(append(replica("web-b"), withoutFacts(replica("web-a"))...)).Findings; len(got) > 0 || len(g.Findings()) != 1 {
		t.Errorf("replacing the pod raised %+v and left %+v", got, g.Findings())
	}
}

func TestOneClaimWinsInAnyOrderAndTheNextReturnsAtOnce(t *testing.T) {
	const host = "web.shop.svc.cluster.local"
	spec := "hosts: [" + host + "], resolution: STATIC, endpoints: [{address: 10.0.0.7}]"
	// In order of precedence: a Service, then by age, then by name.
	names := []string{"web", "z", "a", "b"}
	claims := []string{serviceDoc("", "{port: 80}"), entryDoc("z", 2020, spec), entryDoc("a", 2021, spec), entryDoc("b", 2021, spec)}
	for n := range 24 {
		m, left := newMesh(t, false, ""), slices.Clone(claims)
		for len(left) > 0 { // n, in the factorial base, picks a permutation
			i := n % len(left)
			n /= len(left)
			m.apply(fixture.YAML(t, left[i]))
			left = slices.Delete(left, i, i+1)
		}
		for i, want := range names {
			if got := m.Services["shop/"+host].GetName(); got != want || len(m.gen.Findings()) != len(names)-1-i {
				t.Fatalf("%s wins, with findings %+v; want %s, and one for each loser", got, m.gen.Findings(), want)
			}
			if endpoint := "Kubernetes/networking.istio.io/ServiceEntry/shop/" + want + "/10.0.0.7"; i > 0 && (len(m.Workloads) != 1 || m.Workloads[endpoint] == nil) {
				t.Fatalf("got workloads %v, want only %s", m.Workloads, endpoint)
			}
			m.apply(withoutFacts(fixture.YAML(t, claims[i])))
		}
		if len(m.Services)+len(m.Workloads) > 0 {
			t.Fatalf("%v and %v outlast every claim", m.Services, m.Workloads)
		}
	}
}
