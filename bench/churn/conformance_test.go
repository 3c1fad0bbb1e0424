package churn

import (
	"encoding/json"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"google.golang.org/protobuf/proto"
	"k8s.io/apimachinery/pkg/types"

	"github.com/ambit-mesh/ambit/bench/churn/internal/scrub"
	"github.com/ambit-mesh/ambit/internal/testkit/kubetest"
	"github.com/ambit-mesh/ambit/watcher"
	"github.com/ambit-mesh/ambit/watcher/fact"
	"github.com/ambit-mesh/ambit/watcher/kinds"
)

// This fails when ambit starts to read a field, or to know a word, that recordings lose.
func TestScrubbingKeepsWhatIsServed(t *testing.T) {
	steps, _ := filepath.Glob("../../testdata/conformance/*/*.yaml")
	if len(steps) == 0 {
		t.Fatal("found no conformance steps")
	}
	for _, step := range steps {
		t.Run(filepath.Base(filepath.Dir(step))+"/"+filepath.Base(step), func(t *testing.T) {
			text, err := os.ReadFile(step)
			if err != nil {
				t.Fatal(err)
			}
			objects, err := kubetest.Parse(text)
			if err != nil {
				t.Fatal(err)
			}
			for _, obj := range objects {
				if obj.GetUID() == "" {
					obj.SetUID(types.UID(obj.GetNamespace() + obj.GetName()))
				}
			}
			// serve returns the version of each resource, and how many there are of each size.
			serve := func(s *scrub.Scrubber) (map[string]string, map[int]int) {
				w, memory := watcher.NewMemory(watcher.Options{Log: quietLog})
				for _, obj := range objects {
					e, content := entry{Kind: fact.Kind(obj.GetKind())}, obj.Object
					if kinds.Named(e.Kind) == nil {
						continue
					}
					if s != nil {
						content = s.Object(e.Kind, content)
					}
					e.Object, _ = json.Marshal(content)
					typed, _, err := e.decode()
					if err != nil {
						t.Fatal(err)
					}
					memory.Apply(typed)
				}
				versions, sizes := map[string]string{}, map[int]int{}
				for _, r := range served(t, w) {
					versions[string(r.Type())+r.Name] = r.Version
					if strings.HasPrefix(r.Name, "NetworkGateway/") {
						sizes[0]++ // its name has the text of a public IP, whose replacement may be longer
					} else if r.Enrollment == nil && len(r.Workload.GetAddresses()) > 0 || r.Service != nil || r.Authorization != nil {
						sizes[proto.Size(r.Message())]++
					}
				}
				return versions, sizes
			}
			versions, sizes := serve(nil)
			if got, _ := serve(scrub.New(false)); !cmp.Equal(versions, got) {
				t.Errorf("versions (-whole +scrubbed):\n%s", cmp.Diff(versions, got))
			}
			if _, got := serve(scrub.New(true)); !cmp.Equal(sizes, got) {
				t.Errorf("sizes (-whole +anonymized):\n%s", cmp.Diff(sizes, got))
			}
		})
	}
}
