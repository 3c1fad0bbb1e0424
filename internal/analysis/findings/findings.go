// Package findings judges a whole mesh, as it runs or as manifests declare it.
//
// The translation reports what it can tell from one object. This package adds what takes
// several: a policy that covers nothing, names nobody, or refuses its own waypoint. It
// drops what does not concern the proxies at hand, and gives each finding a severity and a
// line. Manifests may be only a part of a mesh, so what they cannot prove is only Info.
package findings

import (
	"cmp"
	"context"
	"regexp"
	"slices"

	"github.com/ambit-mesh/ambit/cache/ztunnel"
	"github.com/ambit-mesh/ambit/internal/analysis/declared"
	"github.com/ambit-mesh/ambit/internal/analysis/reach"
	"github.com/ambit-mesh/ambit/pushgen"
	"github.com/ambit-mesh/ambit/watcher/fact"
)

// maxTouched bounds the workloads that are listed for one finding.
const maxTouched = 100

// A Finding comes with its severity, its place, and the workloads that it touches.
type Finding struct {
	fact.Finding
	Severity Severity `json:"severity"`
	// File is empty for an object of a cluster, and Line is 0 for a whole file.
	File string `json:"file,omitempty"`
	Line int    `json:"line,omitempty"`
	// Unreadable says that it is about input which was not judged.
	Unreadable bool `json:"unreadable,omitempty"`
	// Accepted says that someone has declared it to be known.
	Accepted bool `json:"accepted,omitempty"`
	pushgen.Touched
}

// Options say how a mesh is translated.
type Options struct {
	Pushgen pushgen.Options
	// Proxies, if set, adds what ztunnel of that release lacks.
	Proxies *ztunnel.Release
}

// Of returns the findings of a mesh, sorted by place and object. It fails only if ctx ends.
func Of(ctx context.Context, m *declared.Mesh, opts Options) ([]Finding, error) {
	gen, builder := pushgen.New(opts.Pushgen), reach.NewBuilder(opts.Pushgen)
	if err := gen.Load(ctx, slices.Clone(m.Facts), builder.Update); err != nil {
		return nil, err
	}
	return Judge(ctx, m, gen, builder.Mesh(m.Facts, reach.Intended), opts)
}

// Judge is Of for a caller that has translated m.Facts already.
func Judge(ctx context.Context, m *declared.Mesh, gen *pushgen.Generator, paths *reach.Mesh, opts Options) ([]Finding, error) {
	j := newJudge(m, paths, opts)
	joinsClusters := func(f fact.Finding) bool { return f.Code == fact.CodeRemoteCluster || f.Code == "network-gateway" }
	if opts.Pushgen.Multicluster || slices.ContainsFunc(gen.Findings(), joinsClusters) {
		j.elsewhere = "the caller may be in another cluster"
	}
	for _, p := range j.policies {
		if j.checkPolicy(p); ctx.Err() != nil {
			return nil, ctx.Err()
		}
	}
	for _, s := range paths.Services {
		if j.checkService(s); ctx.Err() != nil {
			return nil, ctx.Err()
		}
	}
	for _, g := range j.groups {
		if j.checkWorkload(g); ctx.Err() != nil {
			return nil, ctx.Err()
		}
	}
	j.checkObjects()
	j.addUnmatched(ctx, gen)
	j.addTranslated(gen)
	j.checkDocuments()
	j.addUnread()

	slices.SortStableFunc(j.found, func(a, b Finding) int {
		return cmp.Or(cmp.Compare(a.File, b.File), cmp.Compare(a.Line, b.Line), cmp.Compare(a.Object, b.Object), cmp.Compare(a.Code, b.Code), cmp.Compare(a.Effect, b.Effect))
	})
	return slices.CompactFunc(j.found, func(a, b Finding) bool { return a.Finding == b.Finding && a.File == b.File && a.Line == b.Line }), ctx.Err()
}

var places = regexp.MustCompile(`\S+:\d+\b`)

// Identity is equal for one finding in two versions of some files, though its lines have moved.
func (f Finding) Identity() [3]string {
	return [3]string{f.Code, f.Object, places.ReplaceAllString(f.Effect, "")}
}

// Added returns the warnings and errors of after that before lacks, but for those that are accepted.
func Added(before, after []Finding) (added []Finding) {
	had := map[[3]string]bool{}
	for _, f := range before {
		had[f.Identity()] = had[f.Identity()] || f.Severity > Info
	}
	for _, f := range after {
		if f.Severity > Info && !f.Accepted && !had[f.Identity()] {
			added = append(added, f)
		}
	}
	return added
}

// Namespace returns that of the object, or the name of a Namespace.
func (f Finding) Namespace() string { return namespaceOf(keyNamed(f.Object)) }
