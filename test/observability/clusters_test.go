package observability_test

import (
	"fmt"
	"log/slog"
	"strings"
	"testing"
	"time"

	"github.com/ambit-mesh/ambit/internal/cli"
	"github.com/ambit-mesh/ambit/internal/replica"
	"github.com/ambit-mesh/ambit/internal/testkit/browsertest"
	"github.com/ambit-mesh/ambit/internal/testkit/kubetest"
	"github.com/ambit-mesh/ambit/internal/testkit/servetest"
	"github.com/ambit-mesh/ambit/pushgen"
	"github.com/ambit-mesh/ambit/watcher"
	"github.com/ambit-mesh/ambit/watcher/fact"
)

// showsClusters has a replica read a remote API server, and then lose that one and its own.
func showsClusters(t *testing.T, open opener) {
	const both = `
---
{apiVersion: v1, kind: ConfigMap, metadata: {name: istio, namespace: istio-system},
 data: {mesh: 'serviceScopeConfigs: [{scope: GLOBAL, servicesSelector: {matchLabels: {istio.io/global: "true"}}}]'}}
---
{apiVersion: v1, kind: Service, metadata: {name: web, namespace: shop, labels: {istio.io/global: "true"}}, spec: {clusterIP: 10.96.1.1, selector: {app: web}, ports: [{port: 80}]}}
---
{apiVersion: v1, kind: Pod, metadata: {name: web, namespace: shop, labels: {app: web, istio.io/dataplane-mode: ambient}, annotations: {ambient.istio.io/redirection: enabled}},
 spec: {nodeName: a, containers: [{name: app, image: app}]}, status: {phase: Running, podIP: %s, conditions: [{type: Ready, status: "True"}]}}
`
	clusters := kubetest.StartSeveral(t, 2)
	local, east := clusters[0], clusters[1]
	toLocal, toEast, toWest := kubetest.NewRelay(t, local.Config()), kubetest.NewRelay(t, east.Config()), kubetest.NewRelay(t, east.Config())
	east.SyncYAML(fmt.Sprintf(both, "10.1.0.1"))
	state := fmt.Sprintf(both, "10.0.0.1") + kubetest.RemoteSecret(t, "east", "east", toEast.Config())
	local.SyncYAML(state)
	w, err := watcher.NewKubernetes(toLocal.Config(), watcher.Options{Reader: fact.Reader{Multicluster: true}, RemoteTimeout: time.Minute, Log: slog.New(slog.DiscardHandler)})
	check(t, err)
	r := servetest.Start(t, w, replica.Config{Pushgen: pushgen.Options{Multicluster: true}})
	runProxy(t, r, "a", nil)
	p := open(t, r.HTTPAddr())
	agrees := func(tone, headline string) {
		t.Helper()
		p.Sees("#verdict ."+tone, headline)
		var out strings.Builder
		if code := cli.Run(t.Context(), []string{"status", "--server", r.XDSAddr()}, &out, &out); (code == 0) != (tone == "good") || !strings.Contains(out.String(), headline) {
			t.Errorf("the page says %q, and ambit status exits %d with:\n%s", headline, code, &out)
		}
	}
	p.Sees("#clusters", "east synced")
	agrees("good", "Config is reaching every node")

	toWest.Swallow() // so it has no error
	local.SyncYAML(state + kubetest.RemoteSecret(t, "west", "west", toWest.Config()))
	p.Sees("#clusters", "east synced", "west")
	agrees("warn", "1 of 2 remote clusters needs attention")
	local.SyncYAML(state)
	toEast.Cut()
	p.Sees("#clusters", "east stale by", "unavailable", "!west")
	agrees("warn", "1 of 1 remote cluster needs attention")
	p.Run(`location.hash = "kind=Service&name=shop/web"`)
	p.Sees("#details", "Clusters", "east1 endpoint", "this is as of")
	toEast.Reset()
	p.Sees("#clusters .good", "synced")
	p.Sees("#verdict .good", "every node")

	toLocal.Cut()
	p.Sees("#verdict .bad", "1 of 1 replica needs attention")
	p.Sees("#nodes", "stale replica", "!keeping up")
	p.Run(`location.hash = "node=a"`)
	p.Sees("#details", "may be out of date", "!keeping up")
	if browsertest.Evaluate[bool](p, `document.querySelector("#details .good") !== null`) {
		t.Error("the node of a stale replica looks well")
	}
	p.Click("#close")
	for range 2 {
		p.Click("#theme")
		p.CheckAccessibility("with a stale replica")
	}
}
