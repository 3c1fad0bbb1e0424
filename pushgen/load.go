package pushgen

import (
	"cmp"
	"context"
	"slices"

	"github.com/ambit-mesh/ambit/cache"
	"github.com/ambit-mesh/ambit/watcher/fact"
)

// loadOrder has the kinds that come after all others, so that a later batch rebuilds little.
var loadOrder = []fact.Kind{
	fact.KindPeerAuthentication, fact.KindAuthorizationPolicy, fact.KindService, fact.KindServiceEntry,
	fact.KindWorkloadEntry, fact.KindPod, fact.KindEndpointSlice,
}

// Load is Apply for the facts of a whole cluster, which it reorders. It streams them in batches, and
// stops when ctx ends. A later batch may change or remove what an earlier one gave to emit.
func (g *Generator) Load(ctx context.Context, facts []fact.Change, emit func([]cache.Change)) error {
	const minBatch, maxBatches = 256, 128
	slices.SortFunc(facts, func(a, b fact.Change) int {
		if a.Key.Kind == b.Key.Kind {
			return 0
		}
		return cmp.Compare(slices.Index(loadOrder, a.Key.Kind), slices.Index(loadOrder, b.Key.Kind))
	})
	for batch := range slices.Chunk(facts, max(minBatch, len(facts)/maxBatches)) {
		if err := ctx.Err(); err != nil {
			return err
		}
		g.Stream(batch, emit)
	}
	return nil
}

// Stream is Apply for a caller that keeps no resource: each goes to emit as it is built, and none into
// the Result. A later one may replace an earlier. emit must not keep the slice.
func (g *Generator) Stream(changes []fact.Change, emit func([]cache.Change)) Result {
	g.sink = emit
	defer func() { g.sink = nil }()
	return g.Apply(changes)
}
