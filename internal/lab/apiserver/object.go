package apiserver

import (
	"context"
	"fmt"
	"path"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"
)

// Name names an object uniquely, for a map or a message.
func Name(u *unstructured.Unstructured) string {
	return u.GroupVersionKind().GroupKind().String() + " " + path.Join(u.GetNamespace(), u.GetName())
}

// Namespace returns a namespace that has nothing but a name.
func Namespace(name string) *unstructured.Unstructured {
	return &unstructured.Unstructured{Object: map[string]any{"apiVersion": "v1", "kind": "Namespace", "metadata": map[string]any{"name": name}}}
}

// Put creates or replaces an object, and then its status if it has one. It leaves out
// the metadata that only the API server may set. It remembers the resource version, so
// that the next Put needs no read. Calls for different objects may run at the same time.
func (s *Server) Put(ctx context.Context, u *unstructured.Unstructured) (live *unstructured.Unstructured, err error) {
	r, err := s.Resource(ctx, u.GroupVersionKind())
	if err != nil {
		return nil, err
	}
	client, body := s.dynamic.Resource(r.GroupVersionResource).Namespace(u.GetNamespace()), u.DeepCopy()
	for _, field := range []string{"uid", "resourceVersion", "creationTimestamp", "deletionTimestamp", "deletionGracePeriodSeconds"} {
		unstructured.RemoveNestedField(body.Object, "metadata", field)
	}
	if version, ok := s.versions.Load(Name(u)); ok {
		body.SetResourceVersion(version.(string))
	}
	// Another writer came between, or admission's cache of namespaces is behind.
	transient := func(err error) bool {
		return apierrors.IsConflict(err) || apierrors.IsAlreadyExists(err) || apierrors.IsNotFound(err) ||
			apierrors.IsInternalError(err) || apierrors.HasStatusCause(err, corev1.NamespaceTerminatingCause)
	}
	err = retry(ctx, transient, func() (err error) {
		if body.GetResourceVersion() == "" {
			live, err = client.Create(ctx, body, metav1.CreateOptions{})
		} else {
			live, err = client.Update(ctx, body, metav1.UpdateOptions{})
		}
		if status := u.Object["status"]; err == nil && status != nil && r.hasStatus && u.GetKind() != "Namespace" {
			live.Object["status"] = status
			live, err = client.UpdateStatus(ctx, live, metav1.UpdateOptions{})
		}
		if transient(err) {
			body.SetResourceVersion("")
			if current, err := client.Get(ctx, u.GetName(), metav1.GetOptions{}); err == nil {
				body.SetResourceVersion(current.GetResourceVersion())
			}
		}
		return err
	})
	if err != nil {
		return nil, fmt.Errorf("write %s: %w", Name(u), err)
	}
	s.versions.Store(Name(u), live.GetResourceVersion())
	return live, nil
}

// Delete removes an object at once, if it exists, with u's finalizers or a namespace's.
func (s *Server) Delete(ctx context.Context, u *unstructured.Unstructured) error {
	r, err := s.Resource(ctx, u.GroupVersionKind())
	if err != nil {
		return err
	}
	s.versions.Delete(Name(u))
	client := s.dynamic.Resource(r.GroupVersionResource).Namespace(u.GetNamespace())
	err = client.Delete(ctx, u.GetName(), *metav1.NewDeleteOptions(0))
	if err == nil && len(u.GetFinalizers()) > 0 {
		_, err = client.Patch(ctx, u.GetName(), types.MergePatchType, []byte(`{"metadata":{"finalizers":null}}`), metav1.PatchOptions{})
	}
	if err == nil && u.GetKind() == "Namespace" {
		var live *unstructured.Unstructured
		if live, err = client.Get(ctx, u.GetName(), metav1.GetOptions{}); err == nil {
			unstructured.RemoveNestedField(live.Object, "spec", "finalizers")
			_, err = client.Update(ctx, live, metav1.UpdateOptions{}, "finalize")
		}
	}
	if err != nil && !apierrors.IsNotFound(err) {
		return fmt.Errorf("delete %s: %w", Name(u), err)
	}
	return nil
}
