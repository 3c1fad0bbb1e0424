package access_test

import (
	"net/netip"
	"slices"
	"testing"

	"google.golang.org/protobuf/encoding/prototext"

	"github.com/ambit-mesh/ambit/internal/analysis/access"
	"github.com/ambit-mesh/ambit/proto/istio/security"
	"github.com/ambit-mesh/ambit/proto/istio/workload"
)

func parse(t *testing.T, texts ...string) (policies []*security.Authorization) {
	t.Helper()
	for _, text := range texts {
		p := &security.Authorization{}
		if err := prototext.Unmarshal([]byte(text), p); err != nil {
			t.Fatal(err)
		}
		policies = append(policies, p)
	}
	return policies
}

var (
	plaintext = access.Connection{SourceIP: netip.MustParseAddr("10.0.0.5"), IP: netip.MustParseAddr("10.1.0.1"), Port: 80}
	mtls      = access.Connection{
		From:     access.Identity{TrustDomain: "td", Namespace: "shop", ServiceAccount: "web"},
		SourceIP: plaintext.SourceIP, IP: plaintext.IP, Port: plaintext.Port,
	}
)

func TestMatches(t *testing.T) {
	for _, c := range []struct {
		match           string
		mtls, plaintext bool
	}{
		{``, false, false},
		{`destination_ports: [81, 80]`, true, true},
		{`destination_ports: 65616`, true, true}, // ztunnel keeps 16 bits
		{`not_destination_ports: 81`, true, true},
		{`destination_ports: 80 not_destination_ports: 80`, false, false},
		{`source_ips {address: "\x0a\x00\x00\x09" length: 24}`, true, true},
		{`source_ips {address: "\x0a\x01\x00\x01" length: 32}`, false, false},
		{`destination_ips {address: "\x0a\x01\x00\x01" length: 32}`, true, true},
		{`not_source_ips {address: "\x0a\x00\x00\x00" length: 16}`, false, false},
		{`not_destination_ips {address: "\x0a\x00\x00\x00" length: 16}`, true, true},
		{`namespaces {exact: "shop"}`, true, false},
		{`namespaces {exact: "sho"}`, false, false},
		{`namespaces {prefix: "sh"}`, true, false},
		{`namespaces {presence {}}`, true, false},
		{`not_namespaces {suffix: "op"}`, false, true},
		{`principals {exact: "td/ns/shop/sa/web"}`, true, false},
		{`principals {exact: "spiffe://td/ns/shop/sa/web"}`, false, false},
		{`principals {prefix: ""}`, true, false},
		{`not_principals {presence {}}`, false, true},
		{`service_accounts {namespace: "shop" serviceAccount: "web"}`, true, false},
		{`service_accounts {namespace: "other" serviceAccount: "web"}`, false, false},
		{`not_service_accounts {namespace: "shop" serviceAccount: "web"}`, false, true},
		{`namespaces {exact: "shop"} destination_ports: 81`, false, false},
	} {
		policies := parse(t, "groups {rules {matches {"+c.match+"}}}")
		if a, b := access.Decide(policies, mtls).Allowed, access.Decide(policies, plaintext).Allowed; a != c.mtls || b != c.plaintext {
			t.Errorf("%s: got %v for mTLS and %v for plaintext, want %v and %v", c.match, a, b, c.mtls, c.plaintext)
		}
	}
}

func TestDecide(t *testing.T) {
	const hit, miss = `matches {destination_ports: 80}`, `matches {destination_ports: 81}`
	const allow, allowOther = `name: "allow" groups {}`, `name: "other" groups {rules {` + miss + `}}`
	const deny, denyOther = `name: "deny" action: DENY groups {}`, `action: DENY ` + allowOther
	for name, c := range map[string]struct {
		policies []string
		allowed  bool
		by       string
	}{
		"no policy":               {nil, true, ""},
		"no groups":               {[]string{`name: "none"`}, false, ""},
		"an ALLOW misses":         {[]string{allowOther}, false, ""},
		"a later ALLOW matches":   {[]string{allowOther, allow}, true, "allow"},
		"a later ALLOW misses":    {[]string{allow, allowOther}, true, "allow"},
		"DENY beats ALLOW":        {[]string{allow, deny}, false, "deny"},
		"a DENY misses":           {[]string{denyOther}, true, ""},
		"dry runs":                {[]string{deny + " dry_run: true", allowOther + " dry_run: true"}, true, ""},
		"groups are alternatives": {[]string{allowOther + " groups {rules {" + hit + "}}"}, true, "other"},
		"rules must all hold":     {[]string{"groups {rules {" + hit + "} rules {" + miss + "}}"}, false, ""},
		"any match will do":       {[]string{`name: "p" groups {rules {matches {} ` + miss + hit + "}}"}, true, "p"},
		"a rule with no matches":  {[]string{`name: "p" groups {rules {}}`}, true, "p"},
	} {
		if got := access.Decide(parse(t, c.policies...), mtls); got.Allowed != c.allowed || got.Policy.GetName() != c.by {
			t.Errorf("%s: got %v by %q, want %v by %q", name, got.Allowed, got.Policy.GetName(), c.allowed, c.by)
		}
	}
}

func TestApplying(t *testing.T) {
	policies := parse(t,
		`namespace: "shop" name: "wide" scope: NAMESPACE`,
		`namespace: "other" name: "wide" scope: NAMESPACE`,
		`namespace: "shop" name: "listed" scope: WORKLOAD_SELECTOR`,
		`namespace: "shop" name: "unlisted" scope: WORKLOAD_SELECTOR`,
		`namespace: "root" name: "global" scope: GLOBAL`)
	w := &workload.Workload{Namespace: "shop", AuthorizationPolicies: []string{"shop/listed", "shop/never-sent"}}
	var got []string
	for _, p := range access.Applying(slices.Values(policies), w) {
		got = append(got, access.Name(p))
	}
	if want := []string{"root/global", "shop/listed", "shop/wide"}; !slices.Equal(got, want) {
		t.Errorf("got %v, want %v", got, want)
	}
}
