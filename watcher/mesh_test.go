package watcher_test

import (
	"context"
	"log/slog"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/ambit-mesh/ambit/watcher"
	"github.com/ambit-mesh/ambit/watcher/fact"
)

func TestAMisplacedMeshConfigMapIsReported(t *testing.T) {
	mesh := func(meta string) string {
		return kubeDoc("v1", "ConfigMap", meta, `data: {mesh: "rootNamespace: policies"}`)
	}
	const system = ", namespace: istio-system"
	for name, c := range map[string]struct {
		manifest string
		reader   fact.Reader
		// other is the ConfigMap that the finding names, or empty for no finding.
		other   string
		unready bool
	}{
		"revision forgotten":        {mesh("istio-1-30" + system), fact.Reader{}, "istio-system/istio-1-30", true},
		"namespace forgotten":       {mesh("istio"), fact.Reader{}, "default/istio", true},
		"system namespace misspelt": {mesh("istio" + system), fact.Reader{SystemNamespace: "istio-sys"}, "istio-system/istio", true},
		"as istiod":                 {mesh("istio"), fact.Reader{MatchIstiod: true}, "default/istio", false},
		"beside the right one":      {mesh("istio-1-30"+system) + mesh("istio"+system), fact.Reader{}, "", false},
		"no mesh text":              {kubeDoc("v1", "ConfigMap", "istio", "data: {a: b}"), fact.Reader{}, "", false},
		"not Istio's":               {mesh("istiod"), fact.Reader{}, "", false},
	} {
		t.Run(name, func(t *testing.T) {
			path := filepath.Join(t.TempDir(), "mesh.yaml")
			if err := os.WriteFile(path, []byte(c.manifest), 0o600); err != nil {
				t.Fatal(err)
			}
			w, err := watcher.NewManifests(path, watcher.Options{Reader: c.reader, Inspect: true, Log: slog.New(slog.DiscardHandler)})
			if err != nil {
				t.Fatal(err)
			}
			ctx, stop := context.WithCancel(t.Context())
			if err := w.Run(ctx, func(watcher.Batch) { stop() }); err != nil {
				t.Fatal(err)
			}
			var effect string
			for _, report := range w.Facts(fact.KindReport) {
				if f := report.Fact.(*fact.Report).Findings[0]; f.Code == fact.CodeMissingMeshConfig {
					effect = f.Effect
				}
			}
			if !strings.Contains(effect, c.other) || (effect == "") != (c.other == "") {
				t.Errorf("got the finding %q, want one that names %q", effect, c.other)
			}
			if err := w.Status().Unready; (err != nil) != c.unready {
				t.Errorf("unready: got %v, want %v", err, c.unready)
			}
		})
	}
}
