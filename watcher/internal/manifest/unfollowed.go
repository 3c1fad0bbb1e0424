package manifest

import (
	"crypto/sha256"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/ambit-mesh/ambit/internal/base/union"
	"github.com/ambit-mesh/ambit/watcher/fact"
)

// An Inventory has the files of a tree, and says which can bear on the mesh in a way that its Survey does not follow.
type Inventory struct {
	paths []string
	files map[filePlace]*inventoried
}

// A filePlace is equal for one file in two trees: which of the paths leads to it, and the way from there.
type filePlace struct {
	path  int
	below string
}

type inventoried struct {
	name   string
	digest [sha256.Size]byte
	// unfollowed says why a change to it is not judged, and what to do. It is "" if one is.
	unfollowed string
}

const renderBoth = "Render both trees, and compare the results"

var (
	// sourceName finds the files from which other tools make manifests.
	sourceName = regexp.MustCompile(`^Kustomization$|^helmfile|\.(tpl|tmpl|gotmpl|template|j2|jinja2?|jsonnet|libsonnet|cue)$`)
	patchKey   = regexp.MustCompile(`\$(patch|retainKeys|setElementOrder/\w+)["']?:`)
	// deployers are the kinds from which a controller makes other objects.
	deployers = []fact.Kind{"HelmRelease", "HelmChart", "HelmChartConfig", "Application", "ApplicationSet", "Kustomization", "IstioOperator", "Istio"}
)

// NewInventory takes what List was given and returned, and the survey of that. It reads the files that
// List passes over and a renderer would not, such as a chart's helpers and a generator's inputs.
func NewInventory(paths, exclude []string, files []File, s *Survey) *Inventory {
	v := &Inventory{paths: paths, files: map[filePlace]*inventoried{}}
	c, charts := collector{exclude: globs(exclude)}, map[string]bool{}
	for _, f := range files {
		if !f.Excluded {
			v.files[v.placeOf(f.Name)] = &inventoried{name: f.Name, digest: sha256.Sum256(f.Text)}
			charts[filepath.Dir(f.Name)] = charts[filepath.Dir(f.Name)] || isChart(f.Name)
		}
	}
	maps.DeleteFunc(charts, func(_ string, is bool) bool { return !is })
	// The first reason for a file stands.
	note := func(name, format string, args ...any) {
		place := v.placeOf(name)
		if v.files[place] == nil && !c.excludes(name, place.below) {
			if file, err := resolve(name); err == nil && file.info.Mode().IsRegular() {
				text, err := readFile(file)
				if err != nil {
					text = fmt.Append(nil, file.info.Size(), file.info.ModTime())
				}
				v.files[place] = &inventoried{name: name, digest: sha256.Sum256(text)}
			}
		}
		if f := v.files[place]; f != nil && f.unfollowed == "" {
			f.unfollowed = fmt.Sprintf(format, args...)
		}
	}
	noteSource := func(name string) {
		chart := ""
		for path := name; filepath.Dir(path) != path; path = filepath.Dir(path) {
			if charts[filepath.Dir(path)] {
				chart = filepath.Dir(path) // the outermost is the one that is installed
			}
		}
		if base := filepath.Base(name); chart != "" && filepath.Ext(base) != ".md" && base != "NOTES.txt" && base != "LICENSE" {
			note(name, "it is part of a Helm chart. %s: helm template %s", renderBoth, chart)
		} else if sourceName.MatchString(base) {
			note(name, "another tool makes manifests from it. %s.", renderBoth)
		}
	}

	for _, folder := range slices.Sorted(maps.Keys(s.layout.byFolder)) {
		k := s.layout.byFolder[folder]
		note(k.file, "ambit does not build kustomizations. %s: kubectl kustomize %s", renderBoth, folder)
		for _, name := range k.inputs {
			note(name, "it is a patch, or another input of a kustomization. %s: kubectl kustomize %s", renderBoth, folder)
		}
	}
	for _, root := range paths {
		// What cannot be listed has failed List already.
		_ = fs.WalkDir(os.DirFS(root), ".", func(below string, e fs.DirEntry, err error) error {
			name := filepath.Join(root, below)
			switch {
			case err != nil || below == ".":
			case !strings.HasPrefix(e.Name(), ".") && !c.excludes(name, below):
				if !e.IsDir() && !isManifest(name) {
					noteSource(name)
				}
			case e.IsDir():
				return fs.SkipDir
			}
			return nil
		})
	}
	last, defining := map[fact.Key]string{}, map[string]bool{}
	for _, d := range s.Documents {
		last[d.Key], defining[d.File] = d.File, true
		if d.Patched && (!d.Unread || d.Workload != nil) {
			note(d.File, "a kustomization changes %s in a way that is not followed. %s: kubectl kustomize %s", d.Key, renderBoth, filepath.Dir(d.roots[0]))
		} else if d.Unread && slices.Contains(deployers, d.Key.Kind) {
			// It is compared by itself, since the rest of its file is judged.
			v.files[filePlace{-1, d.Key.String()}] = &inventoried{
				name: d.Key.String() + " in " + d.File, digest: d.digest, unfollowed: "a controller makes other objects from it. " + renderBoth + ".",
			}
		}
	}
	for _, d := range s.Replaced {
		if defining[d.File] = true; last[d.Key] != d.File {
			note(d.File, "%s counts only as %s defines it. Compare only the files that are applied together.", d.Key, last[d.Key])
		}
	}
	for _, f := range files {
		if f.Excluded {
			continue
		}
		if !defining[f.Name] {
			noteSource(f.Name)
		}
		switch {
		case isKustomization(f.Name):
			note(f.Name, "ambit does not build kustomizations. %s: kubectl kustomize %s", renderBoth, filepath.Dir(f.Name))
		case patchKey.Match(f.Text):
			note(f.Name, "it has a patch. %s.", renderBoth)
		case !defining[f.Name] && (strings.Contains(strings.ToLower(v.placeOf(f.Name).below), "values") || len(charts) > 0 && !typeKey.Match(f.Text)):
			note(f.Name, "it may hold the values of a Helm chart. %s: helm template CHART -f %s", renderBoth, f.Name)
		}
	}
	for _, u := range s.Unread {
		if u.Template {
			note(u.Name, "%s. %s.", u.Cause, renderBoth)
		} else {
			note(u.Name, "%s. %s", u.Cause, u.Fix)
		}
	}
	return v
}

func (v *Inventory) placeOf(name string) filePlace {
	i := max(0, slices.IndexFunc(v.paths, func(path string) bool { return within(name, path) }))
	below, err := filepath.Rel(v.paths[i], name)
	if err != nil {
		below = name
	}
	return filePlace{i, below}
}

// Unfollowed returns a sentence for each file that differs in a later tree, and whose effect is not followed in one of the two.
func (v *Inventory) Unfollowed(head *Inventory) (sentences []string) {
	for place := range union.Keys(v.files, head.files) {
		was, is := v.files[place], head.files[place]
		switch {
		case was == nil && is.unfollowed != "":
			sentences = append(sentences, is.name+" is new: "+is.unfollowed)
		case is == nil && was.unfollowed != "":
			sentences = append(sentences, was.name+" is gone: "+was.unfollowed)
		case was == nil || is == nil || was.digest == is.digest:
		case is.unfollowed != "":
			sentences = append(sentences, is.name+" differs: "+is.unfollowed)
		case was.unfollowed != "":
			sentences = append(sentences, is.name+" differs: "+was.unfollowed)
		}
	}
	slices.Sort(sentences)
	return sentences
}
