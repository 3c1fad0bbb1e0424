package ask

import (
	"cmp"
	"context"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	ambitv1 "github.com/ambit-mesh/ambit/proto/ambit/v1"
	"github.com/ambit-mesh/ambit/watcher/fact"
	"github.com/ambit-mesh/ambit/watcher/kinds"
)

const (
	// completionTimeout is how long a shell waits for names, and maxCompletions how many it gets.
	completionTimeout = 3 * time.Second
	maxCompletions    = 1000
)

// KindOf returns the kind that a word names, as kubectl spells it, or "".
func KindOf(word string) fact.Kind {
	key, _ := kinds.ParseKey(word, "") // it names the kind even though the path is wrong
	return key.Kind
}

// CompleteObjects completes "KIND NAME" and "KIND/NAME", for some kinds or for all.
func (q *Querier) CompleteObjects(only ...fact.Kind) cobra.CompletionFunc {
	return func(cmd *cobra.Command, args []string, prefix string) ([]string, cobra.ShellCompDirective) {
		if len(args) > 0 && !strings.Contains(args[0], "/") {
			return q.CompleteNames(cmd, prefix, KindOf(args[0]))
		}
		if word, rest, found := strings.Cut(prefix, "/"); found {
			names, directive := q.CompleteNames(cmd, rest, KindOf(word))
			for i := range names {
				names[i] = word + "/" + names[i]
			}
			return names, directive
		}
		var words []string
		for _, k := range kinds.All {
			if word := strings.ToLower(string(k.Name)); strings.HasPrefix(word, prefix) && (len(only) == 0 || slices.Contains(only, k.Name)) {
				words = append(words, word)
			}
		}
		return words, cobra.ShellCompDirectiveNoFileComp
	}
}

// CompleteFlag completes a flag with the names of a kind.
func (q *Querier) CompleteFlag(cmd *cobra.Command, name string, kind fact.Kind) {
	_ = cmd.RegisterFlagCompletionFunc(name, func(cmd *cobra.Command, _ []string, prefix string) ([]string, cobra.ShellCompDirective) {
		return q.CompleteNames(cmd, prefix, kind)
	})
}

// CompleteNames offers the objects of some kinds: by name in the default namespace and, unless
// -n is given, as NAMESPACE/NAME in all. With no server it offers nothing.
func (q *Querier) CompleteNames(cmd *cobra.Command, prefix string, of ...fact.Kind) ([]string, cobra.ShellCompDirective) {
	// cobra gives the context to the command that completes, and not to the one that is completed.
	ctx, cancel := context.WithTimeout(cmp.Or(cmd.Root().Context(), context.Background()), completionTimeout)
	defer cancel()
	cmd.SetContext(ctx)
	targets, _ := q.find(cmd)
	var names []string
	for _, t := range targets {
		err := t.Ask(ctx, func(ctx context.Context, c ambitv1.AdminServiceClient) (err error) {
			names, err = q.names(ctx, c, prefix, of)
			return err
		})
		if err == nil {
			break
		}
	}
	slices.Sort(names)
	return slices.Compact(names), cobra.ShellCompDirectiveNoFileComp
}

func (q *Querier) names(ctx context.Context, c ambitv1.AdminServiceClient, prefix string, of []fact.Kind) (names []string, err error) {
	list := func(req *ambitv1.ObjectsRequest, name func(*ambitv1.ObjectRef) string) {
		for _, kind := range of {
			req.Kinds = append(req.Kinds, string(kind))
		}
		req.Limit = maxCompletions
		var found *ambitv1.ObjectsResponse
		if err == nil {
			found, err = c.Objects(ctx, req)
		}
		for _, o := range found.GetObjects() {
			if text := name(o); strings.HasPrefix(text, prefix) {
				names = append(names, text)
			}
		}
	}
	if k := kinds.Named(cmp.Or(of...)); k != nil && k.ClusterScoped || strings.Contains(prefix, "/") {
		list(&ambitv1.ObjectsRequest{Prefix: prefix}, PathOf)
		return names, err
	}
	if namespace := q.DefaultNamespace(); namespace != "" {
		list(&ambitv1.ObjectsRequest{Namespace: namespace, Prefix: prefix}, (*ambitv1.ObjectRef).GetName)
	}
	if q.Namespace == "" {
		list(&ambitv1.ObjectsRequest{Text: prefix}, PathOf)
	}
	return names, err
}

// PathOf gives "namespace/name", or the name of a cluster-wide object.
func PathOf(o *ambitv1.ObjectRef) string {
	return strings.TrimPrefix(o.GetNamespace()+"/"+o.GetName(), "/")
}
