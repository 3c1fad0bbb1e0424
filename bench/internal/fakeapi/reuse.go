package fakeapi

import (
	"context"
	"fmt"
	"net/http"
	"slices"

	"k8s.io/client-go/rest"

	"github.com/ambit-mesh/ambit/internal/lab/apiserver"
	"github.com/ambit-mesh/ambit/watcher/fact"
)

// Close stops the real API server that the script keeps between Servers, if it has one.
func (s *Script) Close() {
	if s.spare != nil {
		s.spare.server.Close()
		s.spare = nil
	}
}

// edited returns the first version of each object that the script writes to an API server. ok
// says that writing those again undoes the script. An object that is made again would be
// younger, and servers write to the collections of ConfigMaps and ServiceEntries.
func (s *Script) edited() (first []*object, ok bool) {
	initial := map[fact.Key]*object{}
	for _, o := range s.initial {
		if o.kind.Name == fact.KindMesh || o.kind.Name == fact.KindServiceEntry {
			return nil, false
		} else if !s.inMemory(o.kind) {
			initial[o.key] = o
		}
	}
	for _, o := range s.events {
		if s.inMemory(o.kind) {
			continue
		} else if o.deleted || initial[o.key] == nil {
			return nil, false
		}
		first = append(first, initial[o.key])
	}
	slices.SortFunc(first, func(a, b *object) int { return a.version - b.version })
	return slices.Compact(first), true
}

// restore brings an API server that has been used back to the script's initial state.
func (u *upstream) restore(ctx context.Context, script *Script) error {
	config := u.server.Config()
	client, err := rest.HTTPClientFor(config)
	if err != nil {
		return err
	}
	for path := range u.created.Range {
		request, err := http.NewRequestWithContext(ctx, http.MethodDelete, config.Host+path.(string), nil)
		if err != nil {
			return err
		}
		response, err := client.Do(request)
		if err != nil {
			return err
		}
		// A review is created too, and is not kept.
		if response.Body.Close(); response.StatusCode != http.StatusOK && response.StatusCode != http.StatusMethodNotAllowed {
			return fmt.Errorf("cannot empty %s: %s", path, response.Status)
		}
	}
	first, _ := script.edited()
	return apiserver.Each(first, func(o *object) error { return u.write(ctx, o) })
}
