// Package uninstall is "ambit uninstall", which takes ambit off a cluster and each of
// its nodes. It goes by what it finds, so it works on what is left of any install, and
// can be repeated.
package uninstall

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/spf13/cobra"
	"k8s.io/client-go/metadata"

	"github.com/ambit-mesh/ambit/internal/base/kubeapi"
	"github.com/ambit-mesh/ambit/internal/base/pause"
	"github.com/ambit-mesh/ambit/internal/cli/cmdutil"
)

type options struct {
	namespace, release     string
	image, confDir, binDir string
	timeout                time.Duration
	dryRun                 bool
}

// A report is the command's result.
type report struct {
	Nodes []nodeResult `json:"nodes"`
	// Deleted has the objects that are gone or, in a dry run, would be. Left has those that are not.
	Deleted []string `json:"deleted"`
	Left    []string `json:"left"`
	DryRun  bool     `json:"dryRun,omitempty"`
}

type uninstaller struct {
	options
	api  *kubeapi.Client
	meta metadata.Interface
	// say tells the user of a step or a doubt.
	say func(format string, args ...any)
}

// NewCommand returns "ambit uninstall".
func NewCommand() *cobra.Command {
	var (
		opts   options
		kube   cmdutil.KubeFlags
		format string
	)
	cmd := &cobra.Command{
		Use:   "uninstall",
		Short: "Take ambit off a cluster and every node, and check that it is gone",
		Long: `Take ambit off a cluster and every node, and check that it is gone.

It deletes the Helm release, cleans up each node from a pod that has the agent's rights
and the node's files, and then checks that a new pod starts there. Ambient pods leave
the mesh, unless istio-cni has taken them over. The CA's Secrets, the roots and the mesh
ConfigMap stay.`,
		Example: `  # See what it would do, and do it
  ambit uninstall --dry-run
  ambit uninstall

  # For nodes that lack ambit-agent, when no install is left to name an image
  ambit uninstall --image REGISTRY/ambit:VERSION`,
		Args: cmdutil.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			if (opts.confDir == "") != (opts.binDir == "") {
				return cmdutil.Usagef("give both --cni-conf-dir and --cni-bin-dir, or neither")
			} else if opts.timeout == 0 {
				return cmdutil.Usagef("--timeout must be above zero")
			} else if err := cmdutil.NotEmpty(cmd, "namespace", "release", "image"); err != nil {
				return err
			}
			config, err := kube.Config()
			if err != nil {
				return err
			}
			config.QPS, config.Timeout = -1, opts.timeout
			u := &uninstaller{options: opts, say: func(format string, args ...any) { cmdutil.Warnf(cmd, format, args...) }}
			if u.meta, err = metadata.NewForConfig(config); err != nil {
				return err
			}
			if u.api, err = kubeapi.New(config); err != nil {
				return err
			}
			defer u.api.Close()
			r, err := u.run(cmd.Context())
			if err != nil {
				return err
			}
			if err := cmdutil.Print(cmd.OutOrStdout(), format, r, r.text); err != nil || r.DryRun || r.complete() {
				return err
			}
			return cmdutil.ErrReported
		},
	}
	kube.Add(cmd)
	cmdutil.AddOutputFlag(cmd, &format, "text", "json", "yaml")
	flags := cmd.Flags()
	flags.StringVarP(&opts.namespace, "namespace", "n", "", "`NAMESPACE` of the install, if the cluster has several")
	flags.StringVar(&opts.release, "release", "", "`NAME` of the Helm release, if the cluster has several")
	flags.StringVar(&opts.image, "image", "", "ambit's `IMAGE`, for a node that lacks ambit-agent (default: the install's)")
	flags.StringVar(&opts.confDir, "cni-conf-dir", "", "the nodes' `DIR` of CNI configuration (default: the agent's); needs --cni-bin-dir")
	flags.StringVar(&opts.binDir, "cni-bin-dir", "", "the nodes' `DIR` of CNI programs (default: the agent's); needs --cni-conf-dir")
	cmdutil.AddDurationFlag(cmd, &opts.timeout, "timeout", 2*time.Minute, "longest wait for one step, such as a node's cleanup")
	flags.BoolVar(&opts.dryRun, "dry-run", false, "list the nodes and objects, and change nothing")
	return cmd
}

// run stops the agents first, while they have their rights and the server, and deletes
// the accounts last: their loss is what tells a node that could not be reached.
func (u *uninstaller) run(ctx context.Context) (*report, error) {
	in, err := u.find(ctx)
	if err != nil {
		return nil, err
	}
	nodes, err := u.linuxNodes(ctx)
	if err != nil {
		return nil, err
	}
	u.warnOfDependents(ctx, in, nodes)
	r := &report{Nodes: []nodeResult{}, Deleted: names(in.objects), Left: []string{}, DryRun: u.dryRun}
	visit := nodes
	if in.othersHaveAgents {
		u.say("another install has agents, so the nodes are left to them")
		visit = nil
	}
	if u.dryRun {
		for _, node := range visit {
			r.Nodes = append(r.Nodes, nodeResult{Name: node.Name, Detail: "would be cleaned up"})
		}
		return r, nil
	}
	plan, err := u.planCleanup(ctx, in)
	if err != nil {
		return nil, err
	}
	if slices.ContainsFunc(in.objects, object.runsAgents) {
		u.say("stopping the agents")
		if _, err := u.remove(ctx, nodes, func() ([]object, error) {
			all, err := u.objectsOf(ctx, in)
			return slices.DeleteFunc(all, func(o object) bool { return !o.runsAgents() }), err
		}); err != nil {
			return nil, err
		}
	}
	if len(visit) > 0 {
		u.say("cleaning up %d nodes", len(visit))
		r.Nodes = u.cleanUpNodes(ctx, plan, visit)
	}
	// Even after an interruption, the pods that clean up must not keep their rights.
	left, helpersErr := u.remove(context.WithoutCancel(ctx), nodes, func() ([]object, error) {
		return u.list(context.WithoutCancel(ctx), helperKinds, helperLabel)
	})
	u.say("deleting what is left of the install")
	stay, err := u.remove(ctx, nodes, func() ([]object, error) { return u.objectsOf(ctx, in) })
	if err = cmp.Or(helpersErr, err); err != nil {
		return nil, err
	}
	r.Left = names(append(left, stay...))
	r.Deleted = slices.DeleteFunc(r.Deleted, func(name string) bool { return slices.Contains(r.Left, name) })
	return r, nil
}

// await calls done until it is true or the timeout has passed. It then returns done's last error.
func (u *uninstaller) await(ctx context.Context, done func() (bool, error)) (bool, error) {
	for deadline := time.Now().Add(u.timeout); ; {
		if ok, err := done(); ok || time.Now().After(deadline) {
			return ok, err
		}
		if !pause.For(ctx, 500*time.Millisecond) {
			return false, fmt.Errorf("interrupted, so run it again to finish: %w", ctx.Err())
		}
	}
}

func (r *report) complete() bool {
	return len(r.Left) == 0 && !slices.ContainsFunc(r.Nodes, func(n nodeResult) bool { return !n.Clean })
}

func (r *report) text(p *cmdutil.Page) {
	if rows := [][]string{{"NODE", "CLEAN", "DETAIL"}}; len(r.Nodes) > 0 {
		for _, n := range r.Nodes {
			rows = append(rows, []string{n.Name, map[bool]string{true: "yes", false: "no"}[n.Clean], n.Detail})
		}
		p.Table("", rows)
	}
	section := func(title string, names []string) {
		if len(names) > 0 {
			p.Gap()
			p.Line("%s", title)
		}
		for _, name := range names {
			p.Line("  %s", name)
		}
	}
	section(map[bool]string{true: "Would delete:", false: "Deleted:"}[r.DryRun], r.Deleted)
	section("Still there:", r.Left)
	switch p.Gap(); {
	case r.DryRun:
		p.Line("Nothing was changed.")
	case r.complete():
		p.Line("ambit is gone. The CA's Secrets, the roots and the mesh ConfigMap are the mesh's, and stay.")
	default:
		p.Line("ambit is not wholly gone. Correct the causes above, and run this again.")
	}
}
