package e2e

import (
	"bytes"
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/ambit-mesh/ambit/internal/testkit/fixture"
	"github.com/ambit-mesh/ambit/internal/testkit/proctest"
	"github.com/ambit-mesh/ambit/internal/testkit/shapes"
	"github.com/ambit-mesh/ambit/internal/testkit/xdstest"
	"github.com/ambit-mesh/ambit/watcher/kinds"
)

// putManifest writes objects to a file, which appears whole.
func putManifest(t *testing.T, path string, objects ...metav1.Object) {
	t.Helper()
	var text bytes.Buffer
	for _, o := range objects {
		var fields map[string]any
		data, err := json.Marshal(o)
		if err == nil {
			err = json.Unmarshal(data, &fields)
		}
		if err != nil {
			t.Fatal(err)
		}
		k := kinds.Of(o)
		fields["kind"], fields["apiVersion"] = k.Name, strings.TrimPrefix(k.Group+"/v1", "/")
		if err := json.NewEncoder(&text).Encode(fields); err != nil {
			t.Fatal(err)
		}
	}
	if err := os.WriteFile(path+".tmp", text.Bytes(), 0o600); err != nil {
		t.Fatal(err)
	}
	if err := os.Rename(path+".tmp", path); err != nil {
		t.Fatal(err)
	}
}

// Each shape arrives in a namespace of its own, at the size that matters and under the default budgets.
func TestNoInputCutsOffABystander(t *testing.T) {
	binary, dir := proctest.Build(t, "ambit"), t.TempDir()
	server := serve(t, binary, "--manifests", dir)
	bystander, edits := xdstest.Connect(t, server.xds, "node"), 0
	editArrives := func() {
		t.Helper()
		edits++
		want := fmt.Sprint("edit-", edits)
		putManifest(t, filepath.Join(dir, "bystander.json"), fixture.Pod("bystander/web", "node", fixture.IP(1<<20), "version="+want))
		bystander.Await(func() error {
			if got := bystander.Workloads[fixture.UID("bystander/web")].GetCanonicalRevision(); got != want {
				return fmt.Errorf("the bystander is at %q, want %q", got, want)
			}
			return nil
		})
	}
	var refused []string
	var later []func()
	for i, shape := range shapes.All() {
		if slices.Contains([]string{"modest entries", "services x pods", "policies x pods", "selectors x pods", "selectors that nearly match x pods", "port ranges"}, shape.Name) {
			continue // these fill a namespace's budget, which one file does below
		}
		namespace := fmt.Sprint("shape", i)
		objects := shape.Make(namespace, 10*shape.Size)
		arrive := func() {
			putManifest(t, filepath.Join(dir, namespace+".json"), objects...)
			if editArrives(); shape.Refused {
				server.Stderr.Await(t, fmt.Sprintf(`%s/big" effect="It would add`, namespace))
				refused = append(refused, namespace)
			}
		}
		if len(objects) > 100 {
			later = append(later, arrive) // reading thousands of objects twice more would be most of the test
		} else {
			arrive()
		}
	}
	putManifest(t, filepath.Join(dir, "many.json"), shapes.Times(200, func(i int) metav1.Object { return shapes.Entry(fmt.Sprint("many/e", i), 256, 0, 1, 100) })...)
	server.Stderr.Await(t, `object="ServiceEntry many/e199"`)
	editArrives()
	refused = append(refused, "many")

	// A replica that starts with all of it serves the same.
	server.Signal(os.Kill)
	server.start(t)
	held := bystander.State
	bystander = xdstest.Connect(t, server.xds, "node")
	if err := bystander.Differences(held); err != nil {
		t.Errorf("after a restart: %.1000v", err)
	}
	editArrives()

	check := proctest.Start(t, exec.Command(binary, "check", "--manifests", dir, "-o", "json"))
	var findings []struct{ Code, Object string }
	if status, err := check.Wait(), json.Unmarshal([]byte(check.Stdout.String()), &findings); status != 1 || err != nil {
		t.Fatalf("ambit check exits %d: %v", status, err)
	}
	var named []string
	for _, f := range findings {
		if _, path, _ := strings.Cut(f.Object, " "); f.Code == "over-budget" {
			named = append(named, filepath.Dir(path))
		}
	}
	slices.Sort(named)
	if slices.Sort(refused); !slices.Equal(slices.Compact(named), refused) {
		t.Errorf("ambit check refuses objects of %q, want %q", slices.Compact(named), refused)
	}

	file := filepath.Join(t.TempDir(), "new.json")
	putManifest(t, file, shapes.Entry("shop/new", 256, 4096, 64, 0))
	preview := proctest.Start(t, exec.Command(binary, "preview", "-f", file, "--server", server.xds))
	if status := preview.Wait(); status != 1 || !strings.Contains(preview.Stdout.String(), "ServiceEntry shop/new (over-budget)") {
		t.Errorf("ambit preview exits %d:\n%s%s", status, preview.Stdout.String(), preview.Stderr.String())
	}

	for _, arrive := range later {
		arrive()
	}
}
