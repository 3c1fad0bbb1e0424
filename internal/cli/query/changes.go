package query

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/ambit-mesh/ambit/internal/analysis/changes"
	"github.com/ambit-mesh/ambit/internal/analysis/status"
	"github.com/ambit-mesh/ambit/internal/cli/ask"
	"github.com/ambit-mesh/ambit/internal/cli/cmdutil"
	"github.com/ambit-mesh/ambit/internal/cli/locate"
	ambitv1 "github.com/ambit-mesh/ambit/proto/ambit/v1"
	"github.com/ambit-mesh/ambit/watcher/fact"
)

type changesOptions struct {
	q                ask.Querier
	req              ambitv1.ChangesRequest
	since, until, at string
	routine, all     bool
}

// NewChangesCommand returns "ambit changes".
func NewChangesCommand() *cobra.Command {
	var o changesOptions
	cmd := &cobra.Command{
		Use:   "changes [KIND [NAME]]",
		Short: "Show what changed and when, and which nodes had it",
		Long: `Show the latest changes, oldest first: the fields that changed, the field manager
that wrote them, the access that was gained or lost, and when the nodes had them.

Pods come and go all the time. Such routine changes are left out if there are too
many to list beside the edits, unless --routine or KIND asks for them.

A TIME is an age such as 10m, a time of day such as 14:05, or a date and time such as
2026-03-01T14:05:00Z. The history is in the replicas' memory, and the last line says
how far back it goes.`,
		Example: `  # What changed at 14:05?
  ambit changes --at 14:05

  ambit changes -n shop --since 1h
  ambit changes authorizationpolicy shop/cart
  ambit changes --node worker-1 -o json`,
		Args:              cobra.MaximumNArgs(2),
		ValidArgsFunction: o.q.CompleteObjects(),
		RunE:              o.run,
	}
	flags := cmd.Flags()
	flags.StringVar(&o.since, "since", "", "show only the changes from this `TIME` on")
	flags.StringVar(&o.until, "until", "", "show only the changes before this `TIME`")
	flags.StringVar(&o.at, "at", "", "show only the changes within two minutes of this `TIME`")
	o.q.AddNamespace(cmd, "show only the namespace `NAME`")
	flags.BoolVarP(&o.all, "all-namespaces", "A", false, "show all namespaces, which is the default")
	flags.StringVar(&o.req.Node, "node", "", "show only what bears on the node `NAME`, and when it had that")
	o.q.CompleteFlag(cmd, "node", fact.KindNode)
	flags.BoolVar(&o.routine, "routine", false, "always list the routine changes of pods and nodes; with =false, never")
	flags.Uint32Var(&o.req.Limit, "limit", changes.DefaultLimit, fmt.Sprintf("list the latest `N` changes, at most %d", changes.MaxLimit))
	flags.BoolVar(&o.req.Access, "access", true, "work out the access that moved, which takes a replica a moment")
	o.q.AddFlags(cmd)
	o.q.AddOutput(cmd, "wide")
	o.q.AddTimeout(cmd, time.Minute)
	return cmd
}

func (o *changesOptions) parse(cmd *cobra.Command, args []string) error {
	if err := cmdutil.NotEmpty(cmd, "since", "until", "at", "node"); err != nil {
		return err
	} else if n := o.req.GetLimit(); n == 0 || n > changes.MaxLimit {
		return cmdutil.Usagef("--limit must be from 1 to %d; page back with --until", changes.MaxLimit)
	}
	if !o.all {
		o.req.Namespace = o.q.Namespace
	}
	if len(args) == 1 && ask.KindOf(args[0]) != "" {
		o.req.Kind = string(ask.KindOf(args[0]))
	} else if len(args) > 0 {
		if err := o.parseObject(args); err != nil {
			return err
		}
	}

	now := time.Now()
	parse := func(flag, text string) (t time.Time, precision time.Duration, err error) {
		if t, precision, err = changes.ParseTime(text, now); err != nil {
			err = cmdutil.Usagef("--%s %q: %w", flag, text, err)
		}
		return t, precision, err
	}
	if o.at != "" {
		if o.since != "" {
			return cmdutil.Usagef("give --at or --since, but not both")
		}
		const around = 2 * time.Minute
		t, precision, err := parse("at", o.at)
		if err != nil {
			return err
		}
		o.req.Since, o.req.Until = timestamppb.New(t.Add(-around)), timestamppb.New(t.Add(precision+around))
	}
	for _, bound := range []struct {
		flag, text string
		into       **timestamppb.Timestamp
	}{{"since", o.since, &o.req.Since}, {"until", o.until, &o.req.Until}} {
		if bound.text != "" {
			t, _, err := parse(bound.flag, bound.text)
			if *bound.into = timestamppb.New(t); err != nil {
				return err
			}
		}
	}
	if o.until != "" && !o.req.GetSince().AsTime().Before(o.req.GetUntil().AsTime()) {
		return cmdutil.Usagef("--until %s is not after the start, %s", o.until, clock(o.req.GetSince().AsTime(), now, "15:04:05 MST"))
	}
	return nil
}

// parseObject looks for a bare name in every namespace, if neither -n nor a context gives one.
func (o *changesOptions) parseObject(args []string) error {
	anywhere := o.all || o.q.DefaultNamespace() == ""
	word, path, _ := strings.Cut(strings.Join(args, "/"), "/")
	if kind := ask.KindOf(word); kind == "" {
		_, err := o.q.ParseObject([]string{word, "name"})
		return err
	} else if anywhere && path != "" && !strings.Contains(path, "/") {
		o.req.Kind, o.req.Name = string(kind), path
		return nil
	}
	key, err := o.q.ParseObject(args)
	o.req.Kind, o.req.Namespace, o.req.Name = string(key.Kind), key.Namespace, key.Name
	return err
}

func (o *changesOptions) run(cmd *cobra.Command, args []string) error {
	if err := o.parse(cmd, args); err != nil {
		return err
	}
	statuses, err := ask.All(cmd, &o.q, ambitv1.AdminServiceClient.Status, &ambitv1.StatusRequest{})
	if err != nil {
		return err
	}
	fleet := status.MergeStatus(statuses)
	targets, err := o.q.Replicas(cmd)
	if err != nil {
		return err
	}
	targets = slices.DeleteFunc(targets, func(t locate.Target) bool {
		return !slices.ContainsFunc(fleet.GetReplicas(), func(r *ambitv1.Replica) bool { return r.GetName() == t.Name })
	})
	asker := func(replica string, req *ambitv1.ChangesRequest) ([]status.Answer[*ambitv1.ChangesResponse], error) {
		asked := slices.DeleteFunc(slices.Clone(targets), func(t locate.Target) bool {
			failed := slices.ContainsFunc(o.q.Unreachable, func(u *ambitv1.Unreachable) bool { return u.GetName() == t.Name })
			return failed || replica != "" && t.Name != replica
		})
		return ask.Some(cmd, &o.q, asked, ambitv1.AdminServiceClient.Changes, req)
	}
	if o.req.SkipRoutine, err = o.skipsRoutine(cmd, asker); err != nil {
		return err
	}
	found, err := changes.Fetch(&o.req, fleet, asker)
	if err != nil {
		return err
	}
	if found.GetTotal()+found.GetRoutine() == 0 {
		if err := o.checkExists(cmd, fleet, targets[0]); err != nil {
			return fmt.Errorf("%w\n%s", err, historyText(found, time.Now()))
		}
	}
	found.Unreachable = o.q.Unreachable
	view := changesView{req: &o.req, wide: o.q.Output == "wide", now: time.Now()}
	if view.wide {
		o.q.Output = "text"
	}
	return o.q.Print(cmd, found, func(p *cmdutil.Page) { view.print(p, found) })
}

// skipsRoutine decides whether routine changes are left out: by the flag, or else if they would crowd out an edit.
func (o *changesOptions) skipsRoutine(cmd *cobra.Command, asker changes.Asker) (bool, error) {
	if cmd.Flags().Changed("routine") || o.req.GetKind() != "" {
		return cmd.Flags().Changed("routine") && !o.routine, nil
	}
	return changes.Crowded(&o.req, asker)
}

// checkExists tells a name that nothing changed for from a misspelt one.
func (o *changesOptions) checkExists(cmd *cobra.Command, fleet *ambitv1.StatusResponse, t locate.Target) error {
	check := func(kind fact.Kind, namespace, name string) error {
		path := strings.TrimPrefix(namespace+"/"+name, "/")
		found, err := locate.Call(cmd.Context(), t, o.q.Timeout, ambitv1.AdminServiceClient.Objects, &ambitv1.ObjectsRequest{Kinds: []string{string(kind)}, Text: path, Limit: 5})
		if err != nil || slices.ContainsFunc(found.GetObjects(), func(ref *ambitv1.ObjectRef) bool {
			return ref.GetName() == name && cmp.Or(namespace, ref.GetNamespace()) == ref.GetNamespace()
		}) {
			return nil
		}
		text := fmt.Sprintf("there is no %s %s, and no change to one was found", kind, path)
		if len(found.GetObjects()) > 0 {
			text += "; did you mean " + strings.ReplaceAll(ask.Join(found.GetObjects(), ask.PathOf), ",", " or ") + "?"
		}
		return errors.New(text)
	}
	r := &o.req
	switch {
	case r.GetNode() != "" && !slices.ContainsFunc(fleet.GetNodes(), func(n *ambitv1.Node) bool { return n.GetName() == r.GetNode() }):
		return check(fact.KindNode, "", r.GetNode())
	case r.GetName() != "":
		return check(fact.Kind(r.GetKind()), r.GetNamespace(), r.GetName())
	case r.GetNamespace() != "":
		// Manifests need not declare a namespace that their objects are in.
		held, err := locate.Call(cmd.Context(), t, o.q.Timeout, ambitv1.AdminServiceClient.Objects, &ambitv1.ObjectsRequest{Namespace: r.GetNamespace(), Limit: 1})
		if err == nil && held.GetTotal() == 0 {
			return check(fact.KindNamespace, "", r.GetNamespace())
		}
	}
	return nil
}
