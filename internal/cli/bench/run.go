package bench

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/ambit-mesh/ambit/bench"
	"github.com/ambit-mesh/ambit/bench/churn"
	"github.com/ambit-mesh/ambit/internal/base/sanitize"
	"github.com/ambit-mesh/ambit/internal/cli/cmdutil"
	"github.com/ambit-mesh/ambit/internal/lab/apiserver"
	"github.com/ambit-mesh/ambit/internal/lab/istiod"
	"github.com/ambit-mesh/ambit/internal/lab/netns"
)

// The size of a run unless told otherwise, which keeps it well under a minute.
const (
	quickPods     = 4000
	quickDuration = 5 * time.Second
)

type benchRun struct {
	config           bench.Config
	scenario, replay string
	size             churn.Size
	full             bool
	speed, slow      float64
	output           string
	json, html       string
}

func newBenchRunCommand() *cobra.Command {
	var r benchRun
	long := "Play churn to a server in another process, and measure what a simulated fleet receives.\n" +
		"The run fails if a client misses a change or ends in the wrong state.\n\nScenarios:"
	for _, name := range churn.Names() {
		long += fmt.Sprintf("\n  %-22s%s", name, churn.Describe(name))
	}
	cmd := &cobra.Command{
		Use:   "run",
		Short: "Play churn to a server, and measure what a simulated fleet receives",
		Long:  long,
		Example: `  # A mid-sized run, which needs nothing installed
  ambit bench run

  # The full reference workload, on every server that is at hand
  ambit bench run --full --servers all

  # The same over TLS, as the medians of three runs
  ambit bench run --full --servers all --tls --runs 3

  # Fail a CI job when the storm is slow or the server grows
  ambit bench run --pods 10000 --max storm.p99=200ms --max any.peak=300MiB`,
		Args: cmdutil.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error { return r.run(cmd) },
	}
	flags := cmd.Flags()
	flags.SortFlags = false
	r.scenario = churn.Names()[0]
	flags.Var(cmdutil.Choice(&r.scenario, churn.Names()...), "scenario", "`NAME` of the scenario to play")
	flags.BoolVar(&r.full, "full", false, "default to the full size: 20000 pods, and a main phase of 15s")
	flags.IntVar(&r.size.Pods, "pods", quickPods, "`NUMBER` of pods at the start")
	flags.IntVar(&r.size.Nodes, "nodes", 0, "`NUMBER` of nodes (default one for every 40 pods)")
	flags.IntVar(&r.size.Namespaces, "namespaces", 0, "`NUMBER` of namespaces (default one for every 200 pods)")
	flags.Float64Var(&r.size.Rate, "rate", churn.Size{}.WithDefaults().Rate, "`CHANGES` a second in the main phase")
	cmdutil.AddDurationFlag(cmd, &r.size.Duration, "duration", quickDuration, "length of the main phase")
	flags.Uint64Var(&r.size.Seed, "seed", 0, "`NUMBER` that decides every name, placement and event")
	flags.StringVar(&r.replay, "replay", "", "play the recording in `FILE` instead of a scenario")
	flags.Float64Var(&r.speed, "speed", 1, "play the recording `N` times as fast")
	for _, name := range []string{"scenario", "full", "pods", "nodes", "namespaces", "rate", "duration", "seed"} {
		cmd.MarkFlagsMutuallyExclusive("replay", name)
	}
	flags.StringSliceVar(&r.config.Phases, "phases", nil, "measure only these `PHASES`, such as connect,storm")

	flags.IntVar(&r.config.Proxies, "proxies", 0, "`NUMBER` of wildcard proxies (default one for each node)")
	flags.IntVar(&r.config.OnDemand, "on-demand", 0, "`NUMBER` of on-demand proxies")
	flags.IntVar(&r.config.Agents, "agents", 0, "`NUMBER` of node agents")
	flags.Float64Var(&r.slow, "slow", 0, "`SHARE` of clients, from 0 to 1, that read slowly (default the scenario's)")

	flags.StringSliceVar(&r.config.Servers, "servers", []string{bench.Ambit}, "`NAMES` from ambit, baseline, istiod and istiod-tuned, or all for those at hand")
	flags.IntVar(&r.config.Runs, "runs", 1, "measure each server this `NUMBER` of times, and report medians with their spread")
	flags.BoolVar(&r.config.APIServer, "apiserver", false, "keep everything but the pods in a real kube-apiserver, as a run with istiod does")
	flags.BoolVar(&r.config.TLS, "tls", false, "connect over TLS, each client with a token that is reviewed, and add a phase that asks for certificates")
	flags.StringArrayVar(&r.config.ServeArgs, "serve-arg", nil, "pass `ARG` to ambit serve, as in --serve-arg=--debounce-max=50ms; repeatable")
	flags.StringVar(&r.config.LogDir, "logs", "", "save each server's log in `FOLDER`")
	cmdutil.AddDurationFlag(cmd, &r.config.Timeout, "timeout", 5*time.Minute, "fail a server that leaves a client waiting this long")

	flags.StringArrayVar(&r.config.Max, "max", nil, "fail if a figure is above its limit, as `PHASE.FIGURE=LIMIT`; repeatable")
	cmdutil.AddOutputFlag(cmd, &r.output, "table", "json")
	flags.StringVar(&r.json, "json", "", "write the results as JSON to `FILE` (with neither file named, both go to a new temporary folder)")
	flags.StringVar(&r.html, "html", "", "write a report with plots to `FILE`")
	return cmd
}

func (r *benchRun) run(cmd *cobra.Command) error {
	if err := r.complete(cmd); err != nil {
		return err
	}
	if err := r.findServers(cmd); err != nil {
		return err
	}
	b, err := r.prepare(cmd)
	if _, wrong := errors.AsType[bench.ConfigError](err); wrong {
		return cmdutil.Usagef("%w", err)
	} else if err != nil {
		return err
	}
	report := b.Run(cmd.Context())
	write := report.WriteTable
	if r.output == "json" {
		write = report.WriteJSON
	}
	err = errors.Join(r.save(cmd, report), write(cmd.OutOrStdout()))
	for _, failure := range report.Failures() {
		err = errors.Join(err, errors.New(failure))
	}
	return err
}

// complete checks the flags, and fills in the defaults that depend on others.
func (r *benchRun) complete(cmd *cobra.Command) (err error) {
	given := cmd.Flags().Changed
	switch {
	case given("replay") && r.replay == "":
		return cmdutil.Usagef("--replay is empty")
	case given("speed") && r.replay == "":
		return cmdutil.Usagef("--speed needs --replay; a scenario has --rate")
	case !(r.speed >= 0.001 && r.speed <= 1e6):
		return cmdutil.Usagef("--speed must be from 0.001 to 1000000")
	case !(r.slow >= 0 && r.slow <= 1):
		return cmdutil.Usagef("--slow must be a share from 0 to 1")
	case r.config.Proxies < 0:
		return cmdutil.Usagef("--proxies must not be negative")
	case r.size.Pods == 0 || r.size.Rate == 0 || r.size.Duration == 0 || r.config.Timeout == 0 || r.config.Runs == 0:
		return cmdutil.Usagef("--pods, --rate, --duration, --runs and --timeout must be above zero")
	case r.json != "" && r.json == r.html:
		return cmdutil.Usagef("--json and --html name the same file")
	}
	if !given("proxies") {
		r.config.Proxies = -1
	}
	if r.full && !given("pods") {
		r.size.Pods = 0
	}
	if r.full && !given("duration") {
		r.size.Duration = 0
	}
	if err := r.size.Validate(); err != nil {
		return cmdutil.Usagef("%w", err)
	}
	for _, path := range []string{r.json, r.html} {
		if err := checkWritable(path); err != nil {
			return fmt.Errorf("cannot write the report: %w", err)
		}
	}
	r.config.Reference = r.replay == "" && r.scenario == churn.Names()[0] && r.size.WithDefaults() == churn.Size{Seed: r.size.Seed}.WithDefaults()
	r.config.Command, r.config.Progress = append([]string{"ambit"}, os.Args[1:]...), cmd.ErrOrStderr()
	r.config.Executable, err = os.Executable()
	return err
}

// checkWritable finds out before a long run whether its results can be kept, and changes nothing.
func checkWritable(path string) error {
	if path == "" {
		return nil
	}
	f, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o644)
	if err == nil {
		defer os.Remove(path)
	} else if errors.Is(err, os.ErrExist) {
		f, err = os.OpenFile(path, os.O_WRONLY, 0)
	}
	if err != nil {
		return err
	}
	return f.Close()
}

// findServers checks that the servers' programs exist. If istiod takes part,
// the whole run moves to a network namespace that has only loopback.
func (r *benchRun) findServers(cmd *cobra.Command) error {
	c := &r.config
	if slices.Equal(c.Servers, []string{"all"}) {
		if c.Servers = []string{bench.Ambit}; !c.TLS {
			c.Servers = append(c.Servers, bench.Baseline)
		}
		if os.Getenv(istiod.Env) != "" {
			c.Servers = append(c.Servers, bench.Istiod, bench.IstiodTuned)
		} else {
			fmt.Fprintf(cmd.ErrOrStderr(), "istiod is left out, because $%s is not set\n", istiod.Env)
		}
	}
	withIstiod := slices.Contains(c.Servers, bench.Istiod) || slices.Contains(c.Servers, bench.IstiodTuned)
	if withIstiod {
		if _, err := exec.LookPath(os.Getenv(istiod.Env)); err != nil {
			return fmt.Errorf("$%s must name istiod's program, pilot-discovery: %w", istiod.Env, err)
		}
	}
	if withIstiod || c.APIServer {
		for _, program := range []string{"etcd", "kube-apiserver"} {
			if _, err := apiserver.Find(program); err != nil {
				return err
			}
		}
		// They may have to be downloaded, which cannot be done from inside the namespace.
		if _, err := apiserver.CRDs(); err != nil {
			return err
		}
	}
	if withIstiod {
		return netns.Enter()
	}
	return nil
}

func (r *benchRun) prepare(cmd *cobra.Command) (*bench.Bench, error) {
	var script *churn.Script
	var err error
	if r.replay != "" {
		script, err = churn.Open(r.replay, r.speed)
	} else if script, err = churn.New(r.scenario, r.size); err != nil {
		err = cmdutil.Usagef("%w", err)
	}
	if err != nil {
		return nil, err
	}
	if cmd.Flags().Changed("slow") {
		script.SlowShare = r.slow
	}
	return bench.Prepare(cmd.Context(), script, r.config)
}

// save writes the files that were asked for or, if none was, both in a new folder.
func (r *benchRun) save(cmd *cobra.Command, report *bench.Report) error {
	if cmp.Or(r.json, r.html) == "" {
		dir, err := os.MkdirTemp("", "ambit-report-")
		if err != nil {
			return err
		}
		r.json, r.html = filepath.Join(dir, "report.json"), filepath.Join(dir, "report.html")
	}
	var written []string
	save := func(path string, write func(io.Writer) error) error {
		var content bytes.Buffer
		if path == "" {
			return nil
		} else if err := write(&content); err != nil {
			return err
		} else if err := os.WriteFile(path, content.Bytes(), 0o644); err != nil {
			return err
		}
		written = append(written, path)
		return nil
	}
	err := errors.Join(save(r.json, report.WriteJSON), save(r.html, report.WriteHTML))
	if len(written) > 0 {
		fmt.Fprintln(cmd.ErrOrStderr(), "wrote", sanitize.Printable(strings.Join(written, " and ")))
	}
	return err
}
