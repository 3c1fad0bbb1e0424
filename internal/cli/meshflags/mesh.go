// Package meshflags has the flags of the commands that read and translate a mesh themselves.
package meshflags

import (
	"strings"

	"github.com/spf13/cobra"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/ambit-mesh/ambit/internal/cli/cmdutil"
	"github.com/ambit-mesh/ambit/internal/cli/enrollflags"
	"github.com/ambit-mesh/ambit/pushgen"
	"github.com/ambit-mesh/ambit/watcher/fact"
)

// Mesh has the flags that say how objects are read and translated.
type Mesh struct {
	Reader  fact.Reader
	Pushgen pushgen.Options

	strict  bool
	budgets budgetFlags
}

// Add adds them to a command. One that talks to a server has --cluster-id already, and keeps it.
func (m *Mesh) Add(cmd *cobra.Command) {
	flags := cmd.Flags()
	flags.StringVar(&m.Reader.Revision, "revision", "", "act as the Istio revision `NAME`: read its mesh ConfigMap, and skip objects labelled for another that is installed (default: default)")
	if flags.Lookup("cluster-id") == nil {
		flags.String("cluster-id", "Kubernetes", "cluster `ID`, as ztunnel and istiod are given it")
	}
	flags.StringVar(&m.Pushgen.ClusterDomain, "cluster-domain", "cluster.local", "DNS `DOMAIN` of the cluster's Services")
	flags.StringVar(&m.Pushgen.SystemNamespace, "system-namespace", "istio-system", "`NAMESPACE` that holds the mesh ConfigMap and the network label")
	flags.BoolVar(&m.Reader.RequireMesh, "require-mesh-config", false, "serve nothing until the mesh ConfigMap exists, instead of taking its absence for the defaults")
	flags.BoolVar(&m.strict, "strict-policy", true, "refuse what a policy forbids, even where istiod lets it in; false serves exactly what istiod serves")
	enrollflags.Add(cmd, &m.Pushgen.Enrollment)
	m.budgets.add(cmd)
}

// Validate checks the flags, and completes Reader and Pushgen from them.
func (m *Mesh) Validate(cmd *cobra.Command) error {
	m.Pushgen.MatchIstiod, m.Reader.MatchIstiod, m.Reader.SystemNamespace = !m.strict, !m.strict, m.Pushgen.SystemNamespace
	if err := cmdutil.NotEmpty(cmd, "cluster-id"); err != nil {
		return err
	}
	if m.Pushgen.ClusterID = cmd.Flag("cluster-id").Value.String(); strings.Contains(m.Pushgen.ClusterID, "/") {
		return cmdutil.Usagef("--cluster-id %q must not contain a slash", m.Pushgen.ClusterID)
	}
	if problems := validation.IsDNS1123Subdomain(m.Pushgen.ClusterDomain); len(problems) > 0 {
		return cmdutil.Usagef("--cluster-domain %q is not a DNS name such as cluster.local", m.Pushgen.ClusterDomain)
	}
	if err := m.budgets.read(&m.Pushgen.Budgets); err != nil {
		return err
	}
	return enrollflags.Validate(m.Reader, m.Pushgen.Enrollment)
}
