// Package ask is how a command finds the replicas and the agents, and asks them.
//
// Every command looks in the same order: the addresses given with --server, then the
// install in the kubeconfig's cluster, and only if there is none, this machine.
package ask

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	"golang.org/x/sync/errgroup"
	"google.golang.org/grpc/codes"
	grpcstatus "google.golang.org/grpc/status"
	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/proto"

	"github.com/ambit-mesh/ambit/internal/analysis/status"
	"github.com/ambit-mesh/ambit/internal/cli/cmdutil"
	"github.com/ambit-mesh/ambit/internal/cli/locate"
	ambitv1 "github.com/ambit-mesh/ambit/proto/ambit/v1"
)

// maxConcurrent is how many replicas or agents are asked at the same time.
const maxConcurrent = 16

// NoteUnreachable records that a replica or an agent could not be asked.
func (q *Querier) NoteUnreachable(kind, name string, err error) {
	q.Unreachable = append(q.Unreachable, &ambitv1.Unreachable{Kind: kind, Name: name, Error: strings.ToValidUTF8(grpcstatus.Convert(err).Message(), "?")})
}

// All returns at least one answer, or an error. A replica that does not know
// the subject is no failure as long as another does.
func All[Req, Resp any](cmd *cobra.Command, q *Querier, method locate.Method[Req, Resp], req Req) (answers []status.Answer[Resp], err error) {
	targets, err := q.Replicas(cmd)
	if err != nil {
		return nil, err
	}
	return Some(cmd, q, targets, method, req)
}

// Some is All for some of the replicas.
func Some[Req, Resp any](cmd *cobra.Command, q *Querier, targets []locate.Target, method locate.Method[Req, Resp], req Req) (answers []status.Answer[Resp], err error) {
	values, errs := Gather(targets, func(t locate.Target) (Resp, error) { return locate.Call(cmd.Context(), t, q.Timeout, method, req) })
	var unknown error
	for i, t := range targets {
		switch grpcstatus.Code(errs[i]) {
		case codes.OK:
			answers = append(answers, status.Answer[Resp]{Replica: t.Name, Value: values[i]})
		case codes.NotFound:
			unknown = errors.New(grpcstatus.Convert(errs[i]).Message())
		default:
			q.NoteUnreachable("replica", t.Name, errs[i])
		}
	}
	if len(answers) > 0 {
		return answers, nil
	} else if unknown == nil {
		return nil, q.NoAnswer()
	}
	q.Warn(cmd)
	return nil, unknown
}

// Any is for a question that every replica answers alike. It prefers one whose
// watches are healthy.
func Any[Req, Resp any](cmd *cobra.Command, q *Querier, method locate.Method[Req, Resp], req Req) (resp Resp, err error) {
	targets, err := q.Replicas(cmd)
	if err != nil {
		return resp, err
	}
	for _, t := range q.healthiest(cmd.Context(), targets) {
		if resp, err = locate.Call(cmd.Context(), t.Target, q.Timeout, method, req); err == nil {
			t.warn(cmd)
			return resp, nil
		} else if code := grpcstatus.Code(err); code == codes.InvalidArgument || code == codes.NotFound {
			t.warn(cmd)
			return resp, errors.New(grpcstatus.Convert(err).Message())
		}
		q.NoteUnreachable("replica", t.Name, err)
	}
	return resp, q.NoAnswer()
}

// A candidate is a replica that answers. problem says why it may be out of date.
type candidate struct {
	locate.Target
	problem string
}

func (c candidate) warn(cmd *cobra.Command) {
	if c.problem != "" {
		cmdutil.Warnf(cmd, "the answer of replica %s may be out of date: %s", c.Name, c.problem)
	}
}

// healthiest returns the replicas that answer, those with no problem first.
func (q *Querier) healthiest(ctx context.Context, targets []locate.Target) []candidate {
	statuses, errs := Gather(targets, func(t locate.Target) (*ambitv1.StatusResponse, error) {
		return locate.Call(ctx, t, q.Timeout, ambitv1.AdminServiceClient.Status, &ambitv1.StatusRequest{Brief: true})
	})
	var healthy, degraded []candidate
	for i, t := range targets {
		c := candidate{Target: t}
		for _, r := range statuses[i].GetReplicas() {
			c.problem = cmp.Or(r.GetUnready(), r.GetDegraded())
		}
		switch {
		case errs[i] != nil:
			q.NoteUnreachable("replica", t.Name, errs[i])
		case c.problem != "":
			degraded = append(degraded, c)
		default:
			healthy = append(healthy, c)
		}
	}
	return slices.Concat(healthy, degraded)
}

// Gather asks the targets, a few at a time, and returns what each gave.
func Gather[T any](targets []locate.Target, ask func(locate.Target) (T, error)) ([]T, []error) {
	values, errs := make([]T, len(targets)), make([]error, len(targets))
	var group errgroup.Group
	group.SetLimit(maxConcurrent)
	for i, t := range targets {
		group.Go(func() error {
			values[i], errs[i] = ask(t)
			return nil
		})
	}
	_ = group.Wait() // the errors are in errs
	return values, errs
}

// Agents finds those of a node, or of all.
func (q *Querier) Agents(ctx context.Context, node string) []locate.Target {
	targets, err := q.Finder.Agents(ctx, node)
	if err != nil {
		q.NoteUnreachable("the API server", "for the agents", err)
	}
	return targets
}

// Observe asks the agents for their pods, under one timeout.
func (q *Querier) Observe(ctx context.Context, agents []locate.Target) (answers []*ambitv1.ObservedPods) {
	ctx, cancel := locate.WithTimeout(ctx, q.Timeout)
	defer cancel()
	values, errs := Gather(agents, func(t locate.Target) (*ambitv1.ObservedPods, error) {
		if err := ctx.Err(); err != nil {
			return nil, err
		}
		return t.Observe(ctx)
	})
	for i, t := range agents {
		if errs[i] != nil {
			q.NoteUnreachable("agent", t.Name, errs[i])
		} else {
			answers = append(answers, values[i])
		}
	}
	return answers
}

// NoAnswer returns the error for a question that no replica answered.
func (q *Querier) NoAnswer() error {
	text := "no ambit server answered"
	for _, u := range q.Unreachable {
		text += "\n  " + u.GetName() + ": " + u.GetError()
	}
	return errors.New(text)
}

// Warn names those that could not be asked, on standard error.
func (q *Querier) Warn(cmd *cobra.Command) {
	for _, u := range q.Unreachable {
		cmdutil.Warnf(cmd, "could not ask %s %s: %s", u.GetKind(), u.GetName(), u.GetError())
	}
}

// Print names those that could not be asked, and writes the answer.
func (q *Querier) Print(cmd *cobra.Command, answer proto.Message, text func(*cmdutil.Page)) error {
	q.Warn(cmd)
	encoded, err := protojson.MarshalOptions{EmitDefaultValues: true}.Marshal(answer)
	if err != nil && q.Output != "text" {
		return err
	}
	return cmdutil.Print(cmd.OutOrStdout(), q.Output, json.RawMessage(encoded), text)
}
