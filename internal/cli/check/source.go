package check

import (
	"errors"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/ambit-mesh/ambit/internal/cli/cmdutil"
	"github.com/ambit-mesh/ambit/internal/cli/meshflags"
	"github.com/ambit-mesh/ambit/watcher"
)

// sourceFlags say where objects come from, and how they are translated.
type sourceFlags struct {
	cmdutil.KubeFlags
	meshflags.Mesh
	manifests string
}

func (s *sourceFlags) add(cmd *cobra.Command) {
	s.KubeFlags.Add(cmd)
	s.Mesh.Add(cmd)
	cmd.Flags().StringVar(&s.manifests, "manifests", "", "read the YAML or JSON file or folder at `PATH` instead of a cluster")
	cmd.MarkFlagsMutuallyExclusive("manifests", "kubeconfig")
	cmd.MarkFlagsMutuallyExclusive("manifests", "context")
}

func (s *sourceFlags) validate(cmd *cobra.Command) error {
	if err := cmdutil.NotEmpty(cmd, "manifests", "kubeconfig"); err != nil {
		return err
	}
	return s.Validate(cmd)
}

func (s *sourceFlags) open(opts watcher.Options) (*watcher.Watcher, error) {
	opts.Reader = s.Reader
	if s.manifests != "" {
		return watcher.NewManifests(s.manifests, opts)
	}
	config, err := s.Config()
	if errors.Is(err, cmdutil.ErrNoCluster) {
		return nil, fmt.Errorf("%w, or give --manifests PATH", err)
	} else if err != nil {
		return nil, err
	}
	return watcher.NewKubernetes(config, opts)
}
