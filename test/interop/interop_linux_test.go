package interop

import (
	"errors"
	"fmt"
	"net/netip"
	"os"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/ambit-mesh/ambit/internal/testkit/nodetest"
	"github.com/ambit-mesh/ambit/internal/testkit/proctest"
	"github.com/ambit-mesh/ambit/internal/testkit/xdstest"
)

var vip = netip.MustParseAddrPort("10.96.0.80:80")

func (p *pod) port(family int) netip.AddrPort { return netip.AddrPortFrom(p.IPs[family], 8080) }

// call makes one connection, which must land at the pod "to" and carry data.
func (p *pod) call(address netip.AddrPort, to *pod) error {
	conn, landing, err := p.Dial(nodetest.Call{To: address, Timeout: 8 * time.Second})
	if err != nil {
		return fmt.Errorf("%s to %v: %w", p.name, address, err)
	}
	defer conn.Close()
	if want := to.name + ":8080"; landing.Listener != want {
		return fmt.Errorf("%s to %v landed at %s, want %s", p.name, address, landing.Listener, want)
	}
	return nodetest.Echo(conn)
}

// tunnelled counts the connections from one pod to another that the second's
// ztunnel has accepted over mTLS, with the first's identity.
func tunnelled(from, to *pod) (total int) {
	text, _ := to.node.get("15020/metrics") // without them the count is 0
	for line := range strings.Lines(text) {
		has := func(words string) bool { return strings.Contains(line, words) }
		if has("istio_tcp_connections_opened_total{") && has(`reporter="destination"`) && has(`connection_security_policy="mutual_tls"`) &&
			has(`source_principal="spiffe://cluster.local/ns/`+from.namespace+`/sa/`+from.name+`"`) && has(`destination_workload="`+to.name+`"`) {
			n, _ := strconv.Atoi(strings.TrimSpace(line[strings.LastIndexByte(line, ' '):]))
			total += n
		}
	}
	return total
}

// callOver is call, and checks whether the connection went over mTLS.
func (p *pod) callOver(mTLS bool, address netip.AddrPort, to *pod) error {
	before := tunnelled(p, to)
	if err := p.call(address, to); err != nil {
		return err
	}
	if got := tunnelled(p, to) > before; got != mTLS {
		return fmt.Errorf("%s to %v: mTLS is %v, want %v", p.name, address, got, mTLS)
	}
	return nil
}

func refused(err error) error {
	if err == nil {
		return errors.New("the connection went through")
	}
	return nil
}

// underTraffic disturbs the mesh while one pod keeps calling another, and keeps
// one connection open throughout. None may fail.
func underTraffic(t *testing.T, from, to *pod, disturb func()) {
	t.Helper()
	open, _, err := from.Dial(nodetest.Call{To: vip})
	must(t, err)
	defer open.Close()
	stop, result := make(chan struct{}), make(chan error, 1)
	before, calls := tunnelled(from, to), 0
	go func() {
		for ; calls < 20_000; calls++ {
			select {
			case <-stop:
				result <- nil
				return
			case <-time.After(5 * time.Millisecond):
			}
			if err := from.call(vip, to); err != nil {
				result <- err
				return
			}
		}
		result <- errors.New("the disturbance outlasted the traffic")
	}()
	func() {
		defer close(stop)
		time.Sleep(300 * time.Millisecond)
		disturb()
		time.Sleep(2 * time.Second)
	}()
	must(t, errors.Join(<-result, nodetest.Echo(open)))
	if n := tunnelled(from, to) - before; n < calls {
		t.Errorf("only %d of %d connections went over mTLS", n, calls)
	}
	t.Logf("%d connections, all over mTLS and none failed", calls)
}

func TestStockZtunnel(t *testing.T) {
	for _, ca := range []authority{ambitCA, istiodCA} {
		t.Run(string(ca)+" is the CA", func(t *testing.T) { testStockZtunnel(t, newMesh(t, ca)) })
	}
}

func testStockZtunnel(t *testing.T, m *mesh) {
	servers := []*proctest.Process{m.server}
	caller, outsider := m.a.runPod(t, "shop", "caller").report(t), m.a.runPod(t, "plain", "outsider").report(t)
	web, far := m.b.runPod(t, "shop", "web").report(t), m.b.runPod(t, "shop", "far").report(t)
	m.create(t, services, "shop", `{apiVersion: v1, kind: Service, metadata: {name: web},
		spec: {clusterIP: %s, selector: {app: web}, ports: [{port: 80, targetPort: 8080}]}}`, vip.Addr())
	label := func(t *testing.T, value string) {
		m.patch(t, namespaces, "", "shop", `{"metadata": {"labels": {"istio.io/dataplane-mode": `+value+`}}}`)
	}
	// Each step builds on the one before.
	step := func(name string, f func(*testing.T)) {
		if !t.Run(name, f) {
			t.FailNow()
		}
	}
	eventually := xdstest.Eventually

	step("running pods talk mTLS once their namespace is labelled", func(t *testing.T) {
		must(t, caller.callOver(false, web.port(0), web))
		label(t, `"ambient"`)
		for _, p := range []*pod{caller, web, far} {
			p.awaitRedirection(t, "enabled")
		}
		for _, address := range []netip.AddrPort{web.port(0), web.port(1), vip} {
			eventually(t, func() error { return caller.callOver(true, address, web) })
		}
	})
	step("a DENY policy takes effect on its own node only, and lifts", func(t *testing.T) {
		m.create(t, authorizations, "shop", `{apiVersion: security.istio.io/v1, kind: AuthorizationPolicy, metadata: {name: no-caller},
			spec: {action: DENY, selector: {matchLabels: {app: web}}, rules: [{from: [{source: {principals: [cluster.local/ns/shop/sa/caller]}}]}]}}`)
		eventually(t, func() error { return refused(caller.call(vip, web)) })
		must(t, errors.Join(far.callOver(true, vip, web), caller.callOver(true, far.port(0), far)))
		_, here := m.b.holdings(t)
		if _, there := m.a.holdings(t); len(there) > 0 || !slices.Equal(here, []string{"no-caller"}) {
			t.Errorf("node-a holds %v and node-b %v", there, here)
		}
		must(t, m.api(authorizations, "shop").Delete(t.Context(), "no-caller", metav1.DeleteOptions{}))
		eventually(t, func() error { return caller.callOver(true, vip, web) })
	})
	step("STRICT refuses plaintext, and lifts", func(t *testing.T) {
		must(t, outsider.call(web.port(0), web))
		m.create(t, peerAuths, "shop", "{apiVersion: security.istio.io/v1, kind: PeerAuthentication, metadata: {name: strict}, spec: {mtls: {mode: STRICT}}}")
		eventually(t, func() error { return refused(outsider.call(web.port(0), web)) })
		must(t, caller.callOver(true, vip, web))
		must(t, m.api(peerAuths, "shop").Delete(t.Context(), "strict", metav1.DeleteOptions{}))
		eventually(t, func() error { return outsider.call(web.port(0), web) })
	})
	step("the first connection of a pod with no IP in its status works", func(t *testing.T) {
		early := m.a.runPod(t, "shop", "early")
		must(t, errors.Join(early.callOver(true, vip, web), early.callOver(true, far.port(0), far)))
	})
	step("ambit is killed, and then stopped, under traffic", func(t *testing.T) {
		underTraffic(t, caller, web, func() {
			for _, signal := range []os.Signal{os.Kill, syscall.SIGTERM} {
				m.server.Signal(signal)
				time.Sleep(time.Second)
				m.startServer(t)
				servers = append(servers, m.server)
				later := m.b.runPod(t, "shop", fmt.Sprint("later", len(servers))).report(t)
				eventually(t, func() error { return caller.callOver(true, later.port(0), later) })
			}
		})
	})
	step("the agents are killed and restarted under traffic", func(t *testing.T) {
		underTraffic(t, caller, web, func() {
			for _, n := range []*node{m.a, m.b} {
				n.agent.Signal(os.Kill)
				n.startAgent(t)
				n.awaitReady(t, "15021/healthz/ready")
			}
		})
	})
	step("rules that are deleted by hand return", func(t *testing.T) {
		caller.Run(t, "nft", "flush", "ruleset")
		eventually(t, func() error { return caller.callOver(true, far.port(0), far) })
	})
	step("an on-demand ztunnel holds only what it talks to", func(t *testing.T) {
		m.a.ztunnel.Signal(os.Kill)
		m.a.startZtunnel(t, "XDS_ON_DEMAND=true", "ISTIO_META_DNS_CAPTURE=false")
		holds := func(want string) {
			t.Helper()
			workloads, _ := m.a.holdings(t)
			if got := fmt.Sprint(slices.Contains(workloads, "caller"), slices.Contains(workloads, "web"), slices.Contains(workloads, "far")); got != want {
				t.Errorf("it holds caller, web and far: %s, want %s", got, want)
			}
		}
		holds("true false false")
		must(t, caller.callOver(true, vip, web))
		holds("true true false")
		must(t, caller.callOver(true, far.port(0), far))
		holds("true true true")
		conn, _, err := caller.Dial(nodetest.Call{To: netip.AddrPortFrom(nodetest.Outside[0], 8080)}) // a miss
		must(t, err)
		conn.Close()
	})
	step("pods go on in plaintext once the label is removed", func(t *testing.T) {
		label(t, "null")
		for _, p := range []*pod{caller, web} {
			p.awaitRedirection(t, "")
		}
		eventually(t, func() error { return caller.callOver(false, web.port(0), web) })
	})
	step("both ztunnels are ready and have rejected nothing", func(t *testing.T) {
		m.a.awaitReady(t, "15021/healthz/ready")
		m.b.awaitReady(t, "15021/healthz/ready")
		for _, server := range servers {
			if log := server.Stderr.String(); strings.Contains(log, "level=WARN") || strings.Contains(log, "level=ERROR") {
				t.Errorf("ambit logged:\n%s", log)
			}
		}
	})
}
