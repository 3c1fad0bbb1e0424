package replica

import (
	"cmp"
	"context"
	"time"

	"github.com/ambit-mesh/ambit/watcher/fact"
)

// controllersView is a replica as a controllers.Mesh.
type controllersView struct{ *Replica }

func (v controllersView) Current() error {
	return cmp.Or(v.Server.Ready(), v.Watcher.Unconfirmed())
}

func (v controllersView) Confirm(ctx context.Context, since time.Time) error {
	return v.Watcher.Confirm(ctx, since)
}

func (v controllersView) Conditions(key fact.Key) ([]fact.StatusCondition, bool) {
	v.mu.Lock()
	defer v.mu.Unlock()
	return v.gen.Conditions(key)
}

func (v controllersView) Discovers(namespace string) bool {
	v.mu.Lock()
	defer v.mu.Unlock()
	return v.gen.Discovers(namespace)
}
