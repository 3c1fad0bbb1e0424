package cli_test

import (
	"fmt"
	"log/slog"
	"maps"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"

	"github.com/ambit-mesh/ambit/internal/replica"
	"github.com/ambit-mesh/ambit/internal/testkit/kubetest"
	"github.com/ambit-mesh/ambit/internal/testkit/servetest"
	"github.com/ambit-mesh/ambit/internal/testkit/xdstest"
	ambitv1 "github.com/ambit-mesh/ambit/proto/ambit/v1"
	"github.com/ambit-mesh/ambit/watcher"
)

func allowAccountManifest(path, app, account string) string {
	return manifest("AuthorizationPolicy", path, "",
		fmt.Sprintf(`spec: {selector: {matchLabels: {app: %s}}, rules: [{from: [{source: {principals: [cluster.local/ns/shop/sa/%s]}}]}]}`, app, account))
}

func comesToSay(t *testing.T, line string, texts ...string) *invocation {
	t.Helper()
	var in *invocation
	xdstest.Eventually(t, func() error {
		time.Sleep(50 * time.Millisecond)
		in = invoke(t, line)
		return in.said(0, texts...)
	})
	t.Logf("$ ambit %s\n%s", line, &in.stdout)
	return in
}

func TestChangesMergesReplicas(t *testing.T) {
	t.Parallel()
	state := ambientShop
	for i, app := range []string{"web", "cart", "cart", "cart", "cart", "cart"} {
		state += podManifest(fmt.Sprintf("shop/%s%d", app, i+1), fmt.Sprintf("worker-%d", i+1), i+1, "labels: {app: "+app+"}"+captured)
	}
	f := startFleet(t, 2, state+allowAccountManifest("shop/cart", "cart", "web1"))
	a, b := f.replicas[0], f.replicas[1]
	says(t, "changes"+f.flag, 0, "No change was found", "The history goes back to")
	liveProxy(t, a, "worker-1", "")
	liveProxy(t, a, "worker-2", "")
	liveProxy(t, b, "worker-3", "")
	liveProxy(t, b, "worker-4", "no")
	stuckProxy(t, a, "worker-5") // and worker-6 has no proxy
	invoke(t, "get policies --watch --server "+a.XDSAddr()).stdout.await(t, "cart")

	f.write(state + allowAccountManifest("shop/cart", "cart", "other"))
	comesToSay(t, "changes"+f.flag, "AuthorizationPolicy shop/cart changed",
		"- rules[0].from[0].source.principals: cluster.local/ns/shop/sa/web1 + rules[0].from[0].source.principals: cluster.local/ns/shop/sa/other",
		"lost on every port, by: cluster.local/ns/shop/sa/web1", "2 ACKs by", "rejected by worker-4; still behind: worker-5; no proxy now: worker-6", "!selector")
	says(t, "changes --node worker-3"+f.flag, 0, "worker-3 had it at")
	says(t, "changes --node worker-1"+f.flag, 0, "No change was found")

	// The access of an old change is that of its own time.
	f.write(ambientShop + podManifest("shop/web1", "worker-1", 1, "labels: {app: web}"+captured) + allowAccountManifest("shop/cart", "cart", "other") + allowAccountManifest("shop/web", "web", "x"))
	comesToSay(t, "changes pod"+f.flag, "Pod shop/cart6 deleted", "- nodeName: worker-6", "!Authorization")
	f.grow()
	liveProxy(t, f.replicas[2], "worker-7", "")
	says(t, "changes ap/cart"+f.flag, 0, "Access to shop/cart2", "lost on every port", "!shop/web created", "!not seen")
	comesToSay(t, "changes ap shop/web -n shop --since 10m"+f.flag, "created", "all had it at", "(1 ACK)", "does not go back as far")

	all := decoded(t, says(t, "changes -o json"+f.flag, 0), &ambitv1.ChangesResponse{})
	if len(all.GetChanges()) != 7 || all.GetRoutine() != 5 {
		t.Errorf("got %v, want two edits and five pods, each once", all)
	}
	says(t, "changes --limit 2"+f.flag, 0, "shop/cart changed", "shop/web created", "5 routine changes are left out")
	until := regexp.MustCompile(`--until \S+`).FindString(says(t, "changes --limit 1"+f.flag, 0, "1 older change is not shown").stdout.String())
	says(t, "changes --routine=false "+until+f.flag, 0, "shop/cart changed", "!shop/web created")
	for _, span := range []string{"--since 1h", "--at 0s"} { // the pods went in one burst, which each replica dates and orders in its own way
		listed := map[string]int{}
		for back := ""; ; {
			out := says(t, "changes --routine --limit 2 "+span+back+f.flag, 0).stdout.String()
			for _, title := range regexp.MustCompile(`\w+ shop/\w+ (created|changed|deleted)`).FindAllString(out, -1) {
				listed[title]++
			}
			if back = regexp.MustCompile(` --until .*`).FindString(out); back == "" {
				break
			}
		}
		if len(listed) != 7 || slices.Max(slices.Collect(maps.Values(listed))) != 1 {
			t.Errorf("the pages of %s have %v, want seven changes, each once", span, listed)
		}
	}
	says(t, "changes --at "+time.Now().Format("15:04")+f.flag, 0, "shop/cart changed")
	says(t, "changes --at 1h"+f.flag, 0, "No change was found", "does not go back as far")

	says(t, "changes ap shop/crat"+f.flag, 1, "there is no AuthorizationPolicy shop/crat", "did you mean shop/cart?")
	says(t, "changes -n shpo"+f.flag, 1, "there is no Namespace shpo")
	says(t, "changes --node wroker-1"+f.flag, 1, "did you mean worker-1")
	for _, wrong := range []string{"--since soon", "--at 1m --since 2m", "--since 1m --until 2m", "--limit 0", "secret a"} {
		says(t, "changes "+wrong+f.flag, 2)
	}
}

func TestChangesNameTheFieldManager(t *testing.T) {
	t.Parallel()
	cluster := kubetest.Start(t)
	cluster.InstallCRDs()
	cluster.SyncYAML(ambientShop + podManifest("shop/cart", "worker-1", 1, "labels: {app: cart, old: x}") + allowAccountManifest("shop/cart", "cart", "web"))
	w, err := watcher.NewKubernetes(cluster.Config(), watcher.Options{Log: slog.New(slog.DiscardHandler)})
	if err != nil {
		t.Fatal(err)
	}
	var log capture
	flag := " --server " + servetest.Start(t, w, replica.Config{Log: slog.New(slog.NewTextHandler(&log, nil))}).XDSAddr()
	patch := func(group, resource, namespace, name, manager, patch string) {
		t.Helper()
		_, err := cluster.Dynamic().Resource(schema.GroupVersionResource{Group: group, Version: "v1", Resource: resource}).Namespace(namespace).
			Patch(t.Context(), name, types.MergePatchType, []byte(patch), metav1.PatchOptions{FieldManager: manager})
		if err != nil {
			t.Fatal(err)
		}
	}

	time.Sleep(time.Second) // managedFields has whole seconds
	patch("security.istio.io", "authorizationpolicies", "shop", "cart", "argocd", `{"metadata": {"annotations": {"note": "hunter2"}}, "spec": {"action": "DENY"}}`)
	comesToSay(t, "changes ap -o wide"+flag, "shop/cart changed by argocd - action: ALLOW + action: DENY")
	log.await(t, `level=INFO msg="policy changed" object="AuthorizationPolicy shop/cart" last_manager=argocd nodes=1`)

	patch("", "pods", "shop", "cart", "alice", `{"metadata": {"labels": {"app": "basket"}, "annotations": {"note": "hunter2"}}}`)
	comesToSay(t, "changes --routine=false"+flag, "Pod shop/cart changed by alice - labels[app]: cart + labels[app]: basket")
	patch("", "pods", "shop", "cart", "bob", `{"metadata": {"labels": {"old": null}}}`)
	comesToSay(t, "changes"+flag, "Pod shop/cart changed - labels[old]: x")
	if all := says(t, "changes -o json"+flag, 0).stdout.String() + log.String(); strings.Contains(all, "hunter2") {
		t.Errorf("an annotation that ambit does not read is in:\n%s", all)
	}
}
