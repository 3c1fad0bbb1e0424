package preview

import (
	"fmt"
	"maps"
	"math/rand/v2"
	"net/netip"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"google.golang.org/protobuf/testing/protocmp"

	"github.com/ambit-mesh/ambit/cache"
	"github.com/ambit-mesh/ambit/internal/analysis/declared"
	"github.com/ambit-mesh/ambit/internal/analysis/reach"
	"github.com/ambit-mesh/ambit/internal/testkit/fixture"
	ambitv1 "github.com/ambit-mesh/ambit/proto/ambit/v1"
	"github.com/ambit-mesh/ambit/pushgen"
	"github.com/ambit-mesh/ambit/watcher"
	"github.com/ambit-mesh/ambit/watcher/fact"
)

// A world has a value for each thing that a change can alter. It can be written out as a
// repository, and as the cluster that the repository becomes.
type world map[string]string

var (
	apps     = []string{"shop/web", "shop/cart", "shop/db", "bank/vault", "bank/teller"}
	services = []string{"shop/cart", "shop/db", "bank/vault"}
	// block has the addresses of the first two apps.
	block = netip.MustParsePrefix("10.0.0.0/23")
)

// vary gives a thing a random value or, if usual is set, the one with which web calls cart.
func (w world) vary(r *rand.Rand, what string, usual bool) {
	pick := func(choices ...string) string {
		if usual {
			return choices[0]
		}
		return choices[r.IntN(len(choices))]
	}
	const ambient, useWaypoint = `"istio.io/dataplane-mode": "ambient"`, `"istio.io/use-waypoint": `
	switch kind, path, _ := strings.Cut(what, " "); kind {
	case "domain":
		w[what] = pick("cluster.local", "cluster.local", "example.org")
	case "namespace":
		w[what] = pick(ambient, ambient, ambient+", "+useWaypoint+`"waypoint"`, `"team": "a"`)
	case "waypoint":
		w[what] = pick("service", "all", "all", "workload")
	case "account":
		w[what] = path[len("shop/"):] + pick("", "", "", "2")
	case "pod":
		w[what] = pick(`"tier": "a"`, `"tier": "a"`, `"tier": "b"`, `"istio.io/dataplane-mode": "none"`, useWaypoint+`"waypoint"`)
	case "service":
		w[what] = pick(`"a": "b"`, `"a": "b"`, useWaypoint+`"waypoint"`, useWaypoint+`"waypoint"`, useWaypoint+`"none"`, useWaypoint+`"lost"`)
	case "spec":
		app := "{app: " + path[len("shop/"):] + "}"
		w[what] = "selector: " + pick(app, app, app, "{tier: a}", "{app: nobody}") + ", ports: [{port: " + pick("80", "80", "80", "81") + ", targetPort: " + pick("8080", "8080", "9090") + "}]"
	case "mtls":
		w[what] = pick("mtls: {mode: STRICT}", "mtls: {mode: PERMISSIVE}", `selector: {matchLabels: {tier: a}}, mtls: {mode: STRICT}, portLevelMtls: {"8080": {mode: PERMISSIVE}}`)
	default:
		if path == "shop/a" && (usual || r.IntN(2) == 0) { // the usual policy, which a waypoint or a trust domain upsets
			w[what] = "rules: [{from: [{source: {principals: [" + pick("cluster.local", "example.org") + "/ns/shop/sa/web]}}]}]"
			return
		}
		var rules []string
		for range 1 + r.IntN(2) {
			rules = append(rules, "{from: [{source: {"+pick(
				"principals: ["+pick("cluster.local", "cluster.local", "example.org")+"/ns/"+pick("shop/sa/web", "shop/sa/waypoint", "bank/sa/teller", "bank/sa/waypoint")+"]",
				`principals: ["*/sa/waypoint"]`, "namespaces: [shop]", "notNamespaces: [bank]", "serviceAccounts: [shop/web]", `notPrincipals: ["*"]`, "ipBlocks: ["+block.String()+"]",
			)+"}}], "+pick("", "", `to: [{operation: {ports: ["8080"]}}]`, `to: [{operation: {notPorts: ["9090"]}}]`)+"}")
		}
		w[what] = pick("", "selector: {matchLabels: {tier: a}}, ", "selector: {matchLabels: {app: cart}}, ", "selector: {matchLabels: {app: vault}}, ",
			`targetRefs: [{group: "", kind: Service, name: cart}], `) + "action: " + pick("ALLOW", "ALLOW", "DENY") + ", rules: [" + strings.Join(rules, ", ") + "]"
	}
}

// newWorld has the given share of usual things.
func newWorld(r *rand.Rand, usual float64) world {
	all := []string{"domain", "namespace shop", "namespace bank", "waypoint shop", "waypoint bank", "mtls shop", "mtls bank", "policy shop/a", "policy shop/b", "policy bank/a"}
	for _, app := range apps {
		all = append(all, "account "+app, "pod "+app)
	}
	for _, service := range services {
		all = append(all, "service "+service, "spec "+service)
	}
	w := world{}
	for _, what := range all {
		w.vary(r, what, r.Float64() < usual)
	}
	return w
}

// objects writes a world as a repository has it or, if running is set, as a cluster does after kubectl
// apply and once the controllers, istiod and the agents have done their work.
func (w world) objects(running bool) (texts []string) {
	add := func(apiVersion, kind, path, labels, rest string) {
		meta := "name: " + path
		if namespace, name, ok := strings.Cut(path, "/"); ok {
			meta = "namespace: " + namespace + ", name: " + name
		}
		if running && kind != "Pod" {
			meta += `, annotations: {kubectl.kubernetes.io/last-applied-configuration: '{"metadata": {"labels": {` + labels + `}}}'}`
		}
		texts = append(texts, fmt.Sprintf("---\n{apiVersion: %s, kind: %s, metadata: {%s, labels: {%s}%s}\n", apiVersion, kind, meta, labels, rest))
	}
	pod := func(path, ip, labels, meta, spec string) {
		add("v1", "Pod", path, labels, meta+"}, spec: {nodeName: node, "+spec+`}, status: {podIP: `+ip+`, conditions: [{type: Ready, status: "True"}]}`)
	}
	ifRunning := func(text string) string { return map[bool]string{true: text}[running] }
	add("v1", "ConfigMap", "istio-system/istio", "", `}, data: {mesh: "trustDomain: `+w["domain"]+`"}`)
	for i, ns := range []string{"shop", "bank"} {
		add("v1", "Namespace", ns, w["namespace "+ns], "}")
		add("security.istio.io/v1", "PeerAuthentication", ns+"/mtls", "", "}, spec: {"+w["mtls "+ns]+"}")
		add("gateway.networking.k8s.io/v1", "Gateway", ns+"/waypoint", `"istio.io/waypoint-for": "`+w["waypoint "+ns]+`"`,
			"}, spec: {gatewayClassName: istio-waypoint, listeners: [{name: mesh, port: 15008, protocol: HBONE}]}"+
				ifRunning(", status: {addresses: [{type: Hostname, value: waypoint."+ns+".svc.cluster.local}]}"))
		if managed := `"gateway.istio.io/managed": "istio.io-mesh-controller"`; running {
			add("v1", "Service", ns+"/waypoint", managed, fmt.Sprintf("}, spec: {clusterIP: 10.96.1.%d, selector: {gateway.networking.k8s.io/gateway-name: waypoint}, ports: [{port: 15008}]}", i+1))
			pod(ns+"/waypoint", fmt.Sprint("10.0.9.", i+1), managed+", gateway.networking.k8s.io/gateway-name: waypoint, istio.io/dataplane-mode: none", "", "serviceAccountName: waypoint")
		}
	}
	for i, app := range apps {
		ns, name, _ := strings.Cut(app, "/")
		labels, spec := "app: "+name+", "+w["pod "+app], "serviceAccountName: "+w["account "+app]+", containers: [{name: c, image: i}]"
		if !running {
			add("apps/v1", "Deployment", app, "", "}, spec: {template: {metadata: {labels: {"+labels+"}}, spec: {"+spec+"}}}")
			continue
		}
		meta := ", generateName: p, ownerReferences: [{apiVersion: apps/v1, kind: ReplicaSet, name: " + name + ", uid: u, controller: true}]"
		if strings.Contains(w["namespace "+ns], "ambient") && !strings.Contains(labels, `"none"`) {
			meta += ", annotations: {ambient.istio.io/redirection: enabled}"
		}
		pod(app, fmt.Sprintf("10.0.%d.1", i), labels, meta, spec)
		pod(app+"-twin", fmt.Sprintf("10.0.%d.2", i), labels, meta, spec)
	}
	for i, service := range services {
		add("v1", "Service", service, w["service "+service], "}, spec: {"+ifRunning(fmt.Sprintf("clusterIP: 10.96.0.%d, ", i+1))+w["spec "+service]+"}")
	}
	for _, path := range []string{"shop/a", "shop/b", "bank/a"} {
		add("security.istio.io/v1", "AuthorizationPolicy", path, "", "}, spec: {"+w["policy "+path]+"}")
	}
	return texts
}

// served returns the mesh that a replica would answer from.
func served(facts []fact.Change) *reach.Mesh {
	c, b := cache.New(cache.Options{}), reach.NewBuilder(pushgen.Options{})
	c.Commit(pushgen.New(pushgen.Options{}).Apply(facts).Changes)
	b.Update(c.Snapshot())
	return b.Mesh(facts, reach.Observed)
}

func (w world) repository(t *testing.T) *declared.Mesh {
	m := watcher.ReadManifests([]watcher.File{{Name: "all.yaml", Text: []byte(strings.Join(w.objects(false), "")), Named: true}}, fact.Reader{}, "")
	if err := m.Err(); err != nil {
		t.Fatal(err)
	}
	return declared.New(m, fact.Reader{}, pushgen.Options{})
}

// A call is one question, as it is answered before a change and after it.
type call struct {
	from, to string
	port     uint32
	answers  [2]*ambitv1.CanAnswer
}

// moved returns +1 for a gain, -1 for a loss and 0 for neither.
func (c call) moved() int {
	share := func(a *ambitv1.CanAnswer) int {
		return map[ambitv1.Verdict]int{ambitv1.Verdict_VERDICT_ALLOWED: 2, ambitv1.Verdict_VERDICT_UNDECIDED: 2, ambitv1.Verdict_VERDICT_PARTIAL: 1}[a.GetVerdict()]
	}
	return min(max(share(c.answers[1])-share(c.answers[0]), -1), 1)
}

// nameOf returns the name under which a preview lists a pod as a caller, and the pod's address.
func nameOf(path string, meshes [2]*reach.Mesh) (name string, ip netip.Addr) {
	var ids []string
	for _, m := range meshes {
		for _, g := range m.Groups {
			if g.Path() == path {
				if ip = g.Pods[0].IPs[0]; g.Proxy != reach.NoProxy {
					ids = append(ids, g.Identity.Principal())
				}
				break
			}
		}
	}
	switch ids = slices.Compact(ids); len(ids) {
	case 0:
		return reach.Plaintext, ip
	case 1:
		return ids[0], ip
	default:
		return ids[0] + " (becomes " + ids[1] + ")", ip
	}
}

// listed returns +1 if an answer has a gain for a caller at a target, -1 for a loss, and 0 for neither.
func listed(out *ambitv1.PreviewResponse, caller string, ip netip.Addr, target string, port uint32) (sum int) {
	source := map[bool]string{true: block.String(), false: "other addresses"}[block.Contains(ip)]
	for _, change := range out.GetAccess() {
		for sign, list := range map[int][]*ambitv1.Access{1: change.GetGained(), -1: change.GetLost()} {
			for _, a := range list {
				if slices.Contains(slices.Concat(change.GetWorkloads().GetNames(), change.GetServices().GetNames()), target) &&
					slices.Contains(a.GetCallers().GetNames(), caller) && slices.Contains(a.GetPorts(), port) != a.GetAllPorts() && (a.GetSource() == "" || a.GetSource() == source) {
					sum += sign
				}
			}
		}
	}
	return sum
}

// check compares what a preview lists for a call with what happened to it.
func (c call) check(out *ambitv1.PreviewResponse, meshes [2]*reach.Mesh) error {
	caller, ip := nameOf(c.from, meshes)
	kind, path, _ := strings.Cut(c.to, "/")
	got := listed(out, caller, ip, map[string]string{"service": "Service "}[kind]+path, c.port)
	if got == 0 && kind == "service" {
		// A service that leads straight to the same pods is listed through them.
		for _, p := range slices.Concat(c.answers[0].GetPaths(), c.answers[1].GetPaths()) {
			if hops := p.GetHops(); len(hops) == 1 && c.moved() != 0 && listed(out, caller, ip, strings.TrimPrefix(hops[0].GetTo(), "workload "), hops[0].GetPort()) == c.moved() {
				return nil
			}
		}
	}
	if got != c.moved() {
		return fmt.Errorf("%s to %s:%d: the preview has %+d for %s, but it goes\nfrom %v\nto %v\nin %v", c.from, c.to, c.port, got, caller, c.answers[0], c.answers[1], out)
	}
	return nil
}

// A preview of files over a cluster, and one of base against head, must each list just what
// "ambit can" answers otherwise once the change is applied.
func TestAPreviewAgreesWithApplyingTheChange(t *testing.T) {
	seen := map[string]int{}
	for seed := range uint64(70) {
		r := rand.New(rand.NewPCG(seed, 1))
		before := newWorld(r, []float64{0, 0.6, 0.9}[seed%3])
		after, things := maps.Clone(before), slices.Sorted(maps.Keys(before))
		var varied []string
		for len(varied) == 0 || r.IntN(4) == 0 {
			what := things[r.IntN(len(things))]
			if focus := []string{"domain", "service shop/cart", "service shop/db", "namespace shop", "pod shop/web", "policy shop/a"}; len(varied) == 0 && seed%7 < 6 {
				what = focus[seed%7]
			}
			if after.vary(r, what, false); after[what] != before[what] {
				varied = append(varied, strings.Fields(what)[0])
			}
		}
		if seed%4 >= 2 {
			before, after = after, before
		}
		live := fixture.YAML(t, strings.Join(before.objects(true), ""))
		meshes := [2]*reach.Mesh{served(live), served(fixture.YAML(t, strings.Join(after.objects(true), "")))}
		files := after.objects(false)
		if seed%2 == 0 { // only those that change, and otherwise the whole folder
			old := before.objects(false)[1:] // the ConfigMap stays, so that there is some object
			files = slices.DeleteFunc(files, func(text string) bool { return slices.Contains(old, text) })
		}
		req := &ambitv1.PreviewRequest{Manifests: []byte(strings.Join(files, ""))}
		overLive, err := Answer(t.Context(), req, watcher.NewDraft(live, fact.Reader{}), pushgen.Options{})
		if err != nil {
			t.Fatal(err)
		}
		// It must come out the same if one pod stands for its twin. Only the words of a finding may name other pods.
		job, err := NewJob(req, watcher.NewDraft(live, fact.Reader{}), pushgen.Options{}, false)
		if err != nil {
			t.Fatal(err)
		} else if len(job.live) < len(live) {
			seen["sample"]++
		}
		sampled, err := job.Run(t.Context())
		if diff := cmp.Diff(overLive, sampled, protocmp.Transform(), protocmp.IgnoreFields(&ambitv1.Finding{}, "effect")); err != nil || diff != "" {
			t.Fatalf("seed %d: %v (-every pod +a sample):\n%s", seed, err, diff)
		}
		trees, err := Compare(t.Context(), before.repository(t), after.repository(t), fact.Reader{}, pushgen.Options{})
		if err != nil {
			t.Fatal(err)
		}

		var calls []call
		for _, from := range append([]string{"shop/waypoint"}, apps...) {
			for _, app := range apps {
				calls = append(calls, call{from: from, to: "workload/" + app, port: 8080}, call{from: from, to: "workload/" + app, port: 9090}, call{from: from, to: "workload/" + app, port: 1})
			}
			for _, service := range services {
				calls = append(calls, call{from: from, to: "service/" + service, port: 80}, call{from: from, to: "service/" + service, port: 81})
			}
		}
		for _, c := range calls {
			for i, m := range meshes {
				if c.answers[i] = m.Answer(t.Context(), &ambitv1.CanQuestion{From: c.from, To: c.to, Port: fmt.Sprint(c.port)}, ""); c.answers[i].GetVerdict() == 0 {
					t.Fatal(c.answers[i])
				}
			}
			for name, out := range map[string]*ambitv1.PreviewResponse{"over the cluster": overLive, "base against head": trees} {
				if err := c.check(out, meshes); err != nil {
					t.Fatalf("seed %d, %s, with a change of %v: %v", seed, name, varied, err)
				}
			}
			if c.moved() != 0 && len(varied) == 1 {
				seen[varied[0]]++
				seen[map[int]string{1: "gain", -1: "loss"}[c.moved()]]++
			}
		}
	}
	t.Log(seen)
	for _, what := range []string{"domain", "namespace", "service", "pod", "policy", "gain", "loss", "sample"} {
		if seen[what] == 0 {
			t.Errorf("there is no case of a %s, so they test too little", what)
		}
	}
}
