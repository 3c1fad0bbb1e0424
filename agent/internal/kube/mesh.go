package kube

import (
	"context"
	"fmt"
	"log/slog"
	"sync"
	"sync/atomic"

	corev1 "k8s.io/api/core/v1"

	"github.com/ambit-mesh/ambit/agent/internal/state"
	"github.com/ambit-mesh/ambit/watcher/fact"
)

// A MeshConfig reads the mesh ConfigMap, and keeps its last readable text on the
// node. While the ConfigMap is missing or unreadable, that text stands in for it.
// The defaults apply only to a mesh that is not known to have had a ConfigMap.
type MeshConfig struct {
	client *Client
	reader fact.Reader
	store  state.Store
	log    *slog.Logger

	required, unusable atomic.Bool

	mu sync.Mutex
	// last is zero until a text has been read, and saved says that the store has it.
	last  state.Mesh
	saved bool
}

// Require says that the mesh has a ConfigMap, so its absence does not mean the defaults.
func (m *MeshConfig) Require() { m.required.Store(true) }

// Unusable reports whether the ConfigMap was missing or unreadable when it was last needed.
func (m *MeshConfig) Unusable() bool { return m.unusable.Load() }

// Refresh reads the ConfigMap again if it is unusable, or if the kept text leaves
// namespaces out of the mesh: an old copy of that could let a mesh pod start uncaptured.
func (m *MeshConfig) Refresh(ctx context.Context) {
	m.mu.Lock()
	kept, _ := m.kept() // get reports a copy that cannot be read, when it needs one
	m.mu.Unlock()
	if m.Unusable() || kept != nil && len(kept.DiscoverySelectors) > 0 {
		_, _ = m.get(ctx) // a decision that needs it reads it again
	}
}

func (m *MeshConfig) get(ctx context.Context) (*fact.Mesh, error) {
	key := m.reader.MeshKey()
	object, err := get[corev1.ConfigMap](ctx, m.client, objectPath(key.Namespace, "configmaps", key.Name))
	if err != nil {
		return nil, err
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	var read fact.Fact
	if object != nil {
		read, err = m.reader.ReadMesh(object)
	}
	unreadable := err != nil
	// As for the server, a ConfigMap with no text counts as missing.
	problem := fmt.Errorf("the ConfigMap %s/%s is missing or empty", key.Namespace, key.Name)
	if unreadable {
		problem = fmt.Errorf("the ConfigMap %s/%s is unreadable: %w", key.Namespace, key.Name, err)
	} else if mesh, ok := read.(*fact.Mesh); ok {
		m.keep(state.Mesh{Namespace: key.Namespace, Name: key.Name, Text: object.Data["mesh"]})
		m.unusable.Store(false)
		return mesh, nil
	}
	kept, err := m.kept()
	switch {
	case err != nil:
		problem = fmt.Errorf("%w, and the node's copy cannot be read: %w", problem, err)
	case kept == nil && !unreadable && !m.reader.RequireMesh && !m.required.Load():
		m.unusable.Store(false)
		return fact.DefaultMesh(), nil
	}
	if !m.unusable.Swap(true) {
		m.log.Warn("cannot use the mesh ConfigMap", "error", problem, "using_last_good_text", kept != nil)
	}
	if kept == nil {
		return nil, problem
	}
	return kept, nil
}

// keep stores the text. The caller holds m.mu.
func (m *MeshConfig) keep(now state.Mesh) {
	if m.saved && m.last == now {
		return
	}
	err := m.store.SaveMesh(now)
	if m.last, m.saved = now, err == nil; err != nil {
		m.log.Warn("cannot record the mesh configuration", "error", err)
	}
}

// kept returns nil if this ConfigMap was never read on the node. The caller holds m.mu.
func (m *MeshConfig) kept() (_ *fact.Mesh, err error) {
	last := m.last
	if last.Name == "" {
		if last, err = m.store.Mesh(); err != nil {
			return nil, err
		}
	}
	if key := m.reader.MeshKey(); last.Namespace != key.Namespace || last.Name != key.Name {
		return nil, nil
	}
	return fact.ParseMesh(last.Text)
}
