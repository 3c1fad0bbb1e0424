package bench

import (
	"fmt"
	"math"
	"os"
	"os/exec"
	"slices"
	"time"

	"github.com/spf13/cobra"

	"github.com/ambit-mesh/ambit/bench"
	"github.com/ambit-mesh/ambit/bench/churn"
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

// referenceRemotes is the number of remote clusters for which the targets are set.
const referenceRemotes = 10

type benchRun struct {
	config           bench.Config
	scenario, replay string
	size             churn.Size
	full             bool
	speed, scale     float64
	slow             float64
	results          resultFlags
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

  # Ten remote clusters of 300 Services and 4000 pods each
  ambit bench run --full --remotes 10 --servers all

  # Fail a CI job when the storm is slow or the server grows
  ambit bench run --pods 10000 --max storm.p99=200ms --max any.peak=300MiB

  # A recording at three times its pods, held to a fifth above earlier results
  ambit bench run --replay prod.jsonl.gz --scale 3 --baseline old.json --max replay.cpu=1.2x`,
		Args: cmdutil.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error { return r.run(cmd) },
	}
	flags := cmd.Flags()
	flags.SortFlags = false
	r.scenario = churn.Names()[0]
	flags.Var(cmdutil.Choice(&r.scenario, churn.Names()...), "scenario", "`NAME` of the scenario to play")
	flags.BoolVar(&r.full, "full", false, "default to the full size: 20000 pods, or 4000 in each cluster with --remotes, and a main phase of 15s")
	flags.IntVar(&r.size.Pods, "pods", quickPods, "`NUMBER` of pods at the start; a recording is scaled only if this is given")
	flags.IntVar(&r.size.Nodes, "nodes", 0, "`NUMBER` of nodes (default one for every 40 pods)")
	flags.IntVar(&r.size.Namespaces, "namespaces", 0, "`NUMBER` of namespaces (default one for every 200 pods)")
	flags.Float64Var(&r.size.Rate, "rate", churn.Size{}.WithDefaults().Rate, "`CHANGES` a second in the main phase")
	cmdutil.AddDurationFlag(cmd, &r.size.Duration, "duration", quickDuration, "length of the main phase")
	flags.Uint64Var(&r.size.Seed, "seed", 0, "`NUMBER` that decides every name, placement and event")
	flags.IntVar(&r.size.Remotes, "remotes", 0, "`NUMBER` of remote clusters, each of --pods and on a network of its own")
	flags.BoolVar(&r.size.OneNetwork, "one-network", false, "put the remote clusters on the local network")
	flags.StringVar(&r.replay, "replay", "", "play the recording in `FILE` instead of a scenario")
	flags.Float64Var(&r.speed, "speed", 1, "play the recording `N` times as fast")
	flags.Float64Var(&r.scale, "scale", 1, "play the recording with `N` times its pods and nodes")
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

	r.results.add(cmd, &r.config)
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
	if err != nil {
		return asUsage(err)
	}
	return r.results.finish(cmd, b.Run(cmd.Context()))
}

// complete checks the flags, and fills in the defaults that depend on others.
func (r *benchRun) complete(cmd *cobra.Command) (err error) {
	given := cmd.Flags().Changed
	for _, name := range []string{"scenario", "full", "nodes", "namespaces", "rate", "duration", "seed", "remotes", "one-network"} {
		if given("replay") && given(name) {
			return cmdutil.Usagef("--%s is for a scenario; give a recording its size with --pods or --scale, and its pace with --speed", name)
		}
	}
	switch {
	case given("replay") && r.replay == "":
		return cmdutil.Usagef("--replay is empty")
	case given("speed") && r.replay == "":
		return cmdutil.Usagef("--speed needs --replay; a scenario has --rate")
	case r.size.OneNetwork && r.size.Remotes == 0:
		return cmdutil.Usagef("--one-network needs --remotes")
	case given("scale") && r.replay == "":
		return cmdutil.Usagef("--scale needs --replay; a scenario has --pods")
	case given("scale") && given("pods"):
		return cmdutil.Usagef("give --scale or --pods, not both")
	case !(r.scale > 0 && r.scale <= 1e6):
		return cmdutil.Usagef("--scale must be above 0 and at most 1000000")
	case !(r.speed >= 0.001 && r.speed <= 1e6):
		return cmdutil.Usagef("--speed must be from 0.001 to 1000000")
	case !(r.slow >= 0 && r.slow <= 1):
		return cmdutil.Usagef("--slow must be a share from 0 to 1")
	case r.config.Proxies < 0:
		return cmdutil.Usagef("--proxies must not be negative")
	case r.size.Pods == 0 || r.size.Rate == 0 || r.size.Duration == 0 || r.config.Timeout == 0 || r.config.Runs == 0:
		return cmdutil.Usagef("--pods, --rate, --duration, --runs and --timeout must be above zero")
	}
	if !given("proxies") {
		r.config.Proxies = -1
	}
	if r.full && !given("pods") && r.size.Remotes == 0 {
		r.size.Pods = 0
	}
	if r.full && !given("duration") {
		r.size.Duration = 0
	}
	if err := r.size.Validate(); err != nil {
		return cmdutil.Usagef("%w", err)
	}
	if err := r.results.complete(cmd, &r.config); err != nil {
		return err
	}
	reference := churn.Size{Seed: r.size.Seed}
	if r.size.Remotes > 0 {
		reference.Pods, reference.Remotes, reference.OneNetwork = quickPods, referenceRemotes, r.size.OneNetwork
	}
	r.config.Reference = r.replay == "" && r.scenario == churn.Names()[0] && r.size.WithDefaults() == reference.WithDefaults()
	r.config.Executable, err = os.Executable()
	return err
}

// findServers checks that the servers' programs exist. If istiod takes part,
// the whole run moves to a network namespace that has only loopback.
func (r *benchRun) findServers(cmd *cobra.Command) error {
	c := &r.config
	if slices.Equal(c.Servers, []string{"all"}) {
		if c.Servers = []string{bench.Ambit}; !c.TLS && r.size.Remotes == 0 {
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
		script, err = r.open(cmd)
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

// open reads the recording, at the size that was asked for.
func (r *benchRun) open(cmd *cobra.Command) (*churn.Script, error) {
	script, err := churn.Open(r.replay, r.speed)
	if err != nil {
		return nil, err
	}
	pods := r.size.Pods
	if !cmd.Flags().Changed("pods") {
		pods = int(math.Round(r.scale * float64(script.Pods())))
	}
	if pods == script.Pods() && (pods > 0 || r.scale == 1) {
		return script, nil
	} else if script, err = script.Scale(pods); err != nil {
		return nil, cmdutil.Usagef("cannot scale %s: %w", r.replay, err)
	}
	return script, nil
}
