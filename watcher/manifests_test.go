package watcher_test

import (
	"context"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/ambit-mesh/ambit/watcher"
	"github.com/ambit-mesh/ambit/watcher/fact"
)

func TestConformanceManifestsLoadCleanly(t *testing.T) {
	steps, _ := filepath.Glob("../testdata/conformance/*/*.yaml")
	if len(steps) == 0 {
		t.Fatal("found no conformance steps")
	}
	for _, step := range steps {
		w, err := watcher.NewManifests(step, watcher.Options{Reader: fact.Reader{MatchIstiod: true}})
		if err != nil {
			t.Fatal(err)
		}
		var watched []fact.Change
		ctx, cancel := context.WithCancel(t.Context())
		if err := w.Run(ctx, func(b watcher.Batch) { watched = b.Changes; cancel() }); err != nil {
			t.Fatal(err)
		}
		for _, c := range watched {
			if report, ok := c.Fact.(*fact.Report); ok && report.Findings[0].Code != fact.CodeUnknownRevision {
				t.Errorf("%s: unexpected findings: %+v", step, report.Findings)
			}
		}
	}
}

func TestManifestsReloadWhileRunning(t *testing.T) {
	dir := t.TempDir()
	w, err := watcher.NewManifests(dir, watcher.Options{})
	if err != nil {
		t.Fatal(err)
	}
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	var got []fact.Change
	err = w.Run(ctx, func(b watcher.Batch) {
		if got = b.Changes; len(got) > 0 {
			cancel()
		} else if err := os.WriteFile(filepath.Join(dir, "a.yaml"), []byte("{apiVersion: v1, kind: Node, metadata: {name: a}}"), 0o644); err != nil {
			t.Error(err)
		}
	})
	if err != nil || len(got) != 1 || got[0].Key.String() != "Node a" {
		t.Fatalf("got %v, %v; want Node a", got, err)
	}
}
