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
	"google.golang.org/grpc/codes"
	grpcstatus "google.golang.org/grpc/status"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/ambit-mesh/ambit/client"
	"github.com/ambit-mesh/ambit/internal/base/pause"
	"github.com/ambit-mesh/ambit/internal/base/sanitize"
	"github.com/ambit-mesh/ambit/internal/cli/ask"
	"github.com/ambit-mesh/ambit/internal/cli/cmdutil"
	"github.com/ambit-mesh/ambit/internal/cli/locate"
	ambitv1 "github.com/ambit-mesh/ambit/proto/ambit/v1"
	"github.com/ambit-mesh/ambit/watcher/fact"
)

type getOptions struct {
	printer
	filter
	q             ask.Querier
	allNamespaces bool
	// replica is the one that is followed, and healthy finds another if that has failed.
	replica, healthy locate.Target
}

// NewGetCommand returns "ambit get".
func NewGetCommand() *cobra.Command {
	var o getOptions
	cmd := &cobra.Command{
		Use:   "get workloads|services|policies|enrollments [NAME...]",
		Short: "Show what a client is given",
		Long: `Show what a client of the server is given, in all namespaces unless -n names one.

kubectl's kinds pick what is made from them: pods and workloadentries among the
workloads, serviceentries among the services, and authorizationpolicies and
peerauthentications among the policies. Their short names work too. A policy that
only a waypoint enforces is given to no client here.

NAME is an object's name, NAMESPACE/NAME, an IP, an xDS resource name, or a service's
hostname. A bare name is looked up in the context's namespace, and then in all.

--node shows what that node's proxy and agent are given: every workload and
service, but only the policies and enrollments of that node.

JSON is an array of protobuf JSON objects, with IP addresses as text. With --watch
it is one line for each event: {"type":"ADDED|MODIFIED|DELETED","object":{...}}.`,
		Example: `  # List every workload
  ambit get workloads

  # Some pods, with their identities
  ambit get pods -n shop -l app=cart -o wide

  # Show one service in full
  ambit get service shop/cart -o yaml

  # Follow the policies that one node enforces
  ambit get policies --node worker-1 --watch

  # See which pods are captured, and why others are not
  ambit get enrollments -n shop`,
		Args:              func(_ *cobra.Command, args []string) error { return o.parseArgs(args) },
		ValidArgsFunction: o.complete,
		RunE:              func(cmd *cobra.Command, _ []string) error { return o.run(cmd) },
	}
	flags := cmd.Flags()
	o.q.AddNamespace(cmd, "show only the namespace `NAME`")
	flags.BoolVarP(&o.allNamespaces, "all-namespaces", "A", false, "show all namespaces, which is the default")
	flags.StringVarP(&o.selector, "selector", "l", "", "show only what is made from objects with these `LABELS`, such as app=cart,tier!=db")
	flags.StringVar(&o.node, "node", "", "show the view of the node `NAME` instead of the full view")
	o.q.CompleteFlag(cmd, "node", fact.KindNode)
	flags.BoolVarP(&o.watch, "watch", "w", false, "after the current state, print each change")
	flags.BoolVar(&o.noHeaders, "no-headers", false, "leave out the table's headings")
	cmdutil.AddOutputFlag(cmd, &o.format, "table", "json", "yaml", "wide", "name")
	cmdutil.AddDurationFlag(cmd, &o.q.Timeout, "timeout", cmdutil.DefaultTimeout, "how long to wait for the current state; 0 waits for ever")
	o.q.AddFlags(cmd)
	return cmd
}

// parseArgs reads "KIND NAME..." or "KIND/NAME...".
func (o *getOptions) parseArgs(args []string) error {
	if len(args) == 0 {
		return cmdutil.Usagef("say what to get: %s", strings.Join(kindNames(), ", "))
	}
	word, _, slashed := strings.Cut(args[0], "/")
	if o.kind = kindNamed(word); o.kind == nil {
		return cmdutil.Usagef("cannot get %q: choose from %s", word, strings.Join(kindNames(), ", "))
	}
	if o.names = args[1:]; slashed {
		o.names = nil
		for _, arg := range args {
			word, name, _ := strings.Cut(arg, "/")
			if o.names = append(o.names, name); kindNamed(word) != o.kind {
				return cmdutil.Usagef("%q is not of the same kind as %q", arg, args[0])
			}
		}
	}
	if slices.Contains(o.names, "") {
		return cmdutil.Usagef("NAME is empty")
	}
	if _, err := labels.Parse(o.selector); err != nil {
		return cmdutil.Usagef("--selector %q: %w", o.selector, err)
	}
	return nil
}

func (o *getOptions) complete(cmd *cobra.Command, args []string, prefix string) ([]string, cobra.ShellCompDirective) {
	if len(args) > 0 {
		if k := kindNamed(args[0]); k != nil {
			return o.q.CompleteNames(cmd, prefix, k.sources...)
		}
		return nil, cobra.ShellCompDirectiveNoFileComp
	}
	return slices.DeleteFunc(kindNames(), func(name string) bool { return !strings.HasPrefix(name, prefix) }), cobra.ShellCompDirectiveNoFileComp
}

func (o *getOptions) run(cmd *cobra.Command) error {
	if err := cmdutil.NotEmpty(cmd, "node"); err != nil {
		return err
	}
	config, target, err := o.q.Subscription(cmd)
	if err != nil {
		return err
	}
	if o.replica, o.healthy = target, target; config.Dial != nil {
		o.healthy = target.Through(config.Dial)
	}
	if err := o.checkNode(cmd.Context()); err != nil {
		return err
	}
	if o.out = cmd.OutOrStdout(); !o.allNamespaces {
		o.namespace, o.preferred = o.q.Namespace, o.q.DefaultNamespace()
	}
	o.bareNames = o.namespace != ""

	config.Node, config.Types = o.node, []client.Type{o.kind.xdsType}
	if o.kind.xdsType == client.Enrollment {
		config.Node = cmp.Or(o.node, client.AllNodes)
	} else if o.isTable() && o.kind.showsPolicies {
		config.Types = append(config.Types, client.Authorization)
	}
	c, err := cmdutil.NewClient(config, "--server")
	if err != nil {
		return err
	}
	return o.follow(cmd.Context(), c, target.Name, cmd.ErrOrStderr())
}

// checkNode refuses a node that does not exist, whose view would look like any other's. A server
// whose admin API is closed to the caller may still serve it.
func (o *getOptions) checkNode(ctx context.Context) error {
	if o.node == "" || o.node == client.AllNodes {
		return nil
	}
	ctx, cancel := locate.WithTimeout(ctx, o.q.Timeout)
	defer cancel()
	err := o.replica.Ask(ctx, func(ctx context.Context, c ambitv1.AdminServiceClient) error {
		_, err := c.Status(ctx, &ambitv1.StatusRequest{Node: o.node})
		return err
	})
	if grpcstatus.Code(err) == codes.NotFound {
		return errors.New(grpcstatus.Convert(err).Message())
	}
	return nil
}

// errStatePrinted stops the client of a get that does not watch.
var errStatePrinted = errors.New("state printed")

func (o *getOptions) follow(parent context.Context, c *client.Client, server string, stderr io.Writer) error {
	ctx, stop := context.WithCancelCause(parent)
	defer stop(nil)
	answered := func() bool { return true }
	if o.q.Timeout > 0 {
		timer := time.AfterFunc(o.q.Timeout, func() {
			stop(fmt.Errorf("no answer from %s within %s: the server may not be ready", server, o.q.Timeout))
		})
		defer timer.Stop()
		answered = timer.Stop
	}

	var listed, connected bool
	err := c.Run(ctx, client.Handler{
		OnUpdate: func(u client.Update) {
			err := u.Rejected
			if listed && err == nil {
				err = o.update(ctx, c, u)
			}
			if err != nil {
				stop(err)
			}
		},
		OnSync: func() {
			connected = true
			if listed {
				fmt.Fprintln(stderr, "ambit: reconnected")
			} else if listed = answered(); listed {
				if err := o.list(ctx, c, stderr); err != nil || !o.watch {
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
func (o *getOptions) list(ctx context.Context, c *client.Client, stderr io.Writer) error {
	if err := o.selectObjects(ctx, o.replica); err != nil {
		return err
	}
	all := c.Resources(o.kind.xdsType)
	o.view = newView(c, o.node, o.format == "wide")
	missing := o.resolveNames(o.kind, all)
	found := o.pick(o.kind, eventAdded, all)
	where := ""
	if o.namespace != "" {
		where = fmt.Sprintf(" in namespace %q", o.namespace)
	}
	var notFound error
	if len(missing) > 0 && !o.watch {
		notFound = fmt.Errorf("%s %s not found%s", o.kind.singular, ask.Join(missing, func(name string) string { return fmt.Sprintf("%q", name) }), where)
	}
	switch {
	case len(found) > 0:
	case notFound != nil:
		return notFound
	case o.watch:
		fmt.Fprintf(stderr, "No %s found%s yet; watching.\n", o.kind.plural, where)
	case o.isTable():
		fmt.Fprintf(stderr, "No %s found%s.\n", o.kind.plural, where)
	}
	return cmp.Or(o.print(found), notFound)
}

// update prints the events of a watch.
func (o *getOptions) update(ctx context.Context, c *client.Client, u client.Update) error {
	o.view = newView(c, o.node, o.format == "wide")
	if u.Type != o.kind.xdsType { // a policy that no workload names still shows in their rows
		policies := slices.Concat(u.Added, u.Changed, u.Removed)
		u = client.Update{Changed: slices.DeleteFunc(c.Resources(client.Address), func(r client.Resource) bool { return !coveredByScope(r, policies) })}
	}
	deleted := o.pick(o.kind, eventDeleted, u.Removed)
	if len(u.Added)+len(u.Changed) > 0 {
		// The replica may go between sending a change and being asked about it. A watch waits for another.
		err := o.selectObjects(ctx, o.replica)
		for errors.Is(err, errAway) && pause.For(ctx, time.Second) {
			err = o.selectObjects(ctx, o.healthy)
		}
		if err != nil {
			return err
		}
	}
	return o.print(slices.Concat(deleted, o.pick(o.kind, eventAdded, u.Added), o.pick(o.kind, eventModified, u.Changed)))
}

var errAway = errors.New("the server is not answering")

// selectObjects asks which objects match, if that takes what xDS does not carry.
func (o *getOptions) selectObjects(ctx context.Context, replica locate.Target) error {
	if o.selector == "" && !o.kind.needsObjects {
		return nil
	}
	ctx, cancel := locate.WithTimeout(ctx, o.q.Timeout)
	defer cancel()
	req := &ambitv1.ObjectsRequest{Namespace: o.namespace, Selector: o.selector}
	for _, kind := range o.kind.sources {
		req.Kinds = append(req.Kinds, string(kind))
	}
	err := replica.Ask(ctx, func(ctx context.Context, c ambitv1.AdminServiceClient) error {
		found, err := c.Objects(ctx, req)
		o.selected = map[fact.Key]bool{}
		for _, ref := range found.GetObjects() {
			o.selected[fact.Key{Kind: fact.Kind(ref.GetKind()), Namespace: ref.GetNamespace(), Name: ref.GetName()}] = true
		}
		return err
	})
	switch s := grpcstatus.Convert(err); s.Code() {
	case codes.OK:
		return nil
	case codes.Unavailable, codes.DeadlineExceeded, codes.FailedPrecondition:
		return fmt.Errorf("cannot ask which objects match, since %w: %s", errAway, s.Message())
	default:
		return fmt.Errorf("cannot ask the server which objects match: %s", s.Message())
	}
}
