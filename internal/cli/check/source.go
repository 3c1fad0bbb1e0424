package check

import (
	"log/slog"
	"maps"
	"slices"
	"time"

	"github.com/spf13/cobra"

	"github.com/ambit-mesh/ambit/internal/analysis/declared"
	"github.com/ambit-mesh/ambit/internal/analysis/findings"
	"github.com/ambit-mesh/ambit/internal/cli/cmdutil"
	"github.com/ambit-mesh/ambit/internal/cli/meshflags"
	"github.com/ambit-mesh/ambit/internal/cli/multicluster"
	"github.com/ambit-mesh/ambit/watcher"
)

// sourceFlags say where objects come from, and how they are translated.
type sourceFlags struct {
	cmdutil.KubeFlags
	meshflags.Mesh
	manifests meshflags.Manifests
	paths     []string
	filenames []string
	live      bool
	remotes   multicluster.Flag
	// remoteContexts is by cluster ID.
	remoteContexts map[string]string
	timeout        time.Duration
	watch          watcher.Options
}

func (s *sourceFlags) add(cmd *cobra.Command) {
	s.KubeFlags.Add(cmd)
	s.Mesh.Add(cmd)
	s.manifests.Add(cmd)
	s.remotes.Add(cmd)
	cmd.Flags().StringToStringVar(&s.remoteContexts, "remote-context", nil, "with --multicluster, read a remote cluster through a kubeconfig context, as `ID=CONTEXT`, when only pods can reach the address in its Secret")
	cmd.Flag("namespace").Usage = "`NAMESPACE` of the manifests that state none (default: default); for a cluster, the one whose findings to list"
	cmd.Flags().StringArrayVar(&s.paths, "manifests", nil, "read the YAML or JSON file or folder at `PATH`, as for an argument; may be repeated")
	cmd.Flags().StringArrayVarP(&s.filenames, "filename", "f", nil, "another `PATH`, as kubectl spells it")
	cmd.Flags().BoolVar(&s.live, "live", false, "lay the manifests over the cluster, and list the findings that they have or cause")
}

func (s *sourceFlags) validate(cmd *cobra.Command) error {
	if err := cmdutil.NotEmpty(cmd, "kubeconfig"); err != nil {
		return err
	}
	switch hasPaths := len(s.paths) > 0; {
	case hasPaths && !s.live && (cmd.Flag("kubeconfig").Changed || cmd.Flag("context").Changed):
		return cmdutil.Usagef("manifests go with --kubeconfig or --context only under --live, which lays them over that cluster")
	case !hasPaths && (s.live || len(s.manifests.Exclude) > 0):
		return cmdutil.Usagef("--live and --exclude need the PATH of some manifests")
	case len(s.remoteContexts) > 0 && (!s.remotes.On || hasPaths && !s.live):
		return cmdutil.Usagef("--remote-context is for reading a cluster with --multicluster")
	case slices.Contains(slices.Collect(maps.Values(s.remoteContexts)), ""):
		return cmdutil.Usagef("--remote-context needs a context after each ID=")
	}
	if err := s.Validate(cmd); err != nil {
		return err
	}
	s.watch = watcher.Options{Inspect: true, Log: slog.New(slog.DiscardHandler)}
	s.remotes.Apply(&s.Reader, &s.Pushgen, &s.watch)
	if s.watch.Reader = s.Reader; s.remotes.On && (s.live || len(s.paths) == 0) {
		return s.prepareRemotes(cmd)
	}
	return nil
}

// A result is what came of one check.
type result struct {
	findings []findings.Finding
	objects  int
	unread   []watcher.UnreadFile
	// notes say what was assumed or left out.
	notes []string
}

func (r *result) warn(cmd *cobra.Command) {
	meshflags.WarnUnread(cmd, r.unread)
	for _, note := range r.notes {
		cmdutil.Warnf(cmd, "%s", note)
	}
}

func (s *sourceFlags) judge(cmd *cobra.Command, opts findings.Options) (*result, error) {
	files, err := s.manifests.List(cmd, s.paths)
	if err != nil {
		return nil, err
	} else if len(s.paths) == 0 {
		return s.judgeCluster(cmd, opts)
	}
	m := watcher.ReadManifests(files, s.Reader, s.manifests.Namespace)
	r := &result{unread: m.Unread}
	for _, d := range m.Documents {
		if !d.Unread || d.Workload != nil {
			r.objects++
		}
	}
	if s.live {
		return r, s.judgeOverCluster(cmd, m, opts, r)
	}
	mesh := declared.New(m, s.Reader, opts.Pushgen)
	r.notes = slices.Clone(mesh.Assumed)
	r.findings, err = findings.Of(cmd.Context(), mesh, opts)
	return r, err
}
