package manifest

import (
	"context"

	"go.yaml.in/yaml/v3"

	"github.com/ambit-mesh/ambit/watcher/fact"
	"github.com/ambit-mesh/ambit/watcher/internal/store"
)

// reread reads the whole tree afresh, for one caller at a time.
func (s *Source) reread(ctx context.Context) (*Source, error) {
	s.rereading.Lock()
	defer s.rereading.Unlock()
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	return Open(s.root, s.reader, store.New(), s.log)
}

// Fetch reads one object as the files have it now. Any broken file is an error,
// since the object may be in it.
func (s *Source) Fetch(ctx context.Context, key fact.Key) (item store.Item, exists bool, err error) {
	fresh, err := s.reread(ctx)
	if err != nil || fresh.published[key] == nil {
		return store.Item{Key: key}, false, err
	}
	return fresh.published[key].Item, true, nil
}

// Injectors reads them from the files as they are now.
func (s *Source) Injectors(ctx context.Context) (found []store.Injector, err error) {
	fresh, err := s.reread(ctx)
	if err != nil {
		return nil, err
	}
	for _, f := range fresh.files {
		if f.good != nil {
			found = append(found, f.good.injectors...)
		}
	}
	return found, nil
}

func (c *content) noteInjector(n *yaml.Node, t typeMeta) {
	if t != (typeMeta{"v1", "Service"}) && t.kind != "MutatingWebhookConfiguration" {
		return
	}
	var webhooks []string
	if list := lookup(n, "webhooks"); list != nil {
		for _, w := range list.Content {
			webhooks = append(webhooks, textAt(w, "name"))
		}
	}
	label := func(key string) string { return textAt(n, "metadata", "labels", key) }
	if in, ok := store.ReadInjector(t.kind, textAt(n, "metadata", "name"), label, webhooks); ok {
		c.injectors = append(c.injectors, in)
	}
}
