package cli_test

import (
	"testing"

	ambitv1 "github.com/ambit-mesh/ambit/proto/ambit/v1"
)

func TestRevisions(t *testing.T) {
	webhook := func(name, labels string) string {
		return manifest("MutatingWebhookConfiguration", name, "labels: {"+labels+"}", "")
	}
	injected := func(path, revision, labels string) string {
		return podManifest(path, "worker-1", 1, "labels: {"+labels+"}, annotations: {sidecar.istio.io/status: x, istio.io/rev: "+revision+"}")
	}
	state := webhook("injector-1-29", "istio.io/rev: 1-29") + webhook("injector-1-30", "istio.io/rev: 1-30") +
		webhook("tag-default", "istio.io/rev: 1-29, istio.io/tag: default") +
		manifest("Service", "istio-system/istiod-revision-tag-prod", "labels: {istio.io/rev: 1-30, istio.io/tag: prod}", "") +
		manifest("Service", "shop/ingress", "labels: {istio.io/rev: gateway}", "") +
		manifest("Namespace", "shop", "labels: {istio.io/rev: prod}", "") +
		manifest("Namespace", "bank", "labels: {istio-injection: enabled, istio.io/rev: prod}", "") +
		manifest("Namespace", "quiet", "labels: {istio-injection: disabled, istio.io/rev: prod}", "") +
		manifest("Namespace", "old", "labels: {istio.io/rev: 1-20}", "") +
		injected("shop/cart", "1-29", "istio.io/rev: 1-29") + injected("shop/web", "1-30", "") + injected("bank/vault", "1-29", "") +
		injected("quiet/job", "1-30", "") + injected("free/own", "1-30", "istio.io/rev: prod") +
		injected("free/asked", "1-29", `sidecar.istio.io/inject: "true"`)
	f := startFleet(t, 1, state)
	says(t, "revisions"+f.flag, 0,
		"1-20 no <none> 0 old 1-29 yes default 3 bank 1-30 yes prod 3 shop Pods",
		"FROM TO PODS 1-29 1-30 shop/cart 1-30 <none> quiet/job ambit:", `no revision "1-20" is installed`, "!gateway")

	f.write(state + webhook("tag-prod", "istio.io/rev: 1-29, istio.io/tag: prod"))
	r := decoded(t, says(t, "revisions -o json"+f.flag, 0, `1-29 and 1-30 all answer to the tag "prod"`), &ambitv1.RevisionsResponse{})
	if got := r.GetRevisions()[1]; got.GetNamespaces().GetTotal() != 2 || len(got.GetStale()) > 0 {
		t.Errorf("got %v, want it to claim shop too", got)
	}
	says(t, "revisions"+startFleet(t, 1, ambientShop).flag, 0, "No Istio revision")
}
