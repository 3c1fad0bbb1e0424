// Package controllers_test runs replicas with --controllers on a real API server.
package controllers_test

import (
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"

	"github.com/ambit-mesh/ambit/internal/base/kubeapi"
	"github.com/ambit-mesh/ambit/internal/replica"
	"github.com/ambit-mesh/ambit/internal/replica/controllers"
	"github.com/ambit-mesh/ambit/internal/testkit/kubetest"
	"github.com/ambit-mesh/ambit/internal/testkit/servetest"
	"github.com/ambit-mesh/ambit/internal/testkit/xdstest"
	"github.com/ambit-mesh/ambit/watcher"
	"github.com/ambit-mesh/ambit/watcher/fact"
	"github.com/ambit-mesh/ambit/watcher/kinds"
)

const (
	addressLock = "/api/v1/namespaces/istio-system/configmaps/istio-ip-autoallocate"
	statusLock  = "/apis/coordination.k8s.io/v1/namespaces/istio-system/leases/istio-status-leader"
)

type world struct {
	*kubetest.Cluster
	t   *testing.T
	api *kubeapi.Client
}

func TestControllers(t *testing.T) {
	cluster := kubetest.Start(t)
	cluster.InstallCRDs()
	api, err := kubeapi.New(cluster.Config())
	if err != nil {
		t.Fatal(err)
	}
	for name, test := range map[string]func(world){
		"addresses": addresses, "conditions": conditions, "others' conditions": othersConditions, "skipped": skipped, "both at once": bothAtOnce,
		"handover": handover, "seized": seized, "cut off": cutOff, "forbidden": forbidden,
	} {
		t.Run(name, func(t *testing.T) {
			w := world{cluster.For(t), t, api}
			w.Sync(nil)
			w.must(kubeapi.Delete(t.Context(), api, addressLock))
			w.must(kubeapi.Delete(t.Context(), api, statusLock))
			test(w)
		})
	}
}

func (w world) must(err error) {
	w.t.Helper()
	if err != nil {
		w.t.Fatal(err)
	}
}

func (w world) start(config *rest.Config) servetest.Replica {
	w.t.Helper()
	source, err := watcher.NewKubernetes(config, watcher.Options{})
	w.must(err)
	return servetest.Start(w.t, source, replica.Config{Cluster: config, Controllers: true, ControllerOptions: controllers.Options{Renew: time.Second}})
}

func (w world) awaitLeading(r servetest.Replica, want bool) {
	w.t.Helper()
	xdstest.Eventually(w.t, func() error {
		if stats := r.Controllers.Stats(); slices.ContainsFunc(stats, func(s controllers.Stats) bool { return s.Leading != want }) {
			return fmt.Errorf("the jobs are %+v, want leading to be %v", stats, want)
		}
		return nil
	})
}

func writes(r servetest.Replica) (n uint64) {
	for _, s := range r.Controllers.Stats() {
		n += s.Writes
	}
	return n
}

type object struct {
	metav1.ObjectMeta `json:"metadata"`
	Status            struct {
		Addresses  []fact.HostAddress
		Conditions []struct {
			fact.StatusCondition
			LastTransitionTime, LastProbeTime string
		}
	}
}

// pathOf takes "Kind name" in the namespace shop, or "Kind namespace/name".
func pathOf(name string) string {
	kind, name, _ := strings.Cut(name, " ")
	namespace, rest, qualified := strings.Cut(name, "/")
	if !qualified {
		namespace, rest = "shop", name
	}
	return kinds.Named(fact.Kind(kind)).Path("v1", namespace) + "/" + rest
}

func (w world) get(name string) *object {
	w.t.Helper()
	o, err := kubeapi.Get[object](w.t.Context(), w.api, pathOf(name))
	w.must(err)
	return o
}

func (w world) patch(path, patch string) {
	w.t.Helper()
	w.must(kubeapi.Patch(w.t.Context(), w.api, path, json.RawMessage(patch)))
}

// expect waits for a status: its addresses as HOST=IP, and then its conditions as TYPE=STATUS/REASON.
func (w world) expect(name, want string) *object {
	w.t.Helper()
	var o *object
	xdstest.Eventually(w.t, func() error {
		o = w.get(name)
		var words []string
		for _, a := range o.Status.Addresses {
			words = append(words, a.Host+"="+a.Value)
		}
		for _, c := range o.Status.Conditions {
			if words = append(words, fmt.Sprintf("%s=%s/%s", c.Type, c.Status, c.Reason)); strings.HasPrefix(name, "Auth") && c.ObservedGeneration != o.Generation {
				return fmt.Errorf("%s has a condition of generation %d, want %d", name, c.ObservedGeneration, o.Generation)
			}
		}
		if got := strings.Join(words, " "); got != want {
			return fmt.Errorf("%s has %q, want %q", name, got, want)
		}
		return nil
	})
	return o
}

func (w world) awaitFinding(r servetest.Replica, code, object string) {
	w.t.Helper()
	xdstest.Eventually(w.t, func() error {
		if found := r.Findings(); !slices.ContainsFunc(found, func(f fact.Finding) bool { return f.Code == code && f.Object == object }) {
			return fmt.Errorf("no %s for %s among %v", code, object, found)
		}
		return nil
	})
}

func manifest(version, kind, metadata, rest string) string {
	if !strings.Contains(metadata, "namespace:") && kind != "Namespace" && kind != "GatewayClass" {
		metadata += ", namespace: shop"
	}
	return fmt.Sprintf("---\n{apiVersion: %s, kind: %s, metadata: {name: %s}, %s}\n", version, kind, metadata, rest)
}

func entry(metadata, spec string) string {
	return manifest("networking.istio.io/v1", "ServiceEntry", metadata, "spec: {ports: [{name: http, number: 80, protocol: HTTP}], "+spec+"}")
}

func policy(metadata, spec string) string {
	return manifest("security.istio.io/v1", "AuthorizationPolicy", metadata, "spec: {"+spec+"}")
}

func service(metadata string) string {
	return manifest("v1", "Service", metadata, "spec: {ports: [{port: 80}]}")
}

func waypoint(metadata string) string {
	return manifest("gateway.networking.k8s.io/v1", "Gateway", metadata,
		"spec: {gatewayClassName: istio-waypoint, listeners: [{name: mesh, port: 15008, protocol: HBONE}]}, status: {addresses: [{type: IPAddress, value: 10.9.9.9}]}")
}
