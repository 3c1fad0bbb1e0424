package apiserver

import (
	"context"
	"fmt"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/dynamic"
)

var namespaceResource = corev1.SchemeGroupVersion.WithResource("namespaces")

// An object is one that Sync or Write was given.
type object struct {
	*unstructured.Unstructured
	resource resource
	client   dynamic.ResourceInterface
	// created is the real creation time, and zero while the object does not exist.
	created time.Time
	// version is the last resource version seen, and empty if the object is not known to exist.
	version string
}

func (o *object) String() string {
	return o.GetKind() + " " + strings.TrimPrefix(o.GetNamespace()+"/"+o.GetName(), "/")
}

func (o *object) age() time.Time    { return o.GetCreationTimestamp().Time }
func (o *object) terminating() bool { return o.GetDeletionTimestamp() != nil }
func (o *object) isNamespace() bool { return o.resource.GroupVersionResource == namespaceResource }

// body returns the object without the fields that only the API server may set.
func (o *object) body() *unstructured.Unstructured {
	u := o.DeepCopy()
	for _, field := range []string{"uid", "creationTimestamp", "deletionTimestamp", "deletionGracePeriodSeconds"} {
		unstructured.RemoveNestedField(u.Object, "metadata", field)
	}
	u.SetResourceVersion(o.version)
	return u
}

func (o *object) create(ctx context.Context) error {
	// Admission reads a cache, which may still have a namespace's earlier, deleted self.
	lagging := func(err error) bool {
		return apierrors.HasStatusCause(err, corev1.NamespaceTerminatingCause) || apierrors.IsInternalError(err) || apierrors.IsConflict(err)
	}
	err := retry(ctx, lagging, func() error {
		o.version = ""
		if err := o.write(ctx, o.Object["status"] != nil); !apierrors.IsAlreadyExists(err) {
			return err
		}
		return o.update(ctx)
	})
	if err != nil {
		return fmt.Errorf("create %s: %w", o, err)
	}
	return nil
}

func (o *object) update(ctx context.Context) error {
	live, err := o.client.Get(ctx, o.GetName(), metav1.GetOptions{})
	if err != nil {
		return err
	}
	o.version = live.GetResourceVersion()
	return o.write(ctx, true)
}

// updateOrRemove removes an object that cannot be updated into the wanted one.
func (o *object) updateOrRemove(ctx context.Context) error {
	err := retry(ctx, apierrors.IsConflict, func() error { return o.update(ctx) })
	if apierrors.IsNotFound(err) || apierrors.IsInvalid(err) && !o.isNamespace() {
		return o.remove(ctx)
	}
	if err != nil {
		o.created = time.Time{} // so that the next Sync writes it again
		return fmt.Errorf("update %s: %w", o, err)
	}
	return nil
}

// write creates the object, or updates the version last seen. It then does what
// those cannot: status and graceful deletion.
func (o *object) write(ctx context.Context, writeStatus bool) (err error) {
	var live *unstructured.Unstructured
	if o.version == "" {
		live, err = o.client.Create(ctx, o.body(), metav1.CreateOptions{})
	} else {
		live, err = o.client.Update(ctx, o.body(), metav1.UpdateOptions{})
	}
	if err != nil {
		return err
	}
	if writeStatus && o.resource.hasStatus && !o.isNamespace() {
		delete(live.Object, "status")
		if status := o.Object["status"]; status != nil {
			live.Object["status"] = status
		} else if o.GetKind() == "Pod" {
			live.Object["status"] = map[string]any{"phase": string(corev1.PodPending)}
		}
		if live, err = o.client.UpdateStatus(ctx, live, metav1.UpdateOptions{}); err != nil {
			return err
		}
	}
	if o.terminating() {
		if err := o.client.Delete(ctx, o.GetName(), *metav1.NewDeleteOptions(3600)); err != nil {
			return err
		}
	}
	o.created, o.version = live.GetCreationTimestamp().Time, live.GetResourceVersion()
	return nil
}

func (o *object) remove(ctx context.Context) error {
	o.created, o.version = time.Time{}, ""
	err := o.client.Delete(ctx, o.GetName(), *metav1.NewDeleteOptions(0))
	if err == nil && len(o.GetFinalizers()) > 0 {
		_, err = o.client.Patch(ctx, o.GetName(), types.MergePatchType, []byte(`{"metadata":{"finalizers":null}}`), metav1.PatchOptions{})
	}
	if err == nil && o.isNamespace() {
		var live *unstructured.Unstructured
		if live, err = o.client.Get(ctx, o.GetName(), metav1.GetOptions{}); err == nil {
			unstructured.RemoveNestedField(live.Object, "spec", "finalizers")
			_, err = o.client.Update(ctx, live, metav1.UpdateOptions{}, "finalize")
		}
	}
	if err != nil && !apierrors.IsNotFound(err) {
		return fmt.Errorf("delete %s: %w", o, err)
	}
	return nil
}
