package node

import (
	"fmt"
	"os"
	"regexp"
	"slices"
	"testing"

	"github.com/ambit-mesh/ambit/internal/testkit/nodetest"
)

// noPeriod leaves the agent with events alone.
const noPeriod = "--resync=1000h"

// finishChain runs our plugin for a pod that has been through the primary CNI.
func (p *pod) finishChain(keys string) {
	p.n.t.Helper()
	if out, err := p.n.invocation("ADD", p.Sandbox, keys).Output(); err != nil {
		p.n.t.Fatalf("ADD: %v: %s", err, out)
	}
}

func testLateAddress(t *testing.T, n *node) {
	p := n.schedule("pod", inMesh).startWithoutPlugin()
	p.EndProcess(t)
	n.up(nodetest.Script{})
	p.finishChain(fmt.Sprintf(`, "prevResult": {"cniVersion": "1.1.0", "ips": [{"address": "%s/16"}]}`, p.IPs[0]))
	p.report()
	for _, ip := range p.IPs {
		await(t, "a probe of "+ip.String(), "app:8080", func() string { return lands(n.Netns, ip) })
	}
}

// Some runtimes start the pod's first process before the CNI chain.
func testHalfwayThroughTheChain(t *testing.T, n *node) {
	p := n.schedule("pod", inMesh).startWithoutPlugin()
	n.patch(p.path+"/status", `{"status": {"podIP": "10.245.9.9"}}`) // from before a reboot
	n.up(nodetest.Script{}, "--repair", "delete", noPeriod)
	await(t, "the pod's detail", "[its sandbox is new, and may yet come through the plugin]", func() string {
		var details []string
		for _, o := range n.observed().GetPods() {
			details = append(details, o.GetDetail())
		}
		return fmt.Sprint(details)
	})
	p.finishChain("")
	p.wantTraffic(meshed)
	if deletions := n.requests("DELETE"); len(deletions) > 0 {
		t.Errorf("the agent asked for %v", deletions)
	}
}

func testFoundWithoutAPeriod(_ *testing.T, n *node) {
	n.up(nodetest.Script{}, noPeriod)
	for _, name := range []string{"first", "second"} {
		p := n.schedule(name, inMesh).startWithoutPlugin()
		p.report()
		p.awaitTraffic(meshed)
	}
}

func testReusedInode(t *testing.T, n *node) {
	n.up(nodetest.Script{})
	p := n.schedule("pod", inMesh).start()
	n.stopAgent()
	// No test can choose an inode, so this makes the record an earlier namespace's.
	path := n.StateDir() + "/pods/" + p.id.UID + ".json"
	record, err := os.ReadFile(path)
	must(t, err)
	cookie := regexp.MustCompile(`"cookie":\d+`)
	if !cookie.Match(record) {
		nodetest.Lacks(t, "namespace cookies (Linux 5.14)")
	}
	must(t, os.WriteFile(path, cookie.ReplaceAll(record, []byte(`"cookie":1`)), 0o600))
	p.Run(t, "nft", "flush", "ruleset")
	n.startAgent()
	n.awaitRepairs("slipped_through", 1)
	p.awaitTraffic(meshed)
}

func testNoRecordAndNoStatus(t *testing.T, n *node) {
	peer := n.up(nodetest.Script{})
	p := n.schedule("pod", inMesh)
	p.Sandbox = n.NewSandbox(t, p.id)
	must(t, p.Add(t))
	p.awaitServer("enabled")
	n.stopAgent()
	must(t, os.RemoveAll(n.StateDir()))
	n.startAgent(noPeriod)
	awaitSnapshots(t, peer, 2)
	if log := peer.Log(); slices.Contains(log, "del pod") {
		t.Errorf("the pod lost its proxy: %v", log)
	}
}
