package input

import (
	"errors"
	"fmt"
	"strings"
	"testing"

	rbacv1 "k8s.io/api/rbac/v1"

	"github.com/ambit-mesh/ambit/watcher"
	"github.com/ambit-mesh/ambit/watcher/fact"
)

func webhook(name, labels string) string {
	return object("admissionregistration.k8s.io/v1", "MutatingWebhookConfiguration", "name: "+name+", labels: {"+labels+"}", "")
}

func tag(name, revision string) string {
	return webhook("istio-revision-tag-"+name, "istio.io/tag: "+name+", istio.io/rev: "+revision)
}

func istiod(namespace, revision string) string {
	return object("v1", "Service", fmt.Sprintf("namespace: %s, name: istiod-%s, labels: {istio.io/rev: %[2]s}", namespace, revision), "spec: {ports: [{port: 15012}]}")
}

func labelled(revision string) string {
	return "namespace: shop, name: labelled, labels: {istio.io/rev: " + revision + "}"
}

var (
	revision130 = fact.Reader{Revision: "1-30"}
	installed   = configMap("istio-1-30", `mesh: "{}"`) + istiod("istio-system", "1-30")
)

func TestAPolicyIsSkippedOnlyForAnotherInstalledRevision(t *testing.T) {
	eachSource(t, func(t *testing.T, s source) {
		deny := func(revision string) string { return installed + authorization(labelled(revision), denyGuest) }
		byTag := want{"shop/db": "shop plaintext", "findings": "revision-tag"}
		unknown := want{"shop/db": "shop plaintext", "findings": "unknown-revision!"}
		skipped := want{"shop/db": everyone}

		s.set(t, deny("prod")+tag("prod", "1-30"))
		r := s.launch(t, revision130)
		r.expect(byTag)
		for _, step := range []struct {
			state string
			want  want
		}{
			{deny("prod") + tag("prod", "1-31") + istiod("istio-system", "1-31"), skipped},
			{deny("prod") + tag("prod", "1-31"), unknown},
			{deny("1-29") + webhook("istio-sidecar-injector-1-29", "istio.io/rev: 1-29"), skipped},
			{deny("1-29") + istiod("bank", "1-29"), unknown}, // a tenant's Service installs nothing
			{deny("default") + tag("default", "1-30") + webhook("istio-sidecar-injector", "istio.io/rev: default"), byTag},
			{deny("1-30"), want{"shop/db": "shop plaintext"}},
			{deny("1-29"), unknown},
			{installed, skipped},
		} {
			t.Log(step.state)
			s.set(t, step.state)
			r.expect(step.want)
		}

		s.set(t, deny("1-29"))
		s.launch(t, fact.Reader{Revision: "1-30", MatchIstiod: true}).expect(want{"shop/db": everyone, "findings": "unknown-revision"})

		// No revision means "default".
		defaultMesh := configMap("istio", `mesh: "{}"`)
		s.set(t, defaultMesh+deny("1-30"))
		r = s.launch(t, fact.Reader{})
		r.expect(skipped)
		s.set(t, defaultMesh+deny("1-30")+tag("default", "1-30"))
		r.expect(unknown)

		if s.cluster != nil {
			s.config = s.cluster.User("no-webhooks", rbacv1.PolicyRule{
				Verbs: []string{"list", "watch"}, Resources: []string{"*"},
				APIGroups: []string{"", "discovery.k8s.io", "node.k8s.io", "security.istio.io", "networking.istio.io", "gateway.networking.k8s.io"},
			})
			s.set(t, deny("prod")+tag("prod", "1-30"))
			s.launch(t, revision130).expect(unknown)
		}
	})
}

func TestAnUnknownRevisionLetsNobodyNewIn(t *testing.T) {
	const other, meshWide = "namespace: shop, name: other", "namespace: istio-system, name: other"
	const strict, permissive = "mtls: {mode: STRICT}", "mtls: {mode: PERMISSIVE}"
	old := labelled("1-29")
	for name, c := range map[string]struct {
		state string
		want  want
	}{
		"the only ALLOW":             {authorization(old, allowShop), want{"shop/db": "shop"}},
		"beside an ALLOW":            {authorization(old, allowGuest) + authorization(other, allowShop), want{"shop/db": "shop"}},
		"beside a mesh-wide ALLOW":   {authorization(old, onDB+allowGuest) + authorization(meshWide, ""), want{"shop/db": "nobody"}},
		"beside another pod's ALLOW": {authorization(old, onDB+allowGuest) + authorization(other, onWeb+allowShop), want{"shop/db": "guest", "shop/web": "shop"}},
		"STRICT":                     {peer(old, strict), want{"shop/db": "shop guest", "bank/vault": everyone}},
		"STRICT but for a port":      {peer(old, onDB+strict+", portLevelMtls: {81: {mode: PERMISSIVE}}"), want{"shop/db": "shop guest", "shop/db:81": everyone}},
		"the same in a STRICT mesh":  {peer(old, onDB+strict+", portLevelMtls: {81: {mode: PERMISSIVE}}") + peer(meshWide, strict), want{"shop/db:81": "shop guest"}},
		"a STRICT port":              {peer(old, onDB+permissive+", portLevelMtls: {80: {mode: STRICT}}"), want{"shop/db": "shop guest", "shop/db:81": everyone}},
		"that in a STRICT mesh":      {peer(old, onDB+permissive+", portLevelMtls: {80: {mode: STRICT}}") + peer(meshWide, strict), want{"shop/db:81": "shop guest"}},
		"PERMISSIVE":                 {peer(old, permissive) + peer(meshWide, strict), want{"shop/db": "shop guest", "findings": "unknown-revision"}},
	} {
		t.Run(name, func(t *testing.T) {
			s := files(t)
			s.set(t, installed+c.state)
			if c.want["findings"] == "" {
				c.want["findings"] = "unknown-revision!"
			}
			s.launch(t, revision130).expect(c.want)
		})
	}

	s := files(t)
	s.set(t, installed+authorization(old, allowGuest))
	r := s.launch(t, revision130)
	r.expect(want{"shop/db": "guest", "findings": "unknown-revision!"})
	s.set(t, installed+authorization(old, allowGuest)+authorization(other, allowShop))
	r.expect(want{"shop/db": "shop", "findings": "unknown-revision!"})
	s.set(t, installed+authorization(old, allowGuest))
	r.expect(want{"shop/db": "guest", "findings": "unknown-revision!"})
}

func TestWaitFollowsRevisions(t *testing.T) {
	s := files(t)
	key := fact.Key{Kind: fact.KindPeerAuthentication, Namespace: "shop", Name: "labelled"}
	state := installed + tag("prod", "1-30") + istiod("istio-system", "1-31")
	s.set(t, state+peer(labelled("prod"), "mtls: {mode: STRICT}"))
	r := s.launch(t, revision130)
	if exists, err := r.Watcher.Sync(t.Context(), key); !exists || err != nil {
		t.Fatalf("a policy that counts by its tag: got %v, %v", exists, err)
	}

	s.set(t, state+peer(labelled("1-29"), "mtls: {mode: PERMISSIVE}"))
	if _, err := r.Watcher.Sync(t.Context(), key); !errors.Is(err, watcher.ErrUnreadable) || !strings.Contains(err.Error(), `"1-29"`) {
		t.Errorf("a policy that its label keeps out of force: got %v", err)
	}
}
