// Package multicluster_test follows a remote cluster through its life, on real API servers.
package multicluster_test

import (
	"fmt"
	"log/slog"
	"slices"
	"strings"
	"testing"
	"time"

	rbacv1 "k8s.io/api/rbac/v1"
	"k8s.io/client-go/rest"

	"github.com/ambit-mesh/ambit/internal/replica"
	"github.com/ambit-mesh/ambit/internal/testkit/kubetest"
	"github.com/ambit-mesh/ambit/internal/testkit/servetest"
	"github.com/ambit-mesh/ambit/internal/testkit/xdstest"
	"github.com/ambit-mesh/ambit/watcher"
	"github.com/ambit-mesh/ambit/watcher/fact"
	"github.com/ambit-mesh/ambit/watcher/kinds"
)

// A world is the clusters, as one test sees them. Few need west.
type world struct {
	t                 *testing.T
	local, east, west *kubetest.Cluster
}

func TestClusters(t *testing.T) {
	clusters := kubetest.StartSeveral(t, 3)
	for _, test := range []struct {
		name string
		run  func(world)
	}{
		{"joining, rotating and leaving", life},
		{"what is kept of another network", keptOfAnotherNetwork},
		{"a proxy moves to a replica that has never read the cluster", neverRead},
		{"a proxy moves to a replica that is behind", behind},
		{"a proxy moves to a replica that reads one cluster late and another never", late},
		{"a proxy moves to a replica that has read only one cluster of a network", sharedNetwork},
		{"a proxy holds a twin that its replica has never read", unreadTwin},
		{"an outage", outage},
		{"callers of the remote cluster", remoteCallers},
		{"clusters that disagree", disagreement},
	} {
		t.Run(test.name, func(t *testing.T) {
			w := world{t, clusters[0].For(t), clusters[1].For(t), clusters[2].For(t)}
			w.local.Sync(nil)
			w.east.Sync(nil)
			w.west.Sync(nil)
			test.run(w)
		})
	}
}

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

func documents(parts ...string) string { return "---\n" + strings.Join(parts, "\n---\n") }

const meshConfig = `{apiVersion: v1, kind: ConfigMap, metadata: {name: istio, namespace: istio-system},
 data: {mesh: 'serviceScopeConfigs: [{scope: GLOBAL, servicesSelector: {matchLabels: {istio.io/global: "true"}}}]'}}`

func onNetwork(network string) string {
	return `{apiVersion: v1, kind: Namespace, metadata: {name: istio-system, labels: {topology.istio.io/network: ` + network + `}}}`
}

// service selects the pods whose names begin with its own.
func service(path, vip string, global bool) string {
	namespace, name, _ := strings.Cut(path, "/")
	return fmt.Sprintf(`{apiVersion: v1, kind: Service, metadata: {name: %s, namespace: %s, labels: {istio.io/global: "%t"}},
 spec: {clusterIP: %s, selector: {app: %[1]s}, ports: [{port: 80}]}}`, name, namespace, global, vip)
}

func pod(path, account, node, ip string) string {
	namespace, name, _ := strings.Cut(path, "/")
	app, _, _ := strings.Cut(name, "-")
	return fmt.Sprintf(`{apiVersion: v1, kind: Pod, metadata: {name: %s, namespace: %s, labels: {app: %s, istio.io/dataplane-mode: ambient},
  annotations: {ambient.istio.io/redirection: enabled}}, spec: {nodeName: %s, serviceAccountName: %s, containers: [{name: app, image: app}]},
 status: {phase: Running, podIP: %s, conditions: [{type: Ready, status: "True"}]}}`, name, namespace, app, node, account, ip)
}

func policy(path string) string {
	namespace, name, _ := strings.Cut(path, "/")
	return fmt.Sprintf(`{apiVersion: security.istio.io/v1, kind: AuthorizationPolicy, metadata: {name: %s, namespace: %s}, spec: {}}`, name, namespace)
}

const eastWest = `{apiVersion: gateway.networking.k8s.io/v1, kind: Gateway, metadata: {name: edge, namespace: istio-system, labels: {topology.istio.io/network: there}},
 spec: {gatewayClassName: istio-east-west, listeners: [{name: mesh, port: 15008, protocol: HBONE, tls: {options: {a: b}}}]}, status: {addresses: [{value: 198.51.100.1}]}}`

const (
	web     = "shop/web.shop.svc.cluster.local"
	horizon = "there/SplitHorizonWorkload/istio-system/edge/198.51.100.1/"
)

// localBase is on the network "here", with the global Service shop/web and a pod on node-1.
var localBase = documents(meshConfig, onNetwork("here"), service("shop/web", "10.96.1.1", true), pod("shop/web-local", "web", "node-1", "10.0.0.1"))

func (w world) secret(name string, config *rest.Config) string {
	return kubetest.RemoteSecret(w.t, name, "east", config)
}

// reader returns an account of east that may read what Istio's own account for that may.
func (w world) reader(name string, more ...rbacv1.PolicyRule) *rest.Config {
	for _, k := range kinds.Remote {
		if k.Name != fact.KindRuntimeClass {
			more = append(more, rbacv1.PolicyRule{Verbs: []string{"list", "watch"}, APIGroups: []string{k.Group}, Resources: []string{k.Resource}})
		}
	}
	return w.east.User(name, more...)
}

// start runs a replica that reads the local cluster through config.
func (w world) start(local *rest.Config, config replica.Config) servetest.Replica {
	return w.startWithin(local, time.Minute, config)
}

func (w world) startWithin(local *rest.Config, remoteTimeout time.Duration, config replica.Config) servetest.Replica {
	config.Pushgen.Multicluster = true
	opts := watcher.Options{Reader: fact.Reader{Multicluster: true}, RemoteTimeout: remoteTimeout, Log: slog.New(slog.DiscardHandler)}
	return servetest.Start(w.t, must(watcher.NewKubernetes(local, opts)), config)
}

// awaitState waits until east is in a state, with an error that has some words, or with none for "".
func (w world) awaitState(r servetest.Replica, state watcher.RemoteState, words string) {
	w.t.Helper()
	xdstest.Eventually(w.t, func() error {
		remotes := r.Watcher.Remotes()
		i := slices.IndexFunc(remotes, func(s watcher.RemoteStatus) bool { return s.ID == "east" })
		if i < 0 || remotes[i].State != state || (words == "") != (remotes[i].Err == nil) || !strings.Contains(fmt.Sprint(remotes[i].Err), words) {
			return fmt.Errorf("the remotes are %v; want east %s, with %q", remotes, state, words)
		}
		return nil
	})
}

// holds is an error unless a proxy has each of some resources, and none of those after a "-".
func holds(p *xdstest.Proxy, names ...string) error {
	for _, name := range names {
		name, absent := strings.CutPrefix(name, "-")
		if has := p.Workloads[name] != nil || p.Services[name] != nil || p.Policies[name] != nil; has == absent {
			return fmt.Errorf("it holds %s: %t", name, has)
		}
	}
	return nil
}

// await takes responses until a proxy holds some names, and fails if always does not hold after each.
func (w world) await(p *xdstest.Proxy, always func() error, names ...string) {
	w.t.Helper()
	p.Await(func() error {
		if always != nil {
			if err := always(); err != nil {
				w.t.Fatalf("while waiting for %v: %v", names, err)
			}
		}
		return holds(p, names...)
	})
}
