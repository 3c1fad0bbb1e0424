package answer

import (
	"cmp"
	"errors"
	"net/netip"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/ambit-mesh/ambit/internal/analysis/reach"
	"github.com/ambit-mesh/ambit/internal/cli/ask"
	"github.com/ambit-mesh/ambit/internal/cli/cmdutil"
	ambitv1 "github.com/ambit-mesh/ambit/proto/ambit/v1"
	"github.com/ambit-mesh/ambit/watcher/fact"
)

// An asker puts questions to a server or to manifests.
type asker struct {
	source
	paths []string
}

// NewCanCommand returns "ambit can".
func NewCanCommand() *cobra.Command {
	var (
		a                asker
		from, to, expect string
		all              bool
	)
	cmd := &cobra.Command{
		Use:   "can FROM TO[:PORT]",
		Short: "Say whether a caller can reach a target, and why or why not",
		Long: `Follow a connection along its path: from the Service's port to the pod's, through
a waypoint, by mTLS or in plaintext, to the rule that decides or the nearest miss.

FROM and TO are each one of:
  NAMESPACE/NAME          as FROM a workload, such as a Deployment, or else a pod;
                          as TO a Service, or else a workload or a pod
  KIND/NAMESPACE/NAME     pod, deployment and its like, service, serviceentry,
                          gateway or serviceaccount
  namespace/NAME          all that it holds
  a hostname, an IP, or an identity such as cluster.local/ns/shop/sa/web
FROM can also be "plaintext". PORT is a number or a name; without it, any port will do.

The exit status is 0 for yes, 1 for no or only in part, and 3 if an Envoy decides.
A name that nothing has is a wrong call, with status 2.

--from and --to list access as a table, and --expect checks a file such as:
  - {from: shop/web, to: "shop/cart:80", expect: allowed}
  - {from: [plaintext, namespace/guest], to: shop/db, expect: denied}`,
		Example: `  ambit can shop/web shop/cart:80

  # Who can reach it, what can it reach, and what is open to plaintext?
  ambit can --to deployment/shop/cart
  ambit can --from shop/web
  ambit can --from plaintext

  # In CI, with no cluster
  ambit can --manifests deploy/ --expect access.yaml`,
		Args: cobra.MaximumNArgs(2),
		RunE: func(cmd *cobra.Command, args []string) error {
			isTable := cmd.Flags().Changed("from") || cmd.Flags().Changed("to")
			err := cmp.Or(cmdutil.NotEmpty(cmd, "from", "to", "expect"), a.validate(cmd, "manifests"))
			switch {
			case err != nil:
				return err
			case len(a.manifests.Exclude) > 0 && len(a.paths) == 0:
				return cmdutil.Usagef("--exclude needs --manifests")
			case all && !isTable:
				return cmdutil.Usagef("--all needs --from or --to")
			case expect == "-" && slices.Contains(a.paths, "-"):
				return cmdutil.Usagef("--expect and --manifests cannot both read standard input")
			case expect != "" && !isTable && len(args) == 0:
				return a.expect(cmd, expect)
			case expect == "" && isTable && len(args) == 0:
				return a.table(cmd, from, to, all)
			case expect == "" && !isTable && len(args) == 2 && !slices.Contains(args, ""):
				return a.one(cmd, args[0], args[1])
			default:
				return cmdutil.Usagef("give FROM and TO, or --from or --to for a table, or --expect FILE")
			}
		},
	}
	cmd.ValidArgsFunction = func(cmd *cobra.Command, args []string, prefix string) ([]string, cobra.ShellCompDirective) {
		if len(args) > 1 || len(a.paths) > 0 {
			return nil, cobra.ShellCompDirectiveNoFileComp
		}
		return a.CompleteNames(cmd, prefix, []fact.Kind{fact.KindPod, fact.KindService}[len(args)])
	}
	flags := cmd.Flags()
	flags.StringVar(&from, "from", "", "list what `FROM` can reach")
	flags.StringVar(&to, "to", "", "list who can reach `TO`, which may have a port")
	flags.BoolVar(&all, "all", false, "list the connections that fail too")
	flags.StringVar(&expect, "expect", "", "check the verdicts that a YAML `FILE` expects; - is standard input")
	flags.StringArrayVarP(&a.paths, "manifests", "f", nil, "answer from a file, a folder, or - for standard input, and ask no server; `PATH` may be repeated")
	a.add(cmd, "`NAMESPACE` of a bare name, and of manifests that state none")
	a.AddOutput(cmd)
	a.AddTimeout(cmd, time.Minute)
	return cmd
}

// question splits the port from a target.
func question(from, to string) (*ambitv1.CanQuestion, error) {
	q := &ambitv1.CanQuestion{From: strings.ToValidUTF8(from, "?"), To: strings.ToValidUTF8(to, "?")}
	if _, err := netip.ParseAddr(q.To); err == nil {
		return q, nil
	}
	if i := strings.LastIndexByte(q.To, ':'); i >= 0 && !strings.ContainsAny(q.To[i:], "/]") {
		if q.To, q.Port = q.To[:i], q.To[i+1:]; q.To == "" || q.Port == "" {
			return nil, errors.New("a target is NAME or NAME:PORT, such as shop/cart:80")
		}
	}
	q.To = strings.TrimSuffix(strings.TrimPrefix(q.To, "["), "]")
	return q, nil
}

// ask returns an answer for each question.
func (a *asker) ask(cmd *cobra.Command, questions ...*ambitv1.CanQuestion) (answers []*ambitv1.CanAnswer, err error) {
	answer := func(req *ambitv1.CanRequest) (*ambitv1.CanResponse, error) {
		req.Namespace = a.DefaultNamespace()
		return ask.Any(cmd, &a.Querier, ambitv1.AdminServiceClient.Can, req)
	}
	if len(a.paths) > 0 {
		declared, err := a.manifests.Load(cmd, a.paths, &a.mesh)
		if err != nil {
			return nil, err
		}
		for _, assumed := range declared.Assumed {
			cmdutil.Warnf(cmd, "%s", assumed)
		}
		mesh, err := reach.Build(cmd.Context(), slices.Clone(declared.Facts), a.mesh.Pushgen)
		if err != nil {
			return nil, err
		}
		mesh.Aliases = declared.Aliases()
		answer = func(req *ambitv1.CanRequest) (*ambitv1.CanResponse, error) {
			req.Namespace = a.Namespace
			return mesh.Answers(cmd.Context(), req), cmd.Context().Err()
		}
	}
	// A server takes 64 KiB in a request.
	const mostBytes = 48 << 10
	for len(questions) > 0 {
		n, size := 0, 0
		for ; n < min(len(questions), reach.MaxQuestions) && size < mostBytes; n++ {
			size += 16 + len(questions[n].From) + len(questions[n].To) + len(questions[n].Port)
		}
		resp, err := answer(&ambitv1.CanRequest{Questions: questions[:n]})
		if err != nil {
			return nil, err
		} else if len(resp.GetAnswers()) != n {
			return nil, errors.New("the server did not answer every question")
		}
		answers, questions = append(answers, resp.GetAnswers()...), questions[n:]
	}
	return answers, nil
}

// askOne takes a question that cannot be answered for a wrong call.
func (a *asker) askOne(cmd *cobra.Command, from, to string, form ambitv1.CanQuestion_Form) (*ambitv1.CanAnswer, error) {
	q, err := question(from, to)
	if err != nil {
		return nil, cmdutil.Usagef("%w", err)
	}
	q.Form = form
	answers, err := a.ask(cmd, q)
	if err != nil {
		return nil, err
	} else if answers[0].GetError() != "" {
		return nil, cmdutil.Usagef("%s", answers[0].GetError())
	}
	return answers[0], nil
}

func (a *asker) one(cmd *cobra.Command, from, to string) error {
	answer, err := a.askOne(cmd, from, to, ambitv1.CanQuestion_FORM_UNSPECIFIED)
	if err == nil {
		err = a.Print(cmd, answer, func(p *cmdutil.Page) { printAnswer(p, answer) })
	}
	switch {
	case err != nil || answer.GetVerdict() == ambitv1.Verdict_VERDICT_ALLOWED:
		return err
	case answer.GetVerdict() == ambitv1.Verdict_VERDICT_UNDECIDED:
		return cmdutil.ErrUndecided
	default:
		return cmdutil.ErrReported
	}
}

func printAnswer(p *cmdutil.Page, answer *ambitv1.CanAnswer) {
	p.Line("%s", answer.GetSummary())
	for _, path := range answer.GetPaths() {
		if len(answer.GetPaths()) > 1 || len(path.GetHops()) > 0 {
			p.Gap()
			addLines(p, reach.Lines(path))
		}
	}
	notes := answer.GetNotes()
	if answer.GetTruncated() && len(answer.GetPaths()) > 0 {
		notes = append(notes, "There are more paths than are shown. --from and --to list them as a table.")
	}
	if len(notes) > 0 {
		p.Gap()
		addLines(p, notes)
	}
}

func (a *asker) table(cmd *cobra.Command, from, to string, all bool) error {
	form := ambitv1.CanQuestion_FORM_TABLE
	if all {
		form = ambitv1.CanQuestion_FORM_FULL_TABLE
	}
	answer, err := a.askOne(cmd, from, to, form)
	if err != nil {
		return err
	}
	err = a.Print(cmd, answer, func(p *cmdutil.Page) {
		rows := [][]string{{"FROM", "TO", "PORTS", "VERDICT", "WAYPOINT", "WHY"}}
		for _, path := range answer.GetPaths() {
			ports := strings.NewReplacer("every port", "all", "ports ", "", "port ", "").Replace(reach.PortsText(path.GetPorts(), path.GetAllPorts()))
			rows = append(rows, []string{path.GetFrom(), path.GetTo(), ports, reach.Word(path.GetVerdict()), path.GetWaypoint(), path.GetReason()})
		}
		if len(rows) > 1 {
			p.Table("", rows)
		} else if !answer.GetTruncated() {
			p.Line("No connection from %s to %s gets through.", answer.GetFrom(), answer.GetTo())
		}
	})
	for _, note := range answer.GetNotes() {
		cmdutil.Warnf(cmd, "%s", note)
	}
	if err == nil && answer.GetTruncated() {
		err = errors.New("the table is incomplete: narrow it with both --from and --to, such as --to namespace/NAME")
	}
	return err
}
