package replica

import (
	"context"
	"time"

	ambitv1 "github.com/ambit-mesh/ambit/proto/ambit/v1"
	"github.com/ambit-mesh/ambit/watcher"
	"github.com/ambit-mesh/ambit/watcher/fact"
)

// runPipeline carries the watcher's batches through pushgen into the cache.
func (r *Replica) runPipeline(ctx context.Context) error {
	start, first := time.Now(), true
	return r.Watcher.Run(ctx, func(batch watcher.Batch) {
		started := time.Now()
		r.mu.Lock()
		r.history.Before(r.gen, batch.Changes)
		result := r.gen.Apply(batch.Changes)
		if r.remotes != nil && !first {
			r.remotes.beforeCommit(result, batch)
		}
		commit := r.Cache.CommitTimed(result.Changes, batch.Observed, started)
		r.history.After(r.gen, batch.Changes, commit)
		r.mu.Unlock()
		if r.Controllers != nil {
			r.Controllers.Applied(batch.Changes, result.Rebuilt)
		}
		if !first {
			r.Telemetry.Committed(batch, result.Built.Workloads, commit)
		}

		for _, f := range result.Findings {
			r.logFinding(f)
		}
		if first {
			first = false
			close(r.synced)
			r.log.Info("ready", "workloads", result.Built.Workloads, "services", result.Built.Services,
				"policies", result.Built.Policies, "took", time.Since(start).Round(time.Millisecond))
		}
	})
}

// Synced is closed once the first state is in the cache.
func (r *Replica) Synced() <-chan struct{} { return r.synced }

// Pod returns the unfinished pod that a reference means, or nil.
func (r *Replica) Pod(ref fact.PodRef) *fact.Pod {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.gen.Pod(ref)
}

// NodeRuns reports whether a node has an unfinished pod with this service account. cluster is
// the ID of a remote one, or "".
func (r *Replica) NodeRuns(ctx context.Context, cluster, node, namespace, account string) bool {
	if cluster != "" {
		return r.remotes.nodeRuns(ctx, cluster, node, namespace, account)
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.gen.NodeRuns("", node, namespace, account)
}

func (r *Replica) nodes() []*ambitv1.Node {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.gen.Nodes()
}

// TrustDomain returns the mesh's trust domain, or "" before the first state.
func (r *Replica) TrustDomain() string {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.Cache.Stats().Revision == 0 {
		return ""
	}
	return r.gen.TrustDomain()
}
