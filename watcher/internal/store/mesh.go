package store

import (
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/ambit-mesh/ambit/watcher/fact"
)

// putMesh takes in a ConfigMap. The mesh's settings never fall back to their
// defaults by accident: a good version stays until the next.
func (s *Store) putMesh(item Item) (changed bool) {
	switch {
	case item.Key == s.meshKey:
		if s.mesh = item; item.Err == nil && (item.Fact != nil || s.opts.Reader.MatchIstiod) {
			changed = s.set(item)
		}
	case item.Noted().OtherMesh:
		s.otherMeshes[item.Key] = true
	default:
		delete(s.otherMeshes, item.Key)
	}
	s.checkMesh()
	return changed
}

// checkMesh reports what is wrong with the mesh ConfigMap, and holds back the
// first batch if that would leave with defaults that nobody chose.
func (s *Store) checkMesh() {
	r, key, notes := s.opts.Reader, s.meshKey, s.mesh.Noted()
	finding := fact.Finding{Code: fact.CodeMissingMeshConfig, Fix: `Restore it, or correct --revision and --system-namespace. For the defaults, give its key "mesh" the text "{}".`}
	held, fault := s.facts.get(key) != nil, "does not exist"
	blocks := !held && !s.released && (!r.MatchIstiod || r.RequireMesh && s.mesh.Err == nil)
	if notes.Blank {
		fault = `has no text under the key "mesh"`
	}
	switch {
	case s.mesh.Err != nil:
		finding.Code, finding.Fix, fault = fact.CodeInvalidObject, "Correct the object.", fmt.Sprintf("cannot be read (%.500v)", s.mesh.Err)
	case s.mesh.Fact == nil && held:
	case s.mesh.Fact == nil && s.synced && r.RequireMesh:
		fault += ", and --require-mesh-config is set"
	case s.mesh.Fact == nil && s.synced && r.RevisionName() != fact.DefaultRevision && !notes.Blank:
		fault += fmt.Sprintf(", though --revision is %q", r.Revision)
	case s.mesh.Fact == nil && s.synced && len(s.otherMeshes) > 0 && !notes.Blank:
		fault += fmt.Sprintf(", though %s holds a mesh configuration", slices.MinFunc(slices.Collect(maps.Keys(s.otherMeshes)), fact.Key.Compare))
	case notes.Ignored != nil:
		s.unready = nil
		s.report(key, ignoredFinding(notes.Ignored))
		return
	default:
		s.unready = nil
		s.report(key)
		return
	}
	effect, was := "the default settings are in force", s.unready
	if s.unready = nil; held {
		effect = "its last good version stays in force"
	} else if blocks {
		effect, s.unready = "nothing is served", errors.New("the mesh "+key.String()+" "+fault)
	}
	finding.Effect, finding.Closed = fmt.Sprintf("It %s, so %s.", fault, effect), held || !r.MatchIstiod || blocks
	s.report(key, finding)
	if blocks && s.opts.Log != nil && fmt.Sprint(was) != s.unready.Error() {
		s.opts.Log.Error("serving nothing until the mesh configuration is corrected", "error", s.unready, "fix", finding.Fix)
	}
}

// Unready says why the first batch is held back, though every kind may have been listed.
func (s *Store) Unready() error {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.unready
}
