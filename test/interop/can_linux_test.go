package interop

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"net/netip"
	"os"
	"os/exec"
	"slices"
	"strings"
	"testing"
	"time"

	"google.golang.org/protobuf/encoding/protojson"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/ambit-mesh/ambit/cache/ztunnel"
	"github.com/ambit-mesh/ambit/internal/analysis/reach"
	"github.com/ambit-mesh/ambit/internal/testkit/nodetest"
	ambitv1 "github.com/ambit-mesh/ambit/proto/ambit/v1"
)

var gateways = schema.GroupVersionResource{Group: "gateway.networking.k8s.io", Version: "v1", Resource: "gateways"}

// A shop is a small mesh to ask about. Each pod answers on three ports.
type shop struct {
	*mesh
	rand *rand.Rand
	pods []*pod
	// vips has the address of each service, by the name that "ambit can" is given.
	vips map[string]netip.Addr
	// waypoint stands where an Envoy would. It runs behind ztunnel and relays nothing, so
	// a call that is sent to it lands there.
	waypoint *pod
}

var podPorts = []uint16{8080, 9090, 7070}

func pick[T any](r *rand.Rand, choices ...T) T { return choices[r.IntN(len(choices))] }

func newShop(t *testing.T) *shop {
	m := meshWith(t, ambitCA)
	s := &shop{mesh: m, rand: rand.New(rand.NewPCG(1, 0)), vips: map[string]netip.Addr{}, waypoint: m.a.runPod(t, "shop", "waypoint").report(t)}
	for i, path := range []string{"shop/db", "shop/web", "shop/cache", "shop/edge", "guest/x", "guest/z", "plain/outsider", "plain/legacy"} {
		namespace, name, _ := strings.Cut(path, "/")
		p := []*node{m.a, m.b}[i%2].runPod(t, namespace, name).report(t)
		for _, port := range podPorts[1:] {
			p.Netns.Serve(t, name, nodetest.Socket{}, port)
		}
		s.pods = append(s.pods, p)
	}
	m.patch(t, pods, "shop", "db", `{"metadata": {"labels": {"tier": "data"}}}`)
	m.patch(t, pods, "shop", "edge", `{"metadata": {"labels": {"tier": "data"}}}`)
	m.patch(t, pods, "shop", "waypoint", `{"metadata": {"labels": {"gateway.networking.k8s.io/gateway-name": "waypoint"}}}`)

	const ports = "ports: [{name: a, port: 80, targetPort: 8080}, {name: b, port: 8080, targetPort: 9090}]"
	for i, service := range []string{
		"shop/db: selector: {app: db}, " + ports,
		"shop/web: selector: {app: web}, " + ports,
		"shop/data: selector: {tier: data}, " + ports,
		"shop/local: selector: {app: cache}, internalTrafficPolicy: Local, " + ports,
		"shop/named: selector: {app: web}, ports: [{name: a, port: 80, targetPort: absent}, {name: b, port: 8080}]",
		"shop/empty: selector: {app: nobody}, " + ports,
		"guest/x: selector: {app: x}, " + ports,
		"plain/legacy: selector: {app: legacy}, " + ports,
	} {
		path, spec, _ := strings.Cut(service, ": ")
		namespace, name, _ := strings.Cut(path, "/")
		s.vips["service/"+path] = netip.AddrFrom4([4]byte{10, 96, 0, byte(100 + i)})
		m.create(t, services, namespace, "{apiVersion: v1, kind: Service, metadata: {name: %s}, spec: {clusterIP: %s, %s}}", name, s.vips["service/"+path], spec)
	}
	m.create(t, serviceEntries, "shop", `{apiVersion: networking.istio.io/v1, kind: ServiceEntry, metadata: {name: cache}, spec: {hosts: [cache.example],
		addresses: [198.51.100.9], ports: [{name: tcp, number: 80, targetPort: 7070, protocol: TCP}], resolution: STATIC, workloadSelector: {labels: {app: cache}}}}`)
	s.vips["cache.example"] = netip.MustParseAddr("198.51.100.9")

	m.create(t, services, "shop", `{apiVersion: v1, kind: Service, metadata: {name: waypoint, labels: {gateway.istio.io/managed: istio.io-mesh-controller}},
		spec: {clusterIP: 10.96.0.99, selector: {app: waypoint}, ports: [{port: 15008}]}}`)
	m.create(t, gateways, "shop", `{apiVersion: gateway.networking.k8s.io/v1, kind: Gateway, metadata: {name: waypoint, labels: {istio.io/waypoint-for: all},
		annotations: {ambient.istio.io/waypoint-inbound-binding: NONE/8080}}, spec: {gatewayClassName: istio-waypoint, listeners: [{name: mesh, port: 15008, protocol: HBONE}]}}`)
	m.patch(t, gateways, "shop", "waypoint", `{"status": {"addresses": [{"type": "Hostname", "value": "waypoint.shop.svc.cluster.local"}]}}`, "status")
	m.wait(t, "gateway", "shop/waypoint")
	for _, p := range append(s.pods, s.waypoint) {
		if p.namespace != "plain" {
			p.awaitRedirection(t, "enabled")
		}
		m.wait(t, "pod", p.namespace+"/"+p.name)
	}
	m.wait(t, "serviceentry", "shop/cache")
	m.wait(t, "service", "shop/waypoint")
	return s
}

func (s *shop) randomSource() string {
	p := pick(s.rand, s.pods...)
	ip := pick(s.rand, p.IPs[:]...)
	block, _ := ip.Prefix(ip.BitLen() - pick(s.rand, 0, 1, 16))
	field, value, _ := strings.Cut(pick(s.rand,
		fmt.Sprintf("principals: cluster.local/ns/%s/sa/%s", p.namespace, p.name), "principals: cluster.local/ns/"+p.namespace+"/*", "principals: */sa/"+p.name,
		"principals: *", "namespaces: "+p.namespace, "namespaces: gu*", "serviceAccounts: "+p.namespace+"/"+p.name, "ipBlocks: "+block.String()), ": ")
	if s.rand.IntN(4) == 0 {
		field = "not" + strings.ToUpper(field[:1]) + field[1:]
	}
	return fmt.Sprintf("{source: {%s: [%q]}}", field, value)
}

func (s *shop) randomRule() string {
	var parts []string
	if n := s.rand.IntN(3); n > 0 {
		parts = append(parts, "from: ["+strings.Join([]string{s.randomSource(), s.randomSource()}[:n], ", ")+"]")
	}
	port := pick(s.rand, 8080, 9090, 7070, 80)
	parts = append(parts, pick(s.rand, "", "", fmt.Sprintf(`to: [{operation: {ports: ["%d"]}}]`, port), fmt.Sprintf(`to: [{operation: {notPorts: ["%d"]}}]`, port),
		fmt.Sprintf(`to: [{operation: {ports: ["%d"], methods: [GET]}}]`, port),
		fmt.Sprintf(`when: [{key: destination.ip, %s: [%q]}]`, pick(s.rand, "values", "notValues"), pick(s.rand, pick(s.rand, s.pods...).IPs[:]...))))
	return "{" + strings.Trim(strings.Join(parts, ", "), ", ") + "}"
}

// shuffle applies random policies and labels, for the length of a test.
func (s *shop) shuffle(t *testing.T) {
	r := s.rand
	var policies []policy
	selector := func() string {
		return "selector: {matchLabels: {" + pick(r, "app: db", "app: web", "app: cache", "tier: data", "app: x", "app: legacy") + "}}, "
	}
	for range 1 + r.IntN(4) {
		rules := []string{s.randomRule(), s.randomRule(), s.randomRule()}[:1+r.IntN(3)]
		action := pick(r, "ALLOW", "ALLOW", "DENY")
		if action == "DENY" {
			rules = rules[:1]
		}
		policies = append(policies, policy{authorizations, pick(r, "shop", "shop", "shop", "guest", "istio-system", "plain"),
			fmt.Sprintf("{%saction: %s, rules: [%s]}", pick(r, "", selector(), selector()), action, strings.Join(rules, ", "))})
	}
	for range r.IntN(3) {
		mode := func() string { return pick(r, "STRICT", "STRICT", "PERMISSIVE", "UNSET") }
		policies = append(policies, policy{peerAuths, pick(r, "shop", "shop", "istio-system", "guest"), pick(r, "{mtls: {mode: "+mode()+"}}",
			fmt.Sprintf(`{%smtls: {mode: %s}, portLevelMtls: {"%d": {mode: %s}}}`, selector(), mode(), pick(r, podPorts...), pick(r, "STRICT", "PERMISSIVE")))})
	}
	if r.IntN(3) == 0 { // with it, calls fail while the waypoint is lost
		policies = append(policies, policy{authorizations, "shop", `{targetRefs: [{group: "", kind: Service, name: db}], rules: [{to: [{operation: {methods: [GET]}}]}]}`})
	}
	s.apply(t, policies...)

	set := func(resource schema.GroupVersionResource, name, field, key, value string) {
		change := func(value string) {
			_, err := s.api(resource, "shop").Patch(s.t.Context(), name, "application/merge-patch+json",
				fmt.Appendf(nil, `{"metadata": {%q: {%q: %s}}}`, field, key, value), metav1.PatchOptions{})
			must(t, err)
			s.wait(t, resource.Resource, "shop/"+name)
		}
		change(`"` + value + `"`)
		t.Cleanup(func() { change("null") })
	}
	if r.IntN(2) == 0 {
		set(services, pick(r, "db", "db", "web"), "labels", "istio.io/use-waypoint", pick(r, "waypoint", "waypoint", "gone"))
	}
	if r.IntN(3) == 0 {
		set(pods, pick(r, "db", "web"), "labels", "istio.io/use-waypoint", "waypoint")
	}
	if r.IntN(4) == 0 && ztunnel.ReleaseOf(os.Getenv("ZTUNNEL_VERSION")) >= ztunnel.Passthrough { // calls to this pod then lose their identity
		s.create(t, serviceEntries, "guest", `{apiVersion: networking.istio.io/v1, kind: ServiceEntry, metadata: {name: over}, spec: {hosts: [over.example],
			addresses: [%s], ports: [{name: tcp, number: 8080, protocol: TCP}], resolution: NONE}}`, pick(r, s.pods[:4]...).IPs[0])
		s.wait(t, "serviceentry", "guest/over")
		t.Cleanup(func() {
			must(t, s.api(serviceEntries, "guest").Delete(s.t.Context(), "over", metav1.DeleteOptions{}))
			s.wait(t, "serviceentry", "guest/over", "--deleted")
		})
	}
}

// randomCall returns a caller, and a target both as "ambit can" takes it and as an address.
func (s *shop) randomCall() (from *pod, target string, address netip.AddrPort) {
	from, to := pick(s.rand, s.pods...), pick(s.rand, s.pods...)
	port := pick(s.rand, podPorts...)
	switch kind := s.rand.IntN(5); {
	case kind < 2 && from.namespace != "plain": // the nodes have no kube-proxy
		names := make([]string, 0, len(s.vips))
		for name := range s.vips {
			names = append(names, name)
		}
		slices.Sort(names)
		name, port := pick(s.rand, append(names, "service/shop/db", "service/shop/web", "service/shop/data")...), pick[uint16](s.rand, 80, 80, 80, 8080, 8080, 9090)
		return from, fmt.Sprintf("%s:%d", name, port), netip.AddrPortFrom(s.vips[name], port)
	case kind < 4:
		return from, fmt.Sprintf("pod/%s/%s:%d", to.namespace, to.name, port), netip.AddrPortFrom(to.IPs[0], port)
	default:
		address = netip.AddrPortFrom(pick(s.rand, to.IPs[:]...), port)
		return from, address.String(), address
	}
}

// can runs "ambit can", and checks that its exit status is its verdict's.
func (s *shop) can(t *testing.T, from *pod, target string) *ambitv1.CanAnswer {
	cmd := exec.Command(s.ambit, "can", "pod/"+from.namespace+"/"+from.name, target, "-o", "json", "--server", s.xdsAddr)
	out, err := cmd.Output()
	answer := &ambitv1.CanAnswer{}
	if exit, ok := errors.AsType[*exec.ExitError](err); protojson.Unmarshal(out, answer) != nil && ok {
		t.Fatalf("%v: %s", cmd, exit.Stderr)
	}
	want := map[ambitv1.Verdict]int{ambitv1.Verdict_VERDICT_ALLOWED: -1, ambitv1.Verdict_VERDICT_UNDECIDED: 2}[answer.GetVerdict()] + 1
	if got := cmd.ProcessState.ExitCode(); got != want {
		t.Errorf("%v: the status is %d for %v", cmd, got, answer.GetVerdict())
	}
	return answer
}

// agrees makes a call, and compares where it lands, and as whom, with an answer. It returns the outcome in a word or two.
func (s *shop) agrees(from *pod, address netip.AddrPort, answer *ambitv1.CanAnswer) (outcome string, err error) {
	// hops has the first hop of each path that gets that far, by the listener which it reaches.
	hops, mayFail, before := map[string]*ambitv1.CanHop{}, false, map[*pod]int{}
	for _, path := range answer.GetPaths() {
		if len(path.GetHops()) == 0 || path.GetHops()[0].GetVerdict() == ambitv1.Verdict_VERDICT_DENIED {
			mayFail = true
			continue
		}
		hop := path.GetHops()[0]
		hops[fmt.Sprintf("%s:%d", hop.GetTo()[strings.LastIndexByte(hop.GetTo(), '/')+1:], hop.GetPort())] = hop
	}
	for _, p := range append(s.pods, s.waypoint) {
		if slices.ContainsFunc(podPorts, func(port uint16) bool { return hops[fmt.Sprintf("%s:%d", p.name, port)] != nil }) {
			before[p] = tunnelled(from, p)
		}
	}
	conn, landing, err := from.Dial(nodetest.Call{To: address, Timeout: 8 * time.Second})
	switch {
	case errors.Is(err, os.ErrDeadlineExceeded):
		return "", fmt.Errorf("the call hung: %w", err)
	case err != nil && !mayFail:
		return "", fmt.Errorf("the call failed: %w", err)
	case err != nil:
		return reach.Word(answer.GetVerdict()), nil
	}
	defer conn.Close()
	hop := hops[landing.Listener]
	if hop == nil {
		return "", fmt.Errorf("the call landed at %s", landing.Listener)
	}
	for p, n := range before {
		if strings.HasPrefix(landing.Listener, p.name+":") && (tunnelled(from, p) > n) != (hop.GetIdentity() != "") {
			return "", fmt.Errorf("the call to %s did not arrive as %q", p.name, hop.GetIdentity())
		}
	}
	switch {
	case strings.HasPrefix(landing.Listener, "waypoint:"):
		return "sent to the waypoint", nil
	case answer.GetVerdict() != ambitv1.Verdict_VERDICT_ALLOWED && answer.GetVerdict() != ambitv1.Verdict_VERDICT_PARTIAL:
		return "", fmt.Errorf("the call landed at %s", landing.Listener)
	case hop.GetIdentity() == "":
		return "allowed in plaintext", nodetest.Echo(conn)
	default:
		return "allowed by mTLS", nodetest.Echo(conn)
	}
}

func TestCanAgreesWithTraffic(t *testing.T) {
	const rounds, calls = 30, 25
	s, outcomes := newShop(t), map[string]int{}
	for round := range rounds {
		t.Run(fmt.Sprint(round), func(t *testing.T) {
			s.shuffle(t)
			for range calls {
				from, target, address := s.randomCall()
				answer := s.can(t, from, target)
				outcome, err := s.agrees(from, address, answer)
				if outcomes[outcome]++; err != nil {
					t.Errorf("%s to %s: %v, but ambit can says:\n%s", from.name, target, err, protojson.Format(answer))
				}
			}
		})
	}
	t.Logf("%d calls: %v", rounds*calls, outcomes)
	for _, outcome := range []string{"allowed by mTLS", "allowed in plaintext", "denied", "unreachable", "sent to the waypoint"} {
		if outcomes[outcome] < 10 {
			t.Errorf("only %d calls were %s, so the test shows too little", outcomes[outcome], outcome)
		}
	}
}
