package bench

import (
	"context"
	"errors"
	"math"
	"os"
	"runtime"
	"sync"
	"time"

	"github.com/ambit-mesh/ambit/bench/internal/proc"
	"github.com/ambit-mesh/ambit/bench/internal/report"
	"github.com/ambit-mesh/ambit/internal/base/pause"
)

const (
	sampleInterval = 100 * time.Millisecond
	// maxSamples bounds a server's samples. Beyond it they are thinned to half.
	maxSamples = 600
	// A server is idle when it takes less than idleShare of a core for idleWindow.
	// One that never is gets maxIdleWait.
	idleShare   = 0.05
	idleWindow  = 100 * time.Millisecond
	maxIdleWait = 30 * time.Second
)

var errExited = errors.New("the server exited")

// A meter watches what a server's process uses.
type meter struct {
	pid      int
	launched time.Time

	mu      sync.Mutex
	samples []report.Sample
	peak    int64 // of the samples of this phase, for systems that keep none
}

func round(v float64) float64   { return math.Round(v*1e4) / 1e4 }
func inMiB(bytes int64) float64 { return math.Round(float64(bytes)/(1<<20)*10) / 10 }

// watch takes samples until ctx ends or the server exits.
func (m *meter) watch(ctx context.Context) error {
	for tick, every := 0, 1; ; tick++ {
		usage, err := proc.Read(m.pid)
		if err != nil {
			return errExited
		}
		m.mu.Lock()
		if m.peak = max(m.peak, usage.Resident); tick%every == 0 {
			m.samples = append(m.samples, report.Sample{
				Seconds: round(time.Since(m.launched).Seconds()), CPUSeconds: round(usage.CPU.Seconds()), ResidentMiB: inMiB(usage.Resident),
			})
		}
		if len(m.samples) == maxSamples {
			for i := range maxSamples / 2 {
				m.samples[i] = m.samples[2*i]
			}
			m.samples, every = m.samples[:maxSamples/2], 2*every
		}
		m.mu.Unlock()
		if !pause.For(ctx, sampleInterval) {
			return nil
		}
	}
}

// A reading is the CPU clocks at one time.
type reading struct {
	at                     time.Time
	server, fleet, machine time.Duration
}

// read leaves out a server that has exited, which watch reports.
func (m *meter) read() reading {
	own, _ := proc.Read(os.Getpid())
	r := reading{fleet: own.CPU, machine: proc.MachineCPU()}
	if m.pid != 0 {
		server, _ := proc.Read(m.pid)
		r.server = server.CPU
	}
	r.at = time.Now()
	return r
}

func (m *meter) awaitIdle(ctx context.Context) {
	last := m.read()
	for deadline := last.at.Add(maxIdleWait); last.at.Before(deadline) && pause.For(ctx, idleWindow); {
		now := m.read()
		if float64(now.server-last.server) < idleShare*float64(now.at.Sub(last.at)) {
			return
		}
		last = now
	}
}

// close fills in a phase's usage. The fleet's and the machine's run until the
// phase was delivered, and the server's until it has gone idle after that.
func (m *meter) close(ctx context.Context, p *report.Phase, began, delivered reading) error {
	m.awaitIdle(ctx)
	usage, err := proc.Read(m.pid)
	if err != nil {
		return errExited
	}
	proc.ResetPeak(m.pid)
	m.mu.Lock()
	peak := max(m.peak, usage.Peak, usage.Resident)
	m.peak = 0
	m.mu.Unlock()

	fleet := delivered.fleet - began.fleet
	other := delivered.machine - began.machine - fleet - (delivered.server - began.server)
	p.BeganSeconds = round(max(0, began.at.Sub(m.launched).Seconds()))
	p.CPUSeconds, p.FleetCPUSeconds, p.OtherCPUSeconds = round((usage.CPU - began.server).Seconds()), round(fleet.Seconds()), round(max(0, other.Seconds()))
	p.ResidentMiB, p.PeakMiB = inMiB(usage.Resident), inMiB(peak)
	return context.Cause(ctx)
}

// begin starts a phase, with no collection of our own garbage near.
func (m *meter) begin() reading {
	runtime.GC()
	return m.read()
}
