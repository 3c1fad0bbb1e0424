package webhook_test

import (
	"encoding/json"
	"regexp"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	corev1 "k8s.io/api/core/v1"
	nodev1 "k8s.io/api/node/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/ambit-mesh/ambit/internal/testkit/fixture"
	"github.com/ambit-mesh/ambit/watcher/fact"
)

const (
	ambient = "istio.io/dataplane-mode=ambient"
	guarded = ambient + ",ambit-mesh.io/guard=true"
)

func TestPods(t *testing.T) {
	kata := &nodev1.RuntimeClass{ObjectMeta: metav1.ObjectMeta{Name: "safe"}, Handler: "kata-qemu"}
	selective := &corev1.ConfigMap{
		ObjectMeta: metav1.ObjectMeta{Namespace: "istio-system", Name: "istio"},
		Data:       map[string]string{"mesh": "discoverySelectors: [{matchLabels: {mesh: member}}]"},
	}
	pod := func(metadata, spec string) []byte {
		return object("Pod", metadata, "{containers: [{name: app}], "+spec+"}")
	}
	const optOut, sidecar = "labels: {istio.io/dataplane-mode: none}", "annotations: {sidecar.istio.io/status: x}"
	for _, c := range []struct {
		name, labels        string
		other               metav1.Object
		data                []byte
		outcome, mode, does string
	}{
		{"outside the mesh", "", kata, pod("", "hostNetwork: true"), "^ok$", "none", ""},
		{"ambient", ambient, kata, pod("", ""), "^ok$", "ambient", ""},
		{"host network", guarded, kata, pod("", "hostNetwork: true"), `^warned: Pod shop/a \(capture-refused\): .*hostNetwork`, "none", ""},
		{"host network, opted out", guarded, kata, pod(optOut, "hostNetwork: true"), "^ok$", "none", ""},
		{"sandboxed", guarded, kata, pod("", "runtimeClassName: safe"), `^warned: [^\n]*"kata-qemu" is sandboxed[^\n]*$`, "refused", ""},
		{"not discovered", guarded, selective, pod("", ""), "^warned: .*discoverySelectors", "none", ""},
		{"a sidecar's setting", ambient, kata, pod(`annotations: {traffic.sidecar.istio.io/excludeOutboundPorts: "1"}`, ""), `^warned: .*\(setting-ignored\)`, "ambient", ""},
		{"a template", guarded, kata, object("Deployment", "", "{template: {spec: {runtimeClassName: safe}}}"), "^warned: Deployment shop/a .*sandboxed", "refused", ""},
		{"a job's template", ambient, kata, object("CronJob", "", "{jobTemplate: {spec: {template: {spec: {hostNetwork: true}}}}}"), "^warned: CronJob shop/a .*hostNetwork", "none", ""},
		{"a template is not changed", guarded, kata, object("Deployment", "", "{template: {}}"), "^ok$", "ambient", ""},

		{"guarded", guarded, kata, pod("", ""), "^ok$", "ambient", "add /spec/volumes, add /spec/initContainers"},
		{"before others", guarded, kata, pod("", "initContainers: [{name: a}], volumes: [{name: a}]"), "^ok$", "ambient", "add /spec/volumes/0, add /spec/initContainers/0"},
		{"only once", guarded, kata, pod("", "initContainers: [{name: ambit-guard}]"), "^ok$", "ambient", ""},
		{"overtaken", guarded, kata, pod("", "initContainers: [{name: a}, {name: ambit-guard}]"), "^ok$", "ambient", "move /spec/initContainers/0"},
		{"given a sidecar since", guarded, kata, pod(sidecar, "initContainers: [{name: a}, {name: ambit-guard}]"), "^ok$", "none", "remove /spec/initContainers/1"},
		{"its name is taken", guarded, kata, object("Pod", "", "{containers: [{name: ambit-guard}]}"), "^ok$", "ambient", ""},
		{"Windows", guarded, kata, pod("", "os: {name: windows}"), "^ok$", "ambient", ""},
		{"static", guarded, kata, pod("annotations: {kubernetes.io/config.mirror: a}", ""), "^ok$", "ambient", ""},
	} {
		a := newRig(fact.Reader{}, fixture.Namespace("shop", c.labels), c.other).ask(t, "/pods", c.data, nil)
		var patch []struct{ Op, Path string }
		_ = json.Unmarshal(a.Patch, &patch) // most have none
		var does []string
		for _, step := range patch {
			does = append(does, step.Op+" "+step.Path)
		}
		if !regexp.MustCompile(c.outcome).MatchString(outcome(a)) || a.AuditAnnotations["mode"] != c.mode || a.AuditAnnotations["reason"] == "" || strings.Join(does, ", ") != c.does {
			t.Errorf("%s: got %s, %v and the patch %q", c.name, outcome(a), a.AuditAnnotations, does)
		}
	}
}

func TestAPodIsLeftAloneUntilItsNamespaceIsKnown(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r, pod := newRig(fact.Reader{}), object("Pod", "", "{}")
		if a := r.ask(t, "/pods", pod, nil); outcome(a) != "ok" || a.Patch != nil {
			t.Errorf("in an unknown namespace: %v", a)
		}
		time.AfterFunc(100*time.Millisecond, func() { r.cluster.Apply(fixture.Namespace("shop", guarded)) })
		if a := r.ask(t, "/pods", pod, nil); a.Patch == nil {
			t.Errorf("in a namespace that the watch delivers a moment later: %v", a)
		}
		r.ready = false
		if a := r.ask(t, "/pods", pod, nil); outcome(a) != "ok" || a.Patch != nil {
			t.Errorf("at a replica that is not ready: %v", a)
		}
	})
}
