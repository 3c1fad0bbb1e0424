package manifest

import (
	"path/filepath"
	"slices"

	"github.com/ambit-mesh/ambit/watcher/fact"
)

// NewAppliedSurvey is NewSurvey for a question about what would run, and not about what is written.
// It leaves out the files that a kustomization passes over, and notes each kustomization that patches anything.
func NewAppliedSurvey(files []File, reader fact.Reader, namespace string) *Survey {
	s := surveyor{reader: reader, namespace: namespace}
	s.layout, s.Applied = newLayout(files), true
	for _, f := range files {
		k := s.layout.byFolder[filepath.Dir(f.Name)]
		if k != nil && k.file == f.Name && (k.edits || slices.ContainsFunc(k.Patches, func(p patch) bool { return !p.isOfPolicy() })) {
			s.layout.unread = append(s.layout.unread, UnreadFile{
				Name: k.file, Cause: "it patches objects, which are judged without the patches", Fix: k.howToRender(), Template: true, Minor: true,
			})
		}
	}
	return s.survey(files)
}

// passesOver returns the kustomization in whose folder, or below it, a file lies that none lists. It is nil for any other file.
func (s *surveyor) passesOver(f File) *kustomization {
	if !s.Applied || f.Named || s.layout.listed[filepath.Clean(f.Name)] || !typeKey.Match(f.Text) || isChart(f.Name) || s.chartOf(f.Name) != "" {
		return nil
	}
	for path := f.Name; filepath.Dir(path) != path; path = filepath.Dir(path) {
		if k := s.layout.byFolder[filepath.Dir(path)]; k != nil {
			return k
		}
	}
	return nil
}

func isChart(name string) bool { return filepath.Base(name) == "Chart.yaml" }
