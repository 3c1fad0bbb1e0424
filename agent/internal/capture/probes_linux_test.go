package capture_test

import (
	"fmt"
	"net/netip"
	"testing"

	"github.com/ambit-mesh/ambit/agent/internal/capture"
	"github.com/ambit-mesh/ambit/internal/testkit/nodetest"
)

const (
	probed    = "pod:8080"
	notProbed = "pod:15006"
)

// probeRig returns a function that starts an agent's Probes.
func probeRig(t *testing.T) (rig, func() *capture.Probes) {
	r := newRig(t)
	r.pod.Serve(t, ambient)
	r.apply(t, ambient)
	host := open(t, r.node.Netns)
	return r, func() *capture.Probes { return capture.NewProbes(host, 0) }
}

func TestLateDeleteKeepsThePodThatReusedTheIP(t *testing.T) {
	r, start := probeRig(t)
	ips, p := r.pod.IPs[:], start()
	for name, between := range map[string]func(){
		"nothing":              func() {},
		"a late repeat of A's": func() { must(t, p.Set("a", ips)) },
		"a restart":            func() { p = start() },
	} {
		t.Run(name, func(t *testing.T) {
			must(t, p.Set("a", ips))
			must(t, p.Set("b", ips))
			between()
			must(t, p.Set("a", nil))
			must(t, p.Set("a", nil))
			dial(t, r.node.Netns, r.pod.IPs, probed)
			must(t, p.Set("b", nil))
			dial(t, r.node.Netns, r.pod.IPs, notProbed)
		})
	}
}

func TestProbesOutliveRestartsAndDamage(t *testing.T) {
	r, start := probeRig(t)
	pods := map[string][]netip.Addr{"a": r.pod.IPs[:]}
	for i := range 1000 {
		pods[fmt.Sprint("pod", i)] = []netip.Addr{netip.AddrFrom4([4]byte{10, 9, byte(i >> 8), byte(i)})}
	}
	p := start()
	sync := func(want bool) {
		t.Helper()
		if changed, err := p.Sync(pods); changed != want || err != nil {
			t.Errorf("Sync = %v, %v; want %v", changed, err, want)
		}
	}
	sync(true)
	sync(false)

	// A new agent that knows only one other pod restores the rules and keeps the list.
	r.node.Run(t, "nft", "flush chain inet ambit-host probes")
	p = start()
	must(t, p.Set("new", []netip.Addr{netip.MustParseAddr("10.8.0.1")}))
	dial(t, r.node.Netns, r.pod.IPs, probed)
	sync(true)

	for _, damage := range []string{
		"flush ruleset",
		"flush set inet ambit-host probes-v6",
		"add element inet ambit-host probes-v4 { 10.7.0.1 }",
		"insert rule inet ambit-host probes accept",
		"flush chain inet ambit-host probes; delete set inet ambit-host probes-v4",
	} {
		r.node.Run(t, "nft", damage)
		sync(true)
		sync(false)
		dial(t, r.node.Netns, r.pod.IPs, probed)
	}
	delete(pods, "a")
	sync(true)
	dial(t, r.node.Netns, r.pod.IPs, notProbed)

	if p.Set("", nil) == nil || p.Set("a", make([]netip.Addr, 1)) == nil {
		t.Error("an empty UID or address was accepted")
	}
	must(t, p.Set("a", r.pod.IPs[:]))
	must(t, p.Remove())
	must(t, p.Remove())
	dial(t, r.node.Netns, r.pod.IPs, notProbed)
}

func TestProbesComeFromKubeletsUser(t *testing.T) {
	r, _ := probeRig(t)
	must(t, capture.NewProbes(open(t, r.node.Netns), 77).Set("a", r.pod.IPs[:]))
	dial(t, r.node.Netns, r.pod.IPs, notProbed)
	conn, got, err := r.node.Dial(nodetest.Call{Socket: nodetest.Socket{UID: 77}, To: netip.AddrPortFrom(r.pod.IPs[0], 8080)})
	must(t, err)
	conn.Close()
	if got.Listener != probed {
		t.Errorf("kubelet's probe landed on %s", got.Listener)
	}
}

func TestProbesOutliveADeletionWhileTheyAreRead(t *testing.T) {
	r, start := probeRig(t)
	p, pods := start(), map[string][]netip.Addr{"a": r.pod.IPs[:]}
	sync := func() {
		_, err := p.Sync(pods)
		must(t, err)
	}
	for range 20 {
		sync()
		deleted := make(chan error, 1)
		nft := r.node.Command(t, "nft", "flush", "ruleset")
		go func() { deleted <- nft.Run() }()
		for len(deleted) == 0 {
			sync()
		}
		must(t, <-deleted)
	}
	sync()
	dial(t, r.node.Netns, r.pod.IPs, probed)
}
