package query

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/spf13/cobra"
	"google.golang.org/grpc/codes"
	grpcstatus "google.golang.org/grpc/status"

	"github.com/ambit-mesh/ambit/internal/analysis/status"
	"github.com/ambit-mesh/ambit/internal/base/pause"
	"github.com/ambit-mesh/ambit/internal/cli/ask"
	"github.com/ambit-mesh/ambit/internal/cli/cmdutil"
	"github.com/ambit-mesh/ambit/internal/cli/locate"
	ambitv1 "github.com/ambit-mesh/ambit/proto/ambit/v1"
	"github.com/ambit-mesh/ambit/watcher/fact"
)

const (
	// redialEvery paces the attempts on a replica that cannot be asked, and
	// rediscoverEvery the search for new replicas.
	redialEvery, rediscoverEvery = time.Second, 5 * time.Second
)

// NewWaitCommand returns "ambit wait".
func NewWaitCommand() *cobra.Command {
	var (
		q       ask.Querier
		deleted bool
	)
	cmd := &cobra.Command{
		Use:   "wait KIND NAMESPACE/NAME",
		Short: "Wait until every affected node has acknowledged an object",
		Long: `Wait until every affected node has acknowledged an object as it is now, or its
deletion. After --timeout, fail and name the nodes that have not.

A policy affects the nodes with workloads that it covers, or covered before its
recent changes. Any other object affects every node that has a workload.

KIND is spelled as for kubectl. A cluster-wide kind takes only a NAME.`,
		Example: `  kubectl apply -f deny.yaml && ambit wait authorizationpolicy shop/deny --timeout 30s
  kubectl label ns shop istio.io/dataplane-mode=ambient && ambit wait ns shop`,
		Args: cobra.RangeArgs(1, 2),
		RunE: func(cmd *cobra.Command, args []string) error {
			key, err := q.ParseObject(args)
			if err != nil {
				return err
			}
			targets, err := q.Replicas(cmd)
			if err != nil {
				return err
			}
			w := waiter{Querier: &q, key: key, deleted: deleted, latest: map[string]*waitReport{}}
			result, err := w.run(cmd.Context(), targets)
			if err != nil {
				return err
			}
			return w.finish(cmd, result)
		},
	}
	q.AddFlags(cmd)
	q.AddOutput(cmd)
	q.AddNamespace(cmd, "the `NAMESPACE` of an object that is given only by name (default: the context's)")
	cmdutil.AddDurationFlag(cmd, &q.Timeout, "timeout", cmdutil.DefaultTimeout, "fail after this long; 0 never does")
	cmd.Flags().BoolVar(&deleted, "deleted", false, "wait for the object to be gone, and accept one that no replica remembers")
	return cmd
}

// A waitReport is a replica's latest response, or why there is none.
type waitReport struct {
	replica string
	value   *ambitv1.WaitResponse
	err     error
}

type waiter struct {
	*ask.Querier
	key     fact.Key
	deleted bool
	// latest has an entry for each replica that is followed: nil until its first report.
	latest map[string]*waitReport
	// answered says that some replica has answered.
	answered bool
}

// run returns a result that is done, or the last one before the time ran out.
func (w *waiter) run(ctx context.Context, targets []locate.Target) (*ambitv1.WaitResult, error) {
	var workers sync.WaitGroup
	defer workers.Wait()
	ctx, cancel := locate.WithTimeout(ctx, w.Timeout)
	defer cancel()
	reports, found := make(chan *waitReport), make(chan []locate.Target, 1)
	found <- targets
	workers.Go(func() {
		for pause.For(ctx, rediscoverEvery) {
			if targets, err := w.Finder.Replicas(ctx); err == nil && len(found) == 0 {
				found <- targets
			}
		}
	})
	for {
		select {
		case targets := <-found:
			for _, t := range targets {
				if _, followed := w.latest[t.Name]; !followed {
					w.latest[t.Name] = nil
					workers.Go(func() { w.follow(ctx, t, reports) })
				}
			}
		case r := <-reports:
			if grpcstatus.Code(r.err) == codes.InvalidArgument {
				return nil, errors.New(grpcstatus.Convert(r.err).Message())
			}
			w.latest[r.replica], w.answered = r, w.answered || r.err == nil
			if slices.Contains(slices.Collect(maps.Values(w.latest)), nil) {
				continue
			}
			if result, err := w.result(); err != nil || result.GetDone() {
				return result, err
			}
		case <-ctx.Done():
			return w.result()
		}
	}
}

func (w *waiter) follow(ctx context.Context, t locate.Target, reports chan<- *waitReport) {
	report := func(value *ambitv1.WaitResponse, err error) {
		// The server can notice the deadline first, and that says nothing about it.
		if deadline, ok := ctx.Deadline(); err != nil && (ctx.Err() != nil || ok && time.Until(deadline) < 100*time.Millisecond) {
			return
		}
		select {
		case reports <- &waitReport{t.Name, value, err}:
		case <-ctx.Done():
		}
	}
	req := &ambitv1.WaitRequest{Kind: string(w.key.Kind), Namespace: w.key.Namespace, Name: w.key.Name, Deleted: w.deleted}
	for again := true; again; again = pause.For(ctx, redialEvery) {
		report(nil, t.Ask(ctx, func(ctx context.Context, c ambitv1.AdminServiceClient) error {
			// A replica that stops reporting counts as unreachable.
			ctx, cancel := context.WithCancel(ctx)
			defer cancel()
			silence := time.AfterFunc(ask.StepTimeout, cancel)
			defer silence.Stop()
			stream, err := c.Wait(ctx, req)
			for err == nil {
				var value *ambitv1.WaitResponse
				if value, err = stream.Recv(); err == nil {
					silence.Reset(ask.StepTimeout)
					report(value, nil)
				}
			}
			if grpcstatus.Code(err) == codes.Canceled {
				return grpcstatus.Error(codes.DeadlineExceeded, "silent")
			}
			return err
		}))
	}
}

// result returns an error if there is nothing to wait for, or nobody to ask.
func (w *waiter) result() (*ambitv1.WaitResult, error) {
	var answers []status.Answer[*ambitv1.WaitResponse]
	w.Unreachable = nil
	unknown, near := 0, ""
	for _, name := range slices.Sorted(maps.Keys(w.latest)) {
		switch r := w.latest[name]; {
		case r == nil:
			w.NoteUnreachable("replica", name, errors.New("it did not answer in time"))
		case r.err != nil:
			w.NoteUnreachable("replica", name, r.err)
		default:
			answers = append(answers, status.Answer[*ambitv1.WaitResponse]{Replica: name, Value: r.value})
			if r.value.GetPhase() == ambitv1.WaitResponse_PHASE_UNKNOWN {
				unknown, near = unknown+1, r.value.GetDetail()
			}
		}
	}
	switch {
	case !w.answered:
		return nil, w.NoAnswer()
	case unknown > 0 && unknown == len(answers) && !w.deleted:
		return nil, fmt.Errorf("there is no %s, and no replica remembers one%s\nTo wait for a deletion all the same, add --deleted", w.key, near)
	}
	return status.MergeWaits(answers), nil
}

func (w *waiter) finish(cmd *cobra.Command, result *ambitv1.WaitResult) error {
	lagging := result.GetUnreachable()
	result.Object, result.Unreachable = w.key.String(), slices.Concat(lagging, w.Unreachable)
	subject := result.GetObject()
	if result.GetDeleted() {
		subject = "The deletion of " + subject
	}
	err := w.Print(cmd, result, func(p *cmdutil.Page) {
		switch affected := result.GetAffectedNodes(); {
		case result.GetDone() && affected == 0:
			p.Line("%s affects no node.", subject)
			if w.key.Kind == fact.KindAuthorizationPolicy && !result.GetDeleted() {
				p.Line("It covers no pod, or it is not for ztunnel. One with targetRefs goes from istiod to a waypoint.")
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
		for _, u := range lagging {
			p.Line("Replica %s has not caught up: %s", u.GetName(), u.GetError())
		}
	})
	if err == nil && !result.GetDone() {
		return cmdutil.ErrReported
	}
	return err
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
