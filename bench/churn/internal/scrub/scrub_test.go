package scrub

import (
	"fmt"
	"net/netip"
	"testing"

	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/ambit-mesh/ambit/watcher/fact"
	"github.com/ambit-mesh/ambit/watcher/kinds"
)

func TestEveryKindHasAnAllowList(t *testing.T) {
	for _, k := range kinds.All {
		if allowed[k.Name]["metadata"] == nil {
			t.Errorf("kinds.go does not say what a recording keeps of a %s", k.Name)
		}
	}
	if len(allowed) != len(kinds.All) {
		t.Errorf("there are %d allow-lists for %d kinds", len(allowed), len(kinds.All))
	}
}

func TestReplacementsAreDistinctValidAndSecret(t *testing.T) {
	s, seen := New(true), map[string]bool{}
	for i := range 1200 {
		text := fmt.Sprintf("%c-%d", 'a'+i%26, i)
		got := s.name(text)
		if seen[got] || got != s.name(text) || len(got) != len(text) || len(validation.IsDNS1035Label(got)) > 0 {
			t.Fatalf("%q became %q, which is taken, unstable or no valid name", text, got)
		}
		seen[got] = true
	}
	if text := "paymentservice"; s.name(text) == New(true).name(text) {
		t.Error("two recordings replace a name alike")
	}
}

func TestAddressesStayInTheirBlocks(t *testing.T) {
	s := New(true)
	for ip, block := range map[string]string{
		"203.0.113.7": "203.0.113.0/24", "2001:db8::1": "2001:db8::/32", "10.1.2.3": "8.0.0.0/5", "11.1.2.3": "8.0.0.0/5",
	} {
		got := netip.MustParseAddr(s.address(ip))
		if !netip.MustParsePrefix(s.address(block)).Contains(got) || got.IsPrivate() != (got.String() == ip) {
			t.Errorf("%s in %s became %s in %s", ip, block, got, s.address(block))
		}
	}
}

func TestSwitchesAndRolesCarryNoText(t *testing.T) {
	proxy := map[string]value{
		"name": "istio-proxy",
		"args": []value{"proxy", "--token=x"},
		"env":  []value{map[string]value{"name": fact.EnvDualStack, "value": "x"}, map[string]value{"name": fact.EnvInvalidDrop, "value": "T"}},
	}
	const want = "map[args:[proxy redacted] env:[map[name:ISTIO_DUAL_STACK value:false] map[name:INVALID_DROP value:true]] name:istio-proxy]"
	if got := fmt.Sprint(choose(container).apply(New(false), proxy)); got != want {
		t.Errorf("got %s, want %s", got, want)
	}
}

func TestAnInvalidMeshStaysInvalid(t *testing.T) {
	for text, valid := range map[string]bool{"": true, "accessLogFile: x": true, "trustDomain: '!'": false, "[": false} {
		if _, err := fact.ParseMesh(New(true).mesh(text)); (err == nil) != valid {
			t.Errorf("%q: got %v", text, err)
		}
	}
}

func TestBadValuesStayBad(t *testing.T) {
	for range 200 {
		s := New(true)
		if got := s.setting("70000"); got != "70000" {
			t.Fatalf("a port out of range became %s", got)
		}
		for _, text := range []string{"10.0.0.0/33", "300.1.1.1"} {
			if _, err := fact.ParsePrefix(s.address(text)); err == nil {
				t.Fatalf("%s became the address %s", text, s.address(text))
			}
		}
	}
}
