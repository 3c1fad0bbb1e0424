package cli_test

import (
	"encoding/json"
	"fmt"
	"strings"
	"testing"

	ambitv1 "github.com/ambit-mesh/ambit/proto/ambit/v1"
)

func authorizationManifest(path, spec string) string {
	return manifest("AuthorizationPolicy", path, "", "spec: {"+spec+"}")
}

func serviceManifest(path string, n int, meta, spec string) string {
	return manifest("Service", path, meta, fmt.Sprintf("spec: {clusterIP: 10.96.0.%d, %s}", n, spec))
}

func deploymentManifest(path, labels, account string) string {
	return strings.Replace(manifest("Deployment", path, "", "spec: {template: {metadata: {labels: {"+labels+"}}, spec: {serviceAccountName: "+account+
		", containers: [{name: c, image: i, ports: [{name: http, containerPort: 8080}]}]}}}"), "apiVersion: v1", "apiVersion: apps/v1", 1)
}

// replicaManifest writes a pod of a Deployment, whose name is also its account and its label "app".
func replicaManifest(deployment string, n int, labels string) string {
	_, name, _ := strings.Cut(deployment, "/")
	pod := podManifest(fmt.Sprint(deployment, "-", n), "worker", n, "labels: {app: "+name+", pod-template-hash: abc, "+labels+"}"+captured+
		", generateName: p, ownerReferences: [{apiVersion: apps/v1, kind: ReplicaSet, name: "+name+"-abc, uid: u, controller: true}]")
	return strings.Replace(pod, fmt.Sprint("serviceAccountName: ", name, "-", n), "serviceAccountName: "+name, 1)
}

// waypointManifest writes the Gateway shop/waypoint, with what istiod makes for it.
var waypointManifest = manifest("Gateway", "shop/waypoint", "labels: {istio.io/waypoint-for: all}",
	"spec: {gatewayClassName: istio-waypoint, listeners: [{name: mesh, port: 15008, protocol: HBONE}]}, status: {addresses: [{value: 10.96.0.99}]}") +
	serviceManifest("shop/waypoint", 99, "labels: {gateway.istio.io/managed: istio.io-mesh-controller}", "selector: {gateway.networking.k8s.io/gateway-name: waypoint}, ports: [{port: 15008}]") +
	podManifest("shop/waypoint", "worker", 99, "labels: {gateway.istio.io/managed: istio.io-mesh-controller, gateway.networking.k8s.io/gateway-name: waypoint, istio.io/dataplane-mode: none}")

// busyShop has one of nearly everything that a path can meet.
var busyShop = ambientShop + waypointManifest +
	replicaManifest("shop/web", 1, "") + replicaManifest("shop/cart", 2, "version: v1") + replicaManifest("shop/cart", 3, "version: v2") +
	replicaManifest("shop/stock", 4, "") + replicaManifest("shop/db", 5, "") + podManifest("old/job", "worker", 6, "labels: {app: job}") +
	podManifest("shop/late", "worker", 7, "labels: {app: late}") +
	podManifest("shop/stuck", "worker", 8, "labels: {app: stuck}, annotations: {ambient.istio.io/redirection: pending}") +
	podManifest("edge/ingress", "worker", 9, "labels: {gateway.istio.io/managed: istio.io-gateway-controller, gateway.networking.k8s.io/gateway-name: ingress}") +
	strings.Replace(podManifest("old/orders", "worker", 10, `labels: {app: orders}, annotations: {sidecar.istio.io/status: "{}"}`), "name: c,", "name: istio-proxy,", 1) +
	serviceManifest("shop/cart", 1, "", "selector: {app: cart}, ports: [{name: http, port: 80, targetPort: 8080}, {name: admin, port: 90, targetPort: 9090}, {name: dns, port: 53, protocol: UDP}]") +
	serviceManifest("shop/stock", 2, "labels: {istio.io/use-waypoint: waypoint}", "selector: {app: stock}, ports: [{port: 80, targetPort: 8080}]") +
	serviceManifest("shop/empty", 3, "", "selector: {app: nobody}, ports: [{port: 80}]") +
	serviceManifest("shop/lost", 4, "labels: {istio.io/use-waypoint: gone}", "selector: {app: web}, ports: [{port: 80}]") +
	manifest("Service", "shop/db", "", "spec: {clusterIP: None, selector: {app: db}, ports: [{port: 5432, targetPort: 1}]}") +
	authorizationManifest("shop/cart", `selector: {matchLabels: {app: cart}}, rules: [{from: [{source: {namespaces: [bank]}}]},
		{from: [{source: {principals: [cluster.local/ns/shop/sa/web]}}], to: [{operation: {ports: ["8080", "90"]}}]}]`) +
	authorizationManifest("shop/canary", `selector: {matchLabels: {app: cart, version: v2}}, action: DENY, rules: [{from: [{source: {namespaces: [bank]}}]}]`) +
	authorizationManifest("shop/stock", `targetRefs: [{group: "", kind: Service, name: stock}, {group: "", kind: Service, name: lost}], rules: [{to: [{operation: {methods: [GET]}}]}]`) +
	authorizationManifest("shop/db", `selector: {matchLabels: {app: db}}, rules: [{from: [{source: {ipBlocks: [10.128.0.2/31]}}]}]`) +
	authorizationManifest("shop/typo", `selector: {matchLabels: {app: stokc}}, action: DENY, rules: [{}]`) +
	authorizationManifest("old/closed", "") +
	manifest("PeerAuthentication", "shop/strict", "", "spec: {selector: {matchLabels: {app: web}}, mtls: {mode: STRICT}}")

func TestCan(t *testing.T) {
	f := startFleet(t, 1, busyShop)
	const teller = "cluster.local/ns/bank/sa/teller"
	for _, c := range []struct {
		args   string
		status int
		texts  []string
	}{
		{"shop/web shop/cart:80", 0, []string{"Yes,", "port 8080, by mTLS as cluster.local/ns/shop/sa/web", "AuthorizationPolicy shop/cart rules[1]:"}},
		{"shop/web shop/cart:admin", 1, []string{"No,", "nearest miss: rules[1]", "ztunnel sees the pod's port, not the Service's 90"}},
		{"shop/web shop/cart", 0, []string{"on port 80.", "port 90: denied", "!53"}},
		{"shop/web shop/cart:53", 1, []string{"no such TCP port"}},
		{"shop/web shop/cart:8080", 1, []string{"no such TCP port", "give workload/shop/cart:8080"}},
		{"shop/web deploy/shop/cart", 0, []string{"on ports 90,8080."}},
		{"shop/web shop/empty:80", 1, []string{"has no endpoint"}},
		{"shop/web pod/shop/stock-4:15006", 1, []string{"is ztunnel's own"}},
		{"shop/web 192.0.2.1:443", 0, []string{"it leaves the mesh"}},
		{"pod/shop/cart-2 pod/shop/cart-2:1", 0, []string{"inside the pod"}},

		// Endpoints that differ, and addresses.
		{teller + " shop/cart:80", 1, []string{"Only in part", "denies it, by AuthorizationPolicy shop/canary", "No workload in the mesh has the identity"}},
		{"spiffe://other.example/ns/bank/sa/x pod/shop/cart-2:80", 1, []string{"only from the trust domain cluster.local"}},
		{"shop/cart shop/db:5432", 0, []string{"port 5432, by mTLS", "is headless"}},
		{"shop/web shop/db:5432", 1, []string{"the caller's address is 10.128.0.1"}},
		{teller + " shop/db:5432", 3, []string{"depends on an address that is not known"}},

		// Plaintext, and pods that are not as they should be.
		{"old/job shop/web:80", 1, []string{"in plaintext", "PeerAuthentication shop/strict requires mTLS"}},
		{"plaintext shop/stock:80", 0, []string{"skips the waypoint shop/waypoint"}},
		{"shop/web old/job:80", 0, []string{"in plaintext", "not in the mesh, so no policy is enforced"}},
		{"shop/late shop/web:80", 1, []string{"in plaintext", "should be in the mesh, but is not captured"}},
		{"shop/stuck shop/cart:80", 1, []string{"no ztunnel has accepted it"}},

		// Envoys.
		{"shop/web shop/stock:80", 3, []string{"Undecided", "1. to waypoint shop/waypoint", "an Envoy decides, by AuthorizationPolicy shop/stock", "by mTLS as cluster.local/ns/shop/sa/waypoint"}},
		{"shop/web shop/lost:80", 1, []string{"the waypoint shop/gone cannot be used"}},
		{"shop/web old/orders:80", 3, []string{"an Envoy decides, by AuthorizationPolicy old/closed"}},
		{"old/orders shop/web:80", 0, []string{"by mTLS as cluster.local/ns/old/sa/orders", "The caller is an Envoy"}},
		{"gateway/edge/ingress shop/stock:80", 0, []string{"by mTLS as cluster.local/ns/edge/sa/ingress", "A gateway skips the waypoint"}},

		// Names.
		{"web cart:80", 0, nil},
		{"-n shop deployment.apps/web svc/cart:http", 0, nil},
		{"10.128.0.1 10.96.0.1:80", 0, []string{"pod shop/web-1 can reach Service shop/cart"}},
		{"sa/shop/web cart.shop.svc.cluster.local:80", 0, nil},
		{"cluster.local/ns/shop/sa/web cart.shop:80", 0, nil},
		{"[::1] shop/cart", 2, []string{"there is no"}},
		{"shop/wbe shop/cart", 2, []string{"did you mean shop/web"}},
		{"shop/web shop/cart:grpc", 2, []string{`no TCP port named "grpc"`}},
		{"shop/web shop/cart:70000", 2, []string{"from 1 to 65535"}},
		{"shop/web shop/cart:", 2, []string{"NAME:PORT"}},
		{"shop/web plaintext", 2, []string{"nothing to call"}},
		{"shop/web", 2, []string{"give FROM and TO"}},
		{"a b --revision x", 2, []string{"needs --manifests"}},

		// Tables.
		{"--to shop/cart", 0, []string{"workload shop/web Service shop/cart 80 allowed", "!denied", "!old/job"}},
		{"--to shop/cart:90 --all", 0, []string{"plaintext Service shop/cart 90 denied", "!80"}},
		{"--from shop/web", 0, []string{"Service shop/stock 80 undecided shop/waypoint", "workload shop/cart 90,8080 allowed", "!shop/db"}},
		{"--from plaintext --to ns/shop", 0, []string{"workload shop/stock all allowed", "workload shop/late all allowed <none> it is not in the mesh", "!shop/web", "!old/"}},
		{"--from plaintext --to shop/cart", 0, []string{"No connection from a plaintext caller to Service shop/cart gets through."}},
	} {
		says(t, "can "+c.args+f.flag, c.status, c.texts...)
	}
	answer := decoded(t, says(t, "can shop/web shop/stock:80 -o json"+f.flag, 3), &ambitv1.CanAnswer{})
	if paths := answer.GetPaths(); len(paths) != 1 || len(paths[0].GetHops()) != 2 || paths[0].GetHops()[1].GetPort() != 8080 {
		t.Errorf("got %v, want one path through the waypoint to port 8080", answer)
	}
}

func TestCanFromManifests(t *testing.T) {
	apps := saved(t, ambientShop+deploymentManifest("shop/web", "app: web", "web")+deploymentManifest("shop/cart", "app: cart", "cart")+
		manifest("Service", "shop/cart", "", "spec: {selector: {app: cart}, ports: [{port: 80, targetPort: http}]}"))
	with := func(rules string) string {
		return " -n shop -f " + apps + " --manifests " + saved(t, authorizationManifest("cart", "selector: {matchLabels: {app: cart}}, rules: ["+rules+"]"))
	}
	onlyWeb := with("{from: [{source: {serviceAccounts: [shop/web]}}]}")
	says(t, "can web cart:80"+onlyWeb, 0, "port 8080, by mTLS")
	says(t, "can plaintext deployment/cart:http"+onlyWeb, 1, "which has no identity")
	says(t, "can web cart:80"+with("{to: [{operation: {methods: [GET]}}]}"), 1, "it uses methods, which ztunnel cannot check")
	says(t, "can web cart:80"+with(""), 1, "nothing is allowed by AuthorizationPolicy shop/cart")
	says(t, "can web cart:80"+with("{from: [{source: {ipBlocks: [10.0.0.0/8]}}]}"), 3, "an address that is not known", "!248.")
	says(t, "can web cart:80"+with("{from: [{source: {ipBlocks: [0.0.0.0/0]}}]}"), 0)
	says(t, "can web cart:80 -f "+saved(t, ""), 1, "empty")
	says(t, "can web cart:80 --server a:1"+onlyWeb, 2, "needs no server")

	expect := func(text string) string { return "can --expect " + saved(t, text) + onlyWeb }
	says(t, expect("- {from: web, to: 'cart:80', expect: allowed}\n- {from: [plaintext, cart], to: [cart], expect: denied}"), 0, "3 of 3 expectations met")
	// A port or a name that does not exist must not pass for a denial.
	wrong := expect("- {from: web, to: 'cart:81', expect: denied}\n- {from: wbe, to: cart, expect: denied}\n- {from: web, to: cart, expect: denied}")
	says(t, wrong, 1, ":1: web -> cart:81: expected denied, got unreachable", ":2: wbe -> cart: expected denied, got error", "did you mean", ":3:", "rules[0]", "0 of 3")
	var results []struct{ Got string }
	if err := json.Unmarshal([]byte(says(t, wrong+" -o json", 1).stdout.String()), &results); err != nil || fmt.Sprint(results) != "[{unreachable} {error} {allowed}]" {
		t.Errorf("got %v and %v", results, err)
	}
	for text, want := range map[string]string{
		"":                                     "expects nothing",
		"from: web":                            "must be a list",
		"- web":                                "must be a mapping",
		"- {from: web, to: cart}":              "needs from, to and one expect",
		"- {from: web, to: cart, expect: yes}": "must be allowed, denied",
		"- {from: a, to: b, port: 1, expect: denied}": `unknown field "port"`,
		"- {from: a, from: b, to: c, expect: denied}": "already defined",
		"- {from: '', to: cart, expect: denied}":      "names or lists of names",
	} {
		says(t, expect(text), 1, want)
	}
}

func TestAFileOfManyExpectationsIsAskedInParts(t *testing.T) {
	f := startFleet(t, 1, busyShop)
	var text strings.Builder
	for port := range 450 {
		fmt.Fprintf(&text, "- {from: shop/web, to: 'workload/shop/cart:%d', expect: denied}\n", 1+port)
	}
	says(t, "can --expect "+saved(t, text.String())+f.flag, 1, ":90: shop/web -> workload/shop/cart:90: expected denied, got allowed", "449 of 450")
}
