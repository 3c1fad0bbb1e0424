package declared_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/ambit-mesh/ambit/internal/analysis/declared"
	"github.com/ambit-mesh/ambit/pushgen"
	"github.com/ambit-mesh/ambit/watcher"
	"github.com/ambit-mesh/ambit/watcher/fact"
)

func read(t *testing.T, objects ...string) *watcher.Manifests {
	t.Helper()
	m := watcher.ReadManifests([]watcher.File{{Name: "f", Text: []byte(strings.Join(objects, "\n---\n"))}}, fact.Reader{}, "shop")
	if err := m.Err(); err != nil {
		t.Fatal(err)
	}
	return m
}

func namespace(labels string) string {
	return "{apiVersion: v1, kind: Namespace, metadata: {name: shop, labels: {" + labels + "}}}"
}

func template(labels string) string {
	return "template: {metadata: {labels: {" + labels + "}}, spec: {serviceAccountName: sa, containers: [{name: app}]}}"
}

func workload(kind, spec string) string {
	return "{apiVersion: example.com/v1, kind: " + kind + ", metadata: {name: web}, spec: {" + spec + "}}"
}

func gateway(class, metadata string) string {
	return "{apiVersion: gateway.networking.k8s.io/v1, kind: Gateway, metadata: {name: gw, " + metadata + "}, spec: {gatewayClassName: " + class +
		", listeners: [{name: mesh, port: 15008, protocol: HBONE}]}}"
}

// pods describes each as "name owner account capture".
func pods(m *declared.Mesh) (lines []string) {
	for _, c := range m.Facts {
		if p, ok := c.Fact.(*fact.Pod); ok {
			capture := "outside"
			if p.Proxy != nil {
				capture = p.Proxy.Role
			} else if p.Annotations.Has(fact.AnnotationRedirection) {
				capture = "ambient"
			}
			lines = append(lines, fmt.Sprint(p.Name, " ", m.Owner(c.Key).Kind, " ", p.ServiceAccount, " ", capture))
		}
	}
	slices.Sort(lines)
	return lines
}

func TestThePodsThatManifestsWouldMake(t *testing.T) {
	ambient, web := namespace("istio.io/dataplane-mode: ambient"), workload("Deployment", template(""))
	for _, c := range []struct{ objects, want []string }{
		{[]string{ambient, web}, []string{"web Deployment sa ambient"}},
		{[]string{web}, []string{"web Deployment sa ambient"}},
		{[]string{namespace(""), web}, []string{"web Deployment sa outside"}},
		{[]string{ambient, workload("Rollout", template("istio.io/dataplane-mode: none"))}, []string{"web Rollout sa outside"}},
		{[]string{namespace("istio-injection: enabled, istio.io/dataplane-mode: ambient"), web}, []string{"web Deployment sa sidecar"}},
		{[]string{namespace("istio.io/rev: a"), web}, []string{"web Deployment sa sidecar"}},
		{[]string{namespace("istio.io/rev: a, istio-injection: disabled"), web}, []string{"web Deployment sa outside"}},
		{[]string{namespace("istio.io/rev: a"), workload("Job", template("sidecar.istio.io/inject: 'false'"))}, []string{"web Job sa outside"}},
		{[]string{namespace(""), workload("DaemonSet", template("sidecar.istio.io/inject: 'true'"))}, []string{"web DaemonSet sa sidecar"}},
		{[]string{web, workload("CronJob", "jobTemplate: {spec: {"+template("")+"}}")}, []string{"web CronJob sa ambient", "web-deployment Deployment sa ambient"}},
		{[]string{workload("StatefulSet", "replicas: 2, "+template(""))}, []string{"web-0 StatefulSet sa ambient", "web-1 StatefulSet sa ambient"}},
		{[]string{"{apiVersion: v1, kind: Pod, metadata: {name: p}, spec: {serviceAccount: sa}}"}, []string{"p Pod sa ambient"}},
		{[]string{gateway("istio-waypoint", "")}, []string{"gw Gateway gw waypoint"}},
		{[]string{gateway("istio-waypoint", "annotations: {gateway.istio.io/service-account: own}")}, []string{"gw Gateway own waypoint"}},
		{[]string{gateway("istio", "")}, []string{"gw-istio Gateway gw-istio router"}},
		{[]string{gateway("istoi-waypoint", "")}, nil},
		{[]string{gateway("nginx", "")}, nil},
	} {
		if diff := cmp.Diff(c.want, pods(declared.New(read(t, c.objects...), fact.Reader{}, pushgen.Options{}))); diff != "" {
			t.Errorf("%q (-want +got):\n%s", c.objects, diff)
		}
	}
}

func TestATemplateIsRolledOutToRunningPods(t *testing.T) {
	live := watcher.FactsOf(read(t, namespace("istio.io/dataplane-mode: ambient"), `{apiVersion: v1, kind: Pod, spec: {nodeName: n1, serviceAccountName: old}, status: {podIP: 10.0.0.1},
	  metadata: {name: web-h-x, generateName: web-h-, labels: {app: old, pod-template-hash: h}, ownerReferences: [{kind: ReplicaSet, name: web-h, controller: true}]}}`), fact.Reader{})
	m := declared.Over(live, read(t, workload("Deployment", template("v: new"))), fact.Reader{}, pushgen.Options{})
	if got := pods(m); len(m.Changes) != 1 || !slices.Equal(got, []string{"web-h-x Deployment sa ambient"}) {
		t.Fatalf("got the pods %q and the changes %v", got, m.Changes)
	}
	if pod := m.Changes[0].Fact.(*fact.Pod); pod.Labels != fact.NewLabels(map[string]string{"v": "new", "pod-template-hash": "h"}) || declared.MadeUp(pod.IPs[0]) {
		t.Errorf("got %+v, want the new labels and its own address", pod.PodTemplate)
	}
}

func TestTheTrustDomainIsGuessedOnlyFromLocalAccounts(t *testing.T) {
	for principals, want := range map[string]string{
		"corp.example/ns/shop/sa/sa":                              "corp.example",
		"corp.example/ns/other/sa/sa":                             "cluster.local",
		"cluster.locl/ns/shop/sa/sa":                              "cluster.local",
		"corp.example/ns/shop/sa/sa, cluster.local/ns/shop/sa/sa": "cluster.local",
	} {
		m := declared.New(read(t, workload("Deployment", template("")),
			"{apiVersion: security.istio.io/v1, kind: AuthorizationPolicy, metadata: {name: p}, spec: {rules: [{from: [{source: {principals: ["+principals+"]}}]}]}}"),
			fact.Reader{}, pushgen.Options{})
		if m.Config.TrustDomain != want {
			t.Errorf("%s: got %s, want %s", principals, m.Config.TrustDomain, want)
		}
	}
}
