package ask

import (
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/ambit-mesh/ambit/client"
	"github.com/ambit-mesh/ambit/internal/cli/cmdutil"
	"github.com/ambit-mesh/ambit/internal/cli/locate"
	ambitv1 "github.com/ambit-mesh/ambit/proto/ambit/v1"
	"github.com/ambit-mesh/ambit/watcher/fact"
	"github.com/ambit-mesh/ambit/watcher/kinds"
)

// StepTimeout is the default of --timeout where it bounds each step of a question.
const StepTimeout = 15 * time.Second

// Local is the address on this machine that is asked when no cluster has an install.
var Local = client.DefaultServer

// A Querier holds a command's flags, and calls the replicas and the agents. It is not
// safe for concurrent use.
type Querier struct {
	Kube cmdutil.KubeFlags
	// These are the values of -n, -o and --timeout.
	Namespace, Output string
	Timeout           time.Duration
	// Finder is set by Replicas.
	Finder *locate.Finder
	// Unreachable are those that could not be asked.
	Unreachable []*ambitv1.Unreachable

	where locate.Options
}

var clusterFlags = []string{"kubeconfig", "context", "ambit-namespace"}

// AddFlags adds the flags that say where the server is.
func (q *Querier) AddFlags(cmd *cobra.Command) {
	flags := cmd.Flags()
	flags.StringSliceVar(&q.where.Servers, "server", nil,
		"ask the replica at `HOST:PORT`; repeat it for several (default: those in the cluster, else "+client.DefaultServer+")")
	cmdutil.AddTLSFlags(cmd, &q.where.Security, "", "the server")
	q.Kube.Add(cmd)
	flags.StringVar(&q.where.Namespace, "ambit-namespace", "", "look for ambit's pods in `NAMESPACE` (default: istio-system, else any)")
}

// AddOutput adds -o, with the formats text, json and yaml, and any others.
func (q *Querier) AddOutput(cmd *cobra.Command, others ...string) {
	cmdutil.AddOutputFlag(cmd, &q.Output, append([]string{"text", "json", "yaml"}, others...)...)
}

// AddTimeout adds --timeout.
func (q *Querier) AddTimeout(cmd *cobra.Command, initial time.Duration) {
	cmdutil.AddDurationFlag(cmd, &q.Timeout, "timeout", initial, "give up on a replica or an agent after this long; 0 never does")
}

// AddAgents adds --agent.
func (q *Querier) AddAgents(cmd *cobra.Command) {
	cmd.Flags().StringSliceVar(&q.where.Agents, "agent", nil, "ask the agent at `HOST:PORT`; repeat it for several (default: those in the cluster)")
}

// AddNamespace adds -n.
func (q *Querier) AddNamespace(cmd *cobra.Command, usage string) {
	cmd.Flags().StringVarP(&q.Namespace, "namespace", "n", "", usage)
	q.CompleteFlag(cmd, "namespace", fact.KindNamespace)
}

// Named reports whether a flag names a server or a cluster.
func (q *Querier) Named(cmd *cobra.Command) bool {
	return cmd.Flags().Changed("server") || slices.ContainsFunc(clusterFlags, cmd.Flags().Changed)
}

// DefaultNamespace returns that of a bare name: the one given with -n, or else the
// context's. It is "" if there is neither.
func (q *Querier) DefaultNamespace() string {
	if q.Namespace != "" {
		return q.Namespace
	}
	return q.Kube.Namespace()
}

// ParseObject reads "KIND PATH" or, as kubectl prints it, "KIND/PATH". A path is
// NAMESPACE/NAME or a name.
func (q *Querier) ParseObject(args []string) (fact.Key, error) {
	kind, path, _ := strings.Cut(args[0], "/")
	if len(args) == 2 {
		kind, path = args[0], args[1]
	} else if path == "" {
		return fact.Key{}, cmdutil.Usagef("give a kind and NAMESPACE/NAME")
	}
	key, err := kinds.ParseKey(kind, path)
	if err != nil && key.Kind != "" && !strings.Contains(path, "/") && !kinds.Named(key.Kind).ClusterScoped {
		if namespace := q.DefaultNamespace(); namespace != "" {
			key, err = kinds.ParseKey(kind, namespace+"/"+path)
		}
	}
	if err != nil {
		return key, cmdutil.Usagef("%w", err)
	} else if q.Namespace != "" && key.Namespace != "" && key.Namespace != q.Namespace {
		return key, cmdutil.Usagef("--namespace %q disagrees with %q", q.Namespace, path)
	}
	return key, nil
}

func (q *Querier) validate(cmd *cobra.Command) error {
	if err := cmdutil.NotEmpty(cmd, append([]string{"server", "agent"}, clusterFlags...)...); err != nil {
		return err
	}
	if i := slices.IndexFunc(clusterFlags, cmd.Flags().Changed); i >= 0 && len(q.where.Servers) > 0 {
		return cmdutil.Usagef("--server and --%s both say where the server is: give one", clusterFlags[i])
	}
	if ns := q.where.Namespace; ns != "" && len(validation.IsDNS1123Label(ns)) > 0 {
		return cmdutil.Usagef("--ambit-namespace %q is not the name of a namespace", ns)
	}
	if s := q.where.Security; len(q.where.Servers) == 0 && s.CAFile+s.TokenFile+s.ServerName != "" {
		return cmdutil.Usagef("--ca-file, --token-file and --tls-server-name need --server")
	}
	for _, address := range q.where.Servers {
		config := q.where.Security
		config.Server = address
		if _, err := cmdutil.NewClient(config, "--server"); err != nil {
			return err
		}
	}
	for _, address := range q.where.Agents {
		if _, err := cmdutil.NewClient(client.Config{Server: address}, "--agent"); err != nil {
			return cmdutil.Usagef("--agent %q is not HOST:PORT, such as 127.0.0.1:15016", address)
		}
	}
	return nil
}

// Replicas checks the flags and finds the replicas. Unless their addresses were given,
// it says on standard error where it found them, the first time.
func (q *Querier) Replicas(cmd *cobra.Command) ([]locate.Target, error) {
	first := q.Finder == nil
	targets, err := q.find(cmd)
	if err == nil && first {
		targets = q.Finder.WithLocalPeers(cmd.Context(), targets)
	}
	if err == nil && first && q.Where() != "" {
		cmdutil.Warnf(cmd, "asking %s", q.Where())
	}
	return targets, err
}

// Where says where Replicas found them, or is "" if their addresses were given.
func (q *Querier) Where() string {
	if context := q.Kube.Context(); context != "" && q.Finder.InCluster() {
		return q.Finder.Found() + " (context " + context + ")"
	}
	return q.Finder.Found()
}

func (q *Querier) find(cmd *cobra.Command) ([]locate.Target, error) {
	if q.Finder == nil {
		if err := q.validate(cmd); err != nil {
			return nil, err
		}
		// With no kubeconfig this may be a replica's own pod, whose account may forward no port.
		if q.where.Cluster = q.Kube.Config; !q.Named(cmd) {
			q.where.Local, q.where.LocalFirst = Local, q.Kube.Context() == ""
		}
		q.Finder = locate.New(q.where)
	}
	return q.Finder.Replicas(cmd.Context())
}
