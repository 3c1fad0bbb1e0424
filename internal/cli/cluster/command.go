// Package cluster is "ambit cluster", which makes one mesh of several clusters.
//
// A link lets one cluster's server read another cluster. It is an account in the cluster
// that is read, and a Secret with that account's token in the reader's. Each is applied
// on the server's side, so a join can be repeated.
package cluster

import (
	"fmt"
	"net/url"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/ambit-mesh/ambit/internal/cli/cmdutil"
)

// maxContexts is one more than the remotes that a server reads.
const maxContexts = 65

type options struct {
	kubeconfig, systemNamespace string
	// These are by context.
	ids, apiServers, servers map[string]string
	// remoteProxies is nil unless the flag is given.
	remoteProxies *bool
	timeout       time.Duration
}

// NewCommand returns "ambit cluster".
func NewCommand() *cobra.Command {
	cmd := &cobra.Command{Use: "cluster", Short: "Make one mesh of several clusters", Example: "  ambit cluster join east west"}
	cmd.AddCommand(newJoinCommand())
	return cmd
}

func newJoinCommand() *cobra.Command {
	var (
		opts             options
		format, printFor string
		remoteProxies    bool
	)
	cmd := &cobra.Command{
		Use:   "join CONTEXT CONTEXT...",
		Short: "Let the servers of several clusters read each other's, and check that they do",
		Long: `Let the servers of several clusters read each other's, and check that they do.

It changes nothing unless the clusters can be one mesh: IDs that differ, one trust
domain and mesh ID, a common root, a network label on all or none, and no overlap of
pod addresses within a network. Each cluster then gets an account for each of the
others, which may only read, and a Secret with the token of its own account there.
istiod does not read those Secrets. It is safe to run again, and says how to leave.`,
		Example: `  # Join the clusters of two kubeconfig contexts
  ambit cluster join east west

  # When pods reach an API server at another address than you do
  ambit cluster join east west --api-server east=https://10.0.0.5:6443

  # Change nothing, and print what the cluster east needs
  ambit cluster join east west --print east`,
		RunE: func(cmd *cobra.Command, contexts []string) error {
			if err := opts.validate(cmd, contexts, printFor); err != nil {
				return err
			}
			if cmd.Flags().Changed("remote-proxies") {
				opts.remoteProxies = &remoteProxies
			}
			j := &joiner{options: opts, say: func(format string, args ...any) { cmdutil.Warnf(cmd, format, args...) }}
			defer j.close()
			if err := j.prepare(cmd.Context(), contexts); err != nil {
				return err
			} else if printFor != "" {
				return j.print(cmd.Context(), cmd.OutOrStdout(), j.members[slices.Index(contexts, printFor)])
			} else if err := j.rehearse(cmd.Context()); err != nil {
				return err
			}
			r, err := j.join(cmd.Context())
			if err != nil {
				return fmt.Errorf("%w\nRun this again to finish", err)
			}
			if err := cmdutil.Print(cmd.OutOrStdout(), format, r, r.text); err != nil || r.complete() {
				return err
			}
			return cmdutil.ErrReported
		},
	}
	flags := cmd.Flags()
	flags.StringVar(&opts.kubeconfig, "kubeconfig", "", "kubeconfig `FILE` that has the contexts (default: $KUBECONFIG, then ~/.kube/config)")
	flags.StringVar(&opts.systemNamespace, "system-namespace", "istio-system", "the mesh's `NAMESPACE` in every cluster, which gets the accounts and Secrets")
	flags.StringToStringVar(&opts.ids, "id", nil, "a cluster's ID, as `CONTEXT=ID` (default: that of its install)")
	flags.StringToStringVar(&opts.apiServers, "api-server", nil, "where other clusters reach an API server, as `CONTEXT=URL` (default: that of the last join, then the context's)")
	flags.StringToStringVar(&opts.servers, "server", nil, "plaintext address of a cluster's ambit server, as `CONTEXT=HOST:PORT` (default: every replica of its install)")
	flags.BoolVar(&remoteProxies, "remote-proxies", false, "also let each server review the others' tokens, so that their proxies can connect to it; =false takes that away (default: as the last join left it)")
	flags.StringVar(&printFor, "print", "", "change nothing, and print the manifests for `CONTEXT`")
	cmdutil.AddDurationFlag(cmd, &opts.timeout, "timeout", time.Minute, "longest wait for a token, and for the servers to read the clusters")
	cmdutil.AddOutputFlag(cmd, &format, "text", "json", "yaml")
	return cmd
}

func (o *options) validate(cmd *cobra.Command, contexts []string, printFor string) error {
	switch {
	case len(contexts) < 2 || len(contexts) > maxContexts:
		return cmdutil.Usagef("give from 2 to %d kubeconfig contexts; 'kubectl config get-contexts' lists yours", maxContexts)
	case slices.Contains(contexts, ""):
		return cmdutil.Usagef("the name of a context is empty")
	case o.timeout == 0:
		return cmdutil.Usagef("--timeout must be above zero")
	case printFor != "" && !slices.Contains(contexts, printFor):
		return cmdutil.Usagef("--print %q is none of the contexts", printFor)
	case printFor != "" && cmd.Flags().Changed("output"):
		return cmdutil.Usagef("--print writes YAML, and takes no --output")
	}
	for flag, values := range map[string]map[string]string{"id": o.ids, "api-server": o.apiServers, "server": o.servers} {
		for context, value := range values {
			if !slices.Contains(contexts, context) {
				return cmdutil.Usagef("--%s names %q, which is none of the contexts", flag, context)
			} else if value == "" {
				return cmdutil.Usagef("--%s is empty for %q", flag, context)
			}
		}
	}
	for _, address := range o.apiServers {
		if u, err := url.Parse(address); strings.Contains(address, "@") {
			return cmdutil.Usagef("--api-server takes no user or password")
		} else if err != nil || u.Scheme != "https" || u.Hostname() == "" {
			return cmdutil.Usagef("--api-server %q is not a URL such as https://10.0.0.5:6443", address)
		}
	}
	return cmdutil.NotEmpty(cmd, "kubeconfig", "system-namespace", "print")
}
