package cluster

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	v1 "github.com/google/go-containerregistry/pkg/v1"
)

// startIstio returns a cluster that runs Istio's own ambient mesh, under traffic.
func startIstio(t *testing.T) *lab {
	t.Helper()
	istiod, cni := os.Getenv("ISTIOD"), os.Getenv("ISTIO_CNI")
	if enabled && (istiod == "" || cni == "" || !stockZtunnel) {
		t.Skip("it needs ZTUNNEL, ISTIOD, ISTIO_CNI and ISTIO_CHARTS")
	}
	l := start(t)
	l.pushIstio("pilot", v1.Config{Entrypoint: []string{"/pilot-discovery"}, User: "1337:1337"}, map[string]string{"/pilot-discovery": istiod})
	files := map[string]string{"/usr/bin/install-cni": filepath.Join(cni, "install-cni"), "/opt/cni/bin/istio-cni": filepath.Join(cni, "istio-cni")}
	// istio-cni runs iptables, which loads its extensions from files.
	for _, name := range []string{"iptables", "iptables-save", "iptables-restore", "ip6tables", "ip6tables-save", "ip6tables-restore"} {
		nft := strings.Replace(name, "tables", "tables-nft", 1)
		files["/usr/bin/"+name], files["/usr/bin/"+nft] = must(exec.LookPath(nft)), must(exec.LookPath(nft))
	}
	for _, extension := range must(filepath.Glob("/usr/lib/*/xtables/*.so")) {
		files[extension] = extension
	}
	l.pushIstio("install-cni", v1.Config{Env: []string{"PATH=/usr/bin"}}, files)

	l.startTraffic()
	l.sh(`helm install istio-base istio/base -n istio-system --create-namespace
helm install istiod istio/istiod -n istio-system --set profile=ambient --set global.variant= --wait
helm install istio-cni istio/cni -n istio-system --set profile=ambient --set global.variant=
helm install ztunnel istio/ztunnel -n istio-system`)
	l.awaitRollouts("istio-system")
	l.sh("kubectl label namespace " + meshed + " istio.io/dataplane-mode=ambient")
	l.settle(expect(proxied))
	return l
}

// handover is how many calls may fail in a step that replaces ztunnel, whose old process can drop those that it
// has just taken. A node with no proxy for a fifth of a second fails more.
const handover = 4

func TestTheMigrationFromIstioAndBack(t *testing.T) {
	l := startIstio(t)
	step := func(name string, s section, block, mayFail int) {
		t.Helper()
		l.duringAllBut(mayFail, name, expect(proxied), func() {
			l.follow(s, block)
			l.awaitRollouts("istio-system")
		})
	}
	chain := func(want string) {
		t.Helper()
		for _, node := range l.Nodes {
			l.await(`cd `+node.Path("/etc/cni/net.d")+`; grep -oE '"type": *"(istio|ambit)-cni"' "$(ls *.conflist | head -1)" | cut -d'"' -f4 | xargs`, want)
		}
	}

	for range 5 {
		l.duringAllBut(handover, "replacing ztunnel with Istio alone, for comparison", expect(proxied), func() {
			l.sh("kubectl -n istio-system rollout restart daemonset/ztunnel")
			l.awaitRollouts("istio-system")
		})
	}
	step("installing", installStep, 0, 0)
	step("shadowing", shadowStep, 0, 0)
	step("adding the canary", canaryStep, 0, handover)
	step("moving a node", canaryStep, 1, handover)
	l.awaitServed("proxy", "node-2")
	step("moving it back", canaryStep, 2, handover)
	l.awaitServed("proxy", "")
	step("moving it again", canaryStep, 1, handover)
	step("switching", switchStep, 0, handover)
	l.awaitServed("proxy", "node-1 node-2")
	step("moving the CA", caStep, 0, handover)
	step("replacing istio-cni", cniStep, 0, 0)
	chain("ambit-cni")
	l.during("new pods without istiod", expect(proxied), func() {
		l.sh("kubectl -n istio-system scale deployment/istiod --replicas=0")
		l.awaitRollouts("istio-system")
		l.replacePods()
		l.sh("kubectl -n istio-system scale deployment/istiod --replicas=1")
		l.awaitRollouts("istio-system")
	})

	step("returning to istio-cni", cniStep, 1, 0)
	chain("istio-cni")
	step("returning to istiod's CA", caStep, 1, handover)
	step("returning to istiod", switchStep, 1, handover)
	l.awaitServed("proxy", "")
	step("uninstalling", uninstalling, 0, 0)
	l.during("new pods without ambit", expect(proxied), l.replacePods)
}
