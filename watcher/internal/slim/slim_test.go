package slim_test

import (
	"bytes"
	"slices"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/serializer/protobuf"
	"sigs.k8s.io/randfill"

	"github.com/ambit-mesh/ambit/bench/churn"
	"github.com/ambit-mesh/ambit/internal/testkit/clustergen"
	"github.com/ambit-mesh/ambit/watcher/fact"
	"github.com/ambit-mesh/ambit/watcher/internal/slim"
	"github.com/ambit-mesh/ambit/watcher/kinds"
)

func encode(t testing.TB, obj runtime.Object) []byte {
	t.Helper()
	var data bytes.Buffer
	if err := protobuf.NewSerializer(nil, nil).Encode(obj, &data); err != nil {
		t.Fatal(err)
	}
	return data.Bytes()
}

// samples returns pods and nodes that are realistic, and others with every field filled.
func samples(t testing.TB) (objects []runtime.Object) {
	history := clustergen.New(1)
	for range 200 {
		for _, c := range history.Step() {
			if kinds.Of(c.Object).Decoder != nil {
				objects = append(objects, c.Object.(runtime.Object))
			}
		}
	}
	for seed := range int64(40) {
		var pod corev1.Pod
		randfill.NewWithSeed(seed).NilChance(0.1).NumElements(1, 2).MaxDepth(7).Fill(&pod)
		pod.Status.Conditions = append(pod.Status.Conditions, corev1.PodCondition{Type: corev1.PodReady, Status: corev1.ConditionTrue})
		pod.Annotations = map[string]string{fact.AnnotationExcludeInterfaces: "eth1", fact.AnnotationSidecarStatus: "", "other": "x"}
		proxy := corev1.Container{
			Name: "istio-proxy", Args: []string{"proxy", "router"}, Env: []corev1.EnvVar{{Name: fact.EnvDNSCapture, Value: "true"}},
			SecurityContext: &corev1.SecurityContext{RunAsUser: new(seed)},
		}
		pod.Spec.InitContainers = append(pod.Spec.InitContainers, proxy, corev1.Container{Name: "istio-init"})
		var node corev1.Node
		randfill.NewWithSeed(seed).NilChance(0.1).NumElements(1, 2).MaxDepth(5).Fill(&node)
		node.Labels = map[string]string{corev1.LabelTopologyRegion: "north", corev1.LabelTopologyZone: "north-1"}
		objects = append(objects, &pod, &node)
	}
	return append(objects, realisticPod(t))
}

func realisticPod(t testing.TB) *corev1.Pod {
	script, err := churn.New("reference", churn.Size{Pods: 100, Nodes: 5, Namespaces: 1})
	if err != nil {
		t.Fatal(err)
	}
	return script.Initial[slices.IndexFunc(script.Initial, func(obj metav1.Object) bool { return kinds.KeyOf(obj).Kind == fact.KindPod })].(*corev1.Pod)
}

func factOf(obj runtime.Object) fact.Change {
	f, _ := kinds.Read(fact.Reader{}, obj.(metav1.Object)) // a pod or a node is never an error
	return fact.Change{Key: kinds.KeyOf(obj.(metav1.Object)), Fact: f}
}

func TestAMaskedObjectGivesTheSameFact(t *testing.T) {
	var list corev1.PodList
	list.ResourceVersion, list.Continue = "7", "more"
	for _, obj := range samples(t) {
		got, err := kinds.Of(obj.(metav1.Object)).Decoder().Object(encode(t, obj))
		if err != nil {
			t.Fatal(err)
		}
		if got, want := factOf(got), factOf(obj); got.Key != want.Key || !fact.Equal(got.Fact, want.Fact) {
			t.Errorf("%v: got %+v, want %+v", want.Key, got.Fact, want.Fact)
		}
		if pod, ok := obj.(*corev1.Pod); ok {
			list.Items = append(list.Items, *pod)
		}
	}

	i := 0
	meta, err := slim.Pods().List(encode(t, &list), func(obj runtime.Object) {
		if !fact.Equal(factOf(obj).Fact, factOf(&list.Items[i]).Fact) {
			t.Errorf("item %d differs", i)
		}
		i++
	})
	if err != nil || i != len(list.Items) || meta.ResourceVersion != "7" || meta.Continue != "more" {
		t.Errorf("read %d of %d items, with %+v and %v", i, len(list.Items), meta, err)
	}
}

func TestAReleasedObjectLeavesNothingToTheNextAndKeepsItsFact(t *testing.T) {
	objects := samples(t)
	var facts []fact.Change
	for _, obj := range objects {
		decoded, err := kinds.Of(obj.(metav1.Object)).Decoder().Object(encode(t, obj))
		if err != nil {
			t.Fatal(err)
		}
		facts = append(facts, factOf(decoded))
		slim.Release(decoded)
	}
	for i, got := range facts {
		if want := factOf(objects[i]); got.Key != want.Key || !fact.Equal(got.Fact, want.Fact) {
			t.Errorf("%v: got %+v, want %+v", want.Key, got.Fact, want.Fact)
		}
	}
}

func FuzzPod(f *testing.F)  { fuzzMask[corev1.Pod](f, slim.Pods()) }
func FuzzNode(f *testing.F) { fuzzMask[corev1.Node](f, slim.Nodes()) }

// fuzzMask holds a mask to the generated decoder, on whatever both accept.
func fuzzMask[T any, P interface {
	*T
	runtime.Object
	Marshal() ([]byte, error)
	Unmarshal([]byte) error
}](f *testing.F, decoder *slim.Decoder) {
	for _, obj := range slices.Backward(samples(f)) {
		if obj, ok := obj.(P); ok {
			if raw, _ := obj.Marshal(); len(raw) < 8<<10 {
				f.Add(raw)
			}
		}
	}
	f.Fuzz(func(t *testing.T, raw []byte) {
		// These must not panic.
		_, _ = decoder.Object(raw)
		_, _ = decoder.List(raw, func(runtime.Object) {})
		_, err := slim.Decode(decoder, raw)
		want := P(new(T))
		if err != nil || want.Unmarshal(raw) != nil {
			return
		}
		// Encoding again leaves out what only a fuzzer writes, such as a field given twice.
		canonical, _ := want.Marshal()
		if got, err := slim.Decode(decoder, canonical); err != nil || factOf(got).Key != factOf(want).Key || !fact.Equal(factOf(got).Fact, factOf(want).Fact) {
			t.Errorf("got %+v (%v), want %+v", got, err, want)
		}
	})
}

func BenchmarkPod(b *testing.B) {
	raw, _ := realisticPod(b).Marshal()
	b.Run("whole", func(b *testing.B) {
		b.ReportAllocs()
		for b.Loop() {
			var pod corev1.Pod
			if err := pod.Unmarshal(raw); err != nil || fact.NewPod(&pod) == nil {
				b.Fatal(err)
			}
		}
	})
	b.Run("masked", func(b *testing.B) {
		b.ReportAllocs()
		for b.Loop() {
			if pod, err := slim.Decode(slim.Pods(), raw); err != nil || fact.NewPod(pod.(*corev1.Pod)) == nil {
				b.Fatal(err)
			}
		}
	})
}
