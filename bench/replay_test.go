package bench_test

import (
	"bytes"
	"compress/gzip"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/ambit-mesh/ambit/bench"
	"github.com/ambit-mesh/ambit/bench/churn"
)

// In these a server does not take each object as it stands, and the fleet must expect that.
const oddRecording = `{"format":"ambit-recording","version":1}
{"op":"put","kind":"Namespace","object":{"metadata":{"name":"shop"}}}
{"op":"put","kind":"ConfigMap","object":{"metadata":{"name":"istio","namespace":"istio-system"},"data":{"mesh":"not valid when it was recorded"}}}
{"op":"put","kind":"Pod","object":{"metadata":{"name":"db","namespace":"shop"},"spec":{"nodeName":"n"},"status":{"podIP":"10.244.0.1"}}}
{"op":"put","kind":"AuthorizationPolicy","object":{"metadata":{"name":"p","namespace":"shop","labels":{"istio.io/rev":"gone"}},"spec":{"action":"DENY","rules":[{}]}}}
{"op":"start"}
{"op":"put","at":1000000,"kind":"ConfigMap","object":{"metadata":{"name":"istio","namespace":"istio-system"},"data":{"mesh":"trustDomain: corp.example"}}}
{"op":"delete","at":200000000,"kind":"ConfigMap","object":{"metadata":{"name":"istio","namespace":"istio-system"}}}
{"op":"end","at":300000000}
`

func TestARecordingOfInputThatFailsClosedPlays(t *testing.T) {
	var zipped bytes.Buffer
	w := gzip.NewWriter(&zipped)
	_, _ = w.Write([]byte(oddRecording)) // to memory
	w.Close()
	path := filepath.Join(t.TempDir(), "odd.jsonl.gz")
	if err := os.WriteFile(path, zipped.Bytes(), 0o600); err != nil {
		t.Fatal(err)
	}
	script, err := churn.Open(path, 1)
	if err != nil {
		t.Fatal(err)
	}
	r := run(t.Context(), t, script, bench.Config{})
	if failure := r.Servers[0].Failure; failure != "" || len(r.Notes) != 1 || !strings.Contains(r.Notes[0], "plays with the defaults") {
		t.Errorf("got the failure %q and the notes %q", failure, r.Notes)
	}
}
