package interop

import (
	"errors"
	"fmt"
	"net/netip"
	"os"
	"slices"
	"strings"
	"syscall"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/ambit-mesh/ambit/cache/ztunnel"
	"github.com/ambit-mesh/ambit/internal/testkit/xdstest"
)

// A policy is an object with its spec in YAML.
type policy struct {
	resource        schema.GroupVersionResource
	namespace, spec string
}

// apply creates policies for the length of a test, and waits until the proxies have them.
func (m *mesh) apply(t *testing.T, policies ...policy) {
	for i, p := range policies {
		kind, name := map[schema.GroupVersionResource]string{authorizations: "AuthorizationPolicy", peerAuths: "PeerAuthentication"}[p.resource], fmt.Sprint("p", i)
		m.create(t, p.resource, p.namespace, "{apiVersion: security.istio.io/v1, kind: %s, metadata: {name: %s}, spec: %s}", kind, name, p.spec)
		m.wait(t, kind, p.namespace+"/"+name)
		t.Cleanup(func() {
			must(t, m.api(p.resource, p.namespace).Delete(m.t.Context(), name, metav1.DeleteOptions{}))
			m.wait(t, kind, p.namespace+"/"+name, "--deleted")
		})
	}
}

// meshWith starts a mesh whose namespaces shop and guest are ambient.
func meshWith(t *testing.T, ca authority) *mesh {
	m := newMesh(t, ca)
	for _, name := range []string{"shop", "guest"} {
		m.patch(t, namespaces, "", name, `{"metadata": {"labels": {"istio.io/dataplane-mode": "ambient"}}}`)
		m.wait(t, "namespace", name)
	}
	return m
}

func TestPoliciesThatIstiodLeavesOpen(t *testing.T) {
	m := meshWith(t, ambitCA)
	db, web := m.b.runPod(t, "shop", "db").report(t), m.a.runPod(t, "shop", "web").report(t)
	guest, plaintext := m.a.runPod(t, "guest", "x").report(t), m.a.runPod(t, "plain", "outsider").report(t)

	const fromGuest, onDB = "from: [{source: {namespaces: [guest]}}]", "selector: {matchLabels: {app: db}}"
	authz := func(spec string) []policy { return []policy{{authorizations, "shop", spec}} }
	strictMesh := policy{peerAuths, "istio-system", "{mtls: {mode: STRICT}}"}
	// ztunnel takes no caller from another trust domain, so here it is the policy that names one.
	cases := []struct {
		name     string
		policies []policy
		// forbidden gets in only as istiod serves the policies. allowed, if set, always does.
		forbidden, allowed *pod
	}{
		{"a DENY with an empty selector", authz("{selector: {}, action: DENY, rules: [{" + fromGuest + "}]}"), guest, web},
		{"an ALLOW with trustDomains", authz("{rules: [{from: [{source: {namespaces: [shop], trustDomains: [other.example]}}, " +
			"{source: {namespaces: [guest], trustDomains: [cluster.local]}}]}]}"), web, guest},
		{"a DENY with notTrustDomains", authz("{action: DENY, rules: [{from: [{source: {notTrustDomains: [other.example]}}]}]}"), web, nil},
		{"an ALLOW with a bad ipBlock", authz("{rules: [{from: [{source: {namespaces: [shop], ipBlocks: [10.1.0.0/33]}}]}, {" + fromGuest + "}]}"), web, guest},
		{"a DENY with a service account in when", authz("{action: DENY, rules: [{when: [{key: source.serviceAccount, values: [guest/x]}]}]}"), guest, web},
		{"a DENY with a method", authz("{action: DENY, rules: [{" + fromGuest + ", to: [{operation: {methods: [POST]}}]}]}"), guest, web},
		{"a STRICT port of a PERMISSIVE workload", []policy{strictMesh,
			{peerAuths, "shop", "{" + onDB + `, mtls: {mode: PERMISSIVE}, portLevelMtls: {"8080": {mode: STRICT}}}`}}, plaintext, web},
		{"another port is PERMISSIVE", []policy{strictMesh, {peerAuths, "shop", "{mtls: {mode: UNSET}}"},
			{peerAuths, "shop", "{" + onDB + `, mtls: {mode: UNSET}, portLevelMtls: {"81": {mode: PERMISSIVE}}}`}}, plaintext, web},
		{"a STRICT mesh with an empty selector", []policy{{peerAuths, "istio-system", "{selector: {}, mtls: {mode: STRICT}}"}}, plaintext, web},
	}
	for _, asIstiod := range []bool{false, true} {
		if asIstiod {
			m.server.Signal(syscall.SIGTERM)
			m.startServer(t, "--strict-policy=false")
		}
		for _, c := range cases {
			t.Run(fmt.Sprintf("%s, as istiod %v", c.name, asIstiod), func(t *testing.T) {
				xdstest.Eventually(t, func() error { return c.forbidden.call(db.port(0), db) })
				m.apply(t, c.policies...)
				if err := c.forbidden.call(db.port(0), db); asIstiod {
					must(t, err)
				} else {
					must(t, refused(err))
				}
				if c.allowed != nil {
					must(t, c.allowed.call(db.port(0), db))
				}
			})
		}
	}
}

func TestWhatReleasesDoDifferently(t *testing.T) {
	m := meshWith(t, ambitCA)
	db, guest := m.b.runPod(t, "shop", "db").report(t), m.a.runPod(t, "guest", "x").report(t)
	entry := func(t *testing.T, namespace, name, spec string) {
		m.create(t, serviceEntries, namespace, `{apiVersion: networking.istio.io/v1, kind: ServiceEntry, metadata: {name: %s},
			spec: {hosts: [%[1]s.example], ports: [{name: tcp, number: 80, targetPort: 8080, protocol: TCP}], %s}}`, name, spec)
		m.wait(t, "serviceentry", namespace+"/"+name)
	}

	t.Run("a new ztunnel becomes ready beside entries that older ones cannot take", func(t *testing.T) {
		entry(t, "shop", "passthrough", "addresses: [198.51.100.1]")
		entry(t, "shop", "range", "addresses: [203.0.113.0/24]")
		m.a.ztunnel.Signal(os.Kill)
		m.a.startZtunnel(t)
		held := m.a.dump(t).Services
		if wantRange := ztunnel.ReleaseOf(os.Getenv("ZTUNNEL_VERSION")) >= ztunnel.Ranges; !slices.Contains(held, named{"passthrough"}) ||
			slices.Contains(held, named{"range"}) != wantRange {
			t.Errorf("it holds the services %v", held)
		}
	})
	t.Run("a VIP outlasts one of the two namespaces that have it", func(t *testing.T) {
		shared := netip.MustParseAddrPort("198.51.100.2:80")
		entry(t, "shop", "stays", "addresses: [198.51.100.2], resolution: STATIC, workloadSelector: {labels: {app: db}}")
		entry(t, "plain", "goes", "addresses: [198.51.100.2], resolution: STATIC")
		must(t, m.api(serviceEntries, "plain").Delete(t.Context(), "goes", metav1.DeleteOptions{}))
		m.wait(t, "serviceentry", "plain/goes", "--deleted")
		must(t, guest.call(shared, db))
	})
	t.Run("a DENY that narrows while the proxy is away never lapses", func(t *testing.T) {
		other := m.b.runPod(t, "shop", "other").report(t)
		m.apply(t, policy{authorizations, "shop", "{action: DENY, rules: [{from: [{source: {namespaces: [guest]}}]}]}"})
		must(t, refused(guest.call(other.port(0), other)))
		m.server.Signal(os.Kill)
		m.patch(t, authorizations, "shop", "p0", `{"spec": {"selector": {"matchLabels": {"app": "db"}}}}`)
		logged := len(m.b.ztunnel.Stdout.String())
		m.startServer(t)
		var admitted error
		xdstest.Eventually(t, func() error {
			admitted = errors.Join(admitted, refused(guest.call(db.port(0), db)))
			return guest.call(other.port(0), other)
		})
		must(t, admitted)
		// The gap is too short for calls to find, but ztunnel logs what it applies.
		log := m.b.ztunnel.Stdout.String()[logged:]
		if workload, narrowed := strings.Index(log, "uid=Kubernetes//Pod/shop/db"), strings.Index(log, "RBAC update p0"); workload < 0 || narrowed < workload {
			t.Errorf("the workload came at %d and the narrowed policy at %d of:\n%s", workload, narrowed, log)
		}
	})
	if log := m.a.ztunnel.Stdout.String() + m.b.ztunnel.Stdout.String(); strings.Contains(log, "Nack") {
		t.Errorf("a ztunnel rejected something:\n%s", log)
	}
}
