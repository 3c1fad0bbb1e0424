package watcher_test

import (
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/ambit-mesh/ambit/watcher"
	"github.com/ambit-mesh/ambit/watcher/fact"
)

// A file that is written in place is taken in only after it has settled.
func TestConfirmWaitsForManifests(t *testing.T) {
	dir := t.TempDir()
	w, err := watcher.NewManifests(dir, watcher.Options{})
	if err != nil {
		t.Fatal(err)
	}
	f := &recordingWatcher{Watcher: w, t: t, facts: map[string]fact.Fact{}}
	f.start()
	f.awaitHealthy()
	if err := os.WriteFile(filepath.Join(dir, "p.yaml"), []byte(kubePolicy("a", "{}")), 0o600); err != nil {
		t.Fatal(err)
	}
	if err := w.Confirm(t.Context(), time.Now()); err != nil || f.fact("AuthorizationPolicy default/a") == nil {
		t.Errorf("Confirm returned %v before the policy was delivered", err)
	}
}
