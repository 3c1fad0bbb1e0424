package cli_test

import (
	"testing"

	ambitv1 "github.com/ambit-mesh/ambit/proto/ambit/v1"
)

func TestExplainPod(t *testing.T) {
	const enabled = ", annotations: {ambient.istio.io/redirection: enabled}"
	peerAuth := func(path, meta, spec string) string {
		return manifest("PeerAuthentication", path, meta, "spec: {"+spec+"}")
	}
	f := startFleet(t, 2, manifest("Namespace", "shop", "labels: {istio.io/dataplane-mode: ambient, istio.io/use-waypoint: waypoint}", "")+
		podManifest("shop/cart", "worker-1", 1, "labels: {app: cart}"+enabled)+
		podManifest("shop/legacy", "worker-1", 2, "labels: {app: cart, istio.io/dataplane-mode: none}")+
		podManifest("shop/new", "worker-2", 3, "labels: {app: web, istio.io/use-waypoint: lost}, annotations: {ambient.istio.io/redirection: pending}")+
		podManifest("shop/bare", "worker-2", 4, "")+
		podManifest("shop/edge", "worker-2", 5, `labels: {app: web}, annotations: {ambient.istio.io/redirection: enabled, ambient.istio.io/bypass-inbound-capture: "true"}`)+
		manifest("Pod", "shop/classic", `labels: {app: web}, annotations: {sidecar.istio.io/status: "{}"}`,
			"spec: {nodeName: worker-2, initContainers: [{name: istio-init, image: i}], containers: [{name: c, image: i}, {name: istio-proxy, image: i}]}")+
		manifest("Pod", "shop/queued", "labels: {app: web}", "")+
		manifest("Service", "shop/cart", "", "spec: {clusterIP: 10.96.0.1, selector: {app: cart}, ports: [{port: 80, targetPort: 8080}]}")+
		manifest("Gateway", "shop/waypoint", "", "spec: {gatewayClassName: istio-waypoint, listeners: [{name: mesh, port: 15008, protocol: HBONE}]}, status: {addresses: [{value: 10.96.0.2}]}")+
		denyManifest("shop/no-admin", "cart", 9000)+
		manifest("AuthorizationPolicy", "istio-system/baseline", "", "spec: {rules: [{}]}")+
		manifest("AuthorizationPolicy", "shop/trial", `annotations: {istio.io/dry-run: "true"}`, "spec: {}")+
		manifest("AuthorizationPolicy", "other/unrelated", "", "spec: {}")+
		peerAuth("istio-system/default", "", "mtls: {mode: PERMISSIVE}")+
		peerAuth("shop/strict", `creationTimestamp: "2020-01-01T00:00:00Z"`, "mtls: {mode: STRICT}")+
		peerAuth("shop/later", "", "mtls: {mode: PERMISSIVE}"))
	liveProxy(t, f.replicas[1], "worker-1", "")

	says(t, "explain pod shop/cart"+f.flag, 0,
		"Pod shop/cart is in the mesh.", "Observed: captured, says the annotation", "worker-1 holds the latest config",
		"Waypoint: shop/waypoint is skipped: named by its namespace's label istio.io/use-waypoint, but it does not serve workload traffic",
		"cart.shop.svc.cluster.local 80:8080 shop/waypoint, named by",
		"shop/no-admin DENY yes its selector app=cart matches", "istio-system/baseline ALLOW yes it is in the root namespace",
		"shop/trial ALLOW no it is a dry run", "!unrelated", "(policy-not-enforced)",
		"shop/strict STRICT yes", "shop/later PERMISSIVE no PeerAuthentication shop/strict is older",
		"istio-system/default PERMISSIVE no PeerAuthentication shop/strict is narrower")
	says(t, "explain po legacy -n shop"+f.flag, 0,
		"is not in the mesh.", "Intended: none: pod opts out", "Observed: not captured", "shop/no-admin DENY yes", "None is enforced")
	says(t, "explain pod shop/new"+f.flag, 0,
		"is waiting for a ztunnel", "Intended: ambient", "Observed: pending, says the annotation", "worker-2 has no proxy connected",
		"shop/lost is skipped: named by its own label", "(waypoint-bypassed)", "!no-admin")
	says(t, "explain pod shop/bare"+f.flag, 0, "!shop/no-admin DENY", "(unlabelled-workload)", "should be in the mesh, but is not captured")
	says(t, "explain pod shop/queued"+f.flag, 0, "not scheduled", "it has no IP yet")
	says(t, "explain pod shop/edge"+f.flag, 0, "is in the mesh.", "None is enforced on plaintext callers")
	says(t, "explain pod shop/classic"+f.flag, 0, "is in the mesh, through a sidecar", "Observed: unknown", "given policies by istiod", "!None is enforced")

	broken := []*ambitv1.ObservedPod{{Uid: "cart", Intended: ambitv1.Enrollment_AMBIENT, State: ambitv1.ObservedPod_BROKEN, Detail: "its rules are gone"}}
	agents := " --agent " + fakeAgent(t, &ambitv1.ObservedPods{Node: "worker-1", Ztunnels: 1, ServerConnected: true, Pods: broken}) +
		" --agent " + fakeAgent(t, &ambitv1.ObservedPods{Node: "worker-2"})
	says(t, "explain pod shop/cart"+f.flag+agents, 0, "has broken capture", "Observed: broken, says the agent: its rules are gone", "shop/no-admin DENY yes")
	x := decoded(t, says(t, "explain pod shop/cart -o json"+f.flag+agents, 0), &ambitv1.ExplainPodResponse{})
	if c := x.GetCapture(); c.GetSource() != ambitv1.Capture_SOURCE_AGENT || c.GetState() != ambitv1.ObservedPod_BROKEN {
		t.Errorf("got the capture %v, want the agent's word", c)
	}
	says(t, "explain pod shop/cart --agent "+hangsUp(t)+f.flag, 0, "says the annotation", "could not ask agent")

	for _, slip := range []string{"shop/crat", "shop/ca", "default/cart"} {
		says(t, "explain pod "+slip+f.flag, 1, "there is no unfinished pod", "did you mean shop/cart")
	}
}

func TestExplainOtherKinds(t *testing.T) {
	f := startFleet(t, 1, busyShop)
	for args, texts := range map[string][]string{
		"pod shop/waypoint": {"is in the mesh, as a waypoint", "!not in the mesh", "AuthorizationPolicy shop/stock ALLOW this pod, on calls to Service shop/stock"},
		"pod edge/ingress":  {"is in the mesh, as a gateway", "calls with its own identity"},
		"pod old/job":       {"old/closed allows nothing yes"},
		"pod shop/stock-4":  {"shop/stock ALLOW the waypoint shop/waypoint, on calls to Service shop/stock", "shop/typo DENY it selects app=stokc, and the pod has app=stock", "!shop/db"},
		"pod shop/cart-2":   {"shop/canary DENY it selects version=v2, and the pod has version=v1"},

		"deployment shop/cart":        {"Workload shop/cart is in the mesh, with 2 pods.", "shop/cart 2/2 ztunnel", "Pod shop/cart-2 is in the mesh."},
		"deploy/cart -n shop":         {"with 2 pods"},
		"10.128.0.5":                  {"10.128.0.5 is the address of pod shop/db-5.", "Pod shop/db-5 is in the mesh."},
		"ip 10.96.0.1":                {"is an address of Service shop/cart", "80:8080,90:9090"},
		"svc shop/stock":              {"Waypoint: shop/waypoint, named by its own label", "Arrives as: cluster.local/ns/shop/sa/waypoint", "shop/stock ALLOW the waypoint shop/waypoint"},
		"service shop/lost":           {"its waypoint cannot be used", "(waypoint-unavailable)"},
		"empty.shop.svc":              {"Service shop/empty has no endpoint."},
		"ns old":                      {"has 2 pods, of which 1 in the mesh", "old/closed allows nothing covers 2 pods here", "old/job 1/1 none <none> label the pod"},
		"ap old/closed":               {"covers 2 pods, and is enforced for only 1", "Effect: allows nothing", "nothing: it is not in the mesh", "its Envoy, a sidecar"},
		"policy shop/cart":            {"covers 2 pods, and is enforced", "rules[1]: ports [8080, 90]; principals [cluster.local/ns/shop/sa/web]"},
		"policy typo":                 {"covers no workload", "Nearly: shop/stock: it selects app=stokc"},
		"policy shop/stock":           {"is enforced by the Envoy of the waypoint shop/waypoint.", "nothing: the waypoint shop/gone"},
		"peerauthentications/strict":  {"Effect: STRICT", "shop/web 1/1 ztunnel"},
		"serviceaccount shop/cart":    {"is the account of 2 pods"},
		"gateway shop/waypoint":       {"as a waypoint"},
		"namespace shop -o json":      {`"object": "Namespace shop"`},
		"statefulset shop/db -o yaml": {"identity: cluster.local/ns/shop/sa/db"},
	} {
		says(t, "explain "+args+f.flag, 0, texts...)
	}
	says(t, "explain svc shop/crat"+f.flag, 1, "there is no Service shop/crat; did you mean shop/cart?")
	says(t, "explain ap shop/crat"+f.flag, 1, "did you mean shop/cart?")
	says(t, "explain 192.0.2.1"+f.flag, 1, "no workload or service has the address")
	says(t, "explain deployment"+f.flag, 2, "NAMESPACE/NAME")
}
