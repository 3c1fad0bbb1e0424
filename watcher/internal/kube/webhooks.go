package kube

import (
	"context"
	"fmt"
	"sync"

	"github.com/ambit-mesh/ambit/internal/base/pause"
)

// webhooks is the state of polling the MutatingWebhookConfigurations, which show
// Istio's revisions and tags. The permission to list them is optional.
type webhooks struct {
	// mu is held during a list, so that an older one never follows a newer.
	mu             sync.Mutex
	listed, warned bool
}

// syncWebhooks lists them into the store. A failed list never drops known ones, since
// that could put another revision's ALLOW in force. A refusal is not an error.
func (s *Source) syncWebhooks(ctx context.Context) error {
	w := &s.webhooks
	w.mu.Lock()
	defer w.mu.Unlock()
	items, err := s.listWebhooks(ctx)
	if err == nil {
		w.listed, w.warned = true, false
	}
	if err == nil || !w.listed {
		s.store.ReplaceWebhooks(items, !w.listed)
	}
	if !refused(err) {
		return err
	}
	if w.listed && !w.warned {
		w.warned = true
		s.opts.Log.Warn("may not list the webhook configurations; the last known revisions and tags stay in force", "error", err)
	}
	return nil
}

// awaitWebhooks returns false if ctx ends first. It waits for an answer from the API
// server only if that could change what is served.
func (s *Source) awaitWebhooks(ctx context.Context) bool {
	for {
		err := s.syncWebhooks(ctx)
		if err == nil || !s.store.NeedsInjectors() {
			return ctx.Err() == nil
		}
		s.mu.Lock()
		s.starting = fmt.Errorf("waiting for the revisions and tags that label some objects: %w", err)
		s.mu.Unlock()
		if !pause.For(ctx, pollInterval) {
			return false
		}
	}
}

// pollWebhooks runs until ctx ends. They are few, and a watch would need a further permission.
func (s *Source) pollWebhooks(ctx context.Context) {
	for pause.For(ctx, pollInterval) {
		_ = s.syncWebhooks(ctx) // the next list corrects it
	}
}
