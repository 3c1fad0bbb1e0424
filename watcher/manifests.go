package watcher

import (
	"github.com/ambit-mesh/ambit/watcher/internal/manifest"
)

// NewManifests returns a Watcher of a YAML or JSON file, or of a folder tree of
// them. It reads them at once, and its error names every broken file with its
// line and cause. While it runs, a file that breaks keeps its last good content
// and is reported.
func NewManifests(path string, opts Options) (*Watcher, error) {
	opts = opts.withDefaults()
	st := opts.newStore()
	source, err := manifest.Open(path, opts.Reader, st, opts.Log)
	if err != nil {
		return nil, err
	}
	return &Watcher{source: source, store: st, opts: opts}, nil
}
