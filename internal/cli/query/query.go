// Package query has the commands that ask a running server: get, status, explain,
// wait, preview and revisions.
package query

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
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
	"github.com/ambit-mesh/ambit/internal/base/sanitize"
	"github.com/ambit-mesh/ambit/internal/cli/cmdutil"
	"github.com/ambit-mesh/ambit/internal/cli/locate"
	ambitv1 "github.com/ambit-mesh/ambit/proto/ambit/v1"
)

const (
	// askAtOnce is how many replicas or agents are asked at the same time.
	askAtOnce = 16
	// eachTimeout is the default of --timeout where it bounds each step of a question.
	eachTimeout = 15 * time.Second
)

// An asker puts an operator's question to the replicas and the agents.
type asker struct {
	kube    cmdutil.KubeFlags
	where   locate.Options
	output  string
	timeout time.Duration

	finder *locate.Finder
	// unreachable are those that could not be asked.
	unreachable []*ambitv1.Unreachable
}

func (a *asker) add(cmd *cobra.Command) {
	flags := cmd.Flags()
	flags.StringSliceVar(&a.where.Servers, "server", nil,
		"ask the replica at `HOST:PORT`; repeat it for several (default: "+client.DefaultServer+" if it answers, else those in the cluster)")
	cmdutil.AddTLSFlags(cmd, &a.where.Security, "", "the server")
	a.kube.Add(cmd)
	flags.StringVar(&a.where.Namespace, "ambit-namespace", "", "look for ambit's pods in `NAMESPACE` (default: istio-system, else any)")
	for _, other := range []string{"kubeconfig", "context", "ambit-namespace"} {
		cmd.MarkFlagsMutuallyExclusive("server", other)
	}
	cmdutil.AddOutputFlag(cmd, &a.output, "text", "json", "yaml")
}

func (a *asker) addTimeout(cmd *cobra.Command, initial time.Duration) {
	cmdutil.AddDurationFlag(cmd, &a.timeout, "timeout", initial, "give up on a replica or an agent after this long; 0 never does")
}

func (a *asker) addAgents(cmd *cobra.Command) {
	cmd.Flags().StringSliceVar(&a.where.Agents, "agent", nil, "ask the agent at `HOST:PORT`; repeat it for several (default: those in the cluster)")
}

func (a *asker) validate(cmd *cobra.Command) error {
	for _, name := range []string{"server", "agent", "kubeconfig", "context", "ambit-namespace"} {
		if flag := cmd.Flag(name); flag != nil && flag.Changed && strings.Trim(flag.Value.String(), "[]") == "" {
			return cmdutil.Usagef("--%s is empty", name)
		}
	}
	if ns := a.where.Namespace; ns != "" && len(validation.IsDNS1123Label(ns)) > 0 {
		return cmdutil.Usagef("--ambit-namespace %q is not the name of a namespace", ns)
	}
	if s := a.where.Security; len(a.where.Servers) == 0 && s.CAFile+s.TokenFile+s.ServerName != "" {
		return cmdutil.Usagef("--ca-file, --token-file and --tls-server-name need --server")
	}
	for _, address := range a.where.Servers {
		config := a.where.Security
		config.Server = address
		if _, err := cmdutil.NewClient(config, "--server"); err != nil {
			return err
		}
	}
	for _, address := range a.where.Agents {
		if _, err := cmdutil.NewClient(client.Config{Server: address}, "--agent"); err != nil {
			return cmdutil.Usagef("--agent %q is not HOST:PORT, such as 127.0.0.1:15016", address)
		}
	}
	return nil
}

// replicas checks the flags and finds the replicas. Naming a cluster passes over this machine.
func (a *asker) replicas(cmd *cobra.Command) ([]locate.Target, error) {
	if err := a.validate(cmd); err != nil {
		return nil, err
	}
	if a.where.Cluster = a.kube.Config; a.kube == (cmdutil.KubeFlags{}) && a.where.Namespace == "" {
		a.where.Local = client.DefaultServer
	}
	a.finder = locate.New(a.where)
	return a.finder.Replicas(cmd.Context())
}

func (a *asker) miss(kind, name string, err error) {
	a.unreachable = append(a.unreachable, &ambitv1.Unreachable{Kind: kind, Name: name, Error: strings.ToValidUTF8(grpcstatus.Convert(err).Message(), "?")})
}

// askAll returns at least one answer, or an error. A replica that does not know
// the subject is no failure as long as another does.
func askAll[Req, Resp any](cmd *cobra.Command, a *asker, q locate.Method[Req, Resp], req Req) (answers []status.Answer[Resp], err error) {
	targets, err := a.replicas(cmd)
	if err != nil {
		return nil, err
	}
	values, errs := gather(targets, func(t locate.Target) (Resp, error) { return locate.Call(cmd.Context(), t, a.timeout, q, req) })
	var unknown error
	for i, t := range targets {
		switch grpcstatus.Code(errs[i]) {
		case codes.OK:
			answers = append(answers, status.Answer[Resp]{Replica: t.Name, Value: values[i]})
		case codes.NotFound:
			unknown = errors.New(grpcstatus.Convert(errs[i]).Message())
		default:
			a.miss("replica", t.Name, errs[i])
		}
	}
	if len(answers) > 0 {
		return answers, nil
	} else if unknown == nil {
		return nil, a.noAnswer()
	}
	a.warn(cmd)
	return nil, unknown
}

// askAny is for a question that every replica answers alike. It prefers one whose
// source is delivering.
func askAny[Req, Resp any](cmd *cobra.Command, a *asker, q locate.Method[Req, Resp], req Req) (resp Resp, err error) {
	targets, err := a.replicas(cmd)
	if err != nil {
		return resp, err
	}
	statuses, errs := gather(targets, func(t locate.Target) (*ambitv1.StatusResponse, error) {
		return locate.Call(cmd.Context(), t, a.timeout, ambitv1.AdminServiceClient.Status, &ambitv1.StatusRequest{})
	})
	var sound, doubtful []locate.Target
	doubts := map[string]string{}
	for i, t := range targets {
		for _, r := range statuses[i].GetReplicas() {
			doubts[t.Name] = cmp.Or(r.GetUnready(), r.GetDegraded())
		}
		switch {
		case errs[i] != nil:
			a.miss("replica", t.Name, errs[i])
		case doubts[t.Name] != "":
			doubtful = append(doubtful, t)
		default:
			sound = append(sound, t)
		}
	}
	for _, t := range slices.Concat(sound, doubtful) {
		if resp, err = locate.Call(cmd.Context(), t, a.timeout, q, req); err == nil {
			if doubt := doubts[t.Name]; doubt != "" {
				fmt.Fprintf(cmd.ErrOrStderr(), "ambit: the answer of replica %s may be out of date: %s\n", sanitize.Printable(t.Name), sanitize.Printable(doubt))
			}
			return resp, nil
		} else if grpcstatus.Code(err) == codes.InvalidArgument {
			return resp, errors.New(grpcstatus.Convert(err).Message())
		}
		a.miss("replica", t.Name, err)
	}
	return resp, a.noAnswer()
}

func gather[T any](targets []locate.Target, ask func(locate.Target) (T, error)) ([]T, []error) {
	values, errs := make([]T, len(targets)), make([]error, len(targets))
	var group errgroup.Group
	group.SetLimit(askAtOnce)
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
func (a *asker) agents(ctx context.Context, node string) []locate.Target {
	targets, err := a.finder.Agents(ctx, node)
	if err != nil {
		a.miss("agent", "pods", err)
	}
	return targets
}

// observe returns the answers of the agents that give one in time, which all share.
func (a *asker) observe(ctx context.Context, agents []locate.Target) (answers []*ambitv1.ObservedPods) {
	ctx, cancel := locate.WithTimeout(ctx, a.timeout)
	defer cancel()
	values, errs := gather(agents, func(t locate.Target) (*ambitv1.ObservedPods, error) {
		if err := ctx.Err(); err != nil {
			return nil, err
		}
		return t.Observe(ctx)
	})
	for i, t := range agents {
		if errs[i] != nil {
			a.miss("agent", t.Name, errs[i])
		} else {
			answers = append(answers, values[i])
		}
	}
	return answers
}

func (a *asker) noAnswer() error {
	text := "no ambit server answered"
	for _, u := range a.unreachable {
		text += "\n  " + u.GetName() + ": " + u.GetError()
	}
	return errors.New(text)
}

func (a *asker) warn(cmd *cobra.Command) {
	for _, u := range a.unreachable {
		fmt.Fprintf(cmd.ErrOrStderr(), "ambit: could not ask %s %s: %s\n", u.GetKind(), sanitize.Printable(u.GetName()), sanitize.Printable(u.GetError()))
	}
}

// print names those that could not be asked, and writes the answer.
func (a *asker) print(cmd *cobra.Command, answer proto.Message, text func(*page)) error {
	a.warn(cmd)
	if a.output == "text" {
		var p page
		text(&p)
		_, err := io.WriteString(cmd.OutOrStdout(), p.text.String())
		return err
	}
	encoded, err := protojson.MarshalOptions{EmitDefaultValues: true}.Marshal(answer)
	if err != nil {
		return err
	}
	return cmdutil.WriteDocument(cmd.OutOrStdout(), a.output, json.RawMessage(encoded), false)
}

// A page is text for a terminal. Whatever is put on it is made printable.
type page struct{ text strings.Builder }

func (p *page) line(format string, args ...any) {
	p.text.WriteString(sanitize.Printable(fmt.Sprintf(format, args...)) + "\n")
}

// gap starts a new paragraph.
func (p *page) gap() {
	if p.text.Len() > 0 {
		p.text.WriteByte('\n')
	}
}

func (p *page) table(indent string, rows [][]string) {
	var b strings.Builder
	_ = new(cmdutil.Table).Write(&b, rows) // a Builder takes anything
	for line := range strings.Lines(b.String()) {
		p.text.WriteString(indent + line)
	}
}

func (p *page) findings(heading string, findings []*ambitv1.Finding) {
	if len(findings) > 0 {
		p.gap()
		p.line("%s", heading)
	}
	for _, f := range findings {
		p.line("  %s (%s)", f.GetObject(), f.GetCode())
		p.line("    %s", f.GetEffect())
		p.line("    Fix: %s", f.GetFix())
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
