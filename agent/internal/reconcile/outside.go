package reconcile

import (
	"cmp"
	"context"
	"slices"
	"sync"

	"github.com/ambit-mesh/ambit/agent/internal/state"
)

// outsideList is the stored list of pods outside the mesh, which the plugin lets start while the agent is down.
type outsideList struct {
	changed chan struct{}

	mu sync.Mutex
	// saved is nil until it has been written.
	saved []state.Name
	// unreadable says that an earlier agent's list could not be read.
	unreadable bool
}

func (v summary) outside() bool {
	return v.desired != nil && v.desired.GetMode() == none && !v.desired.GetHostNetwork() && !v.unverified
}

func (r *Reconciler) saveOutsideOnChange(ctx context.Context) {
	for {
		select {
		case <-r.outside.changed:
			r.saveOutside()
		case <-ctx.Done():
			return
		}
	}
}

func (r *Reconciler) saveOutside() {
	r.outside.mu.Lock()
	defer r.outside.mu.Unlock()
	if r.outside.unreadable && !r.serverHasListed() {
		return // what would replace it is incomplete
	}
	names := []state.Name{}
	r.mu.Lock()
	for _, p := range r.pods {
		if e := p.summary.desired; p.summary.outside() && p.fromServer.GetMode() == none {
			names = append(names, state.Name{UID: p.uid, Namespace: e.GetNamespace(), Name: e.GetName()})
		}
	}
	r.mu.Unlock()
	slices.SortFunc(names, func(a, b state.Name) int { return cmp.Compare(a.UID, b.UID) })
	if r.outside.saved != nil && slices.Equal(names, r.outside.saved) {
		return
	}
	if err := r.Store.SaveOutside(names); err != nil {
		r.Log.Warn("cannot record the pods outside the mesh, so they will wait if the agent is down", "error", err)
		names = nil
	}
	r.outside.saved = names
}
