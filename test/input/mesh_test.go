package input

import (
	"strings"
	"testing"

	"github.com/ambit-mesh/ambit/internal/cli"
	"github.com/ambit-mesh/ambit/watcher/fact"
)

const goodMesh = `mesh: "trustDomain: corp.example\nrootNamespace: policies"`

var meshWideDeny = authorization("namespace: policies, name: deny", denyGuest)

func TestMeshSettingsNeverFallBackByAccident(t *testing.T) {
	eachSource(t, func(t *testing.T, s source) {
		good := want{"shop/db": "shop plaintext", "domain": "corp.example"}
		kept := func(code string) want {
			return want{"shop/db": "shop plaintext", "domain": "corp.example", "findings": code + "!"}
		}
		s.set(t, meshWideDeny)
		running := s.launch(t, fact.Reader{})
		running.expect(want{"shop/db": everyone, "domain": "cluster.local"})

		for _, c := range []struct{ state, code, reason string }{
			{configMap("istio", `mesh: "rootNamespace: policies\ndiscoverySelectors: [unclosed"`), "invalid-object", "cannot be read"},
			{configMap("istio", `mesh: "rootNamepsace: policies"`), "invalid-object", `did you mean "rootNamespace"`},
			{configMap("istio", `meshConfig: "rootNamespace: policies"`), "invalid-object", `the key "meshConfig"`},
			{configMap("istio", `mesh: ""`), "missing-mesh-config", "has no text"},
			{configMap("istio", `meshNetworks: "networks: {}"`), "missing-mesh-config", "has no text"},
			{"", "missing-mesh-config", "ConfigMap istio-system/istio does not exist"},
		} {
			t.Log(c.state)
			s.set(t, meshWideDeny+configMap("istio", goodMesh))
			running.expect(good)
			s.set(t, meshWideDeny+c.state)
			running.expect(kept(c.code))

			starting := s.launch(t, fact.Reader{RequireMesh: c.code != "invalid-object"})
			starting.expectUnready(c.reason)
			s.set(t, meshWideDeny+configMap("istio", goodMesh))
			starting.expect(good)
			starting.Stop()
		}

		s.set(t, meshWideDeny+configMap("istio", `mesh: "{}"`))
		running.expect(want{"shop/db": everyone, "domain": "cluster.local"})

		s.set(t, meshWideDeny+configMap("istio-1-30", goodMesh))
		s.launch(t, fact.Reader{Revision: "1-3o"}).expectUnready("istio-1-3o does not exist")
		s.launch(t, fact.Reader{Revision: "1-30"}).expect(good)
	})
}

func TestMeshTyposAreOnlyReportedWhenMatchingIstiod(t *testing.T) {
	s := files(t)
	s.set(t, meshWideDeny+configMap("istio", `mesh: "trustDomain: corp.example\nrootNamepsace: policies"`))
	r := s.launch(t, fact.Reader{MatchIstiod: true})
	r.expect(want{"shop/db": everyone, "domain": "corp.example", "findings": "unknown-field"})
	s.set(t, meshWideDeny)
	r.expect(want{"shop/db": everyone, "domain": "cluster.local"})
	s.launch(t, fact.Reader{MatchIstiod: true, Revision: "1-3o"}).expect(want{"shop/db": everyone, "findings": "missing-mesh-config"})
}

func TestCheckReportsWhatKeepsAReplicaUnready(t *testing.T) {
	eachSource(t, func(t *testing.T, s source) {
		where := "--manifests=" + s.path
		if s.cluster != nil {
			where = "--kubeconfig=" + s.cluster.Kubeconfig()
		}
		s.set(t, configMap("istio", `mesh: "rootNamepsace: policies"`))
		for flag, code := range map[string]string{"--revision=default": "invalid-object", "--revision=1-3o": "missing-mesh-config"} {
			var out, errs strings.Builder
			if status := cli.Run(t.Context(), []string{"check", where, flag}, &out, &errs); status != 1 || !strings.Contains(out.String(), "("+code+")") {
				t.Errorf("%s: got status %d, %q and %q; want the finding %s", flag, status, &out, &errs, code)
			}
		}
	})
}
