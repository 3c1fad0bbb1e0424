package meshflags

import (
	"fmt"
	"slices"

	"github.com/spf13/cobra"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/ambit-mesh/ambit/internal/analysis/declared"
	"github.com/ambit-mesh/ambit/internal/cli/cmdutil"
	"github.com/ambit-mesh/ambit/watcher"
	"github.com/ambit-mesh/ambit/watcher/fact"
)

// Manifests has the flags with which a command reads manifests in order to judge them.
// The paths are the command's own: files, folders, pipes, or "-" for standard input.
type Manifests struct {
	// Namespace is that of the objects which state none.
	Namespace string
	Exclude   []string
}

// Add adds --exclude, and -n unless the command has it. The caller then sets Namespace.
func (m *Manifests) Add(cmd *cobra.Command) {
	flags := cmd.Flags()
	flags.StringArrayVar(&m.Exclude, "exclude", nil, "leave out the files and folders that match `GLOB`, such as testdata or 'charts/**/ci'; may be repeated")
	if flags.Lookup("namespace") == nil {
		flags.StringVarP(&m.Namespace, "namespace", "n", "", "`NAMESPACE` of the objects that state none (default: default)")
	}
}

// List returns the text of the files. It fails only for a wrong call.
func (m *Manifests) List(cmd *cobra.Command, paths []string) ([]watcher.File, error) {
	switch {
	case slices.Contains(paths, ""):
		return nil, cmdutil.Usagef("a path of the manifests is empty")
	case slices.Contains(m.Exclude, ""):
		return nil, cmdutil.Usagef("--exclude is empty")
	case m.Namespace != "" && len(validation.IsDNS1123Label(m.Namespace)) > 0:
		return nil, cmdutil.Usagef("--namespace %q is not the name of a namespace", m.Namespace)
	}
	return watcher.ListManifests(paths, m.Exclude, cmd.InOrStdin()), nil
}

// Read fails if a verdict would rest on less than was given, and warns of what else it skips.
func (m *Manifests) Read(cmd *cobra.Command, paths []string, reader fact.Reader) (*watcher.Manifests, error) {
	files, err := m.List(cmd, paths)
	if err != nil {
		return nil, err
	}
	return m.read(cmd, files, reader)
}

func (m *Manifests) read(cmd *cobra.Command, files []watcher.File, reader fact.Reader) (*watcher.Manifests, error) {
	read := watcher.ReadApplied(files, reader, m.Namespace)
	if err := read.Err(); err != nil {
		return nil, err
	}
	WarnUnread(cmd, read.Unread)
	return read, nil
}

// Load is Read, and then makes the mesh that the manifests would become. It also fails where a server would not read them.
func (m *Manifests) Load(cmd *cobra.Command, paths []string, mesh *Mesh) (*declared.Mesh, error) {
	files, err := m.List(cmd, paths)
	if err != nil {
		return nil, err
	}
	return m.load(cmd, files, mesh)
}

// LoadTree is Load for one of two trees that are to be compared.
func (m *Manifests) LoadTree(cmd *cobra.Command, paths []string, mesh *Mesh) (*declared.Mesh, *watcher.Inventory, error) {
	files, err := m.List(cmd, paths)
	if err != nil {
		return nil, nil, err
	}
	loaded, err := m.load(cmd, files, mesh)
	if err != nil {
		return nil, nil, err
	}
	return loaded, watcher.NewInventory(paths, m.Exclude, files, loaded.Manifests), nil
}

func (m *Manifests) load(cmd *cobra.Command, files []watcher.File, mesh *Mesh) (*declared.Mesh, error) {
	read, err := m.read(cmd, files, mesh.Reader)
	if err != nil {
		return nil, err
	}
	for _, report := range read.Reports {
		for _, f := range report.Fact.(*fact.Report).Findings {
			if f.Closed {
				return nil, fmt.Errorf("%s: %s %s", f.Object, f.Effect, f.Fix)
			}
		}
	}
	return declared.New(read, mesh.Reader, mesh.Pushgen), nil
}

// WarnUnread names the files on standard error, with each fix once after those that share it.
// Of the skipped ones that do, it names only the first few.
func WarnUnread(cmd *cobra.Command, unread []watcher.UnreadFile) {
	const most = 10
	skipped := 0
	for i, u := range unread {
		if !u.Minor {
			cmdutil.Warnf(cmd, "could not read %s: %s", u.Place(), u.Cause)
		} else if skipped++; skipped <= most {
			cmdutil.Warnf(cmd, "skipped %s: %s", u.Place(), u.Cause)
		}
		if i+1 < len(unread) && unread[i+1].Fix == u.Fix {
			continue
		}
		if skipped > most {
			cmdutil.Warnf(cmd, "skipped %d more of those", skipped-most)
		}
		cmd.PrintErrln("  " + cmdutil.PrintableLines(u.Fix))
		skipped = 0
	}
}
