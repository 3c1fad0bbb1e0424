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
	return Open(s.root, s.reader, store.New(store.Options{Reader: s.reader}), s.log)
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
func (s *Source) Injectors(ctx context.Context) ([]fact.Injector, error) {
	fresh, err := s.reread(ctx)
	if err != nil {
		return nil, err
	}
	return fresh.store.Injectors(), nil
}

// readWebhooks reads a MutatingWebhookConfiguration, as far as it shows a revision or a tag.
func readWebhooks(n *yaml.Node) store.Item {
	var webhooks []string
	if list := lookup(n, "webhooks"); list != nil {
		for _, w := range list.Content {
			webhooks = append(webhooks, textAt(w, "name"))
		}
	}
	labels := map[string]string{}
	for _, key := range []string{fact.LabelRevision, fact.LabelTag} {
		labels[key] = textAt(n, "metadata", "labels", key)
	}
	return store.InjectorItem(fact.Key{Kind: store.KindWebhooks, Name: textAt(n, "metadata", "name")}, labels, webhooks)
}
