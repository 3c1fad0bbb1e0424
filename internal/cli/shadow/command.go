// Package shadow is "ambit diff": it follows two live xDS servers and compares what they serve.
package shadow

import (
	"context"
	"fmt"
	"io"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"google.golang.org/grpc/status"

	"github.com/ambit-mesh/ambit/cache/ztunnel"
	"github.com/ambit-mesh/ambit/client"
	"github.com/ambit-mesh/ambit/internal/analysis/diff"
	"github.com/ambit-mesh/ambit/internal/base/sanitize"
	"github.com/ambit-mesh/ambit/internal/cli/ask"
	"github.com/ambit-mesh/ambit/internal/cli/cmdutil"
	"github.com/ambit-mesh/ambit/internal/cli/locate"
	ambitv1 "github.com/ambit-mesh/ambit/proto/ambit/v1"
)

// defaultGrace is above the 10 s for which istiod may hold back changes under churn.
const defaultGrace = 15 * time.Second

// NewCommand returns "ambit diff".
func NewCommand() *cobra.Command {
	var (
		shadow          comparison
		q               ask.Querier
		theirs          client.Config
		format, release string
	)
	cmd := &cobra.Command{
		Use:   "diff --against HOST:PORT",
		Short: "Compare ambit's full view with another server's, live",
		Long: `Compare the workloads, services and policies of ambit ("ours") with those of
another server such as istiod ("theirs"), field by field.

Order that means nothing to a proxy is ignored, and so is a difference that
passes within --grace. Without --watch, only the differences present at the
start are judged, so the command ends within --grace however busy the cluster is.

ambit works out what istiod would serve from the same objects. Differences that
--strict-policy makes on purpose, and with --against-version those that an older
istiod is known for, are listed apart as expected and do not count.

With --watch it runs until interrupted, reports which server delivered each
change first and by how much, and ends with a summary.

JSON is an array of differences, in which an expected one has the field
"expected". With --watch it is one line for each event, whose "type" is
DIFFERENCE, EXPECTED, RESOLVED, CHANGE or SUMMARY.

The exit status is 1 if a difference that is not expected lasted, or if a server
could not be reached.`,
		Example: `  # Compare with istiod's plaintext port
  kubectl -n istio-system port-forward deploy/istiod 25010:15010 &
  ambit diff --against 127.0.0.1:25010

  # Compare with an older istiod
  ambit diff --against 127.0.0.1:25010 --against-version 1.28

  # Keep comparing, and see which server is faster
  ambit diff --against 127.0.0.1:25010 --watch

  # Reach istiod over TLS
  ambit diff --against istiod.istio-system.svc:15012 \
    --against-ca-file root-cert.pem --against-token-file istio-token`,
		Args: cmdutil.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) (err error) {
			if shadow.Theirs, err = cmdutil.NewClient(theirs, "--against"); err != nil {
				return err
			}
			var req ambitv1.DeparturesRequest
			if cmd.Flag("against-version").Changed {
				istiod := ztunnel.ReleaseOf(release)
				if istiod == ztunnel.Newest || istiod < ztunnel.Oldest {
					return cmdutil.Usagef("--against-version %q is not a version of Istio from %s on, such as 1.28 or 1.28.3", release, ztunnel.Oldest)
				}
				req.IstiodMinor = uint32(istiod)
			}
			q.Timeout = shadow.Timeout
			ours, replica, err := q.Subscription(cmd)
			if err != nil {
				return err
			}
			if shadow.Ours, err = cmdutil.NewClient(ours, "--server"); err != nil {
				return err
			}
			shadow.Ask = func(ctx context.Context) (diff.Expected, error) {
				return askExpected(ctx, replica, shadow.Timeout, &req)
			}
			shadow.report = &report{
				out: cmd.OutOrStdout(), stderr: cmd.ErrOrStderr(), json: format == "json", watch: shadow.Watch,
				address: map[diff.Side]string{diff.Ours: replica.Name, diff.Theirs: theirs.Server},
			}
			return shadow.Run(cmd.Context())
		},
	}
	cmd.Flags().StringVar(&theirs.Server, "against", "", "xDS address of the other server, as `HOST:PORT`")
	_ = cmd.MarkFlagRequired("against")
	cmd.Flags().StringVar(&release, "against-version", "", "the other server is istiod of this `VERSION`, such as 1.28 (default: the newest)")
	cmdutil.AddTLSFlags(cmd, &theirs, "against-", "the other server")
	q.AddFlags(cmd)
	cmd.Flags().BoolVarP(&shadow.Watch, "watch", "w", false, "keep comparing, and time each change")
	cmdutil.AddDurationFlag(cmd, &shadow.Grace, "grace", defaultGrace, "ignore a difference that passes within this time")
	cmdutil.AddDurationFlag(cmd, &shadow.Timeout, "timeout", cmdutil.DefaultTimeout, "how long to wait for each server's state; 0 waits for ever")
	cmdutil.AddOutputFlag(cmd, &format, "text", "json")
	return cmd
}

// askExpected asks ambit where istiod would serve otherwise.
func askExpected(ctx context.Context, replica locate.Target, timeout time.Duration, req *ambitv1.DeparturesRequest) (diff.Expected, error) {
	answer, err := locate.Call(ctx, replica, timeout, ambitv1.AdminServiceClient.Departures, req)
	if err != nil {
		return diff.Expected{}, fmt.Errorf("%s: %s", replica.Name, status.Convert(err).Message())
	}
	return diff.NewExpected(answer)
}

// A report prints what a comparison finds.
type report struct {
	out, stderr io.Writer
	json, watch bool
	address     map[diff.Side]string
	found       []diff.Difference // for the one JSON array of a run that does not watch
	stop        func()
	writeErr    error
}

// emit prints one result, and stops the run if the output is gone.
func (r *report) emit(text string, value any) {
	if r.writeErr != nil {
		return
	}
	if r.json {
		r.writeErr = cmdutil.WriteDocument(r.out, "json", value, r.watch)
	} else {
		_, r.writeErr = fmt.Fprintln(r.out, text)
	}
	if r.writeErr != nil {
		r.stop()
	}
}

func (r *report) side(s diff.Side) string { return fmt.Sprintf("%s (%s)", s, r.address[s]) }

func title(id diff.ID) string { return id.Kind + " " + sanitize.Printable(id.Name) }

type differenceEvent struct {
	Type string `json:"type"`
	diff.Difference
}

var expectedBecause = map[diff.Reason]string{
	diff.StrictPolicy: "Intended, by --strict-policy: ",
	diff.OlderIstiod:  "Expected of this istiod's version: ",
}

func (r *report) difference(event string, d diff.Difference) {
	if r.json && !r.watch {
		r.found = append(r.found, d)
		return
	}
	lines := []string{title(d.ID) + " differs"}
	if d.Only != "" {
		lines[0] = title(d.ID) + " is only in " + r.side(d.Only)
	}
	lines[0] = expectedBecause[d.Expected] + lines[0]
	for _, f := range d.Fields {
		lines = append(lines, "  "+f.Path, "    ours:   "+f.Ours, "    theirs: "+f.Theirs)
	}
	r.emit(strings.Join(lines, "\n"), differenceEvent{event, d})
}

func (r *report) resolved(id diff.ID) {
	r.emit(title(id)+" no longer differs", differenceEvent{"RESOLVED", diff.Difference{ID: id}})
}

func (r *report) raced(change race) {
	verb := "changed"
	if change.Removed {
		verb = "removed"
	}
	r.emit(fmt.Sprintf("%s %s: %s was first by %s", title(change.ID), verb, r.side(change.First), change.Lead), struct {
		Type string `json:"type"`
		race
	}{"CHANGE", change})
}

func (r *report) notice(text string) { fmt.Fprintln(r.stderr, "ambit:", sanitize.Printable(text)) }

func (r *report) finish(s summary) {
	verdict := fmt.Sprintf("Resources compared: %d. Lasting differences: %d.", s.Resources, s.Lasting)
	if s.Expected > 0 {
		verdict += fmt.Sprintf(" Expected differences: %d.", s.Expected)
	}
	if !r.watch {
		if r.json {
			r.emit("", append([]diff.Difference{}, r.found...))
		}
		fmt.Fprintln(r.stderr, verdict)
		return
	}
	verdict += fmt.Sprintf(" Still within grace: %d.", s.Pending)
	for i, wins := range []tally{s.Ours, s.Theirs} {
		verdict += fmt.Sprintf("\n%s was first for %d of %d changes", r.side(sides[i]), wins.Count, s.Ours.Count+s.Theirs.Count)
		if wins.Count > 0 {
			verdict += fmt.Sprintf(", by %s on average and %s at most", wins.Mean, wins.Max)
		}
	}
	s.Type = "SUMMARY"
	r.emit(verdict, s)
}
