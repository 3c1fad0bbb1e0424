package query

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/ambit-mesh/ambit/client"
	"github.com/ambit-mesh/ambit/internal/base/sanitize"
	"github.com/ambit-mesh/ambit/internal/cli/cmdutil"
)

type getOptions struct {
	printer
	config        client.Config
	name          string
	namespace     string
	allNamespaces bool
	timeout       time.Duration
}

// NewGetCommand returns "ambit get".
func NewGetCommand() *cobra.Command {
	var o getOptions
	cmd := &cobra.Command{
		Use:   "get workloads|services|policies|enrollments [NAME]",
		Short: "Show what a client is given",
		Long: `Show what a client of the server is given, in all namespaces unless -n names one.

NAME is an object's name, NAMESPACE/NAME, its xDS resource name, or a service's hostname.

--node shows what that node's proxy and agent are given: every workload and
service, but only the policies and enrollments of that node.

JSON is an array of protobuf JSON objects. With --watch it is one line for each
event: {"type":"ADDED|MODIFIED|DELETED","object":{...}}.`,
		Example: `  # List every workload
  ambit get workloads

  # Show one service in full
  ambit get service shop/cart -o yaml

  # Follow the policies that one node enforces
  ambit get policies --node worker-1 --watch

  # See which pods are captured, and why others are not
  ambit get enrollments -n shop`,
		Args: func(_ *cobra.Command, args []string) error { return o.parseArgs(args) },
		ValidArgsFunction: func(_ *cobra.Command, args []string, _ string) ([]string, cobra.ShellCompDirective) {
			if len(args) > 0 {
				return nil, cobra.ShellCompDirectiveNoFileComp
			}
			return kindNames(), cobra.ShellCompDirectiveNoFileComp
		},
		RunE: func(cmd *cobra.Command, _ []string) error {
			o.out = cmd.OutOrStdout()
			return o.run(cmd.Context(), cmd.ErrOrStderr())
		},
	}
	flags := cmd.Flags()
	flags.StringVarP(&o.namespace, "namespace", "n", "", "show only the namespace `NAME`")
	flags.BoolVarP(&o.allNamespaces, "all-namespaces", "A", false, "show all namespaces, which is the default")
	flags.StringVar(&o.config.Node, "node", "", "show the view of the node `NAME` instead of the full view")
	flags.BoolVarP(&o.watch, "watch", "w", false, "after the current state, print each change")
	cmdutil.AddOutputFlag(cmd, &o.format, "table", "json", "yaml")
	cmdutil.AddDurationFlag(cmd, &o.timeout, "timeout", cmdutil.DefaultTimeout, "how long to wait for the current state; 0 waits for ever")
	cmdutil.AddServerFlags(cmd, &o.config)
	return cmd
}

func kindNames() []string {
	var names []string
	for _, k := range resourceKinds {
		names = append(names, k.plural)
	}
	return names
}

func (o *getOptions) parseArgs(args []string) error {
	choices := strings.Join(kindNames(), ", ")
	if len(args) == 0 {
		return cmdutil.Usagef("say what to get: %s", choices)
	}
	word := strings.ToLower(args[0])
	if word == "svc" { // as in kubectl
		word = "services"
	}
	i := slices.IndexFunc(resourceKinds, func(k kind) bool { return word == k.plural || word == k.singular })
	switch {
	case i < 0:
		return cmdutil.Usagef("cannot get %q: choose from %s", args[0], choices)
	case len(args) > 2:
		return cmdutil.Usagef("unexpected argument %q: give at most one NAME", args[2])
	case len(args) == 2 && args[1] == "":
		return cmdutil.Usagef("NAME is empty")
	case len(args) == 2:
		o.name = args[1]
	}
	o.kind = resourceKinds[i]
	return nil
}

// errStatePrinted stops the client of a get that does not watch.
var errStatePrinted = errors.New("state printed")

func (o *getOptions) run(parent context.Context, stderr io.Writer) error {
	if o.allNamespaces {
		o.namespace = ""
	}
	o.config.Types = []client.Type{o.kind.xdsType}
	if o.kind.xdsType == client.Enrollment {
		o.config.Node = cmp.Or(o.config.Node, client.AllNodes)
	}
	c, err := cmdutil.NewClient(o.config, "--server")
	if err != nil {
		return err
	}
	ctx, stop := context.WithCancelCause(parent)
	defer stop(nil)
	answered := func() bool { return true }
	if o.timeout > 0 {
		timer := time.AfterFunc(o.timeout, func() {
			stop(fmt.Errorf("no answer from %s within %s: the server may not be ready", o.config.Server, o.timeout))
		})
		defer timer.Stop()
		answered = timer.Stop
	}

	var listed, connected bool
	err = c.Run(ctx, client.Handler{
		OnUpdate: func(u client.Update) {
			err := u.Rejected
			if listed && err == nil {
				err = o.print(slices.Concat(o.pick(eventDeleted, u.Removed), o.pick(eventAdded, u.Added), o.pick(eventModified, u.Changed)))
			}
			if err != nil {
				stop(err)
			}
		},
		OnSync: func() {
			connected = true
			if listed {
				fmt.Fprintf(stderr, "ambit: reconnected to %s\n", o.config.Server)
			} else if listed = answered(); listed {
				if err := o.list(c.Resources(o.kind.xdsType), stderr); err != nil || !o.watch {
					stop(cmp.Or(err, errStatePrinted))
				}
			}
		},
		OnDisconnect: func(err error) {
			if !listed {
				stop(err)
			} else if connected {
				fmt.Fprintf(stderr, "ambit: %s; reconnecting\n", sanitize.Printable(err.Error()))
			}
			connected = false
		},
	})
	if errors.Is(err, errStatePrinted) || (o.watch && parent.Err() != nil) {
		return nil
	}
	return err
}

// list prints the current state.
func (o *getOptions) list(all []client.Resource, stderr io.Writer) error {
	found := o.pick(eventAdded, all)
	where := ""
	if o.namespace != "" {
		where = fmt.Sprintf(" in namespace %q", o.namespace)
	}
	switch {
	case len(found) > 0:
	case o.name != "" && !o.watch:
		return fmt.Errorf("%s %q not found%s", o.kind.singular, o.name, where)
	case o.watch:
		fmt.Fprintf(stderr, "No %s found%s yet; watching.\n", o.kind.plural, where)
	case o.format == "table":
		fmt.Fprintf(stderr, "No %s found%s.\n", o.kind.plural, where)
	}
	return o.print(found)
}

// pick returns the resources that were asked for, ordered by namespace and name.
func (o *getOptions) pick(event string, resources []client.Resource) []change {
	var picked []change
	for _, r := range resources {
		namespace, name := objectOf(r).GetNamespace(), objectOf(r).GetName()
		if o.kind.has(r) && (o.namespace == "" || o.namespace == namespace) &&
			(o.name == "" || o.name == name || o.name == r.Name || o.name == namespace+"/"+name || o.name == r.Service.GetHostname()) {
			picked = append(picked, change{event, r})
		}
	}
	slices.SortFunc(picked, func(a, b change) int {
		x, y := objectOf(a.Resource), objectOf(b.Resource)
		return cmp.Or(cmp.Compare(x.GetNamespace(), y.GetNamespace()), cmp.Compare(x.GetName(), y.GetName()), cmp.Compare(a.Name, b.Name))
	})
	return picked
}
