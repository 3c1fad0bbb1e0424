// Package bench plays churn to servers, one after the other, and measures what a
// simulated fleet receives from each.
//
// A server is a process of its own that watches a stand-in for the Kubernetes
// API. What every client should hold after every event is worked out beforehand,
// and a server whose clients end a phase with anything else fails.
package bench

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"runtime"
	"slices"
	"strings"
	"time"

	"k8s.io/client-go/rest"

	"github.com/ambit-mesh/ambit/bench/churn"
	"github.com/ambit-mesh/ambit/bench/internal/baseline"
	"github.com/ambit-mesh/ambit/bench/internal/fakeapi"
	"github.com/ambit-mesh/ambit/bench/internal/fleet"
	"github.com/ambit-mesh/ambit/bench/internal/plan"
	"github.com/ambit-mesh/ambit/bench/internal/proc"
	"github.com/ambit-mesh/ambit/bench/internal/report"
	"github.com/ambit-mesh/ambit/cache"
	"github.com/ambit-mesh/ambit/internal/base/sanitize"
	"github.com/ambit-mesh/ambit/internal/base/version"
)

// The servers that can be measured. The two istiods are the program that $ISTIOD
// names, and run only in a process whose network has nothing but loopback.
const (
	Ambit       = "ambit"
	Baseline    = "baseline"
	Istiod      = "istiod"
	IstiodTuned = "istiod-tuned"
)

// Config says how a script is played.
type Config struct {
	// Executable is the ambit program, which runs the servers Ambit and Baseline.
	Executable string
	Servers    []string
	// ServeArgs are further arguments of `ambit serve`.
	ServeArgs []string
	// LogDir, if set, receives each server's log.
	LogDir string
	// APIServer puts everything but the pods in a real API server. An istiod implies it.
	APIServer bool
	// TLS has clients connect over TLS, each with a token that is reviewed. Each
	// server is its own CA, and a phase asks it for certificates.
	TLS bool

	// Proxies is the number of wildcard proxies. Below zero, there is one for each node.
	Proxies, OnDemand, Agents int
	// Phases are those to measure. With none, all are.
	Phases []string
	// Runs is how often each server is measured, in turn. The default is once.
	Runs int
	// Max has thresholds such as "storm.p99=200ms".
	Max []string
	// Baseline has the earlier results that a threshold such as "storm.p99=1.2x" is a ratio to.
	Baseline *Report
	// Timeout bounds each wait for a server. The default is five minutes.
	Timeout time.Duration

	// Reference says that the script is the reference workload at its full size, with no remotes or with ten.
	Reference bool
	// Command is the command line, for the report.
	Command []string
	// Progress receives a line at each step.
	Progress io.Writer
}

// A ConfigError says that a Config is wrong, or does not fit its script.
type ConfigError struct{ error }

func configErrorf(format string, args ...any) error { return ConfigError{fmt.Errorf(format, args...)} }

const (
	maxRuns = 100
	// maxClients is what one loopback address has ports for.
	maxClients = 25_000
	// maxReceipts bounds the notes that the fleet keeps during one phase, of 24 bytes each.
	maxReceipts = 250_000_000
	// maxHoldings bounds the resources that all wildcard proxies hold together, which
	// cost up to 14 bytes each while they connect.
	maxHoldings = 500_000_000
)

func (c *Config) validate() error {
	known := []string{Ambit, Baseline, Istiod, IstiodTuned}
	if len(c.Servers) == 0 {
		return configErrorf("no server is named: choose from %s", strings.Join(known, ", "))
	}
	for i, name := range c.Servers {
		switch {
		case !slices.Contains(known, name):
			return configErrorf("unknown server %q: choose from %s", name, strings.Join(known, ", "))
		case slices.Contains(c.Servers[:i], name):
			return configErrorf("the server %s is named twice", name)
		case c.Agents > 0 && name != Ambit:
			return configErrorf("%s does not serve agents", name)
		case c.TLS && name == Baseline:
			return configErrorf("%s does not serve TLS", name)
		case c.OnDemand > 0 && name == Baseline:
			return configErrorf("%s does not serve on-demand proxies", name)
		}
		c.APIServer = c.APIServer || name == Istiod || name == IstiodTuned
	}
	if min(c.OnDemand, c.Agents) < 0 || max(c.Proxies, c.OnDemand, c.Agents) > maxClients ||
		c.Proxies+c.OnDemand+c.Agents > maxClients || c.Proxies == 0 && c.OnDemand+c.Agents == 0 {
		return configErrorf("the fleet must have from 1 to %d clients", maxClients)
	}
	if c.Runs < 0 || c.Runs > maxRuns {
		return configErrorf("there must be from 1 to %d runs, not %d", maxRuns, c.Runs)
	}
	c.Timeout = cmp.Or(c.Timeout, 5*time.Minute)
	c.Progress = cmp.Or(c.Progress, io.Discard)
	return nil
}

// A Bench is a script made ready to play. It keeps none of the script's objects,
// so that collecting them is no part of any measurement.
type Bench struct {
	config  Config
	phases  []phase
	plan    *plan.Plan
	encoded *fakeapi.Script
	barrier plan.ID
	checks  []report.Check

	workload report.Workload
	notes    []string
}

// Prepare checks a configuration, and works out what the script should bring about.
func Prepare(ctx context.Context, script *churn.Script, config Config) (*Bench, error) {
	if err := config.validate(); err != nil {
		return nil, err
	}
	if len(script.Remotes) > 0 && slices.Contains(config.Servers, Baseline) {
		return nil, configErrorf("%s does not read remote clusters", Baseline)
	}
	b := &Bench{config: config, notes: script.Notes}
	pods := script.Pods()
	if config.TLS {
		script = b.secure(script)
	}
	measured, err := b.choosePhases(script)
	if err != nil {
		return nil, err
	}
	if err := b.parseChecks(measured); err != nil {
		return nil, err
	} else if config.Baseline == nil {
		if err := b.checkBaseline(); err != nil {
			return nil, err
		}
	}
	if config.LogDir != "" {
		if err := os.MkdirAll(config.LogDir, 0o755); err != nil {
			return nil, fmt.Errorf("cannot keep the servers' logs: %w", err)
		}
	}
	b.workload = report.Workload{Name: script.Name, Pods: pods, OnDemand: config.OnDemand, Agents: config.Agents, SlowShare: script.SlowShare, APIServer: config.APIServer, TLS: config.TLS}
	b.workload.Remotes, b.workload.OneNetwork = len(script.Remotes), script.OneNetwork
	b.progressf("preparing %s, with %d pods", script.Name, b.workload.Pods)
	script = b.arrange(script)
	if b.plan, err = plan.New(ctx, script); err != nil {
		return nil, err
	}
	if b.encoded, err = fakeapi.Encode(script, config.APIServer); err != nil {
		return nil, err
	}
	if id, ok := b.plan.Find(cache.Address, barrierResource); ok {
		b.barrier = id
	} else {
		b.barrier = fleet.NoBarrier // discovery selectors hide it
	}
	if err := b.sizeFleet(); err != nil {
		return nil, err
	}
	return b, nil
}

func (b *Bench) parseChecks(phases []string) error {
	for _, text := range b.config.Max {
		check, err := report.ParseCheck(text, phases)
		if err != nil {
			return ConfigError{err}
		}
		b.checks = append(b.checks, check)
	}
	return nil
}

// checkBaseline finds out before a long run whether its thresholds can be judged.
func (b *Bench) checkBaseline() error {
	judged := b.config.Servers[max(0, slices.Index(b.config.Servers, Ambit))]
	if b.config.Baseline != nil && !slices.ContainsFunc(b.checks, func(c report.Check) bool { return c.Ratio > 0 }) {
		return configErrorf("--baseline needs a threshold that is a ratio, such as --max any.peak=1.2x; to see all differences, use 'ambit bench compare'")
	} else if err := b.config.Baseline.CanJudge(b.workload, judged, b.checks); err != nil {
		return ConfigError{err}
	}
	return nil
}

func (b *Bench) sizeFleet() error {
	w := &b.workload
	if w.Nodes, w.Proxies = len(b.plan.Nodes), b.config.Proxies; w.Nodes == 0 {
		return errors.New("there are no nodes to put proxies on")
	} else if w.Proxies < 0 {
		w.Proxies = w.Nodes
	}
	if w.Proxies+w.OnDemand+w.Agents > maxClients {
		return configErrorf("the fleet must have from 1 to %d clients, and the script has %d nodes", maxClients, w.Nodes)
	}
	w.Reference = b.config.Reference && w.Proxies == w.Nodes && w.OnDemand+w.Agents == 0 && w.SlowShare == 0 &&
		len(b.config.ServeArgs) == 0 && len(b.config.Phases) == 0
	if resources := len(b.plan.Resources); resources*w.Proxies > maxHoldings && !b.onlyStarts() {
		return configErrorf("%d proxies that each hold up to %d resources are too many for one process: use at most %d, or on-demand ones",
			w.Proxies, resources, maxHoldings/resources)
	}
	for _, p := range b.phases {
		changes := 0
		for _, ids := range b.plan.Changed[p.first:p.barrier()] {
			changes += len(ids)
		}
		if changes*w.Proxies > maxReceipts {
			return configErrorf("phase %s has %d changes, too many to time at %d proxies: use at most %d", p.name, changes, w.Proxies, maxReceipts/changes)
		}
	}
	return b.checkBaseline()
}

func (b *Bench) progressf(format string, args ...any) {
	fmt.Fprintln(b.config.Progress, sanitize.Printable(fmt.Sprintf(format, args...)))
}

// A Report is the results of a run.
type Report = report.Report

// Run measures each server. One that fails, or is running when ctx ends, is in
// the report with the phases that it finished.
func (b *Bench) Run(ctx context.Context) *Report {
	defer b.encoded.Close()
	return b.repeat(ctx, func(n int) []report.Server { return b.runEach(ctx, n) })
}

// repeat makes a report of the runs, which count from 1.
func (b *Bench) repeat(ctx context.Context, run func(n int) []report.Server) *Report {
	cpu, memory := proc.Hardware()
	r := report.Report{
		Version: report.Version, Started: time.Now().UTC().Truncate(time.Second), Ambit: version.String(), Command: b.config.Command,
		Hardware: report.Hardware{CPU: cpu, Cores: runtime.NumCPU(), MemoryMiB: memory >> 20, Platform: runtime.GOOS + "/" + runtime.GOARCH},
		Workload: b.workload, Notes: b.notes,
	}
	var runs [][]report.Server
	for len(runs) == 0 || len(runs) < b.config.Runs && ctx.Err() == nil {
		if b.config.Runs > 1 {
			b.progressf("run %d of %d", len(runs)+1, b.config.Runs)
		}
		runs = append(runs, run(len(runs)+1))
	}
	r.Summarize(runs)
	r.Judge(b.checks, b.config.Baseline)
	return &r
}

// runEach is the n-th run.
func (b *Bench) runEach(ctx context.Context, n int) (results []report.Server) {
	for _, name := range b.config.Servers {
		t := trial{Bench: b, result: report.Server{Name: name, Phases: []report.Phase{}}, logName: name + ".log"}
		if b.config.Runs > 1 {
			t.logName = fmt.Sprintf("%s-%d.log", name, n)
		}
		t.result.Failure = failure(ctx, t.run(ctx))
		if results = append(results, t.result); ctx.Err() != nil && t.result.Failure != "" {
			break
		}
	}
	return results
}

func failure(ctx context.Context, err error) string {
	if err == nil {
		return ""
	} else if ctx.Err() != nil {
		return "the run was interrupted"
	}
	return err.Error()
}

// ServeBaseline is the server Baseline. It serves a cluster until ctx ends.
func ServeBaseline(ctx context.Context, cluster *rest.Config, listener net.Listener) error {
	return baseline.Serve(ctx, cluster, listener)
}
