package fact

import (
	"maps"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
)

func TestLabels(t *testing.T) {
	pairs := map[string]string{"a": "", "b": strings.Repeat("x", 20_000), "c": "d"}
	l := NewLabels(pairs)
	if !maps.Equal(maps.Collect(l.All()), pairs) || l != NewLabels(maps.Clone(pairs)) {
		t.Error("labels do not survive packing, or equal sets differ")
	}
	if !l.Contains(l.Only("a")) || l.Only("c").Contains(l.Only("a")) {
		t.Error("an empty value must match exactly when its key is set")
	}
}

func TestLabelsAgreeWithMaps(t *testing.T) {
	// Each digit in base 3 says that a key is absent, or has one of two values.
	set := func(n int) map[string]string {
		m := map[string]string{}
		for _, key := range []string{"", "a", "ab", "b"} {
			if n%3 > 0 {
				m[key] = strings.Repeat("v", n%3-1)
			}
			n /= 3
		}
		return m
	}
	for i := range 81 * 81 {
		a, b := set(i%81), set(i/81)
		both := maps.Clone(a)
		maps.Copy(both, b)
		if got := NewLabels(a).With(NewLabels(b)); got != NewLabels(both) {
			t.Fatalf("%q with %q is %q", a, b, maps.Collect(got.All()))
		}
		if got := NewLabels(a).Contains(NewLabels(b)); got != maps.Equal(a, both) {
			t.Fatalf("%q contains %q: %v", a, b, got)
		}
	}
}

func TestOnlyRelevantFieldsChangeAPod(t *testing.T) {
	for name, c := range map[string]struct {
		edit     func(*corev1.Pod)
		relevant bool
	}{
		"version":    {func(p *corev1.Pod) { p.ResourceVersion = "2" }, false},
		"annotation": {func(p *corev1.Pod) { p.Annotations = map[string]string{"a": "b"} }, false},
		"image":      {func(p *corev1.Pod) { p.Spec.Containers = []corev1.Container{{Image: "i"}} }, false},
		"label":      {func(p *corev1.Pod) { p.Labels = map[string]string{"a": "b"} }, true},
		"capture":    {func(p *corev1.Pod) { p.Annotations = map[string]string{AnnotationRedirection: "enabled"} }, true},
		"address":    {func(p *corev1.Pod) { p.Status.PodIP = "10.0.0.1" }, true},
		"finished":   {func(p *corev1.Pod) { p.Status.Phase = corev1.PodFailed }, true},
	} {
		edited := &corev1.Pod{}
		c.edit(edited)
		if got := !Equal(NewPod(&corev1.Pod{}), NewPod(edited)); got != c.relevant {
			t.Errorf("%s: changed is %v, want %v", name, got, c.relevant)
		}
	}
}

func TestParseMesh(t *testing.T) {
	m, err := ParseMesh("trustDomain: corp\nnovel: 1\ndiscoverySelectors: [{matchLabels: {a: b}}]")
	if err != nil || m.TrustDomain != "corp" || m.Discovers(Labels{}) || !m.Discovers(NewLabels(map[string]string{"a": "b"})) {
		t.Errorf("got %+v, %v", m, err)
	}
	for _, text := range []string{"[", "trustDomain: a b", "discoverySelectors: [{matchExpressions: [{key: a, operator: Near}]}]"} {
		if _, err := ParseMesh(text); err == nil {
			t.Errorf("%q is accepted", text)
		}
	}
}

func TestOnlyPodsWithEqualTemplatesShareOne(t *testing.T) {
	replica := func(name string, port int32) *Pod {
		p := &corev1.Pod{}
		p.Name, p.Labels = name, map[string]string{LabelWorkloadName: "web"}
		p.Spec.Containers = []corev1.Container{{Ports: []corev1.ContainerPort{{Name: "http", ContainerPort: port, Protocol: corev1.ProtocolTCP}}}}
		return NewPod(p)
	}
	a, b, other := replica("a", 80), replica("b", 80), replica("c", 81)
	if a.PodTemplate != b.PodTemplate || a.Ports[0].Number != 80 || other.Ports[0].Number != 81 {
		t.Errorf("got %+v, %+v and %+v", a.PodTemplate, b.PodTemplate, other.PodTemplate)
	}
}
