package meshflags

import (
	"github.com/spf13/cobra"

	"github.com/ambit-mesh/ambit/internal/cli/cmdutil"
	"github.com/ambit-mesh/ambit/pushgen"
)

// budgetFlags are pushgen's budgets, in MiB.
type budgetFlags struct{ object, namespace, mesh int }

func (b *budgetFlags) add(cmd *cobra.Command) {
	flags, defaults := cmd.Flags(), pushgen.DefaultBudgets()
	flags.IntVar(&b.object, "object-budget-mib", defaults.Object>>20, "refuse an object that would add more than `N` MiB to what proxies are sent")
	flags.IntVar(&b.namespace, "namespace-budget-mib", defaults.Namespace>>20,
		"refuse the newest large objects of a namespace past `N` MiB in all, its small ones past twice that, and its pods past four times")
	flags.IntVar(&b.mesh, "mesh-budget-mib", defaults.Mesh>>20, "give the largest namespaces less while all together would pass `N` MiB; ztunnel takes 200 at once")
}

func (b *budgetFlags) read(into *pushgen.Budgets) error {
	const mostObject, most = pushgen.MaxObjectBudget >> 20, 1 << 20
	switch {
	case b.object < 1 || b.object > mostObject:
		return cmdutil.Usagef("--object-budget-mib %d is not between 1 and %d", b.object, mostObject)
	case b.namespace < 1 || b.namespace > most:
		return cmdutil.Usagef("--namespace-budget-mib %d is not between 1 and %d", b.namespace, most)
	case b.mesh < 1 || b.mesh > most:
		return cmdutil.Usagef("--mesh-budget-mib %d is not between 1 and %d", b.mesh, most)
	}
	*into = pushgen.Budgets{Object: b.object << 20, Namespace: b.namespace << 20, Mesh: b.mesh << 20}
	return nil
}
