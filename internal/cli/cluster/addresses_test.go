package cluster

import (
	"net/netip"
	"strings"
	"testing"
)

func TestRangesCountWherePodsBearThemOut(t *testing.T) {
	// Each item is NODE=PREFIX, or POD@NODE=PREFIX.
	parse := func(text string) (ranges []podRange) {
		for item := range strings.FieldsSeq(text) {
			owner, prefix, _ := strings.Cut(item, "=")
			ranges = append(ranges, podRange{netip.MustParsePrefix(prefix), owner, owner[strings.Index(owner, "@")+1:]})
		}
		return ranges
	}
	const nodes = "a=10.244.0.0/24 b=10.244.1.0/24"
	for _, c := range []struct{ name, declared, ips, want string }{
		{"no pods", nodes, "", nodes},
		{"followed, also for a node with no pod", nodes, "p@a=10.244.0.2/32", nodes},
		{"ignored", nodes, "p@a=192.168.0.2/32 q@b=192.168.0.3/32", ""},
		{"in another node's range", nodes, "p@a=10.244.1.2/32 q@b=10.244.0.2/32", ""},
		{"one stray pod", nodes, "p@a=10.244.0.2/32 q@b=10.244.1.2/32 r@a=10.88.0.2/32", nodes},
		{"one pod inside by chance", nodes, "p@a=10.244.0.2/32 q@b=10.244.7.2/32 r@a=10.244.9.2/32", ""},
		{"pods of nodes with no range", nodes, "p@a=10.244.0.2/32 q@v=10.1.0.2/32 r@v=10.1.0.3/32", nodes},
		{"a family that pods lack", "a=10.244.0.0/24 a=fd00::/64", "p@a=10.244.0.2/32", "a=10.244.0.0/24"},
		{"both families", "a=10.244.0.0/24 a=fd00::/64", "p@a=10.244.0.2/32 p@a=fd00::2/128", "a=10.244.0.0/24 a=fd00::/64"},
		{"a pool with no pod", "=10.1.0.0/16 =10.2.0.0/16", "p@a=10.1.7.2/32", "=10.1.0.0/16"},
		{"pools and no pods", "=10.1.0.0/16", "", ""},
	} {
		var got []string
		for _, r := range inUse(parse(c.declared), parse(c.ips)) {
			got = append(got, r.node+"="+r.Prefix.String())
		}
		if got := strings.Join(got, " "); got != c.want {
			t.Errorf("%s: got %q, want %q", c.name, got, c.want)
		}
	}
}

func TestAddressesThatNoOtherClusterCanUse(t *testing.T) {
	for address, want := range map[string]bool{
		"https://127.0.0.1:6443": true, "https://localhost": true, "https://[::1]:6443": true, "https://0.0.0.0:40123": true,
		"https://kubernetes.default.svc": true, "https://kubernetes.default": true,
		"https://10.0.0.5:6443": false, "https://api.example.com": false, "https://kubernetes.defaults.example.com": false,
	} {
		if isLocal(address) != want {
			t.Errorf("%s: want %v", address, want)
		}
	}
}
