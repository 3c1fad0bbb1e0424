package state

import (
	"bytes"
	"os"
	"path/filepath"
	"testing"

	"google.golang.org/protobuf/encoding/protojson"

	ambitv1 "github.com/ambit-mesh/ambit/proto/ambit/v1"
)

// The folder is that of the release's agent, with an ambient pod, a sidecar and a pod outside the mesh.
func TestVersion1OpensWhole(t *testing.T) {
	released, rewritten := Store{Dir: "testdata/version-1", Socket: "testdata/none"}, Store{Dir: t.TempDir(), Socket: t.TempDir() + "/cni.sock"}
	outside, err := released.Outside()
	if err != nil || len(outside) != 1 || outside[0].Name != "outside" {
		t.Fatalf("outside the mesh: %v, %v", outside, err)
	}
	if err := rewritten.SaveOutside(outside); err != nil {
		t.Fatal(err)
	}
	uids, err := released.Recorded()
	if err != nil || len(uids) != 3 {
		t.Fatalf("recorded: %v, %v", uids, err)
	}
	files := []string{"outside.json"}
	for _, uid := range uids {
		pod, err := released.Pod(uid)
		if err != nil {
			t.Fatal(err)
		}
		var e ambitv1.Enrollment
		if err := protojson.Unmarshal(pod.Enrollment, &e); err != nil || pod.Sandbox.Captured != (e.GetName() != "outside") {
			t.Errorf("%s has the sandbox %+v: %v", e.GetName(), pod.Sandbox, err)
		}
		if err := rewritten.SavePod(*pod); err != nil {
			t.Fatal(err)
		}
		files = append(files, "pods/"+uid+".json")
	}
	for _, file := range files {
		want, _ := os.ReadFile(filepath.Join(released.Dir, file)) // it has just been read
		if got, err := os.ReadFile(filepath.Join(rewritten.Dir, file)); !bytes.Equal(got, want) {
			t.Errorf("%s was read as %s (%v), want %s", file, got, err, want)
		}
	}
}
