package kubetest

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"reflect"
	"slices"
	"time"

	"sync"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/ambit-mesh/ambit/internal/lab/apiserver"
)

// Sync makes the cluster equal to a whole state. It writes only what differs
// from the state of the last call, and leaves alone objects that it never wrote.
//
// Status goes through the status subresource. Objects that state a
// creationTimestamp are created in that order, in different seconds. A pod with
// a deletionTimestamp is left terminating. An object is deleted and created
// again when an immutable field changes. Namespaces that the objects need are
// created, and those no longer needed are deleted and finalized.
func (c *Cluster) Sync(state []*unstructured.Unstructured) {
	c.t.Helper()
	c.do(func(ctx context.Context) error { return c.synced.sync(ctx, state) })
}

// A syncer remembers what Sync last wrote.
type syncer struct {
	server  *apiserver.Server
	mu      sync.Mutex
	applied map[string]*object // by apiserver.Name
}

func (s *syncer) sync(ctx context.Context, state []*unstructured.Unstructured) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	want, err := s.resolve(ctx, state)
	if err != nil {
		return err
	}
	var gone, goneNamespaces, changed []*object
	for key, old := range s.applied {
		switch o := want[key]; {
		case o == nil && old.isNamespace():
			goneNamespaces = append(goneNamespaces, old)
		case o == nil, !o.age().Equal(old.age()), old.terminating() && !o.terminating():
			gone = append(gone, old)
		case reflect.DeepEqual(o.Object, old.Object):
			want[key] = old
		default:
			o.created = old.created
			changed = append(changed, o)
		}
	}
	// Whatever happens, remember everything that may exist, for the next call.
	maps.Copy(s.applied, want)
	err = s.apply(ctx, want, gone, changed, goneNamespaces)
	if err == nil {
		s.applied = want
	}
	return err
}

// apply deletes before it creates, so that a VIP can change hands.
func (s *syncer) apply(ctx context.Context, want map[string]*object, gone, changed, goneNamespaces []*object) error {
	remove := func(o *object) error { return o.remove(ctx) }
	create := func(o *object) error { return o.create(ctx) }
	if err := apiserver.Each(gone, remove); err != nil {
		return err
	}
	if err := apiserver.Each(changed, func(o *object) error { return o.updateOrRemove(ctx) }); err != nil {
		return err
	}
	var clusterWide, aged, others []*object
	for _, o := range want {
		switch {
		case o.GetNamespace() != "" && !o.age().IsZero():
			aged = append(aged, o)
		case !o.created.IsZero():
		case o.GetNamespace() == "":
			clusterWide = append(clusterWide, o)
		default:
			others = append(others, o)
		}
	}
	if err := apiserver.Each(clusterWide, create); err != nil {
		return err
	}
	if err := createInOrder(ctx, aged); err != nil {
		return err
	}
	if err := apiserver.Each(others, create); err != nil {
		return err
	}
	return apiserver.Each(goneNamespaces, remove)
}

// createInOrder makes real creation times compare as the stated ones do.
func createInOrder(ctx context.Context, objects []*object) error {
	byAge := map[int64][]*object{}
	for _, o := range objects {
		byAge[o.age().Unix()] = append(byAge[o.age().Unix()], o)
	}
	var previous time.Time
	for _, age := range slices.Sorted(maps.Keys(byAge)) {
		peers := byAge[age]
		misplaced := func(o *object) bool { return !o.created.After(previous) || !o.created.Equal(peers[0].created) }
		for attempt := 0; slices.ContainsFunc(peers, misplaced); attempt++ {
			if attempt == 20 {
				return fmt.Errorf("could not create %s and %d others of its age within one second", peers[0], len(peers)-1)
			}
			if err := apiserver.Each(peers, func(o *object) error { return o.remove(ctx) }); err != nil {
				return err
			}
			time.Sleep(time.Until(previous.Add(time.Second)))
			if err := apiserver.Each(peers, func(o *object) error { return o.create(ctx) }); err != nil {
				return err
			}
		}
		previous = peers[0].created
	}
	return nil
}

// resolve copies a state, and adds the namespaces that it implies.
func (s *syncer) resolve(ctx context.Context, state []*unstructured.Unstructured) (map[string]*object, error) {
	want := map[string]*object{}
	namespaces := map[string]bool{metav1.NamespaceDefault: true, "istio-system": true}
	for _, u := range state {
		r, err := s.server.Resource(ctx, u.GroupVersionKind())
		if err != nil {
			return nil, err
		}
		u = u.DeepCopy()
		if r.Namespaced {
			u.SetNamespace(cmp.Or(u.GetNamespace(), metav1.NamespaceDefault))
			namespaces[u.GetNamespace()] = true
		} else {
			u.SetNamespace("")
		}
		if want[apiserver.Name(u)] != nil {
			return nil, fmt.Errorf("%s is defined twice", apiserver.Name(u))
		}
		want[apiserver.Name(u)] = &object{Unstructured: u, server: s.server, resource: r}
	}
	// The API server refuses to delete some of its own namespaces.
	for _, name := range []string{metav1.NamespaceSystem, metav1.NamespacePublic} {
		if s.applied[apiserver.Name(apiserver.Namespace(name))] != nil {
			namespaces[name] = true
		}
	}
	for name := range namespaces {
		if u := apiserver.Namespace(name); want[apiserver.Name(u)] == nil {
			want[apiserver.Name(u)] = &object{Unstructured: u, server: s.server}
		}
	}
	return want, nil
}

// An object is one member of a state given to Sync.
type object struct {
	*unstructured.Unstructured
	server   *apiserver.Server
	resource apiserver.Resource
	// created is the real creation time, and zero while the object does not exist.
	created time.Time
}

func (o *object) String() string    { return apiserver.Name(o.Unstructured) }
func (o *object) age() time.Time    { return o.GetCreationTimestamp().Time }
func (o *object) terminating() bool { return o.GetDeletionTimestamp() != nil }
func (o *object) isNamespace() bool { return o.GetKind() == "Namespace" }

func (o *object) create(ctx context.Context) error { return o.put(ctx, o.Unstructured) }

func (o *object) put(ctx context.Context, u *unstructured.Unstructured) error {
	o.created = time.Time{} // after a failure, the next Sync writes it again
	live, err := o.server.Put(ctx, u)
	if err == nil && o.terminating() {
		client := o.server.Dynamic().Resource(o.resource.GroupVersionResource).Namespace(o.GetNamespace())
		err = client.Delete(ctx, o.GetName(), *metav1.NewDeleteOptions(3600))
	}
	if err == nil {
		o.created = live.GetCreationTimestamp().Time
	}
	return err
}

// updateOrRemove removes an object that cannot be updated into the wanted one.
func (o *object) updateOrRemove(ctx context.Context) error {
	u := o.DeepCopy()
	if u.Object["status"] == nil { // the old status must go
		if u.Object["status"] = map[string]any{}; u.GetKind() == "Pod" {
			u.Object["status"] = map[string]any{"phase": "Pending"}
		}
	}
	err := o.put(ctx, u)
	if apierrors.IsInvalid(err) && !o.isNamespace() {
		return o.remove(ctx)
	}
	return err
}

func (o *object) remove(ctx context.Context) error {
	o.created = time.Time{}
	return o.server.Delete(ctx, o.Unstructured)
}
