package cli

import (
	"context"
	"fmt"
	"io"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/ambit-mesh/ambit/client"
	"github.com/ambit-mesh/ambit/internal/diff"
)

// defaultGrace is above the 10 s for which istiod may hold back changes under churn.
const defaultGrace = 15 * time.Second

func newDiffCommand() *cobra.Command {
	var (
		shadow       diff.Shadow
		ours, theirs client.Config
		format       string
	)
	cmd := &cobra.Command{
		Use:   "diff --against HOST:PORT",
		Short: "Compare ambit's full view with another server's, live",
		Long: `Compare the workloads, services and policies of ambit ("ours") with those of
another server such as istiod ("theirs"), field by field.

Order that means nothing to a proxy is ignored, and so is a difference that
passes within --grace. Without --watch, only the differences present at the
start are judged, so the command ends within --grace however busy the cluster is.

With --watch it runs until interrupted, reports which server delivered each
change first and by how much, and ends with a summary.

JSON is an array of differences. With --watch it is one line for each event,
whose "type" is DIFFERENCE, RESOLVED, CHANGE or SUMMARY.

The exit status is 1 if a difference lasted or a server could not be reached.`,
		Example: `  # Compare with istiod's plaintext port
  kubectl -n istio-system port-forward deploy/istiod 25010:15010 &
  ambit diff --against 127.0.0.1:25010

  # Keep comparing, and see which server is faster
  ambit diff --against 127.0.0.1:25010 --watch

  # Reach istiod over TLS
  ambit diff --against istiod.istio-system.svc:15012 \
    --against-ca-file root-cert.pem --against-token-file istio-token`,
		Args: noArgs,
		RunE: func(cmd *cobra.Command, _ []string) (err error) {
			if shadow.Ours, err = newClient(ours, "--server"); err != nil {
				return err
			}
			if shadow.Theirs, err = newClient(theirs, "--against"); err != nil {
				return err
			}
			return runDiff(cmd.Context(), shadow, &diffReport{
				out: cmd.OutOrStdout(), stderr: cmd.ErrOrStderr(), json: format == "json", watch: shadow.Watch,
				address: map[diff.Side]string{diff.Ours: ours.Server, diff.Theirs: theirs.Server},
			})
		},
	}
	cmd.Flags().StringVar(&theirs.Server, "against", "", "xDS address of the other server, as `HOST:PORT`")
	_ = cmd.MarkFlagRequired("against")
	addTLSFlags(cmd, &theirs, "against-", "the other server")
	addServerFlags(cmd, &ours)
	cmd.Flags().BoolVarP(&shadow.Watch, "watch", "w", false, "keep comparing, and time each change")
	addDurationFlag(cmd, &shadow.Grace, "grace", defaultGrace, "ignore a difference that passes within this time")
	addDurationFlag(cmd, &shadow.Timeout, "timeout", defaultTimeout, "how long to wait for each server's state; 0 waits for ever")
	addOutputFlag(cmd, &format, "text", "json")
	return cmd
}

func runDiff(ctx context.Context, shadow diff.Shadow, report *diffReport) error {
	ctx, report.stop = context.WithCancel(ctx)
	defer report.stop()
	shadow.Observer = report
	summary, err := shadow.Run(ctx)
	if summary.Started && (err == nil || shadow.Watch) {
		report.finish(summary)
	}
	switch {
	case report.writeErr != nil:
		return report.writeErr
	case err == nil && summary.Lasting > 0:
		return errReported
	default:
		return err
	}
}

// A diffReport prints what a comparison finds.
type diffReport struct {
	out, stderr io.Writer
	json, watch bool
	address     map[diff.Side]string
	found       []diff.Difference // for the one JSON array of a run that does not watch
	stop        func()
	writeErr    error
}

// emit prints one result, and stops the run if the output is gone.
func (r *diffReport) emit(text string, value any) {
	if r.writeErr != nil {
		return
	}
	if r.json {
		r.writeErr = writeDocument(r.out, "json", value, r.watch)
	} else {
		_, r.writeErr = fmt.Fprintln(r.out, text)
	}
	if r.writeErr != nil {
		r.stop()
	}
}

func (r *diffReport) side(s diff.Side) string { return fmt.Sprintf("%s (%s)", s, r.address[s]) }

func title(id diff.ID) string { return id.Kind + " " + printable(id.Name) }

type differenceEvent struct {
	Type string `json:"type"`
	diff.Difference
}

func (r *diffReport) Lasting(d diff.Difference) {
	if r.json && !r.watch {
		r.found = append(r.found, d)
		return
	}
	lines := []string{title(d.ID) + " differs"}
	if d.Only != "" {
		lines[0] = title(d.ID) + " is only in " + r.side(d.Only)
	}
	for _, f := range d.Fields {
		lines = append(lines, "  "+f.Path, "    ours:   "+f.Ours, "    theirs: "+f.Theirs)
	}
	r.emit(strings.Join(lines, "\n"), differenceEvent{"DIFFERENCE", d})
}

func (r *diffReport) Resolved(id diff.ID) {
	r.emit(title(id)+" no longer differs", differenceEvent{"RESOLVED", diff.Difference{ID: id}})
}

func (r *diffReport) Raced(race diff.Race) {
	verb := "changed"
	if race.Removed {
		verb = "removed"
	}
	r.emit(fmt.Sprintf("%s %s: %s was first by %s", title(race.ID), verb, r.side(race.First), rounded(race.Lead)), struct {
		Type string `json:"type"`
		diff.ID
		Removed     bool      `json:"removed"`
		First       diff.Side `json:"first"`
		LeadSeconds float64   `json:"leadSeconds"`
	}{"CHANGE", race.ID, race.Removed, race.First, race.Lead.Seconds()})
}

func (r *diffReport) Notice(text string) { fmt.Fprintln(r.stderr, "ambit:", printable(text)) }

func (r *diffReport) finish(s diff.Summary) {
	verdict := fmt.Sprintf("Resources compared: %d. Lasting differences: %d.", s.Resources, s.Lasting)
	if !r.watch {
		if r.json {
			r.emit("", append([]diff.Difference{}, r.found...))
		}
		fmt.Fprintln(r.stderr, verdict)
		return
	}
	verdict += fmt.Sprintf(" Still within grace: %d.", s.Pending)
	type wins struct {
		First int     `json:"first"`
		Mean  float64 `json:"meanLeadSeconds"`
		Max   float64 `json:"maxLeadSeconds"`
	}
	total := func(side diff.Side, w diff.Wins) wins {
		verdict += fmt.Sprintf("\n%s was first for %d of %d changes", r.side(side), w.Count, s.Ours.Count+s.Theirs.Count)
		if w.Count > 0 {
			verdict += fmt.Sprintf(", by %s on average and %s at most", rounded(w.Mean()), rounded(w.Max))
		}
		return wins{w.Count, w.Mean().Seconds(), w.Max.Seconds()}
	}
	ours, theirs := total(diff.Ours, s.Ours), total(diff.Theirs, s.Theirs)
	r.emit(verdict, struct {
		Type      string `json:"type"`
		Resources int    `json:"resources"`
		Lasting   int    `json:"lasting"`
		Pending   int    `json:"pending"`
		Ours      wins   `json:"ours"`
		Theirs    wins   `json:"theirs"`
	}{"SUMMARY", s.Resources, s.Lasting, s.Pending, ours, theirs})
}

func rounded(d time.Duration) time.Duration { return d.Round(10 * time.Microsecond) }
