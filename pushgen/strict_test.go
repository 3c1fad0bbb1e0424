package pushgen_test

import (
	"cmp"
	"fmt"
	"maps"
	"net/netip"
	"slices"
	"strings"
	"testing"

	"google.golang.org/protobuf/proto"

	"github.com/ambit-mesh/ambit/cache"
	"github.com/ambit-mesh/ambit/internal/analysis/access"
	"github.com/ambit-mesh/ambit/internal/testkit/fixture"
	"github.com/ambit-mesh/ambit/internal/testkit/xdstest"
	"github.com/ambit-mesh/ambit/pushgen"
	"github.com/ambit-mesh/ambit/watcher/fact"
)

// A mesh is a generator and all that it serves.
type mesh struct {
	xdstest.State
	t   *testing.T
	gen *pushgen.Generator
}

func newMesh(t *testing.T, strict bool, manifest string) mesh {
	t.Helper()
	m := mesh{xdstest.NewState(), t, pushgen.New(pushgen.Options{MatchIstiod: !strict})}
	m.apply(fixture.YAML(t, manifest))
	return m
}

func (m mesh) apply(changes []fact.Change) {
	m.t.Helper()
	for _, c := range m.gen.Apply(changes).Changes {
		switch {
		case c.Resource != nil:
			if err := m.Set(c.Type, c.Name, c.Resource.Body()); err != nil {
				m.t.Fatal(err)
			}
		case c.Type == cache.Authorization:
			delete(m.Policies, c.Name)
		default:
			delete(m.Workloads, c.Name)
			delete(m.Services, c.Name)
			delete(m.Enrollments, c.Name)
		}
	}
}

// admits reports whether ztunnel lets a connection into the pod shop/web.
func (m mesh) admits(c access.Connection) bool {
	w := m.Workloads[fixture.UID("shop/web")]
	if w == nil {
		m.t.Fatal("the pod shop/web is not served")
	}
	return access.Decide(access.Applying(maps.Values(m.Policies), w), c).Allowed
}

func call(from access.Identity, port uint32) access.Connection {
	return access.Connection{From: from, SourceIP: netip.MustParseAddr("10.0.0.20"), IP: netip.MustParseAddr("10.0.0.1"), Port: port}
}

var (
	plaintext = access.Identity{}
	friend    = access.Identity{TrustDomain: "cluster.local", Namespace: "ns-a", ServiceAccount: "web"}
	foreigner = access.Identity{TrustDomain: "example.org", Namespace: "ns-a", ServiceAccount: "web"}
	outsider  = access.Identity{TrustDomain: "cluster.local", Namespace: "ns-b", ServiceAccount: "api"}
)

func principal(text string) string { return "principals: ['" + text + "']" }

func denyFrom(source string) string {
	return authzDoc("action: DENY, rules: [{from: [{source: {" + source + "}}]}]")
}

func allowFrom(source string) string {
	return authzDoc("rules: [{from: [{source: {" + source + "}}]}]")
}

func denyTo(operation string) string {
	return authzDoc("action: DENY, rules: [{to: [{operation: {" + operation + "}}]}]")
}

func meshDoc(text string) string {
	return doc("ConfigMap istio-system/istio", "", "data: {mesh: '"+text+"'}")
}

func callFrom(ip string) access.Connection {
	c := call(friend, 80)
	c.SourceIP = netip.MustParseAddr(ip)
	return c
}

func under(domain string, id access.Identity) access.Connection {
	id.TrustDomain = domain
	return call(id, 80)
}

func TestTheDefaultRefusesWhatIstiodLetsIn(t *testing.T) {
	const deny, fromA = "action: DENY, ", "from: [{source: {namespaces: [ns-a]}}]"
	const closed, asWritten = true, false
	a, b, plain := call(friend, 80), call(outsider, 80), call(plaintext, 80)
	acme, aliased := meshDoc("trustDomain: acme.example"), meshDoc("{trustDomain: acme.example, trustDomainAliases: [old.example]}")
	hiddenRoot := meshDoc("discoverySelectors: [{matchLabels: {kubernetes.io/metadata.name: shop}}]")
	for name, c := range map[string]struct {
		objects string
		// istiod lets forbidden in. allowed must get in by default.
		forbidden, allowed access.Connection
		closed             bool
	}{
		"ALLOW with an empty selector":  {authzDoc("selector: {}, rules: [{" + fromA + "}]"), b, a, asWritten},
		"DENY with an empty selector":   {authzDoc(deny + "selector: {}, rules: [{" + fromA + "}]"), a, b, asWritten},
		"an empty selector in the root": {doc("AuthorizationPolicy istio-system/p", "", "spec: {selector: {}, rules: [{"+fromA+"}]}"), b, a, asWritten},
		"no labels": {podDoc("annotations: {ambient.istio.io/redirection: enabled}") + authzDoc("rules: [{"+fromA+"}]") +
			doc("AuthorizationPolicy shop/front", "", "spec: {selector: {matchLabels: {app: front}}, rules: [{}]}"), b, a, asWritten},

		"ALLOW of trustDomains":        {allowFrom("namespaces: [ns-a], trustDomains: [cluster.local]"), call(foreigner, 80), a, asWritten},
		"ALLOW of notTrustDomains":     {allowFrom("namespaces: [ns-a], notTrustDomains: [example.org]"), call(foreigner, 80), a, asWritten},
		"trustDomains with principals": {allowFrom(principal("*/sa/web") + ", trustDomains: [cluster.local]"), call(foreigner, 80), a, asWritten},
		"DENY of trustDomains":         {denyFrom("trustDomains: [example.org]"), call(foreigner, 80), a, asWritten},
		"DENY of notTrustDomains":      {denyFrom("notTrustDomains: [cluster.local]"), call(foreigner, 80), a, asWritten},
		"DENY of a domain's suffix":    {denyFrom("trustDomains: ['*.org']"), call(foreigner, 80), a, closed},
		"ALLOW of a domain's suffix":   {allowFrom("namespaces: [ns-a], trustDomains: ['*.local']"), call(foreigner, 80), a, closed},
		"ALLOW but a domain's suffix":  {allowFrom("namespaces: [ns-a], notTrustDomains: ['*.org']"), call(foreigner, 80), a, closed},
		"an account under when":        {authzDoc(deny + "rules: [{when: [{key: source.serviceAccount, values: [ns-a/web]}]}]"), a, b, asWritten},

		"a method":        {authzDoc(deny + "rules: [{" + fromA + ", to: [{operation: {methods: [POST]}}]}]"), a, b, closed},
		"a slip in a key": {authzDoc(deny + "rules: [{" + fromA + ", when: [{key: destination.prot, values: ['80']}]}]"), a, b, closed},
		"CUSTOM":          {authzDoc(selectWeb + "action: CUSTOM, provider: {name: x}, rules: [{to: [{operation: {ports: ['80']}}]}]"), a, call(friend, 81), closed},

		"a scheme":                  {denyFrom(principal("spiffe://cluster.local/ns/ns-a/sa/web")), a, b, asWritten},
		"a scheme in a not list":    {allowFrom("notPrincipals: ['spiffe://cluster.local/ns/ns-a/sa/web']"), a, b, asWritten},
		"a star for the namespace":  {denyFrom(principal("cluster.local/ns/*/sa/web")), a, call(foreigner, 80), asWritten},
		"a star in a not list":      {allowFrom("notPrincipals: ['cluster.local/ns/*/sa/web']"), a, b, asWritten},
		"a star at both ends":       {denyFrom(principal("*/ns/ns-a/*")), a, b, asWritten},
		"three stars":               {denyFrom(principal("*/ns/ns-a/sa/*e*")), a, b, closed},
		"half a principal":          {denyFrom(principal("ns-a/web")), a, plain, closed},
		"a namespace with a space":  {denyFrom("namespaces: ['ns-a ']"), a, b, asWritten},
		"a namespace in capitals":   {denyFrom("namespaces: [NS-A]"), a, b, asWritten},
		"two namespaces in one":     {denyFrom("namespaces: ['ns-c, ns-a']"), a, b, asWritten},
		"a star in a namespace":     {denyFrom("namespaces: ['n*a']"), a, b, asWritten},
		"the empty namespace":       {allowFrom("namespaces: ['', ns-a]"), plain, a, closed},
		"a star for the account":    {denyFrom("serviceAccounts: ['ns-a/*']"), a, b, asWritten},
		"an account as RBAC has it": {denyFrom("serviceAccounts: ['system:serviceaccount:ns-a:web']"), a, plain, closed},

		"a range":                       {denyTo("ports: ['22', '9000-9100']"), call(friend, 9050), call(friend, 9101), asWritten},
		"a range in a not list":         {denyTo("notPorts: ['9000-9100']"), call(friend, 8999), call(friend, 9100), asWritten},
		"a port's name":                 {authzDoc(deny + "rules: [{" + fromA + ", to: [{operation: {ports: ['22', http]}}]}]"), a, b, closed},
		"a block with a space":          {denyFrom("ipBlocks: [192.0.2.0/24, '10.244.9.0/24 ']"), callFrom("10.244.9.9"), a, asWritten},
		"IPv4 as IPv6":                  {denyFrom("ipBlocks: ['::ffff:10.244.9.0/120']"), callFrom("10.244.9.9"), a, asWritten},
		"an allowed block with a space": {allowFrom("namespaces: [ns-a], ipBlocks: ['10.0.0.0/24 ']"), callFrom("10.244.9.9"), a, asWritten},
		"an allowed block that is none": {allowFrom("namespaces: [ns-b], ipBlocks: [10.1.0.0/33]}}, {source: {namespaces: [ns-a]"), b, a, closed},

		"cluster.local for the mesh's domain": {acme + denyFrom(principal("cluster.local/ns/ns-a/sa/web")),
			under("acme.example", friend), under("cluster.local", friend), asWritten},
		"cluster.local in a not list": {acme + allowFrom("notPrincipals: [cluster.local/ns/ns-a/sa/web]"),
			under("acme.example", friend), call(foreigner, 80), asWritten},
		"an alias for the mesh's domain": {aliased + denyFrom(principal("old.example/ns/ns-a/sa/web")), under("acme.example", friend), call(foreigner, 80), asWritten},
		"the mesh's domain for an alias": {aliased + denyFrom(principal("acme.example/ns/ns-a/sa/*")), under("old.example", friend), call(foreigner, 80), asWritten},
		"an alias in trustDomains":       {aliased + denyFrom("trustDomains: [old.example]"), under("acme.example", friend), call(foreigner, 80), asWritten},

		"a STRICT port under a STRICT mesh": {strictMesh + peerDoc("shop/p", selectWeb+`mtls: {mode: PERMISSIVE}, portLevelMtls: {"80": {mode: STRICT}}`),
			plain, call(plaintext, 81), asWritten},
		"an open port under an UNSET namespace": {strictMesh + peerDoc("shop/ns", "") + peerDoc("shop/p", selectWeb+`portLevelMtls: {"81": {mode: PERMISSIVE}}`),
			plain, call(plaintext, 81), asWritten},
		"a STRICT mesh with an empty selector": {peerDoc("istio-system/p", "selector: {}, "+strictMode), plain, a, asWritten},
		"a STRICT namespace with an empty selector": {peerDoc("shop/ns", "selector: {}, "+strictMode) + peerDoc("shop/p", selectWeb+`portLevelMtls: {"81": {mode: PERMISSIVE}}`),
			plain, call(plaintext, 81), asWritten},

		"a DENY in a root that is not discovered": {hiddenRoot + doc("AuthorizationPolicy istio-system/p", "", "spec: {"+deny+selectWeb+"rules: [{"+fromA+"}]}"), a, b, asWritten},
		"STRICT in a root that is not discovered": {hiddenRoot + strictMesh, plain, a, asWritten},
	} {
		t.Run(name, func(t *testing.T) {
			istiod, m := newMesh(t, false, ambientPod), newMesh(t, true, ambientPod)
			istiod.apply(fixture.YAML(t, c.objects))
			m.apply(fixture.YAML(t, c.objects))
			if !istiod.admits(c.forbidden) || len(istiod.gen.Findings()) == 0 {
				t.Errorf("as istiod, want %+v let in and a finding; got %+v", c.forbidden, istiod.gen.Findings())
			}
			if m.admits(c.forbidden) || !m.admits(c.allowed) {
				t.Errorf("the forbidden gets in: %v, and the allowed: %v", m.admits(c.forbidden), m.admits(c.allowed))
			}
			findings, touched := m.gen.Findings(), m.gen.Touched(10)
			listed := slices.ContainsFunc(findings, func(f fact.Finding) bool {
				return f.Departs && slices.Equal(touched[f].Workloads, []string{"Pod shop/web"})
			})
			if !listed || slices.ContainsFunc(findings, func(f fact.Finding) bool { return f.Closed }) != c.closed {
				t.Errorf("got %+v, touching %v; want a departure that touches the pod, closed: %v", findings, touched, c.closed)
			}
		})
	}
}

func TestASlipLetsInNobodyWhomIstiodRefuses(t *testing.T) {
	for name, objects := range map[string]string{
		"a scheme":       allowFrom(principal("spiffe://cluster.local/ns/ns-a/sa/web")),
		"a star":         allowFrom(principal("cluster.local/ns/*/sa/web")),
		"a range":        authzDoc("rules: [{to: [{operation: {ports: ['70-90']}}]}]"),
		"no usable rule": authzDoc("rules: [{to: [{operation: {methods: [GET]}}]}, {from: [{source: {ipBlocks: [nowhere]}}]}]"),
		"an exception":   denyFrom("notNamespaces: ['ns-a ']"),
		"another name":   meshDoc("{trustDomainAliases: [old.example]}") + allowFrom(principal("old.example/ns/ns-a/sa/web")),
	} {
		m := newMesh(t, true, ambientPod+objects)
		if found := m.gen.Findings(); m.admits(call(friend, 80)) || len(found) == 0 || !found[0].Closed {
			t.Errorf("%s: the caller gets in: %v, with the findings %+v; want it refused, and a closed finding", name, m.admits(call(friend, 80)), found)
		}
	}
}

func TestAPolicyCannotGrowWithoutBound(t *testing.T) {
	everyPort := strings.Repeat("{operation: {ports: ['1-65000']}}, ", 500)
	sources := strings.Repeat("{source: {principals: ['cluster.local/ns/*/sa/web']}}, ", 500)
	m := newMesh(t, true, ambientPod+authzDoc("action: DENY, rules: [{from: ["+sources+"], to: [{operation: {ports: ['1-60000']}}]}, "+
		"{from: [{source: {namespaces: [ns-b]}}], to: ["+everyPort+"]}]"))
	if size := proto.Size(m.Policies["shop/p"]); size > 2<<20 {
		t.Errorf("the policy has %d bytes", size)
	}
	if m.admits(call(friend, 80)) || m.admits(call(outsider, 64000)) || !m.admits(call(friend, 60001)) {
		t.Error("want each rule to deny at least what it says, and no more than its other clause allows")
	}
	if found := m.gen.Findings(); !slices.ContainsFunc(found, func(f fact.Finding) bool { return f.Code == "policy-too-large" && f.Closed }) {
		t.Errorf("got %+v, want a closed policy-too-large", found)
	}
}

func TestAnInlineEndpointIsSelectedByItsOwnLabels(t *testing.T) {
	entry := doc("ServiceEntry shop/vms", "", "spec: {hosts: [vms.example], resolution: STATIC, "+
		"endpoints: [{address: 10.0.0.7, labels: {app: web}}, {address: 10.0.0.8, labels: {app: db}}]}")
	m := newMesh(t, true, entry)
	m.apply(fixture.YAML(t, authzDoc(selectWeb)))
	const uid = "Kubernetes/networking.istio.io/ServiceEntry/shop/vms/"
	web, db := m.Workloads[uid+"10.0.0.7"].GetAuthorizationPolicies(), m.Workloads[uid+"10.0.0.8"].GetAuthorizationPolicies()
	if !slices.Equal(web, []string{"shop/p"}) || len(db) > 0 {
		t.Errorf("got the policies %v and %v, want shop/p on the first endpoint alone", web, db)
	}
}

// A level is the PeerAuthentication of a mesh or a namespace. An empty mode means that there is none.
type level struct{ mode, selector string }

// A peerSetup has a mode for each level. ports has those of ports 0 and 1; port 2 never has one.
type peerSetup struct {
	mesh, namespace level
	workload        string
	ports           [3]string
}

func peerSetups() (all []peerSetup) {
	modes := []string{"", "UNSET", "DISABLE", "PERMISSIVE", "STRICT"}
	levels := []level{{}}
	for _, mode := range modes[1:] {
		levels = append(levels, level{mode, ""}, level{mode, "selector: {}, "})
	}
	for _, mesh := range levels {
		for _, namespace := range levels {
			all = append(all, peerSetup{mesh: mesh, namespace: namespace})
			for _, workload := range modes[1:] {
				for i, first := range modes {
					for _, second := range modes[i:] {
						all = append(all, peerSetup{mesh, namespace, workload, [3]string{first, second}})
					}
				}
			}
		}
	}
	return all
}

func (s peerSetup) manifest() (text string) {
	var ports []string
	for i, mode := range s.ports {
		if mode != "" {
			ports = append(ports, fmt.Sprintf(`"%d": {mode: %s}`, 80+i, mode))
		}
	}
	workload := level{s.workload, selectWeb + "portLevelMtls: {" + strings.Join(ports, ", ") + "}, "}
	for path, l := range map[string]level{"istio-system/mesh": s.mesh, "shop/namespace": s.namespace, "shop/workload": workload} {
		if l.mode != "" {
			text += peerDoc(path, l.selector+"mtls: {mode: "+l.mode+"}")
		}
	}
	return text
}

// narrowest is the reference model: the first mode that is set decides.
func narrowest(modes ...string) string {
	return cmp.Or(slices.DeleteFunc(modes, func(mode string) bool { return mode == "UNSET" })...)
}

func TestPeerAuthenticationFollowsTheNarrowestMode(t *testing.T) {
	pod := fixture.YAML(t, webPod)
	lax, strict := newMesh(t, false, ""), newMesh(t, true, "")
	for _, s := range peerSetups() {
		changes := append(fixture.YAML(t, s.manifest()), pod...)
		lax.apply(changes)
		strict.apply(changes)
		for i, mode := range s.ports {
			port := uint32(80 + i)
			want := narrowest(mode, s.workload, s.namespace.mode, s.mesh.mode) != "STRICT"
			if got := strict.admits(call(plaintext, port)); got != want {
				t.Fatalf("%+v: strict admits plaintext to port %d: %v", s, port, got)
			}
			for _, m := range []mesh{lax, strict} {
				if m.admits(call(plaintext, port)) != want && len(m.gen.Findings()) == 0 {
					t.Fatalf("%+v: port %d departs from the model with no finding", s, port)
				}
				if !m.admits(call(friend, port)) {
					t.Fatalf("%+v: port %d refuses mTLS", s, port)
				}
			}
		}
		lax.apply(withoutFacts(changes))
		strict.apply(withoutFacts(changes))
	}
}
