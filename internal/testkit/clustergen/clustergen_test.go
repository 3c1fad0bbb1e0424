package clustergen_test

import (
	"encoding/json"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/ambit-mesh/ambit/internal/testkit/clustergen"
	"github.com/ambit-mesh/ambit/watcher/fact"
	"github.com/ambit-mesh/ambit/watcher/kinds"
)

func encode(t *testing.T, o metav1.Object) string {
	t.Helper()
	text, err := json.Marshal(o)
	if err != nil {
		t.Fatal(err)
	}
	return string(text)
}

func TestHistory(t *testing.T) {
	cluster, twin := clustergen.New(1), clustergen.New(1)
	state, returned, seen := map[fact.Key]metav1.Object{}, map[metav1.Object]string{}, map[fact.Kind]bool{}
	for step := range 1500 {
		changes, again := cluster.Step(), twin.Step()
		if len(changes) == 0 || len(changes) != len(again) {
			t.Fatalf("step %d: one seed gave %d and %d changes", step, len(changes), len(again))
		}
		for i, change := range changes {
			key, text := kinds.KeyOf(change.Object), encode(t, change.Object)
			if other := encode(t, again[i].Object); text != other {
				t.Fatalf("step %d: one seed gave both\n%s\n%s", step, text, other)
			}
			if _, err := kinds.Read(fact.Reader{}, change.Object); err != nil {
				t.Fatalf("step %d: %s: %v", step, key, err)
			}
			if old := state[key]; old == nil && change.Deleted || old != nil && old.GetUID() != change.Object.GetUID() {
				t.Fatalf("step %d: %s changes, but that incarnation does not exist", step, key)
			}
			if state[key], seen[key.Kind] = change.Object, true; change.Deleted {
				delete(state, key)
			} else {
				returned[change.Object] = text
			}
		}
		objects := cluster.Objects()
		if n := len(objects); n != len(state) || n < 50 || n > 120 {
			t.Fatalf("step %d: %d objects, and %d by the changes; want the same, from 50 to 120", step, n, len(state))
		}
		for _, o := range objects {
			if state[kinds.KeyOf(o)] != o {
				t.Fatalf("step %d: %s is not what the changes left", step, kinds.KeyOf(o))
			}
		}
	}
	if len(seen) != 13 {
		t.Errorf("got kinds %v, want 13", seen)
	}
	for o, text := range returned {
		if encode(t, o) != text {
			t.Fatalf("%s changed after it was returned", kinds.KeyOf(o))
		}
	}
}
