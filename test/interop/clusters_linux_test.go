package interop

import (
	"errors"
	"fmt"
	"net/netip"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/ambit-mesh/ambit/cache/ztunnel"
	"github.com/ambit-mesh/ambit/internal/testkit/kubetest"
	"github.com/ambit-mesh/ambit/internal/testkit/nodetest"
	"github.com/ambit-mesh/ambit/internal/testkit/xdstest"
)

// Two clusters have one node each, which are wired together. Both nodes have the same name.
type twoClusters struct {
	east, west *mesh
	// ca is the folder of the CA that both sign with.
	ca string
	// toWest is the address of west's node, as east's reaches it.
	toWest netip.Addr
}

// newTwoClusters joins them with "ambit cluster join". Only west has a route to the other's pods.
func newTwoClusters(t *testing.T, eastNetwork, westNetwork string) *twoClusters {
	needZtunnel(t)
	c := &twoClusters{ca: filepath.Join(t.TempDir(), "ca")}
	writeCA(t, c.ca)
	start := func(id, network string, subnet int) *mesh {
		m := newControlPlane(t)
		m.id, m.network = id, network
		m.cluster.FillTokenSecrets("istio-system")
		m.patch(t, namespaces, "", "istio-system", `{"metadata": {"labels": {"topology.istio.io/network": "`+network+`"}}}`)
		m.patch(t, namespaces, "", "shop", `{"metadata": {"labels": {"istio.io/dataplane-mode": "ambient"}}}`)
		m.create(t, configMaps, "istio-system", `{apiVersion: v1, kind: ConfigMap, metadata: {name: istio},
			data: {mesh: 'serviceScopeConfigs: [{scope: GLOBAL, servicesSelector: {matchLabels: {istio.io/global: "true"}}}]'}}`)
		run(t, kubetest.Binary(t, "kubectl"), "--kubeconfig", m.cluster.Kubeconfig(), "--cache-dir", t.TempDir(), "-n", "istio-system",
			"create", "secret", "generic", "cacerts", "--from-file", c.ca)
		m.startServer(t)
		m.awaitRoots(t)
		m.a = m.newNode("node-1", subnet)
		return m
	}
	c.east, c.west = start("east", eastNetwork, 245), start("west", westNetwork, 246)
	near := nodetest.Pair{netip.MustParseAddr("192.168.77.1"), netip.MustParseAddr("fd00:77::1")}
	c.toWest = nodetest.Connect(t, c.east.a.Netns, "peer", c.west.a.Netns, "peer", near)[0]
	c.west.a.Run(t, "ip", "route", "add", "10.245.0.0/16", "via", near[0].String())

	kubeconfig := kubetest.Contexts(t, map[string]*kubetest.Cluster{"east": c.east.cluster, "west": c.west.cluster})
	out := run(t, c.east.ambit, "cluster", "join", "east", "west", "--kubeconfig", kubeconfig, "--id", "east=east,west=west",
		"--server", "east="+c.east.xdsAddr+",west="+c.west.xdsAddr)
	if strings.Count(out, " synced ") != 2 {
		t.Fatalf("the join printed:\n%s", out)
	}
	// Only west has pods for this Service.
	for m, ip := range map[*mesh]netip.Addr{c.east: vip.Addr(), c.west: vip.Addr().Next()} {
		m.create(t, services, "shop", `{apiVersion: v1, kind: Service, metadata: {name: web, labels: {istio.io/global: "true"}},
			spec: {clusterIP: %s, selector: {app: web}, ports: [{port: 80, targetPort: 8080}]}}`, ip)
	}
	return c
}

func run(t *testing.T, program string, args ...string) string {
	t.Helper()
	out, err := exec.Command(program, args...).CombinedOutput()
	if err != nil {
		t.Fatalf("%s %v: %v\n%s", filepath.Base(program), args, err, out)
	}
	return string(out)
}

// awaitRemote waits until "ambit status" gives the one remote cluster a state.
func (m *mesh) awaitRemote(t *testing.T, state string) {
	t.Helper()
	xdstest.Eventually(t, func() error {
		out, _ := exec.Command(m.ambit, "status", "--server", m.xdsAddr, "-o", "json").Output() // it fails while a remote is away
		if !strings.Contains(string(out), `"`+state+`"`) {
			return fmt.Errorf("the remote is not %s:\n%s", state, out)
		}
		return nil
	})
}

// deny refuses the account shop/caller at a cluster's pods until the test ends.
func (m *mesh) deny(t *testing.T, caller string) {
	m.create(t, authorizations, "shop", `{apiVersion: security.istio.io/v1, kind: AuthorizationPolicy, metadata: {name: no-%s},
		spec: {action: DENY, rules: [{from: [{source: {principals: [cluster.local/ns/shop/sa/%[1]s]}}]}]}}`, caller)
	m.wait(t, "authorizationpolicy", "shop/no-"+caller)
}

func TestTwoClustersOnOneNetwork(t *testing.T) {
	c := newTwoClusters(t, "main", "main")
	east, west, eventually := c.east, c.west, xdstest.Eventually
	east.a.Run(t, "ip", "route", "add", "10.246.0.0/16", "via", c.toWest.String())
	caller, web := east.a.runPod(t, "shop", "caller").report(t), west.a.runPod(t, "shop", "web").report(t)
	var late *pod
	steps(t, []step{
		{"pods talk mTLS both ways, directly and through a global Service", func(t *testing.T) {
			eventually(t, func() error {
				return errors.Join(caller.callOver(true, vip, web), caller.callOver(true, web.port(0), web), web.callOver(true, caller.port(0), caller))
			})
		}},
		{"a policy of the pod's cluster knows the other's identities", func(t *testing.T) {
			stranger := east.a.runPod(t, "shop", "stranger").report(t)
			eventually(t, func() error { return stranger.callOver(true, vip, web) })
			west.deny(t, "stranger")
			must(t, errors.Join(refused(stranger.call(vip, web)), caller.callOver(true, vip, web)))
		}},
		{"no connection fails through the loss and return of the remote API server", func(t *testing.T) {
			underTraffic(t, caller, web, func() {
				west.cluster.For(t).Stop()
				east.awaitRemote(t, "STATE_STALE")
				// The local cluster's changes go on meanwhile.
				late = east.a.runPod(t, "shop", "late").report(t)
				eventually(t, func() error { return late.call(vip, web) })
				east.deny(t, "late")
				must(t, refused(late.call(caller.port(0), caller)))
				west.cluster.For(t).Resume()
				east.awaitRemote(t, "STATE_SYNCED")
			})
		}},
		{"each cluster then learns of the other's new pods", func(t *testing.T) {
			fresh := west.a.runPod(t, "shop", "fresh").report(t)
			eventually(t, func() error {
				return errors.Join(caller.callOver(true, fresh.port(0), fresh), web.callOver(true, late.port(0), late))
			})
		}},
		{"nor does one fail when the server restarts while the remote API server is away", func(t *testing.T) {
			underTraffic(t, caller, web, func() {
				west.cluster.For(t).Stop()
				east.server.Signal(syscall.SIGTERM)
				east.startServer(t)
				east.wait(t, "namespace", "shop")
				time.Sleep(time.Second)
				west.cluster.For(t).Resume()
				east.awaitRemote(t, "STATE_SYNCED")
			})
		}},
		{"a cluster that leaves takes its pods with it", func(t *testing.T) {
			must(t, east.api(secrets, "istio-system").Delete(t.Context(), "ambit-remote-west", metav1.DeleteOptions{}))
			eventually(t, func() error {
				if held, _ := east.a.holdings(t); slices.Contains(held, "web") {
					return fmt.Errorf("east's ztunnel holds %v", held)
				}
				return refused(caller.call(vip, web))
			})
		}},
	})
}

// TestTwoNetworks has real ztunnels at both ends of the double tunnel, and a stand-in for the Envoy between them.
func TestTwoNetworks(t *testing.T) {
	if needZtunnel(t); ztunnel.ReleaseOf(os.Getenv("ZTUNNEL_VERSION")) < ztunnel.ReleaseOf("1.27.0") {
		t.Skip("this ztunnel addresses a double tunnel to the pod's port, and not to the Service's")
	}
	c := newTwoClusters(t, "network-east", "network-west")
	east, west, eventually := c.east, c.west, xdstest.Eventually
	caller, web := east.a.runPod(t, "shop", "caller").report(t), west.a.runPod(t, "shop", "web").report(t)
	gateway := startGateway(t, west.a.runPod(t, "plain", "gateway"), c.ca, "eastwest", web)
	east.a.Run(t, "ip", "route", "add", gateway.IPs[0].String(), "via", c.toWest.String())
	steps(t, []step{
		{"with no gateway, nothing crosses", func(t *testing.T) {
			west.wait(t, "pod", "shop/web")
			must(t, errors.Join(refused(caller.call(vip, web)), refused(caller.call(web.port(0), web))))
		}},
		{"a call to a global Service goes through the gateway, and arrives with its own identity", func(t *testing.T) {
			west.create(t, gateways, "istio-system", `{apiVersion: gateway.networking.k8s.io/v1, kind: Gateway,
				metadata: {name: eastwest, labels: {topology.istio.io/network: network-west}},
				spec: {gatewayClassName: istio-east-west, listeners: [{name: mesh, port: 15008, protocol: HBONE,
					tls: {mode: Terminate, options: {gateway.istio.io/tls-terminate-mode: ISTIO_MUTUAL}}}]}}`)
			west.patch(t, gateways, "istio-system", "eastwest", fmt.Sprintf(`{"status": {"addresses": [{"type": "IPAddress", "value": "%s"}]}}`, gateway.IPs[0]), "status")
			eventually(t, func() error { return caller.callOver(true, vip, web) })
			if got, want := gateway.last.Load(), "spiffe://cluster.local/ns/shop/sa/caller to web.shop.svc.cluster.local:80"; *got != want {
				t.Errorf("the gateway's tunnel is from %s, want %s", *got, want)
			}
		}},
		{"a policy of the pod's cluster applies", func(t *testing.T) {
			stranger := east.a.runPod(t, "shop", "stranger").report(t)
			eventually(t, func() error { return stranger.callOver(true, vip, web) })
			west.deny(t, "stranger")
			must(t, errors.Join(refused(stranger.call(vip, web)), caller.callOver(true, vip, web)))
		}},
		{"a pod that is not the Service's cannot answer for it", func(t *testing.T) {
			other := west.a.runPod(t, "shop", "other").report(t)
			eventually(t, func() error { return web.callOver(true, other.port(0), other) })
			gateway.backend.Store(other)
			defer gateway.backend.Store(web)
			must(t, refused(caller.call(vip, other)))
			// Once it is the Service's, its identity is among those that east is given.
			west.patch(t, pods, "shop", "other", `{"metadata": {"labels": {"app": "web"}}}`)
			eventually(t, func() error { return caller.call(vip, other) })
		}},
		{"the caller refuses a gateway with another identity than its Gateway names", func(t *testing.T) {
			const account = `{"metadata": {"annotations": {"gateway.istio.io/service-account": %s}}}`
			west.patch(t, gateways, "istio-system", "eastwest", fmt.Sprintf(account, `"other"`))
			eventually(t, func() error { return refused(caller.call(vip, web)) })
			west.patch(t, gateways, "istio-system", "eastwest", fmt.Sprintf(account, "null"))
			eventually(t, func() error { return caller.callOver(true, vip, web) })
		}},
		{"no connection fails through the loss and return of the remote API server", func(t *testing.T) {
			underTraffic(t, caller, web, func() {
				west.cluster.For(t).Stop()
				east.awaitRemote(t, "STATE_STALE")
				west.cluster.For(t).Resume()
				east.awaitRemote(t, "STATE_SYNCED")
			})
		}},
	})
}

type step struct {
	name string
	run  func(*testing.T)
}

// steps runs subtests of which each builds on the one before.
func steps(t *testing.T, all []step) {
	for _, s := range all {
		if !t.Run(s.name, s.run) {
			return
		}
	}
}
