package serve

import (
	"errors"
	"fmt"
	"strings"

	"github.com/spf13/cobra"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/ambit-mesh/ambit/internal/cli/cmdutil"
	"github.com/ambit-mesh/ambit/internal/cli/meshflags"
	"github.com/ambit-mesh/ambit/pushgen"
	"github.com/ambit-mesh/ambit/watcher"
	"github.com/ambit-mesh/ambit/watcher/fact"
)

// sourceFlags say where objects come from, and how they are translated.
type sourceFlags struct {
	cmdutil.KubeFlags
	manifests string
	strict    bool
	reader    fact.Reader
	pushgen   pushgen.Options
	budgets   budgetFlags
}

func (s *sourceFlags) add(cmd *cobra.Command) {
	s.Add(cmd)
	flags := cmd.Flags()
	flags.StringVar(&s.manifests, "manifests", "", "read the YAML or JSON file or folder at `PATH` instead of a cluster")
	cmd.MarkFlagsMutuallyExclusive("manifests", "kubeconfig")
	cmd.MarkFlagsMutuallyExclusive("manifests", "context")

	flags.StringVar(&s.reader.Revision, "revision", "", "act as the Istio revision `NAME`: read its mesh ConfigMap, and skip objects labelled for another that is installed (default: default)")
	flags.StringVar(&s.pushgen.ClusterID, "cluster-id", "Kubernetes", "cluster `ID`, as ztunnel and istiod are given it")
	flags.StringVar(&s.pushgen.ClusterDomain, "cluster-domain", "cluster.local", "DNS `DOMAIN` of the cluster's Services")
	flags.StringVar(&s.pushgen.SystemNamespace, "system-namespace", "istio-system", "`NAMESPACE` that holds the mesh ConfigMap and the network label")
	flags.BoolVar(&s.reader.RequireMesh, "require-mesh-config", false, "serve nothing until the mesh ConfigMap exists, instead of taking its absence for the defaults")
	flags.BoolVar(&s.strict, "strict-policy", true, "refuse what a policy forbids, even where istiod lets it in; false serves exactly what istiod serves")
	meshflags.AddEnrollment(cmd, &s.pushgen.Enrollment)
	s.budgets.add(cmd)
}

// validate checks the flags, and completes s.reader and s.pushgen from them.
func (s *sourceFlags) validate(cmd *cobra.Command) error {
	s.pushgen.MatchIstiod, s.reader.MatchIstiod, s.reader.SystemNamespace = !s.strict, !s.strict, s.pushgen.SystemNamespace
	if err := cmdutil.NotEmpty(cmd, "manifests", "kubeconfig", "cluster-id"); err != nil {
		return err
	}
	if strings.Contains(s.pushgen.ClusterID, "/") {
		return cmdutil.Usagef("--cluster-id %q must not contain a slash", s.pushgen.ClusterID)
	}
	if problems := validation.IsDNS1123Subdomain(s.pushgen.ClusterDomain); len(problems) > 0 {
		return cmdutil.Usagef("--cluster-domain %q is not a DNS name such as cluster.local", s.pushgen.ClusterDomain)
	}
	if err := s.budgets.read(&s.pushgen.Budgets); err != nil {
		return err
	}
	return meshflags.Validate(s.reader, s.pushgen.Enrollment)
}

// open returns a watcher of the source. opts is completed with its Reader.
func (s *sourceFlags) open(opts watcher.Options) (*watcher.Watcher, error) {
	opts.Reader = s.reader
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
