package kube

import (
	"context"
	"fmt"
	"net/url"
	"slices"
	"strconv"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// Dismissed reports whether the API server says that the DaemonSet will put no
// further pod on this node: it is absent, is being deleted, or selects other nodes.
func (c *Client) Dismissed(ctx context.Context, namespace, name string) (bool, error) {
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
	}
	// kubelet may register a deleted node again.
	return node != nil && !selects(&set.Spec.Template.Spec, c.node, node.Labels), nil
}

// selects leaves taints aside, because most of them pass.
func selects(pod *corev1.PodSpec, node string, labels map[string]string) bool {
	for key, want := range pod.NodeSelector {
		if got, ok := labels[key]; !ok || got != want {
			return false
		}
	}
	if pod.Affinity == nil || pod.Affinity.NodeAffinity == nil {
		return true
	}
	required := pod.Affinity.NodeAffinity.RequiredDuringSchedulingIgnoredDuringExecution
	return required == nil || slices.ContainsFunc(required.NodeSelectorTerms, func(term corev1.NodeSelectorTerm) bool {
		return len(term.MatchExpressions)+len(term.MatchFields) > 0 &&
			meets(labels, term.MatchExpressions) && meets(map[string]string{"metadata.name": node}, term.MatchFields)
	})
}

func meets(values map[string]string, all []corev1.NodeSelectorRequirement) bool {
	return !slices.ContainsFunc(all, func(r corev1.NodeSelectorRequirement) bool { return !holds(r, values) })
}

// holds is true of an operator that it does not know, so that the node is left as it is.
func holds(r corev1.NodeSelectorRequirement, values map[string]string) bool {
	value, present := values[r.Key]
	switch r.Operator {
	case corev1.NodeSelectorOpIn:
		return present && slices.Contains(r.Values, value)
	case corev1.NodeSelectorOpNotIn:
		return !present || !slices.Contains(r.Values, value)
	case corev1.NodeSelectorOpExists:
		return present
	case corev1.NodeSelectorOpDoesNotExist:
		return !present
	case corev1.NodeSelectorOpGt, corev1.NodeSelectorOpLt:
		got, err := strconv.ParseInt(value, 10, 64)
		if err != nil || len(r.Values) != 1 {
			return false
		}
		bound, err := strconv.ParseInt(r.Values[0], 10, 64)
		return err == nil && got != bound && (got > bound) == (r.Operator == corev1.NodeSelectorOpGt)
	}
	return true
}
