package replica

import (
	"context"
	"time"

	"github.com/ambit-mesh/ambit/internal/base/pause"
	"github.com/ambit-mesh/ambit/watcher/fact"
)

// releaseFindings returns what the oldest connected proxy is not given or does not enforce.
func (r *Replica) releaseFindings() []fact.Finding {
	oldest := r.Server.OldestRelease()
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.gen.FindingsFor(oldest)
}

// logReleaseFindings logs each when it appears, until ctx ends. No batch raises
// them, since they come and go with the proxies.
func (r *Replica) logReleaseFindings(ctx context.Context) {
	var logged map[fact.Finding]bool
	for pause.For(ctx, time.Second) {
		current := map[fact.Finding]bool{}
		for _, f := range r.releaseFindings() {
			if current[f] = true; !logged[f] {
				r.logFinding(f)
			}
		}
		logged = current
	}
}
