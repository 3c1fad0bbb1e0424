package cli_test

import (
	"testing"

	"google.golang.org/protobuf/proto"

	ambitv1 "github.com/ambit-mesh/ambit/proto/ambit/v1"
	"github.com/ambit-mesh/ambit/proto/istio/security"
	"github.com/ambit-mesh/ambit/proto/istio/workload"
)

func TestGetPrints(t *testing.T) {
	s := startStub(t, "127.0.0.1:0", map[string]proto.Message{
		"uid-1": &workload.Workload{Namespace: "web", Name: "cart", Node: "a\x1b[2J\n"},
		"uid-2": &workload.Workload{
			Namespace: "shop", Name: "cart", Addresses: [][]byte{{10, 0, 0, 1}}, TunnelProtocol: workload.TunnelProtocol_HBONE,
			Services: map[string]*workload.PortList{"shop/cart.shop.svc.cluster.local": {}},
		},
		"shop/h": &workload.Service{
			Namespace: "shop", Name: "cart", Hostname: "h", Ports: []*workload.Port{{ServicePort: 80, TargetPort: 8080}},
			Addresses: []*workload.NetworkAddress{{Address: []byte{10, 96, 0, 0}, Length: new(uint32(24))}},
		},
		"shop/deny": &security.Authorization{Namespace: "shop", Name: "deny", Action: security.Action_DENY, DryRun: true},
		"u":         &ambitv1.Enrollment{Namespace: "shop", Name: "cart", Mode: ambitv1.Enrollment_AMBIENT, Reason: "a <b>"},
	})
	const webCart = "- name: cart\n  namespace: web\n  node: \"a\\e[2J\\n\"\n"
	for _, tc := range []struct {
		line           string
		code           int
		stdout, stderr string
		node           string
	}{
		{line: "workloads -A", stdout: `NAMESPACE   NAME   ADDRESSES   NODE         STATUS    PROTOCOL   WAYPOINT   SERVICES    POLICIES
shop        cart   10.0.0.1    <none>       HEALTHY   HBONE      <none>     shop/cart   shop/deny
web         cart   <none>      a\x1b[2J\n   HEALTHY   TCP        <none>     <none>      shop/deny (not enforced by ztunnel)
`},
		{line: "service cart", stdout: `NAMESPACE   NAME   HOSTNAME   ADDRESSES      PORTS     WAYPOINT
shop        cart   h          10.96.0.0/24   80:8080   <none>
`},
		{line: "svc h", stdout: `NAMESPACE   NAME   HOSTNAME   ADDRESSES      PORTS     WAYPOINT
shop        cart   h          10.96.0.0/24   80:8080   <none>
`},
		{line: "policy --node n1", node: "n1", stdout: `NAMESPACE   NAME   ACTION                  SCOPE    RULES
shop        deny   DENY(nothing,dry-run)   GLOBAL   0
`},
		{line: "enrollments -o json", node: "*", stdout: `[
  {
    "name": "cart",
    "namespace": "shop",
    "mode": "AMBIENT",
    "reason": "a <b>"
  }
]
`},
		{line: "workload web/cart -o yaml", stdout: webCart},
		{line: "workload uid-1 -o yaml", stdout: webCart},
		{line: "workload cart -n web -o yaml", stdout: webCart},
		{line: "services -n web -o json", stdout: "[]\n"},
		{line: "services -n web", stderr: `No services found in namespace "web"`},
		{line: "workload nope -o json", code: 1, stderr: `workload "nope" not found`},
		{line: "workloads --token-file token", code: 2, stderr: "never sent in plaintext"},
	} {
		t.Run(tc.line, func(t *testing.T) {
			invoke(t, "get "+tc.line+" --server "+s.addr).expect(t, tc.code, tc.stdout, tc.stderr)
			s.mu.Lock()
			defer s.mu.Unlock()
			if s.lastNode != tc.node {
				t.Errorf("asked as node %q, want %q", s.lastNode, tc.node)
			}
		})
	}
}

func TestGetWithoutAnAnswer(t *testing.T) {
	s := startStub(t, "127.0.0.1:0", nil)
	s.mu.Lock()
	s.silent = true
	s.mu.Unlock()
	invoke(t, "get workloads --timeout 50ms --server "+s.addr).expect(t, 1, "", "within 50ms")
	s.stop()
	invoke(t, "get workloads --server "+s.addr).expect(t, 1, "", "no server is listening at "+s.addr)
	invoke(t, "get workloads -w --server "+s.addr).expect(t, 1, "", "no server is listening")
}

func TestGetWatchSurvivesARestart(t *testing.T) {
	a, c := &workload.Workload{Name: "a"}, &workload.Workload{Name: "c"}
	s := startStub(t, "127.0.0.1:0", map[string]proto.Message{"a": a, "b": &workload.Workload{Name: "b"}})
	in := invoke(t, "get workloads -w -o json --server "+s.addr)
	in.stdout.await(t, `"b"`)
	s.set("b", &workload.Workload{Name: "b", Node: "n"})
	in.stdout.await(t, "MODIFIED")
	s.stop()
	in.stderr.await(t, "reconnecting")
	startStub(t, s.addr, map[string]proto.Message{"a": a, "c": c})
	in.stderr.await(t, "reconnected")
	in.interrupt()
	in.expect(t, 0, `{"type":"ADDED","object":{"name":"a"}}
{"type":"ADDED","object":{"name":"b"}}
{"type":"MODIFIED","object":{"name":"b","node":"n"}}
{"type":"DELETED","object":{"name":"b","node":"n"}}
{"type":"ADDED","object":{"name":"c"}}
`, "")
}
