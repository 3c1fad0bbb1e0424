package cluster

import "testing"

// startMesh returns a cluster on which the manual's first page has been followed, under traffic.
func startMesh(t *testing.T) *lab {
	t.Helper()
	l := start(t)
	l.startTraffic()
	// Block 0 has filled the registry, and copyCharts stands in for block 1.
	l.during("installing", expect(direct), func() { l.follow(newCluster, 2) })
	l.join()
	return l
}

// join puts the namespace in the mesh, and checks that no call fails meanwhile.
func (l *lab) join() {
	l.t.Helper()
	l.during("joining the mesh", expect(direct, proxied), func() {
		l.follow(newCluster, 3)
		l.awaitServed("proxy", "node-1 node-2")
		l.awaitServed("agent", "node-1 node-2")
		l.settle(expect(proxied))
	})
}

// awaitServed waits until ambit serves a kind of client on these nodes, and on no others.
func (l *lab) awaitServed(kind, nodes string) {
	l.t.Helper()
	l.await(`{ ambit status || true; } | awk '$1 != "No" && $2 == "`+kind+`" {print $1}' | sort -u | xargs`, nodes)
}

// replacePods replaces every client and server, in the mesh and outside it.
func (l *lab) replacePods() {
	l.t.Helper()
	l.sh(`for n in ` + meshed + ` ` + plain + `; do kubectl -n $n rollout restart deployment/server daemonset/client; done`)
	l.awaitRollouts(meshed, plain)
}

// awaitRollouts waits until the namespaces have only pods that are current and ready.
func (l *lab) awaitRollouts(namespaces ...string) {
	l.t.Helper()
	for _, namespace := range namespaces {
		l.sh("kubectl -n " + namespace + " rollout status deployment,daemonset")
		l.await("kubectl -n "+namespace+" get pods -o jsonpath={..deletionTimestamp}", "")
	}
}

// TestANewMesh takes one install through what happens to any cluster.
func TestANewMesh(t *testing.T) {
	l := startMesh(t)

	l.sh(`kubectl -n ` + meshed + ` apply -f - <<<'{"apiVersion": "security.istio.io/v1", "kind": "PeerAuthentication",
  "metadata": {"name": "default"}, "spec": {"mtls": {"mode": "STRICT"}}}'`)
	strict := expect(proxied)
	if stockZtunnel {
		strict[flow{plain, meshed}] = []outcome{failed}
	} else {
		t.Log("the stand-in for ztunnel does not enforce STRICT")
	}
	l.settle(strict)
	l.during("a rollout under STRICT", strict, l.replacePods)
	l.upgradeAndRollBack(l.raiseVersion(), strict, func() {})

	// Calls to the node's servers fail while it is away. None may slip past the proxy or the policy.
	outage := expectation{}
	for f, outcomes := range strict {
		outage[f] = append(outcomes, failed)
	}
	l.during("a reboot", outage, func() {
		l.reboot(l.Nodes[1])
		l.settle(strict)
		l.awaitRollouts("istio-system", meshed, plain)
		l.forgetConnections()
	})
	l.during("after the reboot", strict, func() {
		l.awaitServed("proxy", "node-1 node-2")
		l.awaitServed("agent", "node-1 node-2")
	})

	l.sh("kubectl -n " + meshed + " delete peerauthentication default")
	l.settle(expect(proxied))
	l.during("leaving the mesh", expect(proxied, direct), func() {
		l.sh("kubectl label namespace " + meshed + " istio.io/dataplane-mode-")
		l.settle(expect(direct))
	})
	// A node changes the source port of a call that would collide with one of ztunnel's, and that looks like a proxy.
	l.forgetConnections()
	l.settle(expect(direct))
	l.during("uninstalling", expect(direct), func() {
		l.sh("helm uninstall ztunnel -n istio-system")
		l.follow(uninstalling, 0)
		l.replacePods()
	})
}
