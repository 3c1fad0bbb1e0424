package locate

import (
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/ambit-mesh/ambit/internal/analysis/status"
)

// A pod has startsWithin to become ready, and goneWithin after its grace period to go.
const startsWithin, goneWithin = 2 * time.Minute, 30 * time.Second

// transitionOf returns "" for a pod that has settled, has crashed, or is stuck.
func transitionOf(p *corev1.Pod) status.Transition {
	ready := slices.ContainsFunc(p.Status.Conditions, func(c corev1.PodCondition) bool {
		return c.Type == corev1.PodReady && c.Status == corev1.ConditionTrue
	})
	restarted := slices.ContainsFunc(p.Status.ContainerStatuses, func(c corev1.ContainerStatus) bool { return c.RestartCount > 0 })
	switch deadline := p.DeletionTimestamp; {
	case deadline != nil && time.Since(deadline.Time) < goneWithin:
		return status.Stopping
	case deadline == nil && !ready && !restarted && time.Since(p.CreationTimestamp.Time) < startsWithin:
		return status.Starting
	default:
		return ""
	}
}

// Transitions returns those of some replicas.
func Transitions(replicas []Target) status.Transitions {
	all := status.Transitions{}
	for _, t := range replicas {
		all[t.Name] = t.transition
	}
	return all
}
