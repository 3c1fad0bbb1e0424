package pushgen_test

import (
	"cmp"
	"fmt"
	"maps"
	"net/netip"
	"slices"
	"strconv"
	"strings"
	"testing"

	securityapi "istio.io/api/security/v1beta1"
	securityv1 "istio.io/client-go/pkg/apis/security/v1"

	"github.com/ambit-mesh/ambit/cache"
	"github.com/ambit-mesh/ambit/internal/clustergen"
	"github.com/ambit-mesh/ambit/internal/fixture"
	"github.com/ambit-mesh/ambit/internal/verdict"
	"github.com/ambit-mesh/ambit/internal/xdstest"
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
		}
	}
}

// admits reports whether ztunnel lets a connection into the pod shop/web.
func (m mesh) admits(c verdict.Connection) bool {
	w := m.Workloads[fixture.UID("shop/web")]
	if w == nil {
		m.t.Fatal("the pod shop/web is not served")
	}
	return verdict.Decide(verdict.Applying(maps.Values(m.Policies), w), c).Allowed
}

func call(from verdict.Identity, port uint32) verdict.Connection {
	return verdict.Connection{From: from, SourceIP: netip.MustParseAddr("10.0.0.20"), IP: netip.MustParseAddr("10.0.0.1"), Port: port}
}

var (
	plaintext = verdict.Identity{}
	friend    = verdict.Identity{TrustDomain: "cluster.local", Namespace: "ns-a", ServiceAccount: "web"}
	foreigner = verdict.Identity{TrustDomain: "example.org", Namespace: "ns-a", ServiceAccount: "web"}
	stranger  = verdict.Identity{TrustDomain: "cluster.local", Namespace: "ns-b", ServiceAccount: "api"}
)

func TestStrictPolicyClosesWhatIstiodLeavesOpen(t *testing.T) {
	const deny, fromA = "action: DENY, ", "from: [{source: {namespaces: [ns-a]}}]"
	for name, c := range map[string]struct {
		policies string
		// forbidden gets in only by default. allowed must get in under --strict-policy too.
		forbidden, allowed verdict.Connection
	}{
		"Q2 ALLOW": {authzDoc("selector: {}, rules: [{" + fromA + "}]"), call(stranger, 80), call(friend, 80)},
		"Q2 DENY":  {authzDoc(deny + "selector: {}, rules: [{" + fromA + "}]"), call(friend, 80), call(stranger, 80)},
		"Q2 root": {doc("AuthorizationPolicy istio-system/p", "", "spec: {selector: {}, rules: [{"+fromA+"}]}"),
			call(stranger, 80), call(friend, 80)},
		"Q3 ALLOW": {authzDoc("rules: [{from: [{source: {namespaces: [ns-a], trustDomains: [cluster.local]}}]}]"), call(foreigner, 80), call(friend, 80)},
		"Q3 not":   {authzDoc("rules: [{from: [{source: {namespaces: [ns-a], notTrustDomains: [example.org]}}]}]"), call(foreigner, 80), call(friend, 80)},
		"Q3 with principals": {authzDoc(`rules: [{from: [{source: {principals: ["*/sa/web"], trustDomains: [cluster.local]}}]}]`),
			call(foreigner, 80), call(friend, 80)},
		"Q3 DENY": {authzDoc(deny + "rules: [{from: [{source: {trustDomains: [example.org]}}]}]"), call(foreigner, 80), call(friend, 80)},
		"Q4 ALLOW": {authzDoc("rules: [{from: [{source: {namespaces: [ns-b], ipBlocks: [10.0.0.300]}}, {source: {namespaces: [ns-a]}}]}]"),
			call(stranger, 80), call(friend, 80)},
		"Q4 DENY":    {authzDoc(deny + "rules: [{" + fromA + `, to: [{operation: {ports: ["80-90"]}}]}]`), call(friend, 80), call(stranger, 80)},
		"Q4 account": {authzDoc(deny + "rules: [{when: [{key: source.serviceAccount, values: [ns-a/web]}]}]"), call(friend, 80), call(stranger, 80)},
		"Q5": {strictMesh + peerDoc("shop/p", selectWeb+`mtls: {mode: PERMISSIVE}, portLevelMtls: {"80": {mode: STRICT}}`),
			call(plaintext, 80), call(plaintext, 81)},
		"Q6": {strictMesh + peerDoc("shop/ns", "") + peerDoc("shop/p", selectWeb+`portLevelMtls: {"81": {mode: PERMISSIVE}}`),
			call(plaintext, 80), call(plaintext, 81)},
		"Q8 root": {peerDoc("istio-system/p", "selector: {}, "+strictMode), call(plaintext, 80), call(friend, 80)},
		"Q8 namespace": {peerDoc("shop/ns", "selector: {}, "+strictMode) + peerDoc("shop/p", selectWeb+`portLevelMtls: {"81": {mode: PERMISSIVE}}`),
			call(plaintext, 80), call(plaintext, 81)},
		"Q11": {authzDoc(deny + "rules: [{" + fromA + ", to: [{operation: {methods: [POST]}}]}]"), call(friend, 80), call(stranger, 80)},
	} {
		t.Run(name, func(t *testing.T) {
			lax, strict := newMesh(t, false, webPod+c.policies), newMesh(t, true, webPod+c.policies)
			if !lax.admits(c.forbidden) || len(lax.gen.Findings()) == 0 {
				t.Errorf("by default, want %+v let in and a finding; got %+v", c.forbidden, lax.gen.Findings())
			}
			if strict.admits(c.forbidden) || !strict.admits(c.allowed) {
				t.Errorf("strict admits the forbidden: %v, and the allowed: %v", strict.admits(c.forbidden), strict.admits(c.allowed))
			}
		})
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

func TestW4_PeerAuthenticationFollowsTheNarrowestMode(t *testing.T) {
	pod := fixture.YAML(t, webPod)
	lax, strict := newMesh(t, false, ""), newMesh(t, true, "")
	for _, s := range peerSetups() {
		changes := append(fixture.YAML(t, s.manifest()), pod...)
		lax.apply(changes)
		strict.apply(changes)
		q7 := s.workload == "UNSET" && narrowest(s.namespace.mode, s.mesh.mode) == "STRICT" && !slices.Contains(s.ports[:], "PERMISSIVE")
		for i, mode := range s.ports {
			port := uint32(80 + i)
			want := narrowest(mode, s.workload, s.namespace.mode, s.mesh.mode) != "STRICT"
			if got := strict.admits(call(plaintext, port)); got != (want && !q7) {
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

// A reading takes an AuthorizationPolicy at its word, for one connection.
type reading struct {
	verdict.Connection
	// hidden is how the conditions come out that a connection cannot show.
	hidden bool
}

func (r reading) holds(key string, values, notValues []string) bool {
	pattern := func(text string) func(string) bool {
		return func(p string) bool {
			prefix, suffix, wild := strings.Cut(p, "*")
			return text != "" && (p == text || wild && strings.HasPrefix(text, prefix) && strings.HasSuffix(text, suffix))
		}
	}
	within := func(ip netip.Addr) func(string) bool {
		return func(text string) bool {
			prefix, err := netip.ParsePrefix(text)
			return text == ip.String() || err == nil && prefix.Contains(ip)
		}
	}
	hit, visible := map[string]func(string) bool{
		fact.DestinationPort: pattern(strconv.Itoa(int(r.Port))), fact.DestinationIP: within(r.IP), fact.SourceIP: within(r.SourceIP),
		fact.SourceNamespace: pattern(r.From.Namespace), fact.SourcePrincipal: pattern(r.From.Principal()), fact.SourceTrustDomain: pattern(r.From.TrustDomain),
		fact.SourceServiceAccount: func(name string) bool {
			own := r.From.Namespace + "/" + r.From.ServiceAccount
			return name == own || "shop/"+name == own
		},
	}[key]
	if !visible {
		return r.hidden || len(values)+len(notValues) == 0
	}
	return (len(values) == 0 || slices.ContainsFunc(values, hit)) && !slices.ContainsFunc(notValues, hit)
}

func (r reading) matches(rule *securityapi.Rule) bool {
	from := func(f *securityapi.Rule_From) bool {
		s := f.GetSource()
		return r.holds(fact.SourceIP, s.GetIpBlocks(), s.GetNotIpBlocks()) &&
			r.holds(fact.SourceNamespace, s.GetNamespaces(), s.GetNotNamespaces()) &&
			r.holds(fact.SourcePrincipal, s.GetPrincipals(), s.GetNotPrincipals()) &&
			r.holds(fact.SourceServiceAccount, s.GetServiceAccounts(), s.GetNotServiceAccounts()) &&
			r.holds(fact.SourceTrustDomain, s.GetTrustDomains(), s.GetNotTrustDomains()) &&
			r.holds("request", s.GetRequestPrincipals(), s.GetNotRemoteIpBlocks())
	}
	to := func(t *securityapi.Rule_To) bool {
		o := t.GetOperation()
		return r.holds(fact.DestinationPort, o.GetPorts(), o.GetNotPorts()) && r.holds("request", slices.Concat(o.GetMethods(), o.GetHosts()), o.GetNotPaths())
	}
	fails := func(c *securityapi.Condition) bool { return !r.holds(c.GetKey(), c.GetValues(), c.GetNotValues()) }
	return (len(rule.GetFrom()) == 0 || slices.ContainsFunc(rule.GetFrom(), from)) &&
		(len(rule.GetTo()) == 0 || slices.ContainsFunc(rule.GetTo(), to)) && !slices.ContainsFunc(rule.GetWhen(), fails)
}

// randomRules returns the rules of the policies in some seeded clusters.
func randomRules() (lists [][]*securityapi.Rule) {
	for seed := range uint64(150) {
		for _, change := range clustergen.New(seed).Step() {
			if p, ok := change.Object.(*securityv1.AuthorizationPolicy); ok {
				lists = append(lists, p.Spec.GetRules())
			}
		}
	}
	return lists
}

func TestStrictPolicyNeverAdmitsWhatAPolicyForbids(t *testing.T) {
	var connections []verdict.Connection
	for _, from := range []verdict.Identity{plaintext, friend, foreigner, stranger, {TrustDomain: "cluster.lan", Namespace: "shop", ServiceAccount: "web"}} {
		for _, source := range []string{"10.0.0.1", "10.0.0.20", "fd00:10::1"} {
			for _, port := range []uint32{80, 8080, 443} {
				c := call(from, port)
				c.SourceIP = netip.MustParseAddr(source)
				connections = append(connections, c)
			}
		}
	}
	lax, strict := newMesh(t, false, webPod), newMesh(t, true, webPod)
	admitted, closed := 0, 0
	for _, rules := range randomRules() {
		for _, action := range []fact.Action{fact.Allow, fact.Deny} {
			p := fixture.Policy("shop/p", "", "")
			p.Spec.Action, p.Spec.Rules = action, rules
			lax.apply(fixture.Set(t, p))
			strict.apply(fixture.Set(t, p))
			for _, c := range connections {
				// A connection is forbidden if any request on it could be.
				deny := action == fact.Deny
				allowed := slices.ContainsFunc(rules, reading{c, deny}.matches) != deny
				switch {
				case strict.admits(c) && !allowed:
					t.Fatalf("strict admits %+v, which this forbids: %v", c, &p.Spec)
				case lax.admits(c) && !allowed && len(lax.gen.Findings()) == 0:
					t.Fatalf("the default admits %+v with no finding, though this forbids it: %v", c, &p.Spec)
				case !strict.admits(c) && allowed && len(strict.gen.Findings()) == 0:
					t.Fatalf("strict refuses %+v with no finding, though this allows it: %v", c, &p.Spec)
				case lax.admits(c) && !allowed:
					closed++
				case strict.admits(c):
					admitted++
				}
			}
		}
	}
	if admitted < 1000 || closed < 1000 {
		t.Errorf("strict admitted %d connections and closed %d; the policies are too tame to test it", admitted, closed)
	}
}
