package query

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/spf13/cobra"
	"golang.org/x/sync/errgroup"

	"github.com/ambit-mesh/ambit/internal/base/pause"
	"github.com/ambit-mesh/ambit/internal/cli/ask"
	"github.com/ambit-mesh/ambit/internal/cli/cmdutil"
	"github.com/ambit-mesh/ambit/internal/cli/locate"
	ambitv1 "github.com/ambit-mesh/ambit/proto/ambit/v1"
	"github.com/ambit-mesh/ambit/watcher/fact"
)

const (
	// rediscoverEvery paces the search for new replicas.
	rediscoverEvery = 5 * time.Second
	// maxWaiting is how many objects are followed at once. If there are more, they take
	// turns, which start at firstTurn and double.
	maxWaiting = 16
	firstTurn  = time.Second
)

type waitOptions struct {
	q       ask.Querier
	files   waitFiles
	deleted bool
}

// NewWaitCommand returns "ambit wait".
func NewWaitCommand() *cobra.Command {
	var o waitOptions
	cmd := &cobra.Command{
		Use:   "wait (KIND NAME... | KIND/NAME... | -f PATH)",
		Short: "Wait until every affected node has acknowledged some objects",
		Long: `Wait until every affected node has acknowledged some objects as they are now, or
their deletion. After --timeout, fail and name the nodes that have not.

A policy affects the nodes with workloads that it covers, or covered before its
recent changes. Any other object affects every node that has a workload. A node
with no proxy counts only if such a workload is in the mesh.

KIND is spelled as for kubectl. NAME may be NAMESPACE/NAME. With -f, the files only
name the objects, and those of kinds that ambit does not read are skipped.`,
		Example: `  kubectl apply -f policies/ && ambit wait -f policies/
  ambit wait authorizationpolicy shop/deny shop/allow-web --timeout 30s
  kubectl label ns shop istio.io/dataplane-mode=ambient && ambit wait ns shop`,
		ValidArgsFunction: o.q.CompleteObjects(),
		RunE:              o.run,
	}
	o.q.AddFlags(cmd)
	o.q.AddOutput(cmd)
	o.q.AddNamespace(cmd, "the `NAMESPACE` of an object that is given without one (default: the context's)")
	o.files.add(cmd)
	cmdutil.AddDurationFlag(cmd, &o.q.Timeout, "timeout", cmdutil.DefaultTimeout, "fail after this long; 0 never does")
	cmd.Flags().BoolVar(&o.deleted, "deleted", false, "wait for the objects to be gone, and accept one that no replica remembers")
	return cmd
}

// parseArgs reads "KIND NAME...", in which another kind may follow a name, or "KIND/NAME...".
func (o *waitOptions) parseArgs(cmd *cobra.Command, args []string) (keys []fact.Key, err error) {
	kind := ""
	for i, arg := range args {
		object := []string{kind, arg}
		switch {
		case strings.Contains(args[0], "/") || len(args) == 1:
			object = []string{arg}
		case i == 0 || args[i-1] != kind && i+1 < len(args) && ask.KindOf(arg) != "" && !strings.Contains(arg, "/") && strings.Contains(args[i+1], "/"):
			kind = arg
			continue
		}
		key, err := o.q.FindObject(cmd, object)
		if err != nil {
			return nil, err
		}
		keys = append(keys, key)
	}
	return keys, nil
}

func (o *waitOptions) run(cmd *cobra.Command, args []string) error {
	if len(args)+len(o.files.paths) == 0 {
		return cmdutil.Usagef("give a kind and NAMESPACE/NAME, or -f PATH")
	}
	keys, err := o.parseArgs(cmd, args)
	if err != nil {
		return err
	}
	inFiles, err := o.files.keys(cmd, &o.q)
	if err != nil {
		return err
	}
	var waits []*objectWait
	seen := map[fact.Key]bool{}
	for _, key := range append(keys, inFiles...) {
		if !seen[key] {
			seen[key], waits = true, append(waits, &objectWait{waiter: waiter{key: key, deleted: o.deleted}})
		}
	}
	targets, err := o.q.Replicas(cmd)
	if err != nil {
		return err
	}
	o.waitForAll(cmd.Context(), targets, waits)
	if len(keys) == 1 && len(o.files.paths) == 0 {
		return o.finishOne(cmd, waits[0])
	}
	return o.finishAll(cmd, waits)
}

// An objectWait is how far the wait for one object has come.
type objectWait struct {
	waiter
	outcome *ambitv1.WaitResult
	err     error
	settled bool
}

// waitForAll returns when each is settled, or the time has run out.
func (o *waitOptions) waitForAll(ctx context.Context, targets []locate.Target, waits []*objectWait) {
	var finder sync.WaitGroup
	defer finder.Wait()
	ctx, cancel := locate.WithTimeout(ctx, o.q.Timeout)
	defer cancel()
	var replicas atomic.Pointer[[]locate.Target]
	replicas.Store(&targets)
	finder.Go(func() {
		for pause.For(ctx, rediscoverEvery) {
			if targets, err := o.q.Finder.Replicas(ctx); err == nil {
				replicas.Store(&targets)
			}
		}
	})

	open := slices.Clone(waits)
	for turn := firstTurn; len(open) > 0 && ctx.Err() == nil; turn *= 2 {
		if len(open) <= maxWaiting {
			turn = 0
		}
		var group errgroup.Group
		group.SetLimit(maxWaiting)
		for _, w := range open {
			group.Go(func() error {
				ctx, cancel := locate.WithTimeout(ctx, turn)
				defer cancel()
				w.takeTurn(ctx, func() []locate.Target { return *replicas.Load() })
				return nil
			})
		}
		_ = group.Wait() // each has its own error
		open = slices.DeleteFunc(open, func(w *objectWait) bool { return w.settled })
	}
}

// takeTurn keeps the outcome of an earlier turn if this one is cut off before it has a better one.
func (w *objectWait) takeTurn(ctx context.Context, replicas func() []locate.Target) {
	if ctx.Err() != nil {
		return
	}
	outcome, err := w.run(ctx, replicas)
	w.settled = ctx.Err() == nil || outcome.GetDone()
	if w.settled || len(w.outcome.GetPending()) == 0 || len(outcome.GetPending()) > 0 {
		w.outcome, w.err = outcome, err
	}
}

func (o *waitOptions) finishOne(cmd *cobra.Command, w *objectWait) error {
	if w.err != nil {
		return w.err
	}
	result, lagging := w.report()
	o.q.Unreachable = w.Unreachable
	err := o.q.Print(cmd, result, func(p *cmdutil.Page) { printWait(p, w.key, result, lagging) })
	if err == nil && !result.GetDone() {
		return cmdutil.ErrReported
	}
	return err
}

func (o *waitOptions) finishAll(cmd *cobra.Command, waits []*objectWait) error {
	if !slices.ContainsFunc(waits, func(w *objectWait) bool { return w.answered || w.settled }) && waits[0].err != nil {
		return waits[0].err
	}
	out, failed := &ambitv1.WaitResults{}, 0
	var page cmdutil.Page
	for _, w := range waits {
		result, lagging := w.report()
		printWait(&page, w.key, result, lagging)
		if out.Results = append(out.Results, result); !result.GetDone() {
			failed++
		}
		for _, u := range w.Unreachable {
			if !slices.ContainsFunc(o.q.Unreachable, func(known *ambitv1.Unreachable) bool { return known.GetName() == u.GetName() }) {
				o.q.Unreachable = append(o.q.Unreachable, u)
			}
		}
	}
	if out.Done = failed == 0; failed > 0 {
		page.Gap()
		page.Line("Not acknowledged: %d of %s.", failed, ask.Counted(len(waits), "object"))
	}
	err := o.q.Print(cmd, out, func(p *cmdutil.Page) { _, _ = page.WriteTo(p) }) // a Page takes anything
	if err == nil && failed > 0 {
		return cmdutil.ErrReported
	}
	return err
}

// report returns the result to print, and the replicas that answered and have not caught up.
func (w *objectWait) report() (result *ambitv1.WaitResult, lagging []*ambitv1.Unreachable) {
	switch {
	case w.err != nil:
		return &ambitv1.WaitResult{Object: w.key.String(), Error: strings.ReplaceAll(w.err.Error(), "\n", ". ")}, nil
	case w.outcome == nil:
		return &ambitv1.WaitResult{Object: w.key.String(), Error: "the time ran out before its turn"}, nil
	}
	lagging = w.outcome.GetUnreachable()
	w.outcome.Unreachable = slices.Concat(lagging, w.Unreachable)
	return w.outcome, lagging
}

func printWait(p *cmdutil.Page, key fact.Key, result *ambitv1.WaitResult, lagging []*ambitv1.Unreachable) {
	subject := result.GetObject()
	if result.GetDeleted() {
		subject = "The deletion of " + subject
	}
	switch affected, c := result.GetAffectedNodes(), result.GetCoverage(); {
	case result.GetError() != "":
		p.Line("%s cannot be waited for: %s", subject, result.GetError())
	case result.GetDone() && c.GetZtunnel()+c.GetOthers() == 0 && c.GetNothing() > 0:
		p.Line("%s covers only pods outside the mesh (%d), so nothing enforces it.", subject, c.GetNothing())
	case result.GetDone() && affected == 0:
		if p.Line("%s affects no node.", subject); key.Kind == fact.KindAuthorizationPolicy && !result.GetDeleted() && c == nil {
			p.Line("  It is not for ztunnel. One with targetRefs goes from istiod to a waypoint.")
		}
	case result.GetDone():
		p.Line("%s is acknowledged by every affected node (%d).", subject, affected)
	case len(result.GetPending()) == 0:
		p.Line("%s is not confirmed.", subject)
	default:
		p.Line("%s is not acknowledged by %d of %s:", subject, len(result.GetPending()), ask.Counted(affected, "affected node"))
		var rows [][]string
		for _, n := range result.GetPending() {
			rows = append(rows, []string{n.GetNode(), pendingReason(n)})
		}
		p.Table("  ", rows)
	}
	if c := result.GetCoverage(); c != nil && result.GetDone() {
		printCoverage(p, c)
	}
	for _, u := range lagging {
		p.Line("  Replica %s has not caught up: %s", u.GetName(), u.GetError())
	}
}

// printCoverage says what the nodes' acknowledgements do not vouch for.
func printCoverage(p *cmdutil.Page, c *ambitv1.Coverage) {
	if c.GetOthers() > 0 {
		p.Line("  It covers %s with a proxy that istiod serves, which this does not wait for.", ask.Counted(c.GetOthers(), "workload"))
	}
	switch enforced := c.GetZtunnel() + c.GetOthers(); {
	case enforced == 0 && c.GetNothing() == 0:
		p.Line("  It covers no pod, so nothing enforces it.")
	case enforced > 0 && c.GetNothing() > 0:
		p.Line("  It also covers %s outside the mesh, where it has no effect.", ask.Counted(c.GetNothing(), "pod"))
	}
}

func pendingReason(n *ambitv1.PendingNode) string {
	c := n.GetClient()
	who := fmt.Sprintf("%s %s on replica %s", ask.InWords(c.GetKind(), "KIND_"), ask.ClientName(c), c.GetReplica())
	switch n.GetDelivery() {
	case ambitv1.Delivery_DELIVERY_DISCONNECTED:
		return "disconnected: no replica that answered has a proxy of this node"
	case ambitv1.Delivery_DELIVERY_REJECTED:
		return fmt.Sprintf("rejected: %s; its last NACK, %s", who, ask.NackText(c.GetLastNack()))
	case ambitv1.Delivery_DELIVERY_SYNCING:
		return fmt.Sprintf("stuck: %s has not answered its first config for %s", who, ask.Roughly(c.GetLag().AsDuration()))
	default:
		return fmt.Sprintf("stuck: %s is %s behind", who, ask.Roughly(c.GetLag().AsDuration()))
	}
}
