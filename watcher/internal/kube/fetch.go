package kube

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/ambit-mesh/ambit/watcher/fact"
	"github.com/ambit-mesh/ambit/watcher/internal/store"
)

// Fetch reads one object as the API server has it now. It is a consistent list by
// name, so it needs no permission that the watch does not.
func (s *Source) Fetch(ctx context.Context, key fact.Key) (item store.Item, exists bool, err error) {
	item.Key = key
	i := slices.IndexFunc(s.informers, func(inf *informer) bool { return inf.kind.Name == key.Kind })
	if i < 0 {
		return item, false, fmt.Errorf("ambit does not read the kind %q", key.Kind)
	}
	inf, version := s.informers[i], "v1"
	if inf.kind.IsCRD() {
		finder := crdFinder{kind: inf.kind, api: s.api}
		if version, err = finder.discover(ctx); err != nil {
			return item, false, err
		} else if version == "" {
			return item, false, fmt.Errorf("the API server does not offer %s", inf.kind)
		}
	}
	body, err := fetch(ctx, probeTimeout, s.api.get(inf.kind.Path(version, key.Namespace)).Param("fieldSelector", byName(key.Name)))
	if err != nil {
		return item, false, err
	}
	_, err = inf.decodePage(body, func(obj runtime.Object) { item, exists = inf.read(obj).item, true })
	return item, exists, err
}

func byName(name string) string {
	return fields.OneTermEqualSelector(metav1.ObjectNameField, name).String()
}

// Injectors returns what it could read, even with an error.
func (s *Source) Injectors(ctx context.Context) (found []fact.Injector, err error) {
	services, serviceErr := s.listInjectors(ctx, fact.KindService, "/api/v1/services", pageTimeout)
	webhooks, webhookErr := s.listWebhooks(ctx)
	for _, item := range append(services, webhooks...) {
		if in := item.Noted().Injector; in != nil {
			found = append(found, *in)
		}
	}
	return found, errors.Join(serviceErr, webhookErr)
}

func (s *Source) listWebhooks(ctx context.Context) ([]store.Item, error) {
	return s.listInjectors(ctx, store.KindWebhooks, "/apis/admissionregistration.k8s.io/v1/mutatingwebhookconfigurations", probeTimeout)
}

func (s *Source) listInjectors(ctx context.Context, kind fact.Kind, path string, timeout time.Duration) (items []store.Item, err error) {
	body, err := fetch(ctx, timeout, s.api.get(path).SetHeader("Accept", runtime.ContentTypeJSON).Param("labelSelector", fact.LabelRevision))
	var list struct {
		Items []struct {
			Metadata struct {
				Namespace, Name string
				Labels          map[string]string
			}
			Webhooks []struct{ Name string }
		}
	}
	if err == nil {
		err = json.Unmarshal(body, &list)
	}
	if err != nil {
		return nil, fmt.Errorf("cannot list each %s: %w", kind, err)
	}
	for _, o := range list.Items {
		var webhooks []string
		for _, w := range o.Webhooks {
			webhooks = append(webhooks, w.Name)
		}
		key := fact.Key{Kind: kind, Namespace: o.Metadata.Namespace, Name: o.Metadata.Name}
		items = append(items, store.InjectorItem(key, o.Metadata.Labels, webhooks))
	}
	return items, nil
}
