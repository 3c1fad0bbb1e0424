package multicluster_test

import (
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/ambit-mesh/ambit/internal/analysis/clusters"
	"github.com/ambit-mesh/ambit/internal/cli"
	"github.com/ambit-mesh/ambit/internal/replica"
	"github.com/ambit-mesh/ambit/internal/testkit/kubetest"
	"github.com/ambit-mesh/ambit/internal/testkit/servetest"
	"github.com/ambit-mesh/ambit/internal/testkit/xdstest"
	"github.com/ambit-mesh/ambit/pushgen"
	"github.com/ambit-mesh/ambit/watcher"
	"github.com/ambit-mesh/ambit/watcher/fact"
)

func eastPod(name string) string { return "east//Pod/shop/" + name }

// webPods returns east on a network, with shop/web and some pods behind it. Each has an account of its own.
func webPods(network string, numbers ...int) string {
	parts := []string{onNetwork(network), eastWest, service("shop/web", "10.96.2.1", true)}
	for _, n := range numbers {
		parts = append(parts, pod(fmt.Sprint("shop/web-", n), fmt.Sprint("web-", n), "east-1", fmt.Sprint("10.1.0.", n)))
	}
	return documents(parts...)
}

func life(w world) {
	w.local.SyncYAML(localBase)
	w.east.SyncYAML(webPods("here", 1))
	r := w.start(w.local.Config(), replica.Config{})
	p := xdstest.Connect(w.t, r.XDSAddr(), "node-1")
	first := kubetest.NewRelay(w.t, w.reader("first"))
	w.local.SyncYAML(localBase + w.secret("a", first.Config()) + kubetest.RemoteSecret(w.t, "own", "Kubernetes", w.local.Config()))
	w.await(p, nil, eastPod("web-1"))
	if w.awaitState(r, watcher.RemoteSynced, ""); len(r.Watcher.Remotes()) != 1 {
		w.t.Errorf("its own ID is not skipped: %v", r.Watcher.Remotes())
	}

	// After each change to the Secrets, a new pod arrives, and nothing else of east is sent again or removed.
	pods := []int{1}
	stillRead := func() {
		w.t.Helper()
		pods = append(pods, len(pods)+1)
		name := eastPod(fmt.Sprint("web-", len(pods)))
		w.east.SyncYAML(webPods("here", pods...))
		for _, response := range p.Await(func() error { return holds(p, name) }) {
			if len(response.GetRemovedResources()) > 0 || !slices.Equal(xdstest.Names(response), []string{name}) {
				w.t.Errorf("before %s, it is sent %v and loses %v", name, xdstest.Names(response), response.GetRemovedResources())
			}
		}
	}
	ran := filepath.Join(w.t.TempDir(), "ran")
	w.local.SyncYAML(localBase + kubetest.SecretOf("a", "east", fmt.Appendf(nil, `{apiVersion: v1, kind: Config, current-context: c,
 contexts: [{name: c, context: {cluster: c, user: u}}], clusters: [{name: c, cluster: {server: %q}}],
 users: [{name: u, user: {exec: {apiVersion: client.authentication.k8s.io/v1, interactiveMode: Never, command: touch, args: [%q]}}}]}`, w.east.Config().Host, ran)))
	w.awaitState(r, watcher.RemoteSynced, "has the field exec")
	stillRead()
	if _, err := os.Stat(ran); err == nil {
		w.t.Error("the kubeconfig's program has run")
	}

	silent := kubetest.NewRelay(w.t, w.east.Config())
	silent.Swallow()
	w.local.SyncYAML(localBase + w.secret("a", silent.Config()))
	w.awaitState(r, watcher.RemoteSynced, "new kubeconfig")
	w.local.SyncYAML(localBase + w.secret("a", silent.Config()) + kubetest.SecretOf("other", "west", []byte("?")))
	stillRead()

	second := kubetest.NewRelay(w.t, w.reader("second"))
	w.local.SyncYAML(localBase + w.secret("a", second.Config()))
	w.awaitState(r, watcher.RemoteSynced, "")
	first.Cut()
	stillRead()

	renamed := w.secret("b", w.reader("third"))
	w.local.SyncYAML(localBase + w.secret("a", second.Config()) + renamed)
	stillRead()
	w.local.SyncYAML(localBase + renamed)
	xdstest.Eventually(w.t, func() error {
		if host := r.Watcher.RemoteConfig("east").Host; host != w.east.Config().Host {
			return fmt.Errorf("east is still read through %s", host)
		}
		return nil
	})
	second.Cut()
	stillRead()

	w.local.SyncYAML(localBase)
	p.Await(func() error {
		if len(p.Workloads) != 1 || len(p.Services[web].GetAddresses()) != 1 || len(r.Watcher.Remotes()) > 0 {
			return fmt.Errorf("east has left, and it holds %v and %v", p.Workloads, p.Services[web])
		}
		return nil
	})

	var many string
	for i := range watcher.MaxRemotes + 30 {
		many += kubetest.SecretOf(fmt.Sprintf("s%03d", i), fmt.Sprintf("c%03d", i), []byte("?"))
	}
	w.local.SyncYAML(localBase + many)
	xdstest.Eventually(w.t, func() error {
		remotes := r.Watcher.Remotes()
		excess := slices.DeleteFunc(slices.Clone(remotes), func(s watcher.RemoteStatus) bool { return !strings.Contains(s.Err.Error(), "more than 64") })
		if len(remotes) != watcher.MaxRemotes+16 || len(excess) != 16 {
			return fmt.Errorf("%d clusters are listed, %d of them as too many", len(remotes), len(excess))
		}
		return nil
	})
}

func keptOfAnotherNetwork(w world) {
	w.local.SyncYAML(localBase + w.secret("a", w.reader("far")))
	state := func(network string, global bool) string {
		return webPods(network, 1) + "\n" + documents(service("bank/vault", "10.96.2.2", global), pod("bank/vault-1", "vault", "east-1", "10.1.1.1"), pod("jobs/job-1", "job", "east-1", "10.1.2.1"))
	}
	w.east.SyncYAML(state("there", false))
	r := w.start(w.local.Config(), replica.Config{})
	p := xdstest.Connect(w.t, r.XDSAddr(), "node-1")
	awaitKept := func(want ...string) {
		w.t.Helper()
		xdstest.Eventually(w.t, func() error {
			var kept []string
			for _, c := range r.Watcher.RemoteFacts() {
				if c.Key.Kind == fact.KindPod {
					kept = append(kept, c.Key.Name)
				}
			}
			if slices.Sort(kept); !slices.Equal(kept, want) {
				return fmt.Errorf("it keeps the pods %v, want %v", kept, want)
			}
			return nil
		})
	}
	if err := holds(p, horizon+web); err != nil {
		w.t.Errorf("the first state has not waited for east: %v", err)
	}
	awaitKept("web-1")
	stays := func() error { return holds(p, horizon+web) }
	w.east.SyncYAML(state("there", true))
	w.await(p, stays, horizon+"bank/vault.bank.svc.cluster.local")
	awaitKept("vault-1", "web-1")
	w.east.SyncYAML(state("here", false))
	w.await(p, nil, "east//Pod/jobs/job-1", "-"+horizon+web)
	w.east.SyncYAML(state("there", false))
	w.await(p, nil, "-east//Pod/jobs/job-1", horizon+web)
	awaitKept("web-1")
}

func outage(w world) {
	w.east.SyncYAML(webPods("there", 1))
	toEast := kubetest.NewRelay(w.t, w.east.Config())
	base := localBase + w.secret("a", toEast.Config())
	w.local.SyncYAML(base)
	r := w.start(w.local.Config(), replica.Config{})
	p := xdstest.Connect(w.t, r.XDSAddr(), "node-1")
	toEast.Cut()
	w.awaitState(r, watcher.RemoteStale, "unavailable")
	w.local.SyncYAML(base + documents(policy("shop/local")))
	w.await(p, func() error { return holds(p, horizon+web) }, "shop/local")
	if err := r.Server.Ready(); err != nil {
		w.t.Errorf("a remote cluster has made it unready: %v", err)
	}

	metrics := scrape(r)
	for _, want := range []string{`ambit_remote_cluster_state{remote="east",state="stale"} 1`, `ambit_remote_cluster_state{remote="east",state="synced"} 0`, `ambit_remote_cluster_age_seconds{remote="east"} `} {
		if !strings.Contains(metrics, want) || strings.Contains(metrics, `ambit_remote_cluster_age_seconds{remote="east"} 0`+"\n") {
			w.t.Errorf("the metrics lack %s, or the age is 0:\n%s", want, metrics)
		}
	}
	for _, path := range []string{"../../docs/metrics.md", "../../deploy/chart/files/alerts.yaml"} {
		names := regexp.MustCompile(`ambit_remote_cluster_\w+`).FindAllString(string(must(os.ReadFile(path))), -1)
		if len(names) == 0 || slices.ContainsFunc(names, func(name string) bool { return !strings.Contains(metrics, "\n"+name+"{") }) {
			w.t.Errorf("%s has %v, and not all are served", path, names)
		}
	}
	var status strings.Builder
	cli.Run(w.t.Context(), []string{"status", "--server", r.XDSAddr()}, &status, &status)
	if !regexp.MustCompile(`(?m)^.*east +there +stale +\d`).MatchString(status.String()) {
		w.t.Errorf("ambit status does not show east:\n%s", &status)
	}
	gen := pushgen.New(pushgen.Options{Multicluster: true})
	gen.Apply(append(r.Watcher.Facts(), r.Watcher.RemoteFacts()...))
	if parts := clusters.ExplainService(gen, r.Watcher.Remotes(), "shop", "web"); len(parts) != 2 || parts[1].GetEndpoints() != 1 || !strings.HasPrefix(parts[1].GetNote(), "this is as of") {
		w.t.Errorf("the Service is explained as %v", parts)
	}

	w.east.SyncYAML(webPods("there", 1, 2))
	toEast.Reset()
	p.Await(func() error {
		if got := p.Workloads[horizon+web].GetCapacity().GetValue(); got != 2 {
			return fmt.Errorf("the capacity is %d", got)
		}
		return nil
	})
	w.awaitState(r, watcher.RemoteSynced, "")
}

// scrape returns a replica's metrics.
func scrape(r servetest.Replica) string {
	response := must(http.Get("http://" + r.HTTPAddr() + "/metrics")) //nolint:bodyclose // it is, on the next line
	defer response.Body.Close()
	return string(must(io.ReadAll(response.Body)))
}
