package chart_test

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/ambit-mesh/ambit/client"
	"github.com/ambit-mesh/ambit/internal/base/kubeapi"
	"github.com/ambit-mesh/ambit/internal/testkit/kubetest"
	"github.com/ambit-mesh/ambit/internal/testkit/proctest"
)

// A pair is the two clusters of the manual, and a user's shell.
type pair struct {
	east, west      world
	kubeconfig, dir string
	// flags are what a join needs here, where there is no kubelet to forward ports.
	flags string
}

func (p *pair) sh(script string) (string, error) {
	t := p.east.t
	script = strings.ReplaceAll(script, "cluster join east west", "cluster join east west"+p.flags)
	cmd := tool(t, p.kubeconfig, "bash", "-euo", "pipefail", "-c", script)
	cmd.Dir = p.dir
	folders := []string{filepath.Dir(p.east.ambit), filepath.Dir(kubetest.Binary(t, "kubectl")), filepath.Dir(kubetest.Binary(t, "helm")), os.Getenv("PATH")}
	cmd.Env = append(cmd.Env, "PATH="+strings.Join(folders, string(filepath.ListSeparator)))
	return output(cmd)
}

func (p *pair) succeeds(script string, want ...string) string {
	p.east.t.Helper()
	out, err := p.sh(script)
	if err != nil || slices.ContainsFunc(want, func(s string) bool { return !strings.Contains(out, s) }) {
		p.east.t.Fatalf("%s\ngives %v, want success and %q:\n%s", script, err, want, out)
	}
	return out
}

func (p *pair) fails(script string, want ...string) {
	p.east.t.Helper()
	if _, err := p.sh(script); err == nil || slices.ContainsFunc(want, func(s string) bool { return !strings.Contains(err.Error(), s) }) {
		p.east.t.Fatalf("%s\ngives %v, want a failure with %q", script, err, want)
	}
}

// made lists what joins have made in both clusters, with the versions.
func (p *pair) made() (all string) {
	for _, w := range []world{p.east, p.west} {
		all += w.kubectl("-n", system, "get", "secret,sa,role,rolebinding,clusterrole,clusterrolebinding", "-l", "ambit-mesh.io/peer",
			"-o", `jsonpath={range .items[*]}{.kind}/{.metadata.name}@{.metadata.resourceVersion} {end}`)
	}
	return all
}

// expectEndpoints waits until a replica serves these pods for the Service shop/web.
func (r replica) expectEndpoints(want ...string) {
	r.t.Helper()
	r.eventually(func() error {
		resources, err := client.Fetch(r.t.Context(), client.Config{Server: r.addrs["--xds-addr"]})
		var got []string
		for _, resource := range resources {
			if resource.Workload.GetServices()["shop/web.shop.svc.cluster.local"] != nil {
				got = append(got, resource.Name)
			}
		}
		if !slices.Equal(got, want) {
			return errors.Join(err, fmt.Errorf("the endpoints are %q, want %q", got, want))
		}
		return nil
	})
}

func TestTheGuideToSeveralClusters(t *testing.T) {
	kubetest.Binary(t, "helm")
	kubetest.Binary(t, "openssl")
	guide := string(must(os.ReadFile("../../docs/multicluster-setup.md")))
	var blocks []string
	for _, match := range regexp.MustCompile("(?s)```sh\n(.*?)```").FindAllStringSubmatch(guide, -1) {
		// Istio's charts are not at hand, and no pod runs.
		text := regexp.MustCompile(`(?m)^.* istio/(base|istiod|ztunnel) (.*\\\n)*.*\n`).ReplaceAllString(match[1], "")
		blocks = append(blocks, strings.NewReplacer(" --wait", "", "deploy/chart", must(filepath.Abs(chart)), "REGISTRY", "registry.test", "NAMESPACE", "shop", "SERVICE", "web").Replace(text))
	}
	if len(blocks) != 8 {
		t.Fatalf("the guide has %d blocks of commands, and this test knows 8", len(blocks))
	}
	roots, install, join, check, share, leave, manifests, gateways := blocks[0], blocks[1], blocks[2], blocks[3], blocks[4], blocks[5], blocks[6], blocks[7]

	p, ambit := &pair{dir: t.TempDir()}, proctest.Build(t, "ambit")
	for i, w := range []*world{&p.east, &p.west} {
		*w = world{Cluster: kubetest.Start(t), t: t, ambit: ambit}
		w.InstallCRDs()
		w.FillTokenSecrets(system)
		w.admin = must(kubeapi.New(w.Config()))
		w.kubectl("apply", "-f", w.file(fmt.Sprintf(`---
{apiVersion: v1, kind: Namespace, metadata: {name: shop}}
---
{apiVersion: v1, kind: Service, metadata: {name: web, namespace: shop}, spec: {clusterIP: 10.96.%d.1, selector: {app: web}, ports: [{port: 80}]}}
---
{apiVersion: v1, kind: Pod, metadata: {name: web, namespace: shop, labels: {app: web}}, spec: {containers: [{name: app, image: app}]}}`, i+1)))
		w.kubectl("-n", "shop", "patch", "pod", "web", "--subresource=status", "-p", fmt.Sprintf(`{"status": {"phase": "Running", "podIP": "10.1.%d.1"}}`, i))
	}
	p.kubeconfig = kubetest.Contexts(t, map[string]*kubetest.Cluster{"east": p.east.Cluster, "west": p.west.Cluster, "alias": p.east.Cluster})
	const eastPod, westPod = "east//Pod/shop/web", "west//Pod/shop/web"

	// A test's cluster has the namespace from its start.
	p.succeeds(strings.Replace(roots, "create namespace", "get namespace", 1))
	p.fails(join, "not installed", "--id east=ID")
	p.fails("ambit cluster join east alias --id east=a,alias=b", "the same cluster")
	p.succeeds(install)
	if mesh := p.east.kubectl("-n", system, "get", "configmap", "istio", "-o", "jsonpath={.data.mesh}"); !strings.Contains(guide, "```yaml\n"+mesh[strings.Index(mesh, "serviceScope"):]) {
		t.Errorf("the guide does not show the scopes of the chart's ConfigMap:\n%s", mesh)
	}
	east, west := p.east.startServer(system), p.west.startServer(system)
	p.fails(join, "Pods cannot reach the API server of east")
	p.flags = fmt.Sprintf(" --api-server east=%s,west=%s --server east=%s,west=%s", p.east.Config().Host, p.west.Config().Host, east.addrs["--xds-addr"], west.addrs["--xds-addr"])

	// Each mistake is made in west, and undone.
	const k = "kubectl --context west -n istio-system "
	p.succeeds(`openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=mesh-root -keyout other-key.pem -out other.pem
		` + k + `create configmap other --from-file=root-cert.pem=other.pem
		` + k + `create configmap istio-other --from-literal='mesh=trustDomain: corp.test'
		` + k + `label namespace istio-system topology.istio.io/network-
		helm --kube-context west upgrade ambit -n istio-system ` + must(filepath.Abs(chart)) + ` --reuse-values \
			--set tls.rootConfigMap=other,mesh.revision=other,mesh.clusterID=east,multicluster.enabled=false`)
	p.east.eventually(func() error {
		_, err := p.sh("kubectl --context east -n istio-system get configmap istio-ca-root-cert")
		return err
	})
	p.fails(join, "both have the ID east", "trust domain", "no root certificate in common", "Only one of", "multicluster.enabled=true")
	if made := p.made(); made != "" {
		t.Fatalf("joins that were refused made %s", made)
	}
	west.process.Signal(os.Kill)
	p.succeeds(k + "label namespace istio-system topology.istio.io/network=main; helm --kube-context west rollback ambit -n istio-system")
	p.west.expectRights(system, "ambit", true, "watch /secrets istio-system")
	gone := west.addrs["--xds-addr"]
	west = p.west.startServer(system)
	p.flags = strings.Replace(p.flags, gone, west.addrs["--xds-addr"], 1)

	// An address that no server can reach is found out, and corrected by joining again.
	p.fails("ambit cluster join east west --timeout 3s --api-server west=https://"+gone, "failed", "connection refused")
	out := p.succeeds(join)
	if strings.Count(out, " synced ") != 2 || strings.Contains(out, "serviceScopeConfigs") {
		t.Errorf("a join printed:\n%s", out)
	}
	for line := range strings.Lines(leave) {
		if !strings.Contains(out, line) {
			t.Errorf("a join does not print the guide's %s", line)
		}
	}
	east.expectEndpoints(eastPod)
	p.succeeds(share)
	east.expectEndpoints(eastPod, westPod)
	west.expectEndpoints(eastPod, westPod)

	if out := p.succeeds(strings.TrimSpace(check) + " -o json 2>notes; grep -c 'so this does too' notes"); out != "[]\n1\n" {
		t.Errorf("with the account that a join makes, a check finds:\n%s", out)
	}

	before := p.made()
	if p.succeeds("ambit cluster join east west -o json", `"state": "synced"`); p.made() != before {
		t.Errorf("a second join changed\n%s\nto\n%s", before, p.made())
	}
	const reader, review = "ambit-reader-east", "create authentication.k8s.io/tokenreviews"
	p.west.expectRights(system, reader, false, append(neverAllowed, review, "get /secrets istio-system cacerts", "get /configmaps istio-system other", "get /pods/log shop web")...)
	p.succeeds("ambit cluster join east west --remote-proxies")
	p.west.expectRights(system, reader, true, review, "get /pods istio-system")

	// A token is replaced.
	token := func() string {
		return p.east.kubectl("-n", system, "get", "secret", "ambit-remote-west", "-o", "jsonpath={.data}")
	}
	old := token()
	if p.succeeds(k + "delete secret " + reader + "; " + join); token() == old {
		t.Error("the token was not replaced")
	}
	p.west.expectRights(system, reader, true, review)
	p.succeeds("ambit cluster join east west --remote-proxies=false")
	p.west.expectRights(system, reader, false, review)
	p.west.kubectl("-n", "shop", "label", "pod", "web", "app=other", "--overwrite")
	east.expectEndpoints(eastPod)
	p.west.kubectl("-n", "shop", "label", "pod", "web", "app=web", "--overwrite")
	east.expectEndpoints(eastPod, westPod)

	p.succeeds(leave)
	east.expectEndpoints(eastPod)
	west.expectEndpoints(westPod)
	if p.succeeds("ambit cluster join east west --print east", "kind: ClusterRole"); p.made() != "" {
		t.Errorf("leaving and printing left %s", p.made())
	}
	p.succeeds(manifests)
	east.expectEndpoints(eastPod, westPod)
	west.expectEndpoints(eastPod, westPod)

	// Two networks, with istiod for their gateways.
	p.succeeds(leave + `for cluster in east west; do
		kubectl --context $cluster label --overwrite namespace istio-system topology.istio.io/network=$cluster
		kubectl --context $cluster -n istio-system create deployment istiod --image none
	done`)
	p.succeeds(gateways)
	p.succeeds(join, "leads into the network east yet", "leads into the network west yet", "istiod in east does not read west", "istioctl create-remote-secret --context west")
	if found := p.east.kubectl("-n", system, "get", "secret", "-l", "istio/multiCluster=true", "-o", "name"); found != "" {
		t.Errorf("istiod would read %s", found)
	}
	p.succeeds(k + `patch gateway east-west --subresource=status --type=merge -p '{"status": {"addresses": [{"value": "198.51.100.1"}]}}'
		kubectl --context west -n shop label pod web istio.io/dataplane-mode=ambient
		kubectl --context west -n shop annotate pod web ambient.istio.io/redirection=enabled
		kubectl --context west -n shop patch pod web --subresource=status -p '{"status": {"conditions": [{"type": "Ready", "status": "True"}]}}'`)
	east.expectEndpoints(eastPod, "west/SplitHorizonWorkload/istio-system/east-west/198.51.100.1/shop/web.shop.svc.cluster.local")

	// Another tool's Secret is kept, and istiod reads that.
	p.succeeds(k + "label --overwrite secret ambit-remote-east ambit-mesh.io/peer- istio/multiCluster=true")
	if out := p.succeeds(join, "left as it is"); strings.Contains(out, "istiod in west") || strings.Contains(out, "network west yet") {
		t.Errorf("a join printed:\n%s", out)
	}
}
