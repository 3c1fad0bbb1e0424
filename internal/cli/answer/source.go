// Package answer has the commands that say why: can, explain and preview.
package answer

import (
	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/ambit-mesh/ambit/internal/cli/ask"
	"github.com/ambit-mesh/ambit/internal/cli/cmdutil"
	"github.com/ambit-mesh/ambit/internal/cli/meshflags"
)

// A source has the flags of a command that either asks a server or reads manifests.
type source struct {
	ask.Querier
	manifests meshflags.Manifests
	mesh      meshflags.Mesh
	// meshFlags are the names of those that a server has its own values for.
	meshFlags []string
}

func (s *source) add(cmd *cobra.Command, namespaceUsage string) {
	s.AddFlags(cmd)
	s.AddNamespace(cmd, namespaceUsage)
	s.manifests.Add(cmd)
	others := map[string]bool{}
	cmd.Flags().VisitAll(func(f *pflag.Flag) { others[f.Name] = true })
	s.mesh.Add(cmd)
	cmd.Flags().VisitAll(func(f *pflag.Flag) {
		if !others[f.Name] {
			s.meshFlags = append(s.meshFlags, f.Name)
		}
	})
}

// validate refuses the flags that would have no effect. flag is the one that stands in for a server.
func (s *source) validate(cmd *cobra.Command, flag string) error {
	s.manifests.Namespace = s.Namespace
	if cmd.Flags().Changed(flag) {
		if s.Named(cmd) {
			return cmdutil.Usagef("--%s needs no server or cluster: name only one of the two", flag)
		}
		return s.mesh.Validate(cmd)
	}
	for _, name := range s.meshFlags {
		if cmd.Flags().Changed(name) {
			return cmdutil.Usagef("--%s needs --%s: a server goes by its own flags", name, flag)
		}
	}
	return nil
}

func addLines(p *cmdutil.Page, lines []string) {
	for _, line := range lines {
		p.Line("%s", line)
	}
}
