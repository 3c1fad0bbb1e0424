package watcher

import (
	"io"
	"strings"

	"github.com/ambit-mesh/ambit/watcher/fact"
	"github.com/ambit-mesh/ambit/watcher/internal/manifest"
	"github.com/ambit-mesh/ambit/watcher/internal/store"
)

type (
	// A File is the text of one manifest.
	File = manifest.File
	// Manifests are what some files hold, read once in order to judge them.
	Manifests = manifest.Survey
	// An UnreadFile is a file, or a document in one, that could not be read.
	UnreadFile = manifest.UnreadFile
	// A Workload is a Deployment, or any other object that has a template for pods.
	Workload = manifest.Workload
	// An Inventory has the files of a tree, and says which have effects that its Manifests do not show.
	Inventory = manifest.Inventory
)

// Codes of findings that only manifests raise.
const (
	CodeAlternative = manifest.CodeAlternative
	CodeEmptyList   = manifest.CodeEmptyList
)

// StandardInput is the name of the File that the path "-" gives.
const StandardInput = manifest.StandardInput

// ListManifests reads the text of files, pipes, folder trees and, for "-", stdin. It
// leaves out the paths that match a glob of exclude.
func ListManifests(paths, exclude []string, stdin io.Reader) []File {
	return manifest.List(paths, exclude, stdin)
}

// ReadManifests does no I/O. It skips other tools' files, and lists what it cannot read.
// namespace is that of the objects which state none; "" means default.
func ReadManifests(files []File, reader fact.Reader, namespace string) *Manifests {
	return manifest.NewSurvey(files, reader, namespace)
}

// ReadApplied is ReadManifests for a question about what would run: a file that a kustomization
// passes over is skipped, and so are all patches, each with an entry in Unread.
func ReadApplied(files []File, reader fact.Reader, namespace string) *Manifests {
	return manifest.NewAppliedSurvey(files, reader, namespace)
}

// NewInventory takes what ListManifests was given and returned, and what was read from that. It reads more files.
func NewInventory(paths, exclude []string, files []File, m *Manifests) *Inventory {
	return manifest.NewInventory(paths, exclude, files, m)
}

// FactsOf returns the facts that would be in force in a cluster that had nothing but the manifests.
func FactsOf(m *Manifests, reader fact.Reader) []fact.Change {
	items := append([]Object(nil), m.Reports...)
	for _, d := range m.Documents {
		if !d.Unread {
			items = append(items, d.Item)
		}
	}
	s := store.New(store.Options{Reader: reader, Inspect: true})
	s.Put(items...)
	s.MarkSynced()
	return s.Facts()
}

// ReadListed reads the objects that an API server has listed, for what their facts do not keep. Their
// Documents have no file. A Watcher reports what is wrong with them, but for an empty list.
func ReadListed(files []File, reader fact.Reader) *Manifests {
	read := manifest.NewSurvey(files, reader, "")
	listed := &Manifests{Documents: read.Documents}
	for _, report := range read.Reports {
		for _, f := range report.Fact.(*fact.Report).Findings {
			if f.Code == CodeEmptyList {
				_, f.Effect, _ = strings.Cut(f.Effect, " ") // its line
				listed.Reports = append(listed.Reports, store.ReportItem(f.Object+" "+f.Effect, f))
			}
		}
	}
	return listed
}
