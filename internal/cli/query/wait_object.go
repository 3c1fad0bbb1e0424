package query

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	"google.golang.org/grpc/codes"
	grpcstatus "google.golang.org/grpc/status"

	"github.com/ambit-mesh/ambit/internal/analysis/status"
	"github.com/ambit-mesh/ambit/internal/base/pause"
	"github.com/ambit-mesh/ambit/internal/cli/ask"
	"github.com/ambit-mesh/ambit/internal/cli/locate"
	ambitv1 "github.com/ambit-mesh/ambit/proto/ambit/v1"
	"github.com/ambit-mesh/ambit/watcher/fact"
)

// redialEvery paces the attempts on a replica that cannot be asked.
const redialEvery = time.Second

// A waitReport is a replica's latest response, or why there is none.
type waitReport struct {
	replica string
	value   *ambitv1.WaitResponse
	err     error
}

// A waiter follows one object on every replica.
type waiter struct {
	// Querier only collects those that could not be asked.
	ask.Querier
	key     fact.Key
	deleted bool
	// latest has an entry for each replica that is followed: nil until its first report.
	latest map[string]*waitReport
	// answered says that some replica has answered.
	answered bool
}

// run returns a result that is done, or the last one before ctx ended. replicas returns the current ones.
func (w *waiter) run(ctx context.Context, replicas func() []locate.Target) (*ambitv1.WaitResult, error) {
	var workers sync.WaitGroup
	defer workers.Wait()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	reports, look := make(chan *waitReport), time.After(0)
	w.latest = map[string]*waitReport{}
	for {
		select {
		case <-look:
			look = time.After(redialEvery)
			for _, t := range replicas() {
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
	result := status.MergeWaits(answers)
	result.Object = w.key.String()
	return result, nil
}
