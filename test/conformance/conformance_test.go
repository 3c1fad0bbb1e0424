// Package conformance holds ambit to what istiod served for the scenarios in testdata.
package conformance

import (
	"cmp"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"testing"

	"github.com/ambit-mesh/ambit/internal/replica"
	"github.com/ambit-mesh/ambit/internal/testkit/kubetest"
	"github.com/ambit-mesh/ambit/internal/testkit/servetest"
	"github.com/ambit-mesh/ambit/internal/testkit/xdstest"
	"github.com/ambit-mesh/ambit/pushgen"
	"github.com/ambit-mesh/ambit/watcher"
	"github.com/ambit-mesh/ambit/watcher/fact"
)

// The scenarios record istiod, so they are served as under --strict-policy=false.
var (
	readAsIstiod  = watcher.Options{Reader: fact.Reader{MatchIstiod: true}}
	serveAsIstiod = replica.Config{Pushgen: pushgen.Options{MatchIstiod: true}}
)

func TestFromManifests(t *testing.T) {
	for _, s := range loadScenarios(t, false) {
		t.Run(s.name, func(t *testing.T) {
			path := filepath.Join(t.TempDir(), "cluster.yaml")
			put := func(manifest []byte) {
				if err := cmp.Or(os.WriteFile(path+".new", manifest, 0o600), os.Rename(path+".new", path)); err != nil {
					t.Fatal(err)
				}
			}
			put(nil)
			w, err := watcher.NewManifests(path, readAsIstiod)
			if err != nil {
				t.Fatal(err)
			}
			play(t, servetest.Start(t, w, serveAsIstiod).XDSAddr(), s, func(st step) { put(st.manifest) })
		})
	}
}

func TestFromAPIServer(t *testing.T) {
	cluster := kubetest.Start(t)
	cluster.InstallCRDs()
	w, err := watcher.NewKubernetes(cluster.Config(), readAsIstiod)
	if err != nil {
		t.Fatal(err)
	}
	addr := servetest.Start(t, w, serveAsIstiod).XDSAddr()
	for _, s := range loadScenarios(t, false) {
		t.Run(s.name, func(t *testing.T) {
			cluster := cluster.For(t)
			cluster.Sync(nil)
			play(t, addr, s, func(st step) { cluster.SyncYAML(string(st.manifest)) })
		})
	}
}

// play checks each step in the full view and in each node's view, for a proxy
// that stays connected throughout and for a new one.
func play(t *testing.T, addr string, s scenario, put func(step)) {
	proxies := map[string]*xdstest.Proxy{"": nil, "a-node-with-no-pods": nil}
	for _, st := range s.steps {
		for _, w := range st.want.Workloads {
			proxies[w.GetNode()] = nil
		}
	}
	for node := range proxies {
		proxies[node] = xdstest.Connect(t, addr, node)
	}
	for _, st := range s.steps {
		t.Log("step", st.name)
		put(st)
		proxies[""].Await(func() error { return st.check(proxies[""], false) })
		for node, p := range proxies {
			p.Await(func() error { return st.check(p, true) })
			// An API server's watches are not ordered, so a state that was right can pass once more.
			xdstest.Eventually(t, func() error {
				fresh := xdstest.Connect(t, addr, node)
				defer fresh.Close()
				return st.check(fresh, false)
			})
		}
	}
}

func (st step) check(p *xdstest.Proxy, mayRetain bool) error {
	want := st.want.View(p.Node, false)
	for name := range p.Policies {
		if mayRetain && st.want.MayRetain(name, p.Node, st.root) {
			want.Policies[name] = st.want.Policies[name]
		}
	}
	return cmp.Or(p.Without("default/kubernetes.default.svc.cluster.local").Differences(want), p.CheckIndexes())
}

// TestSeveralClusters gives each cluster an API server. Only the hazards, and a tenant's gateway
// into the local network, depend on --strict-policy.
func TestSeveralClusters(t *testing.T) {
	clusters := kubetest.StartSeveral(t, 3)
	local, remotes := clusters[0], map[string]*kubetest.Cluster{"east": clusters[1], "west": clusters[2]}
	for _, matchIstiod := range []bool{true, false} {
		for _, s := range loadScenarios(t, true) {
			if !matchIstiod && s.name == "multi-hazards" {
				continue
			} else if !matchIstiod && s.name == "multi-declared-gateways" {
				s.steps = s.steps[:1] // the later ones have that gateway
			}
			t.Run(fmt.Sprintf("%s/strict=%t", s.name, !matchIstiod), func(t *testing.T) {
				for _, c := range clusters {
					c.For(t).Sync(nil)
				}
				w, err := watcher.NewKubernetes(local.Config(), watcher.Options{Reader: fact.Reader{MatchIstiod: matchIstiod, Multicluster: true}, Log: slog.New(slog.DiscardHandler)})
				if err != nil {
					t.Fatal(err)
				}
				r := servetest.Start(t, w, replica.Config{Pushgen: pushgen.Options{MatchIstiod: matchIstiod, Multicluster: true}})
				play(t, r.XDSAddr(), s, func(st step) {
					state := string(st.manifest)
					for id, manifest := range st.remotes {
						remotes[id].For(t).SyncYAML(string(manifest))
						state += kubetest.RemoteSecret(t, "istio-remote-secret-"+id, id, remotes[id].Config())
					}
					local.For(t).SyncYAML(state)
				})
			})
		}
	}
}
