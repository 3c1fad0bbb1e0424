package manifest

import (
	"cmp"
	"fmt"
	"maps"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/ambit-mesh/ambit/watcher/fact"
)

// The limits on the readings of one file, and on the steps through all kustomizations.
const maxSettings, maxKustomizeSteps = 16, 1_000_000

// A kustomization is as much of a kustomization.yaml as tells how to read the files that it names. Nothing is built.
type kustomization struct {
	Resources, Bases, Components []string
	Namespace                    string
	Prefix                       string            `yaml:"namePrefix"`
	Suffix                       string            `yaml:"nameSuffix"`
	CommonLabels                 map[string]string `yaml:"commonLabels"`
	Labels                       []struct {
		Pairs     map[string]string
		Selectors bool `yaml:"includeSelectors"`
		Templates bool `yaml:"includeTemplates"`
	}
	Patches     []patch
	JSONPatches []patch  `yaml:"patchesJson6902"`
	Merges      []string `yaml:"patchesStrategicMerge"`

	file string
	// rewrites says that it may change the name or the references of any object.
	rewrites bool
	// edits says that it changes objects by other means than patches, names and labels.
	edits bool
	// inputs are the paths that its other fields may name, as patches or for generators.
	inputs []string
}

type patch struct {
	Path, Patch string
	Target      struct{ Kind, Name string }
}

// A setting is what some chain of kustomizations does to a file.
type setting struct {
	namespace, prefix, suffix string
	// labels go on objects, templates on their pods too, and selectors into those of Services.
	labels, templates, selectors fact.Labels
}

// A use is a setting, with the kustomizations that lead to it.
type use struct {
	setting
	// roots are those that nothing builds on, each of which is applied by itself.
	roots []string
	chain []*kustomization
}

// A layout says how the kustomizations among some files use the others.
type layout struct {
	files    map[string]*File
	byFolder map[string]*kustomization
	uses     map[string][]*use
	// support has the kustomizations, and their patches and other files that hold no resources.
	support map[string]bool
	// listed has the paths that some kustomization builds on.
	listed map[string]bool
	unread []UnreadFile
	steps  int
}

func isKustomization(name string) bool {
	base := filepath.Base(name)
	return base == "kustomization.yaml" || base == "kustomization.yml"
}

func newLayout(files []File) *layout {
	l := &layout{files: map[string]*File{}, byFolder: map[string]*kustomization{}, uses: map[string][]*use{}, support: map[string]bool{}, listed: map[string]bool{}}
	for i := range files {
		l.files[filepath.Clean(files[i].Name)] = &files[i]
	}
	for _, f := range files {
		if isKustomization(f.Name) && f.Err == nil && !f.Excluded {
			l.read(f)
		}
	}
	folders := slices.Sorted(maps.Keys(l.byFolder))
	for _, folder := range folders {
		for _, entry := range l.byFolder[folder].entries() {
			path := filepath.Join(folder, entry)
			if l.listed[path] = true; l.byFolder[path] == nil && l.files[path] == nil && !l.excluded(path) {
				l.lacks(l.byFolder[folder], fmt.Sprintf("it builds on %.200s, which is not among the paths", entry), !strings.HasPrefix(entry, ".."))
			}
		}
	}
	for _, folder := range folders {
		if !l.listed[folder] {
			l.follow(l.byFolder[folder], setting{}, nil)
		}
	}
	return l
}

func (k *kustomization) entries() []string { return slices.Concat(k.Resources, k.Bases, k.Components) }

func (l *layout) excluded(path string) bool {
	for ; filepath.Dir(path) != path; path = filepath.Dir(path) {
		if f := l.files[path]; f != nil && f.Excluded {
			return true
		}
	}
	return false
}

// lacks notes the first thing that a kustomization yields and no file shows.
func (l *layout) lacks(k *kustomization, cause string, minor bool) {
	if !slices.ContainsFunc(l.unread, func(u UnreadFile) bool { return u.Name == k.file && u.AnyKind && (minor || !u.Minor) }) {
		l.unread = append(l.unread, UnreadFile{
			Name: k.file, Cause: cause, Template: true, Minor: minor, AnyKind: true, Fix: k.howToRender(),
		})
	}
}

func (k *kustomization) howToRender() string {
	return "Render it: kubectl kustomize " + filepath.Dir(k.file) + " | ambit check -"
}

var namesPolicy = regexp.MustCompile(`AuthorizationPolicy|PeerAuthentication`)

func (p patch) isOfPolicy() bool { return namesPolicy.MatchString(p.Target.Kind + p.Patch) }

func (l *layout) read(f File) {
	var tree yaml.Node
	k, folder := &kustomization{file: f.Name}, filepath.Dir(f.Name)
	l.support[filepath.Clean(f.Name)] = true
	if yaml.Unmarshal(f.Text, &tree) != nil || len(tree.Content) == 0 {
		return // Kustomize says what is wrong with it
	}
	_ = tree.Decode(k) // what has another shape is left out
	l.byFolder[folder] = k
	root := tree.Content[0]
	for i := 0; i+1 < len(root.Content); i += 2 {
		switch key := root.Content[i].Value; key {
		case "resources", "bases", "components":
			continue
		case "namePrefix", "nameSuffix":
			k.rewrites = true
		case "replacements", "transformers", "vars":
			k.rewrites, k.edits = true, true
		case "replicas":
			k.edits = true
		case "helmCharts", "generators":
			l.lacks(k, "it has "+key, true)
		}
		l.noteSupport(k, root.Content[i+1])
	}
	for _, text := range k.Merges {
		k.Patches = append(k.Patches, patch{Path: text, Patch: text}) // it is either
	}
	k.Patches = append(k.Patches, k.JSONPatches...)
	for i, p := range k.Patches {
		if file := l.files[filepath.Join(folder, p.Path)]; file != nil {
			k.Patches[i].Patch = string(file.Text)
		}
	}
	if slices.ContainsFunc(k.Patches, patch.isOfPolicy) {
		l.unread = append(l.unread, UnreadFile{Name: k.file, Cause: "it patches a policy, which is judged without the patch", Fix: k.howToRender(), Template: true, Minor: true})
	}
}

func (l *layout) noteSupport(k *kustomization, n *yaml.Node) {
	if n.Kind == yaml.ScalarNode {
		path := filepath.Join(filepath.Dir(k.file), n.Value[strings.LastIndex(n.Value, "=")+1:]) // a generator's file may be KEY=PATH
		if k.inputs = append(k.inputs, path); isManifest(path) {
			l.support[path] = true
		}
	}
	for _, child := range n.Content {
		l.noteSupport(k, child)
	}
}

// follow notes the uses of the files that a kustomization leads to. What is outer wins.
func (l *layout) follow(k *kustomization, s setting, chain []*kustomization) {
	if slices.Contains(chain, k) {
		return
	}
	chain = append(slices.Clip(chain), k)
	s.namespace, s.prefix, s.suffix = cmp.Or(s.namespace, k.Namespace), s.prefix+k.Prefix, k.Suffix+s.suffix
	s.add(k.CommonLabels, true, true)
	for _, labels := range k.Labels {
		s.add(labels.Pairs, labels.Selectors || labels.Templates, labels.Selectors)
	}
	folder := filepath.Dir(k.file)
	for _, entry := range k.Components { // their patches apply to all that includes them
		if component := l.byFolder[filepath.Join(folder, entry)]; component != nil {
			chain = append(chain, &kustomization{Patches: component.Patches, rewrites: component.rewrites || len(component.Components) > 0})
		}
	}
	for _, entry := range k.entries() {
		path := filepath.Join(folder, entry)
		if l.steps++; l.steps > maxKustomizeSteps {
			return
		} else if inner := l.byFolder[path]; inner != nil {
			l.follow(inner, s, chain)
			continue
		}
		i := slices.IndexFunc(l.uses[path], func(u *use) bool { return u.setting == s })
		if i < 0 && len(l.uses[path]) < maxSettings {
			i, l.uses[path] = len(l.uses[path]), append(l.uses[path], &use{setting: s})
		}
		if i >= 0 && !slices.Contains(l.uses[path][i].roots, chain[0].file) {
			u := l.uses[path][i]
			u.roots, u.chain = append(u.roots, chain[0].file), append(u.chain, chain...)
		}
	}
}

func (s *setting) add(pairs map[string]string, templates, selectors bool) {
	labels := fact.NewLabels(pairs)
	if s.labels = labels.With(s.labels); templates {
		s.templates = labels.With(s.templates)
	}
	if selectors {
		s.selectors = labels.With(s.selectors)
	}
}

func (s setting) label(obj metav1.Object) {
	obj.SetLabels(withLabels(obj.GetLabels(), s.labels))
	if service, ok := obj.(*corev1.Service); ok {
		service.Spec.Selector = withLabels(service.Spec.Selector, s.selectors)
	}
}

func withLabels(own map[string]string, more fact.Labels) map[string]string {
	if more.Empty() {
		return own
	}
	return maps.Collect(fact.NewLabels(own).With(more).All())
}

// bearsOnMesh finds what a patch of a workload or a Service must have to change a finding.
var bearsOnMesh = regexp.MustCompile(`(?i)labels|selector|serviceAccount|ports|istio|hostNetwork|\$patch: *delete|/metadata/name`)

// changes reports whether a kustomization may make another object of what was read.
func (u *use) changes(d *Document) bool {
	return slices.ContainsFunc(u.chain, func(k *kustomization) bool {
		return k.rewrites || slices.ContainsFunc(k.Patches, func(p patch) bool {
			if (d.Workload != nil || d.Key.Kind == fact.KindService) && !bearsOnMesh.MatchString(p.Patch) {
				return false
			} else if p.Target.Kind+p.Target.Name == "" {
				return strings.Contains(p.Patch, string(d.Key.Kind)) && strings.Contains(p.Patch, d.Key.Name)
			}
			return fitsTarget(p.Target.Kind, string(d.Key.Kind)) && fitsTarget(p.Target.Name, d.Key.Name)
		})
	})
}

// fitsTarget takes any regular expression to fit.
func fitsTarget(pattern, name string) bool {
	return pattern == "" || pattern == name || strings.ContainsAny(pattern, "*+?|[(^$")
}

// isPatch tells a strategic merge patch that no kustomization among the files names.
func isPatch(n *yaml.Node) bool {
	for i, child := range n.Content {
		isKey := n.Kind == yaml.MappingNode && i%2 == 0
		if isKey && (child.Value == "$patch" || child.Value == "$retainKeys" || strings.HasPrefix(child.Value, "$setElementOrder/")) || isPatch(child) {
			return true
		}
	}
	return false
}
