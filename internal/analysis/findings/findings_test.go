package findings

import (
	"fmt"
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/ambit-mesh/ambit/internal/analysis/declared"
	"github.com/ambit-mesh/ambit/pushgen"
	"github.com/ambit-mesh/ambit/pushgen/enroll"
	"github.com/ambit-mesh/ambit/watcher"
	"github.com/ambit-mesh/ambit/watcher/fact"
)

// object takes a name, which more of the metadata may follow.
func object(apiVersion, kind, name, rest string) string {
	return fmt.Sprintf("---\n{apiVersion: %s, kind: %s, metadata: {name: %s}, %s}\n", apiVersion, kind, name, rest)
}

func namespaceWith(name, labels string) string {
	return object("v1", "Namespace", name+", labels: {"+labels+"}", "")
}

func deploymentWith(name, labels, spec string) string {
	app, _, _ := strings.Cut(name, ",")
	return object("apps/v1", "Deployment", name, fmt.Sprintf("spec: {template: {metadata: {labels: {app: %s, %s}}, spec: {%s}}}", app, labels, spec))
}

func deployment(name, labels string) string {
	app, _, _ := strings.Cut(name, ",")
	return deploymentWith(name, labels, "serviceAccountName: "+app+", containers: [{name: app, ports: [{containerPort: 8080}]}]")
}

func service(name string) string {
	return object("v1", "Service", name, "spec: {selector: {app: cart}, ports: [{name: http, port: 80, targetPort: 8080}]}")
}

func gateway(name, class string) string {
	return object("gateway.networking.k8s.io/v1", "Gateway", name, "spec: {gatewayClassName: "+class+", listeners: [{name: mesh, port: 15008, protocol: HBONE}]}")
}

func authz(name, spec string) string {
	return object("security.istio.io/v1", "AuthorizationPolicy", name, "spec: {"+spec+"}")
}

func peerAuth(spec string) string {
	return object("security.istio.io/v1", "PeerAuthentication", "p", "spec: {"+spec+"}")
}

func entry(name, spec string) string {
	return object("networking.istio.io/v1", "ServiceEntry", name, "spec: {"+spec+"}")
}

func meshConfig(text string) string {
	return object("v1", "ConfigMap", "istio, namespace: istio-system", "data: {mesh: '"+text+"'}")
}

func from(source string) string { return "rules: [{from: [{source: {" + source + "}}]}]" }

func principal(path string) string { return from("principals: ['cluster.local/ns/" + path + "']") }

func principalOn(path, port string) string {
	return "rules: [{from: [{source: {principals: ['" + path + "']}}], to: [{operation: {ports: ['" + port + "']}}]}]"
}

func ports(list string) string { return "rules: [{to: [{operation: {ports: [" + list + "]}}]}]" }

func target(kind, name string) string {
	group := map[string]string{"Gateway": "gateway.networking.k8s.io", "GatewayClass": "gateway.networking.k8s.io", "ServiceEntry": "networking.istio.io"}[kind]
	return fmt.Sprintf("targetRefs: [{group: '%s', kind: %s, name: %s}], ", group, kind, name)
}

const (
	ambient    = "istio.io/dataplane-mode: ambient"
	cart, deny = "selector: {matchLabels: {app: cart}}, ", "action: DENY, "
	gets       = "rules: [{to: [{operation: {methods: [GET]}}]}]"
)

var (
	apps     = deployment("web", "") + deployment("cart", "")
	shop     = namespaceWith("shop", ambient) + apps + service("cart")
	behind   = namespaceWith("shop", ambient+", istio.io/use-waypoint: wp") + apps + service("cart") + gateway("wp", "istio-waypoint")
	sidecars = namespaceWith("shop", "istio-injection: enabled") + apps + service("cart")
	// These have a waypoint, and leave the workloads to other manifests.
	platform = namespaceWith("shop", ambient+", istio.io/use-waypoint: wp") + gateway("wp", "istio-waypoint")
	labelled = namespaceWith("shop", ambient) + gateway("wp, labels: {app: cart}", "istio-waypoint")
	// These have a second port, and a pod with no known port behind its own waypoint.
	twoPorts = strings.Replace(behind, "targetPort: 8080}", "targetPort: 8080}, {name: http-b, port: 90, targetPort: 9090}", 1)
	portless = namespaceWith("shop", ambient) + gateway("wp, labels: {istio.io/waypoint-for: all}", "istio-waypoint") +
		deploymentWith("cart", "istio.io/use-waypoint: wp", "containers: []")
	plain = namespaceWith("shop", "istio.io/dataplane-mode: none") + apps
)

func judgeText(t testing.TB, text string, live bool) []Finding {
	t.Helper()
	opts := Options{Pushgen: pushgen.Options{Enrollment: enroll.DefaultConfig()}}
	m := watcher.ReadManifests([]watcher.File{{Name: "f", Text: []byte(text)}}, fact.Reader{}, "shop")
	if err := m.Err(); err != nil {
		t.Fatal(err)
	}
	mesh := declared.New(m, fact.Reader{}, opts.Pushgen)
	if live {
		mesh = declared.Over(mesh.Facts, nil, fact.Reader{}, opts.Pushgen)
	}
	found, err := Of(t.Context(), mesh, opts)
	if err != nil {
		t.Fatal(err)
	}
	return found
}

// Each case gives all its findings as "code", or "code?" for Info. A mistake stands beside the nearest thing that is right.
var cases = []struct{ name, text, want string }{
	{"no policy", shop, ""},
	{"a declared waypoint", behind, ""},

	{"a selector with a slip", shop + authz("p", "selector: {matchLabels: {app: crat}}"), "unmatched-selector"},
	{"a selector that matches nothing", shop + peerAuth("selector: {matchLabels: {tier: db}}"), "unmatched-selector"},
	{"a selector in the wrong namespace", shop + namespaceWith("billing", ambient) + authz("p, namespace: billing", cart), "unmatched-selector"},
	{"a selector for an operator's pods", shop + object("example.com/v1", "Kafka", "k", "") + authz("p", "selector: {matchLabels: {app: kafka}}"), "unmatched-selector?"},
	{"a slip beside an operator", shop + object("example.com/v1", "Kafka", "k", "") + authz("p", "selector: {matchLabels: {app: crat}}"), "unmatched-selector"},
	{"a selector for a chart's gateway", shop + authz("p", "selector: {matchLabels: {istio: ingressgateway}}, "+gets), "unmatched-selector?"},
	{"a mesh-wide selector", shop + authz("p, namespace: istio-system", "selector: {matchLabels: {tier: db}}"), "unmatched-selector?"},
	{"policies with no workloads", namespaceWith("shop", ambient) + authz("p", cart+principal("shop/sa/web")), ""},
	{"another team's policy", shop + authz("p, namespace: billing", "selector: {matchLabels: {app: ledger}}"), ""},
	{"a policy's namespace with a slip", shop + authz("p, namespace: shpo", cart), "unknown-namespace"},
	{"the root namespace with a slip", shop + authz("p, namespace: istio-sysem", ""), "unknown-namespace"},

	{"a caller", shop + authz("p", cart+principal("shop/sa/web")), ""},
	{"an account with a slip", shop + authz("p", deny+principal("shop/sa/wbe")), "unknown-caller"},
	{"an account that nothing has", shop + authz("p", from("notPrincipals: ['*/ns/shop/sa/ledger']")), "unknown-caller"},
	{"the same in serviceAccounts", shop + authz("p", from("serviceAccounts: [ledger, shop/web]")), "unknown-caller"},
	{"the same under when", shop + authz("p", "rules: [{when: [{key: source.namespace, values: [shpo]}]}]"), "unknown-caller"},
	{"an account for jobs", shop + object("v1", "ServiceAccount", "jobs", "") + authz("p", principal("shop/sa/jobs")), "unknown-caller?"},
	{"the default account", shop + authz("p", cart+deny+principal("shop/sa/default")), "unknown-caller?"},
	{"the default account of any namespace", shop + authz("p", deny+from("principals: ['*/sa/default']")), ""},
	{"the default account with a slip", apps + authz("p", deny+principal("shop/sa/defaulz")), "unknown-caller"},
	{"an account that its workload forgot", shop + object("v1", "ServiceAccount", "pay", "") + deploymentWith("pay", "", "containers: []") + authz("p", principal("shop/sa/pay")), "unknown-caller"},
	{"an account in a shared namespace", apps + authz("p", principal("shop/sa/ledger")), "unknown-caller?"},
	{"another team's caller", shop + authz("p", principal("billing/sa/ledger")), "unknown-caller?"},
	{"an account of any namespace, with a slip", shop + authz("p", from("principals: ['*/sa/wbe', '*/sa/cart']")), "unknown-caller"},
	{"a pattern of namespaces", shop + authz("p", from("namespaces: ['sh*', '*-prod']")), "unknown-caller?"},
	{"a sibling namespace", shop + namespaceWith("team-a", ambient) + authz("p", from("namespaces: [team-b]")), "unknown-caller?"},
	{"a caller's namespace with a slip", shop + authz("p", principal("shpo/*")), "unknown-caller"},
	{"a gateway's account", shop + gateway("edge", "istio") + authz("p", principal("shop/sa/edge-istio")), ""},
	{"the account of another product's gateway", shop + gateway("edge", "nginx") + authz("p", principal("shop/sa/edge-nginx")), "unknown-caller?"},
	{"a trust domain with a slip", shop + authz("p", from("principals: [cluster.locl/ns/shop/sa/web]")), "unknown-caller"},
	{"a trust domain that is not shown", behind + authz("p", cart+from("principals: [corp.example/ns/shop/sa/wp]")), ""},
	{"the default trust domain, once changed", shop + meshConfig("trustDomain: corp.example") + authz("p", principal("shop/sa/web")), "trust-domain-alias"},
	{"an earlier trust domain", shop + meshConfig("trustDomain: corp.example") + authz("p", from("principals: [old.test/ns/shop/sa/web]")), "unknown-caller"},
	{"both trust domains", shop + meshConfig("trustDomain: corp.example") + authz("p", from("principals: [old.test/ns/shop/sa/web, corp.example/ns/shop/sa/web]")), ""},
	{"a caller outside the mesh", shop + deployment("cron", "istio.io/dataplane-mode: none") + authz("p", cart+principal("shop/sa/cron")), "caller-outside-mesh"},

	{"a target", behind + authz("p", target("Service", "cart")+gets) + authz("q", target("Gateway", "wp")+gets), ""},
	{"a target with a slip", behind + authz("p", target("Service", "crat")), "missing-target"},
	{"a target that is missing", behind + authz("p", target("Gateway", "other")), "missing-target"},
	{"a target of the wrong kind", behind + authz("p", target("ServiceEntry", "cart")), "missing-target"},
	{"a target in another namespace", behind + authz("p, namespace: istio-system", target("Service", "cart")), "missing-target"},
	{"a target in other manifests", authz("p", target("Service", "cart")), "missing-target?"},
	{"a target beside only a waypoint", platform + authz("p", target("Service", "cart")), "missing-target?"},
	{"a target beside another Service", platform + service("pay") + authz("p", target("Service", "cart")), "missing-target"},
	{"a target that is named like a waypoint", gateway("carts", "istio-waypoint") + authz("p", target("Service", "cart")), "missing-target?"},
	{"a target that an ingress gateway is named after", namespaceWith("shop", ambient) + gateway("cart", "istio") + authz("p", target("Service", "cart")), "missing-target?"},
	{"another team's target and selector, beside its waypoint", shop + gateway("wp, namespace: billing", "istio-waypoint") +
		authz("p, namespace: billing", target("Service", "cart")) + authz("q, namespace: billing", cart), "missing-target?"},
	{"a selector for labels that a waypoint has too", labelled + authz("p", cart), "selects-waypoint?"},
	{"a selector near a waypoint's labels", labelled + authz("p", "selector: {matchLabels: {app.kubernetes.io/name: cart}}"), ""},
	{"a slip in a gateway's name", gateway("edge", "istio") + authz("p", "selector: {matchLabels: {gateway.networking.k8s.io/gateway-name: egde}}"), "unmatched-selector"},
	{"a class outside the root namespace", behind + authz("p", target("GatewayClass", "istio-waypoint")), "missing-target"},
	{"a class", behind + authz("p, namespace: istio-system", target("GatewayClass", "istio-waypoint")), ""},
	{"a Service with no waypoint", shop + authz("p", target("Service", "cart")), "no-waypoint"},
	{"a Service that opts out", apps + service("cart, labels: {istio.io/use-waypoint: none}") + authz("p", target("Service", "cart")), "no-waypoint"},
	{"a Service whose namespace is not shown", apps + service("cart") + authz("p", target("Service", "cart")), "no-waypoint?"},
	{"an entry with no waypoint", shop + entry("e", "hosts: [a.example], resolution: DNS") + authz("p", target("ServiceEntry", "e")), "no-waypoint"},
	{"a waypoint that nothing uses", shop + gateway("wp", "istio-waypoint") + authz("p", target("Gateway", "wp")), "no-waypoint"},
	{"an ingress gateway", shop + gateway("edge", "istio") + authz("p", target("Gateway", "edge")+gets), ""},

	{"a missing waypoint", shop + service("s, labels: {istio.io/use-waypoint: wp}"), "waypoint-bypassed"},
	{"a waypoint's class with a slip", shop + service("s, labels: {istio.io/use-waypoint: wp}") + gateway("wp", "istio-waypont"), "invalid-waypoint waypoint-bypassed"},
	{"an ingress gateway as a waypoint", shop + service("s, labels: {istio.io/use-waypoint: wp}") + gateway("wp", "istio"), "invalid-waypoint"},
	{"the platform's waypoint", shop + service("s, labels: {istio.io/use-waypoint: wp, istio.io/use-waypoint-namespace: infra}"), "waypoint-bypassed?"},

	{"pods that admit only their waypoint", behind + authz("p", cart+principal("shop/sa/wp")), ""},
	{"pods that admit only the caller", behind + authz("p", cart+principal("shop/sa/web")), "waypoint-refused"},
	{"pods that admit a pattern", behind + authz("p", cart+from("namespaces: ['*hop']")) + authz("q", target("Service", "cart")), ""},
	{"pods that admit another pattern", behind + authz("p", cart+from("principals: ['*/sa/web']")), "waypoint-refused"},
	{"pods that deny all but the caller", behind + authz("p", cart+deny+from("notPrincipals: [cluster.local/ns/shop/sa/web]")), "waypoint-refused"},
	{"pods that deny all but the waypoint", behind + authz("p", cart+deny+from("notPrincipals: [cluster.local/ns/shop/sa/wp]")), ""},
	{"a default deny behind a waypoint that admits", behind + authz("p", "") + authz("q", target("Service", "cart")+gets), "waypoint-refused"},
	{"a headless Service", strings.Replace(behind, "selector: {app: cart}", "clusterIP: None, selector: {app: cart}", 1) + authz("p", cart+principal("shop/sa/web")), "waypoint-bypassed"},
	{"a default deny alone", behind + authz("p", ""), "waypoint-refused?"},
	{"the waypoint on its port", behind + authz("p", cart+principalOn("cluster.local/ns/shop/sa/wp", "8080")), ""},
	{"the waypoint on another port", behind + authz("p", cart+principalOn("cluster.local/ns/shop/sa/wp", "9090")), "waypoint-refused"},
	{"anyone on another port", behind + authz("p", "") + authz("q", cart+ports("'9090'")), "waypoint-refused"},
	{"the waypoint on one of two ports", twoPorts + authz("p", cart+principalOn("cluster.local/ns/shop/sa/wp", "9090")), ""},
	{"the same under a trust domain that is not shown", twoPorts + authz("p", cart+principalOn("corp.example/ns/shop/sa/wp", "9090")), ""},
	{"the waypoint on only the port for metrics", strings.Replace(twoPorts, "http-b", "http-metrics", 1) + authz("p", cart+principalOn("cluster.local/ns/shop/sa/wp", "9090")), "waypoint-refused"},
	{"the waypoint on a port that the pod may have", portless + authz("p", cart+principalOn("cluster.local/ns/shop/sa/wp", "9090")), ""},
	{"only a caller on such a port", portless + authz("p", cart+principalOn("*/sa/default", "9090")), "waypoint-refused"},
	{"a second policy for the waypoint", behind + authz("p", cart+principal("shop/sa/web")) + authz("q", principal("shop/sa/wp")) + authz("r", target("Service", "cart")+gets), ""},
	{"pods that admit by address", behind + authz("p", cart+from("ipBlocks: [10.0.0.0/8]")), ""},
	{"a DENY that the waypoint hides the caller from", behind + authz("p", cart+deny+principal("shop/sa/web")), "waypoint-hides-caller"},
	{"an ALLOW that the waypoint widens", behind + authz("p", cart+from("namespaces: [shop]")), "waypoint-hides-caller?"},

	{"the pod's port", shop + authz("p", cart+deny+ports("'8080'")), ""},
	{"the Service's port", shop + authz("p", cart+deny+ports("'80'")), "wrong-port"},
	{"both ports", shop + authz("p", cart+deny+ports("'80', '8080'")), ""},
	{"a port that another pod has", shop + deploymentWith("edge", "", "containers: [{name: a, ports: [{containerPort: 80}]}]") + authz("p", deny+ports("'80'")), ""},
	{"the Service's port for mTLS", shop + peerAuth(cart+"portLevelMtls: {80: {mode: STRICT}}"), "wrong-port"},
	{"the Service's port at the waypoint", behind + authz("p", target("Service", "cart")+ports("'80'")), ""},
	{"the pod's port at the waypoint", behind + authz("p", target("Service", "cart")+ports("'8080'")), "wrong-port?"},

	{"pods outside the mesh", plain + authz("p", cart+gets), "outside-mesh"},
	{"a namespace that is never captured", authz("p, namespace: kube-system", gets), "outside-mesh"},
	{"such pods beside an outside host", plain + entry("e", "hosts: [a.example], resolution: DNS") + authz("p", ""), "outside-mesh"},
	{"an outside host is no workload", entry("e, labels: {a: b}", "hosts: [a.example], resolution: DNS") + authz("p", cart), ""},
	{"STRICT outside the mesh", plain + peerAuth("mtls: {mode: STRICT}"), "outside-mesh"},
	{"a pod on the host's network", shop + deploymentWith("agent", "", "hostNetwork: true, containers: []") + authz("p", "selector: {matchLabels: {app: agent}}"), "outside-mesh"},
	{"a namespace's policy beside such a pod", shop + deploymentWith("agent", "", "hostNetwork: true, containers: []") + authz("p", ""), ""},
	{"a namespace that is not shown", apps + authz("p", cart), ""},
	{"a selector for a waypoint", behind + authz("p", "selector: {matchLabels: {gateway.networking.k8s.io/gateway-name: wp}}, "+gets), "selects-waypoint"},

	{"HTTP at ztunnel", shop + authz("p", cart+gets), "unsupported-attribute"},
	{"HTTP with no workloads", authz("p", gets), "unsupported-attribute"},
	{"HTTP at a sidecar", sidecars + authz("p", cart+gets) + authz("q", "action: CUSTOM, provider: {name: a}, "+gets) + authz("r", "action: AUDIT, "+gets), ""},
	{"HTTP at sidecars to come", namespaceWith("shop", "istio.io/rev: a") + authz("p", gets), "unmatched-selector?"},
	{"HTTP at a gateway", shop + gateway("edge", "istio") + authz("p", "selector: {matchLabels: {gateway.networking.k8s.io/gateway-name: edge}}, "+gets), ""},
	{"HTTP at both", shop + deployment("old", "sidecar.istio.io/inject: 'true'") + authz("p", gets), "unsupported-attribute"},
	{"an HTTP DENY at a sidecar", sidecars + authz("p", deny+gets), "denies-all-tcp?"},

	{"no callers", shop + authz("p", "rules: [{from: []}]"), "empty-list"},
	{"a DENY with no rules", shop + authz("p", deny+"rules: []"), "invalid-spec"},
	{"a bad value, said once", shop + authz("p", ports("http")), "invalid-value"},
	{"two policies of one name", shop + authz("p", deny+gets) + authz("p", ""), "duplicate-object unsupported-attribute"},

	{"a label with a slip", namespaceWith("shop", "istio.io/dataplane_mode: ambient"), "invalid-label namespace-not-enrolled?"},
	{"a label's value with a slip", namespaceWith("shop", "istio-injection: 'true'"), "invalid-label"},
	{"labels that are being removed", namespaceWith("shop", ambient+", istio.io/use-waypoint: null") + service("cart") + deployment("web", "istio.io/dataplane-mode: null"), ""},
	{"a label on the Deployment", deployment("web, labels: {"+ambient+"}", ""), "invalid-label"},
	{"a label on the Deployment and its pods", deployment("web, labels: {"+ambient+"}", ambient), ""},
	{"a label as an annotation", object("v1", "Namespace", "shop, annotations: {"+ambient+"}", ""), "invalid-annotation namespace-not-enrolled?"},
	{"an annotation with a slip", authz("p, annotations: {istio.io/dryrun: 'true'}", ""), "invalid-annotation"},
	{"an annotation on the Deployment", deployment("web, annotations: {proxy.istio.io/config: '{}'}", ""), "invalid-annotation"},
	{"an annotation's value", object("v1", "Pod", "a, annotations: {sidecar.istio.io/proxyCPU: much}", ""), "invalid-annotation"},
	{"a deprecated annotation", object("v1", "Pod", "a, annotations: {sidecar.istio.io/inject: 'false'}", ""), "deprecated-annotation?"},
	{"two modes", namespaceWith("shop", ambient+", istio-injection: enabled"), "mode-conflict"},
	{"no mode", namespaceWith("shop", "") + apps, "namespace-not-enrolled?"},
	{"a running pod with no sidecar", sidecars + object("v1", "Pod", "a", "spec: {nodeName: a}, status: {phase: Running}"), "sidecar-missing"},
	{"a pod to be created", sidecars + object("v1", "Pod", "a", "spec: {nodeName: a}"), ""},
	{"a running pod with one", plain + object("v1", "Pod", "a, labels: {a: b}", "spec: {nodeName: a, containers: [{name: istio-proxy}]}, status: {podIP: 10.0.0.1}") +
		authz("p", "selector: {matchLabels: {a: b}}, "+gets), ""},
	{"a gateway that is not injected", shop + deploymentWith("gw", "", "containers: [{name: istio-proxy, image: auto}]"), "sidecar-missing"},
	{"the sidecar's user", sidecars + deploymentWith("a", "", "securityContext: {runAsUser: 1337}, containers: [{name: a}]"), "proxy-uid"},
	{"that user in ambient", shop + deploymentWith("a", "", "securityContext: {runAsUser: 1337}, containers: [{name: a}]"), ""},
	{"two meanings of a port", sidecars + object("v1", "Service", "s", "spec: {selector: {app: cart}, ports: [{port: 81, targetPort: 8080}]}"), "port-conflict unnamed-protocol?"},
	{"an entry with no address", entry("e", "hosts: [a.example], ports: [{name: a, number: 1, protocol: TCP}]"), "ineffective-entry"},
	{"two protocols for a host", entry("e, namespace: a", "hosts: [a.example], ports: [{name: a, number: 1, protocol: TLS}]") +
		entry("e, namespace: b", "hosts: [a.example], ports: [{name: a, number: 1, protocol: HTTP}]"), "protocol-conflict"},
}

func codes(found []Finding) string {
	var all []string
	for _, f := range found {
		if f.Severity == Info {
			f.Code += "?"
		}
		all = append(all, f.Code)
	}
	slices.Sort(all)
	return strings.Join(all, " ")
}

func TestEachMistakeAndNoFalseAlarm(t *testing.T) {
	for _, c := range cases {
		if found := judgeText(t, c.text, false); codes(found) != c.want {
			t.Errorf("%s: got %q, want %q\n%+v", c.name, codes(found), c.want, found)
		}
	}
}

func TestAClusterHasNothingElsewhere(t *testing.T) {
	for text, want := range map[string]string{
		shop + authz("p", principal("billing/sa/ledger")):                             "unknown-caller",
		shop + authz("p, namespace: istio-system", "selector: {matchLabels: {a: b}}"): "unmatched-selector",
		namespaceWith("shop", ambient) + authz("p", target("Service", "cart")):        "missing-target",
		sidecars + authz("p", gets):                                                   "",
		behind + authz("p", cart+principal("shop/sa/web")):                            "waypoint-refused",
	} {
		if found := judgeText(t, text, true); codes(found) != want {
			t.Errorf("got %q, want %q\n%+v", codes(found), want, found)
		}
	}
}

func TestSlips(t *testing.T) {
	for pair, want := range map[string]bool{
		"wbe web": true, "shpo shop": true, "frontned frontend": true, "cart_api cart-api": true, "Cart cart": true, "payment payments": true, "shop-prd shop-prod": true,
		"team-a team-b": false, "web1 web2": false, "web-v1 web-v2": false, "shop-us shop-eu": false, "prod preprod": false, "db ui": false, "app api": false, "dev qa": false, "web web": false,
	} {
		if typed, meant, _ := strings.Cut(pair, " "); isSlip(typed, meant) != want {
			t.Errorf("%s: got %v", pair, !want)
		}
	}
}

func TestAccepting(t *testing.T) {
	const stray = "selector: {matchLabels: {app: crat}}"
	found := judgeText(t, shop+authz("a, annotations: {ambit-mesh.io/accept: 'x, unmatched-selector'}", stray)+
		authz("b, annotations: {galley.istio.io/analyze-suppress: IST0127}", stray)+authz("c", stray)+authz("cc, annotations: {ambit-mesh.io/accept: wrong-port}", stray), false)
	var list []Acceptance
	for _, text := range []string{"unmatched-selector=shop/c", "wrong-port"} {
		a, err := ParseAcceptance(text)
		if list = append(list, a); err != nil {
			t.Fatal(err)
		}
	}
	if unused := Accept(found, list); fmt.Sprint(unused) != "[wrong-port]" {
		t.Errorf("got %v as unused", unused)
	}
	if added := Added(nil, found); len(found) != 4 || len(added) != 1 || added[0].Object != "AuthorizationPolicy shop/cc" {
		t.Errorf("of %d findings, %+v are left; want only that of cc", len(found), added)
	}
}

func TestAFindingThatOnlyMovesIsNotAdded(t *testing.T) {
	mistakes := authz("p", "rules: [{from: []}]") + service("cart")
	before := judgeText(t, shop+mistakes, false)
	after := judgeText(t, authz("q", deny+ports("'80'"))+shop+mistakes+authz("r", "rules: [{to: []}]"), false)
	if got := codes(Added(before, after)); codes(before) != "duplicate-object empty-list" || got != "empty-list wrong-port" {
		t.Errorf("got %q before, and %q added", codes(before), got)
	}
}

func TestTheManualHasEveryCodeAndIstiosMessages(t *testing.T) {
	manual, err := os.ReadFile("../../../docs/findings.md")
	if err != nil {
		t.Fatal(err)
	}
	for _, c := range cases {
		for code := range strings.FieldsSeq(strings.ReplaceAll(c.want, "?", "")) {
			if !strings.Contains(string(manual), "`"+code+"`") {
				t.Errorf("it lacks %s", code)
			}
		}
	}
	listed := map[string][]string{}
	for _, row := range regexp.MustCompile(`(?m)^\| (IST[^|]*)\|[^|]*\|([^|]*)\|`).FindAllStringSubmatch(string(manual), -1) {
		for _, message := range regexp.MustCompile(`IST\d+`).FindAllString(row[1], -1) {
			for _, code := range regexp.MustCompile("`([a-z-]+)`").FindAllStringSubmatch(row[2], -1) {
				listed[message] = append(listed[message], code[1])
			}
		}
	}
	if diff := cmp.Diff(istioCodes, listed); diff != "" {
		t.Errorf("(-code +manual):\n%s", diff)
	}
}

// BenchmarkRepository judges 100 namespaces of 50 workloads, each with a Service and a policy.
func BenchmarkRepository(b *testing.B) {
	var text strings.Builder
	for n := range 100 {
		ns := fmt.Sprint("team", n)
		text.WriteString(namespaceWith(ns, ambient+", istio.io/use-waypoint: wp") + gateway("wp, namespace: "+ns, "istio-waypoint"))
		for i := range 50 {
			app := fmt.Sprint("app", i)
			name := app + ", namespace: " + ns
			text.WriteString(deployment(name, "") + strings.ReplaceAll(service(name)+authz(name, cart+principal(ns+"/sa/wp")), "cart", app))
		}
	}
	for b.Loop() {
		if found := judgeText(b, text.String(), false); len(found) > 0 {
			b.Fatal(found[0])
		}
	}
}
