package kube

import (
	"context"
	"sync"

	"github.com/ambit-mesh/ambit/internal/base/pause"
)

// webhookDoubts is how many lists in a row must fail, with the API server ready,
// before the last known webhook configurations stop counting. One that has just
// started refuses everything for a moment.
const webhookDoubts = 3

// webhooks is what a Source knows of the webhook configurations, which show Istio's
// revisions and tags. Reading them is optional, so no failure makes ambit unready.
type webhooks struct {
	// mu is held during a list, so that an older one never follows a newer.
	mu       sync.Mutex
	known    bool
	failures int
}

// read lists them into the source's store. It fails only while the store keeps
// ones that may be out of date.
func (w *webhooks) read(ctx context.Context, s *Source) error {
	w.mu.Lock()
	defer w.mu.Unlock()
	items, err := s.listWebhooks(ctx)
	if err != nil && ctx.Err() != nil {
		return err
	} else if err != nil && w.known {
		if away := s.api.ready(ctx); away != nil && !refused(away) {
			w.failures = 0
			return err
		} else if w.failures++; w.failures < webhookDoubts {
			return err
		}
		s.opts.Log.Warn("revisions and tags are known from Services alone", "error", err)
	}
	w.known, w.failures = err == nil, 0
	s.store.ReplaceWebhooks(items, !w.known)
	return nil
}

// follow lists them again and again until ctx ends. They are few, and a watch would
// need a further permission.
func (w *webhooks) follow(ctx context.Context, s *Source) {
	for pause.For(ctx, pollInterval) {
		_ = w.read(ctx, s) // the next list corrects it
	}
}
