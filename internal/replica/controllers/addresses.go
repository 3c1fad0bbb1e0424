package controllers

import (
	"context"
	"encoding/json"

	"github.com/ambit-mesh/ambit/internal/base/kubeapi"
	"github.com/ambit-mesh/ambit/watcher/fact"
)

func (c *Controllers) entries() []fact.Key {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.book.oldestFirst()
}

// A statusPatch fails unless the object still has the version.
type statusPatch[T any] struct {
	APIVersion string    `json:"apiVersion,omitempty"`
	Kind       fact.Kind `json:"kind,omitempty"`
	Metadata   struct {
		ResourceVersion string `json:"resourceVersion"`
	} `json:"metadata"`
	Status T `json:"status"`
}

func (c *Controllers) syncAddresses(ctx context.Context, t *term, key fact.Key) error {
	// A namespace that has just been labelled may have entries already.
	if err := c.mesh.Confirm(ctx, t.began); err != nil || !c.mesh.Discovers(key.Namespace) {
		return err
	}
	c.mu.Lock()
	rivals := c.book.rivalNamespaces(key)
	c.mu.Unlock()
	for namespace := range rivals {
		rivals[namespace] = c.mesh.Discovers(namespace)
	}

	var patch statusPatch[struct {
		Addresses []fact.HostAddress `json:"addresses"`
	}]
	c.mu.Lock()
	s := c.statuses[key]
	addresses, differ := c.book.plan(key, rivals)
	c.mu.Unlock()
	if !differ {
		return nil
	}
	patch.Metadata.ResourceVersion, patch.Status.Addresses = s.ResourceVersion, addresses
	body, _ := json.Marshal(patch) // only strings
	return t.write(ctx, func() error { return kubeapi.Patch(ctx, c.api, statusPath(key, s)+"?fieldManager=ambit", body) })
}
