package bench

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"runtime"
	"slices"
	"strings"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/ambit-mesh/ambit/bench/internal/fleet"
	"github.com/ambit-mesh/ambit/bench/internal/plan"
	"github.com/ambit-mesh/ambit/bench/internal/report"
	"github.com/ambit-mesh/ambit/cache"
	"github.com/ambit-mesh/ambit/client"
	"github.com/ambit-mesh/ambit/internal/base/grpccreds"
	"github.com/ambit-mesh/ambit/internal/base/pause"
)

const phaseWatch = "watch"

// A Target is a server that is already running, and how a fleet is to load it.
type Target struct {
	// Server has its address and credentials.
	Server client.Config
	// Metrics, if set, is the URL of its Prometheus metrics, which give its CPU and memory.
	Metrics string
	// Watch is how long the fleet follows the cluster's own changes.
	Watch time.Duration
	// Of the Config, only Proxies, Runs, Max, Baseline, Timeout, Command and Progress apply.
	Config
}

// RunAgainst measures a server that it neither starts nor feeds. Its proxies only read, and
// tell the server so, which then takes none of them for a node's ztunnel.
func RunAgainst(ctx context.Context, target Target) (*Report, error) {
	target.Servers = []string{Ambit}
	if err := target.validate(); err != nil {
		return nil, err
	}
	b := &Bench{config: target.Config}
	if err := b.parseChecks([]string{phaseConnect, phaseWatch, phaseReconnect, phaseResend}); err != nil {
		return nil, err
	}
	d := deployed{Bench: b, target: target}
	state, err := d.fetch(ctx)
	if err != nil {
		return nil, err
	}
	if _, _, err := d.usage(ctx); err != nil {
		return nil, err
	}
	b.plan, b.workload = observe(state)
	b.workload.TLS = target.Server.CAFile != ""
	if err := b.sizeFleet(); err != nil {
		return nil, err
	}
	b.notes = []string{"Latency runs from when the first proxy had a change, since its time in the cluster is not known."}
	return b.repeat(ctx, func(int) []report.Server {
		d.result = report.Server{Name: Ambit, Phases: []report.Phase{}}
		d.result.Failure = failure(ctx, d.run(ctx))
		return []report.Server{d.result}
	}), nil
}

// A deployed is the runs against a Target.
type deployed struct {
	*Bench
	target Target
	result report.Server
}

// fetch returns the server's full view.
func (d *deployed) fetch(ctx context.Context) ([]client.Resource, error) {
	ctx, cancel := context.WithTimeout(ctx, d.config.Timeout)
	defer cancel()
	config := d.target.Server
	config.Name = "ambit-bench"
	state, err := client.Fetch(ctx, config)
	if err != nil {
		return nil, fmt.Errorf("cannot read %s: %w", config.Server, err)
	}
	return state, nil
}

// observe makes a plan of what a server has.
func observe(state []client.Resource) (*plan.Plan, report.Workload) {
	w, nodes, names := report.Workload{Name: report.Deployed}, map[string]bool{}, map[cache.Type][]string{}
	for _, r := range state {
		t, _ := cache.TypeOf(string(r.Type()))
		if names[t] = append(names[t], r.Name); r.Workload.GetNode() != "" && strings.Contains(r.Name, "//Pod/") {
			nodes[r.Workload.GetNode()] = true
			w.Pods++
		}
	}
	return plan.Observed(slices.Sorted(maps.Keys(nodes)), names), w
}

func (d *deployed) run(ctx context.Context) error {
	ctx, fail := context.WithCancelCause(ctx)
	defer fail(nil)
	server := d.target.Server
	config := fleet.Config{Addr: server.Server, Proxies: d.workload.Proxies, Barrier: fleet.NoBarrier, Fail: fail, ReadOnly: true, ClusterID: server.ClusterID}
	var err error
	if config.TLS, err = grpccreds.TLSConfig(server.CAFile, server.ServerName); err != nil {
		return err
	} else if config.TLS != nil {
		token, err := grpccreds.ReadToken(server.TokenFile)
		if err != nil {
			return err
		}
		config.TLS.NextProtos, config.TLS.ServerName = []string{"h2"}, cmp.Or(server.ServerName, hostOf(server.Server))
		config.Token = func(string, string, int) string { return token }
	}
	before, err := d.fetch(ctx)
	if err != nil {
		return err
	}
	t := &trial{Bench: d.Bench, fleet: fleet.New(d.plan, config)}
	defer t.fleet.Disconnect()
	connect := func(release fleet.Release) func(*report.Phase) error {
		return func(*report.Phase) error {
			t.fleet.Disconnect()
			t.fleet.Connect(ctx, release)
			return t.await(ctx, fleet.Answered())
		}
	}
	for _, phase := range []struct {
		name string
		run  func(*report.Phase) error
	}{
		{phaseConnect, connect(fleet.WithVersions)},
		{phaseWatch, func(p *report.Phase) error { return d.watch(ctx, t.fleet, p) }},
		{phaseReconnect, connect(fleet.WithVersions)},
		{phaseResend, connect(fleet.NamesOnly)},
	} {
		if err := d.measure(ctx, t, phase.name, phase.run); err != nil {
			return fmt.Errorf("in phase %s, %w", phase.name, err)
		}
	}
	t.fleet.Disconnect()
	return d.verify(ctx, t.fleet, before)
}

func (d *deployed) measure(ctx context.Context, t *trial, name string, run func(*report.Phase) error) error {
	d.progressf("%s: %s", d.target.Server.Server, name)
	cpu, _, err := d.usage(ctx)
	if err != nil {
		return err
	}
	p := report.Phase{Name: name, Unmetered: d.target.Metrics == ""}
	began := t.meter.begin()
	if err := run(&p); err != nil {
		return err
	}
	ended := t.meter.read()
	addTraffic(&p, t.fleet.TakeTraffic())
	p.Seconds, p.FleetCPUSeconds = round(ended.at.Sub(began.at).Seconds()), round((ended.fleet - began.fleet).Seconds())
	// The server's CPU is another machine's, so it is left out of this.
	p.FindBottlenecks(runtime.GOMAXPROCS(0))
	total, resident, err := d.usage(ctx)
	if err != nil {
		return err
	} else if total < cpu {
		return fmt.Errorf("the CPU time at %s went back: the server restarted, or that address leads to several", d.target.Metrics)
	}
	p.CPUSeconds, p.ResidentMiB = round(total-cpu), inMiB(int64(resident))
	d.result.Phases = append(d.result.Phases, p)
	return nil
}

func (d *deployed) watch(ctx context.Context, f *fleet.Fleet, p *report.Phase) error {
	f.Observe()
	for end := time.Now().Add(d.target.Watch); time.Now().Before(end); {
		if !pause.For(ctx, min(time.Second, time.Until(end))) {
			return context.Cause(ctx)
		} else if f.Noted() > maxReceipts {
			return fmt.Errorf("the proxies have had over %d changes in all, too many to time: use fewer, or a shorter --duration", maxReceipts)
		}
	}
	var lags report.Histogram
	f.Lags(lags.Add)
	p.Latency = lags.Summary()
	return nil
}

// verify checks that each proxy of a fleet that has disconnected holds every
// address that is the same now as before it connected.
func (d *deployed) verify(ctx context.Context, f *fleet.Fleet, before []client.Resource) error {
	after, err := d.fetch(ctx)
	if err != nil {
		return err
	}
	was := map[string]proto.Message{}
	for _, r := range before {
		if r.Type() == client.Address && !plan.IsNodeLocal(r.Workload) {
			was[r.Name] = r.Message()
		}
	}
	var lasting []plan.ID
	for _, r := range after {
		if id, ok := d.plan.Find(cache.Address, r.Name); ok && proto.Equal(was[r.Name], r.Message()) {
			lasting = append(lasting, id)
		}
	}
	once, cancel := context.WithCancel(ctx)
	cancel()
	return f.Await(once, fleet.Has(lasting))
}
