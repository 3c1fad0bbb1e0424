package apiserver

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"reflect"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
)

// Sync makes the cluster equal to a whole state. It writes only what differs
// from the state of the last call, and leaves alone objects that it never wrote.
//
// Status goes through the status subresource. Objects that state a
// creationTimestamp are created in that order, in different seconds. A pod with
// a deletionTimestamp is left terminating. An object is deleted and created
// again when an immutable field changes. Namespaces that the objects need are
// created, and those no longer needed are deleted and finalized.
func (s *Server) Sync(ctx context.Context, state []*unstructured.Unstructured) error {
	s.syncMu.Lock()
	defer s.syncMu.Unlock()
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

// Write creates, replaces or deletes one object, as a rule with one request, and a
// second if it has a status. Calls for different objects may run at the same time.
func (s *Server) Write(ctx context.Context, u *unstructured.Unstructured, deleted bool) error {
	r, err := s.resourceOf(ctx, u.GroupVersionKind())
	if err != nil {
		return err
	}
	key, o := s.newObject(r, u)
	s.syncMu.Lock()
	if old := s.applied[key]; old != nil {
		o.version = old.version
	}
	s.applied[key] = o
	s.syncMu.Unlock()
	if deleted {
		return o.remove(ctx)
	}
	// Another writer has been there, or the object's namespace is still being written.
	raced := func(err error) bool {
		return apierrors.IsConflict(err) || apierrors.IsAlreadyExists(err) || apierrors.IsNotFound(err)
	}
	if err := o.write(ctx, u.Object["status"] != nil); !raced(err) {
		return err
	}
	return retry(ctx, raced, func() error { return o.create(ctx) })
}

// apply deletes before it creates, so that a VIP can change hands.
func (s *Server) apply(ctx context.Context, want map[objectKey]*object, gone, changed, goneNamespaces []*object) error {
	remove := func(o *object) error { return o.remove(ctx) }
	create := func(o *object) error { return o.create(ctx) }
	if err := each(gone, remove); err != nil {
		return err
	}
	if err := each(changed, func(o *object) error { return o.updateOrRemove(ctx) }); err != nil {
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
	if err := each(clusterWide, create); err != nil {
		return err
	}
	if err := createInOrder(ctx, aged); err != nil {
		return err
	}
	if err := each(others, create); err != nil {
		return err
	}
	return each(goneNamespaces, remove)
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
			if err := each(peers, func(o *object) error { return o.remove(ctx) }); err != nil {
				return err
			}
			time.Sleep(time.Until(previous.Add(time.Second)))
			if err := each(peers, func(o *object) error { return o.create(ctx) }); err != nil {
				return err
			}
		}
		previous = peers[0].created
	}
	return nil
}

type objectKey struct {
	resource        schema.GroupResource
	namespace, name string
}

// resolve copies a state, and adds the namespaces that it implies.
func (s *Server) resolve(ctx context.Context, state []*unstructured.Unstructured) (map[objectKey]*object, error) {
	want := map[objectKey]*object{}
	namespaces := map[string]bool{metav1.NamespaceDefault: true, "istio-system": true}
	for _, u := range state {
		r, err := s.resourceOf(ctx, u.GroupVersionKind())
		if err != nil {
			return nil, err
		}
		u = u.DeepCopy()
		if r.namespaced {
			u.SetNamespace(cmp.Or(u.GetNamespace(), metav1.NamespaceDefault))
			namespaces[u.GetNamespace()] = true
		} else {
			u.SetNamespace("")
		}
		key, o := s.newObject(r, u)
		if want[key] != nil {
			return nil, fmt.Errorf("%s is defined twice", o)
		}
		want[key] = o
	}
	// The API server refuses to delete some of its own namespaces.
	for key := range s.applied {
		if key.resource == namespaceResource.GroupResource() && (key.name == metav1.NamespaceSystem || key.name == metav1.NamespacePublic) {
			namespaces[key.name] = true
		}
	}
	for name := range namespaces {
		u := &unstructured.Unstructured{Object: map[string]any{"apiVersion": "v1", "kind": "Namespace"}}
		u.SetName(name)
		if key, o := s.newObject(resource{GroupVersionResource: namespaceResource}, u); want[key] == nil {
			want[key] = o
		}
	}
	return want, nil
}

func (s *Server) newObject(r resource, u *unstructured.Unstructured) (objectKey, *object) {
	client := s.dynamic.Resource(r.GroupVersionResource).Namespace(u.GetNamespace())
	return objectKey{r.GroupResource(), u.GetNamespace(), u.GetName()}, &object{Unstructured: u, resource: r, client: client}
}

// each calls f for every item, several at a time.
func each[T any](items []T, f func(T) error) error {
	var group errgroup.Group
	group.SetLimit(32)
	for _, item := range items {
		group.Go(func() error { return f(item) })
	}
	return group.Wait()
}
