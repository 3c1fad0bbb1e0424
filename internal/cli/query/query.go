// Package query has the commands that ask a running server: get, status, explain,
// wait, preview and revisions.
package query

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"golang.org/x/sync/errgroup"
	"google.golang.org/grpc/codes"
	grpcstatus "google.golang.org/grpc/status"
	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/proto"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/ambit-mesh/ambit/client"
	"github.com/ambit-mesh/ambit/internal/analysis/status"
	"github.com/ambit-mesh/ambit/internal/cli/cmdutil"
	"github.com/ambit-mesh/ambit/internal/cli/locate"
	ambitv1 "github.com/ambit-mesh/ambit/proto/ambit/v1"
)

const (
	// maxConcurrent is how many replicas or agents are asked at the same time.
	maxConcurrent = 16
	// stepTimeout is the default of --timeout where it bounds each step of a question.
	stepTimeout = 15 * time.Second
)

// A querier calls the replicas and the agents.
type querier struct {
	kube    cmdutil.KubeFlags
	where   locate.Options
	output  string
	timeout time.Duration

	finder *locate.Finder
	// unreachable are those that could not be asked.
	unreachable []*ambitv1.Unreachable
}

func (q *querier) add(cmd *cobra.Command) {
	flags := cmd.Flags()
	flags.StringSliceVar(&q.where.Servers, "server", nil,
		"ask the replica at `HOST:PORT`; repeat it for several (default: "+client.DefaultServer+" if it answers, else those in the cluster)")
	cmdutil.AddTLSFlags(cmd, &q.where.Security, "", "the server")
	q.kube.Add(cmd)
	flags.StringVar(&q.where.Namespace, "ambit-namespace", "", "look for ambit's pods in `NAMESPACE` (default: istio-system, else any)")
	for _, other := range []string{"kubeconfig", "context", "ambit-namespace"} {
		cmd.MarkFlagsMutuallyExclusive("server", other)
	}
	cmdutil.AddOutputFlag(cmd, &q.output, "text", "json", "yaml")
}

func (q *querier) addTimeout(cmd *cobra.Command, initial time.Duration) {
	cmdutil.AddDurationFlag(cmd, &q.timeout, "timeout", initial, "give up on a replica or an agent after this long; 0 never does")
}

func (q *querier) addAgents(cmd *cobra.Command) {
	cmd.Flags().StringSliceVar(&q.where.Agents, "agent", nil, "ask the agent at `HOST:PORT`; repeat it for several (default: those in the cluster)")
}

func (q *querier) validate(cmd *cobra.Command) error {
	if err := cmdutil.NotEmpty(cmd, "server", "agent", "kubeconfig", "context", "ambit-namespace"); err != nil {
		return err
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

// replicas checks the flags and finds the replicas. If a cluster is named, localhost is not tried.
func (q *querier) replicas(cmd *cobra.Command) ([]locate.Target, error) {
	if err := q.validate(cmd); err != nil {
		return nil, err
	}
	if q.where.Cluster = q.kube.Config; q.kube == (cmdutil.KubeFlags{}) && q.where.Namespace == "" {
		q.where.Local = client.DefaultServer
	}
	q.finder = locate.New(q.where)
	return q.finder.Replicas(cmd.Context())
}

func (q *querier) noteUnreachable(kind, name string, err error) {
	q.unreachable = append(q.unreachable, &ambitv1.Unreachable{Kind: kind, Name: name, Error: strings.ToValidUTF8(grpcstatus.Convert(err).Message(), "?")})
}

// askAll returns at least one answer, or an error. A replica that does not know
// the subject is no failure as long as another does.
func askAll[Req, Resp any](cmd *cobra.Command, q *querier, method locate.Method[Req, Resp], req Req) (answers []status.Answer[Resp], err error) {
	targets, err := q.replicas(cmd)
	if err != nil {
		return nil, err
	}
	values, errs := gather(targets, func(t locate.Target) (Resp, error) { return locate.Call(cmd.Context(), t, q.timeout, method, req) })
	var unknown error
	for i, t := range targets {
		switch grpcstatus.Code(errs[i]) {
		case codes.OK:
			answers = append(answers, status.Answer[Resp]{Replica: t.Name, Value: values[i]})
		case codes.NotFound:
			unknown = errors.New(grpcstatus.Convert(errs[i]).Message())
		default:
			q.noteUnreachable("replica", t.Name, errs[i])
		}
	}
	if len(answers) > 0 {
		return answers, nil
	} else if unknown == nil {
		return nil, q.noAnswer()
	}
	q.warn(cmd)
	return nil, unknown
}

// askAny is for a question that every replica answers alike. It prefers one whose
// watches are healthy.
func askAny[Req, Resp any](cmd *cobra.Command, q *querier, method locate.Method[Req, Resp], req Req) (resp Resp, err error) {
	targets, err := q.replicas(cmd)
	if err != nil {
		return resp, err
	}
	statuses, errs := gather(targets, func(t locate.Target) (*ambitv1.StatusResponse, error) {
		return locate.Call(cmd.Context(), t, q.timeout, ambitv1.AdminServiceClient.Status, &ambitv1.StatusRequest{})
	})
	var healthy, degraded []locate.Target
	problems := map[string]string{}
	for i, t := range targets {
		for _, r := range statuses[i].GetReplicas() {
			problems[t.Name] = cmp.Or(r.GetUnready(), r.GetDegraded())
		}
		switch {
		case errs[i] != nil:
			q.noteUnreachable("replica", t.Name, errs[i])
		case problems[t.Name] != "":
			degraded = append(degraded, t)
		default:
			healthy = append(healthy, t)
		}
	}
	for _, t := range slices.Concat(healthy, degraded) {
		if resp, err = locate.Call(cmd.Context(), t, q.timeout, method, req); err == nil {
			if problem := problems[t.Name]; problem != "" {
				cmdutil.Warnf(cmd, "the answer of replica %s may be out of date: %s", t.Name, problem)
			}
			return resp, nil
		} else if grpcstatus.Code(err) == codes.InvalidArgument {
			return resp, errors.New(grpcstatus.Convert(err).Message())
		}
		q.noteUnreachable("replica", t.Name, err)
	}
	return resp, q.noAnswer()
}

func gather[T any](targets []locate.Target, ask func(locate.Target) (T, error)) ([]T, []error) {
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

// agents finds those of a node, or of all.
func (q *querier) agents(ctx context.Context, node string) []locate.Target {
	targets, err := q.finder.Agents(ctx, node)
	if err != nil {
		q.noteUnreachable("agent", "pods", err)
	}
	return targets
}

// observe asks the agents for their pods, under one timeout.
func (q *querier) observe(ctx context.Context, agents []locate.Target) (answers []*ambitv1.ObservedPods) {
	ctx, cancel := locate.WithTimeout(ctx, q.timeout)
	defer cancel()
	values, errs := gather(agents, func(t locate.Target) (*ambitv1.ObservedPods, error) {
		if err := ctx.Err(); err != nil {
			return nil, err
		}
		return t.Observe(ctx)
	})
	for i, t := range agents {
		if errs[i] != nil {
			q.noteUnreachable("agent", t.Name, errs[i])
		} else {
			answers = append(answers, values[i])
		}
	}
	return answers
}

func (q *querier) noAnswer() error {
	text := "no ambit server answered"
	for _, u := range q.unreachable {
		text += "\n  " + u.GetName() + ": " + u.GetError()
	}
	return errors.New(text)
}

func (q *querier) warn(cmd *cobra.Command) {
	for _, u := range q.unreachable {
		cmdutil.Warnf(cmd, "could not ask %s %s: %s", u.GetKind(), u.GetName(), u.GetError())
	}
}

// print names those that could not be asked, and writes the answer.
func (q *querier) print(cmd *cobra.Command, answer proto.Message, text func(*cmdutil.Page)) error {
	q.warn(cmd)
	encoded, err := protojson.MarshalOptions{EmitDefaultValues: true}.Marshal(answer)
	if err != nil && q.output != "text" {
		return err
	}
	return cmdutil.Print(cmd.OutOrStdout(), q.output, json.RawMessage(encoded), text)
}

func printFindings(p *cmdutil.Page, heading string, findings []*ambitv1.Finding) {
	if len(findings) > 0 {
		p.Gap()
		p.Line("%s", heading)
	}
	for _, f := range findings {
		p.Line("  %s (%s)", f.GetObject(), f.GetCode())
		p.Line("    %s", f.GetEffect())
		p.Line("    Fix: %s", f.GetFix())
	}
}

// someOf lists the first few names, and counts the rest.
func someOf(names *ambitv1.Names, most int) string {
	shown := names.GetNames()[:min(len(names.GetNames()), most)]
	if rest := int(names.GetTotal()) - len(shown); rest > 0 {
		return fmt.Sprintf("%s and %d more", strings.Join(shown, ", "), rest)
	}
	return strings.Join(shown, ", ")
}

func counted[N int | uint32](n N, noun string) string {
	if n == 1 {
		return "1 " + noun
	}
	return fmt.Sprintf("%d %ss", n, noun)
}

// inWords turns the name of an enum's value into plain words.
func inWords(value fmt.Stringer, prefix string) string {
	return strings.ReplaceAll(strings.ToLower(strings.TrimPrefix(value.String(), prefix)), "_", " ")
}

func roughly(d time.Duration) string {
	if d >= 10*time.Second {
		return d.Round(time.Second).String()
	}
	return d.Round(time.Millisecond).String()
}
