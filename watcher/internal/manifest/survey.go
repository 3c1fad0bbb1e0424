package manifest

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/ambit-mesh/ambit/watcher/fact"
	"github.com/ambit-mesh/ambit/watcher/internal/store"
)

// A Survey is what some files hold, read once in order to judge them. Unlike a Source
// it serves nothing, so a broken object costs only itself.
type Survey struct {
	// Documents has the last definition of each object. Those of the kinds that ambit reads come first, in key order.
	Documents []Document
	// Replaced has the earlier definitions that differ from the last.
	Replaced []Document
	// Reports are the findings about the text.
	Reports []store.Item
	Unread  []UnreadFile
	// Applied says that it is of what would run. See NewAppliedSurvey.
	Applied bool

	layout *layout
}

// An UnreadFile is a file, or a document in one, that could not be read.
type UnreadFile struct {
	Name string
	// Line is 0 if the cause has none.
	Line       int
	Cause, Fix string
	// Template says that another tool must render it first.
	Template bool
	// Minor says that it was not asked for by name, and shows no policy.
	Minor bool
	// Kinds are those that its text names. AnyKind says that it may yield others too.
	Kinds   []fact.Kind
	AnyKind bool
}

// Place returns "name:line", or the name.
func (u UnreadFile) Place() string {
	if u.Line == 0 {
		return u.Name
	}
	return fmt.Sprintf("%s:%d", u.Name, u.Line)
}

// Err names what could not be read, unless all of that is Minor.
func (s *Survey) Err() error {
	var errs []error
	for _, u := range s.Unread {
		if !u.Minor {
			errs = append(errs, fmt.Errorf("%s: %s. %s", u.Place(), strings.TrimSuffix(u.Cause, "."), u.Fix))
		}
	}
	if len(errs) > maxNamed {
		errs = append(errs[:maxNamed], fmt.Errorf("and %d more", len(errs)-maxNamed))
	}
	return errors.Join(errs...)
}

// NewSurvey reads files, with no I/O. namespace is that of the objects which state none; "" means default.
func NewSurvey(files []File, reader fact.Reader, namespace string) *Survey {
	s := surveyor{reader: reader, namespace: namespace}
	s.layout = newLayout(files)
	return s.survey(files)
}

func (s *surveyor) survey(files []File) *Survey {
	s.Unread, s.findings = s.layout.unread, map[string][]fact.Finding{}
	for _, f := range files {
		uses := s.layout.uses[filepath.Clean(f.Name)]
		switch {
		case f.Excluded, uses == nil && s.layout.support[filepath.Clean(f.Name)]:
		case f.Err != nil:
			s.broken(f, f.Err, nil).AnyKind = true
		case s.passesOver(f) != nil:
			s.kubernetes, s.Unread = true, append(s.Unread, UnreadFile{
				Name: f.Name, Cause: "no kustomization lists it, so it is not taken to be applied", Minor: true,
				Fix: "List it in " + s.passesOver(f).file + ", or name the file itself.",
			})
		case uses == nil:
			s.read(f, &use{})
		default:
			for _, u := range uses {
				s.read(f, u)
			}
		}
	}
	if !s.kubernetes && s.Err() == nil {
		s.nothingRead(files)
	}
	s.merge()
	s.layout.files = nil // their text is not kept
	return &s.Survey
}

type surveyor struct {
	Survey
	reader    fact.Reader
	namespace string

	all      []*Document
	findings map[string][]fact.Finding // by file
	// kubernetes says that some file has an object of any kind.
	kubernetes bool
}

var (
	// placeholder finds what a template leaves for its renderer, and action what spans more than a value.
	placeholder = regexp.MustCompile(`\{\{|\{%|\$\{[A-Za-z_]|\$\([A-Za-z_]|\$[A-Z_]{3}|<[A-Z][A-Z_-]+>`)
	action      = regexp.MustCompile(`(?m)^[ -]*(\{\{|\{%)`)
	// typeKey finds the keys without which a text is no manifest, however broken.
	typeKey  = regexp.MustCompile(`(?im)(^|[{,])[\s\x{a0}-]*["']?(apiVersion|kind)["']?\s*[:\x{ff1a}]`)
	kindLine = regexp.MustCompile(`(?i)\bkind["']?:\s*["']?(\w+)`)
)

func (s *surveyor) read(f File, u *use) {
	chart := s.chartOf(f.Name)
	if chart != "" && bytes.Contains(f.Text, []byte("{{")) {
		unread := s.broken(f, errors.New("it is a Helm template"), f.Text)
		unread.Template, unread.Minor = true, !f.Named && !unread.showsPolicy()
		unread.Fix = "Render it: helm template " + chart + " | ambit check -"
		return
	}
	p := &parser{name: f.Name, reader: s.reader, describe: true, inspect: true, survey: true, namespace: s.namespace, setting: u.setting}
	c, err := p.parse(f.Text, false)
	if err != nil {
		c = &content{faults: []fault{{errors.Unwrap(err), f.Text}}}
	}
	for _, bad := range c.faults {
		s.judgeFault(f, bad)
	}
	s.kubernetes = s.kubernetes || c.kubernetes
	if !c.hasObject && len(c.faults) == 0 && (f.Named || len(f.Text) == 0 && !isChartFile(f.Name)) {
		s.broken(f, c.whyNoObject(), nil).Fix = "Generate it again, or leave it out."
	}
	for _, finding := range c.findings {
		if !slices.Contains(s.findings[f.Name], finding) {
			s.findings[f.Name] = append(s.findings[f.Name], finding)
		}
	}
	first := len(s.all)
	for _, o := range c.objects {
		s.all = append(s.all, o.document)
	}
	for i := range c.unread {
		s.all = append(s.all, &c.unread[i])
	}
	for _, d := range s.all[first:] {
		d.roots, d.Patched = u.roots, u.changes(d)
	}
}

const notAnObject = "this is not a Kubernetes object: it needs apiVersion and kind"

func (c *content) whyNoObject() error {
	switch {
	case c.foreign > 0:
		return errors.New(notAnObject)
	case c.kubernetes:
		return errors.New("it is a List with no items")
	default:
		return errors.New("it is empty, as a failed command leaves its output")
	}
}

func isChartFile(name string) bool { return strings.HasPrefix(filepath.Base(name), "values") }

// chartOf returns the folder of the Helm chart among whose templates a file is, or "".
func (s *surveyor) chartOf(name string) string {
	for folder := filepath.Dir(name); filepath.Dir(folder) != folder; folder = filepath.Dir(folder) {
		if chart := filepath.Dir(folder); filepath.Base(folder) == "templates" && s.layout.files[filepath.Join(chart, "Chart.yaml")] != nil {
			return chart
		}
	}
	return ""
}

// judgeFault tells a broken manifest from a template, and from another tool's file.
func (s *surveyor) judgeFault(f File, bad fault) {
	if !f.Named && !typeKey.Match(f.Text) {
		return
	}
	u := s.broken(f, bad.err, bad.text)
	lines := bytes.SplitN(f.Text, newline, u.Line+1)
	if action.Match(bad.text) || strings.Contains(u.Cause, "${") || u.Line > 0 && u.Line <= len(lines) && placeholder.Match(lines[u.Line-1]) {
		u.Template, u.Minor = true, !f.Named && !u.showsPolicy()
		u.Cause, u.Fix = "it is a template, or has a placeholder", "Render it, and give the result to ambit check -"
	}
	// One fault of a template stands for all, and a file may be read under several settings.
	for i := len(s.Unread) - 2; i >= 0 && s.Unread[i].Name == f.Name; i-- {
		if earlier := &s.Unread[i]; earlier.Line == u.Line || earlier.Template && u.Template {
			earlier.Minor, earlier.Kinds = earlier.Minor && u.Minor, append(earlier.Kinds, u.Kinds...)
			s.Unread = s.Unread[:len(s.Unread)-1]
			return
		}
	}
}

// broken adds to Unread, and returns the addition. text is what could not be read.
func (s *surveyor) broken(f File, err error, text []byte) *UnreadFile {
	u := UnreadFile{Name: f.Name, Cause: err.Error(), Fix: "Correct it, or leave it out with --exclude."}
	if at, ok := errors.AsType[*lineError](err); ok {
		u.Line, u.Cause = at.line, at.cause
	} else if pathErr, ok := errors.AsType[*fs.PathError](err); ok {
		u.Cause, u.Fix = pathErr.Err.Error(), "Check the path."
	}
	named := map[fact.Kind]bool{}
	for _, m := range kindLine.FindAllSubmatch(text, -1) {
		named[fact.Kind(m[1])] = true
	}
	u.Kinds = slices.Sorted(maps.Keys(named))
	s.Unread = append(s.Unread, u)
	return &s.Unread[len(s.Unread)-1]
}

func (u *UnreadFile) showsPolicy() bool { return slices.ContainsFunc(u.Kinds, isPolicyKind) }

func isPolicyKind(k fact.Kind) bool {
	return k == fact.KindAuthorizationPolicy || k == fact.KindPeerAuthentication
}

// nothingRead keeps a check of no object at all from passing.
func (s *surveyor) nothingRead(files []File) {
	for i := range s.Unread {
		s.Unread[i].Minor = false
	}
	if len(s.Unread) > 0 {
		return
	}
	u := UnreadFile{Name: "manifests", Cause: notAnObject, Fix: "Check the path."}
	if len(files) == 1 && !files[0].Excluded {
		u.Name = files[0].Name
	} else {
		u.Cause, u.Fix = "no file that was read has a Kubernetes object", "Check the paths, and --exclude."
	}
	if i := slices.IndexFunc(files, func(f File) bool { return isKustomization(f.Name) }); i >= 0 {
		u.Fix = (&kustomization{file: files[i].Name}).howToRender()
	}
	s.Unread = append(s.Unread, u)
}

// merge picks the last definition of each object, as kubectl apply would, and reports the others.
func (s *surveyor) merge() {
	type identity struct {
		key    fact.Key
		unread bool // another project may have a kind of the same name
	}
	definitions, reports := map[identity][]*Document{}, state{}
	for _, d := range s.all {
		id := identity{d.Key, d.Unread}
		definitions[id] = append(definitions[id], d)
	}
	contents := map[string]*content{}
	for _, d := range s.all {
		all := definitions[identity{d.Key, d.Unread}]
		if last := all[len(all)-1]; d != last {
			if !d.same(last) {
				s.Replaced = append(s.Replaced, *d)
			}
			continue
		}
		if s.Documents = append(s.Documents, *d); !d.Unread {
			contents[d.File] = cmp.Or(contents[d.File], &content{})
			contents[d.File].objects = append(contents[d.File].objects, &object{Item: d.Item, line: d.Line})
			reports.report(duplicateSubject+d.Key.String(), duplicates(all)...)
		}
	}
	slices.SortStableFunc(s.Documents, func(a, b Document) int {
		switch {
		case a.Unread == b.Unread && !a.Unread:
			return a.Key.Compare(b.Key)
		case a.Unread == b.Unread:
			return 0
		case a.Unread:
			return 1
		default:
			return -1
		}
	})
	for name, findings := range s.findings {
		contents[name] = cmp.Or(contents[name], &content{})
		contents[name].findings = findings
	}
	maps.Copy(reports, new(merger).update(contents))
	for _, key := range slices.SortedFunc(maps.Keys(reports), fact.Key.Compare) {
		if key.Kind == fact.KindReport && reports[key] != nil {
			s.Reports = append(s.Reports, reports[key].Item)
		}
	}
}

// CodeAlternative is for an object with several definitions that do not clash.
const CodeAlternative = "alternative-object"

// duplicates judges the definitions of one object.
func duplicates(all []*Document) []fact.Finding {
	all = slices.CompactFunc(slices.Clone(all), func(a, b *Document) bool { return a.File == b.File && a.Line == b.Line })
	if len(all) < 2 {
		return nil
	}
	last := all[len(all)-1]
	f := fact.Finding{
		Code: CodeAlternative, Object: last.Key.String(), Fix: "To judge another, check only the files that are applied with it.",
		Effect: fmt.Sprintf("It is defined at %s. Only the one at %s counts.", enumerate(all, (*Document).Place), last.Place()),
	}
	for i, b := range all {
		for _, a := range all[max(0, i-maxNamed):i] {
			if clash(a, b) {
				f.Code, f.Fix = fact.CodeDuplicateObject, "Remove or rename all but one."
				f.Closed = f.Closed || isPolicyKind(a.Key.Kind) && !a.same(b)
			}
		}
	}
	if f.Closed {
		f = conflictFinding(last.Key, enumerate(all, (*Document).Place))
	}
	return []fact.Finding{f}
}

// clash reports whether two definitions are likely applied together, to some effect. Folders
// that are not tied by a kustomization often hold variants, so there only a difference in access counts.
func clash(a, b *Document) bool {
	switch {
	case a.File == b.File:
		return true
	case len(a.roots)+len(b.roots) > 0:
		return !a.Patched && !b.Patched && slices.ContainsFunc(a.roots, func(root string) bool { return slices.Contains(b.roots, root) })
	case filepath.Dir(a.File) == filepath.Dir(b.File):
		return true
	}
	switch x := a.Fact.(type) {
	case *fact.Service:
		y, ok := b.Fact.(*fact.Service)
		return ok && x.Meta.Labels != y.Meta.Labels
	case *fact.Namespace:
		deciding := []string{fact.LabelDataplaneMode, fact.LabelUseWaypoint, fact.LabelWaypointNamespace, fact.LabelRevision, "istio-injection"}
		return x.Labels.Only(deciding...) != b.Fact.(*fact.Namespace).Labels.Only(deciding...)
	default:
		return a.Fact != nil && !a.same(b)
	}
}
