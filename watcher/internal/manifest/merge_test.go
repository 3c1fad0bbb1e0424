package manifest

import (
	"fmt"
	"maps"
	"math/rand/v2"
	"reflect"
	"testing"

	"github.com/ambit-mesh/ambit/watcher/fact"
)

func TestUpdatesAddUpToAFreshMerge(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 0))
	apply := func(s, changes state) state {
		maps.Copy(s, changes)
		maps.DeleteFunc(s, func(_ fact.Key, o *object) bool { return o == nil })
		return s
	}
	var contents []*content
	for range 30 {
		text := ""
		for range random.IntN(4) {
			text += core("Pod", fmt.Sprintf("p%d, uid: u%d", random.IntN(5), random.IntN(5)), []string{"", "x: 1"}[random.IntN(2)])
			text += core("Service", fmt.Sprint("s", random.IntN(5)), fmt.Sprintf("spec: {clusterIP: 10.0.0.%d}", random.IntN(5)))
		}
		c, err := (&parser{name: "f"}).parse([]byte(text), false)
		if err != nil {
			t.Fatal(err)
		}
		contents = append(contents, c)
	}
	var m merger
	got, files := state{}, map[string]*content{}
	for step := range 500 {
		files = maps.Clone(files)
		for range 1 + random.IntN(2) {
			if name := fmt.Sprint(random.IntN(4)); random.IntN(3) == 0 {
				delete(files, name)
			} else {
				files[name] = contents[random.IntN(len(contents))]
			}
		}
		if want := apply(state{}, new(merger).update(files)); !reflect.DeepEqual(apply(got, m.update(files)), want) {
			t.Fatalf("step %d: got %v, want %v", step, got, want)
		}
	}
	if apply(got, m.update(nil)); len(got)+len(m.definitions)+len(m.claims) > 0 {
		t.Errorf("with no files there remain %v and %+v", got, m)
	}
}
