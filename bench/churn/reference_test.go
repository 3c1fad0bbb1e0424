package churn

import (
	"math"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	corev1 "k8s.io/api/core/v1"

	"github.com/ambit-mesh/ambit/watcher/fact"
	"github.com/ambit-mesh/ambit/watcher/kinds"
)

func build(t *testing.T, name string, size Size) *Script {
	t.Helper()
	script, err := New(name, size)
	if err != nil {
		t.Fatal(err)
	}
	return script
}

func TestReferenceAtItsDefaultSize(t *testing.T) {
	script := build(t, "reference", Size{})
	counts := map[fact.Kind]int{}
	for _, obj := range script.Initial {
		counts[kinds.KeyOf(obj).Kind]++
		if pod, ok := obj.(*corev1.Pod); ok {
			f := fact.NewPod(pod)
			if size := pod.Size(); size < 3300 || size > 3700 || !f.Ready || f.Annotations.Get(fact.AnnotationRedirection) != "enabled" {
				t.Fatalf("got a pod of %d bytes, %+v; want about 3500, ready and captured", size, f)
			}
		}
	}
	want := map[fact.Kind]int{"Pod": 20000, "Node": 500, "Namespace": 100, "Service": 2000, "AuthorizationPolicy": 1000}
	if diff := cmp.Diff(want, counts); diff != "" {
		t.Errorf("objects (-want +got):\n%s", diff)
	}

	type shape struct {
		Name                      string
		Events, Deleted, Relevant int
		Last, Settle              time.Duration
	}
	var got []shape
	facts := map[fact.Key]fact.Fact{}
	for _, obj := range script.Initial {
		facts[kinds.KeyOf(obj)], _ = kinds.Read(fact.Reader{}, obj)
	}
	for _, p := range script.Phases {
		s := shape{Name: p.Name, Events: len(p.Events), Settle: p.Settle}
		for _, e := range p.Events {
			f, _ := kinds.Read(fact.Reader{}, e.Object)
			if e.Deleted {
				f = nil
				s.Deleted++
			}
			if key := kinds.KeyOf(e.Object); !fact.Equal(facts[key], f) {
				facts[key] = f
				s.Relevant++
			}
			s.Last = e.At.Round(time.Second)
		}
		got = append(got, s)
	}
	if diff := cmp.Diff([]shape{
		{"quiet", 30, 0, 30, 0, 300 * time.Millisecond},
		{"storm", 3000, 1500, 3000, 15 * time.Second, 0},
		{"noise", 5000, 0, 0, 5 * time.Second, 0},
		{"policy", 10, 0, 10, 0, 300 * time.Millisecond},
	}, got); diff != "" {
		t.Errorf("phases (-want +got):\n%s", diff)
	}
}

func TestBadSizesAndNames(t *testing.T) {
	for want, size := range map[string]Size{
		"pods must be":       {Pods: -1},
		"not 500001":         {Pods: maxPods + 1},
		"nodes must be":      {Nodes: -1},
		"namespaces must be": {Pods: 5, Namespaces: 6},
		"not NaN":            {Rate: math.NaN()},
		"+Inf changes":       {Rate: math.Inf(1)},
		"0.5 changes":        {Rate: 1, Duration: time.Second / 2},
		"duration must be":   {Duration: -1},
		"one of reference":   {},
	} {
		if _, err := New("nothing", size); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%+v: got %v, want an error with %q", size, err, want)
		}
	}
}
