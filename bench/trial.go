package bench

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"sync"
	"time"

	"github.com/ambit-mesh/ambit/bench/churn"
	"github.com/ambit-mesh/ambit/bench/internal/fakeapi"
	"github.com/ambit-mesh/ambit/bench/internal/fleet"
	"github.com/ambit-mesh/ambit/bench/internal/plan"
	"github.com/ambit-mesh/ambit/bench/internal/proc"
	"github.com/ambit-mesh/ambit/bench/internal/report"
	"github.com/ambit-mesh/ambit/internal/base/pause"
	"github.com/ambit-mesh/ambit/internal/lab/apiserver"
)

// heartbeat is how often a long phase says that it is still going.
const heartbeat = 10 * time.Second

// A trial is the run of one server.
type trial struct {
	*Bench
	result  report.Server
	logName string

	api   *fakeapi.Server
	fleet *fleet.Fleet
	meter meter
	// played is the last event that has been played.
	played plan.Event
	// aloneMiB is the server's resident memory just before the remotes joined, or zero.
	aloneMiB float64
}

func (t *trial) run(ctx context.Context) (err error) {
	ctx, fail := context.WithCancelCause(ctx)
	defer fail(nil)
	dir, err := os.MkdirTemp("", "ambit-bench-")
	if err != nil {
		return err
	}
	defer os.RemoveAll(dir)
	name, kubeconfig := t.result.Name, filepath.Join(dir, "kubeconfig")
	if t.config.APIServer {
		t.progressf("%s: loading the API server", name)
	}
	if t.api, err = fakeapi.Start(ctx, t.encoded, fail); err != nil {
		return err
	}
	defer t.api.Close()
	if err := apiserver.WriteKubeconfig(kubeconfig, t.api.Config()); err != nil {
		return err
	}

	config := fleet.Config{Style: t.styleOf(name), Barrier: t.barrier, Fail: fail}
	if t.config.TLS {
		config.TLS, config.Token = clientTLS(), fakeapi.Token
	}

	began := t.meter.begin()
	server, addr, err := t.launch(name, kubeconfig, dir)
	if err != nil {
		return err
	}
	t.meter.pid, t.meter.launched, t.played = server.PID(), began.at, plan.Initial
	var watching sync.WaitGroup
	watching.Go(func() { fail(t.meter.watch(ctx)) })
	defer func() {
		fail(nil)
		watching.Wait()
		t.result.Samples = t.meter.samples
		log := server.Log()
		server.Stop()
		if errors.Is(err, errExited) {
			err = fmt.Errorf("%w; its log ends:\n%s", err, strings.TrimSpace(log[max(0, len(log)-2048):]))
		}
		if t.config.LogDir != "" {
			err = errors.Join(err, os.WriteFile(filepath.Join(t.config.LogDir, t.logName), []byte(log), 0o644))
		}
	}()

	if config.Addr = addr; t.config.APIServer {
		config.Ignore = ownService
	}
	return t.runPhases(ctx, config, began)
}

func (t *trial) runPhases(ctx context.Context, config fleet.Config, launched reading) error {
	// The first proxy does not back off, which would add up to as much again to the start.
	probe := config
	probe.Proxies, probe.Eager = 1, true
	t.fleet = fleet.New(t.plan, probe)
	err := t.measure(phaseStart, func(p *report.Phase) error { return t.connect(ctx, p, launched, fleet.WithVersions) })
	t.fleet.Disconnect()
	if err != nil || t.onlyStarts() {
		return err
	}

	config.Proxies, config.OnDemand, config.Agents, config.Slow = t.workload.Proxies, t.workload.OnDemand, t.workload.Agents, t.workload.SlowShare
	t.fleet = t.fleet.Successor(config)
	defer t.fleet.Disconnect()
	if err := t.measure(phaseConnect, func(p *report.Phase) error { return t.connect(ctx, p, t.meter.begin(), fleet.WithVersions) }); err != nil {
		return err
	}
	for i := range t.phases {
		script, play := &t.phases[i], t.play
		if t.config.TLS && script.name == phaseCertificates {
			play = t.certify
		}
		if err := t.measure(script.name, func(p *report.Phase) error { return play(ctx, p, script) }); err != nil {
			return err
		}
	}
	if !t.measures(phaseReconnect) {
		if err := t.await(ctx, fleet.HoldsAll(t.played)); err != nil {
			return err
		}
	}
	if err := t.reconnect(ctx, phaseReconnect, fleet.WithVersions); err != nil {
		return err
	}
	return t.reconnect(ctx, phaseResend, fleet.NamesOnly)
}

// reconnect is a phase in which all clients drop and return at once. It is left out unless it is measured.
func (t *trial) reconnect(ctx context.Context, name string, release fleet.Release) error {
	if !t.measures(name) {
		return nil
	}
	return t.measure(name, func(p *report.Phase) error {
		began := t.meter.begin()
		t.fleet.Disconnect()
		return t.connect(ctx, p, began, release)
	})
}

// measure runs one phase, shows its progress, and keeps its result if that is wanted.
func (t *trial) measure(name string, run func(*report.Phase) error) error {
	p, began := report.Phase{Name: name}, time.Now()
	t.progressf("%s: %s", t.result.Name, name)
	done := make(chan error)
	go func() { done <- run(&p) }()
	for {
		select {
		case <-time.After(heartbeat):
			t.progressf("%s: %s, %v so far", t.result.Name, name, time.Since(began).Round(time.Second))
		case err := <-done:
			if err != nil {
				return fmt.Errorf("in phase %s, %w", name, err)
			}
			if t.measures(name) {
				p.FindBottlenecks(runtime.GOMAXPROCS(0))
				t.result.Phases = append(t.result.Phases, p)
			}
			return nil
		}
	}
}

// await waits until every client passes each check.
func (t *trial) await(ctx context.Context, checks ...fleet.Check) error {
	waiting, cancel := context.WithTimeout(ctx, t.config.Timeout)
	defer cancel()
	for _, check := range checks {
		if err := t.fleet.Await(waiting, check); ctx.Err() != nil {
			return context.Cause(ctx)
		} else if err != nil {
			return fmt.Errorf("after %v %w", t.config.Timeout, err)
		}
	}
	return nil
}

// connect connects the fleet with what it holds, and lasts until it has everything.
func (t *trial) connect(ctx context.Context, p *report.Phase, began reading, release fleet.Release) error {
	t.fleet.TakeTraffic()
	t.fleet.Connect(ctx, release)
	if err := t.await(ctx, fleet.Answered()); err != nil {
		return err
	}
	delivered := t.meter.read()
	if release == fleet.NamesOnly {
		// Clients hold the right things already, so only the server's silence shows that it has sent them again.
		t.meter.awaitIdle(ctx)
	}
	if err := t.await(ctx, fleet.HoldsAll(t.played)); err != nil {
		return err
	}
	// What comes after this changes nothing, so it adds to the bytes but not to the time.
	traffic := t.fleet.TakeTraffic()
	p.Seconds = round((time.Since(began.at) - (t.fleet.Now() - traffic.Last)).Seconds())
	err := t.meter.close(ctx, p, began, delivered)
	addTraffic(p, traffic)
	addTraffic(p, t.fleet.TakeTraffic())
	if p.Name == phaseStart {
		p.Retries, p.RetryCause = 0, "" // they only poll for the server
	}
	return err
}

func addTraffic(p *report.Phase, t fleet.Traffic) {
	p.Bytes, p.Pushes, p.Retries = p.Bytes+t.Bytes, p.Pushes+t.Pushes, p.Retries+t.Retries
	p.RetryCause = cmp.Or(p.RetryCause, t.Cause)
}

// play plays a phase of the script, and lasts until its events have done all their work.
func (t *trial) play(ctx context.Context, p *report.Phase, script *phase) error {
	return t.playBeside(ctx, p, script, func() (stop func()) { return func() {} })
}

// playBeside is play with another load, which runs until the last event has been played.
func (t *trial) playBeside(ctx context.Context, p *report.Phase, script *phase, load func() (stop func())) error {
	barrier := script.barrier()
	due, begun := make([]time.Duration, len(script.at)), make([]time.Duration, len(script.at))
	t.fleet.Record(script.first, barrier)
	if usage, err := proc.Read(t.meter.pid); err == nil && script.name == churn.PhaseJoin {
		t.aloneMiB = inMiB(usage.Resident)
	}
	began := t.meter.begin()
	stopLoad := load()
	defer stopLoad()
	start := t.fleet.Now()
	for i, at := range script.at {
		e := script.first + plan.Event(i)
		if due[i] = start + at; script.settle > 0 {
			due[i] = t.fleet.Now() + script.settle
		}
		if !sleepUntil(ctx, t.fleet, due[i]) {
			return context.Cause(ctx)
		}
		t.api.Play(int(e), func() { begun[i] = t.fleet.Now() })
		if script.settle > 0 {
			t.api.Flush()
			if err := t.await(ctx, fleet.HoldsChanges(e, e)); err != nil {
				return err
			}
		}
	}
	stopLoad()
	t.api.Flush()
	t.api.Play(int(barrier), func() {})
	t.played = barrier
	if err := t.await(ctx, fleet.HoldsChanges(barrier, barrier)); err != nil {
		return err
	}
	delivered := t.meter.read()
	// Checking takes CPU, so the server first gets to finish without that.
	t.meter.awaitIdle(ctx)
	if err := t.await(ctx, fleet.HoldsChanges(script.first, barrier)); err != nil {
		return err
	}
	if err := t.meter.close(ctx, p, began, delivered); err != nil {
		return err
	}
	if err := t.await(ctx, fleet.HoldsReceived(barrier)); err != nil {
		return err
	}
	if t.aloneMiB > 0 {
		p.PerRemoteMiB = round(max(0, p.ResidentMiB-t.aloneMiB) / float64(t.workload.Remotes))
	}
	traffic := t.fleet.TakeTraffic()
	addTraffic(p, traffic)
	p.Events, p.Seconds = len(due), round(max(delivered.at.Sub(began.at), traffic.Last-start).Seconds())
	return t.addLatencies(p, script, due, begun)
}

// sleepUntil leaves the last stretch to the kernel, because Go's timers are up to
// a millisecond late, and that would count as the server's latency.
func sleepUntil(ctx context.Context, clock *fleet.Fleet, due time.Duration) bool {
	const timerSlack = 2 * time.Millisecond
	if !pause.For(ctx, due-clock.Now()-timerSlack) {
		return false
	}
	proc.Nap(due - clock.Now())
	return true
}

func (t *trial) addLatencies(p *report.Phase, script *phase, due, begun []time.Duration) error {
	var all, home, agents, lateness report.Histogram
	unknown, example := t.fleet.Deliveries(script.first, due, func(d fleet.Delivery) {
		if d.Role == plan.Agent {
			agents.Add(d.Latency)
		} else if all.Add(d.Latency); d.Home >= 0 {
			home.Add(d.Home)
		}
	})
	if unknown > 0 && !t.mayReorder(script) {
		return errors.New(example)
	}
	for i := range due {
		lateness.Add(begun[i] - due[i])
	}
	p.Latency, p.Home, p.Agents, p.Lateness, p.Transient = all.Summary(), home.Summary(), agents.Summary(), lateness.Summary(), unknown
	return nil
}
