package kube

import (
	"context"
	"fmt"
	"net/url"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/component-helpers/scheduling/corev1/nodeaffinity"
)

// DaemonSetLeft reports whether the DaemonSet will put no further pod on this node:
// it or its namespace is absent or is being deleted, or it selects other nodes. With an
// error it is false.
func (c *Client) DaemonSetLeft(ctx context.Context, namespace, name string) (bool, error) {
	// A namespace's pods go before its DaemonSets. An uninstall takes away the right to read it.
	ns, err := get[metav1.PartialObjectMetadata](ctx, c, namespacePath(namespace))
	if err == nil && (ns == nil || ns.DeletionTimestamp != nil) {
		return true, nil
	} else if err != nil && !apierrors.IsForbidden(err) {
		return false, fmt.Errorf("read the DaemonSet's namespace: %w", err)
	}
	set, err := get[struct {
		Metadata metav1.ObjectMeta
		Spec     struct{ Template corev1.PodTemplateSpec }
	}](ctx, c, "/apis/apps/v1/namespaces/"+url.PathEscape(namespace)+"/daemonsets/"+url.PathEscape(name))
	if err != nil {
		return false, fmt.Errorf("read the DaemonSet: %w", err)
	} else if set == nil || set.Metadata.DeletionTimestamp != nil {
		return true, nil
	}
	node, err := get[metav1.PartialObjectMetadata](ctx, c, "/api/v1/nodes/"+url.PathEscape(c.node))
	if err != nil {
		return false, fmt.Errorf("read the node: %w", err)
	} else if node == nil {
		return false, nil // kubelet may register a deleted node again
	}
	return excludes(set.Spec.Template.Spec, node.ObjectMeta)
}

// excludes ignores taints, because most of them are temporary.
func excludes(pod corev1.PodSpec, node metav1.ObjectMeta) (bool, error) {
	matches, err := nodeaffinity.GetRequiredNodeAffinity(&corev1.Pod{Spec: pod}).Match(&corev1.Node{ObjectMeta: node})
	return err == nil && !matches, err
}
