package replica

import (
	"context"
	"log/slog"
	"sync"
	"time"

	"github.com/ambit-mesh/ambit/cache"
	"github.com/ambit-mesh/ambit/internal/replica/admin"
	"github.com/ambit-mesh/ambit/internal/replica/telemetry"
	"github.com/ambit-mesh/ambit/pushgen"
	"github.com/ambit-mesh/ambit/watcher"
	"github.com/ambit-mesh/ambit/watcher/fact"
)

// A Pipeline carries a watcher's batches through pushgen into a cache.
type Pipeline struct {
	Watcher *watcher.Watcher
	Cache   *cache.Cache
	log     *slog.Logger

	telemetry *telemetry.Recorder
	synced    chan struct{}

	// mu is held from a batch's first fact until its commit, so whoever holds it
	// sees a generator and a cache that agree.
	mu      sync.Mutex
	gen     *pushgen.Generator
	history admin.History
}

func newPipeline(w *watcher.Watcher, config Config, log *slog.Logger) *Pipeline {
	return &Pipeline{Watcher: w, Cache: cache.New(config.Cache), log: log, gen: pushgen.New(config.Pushgen), synced: make(chan struct{})}
}

func (p *Pipeline) run(ctx context.Context) error {
	start, first := time.Now(), true
	return p.Watcher.Run(ctx, func(batch watcher.Batch) {
		started := time.Now()
		p.mu.Lock()
		p.history.Before(p.gen, batch.Changes)
		result := p.gen.Apply(batch.Changes)
		commit := p.Cache.CommitTimed(result.Changes, batch.Observed, started)
		p.history.After(p.gen, batch.Changes, commit)
		p.mu.Unlock()
		if !first {
			p.telemetry.Committed(batch, result.Built.Workloads, commit)
		}

		for _, f := range result.Findings {
			p.logFinding(f)
		}
		if first {
			first = false
			close(p.synced)
			p.log.Info("ready", "workloads", result.Built.Workloads, "services", result.Built.Services,
				"policies", result.Built.Policies, "took", time.Since(start).Round(time.Millisecond))
		}
	})
}

func (p *Pipeline) logFinding(f fact.Finding) {
	p.log.Warn("finding", "code", f.Code, "object", f.Object, "effect", f.Effect, "fix", f.Fix)
}

// Synced is closed once the first state is in the cache.
func (p *Pipeline) Synced() <-chan struct{} { return p.synced }

// Findings returns the current findings.
func (p *Pipeline) Findings() []fact.Finding {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.gen.FindingsInEffect()
}
