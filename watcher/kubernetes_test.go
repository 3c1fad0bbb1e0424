package watcher_test

import (
	"fmt"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/ambit-mesh/ambit/internal/lab/apiserver"
	"github.com/ambit-mesh/ambit/internal/testkit/kubetest"
	"github.com/ambit-mesh/ambit/watcher/fact"
)

func kubeDoc(apiVersion, kind, name, body string) string {
	return fmt.Sprintf("---\napiVersion: %s\nkind: %s\nmetadata: {name: %s}\n%s\n", apiVersion, kind, name, body)
}

func kubePods(names ...string) string {
	var docs strings.Builder
	for _, name := range names {
		docs.WriteString(kubeDoc("v1", "Pod", name, "spec: {nodeName: n1, containers: [{name: app, image: app}]}"))
	}
	return docs.String()
}

func kubePolicy(name, spec string) string {
	return kubeDoc("security.istio.io/v1", "AuthorizationPolicy", name, "spec: "+spec)
}

// leastRules are the permissions that a watcher needs, with podVerbs for pods.
func leastRules(podVerbs ...string) []rbacv1.PolicyRule {
	return append(kubetest.ReadRules("pods"), rbacv1.PolicyRule{Verbs: podVerbs, APIGroups: []string{""}, Resources: []string{"pods"}})
}

func TestKubernetes(t *testing.T) {
	t.Parallel()
	cluster := kubetest.Start(t)
	cluster.InstallCRDs()
	for _, test := range []struct {
		name string
		run  func(*testing.T, *kubetest.Cluster)
	}{
		{"EveryKind", kubeEveryKind},
		{"Paging", kubePaging},
		{"Forbidden", kubeForbidden},
		{"Passing404", kubePassing404},
		{"DelayedList", kubeDelayedList},
		{"FrozenWatch", kubeFrozenWatch},
		{"WithheldEvents", kubeWithheldEvents},
		{"BusyWebhookList", kubeBusyWebhookList},
		{"Outage", kubeOutage},
	} {
		t.Run(test.name, func(t *testing.T) { test.run(t, cluster.For(t)) })
	}
}

func kubeEveryKind(t *testing.T, c *kubetest.Cluster) {
	const system = ", namespace: istio-system"
	unread := kubeDoc("v1", "Secret", "remote"+system+`, labels: {istio/multiCluster: "true"}`, "") + kubeDoc("v1", "Secret", "other"+system, "")
	c.SyncYAML(unread)
	watched := startWatcher(t, c.Config(), 0)
	watched.awaitHealthy()
	c.SyncYAML(unread + kubePods("a") +
		kubeDoc("v1", "ConfigMap", "istio"+system, `data: {mesh: "trustDomain: example.org"}`) +
		kubeDoc("v1", "Namespace", "a", "") + kubeDoc("v1", "Node", "a", "") +
		kubeDoc("v1", "Service", "a", "spec: {ports: [{port: 80}]}") +
		kubeDoc("node.k8s.io/v1", "RuntimeClass", "a", "handler: kata") +
		kubeDoc("discovery.k8s.io/v1", "EndpointSlice", "a, labels: {kubernetes.io/service-name: a}", "addressType: IPv4") +
		kubePolicy("a", "{selector: {matchLabels: {}}}") + kubePolicy("b", "{selector: {}}") +
		kubeDoc("security.istio.io/v1", "PeerAuthentication", "a", "spec: {mtls: {mode: STRICT}}") +
		kubeDoc("networking.istio.io/v1", "ServiceEntry", "a", "spec: {hosts: [a.example]}") +
		kubeDoc("networking.istio.io/v1", "WorkloadEntry", "a", "spec: {address: 10.0.0.1}") +
		kubeDoc("gateway.networking.k8s.io/v1", "GatewayClass", "a", "spec: {controllerName: istio.io/mesh-controller}") +
		kubeDoc("gateway.networking.k8s.io/v1", "Gateway", "a", "spec: {gatewayClassName: a, listeners: [{name: mesh, port: 15008, protocol: HBONE}]}\nstatus: {addresses: [{value: 10.0.0.2}]}"))
	for _, f := range []*recordingWatcher{watched, startWatcher(t, c.Config(), 0)} {
		for _, key := range []string{
			"ConfigMap istio-system/istio", "Namespace a", "Node a", "RuntimeClass a", "Pod default/a", "Service default/a",
			"EndpointSlice default/a", "AuthorizationPolicy default/a", "AuthorizationPolicy default/b", "PeerAuthentication default/a",
			"ServiceEntry default/a", "WorkloadEntry default/a", "Gateway default/a", "GatewayClass a",
		} {
			f.await(key, func() bool { return f.fact(key) != nil })
		}
		for name, want := range map[string]bool{"a": true, "b": false} {
			if s := f.fact("AuthorizationPolicy default/" + name).(*fact.AuthorizationPolicy).Selector; !s.Present || s.HasLabels != want {
				t.Errorf("selector of %s: %+v, want present with HasLabels %v", name, s, want)
			}
		}
		report, _ := f.fact("Report Secret istio-system/remote").(*fact.Report)
		if report == nil || report.Findings[0].Code != fact.CodeRemoteCluster || f.fact("Report Secret istio-system/other") != nil {
			t.Errorf("want only the labelled Secret reported; its report is %+v", report)
		}
	}
}

func kubeBusyWebhookList(t *testing.T, c *kubetest.Cluster) {
	const canary = "AuthorizationPolicy default/canary"
	installed := kubeDoc("admissionregistration.k8s.io/v1", "MutatingWebhookConfiguration", "canary, labels: {istio.io/rev: canary}", "")
	proxy := newFaultProxy(t, c.Config())
	var lists atomic.Int32
	answer := func(code int) {
		proxy.set(func(w http.ResponseWriter, r *http.Request) bool {
			if !strings.HasSuffix(r.URL.Path, "/mutatingwebhookconfigurations") {
				return false
			}
			lists.Add(1)
			w.WriteHeader(code)
			return true
		})
	}

	t.Log("with no labelled object, the list does not matter")
	c.SyncYAML(installed)
	answer(http.StatusTooManyRequests)
	unlabelled := startWatcher(t, proxy.config, 0)
	unlabelled.awaitHealthy()
	if err := unlabelled.Confirm(t.Context(), time.Now()); err != nil {
		t.Error(err)
	}

	t.Log("with one, the first batch waits for it")
	c.SyncYAML(installed + kubePolicy("canary, labels: {istio.io/rev: canary}", "{rules: [{}]}"))
	f := startWatcher(t, proxy.config, 0)
	if f.awaitUnready("revisions and tags"); f.delivered() {
		t.Fatal("delivered a batch before the revisions were known")
	}
	proxy.set(nil)
	f.awaitHealthy()

	t.Log("what is known outlasts any failure")
	for code, confirms := range map[int]bool{http.StatusTooManyRequests: false, http.StatusServiceUnavailable: false, http.StatusForbidden: true} {
		answer(code)
		for before := lists.Load(); lists.Load() < before+6; {
			if err := f.Confirm(t.Context(), time.Now()); (err == nil) != confirms {
				t.Fatalf("%d: Confirm returned %v", code, err)
			}
		}
		if f.fact(canary) != nil {
			t.Fatalf("%d: another revision's ALLOW came into force", code)
		}
	}
	if n := f.logged("may not list the webhook configurations"); n != 1 {
		t.Errorf("logged the refusal %d times", n)
	}
}

func kubePaging(t *testing.T, c *kubetest.Cluster) {
	var names []string
	for i := range 501 {
		names = append(names, fmt.Sprint("p", i))
	}
	c.SyncYAML(kubePods(names...))
	proxy := newFaultProxy(t, c.Config())
	var pages atomic.Int32
	proxy.set(func(w http.ResponseWriter, r *http.Request) bool {
		query := r.URL.Query()
		if query.Has("sendInitialEvents") {
			http.Error(w, "no streamed lists", http.StatusUnprocessableEntity)
			return true
		}
		if r.URL.Path == "/api/v1/pods" && !query.Has("watch") {
			pages.Add(1)
			if query.Has("resourceVersion") || !strings.HasPrefix(r.Header.Get("Accept"), "application/vnd.kubernetes.protobuf") {
				t.Errorf("want a consistent list in protobuf; got %s in %s", r.URL, r.Header.Get("Accept"))
			}
		}
		return false
	})
	f := startWatcher(t, proxy.config, 0)
	f.awaitHealthy()
	for _, name := range names {
		if f.fact("Pod default/"+name) == nil {
			t.Fatalf("the first batch lacks %s", name)
		}
	}
	if pages.Load() != 2 {
		t.Errorf("listed %d pages, want 2", pages.Load())
	}

	// The pods are quiet while the cluster moves on, so their metadata is compared, once for all.
	c.SyncYAML(kubePods(names...) + kubePolicy("a", "{}"))
	since, before := time.Now(), pages.Load()
	for range 3 {
		if err := f.Confirm(t.Context(), since); err != nil || f.fact("AuthorizationPolicy default/a") == nil {
			t.Fatalf("Confirm: %v; the policy is %v", err, f.fact("AuthorizationPolicy default/a"))
		}
	}
	if n := pages.Load() - before; n > 6 || f.logged("listing a kind again") > 0 {
		t.Errorf("confirming took %d requests for pods, and %d new lists", n, f.logged("listing a kind again"))
	}
}

func kubeWithheldEvents(t *testing.T, c *kubetest.Cluster) {
	c.SyncYAML(kubePolicy("drop", "{}"))
	relay := kubetest.NewRelay(t, c.Config())
	f := startWatcher(t, relay.Config(), time.Hour)
	f.awaitHealthy()
	relay.Hold("authorizationpolicies")
	c.SyncYAML(kubePolicy("new", "{}"))
	f.awaitChanges("-AuthorizationPolicy default/drop", "+AuthorizationPolicy default/new")
}

func kubeForbidden(t *testing.T, c *kubetest.Cluster) {
	c.SyncYAML(kubePods("a"))
	f := startWatcher(t, c.User("partial", leastRules("get")...), 8*time.Second)
	f.awaitUnready(`list pods in API group "" and to watch pods in API group ""`)
	c.User("partial", leastRules("list")...)
	f.awaitUnready(`permission to watch pods in API group ""`)
	if f.delivered() {
		t.Error("a batch left while pods could not be watched")
	}
	c.User("partial", leastRules("list", "watch")...)
	f.awaitHealthy()
	if list, watch := f.logged("list pods"), f.logged("watch pods"); list != 1 || watch != 1 {
		t.Errorf("logged list %d times and watch %d times, want once each", list, watch)
	}

	c.User("partial", leastRules("get")...)
	f.awaitUnready("watch pods")
	if f.fact("Pod default/a") == nil {
		t.Error("a forbidden kind was taken for empty")
	}
}

func kubePassing404(t *testing.T, c *kubetest.Cluster) {
	for name, cfg := range map[string]*rest.Config{"admin": c.Config(), "least": c.User("least", leastRules("list", "watch")...)} {
		t.Run(name, func(t *testing.T) {
			c := c.For(t)
			c.SyncYAML(kubePolicy("keep", "{}") + kubePolicy("drop", "{}"))
			proxy := newFaultProxy(t, cfg)
			f := startWatcher(t, proxy.config, 0)
			f.awaitHealthy()
			var refusals atomic.Int32
			proxy.set(func(w http.ResponseWriter, r *http.Request) bool {
				switch {
				case r.URL.Path == "/apis": // the group has left discovery too
					refusals.Add(1)
					fmt.Fprint(w, `{"groups":[{"name":"apps"}]}`)
				case strings.HasPrefix(r.URL.Path, "/apis/security.istio.io"):
					http.NotFound(w, r)
				default:
					return false
				}
				return true
			})
			proxy.server.CloseClientConnections()
			f.await("several attempts", func() bool { return refusals.Load() >= 12 && f.Status().Degraded != nil })
			c.SyncYAML(kubePolicy("keep", "{}"))
			proxy.set(nil)
			f.awaitHealthy()
			f.awaitChanges("-AuthorizationPolicy default/drop")
		})
	}
}

func kubeDelayedList(t *testing.T, c *kubetest.Cluster) {
	c.SyncYAML(kubePods("a") + kubePolicy("a", "{}"))
	proxy, release := newFaultProxy(t, c.Config()), make(chan struct{})
	proxy.set(func(_ http.ResponseWriter, r *http.Request) bool {
		return strings.HasSuffix(r.URL.Path, "/authorizationpolicies") && hold(r.Context(), release)
	})
	f := startWatcher(t, proxy.config, 0)
	f.await("every other kind", func() bool {
		return fmt.Sprint(f.Status().Unready) == "waiting for the first list of authorizationpolicies"
	})
	if f.delivered() {
		t.Error("a batch left before the policies were listed")
	}
	close(release)
	f.awaitHealthy()
	if f.fact("Pod default/a") == nil || f.fact("AuthorizationPolicy default/a") == nil {
		t.Error("the first state is incomplete")
	}
	f.awaitChanges()
}

func kubeFrozenWatch(t *testing.T, c *kubetest.Cluster) {
	c.SyncYAML(kubePods("keep", "drop"))
	proxy, release := newFaultProxy(t, c.Config()), make(chan struct{})
	f := startWatcher(t, proxy.config, 8*time.Second)
	f.awaitHealthy()
	var frozen atomic.Bool
	proxy.set(func(w http.ResponseWriter, r *http.Request) bool {
		if r.URL.Path != "/api/v1/pods" {
			return false
		}
		if r.URL.Query().Has("resourceVersion") && frozen.CompareAndSwap(false, true) {
			w.(http.Flusher).Flush()
			return hold(r.Context(), nil)
		}
		return hold(r.Context(), release)
	})
	f.await("the freeze", frozen.Load)
	c.SyncYAML(kubePods("keep", "new"))
	f.awaitUnready("pods are stale")
	if s := f.Status(); s.Staleness < 8*time.Second {
		t.Errorf("staleness is %v, want at least StaleAfter", s.Staleness)
	}
	close(release)
	f.awaitHealthy()
	f.awaitChanges("-Pod default/drop", "+Pod default/new")
	if n := f.logged("gone silent"); n != 1 {
		t.Errorf("%d kinds went stale, but the twelve others were only quiet", n)
	}
}

func kubeOutage(t *testing.T, c *kubetest.Cluster) {
	policy := kubePolicy("a", "{}")
	c.SyncYAML(policy + kubePods("keep", "drop"))
	const staleAfter = 8 * time.Second
	cfg := c.User("least", leastRules("list", "watch")...)
	proxy := newFaultProxy(t, cfg)
	direct, behind := startWatcher(t, cfg, staleAfter), startWatcher(t, proxy.config, staleAfter)
	direct.awaitHealthy()
	behind.awaitHealthy()
	unreadiness := func(f *recordingWatcher) int { return f.logged("RBAC") + f.logged("gone silent") }
	before := unreadiness(direct) + unreadiness(behind) // the new role takes a moment to hold
	proxy.set(func(w http.ResponseWriter, _ *http.Request) bool {
		w.WriteHeader(http.StatusServiceUnavailable)
		return true
	})
	c.Stop()
	c.Compact()
	direct.await("a long outage", func() bool { return direct.Status().Staleness > staleAfter+time.Second })
	for _, f := range []*recordingWatcher{direct, behind} {
		if s := f.Status(); s.Unready != nil || s.Degraded == nil {
			t.Errorf("status in an outage: %+v, want ready and degraded", s)
		}
	}
	c.Resume()
	c.SyncYAML(policy + kubePods("keep", "new"))
	proxy.set(nil)
	for _, f := range []*recordingWatcher{direct, behind} {
		f.awaitChanges("-Pod default/drop", "+Pod default/new")
		f.awaitHealthy()
	}
	if unreadiness(direct)+unreadiness(behind) > before {
		t.Error("the restart made a watcher unready")
	}
}

// The CRD comes late, serves only an old version, checks nothing, and goes again.
func TestKubernetesCRDLifecycle(t *testing.T) {
	t.Parallel()
	c := kubetest.Start(t)
	admin, least := startWatcher(t, c.Config(), 0), startWatcher(t, c.User("least", leastRules("list", "watch")...), 0)
	admin.awaitHealthy()
	least.awaitHealthy()
	relay := kubetest.NewRelay(t, c.Config())
	late := startWatcher(t, relay.Config(), 0)
	late.awaitHealthy()
	relay.Freeze("authorizationpolicies")
	for _, f := range []*recordingWatcher{admin, least, late} {
		if err := f.Confirm(t.Context(), time.Now()); err != nil {
			t.Errorf("Confirm with no CRD: %v", err)
		}
	}
	crds, err := kubetest.Parse([]byte(kubeDoc("apiextensions.k8s.io/v1", "CustomResourceDefinition", "authorizationpolicies.security.istio.io", `
spec:
  group: security.istio.io
  scope: Namespaced
  names: {kind: AuthorizationPolicy, plural: authorizationpolicies}
  versions: [{name: v1beta1, served: true, storage: true, schema: {openAPIV3Schema: {type: object, x-kubernetes-preserve-unknown-fields: true}}}]`)))
	if err != nil {
		t.Fatal(err)
	}
	c.InstallCRDs(crds...)
	policies := func(a, b string) {
		c.SyncYAML(strings.ReplaceAll(kubePolicy("a", a)+kubePolicy("b", b), "/v1", "/v1beta1"))
	}
	const a, b = "AuthorizationPolicy default/a", "AuthorizationPolicy default/b"
	policies("{}", "{}")
	admin.awaitChanges("+"+a, "+"+b)
	least.awaitChanges("+"+a, "+"+b)
	if err := late.Confirm(t.Context(), time.Now()); err == nil {
		t.Error("a watcher that has not listed the new kind was confirmed")
	}

	policies("{rules: 7}", "{action: DENY}")
	admin.awaitChanges("+Report "+a, "+"+b)
	fresh := startWatcher(t, c.Config(), 0)
	fresh.awaitHealthy()
	if closed, _ := fresh.fact(a).(*fact.AuthorizationPolicy); closed == nil || len(closed.Rules) > 0 || fresh.fact("Report "+a) == nil || fresh.fact(b) == nil {
		t.Error("a list with one bad ALLOW must report it, let it admit nobody, and deliver the other policy")
	}

	if err := c.Dynamic().Resource(apiserver.CRDResource).Delete(t.Context(), crds[0].GetName(), metav1.DeleteOptions{}); err != nil {
		t.Fatal(err)
	}
	admin.awaitChanges("-"+a, "-"+b, "-Report "+a)
	admin.await("the CRD gone", func() bool { // its objects go first
		_, err := c.Dynamic().Resource(apiserver.CRDResource).Get(t.Context(), crds[0].GetName(), metav1.GetOptions{})
		return apierrors.IsNotFound(err)
	})
	admin.awaitHealthy()

	// It comes back in a version that ambit cannot read, which is not the same as no policies.
	crds[0].Object["spec"].(map[string]any)["versions"].([]any)[0].(map[string]any)["name"] = "v2"
	c.InstallCRDs(crds...)
	for _, cfg := range []*rest.Config{c.Config(), c.User("least", leastRules("list", "watch")...)} {
		startWatcher(t, cfg, 0).awaitUnready("its CRD serves none of the versions v1, v1beta1")
	}
}
