package capture_test

import (
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"

	"github.com/ambit-mesh/ambit/agent/internal/capture"
)

// These stand in for istio-cni: its names, its routing, and a redirect each way.
const (
	otherRouting = `
for ip in "ip -4" "ip -6"; do
	$ip rule | grep -q ^32764 || $ip rule add pref 32764 fwmark 0x111/0xfff table 100
	$ip route replace local default dev lo table 100
done`
	otherIptables = `
for t in "iptables-FLAVOUR -t nat" "ip6tables-FLAVOUR -t nat"; do
	$t -N ISTIO_PRERT
	$t -N ISTIO_OUTPUT
	$t -A PREROUTING -p tcp -j ISTIO_PRERT
	$t -A OUTPUT -j ISTIO_OUTPUT
	$t -A ISTIO_PRERT -p tcp -j REDIRECT --to-ports 15006
	$t -A ISTIO_OUTPUT -p tcp -m mark ! --mark 1337 -j REDIRECT --to-ports 15001
done`
	otherNftables = `nft 'add table inet istio-ambient-nat
add chain inet istio-ambient-nat in { type nat hook prerouting priority -100; }
add chain inet istio-ambient-nat out { type nat hook output priority -100; }
add rule inet istio-ambient-nat in meta l4proto tcp redirect to :15006
add rule inet istio-ambient-nat out meta l4proto tcp meta mark != 1337 redirect to :15001'`
)

func TestBesideIstio(t *testing.T) {
	chains := []string{"ip nat ISTIO_OUTPUT", "ip nat ISTIO_PRERT", "ip6 nat ISTIO_OUTPUT", "ip6 nat ISTIO_PRERT"}
	for _, c := range []struct {
		program, script string
		found, left     capture.Istio
	}{
		{"nft", otherNftables, capture.Istio{Nftables: []string{"inet istio-ambient-nat"}}, capture.Istio{}},
		{"iptables-nft", strings.ReplaceAll(otherIptables, "FLAVOUR", "nft"), capture.Istio{IptablesNft: chains}, capture.Istio{}},
		{"iptables-legacy", strings.ReplaceAll(otherIptables, "FLAVOUR", "legacy"), capture.Istio{IptablesLegacy: chains}, capture.Istio{IptablesLegacy: chains}},
	} {
		start := func(t *testing.T) (r rig, istio func()) {
			r = newRig(t)
			r.pod.Run(t, c.program, "--version")
			r.pod.Serve(t, ambient)
			t.Setenv("XTABLES_LOCKFILE", t.TempDir()+"/lock")
			return r, func() { r.pod.Run(t, "sh", "-ec", c.script+otherRouting) }
		}
		t.Run("takeover from "+c.program, func(t *testing.T) {
			r, istio := start(t)
			bare := r.routing(t)
			r.pod.Run(t, "iptables-nft", "-t", "nat", "-A", "OUTPUT", "-p", "tcp", "--dport", "9", "-j", "REDIRECT", "--to-ports", "10")
			istio()
			conns := r.wantCaptured(t)
			found, err := r.ns.FindIstio()
			must(t, err)
			if diff := cmp.Diff(c.found, found, sorted); diff != "" {
				t.Errorf("FindIstio (-want +got):\n%s", diff)
			}
			r.apply(t, ambient)
			conns = append(conns, r.wantCaptured(t)...)
			left, err := r.ns.RemoveIstio()
			must(t, err)
			found, err = r.ns.FindIstio()
			must(t, err)
			if diff := cmp.Diff(c.left, left, sorted) + cmp.Diff(c.left, found, sorted); diff != "" {
				t.Errorf("after RemoveIstio (-want +got):\n%s", diff)
			}
			if drift := r.drift(t, ambient); drift != "" {
				t.Error(drift)
			}
			wantAlive(t, append(conns, r.wantCaptured(t)...))
			r.pod.Run(t, "iptables-nft", "-t", "nat", "-C", "OUTPUT", "-p", "tcp", "--dport", "9", "-j", "REDIRECT", "--to-ports", "10")

			must(t, r.ns.Remove())
			if left.Present() {
				r.wantCaptured(t)
				return
			}
			r.wantFree(t)
			if after := r.routing(t); after != bare {
				t.Errorf("routing is left:\n%s", after)
			}
		})
		t.Run("handing back to "+c.program, func(t *testing.T) {
			r, istio := start(t)
			r.apply(t, ambient)
			conns := r.wantCaptured(t)
			istio()
			shared := r.routing(t)
			must(t, r.ns.Remove())
			wantAlive(t, append(conns, r.wantCaptured(t)...))
			if after := r.routing(t); after != shared {
				t.Errorf("Remove changed the routing that Istio needs:\n%s", after)
			}
		})
	}
}

var sorted = cmpopts.SortSlices(strings.Compare)
