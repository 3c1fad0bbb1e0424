package install

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"
)

func newCopyingNode(t *testing.T) *node {
	n := newNode(t)
	n.OwnFile = true
	return n
}

func (n *node) want(chain string, files ...string) {
	n.Helper()
	entries, _ := os.ReadDir(n.ConfDir)
	var got []string
	for _, e := range entries {
		got = append(got, e.Name())
	}
	if n.chain() != chain || !slices.Equal(got, files) {
		n.Fatalf("the chain is %q in %v, want %q in %v", n.chain(), got, chain, files)
	}
}

func TestOwnFileFollowsThePrimary(t *testing.T) {
	n := newCopyingNode(t)
	n.write("10.conf", single)
	n.must(n.once().Ready())
	if in := n.once(); in.Counters.ConfigWrites.Load() != 0 || !in.InOwnFile() || n.content(n.path("10.conf")) != single {
		t.Errorf("a second sync gave %d writes, or the primary's file changed", in.Counters.ConfigWrites.Load())
	}
	for _, rewritten := range []string{`{"ty`, strings.Replace(single, "ptp", "bridge", 1)} {
		n.write("10.conf", rewritten)
		n.want("ptp ambit-cni", ownFile, "10.conf")
		n.once()
	}
	n.want("bridge ambit-cni", ownFile, "10.conf")

	n.write("0-first.conflist", list("macvlan"))
	n.must(n.once().Ready())
	n.write("0-first.conflist", list("ipvlan"))
	n.want("macvlan ambit-cni", earlyOwnFile, "0-first.conflist", "10.conf")
	n.once()
	n.must(Leave(n.ConfDir))
	n.want("ipvlan", "0-first.conflist", "10.conf")
}

func TestFollowingThePrimaryIsNoFight(t *testing.T) {
	n := newCopyingNode(t)
	in := New(n.Options)
	for i := range 2 * writesBeforeBackoff {
		kind := fmt.Sprint("plugin-", i)
		n.write("10.conflist", list("ptp", kind))
		in.sync()
		n.want("ptp "+kind+" ambit-cni", ownFile, "10.conflist")
	}
}

func TestOwnFileOutlastsAReplacementButNotARemoval(t *testing.T) {
	n := newCopyingNode(t)
	n.write("10.conflist", list("ptp"))
	in := n.once()
	in.timing.replaced = time.Hour
	n.must(os.Remove(n.path("10.conflist")))
	in.sync()
	n.write("20.conflist", list("ptp"))
	n.want("ptp ambit-cni", ownFile, "20.conflist")
	in.sync()

	n.must(os.Remove(n.path("20.conflist")))
	in.timing.replaced = 0
	in.sync()
	n.want("no configuration")
}

func TestMovingBetweenTheTwoFiles(t *testing.T) {
	n := newNode(t)
	n.write("10.conflist", list("ptp"))
	for _, uninstall := range []bool{false, true} {
		n.OwnFile = false
		n.once()
		n.want("ptp ambit-cni", "10.conflist")
		n.OwnFile = true
		n.once()
		n.want("ptp ambit-cni", ownFile, "10.conflist")
		if uninstall {
			n.must(Leave(n.ConfDir))
		}
	}
	n.want("ptp", "10.conflist")
}

func TestNoOwnFileWhereItCannotWork(t *testing.T) {
	for name, c := range map[string]struct{ file, chain, program string }{
		"Multus":             {"00-multus.conflist", "multus-shim", "multus-shim"},
		"Multus is starting": {"10.conflist", "ptp", "multus-shim"},
		"istio-cni":          {"10.conflist", "ptp istio-cni", ""},
		"it sorts first":     {"!.conflist", "ptp", ""},
	} {
		t.Run(name, func(t *testing.T) {
			n := newCopyingNode(t)
			n.write("20.conflist", list("bridge"))
			in := n.once()
			n.write(c.file, list(strings.Fields(c.chain)...))
			if c.program != "" {
				n.must(os.WriteFile(filepath.Join(n.BinDir, c.program), nil, 0o600))
			}
			in.sync()
			n.must(in.Ready())
			if n.want(c.chain+" ambit-cni", c.file, "20.conflist"); in.InOwnFile() {
				t.Error("it claims to have a file of its own")
			}
		})
	}
}

func TestMultusThatDelegatesToTheOwnFileIsReported(t *testing.T) {
	n := newCopyingNode(t)
	n.write("10.conflist", list("ptp"))
	n.once()
	n.must(os.WriteFile(filepath.Join(n.BinDir, "multus-shim"), nil, 0o600))
	n.write("00-multus.conflist", list(`{"type":"multus-shim","clusterNetwork":"/host/etc/cni/net.d/`+ownFile+`"}`))
	if err := n.once().Ready(); err == nil || !strings.Contains(err.Error(), "restart") {
		t.Errorf("Ready() = %v", err)
	}
	n.want("multus-shim ambit-cni", "00-multus.conflist", "10.conflist")
}

func TestWhatOthersAppendToTheOwnFileIsKept(t *testing.T) {
	n := newCopyingNode(t)
	n.write("10.conflist", list("ptp", "portmap"))
	in := n.once()
	n.write(ownFile, list("ptp", "portmap", wantEntry, "istio-cni"))
	if in.sync(); in.Counters.ConfigWrites.Load() != 1 {
		t.Errorf("the other installer's write was undone: %d writes", in.Counters.ConfigWrites.Load())
	}
	n.write("10.conflist", list("bridge"))
	in.sync()
	n.want("bridge ambit-cni istio-cni", ownFile, "10.conflist")
	n.must(Leave(n.ConfDir))
	n.want("bridge istio-cni", "10.conflist")
}

func TestOwnFileThatIsTakenAway(t *testing.T) {
	n := newCopyingNode(t)
	n.write("05.conflist", list("cilium-cni"))
	in := n.once()
	for removal := range maxRemovals {
		n.must(os.Rename(n.path(ownFile), n.path(ownFile+".cilium_bak")))
		if removal > 0 {
			n.want("cilium-cni ambit-cni", ownFile+".cilium_bak", "05.conflist")
		}
		in.sync()
		n.must(in.Ready())
	}
	n.want("cilium-cni ambit-cni", "05.conflist")
}
